//! Writes the statement that makes a proposed view.

use std::collections::{BTreeSet, HashSet};

use staffa_common::schema::TableSchema;
use staffa_parser::quote_name;

use super::estimate::Grain;
use super::shape::Key;

const MAX_NAME_CHARACTERS: usize = 56;

/// Makes up names, each from the words of some text and unlike any before it.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn next(&mut self, text: &str, is_taken: impl Fn(&str) -> bool) -> String {
        let words: Vec<_> =
            text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let stem: String = words.join("_").to_lowercase().chars().take(MAX_NAME_CHARACTERS).collect();
        let mut choices = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        let name = choices.find(|name| !name.is_empty() && !is_taken(name) && self.0.insert(name.clone()));
        quote_name(&name.expect("the choices never end"))
    }
}

/// `table` is quoted already. The view is sorted by `keys`, in their order.
pub fn query_text(table: &str, schema: &TableSchema, keys: &[&Key], aggregates: &BTreeSet<String>) -> String {
    let mut names = Names::default();
    let mut named =
        |text: &str| format!("{text} AS {}", names.next(text, |name| schema.position_named(name).is_some()));
    let mut items: Vec<_> =
        keys.iter().map(|key| if key.grain == Grain::Column { key.text.clone() } else { named(&key.text) }).collect();
    items.extend(aggregates.iter().map(|aggregate| named(aggregate)));
    let select = format!("SELECT {} FROM {table}", items.join(", "));
    if keys.is_empty() { select } else { format!("{select} GROUP BY {}", key_list(keys)) }
}

pub fn key_list(keys: &[&Key]) -> String {
    keys.iter().map(|key| key.text.as_str()).collect::<Vec<_>>().join(", ")
}
