//! The lists in the settings `columns` and `partitions`: names, each bare or in backticks and perhaps given a value.

use std::iter::Peekable;
use std::str::Chars;

/// Each name, with the text after its `=`. `None` if the list is malformed.
pub(crate) fn split(list: &str) -> Option<Vec<(String, Option<String>)>> {
    let (mut characters, mut items) = (list.chars().peekable(), Vec::new());
    loop {
        let name = name(&mut characters)?;
        items.push((name, characters.next_if_eq(&'=').map(|_| expression(&mut characters))));
        match characters.next() {
            Some(',') => {}
            Some(_) => return None,
            None => return Some(items),
        }
    }
}

fn name(characters: &mut Peekable<Chars>) -> Option<String> {
    let skip_blanks =
        |characters: &mut Peekable<Chars>| while characters.next_if(|own| matches!(own, ' ' | '\t')).is_some() {};
    let mut name = String::new();
    skip_blanks(characters);
    if characters.next_if_eq(&'`').is_some() {
        loop {
            match characters.next()? {
                '`' if characters.next_if_eq(&'`').is_none() => break,
                character => name.push(character),
            }
        }
        skip_blanks(characters);
    } else {
        name.extend(std::iter::from_fn(|| characters.next_if(|own| !matches!(own, ',' | '=' | '(' | '`'))));
        name.truncate(name.trim_end().len());
    }
    (!name.is_empty()).then_some(name)
}

/// The text up to the next comma outside brackets and quotes.
fn expression(characters: &mut Peekable<Chars>) -> String {
    let (mut text, mut depth, mut quote) = (String::new(), 0, None);
    while let Some(character) = characters.next_if(|&own| own != ',' || depth > 0 || quote.is_some()) {
        text.push(character);
        match (quote, character) {
            (Some('\'' | '"'), '\\') => text.extend(characters.next()),
            (Some(opening), _) if opening == character => quote = None,
            (None, '\'' | '"' | '`') => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            _ => {}
        }
    }
    text
}
