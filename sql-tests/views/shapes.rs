//! Random queries with gaps for literals. Most are derived from a view, and some stray from it so that it cannot answer.

use mysql_async::Value;
use rand::Rng;
use rand::rngs::StdRng;

use super::changes::Subject;
use super::definitions::{Filter, Measure, View, sortable_columns};
use crate::differential::domain::{Class, Domain, pick};
use crate::differential::expressions::{self, Expression, pick_where};

/// `labels` has each id once. `tags` has some three times, and NULL.
pub const DIMENSIONS: [&str; 4] = [
    "CREATE TABLE labels (label_id INT NOT NULL, label VARCHAR(8)) PRIMARY KEY (label_id)",
    "INSERT INTO labels VALUES (-3, 'a'), (-2, 'b'), (0, 'a'), (1, NULL), (2, 'c'), (5, 'b'), (8, 'a'), (999999, 'z')",
    "CREATE TABLE tags (label_id INT, label VARCHAR(8))",
    "INSERT INTO tags VALUES (-3, 'a'), (-3, 'a'), (-3, 'b'), (-1, 'b'), (0, NULL), (0, 'c'), (4, 'a'), (NULL, 'n')",
];

/// Its rows come in a fixed order.
pub struct QueryShape {
    /// With a `?` for each gap.
    sql: String,
    gaps: Vec<Gap>,
    exact_columns: usize,
    pub named_view: Option<String>,
}

struct Gap {
    domain: Domain,
    /// The value in a view's filter.
    favourite: Option<u32>,
}

pub struct Instance {
    pub text: String,
    pub prepared: String,
    pub parameters: Vec<Value>,
    /// The columns after these may be floats.
    pub exact_columns: usize,
}

impl QueryShape {
    pub fn random(random: &mut StdRng, subject: &Subject) -> Self {
        let whole_table = View::of_whole_table(random, subject);
        let view = if random.random_ratio(1, 7) {
            &whole_table
        } else {
            &subject.views[random.random_range(0..subject.views.len())]
        };
        let mut shape = Self { sql: String::new(), gaps: Vec::new(), exact_columns: 0, named_view: None };
        if view.can_be_selected_from() && random.random_ratio(1, 10) {
            shape.select_by_name(random, view);
        } else {
            shape.derive(random, view, subject);
        }
        shape
    }

    fn select_by_name(&mut self, random: &mut StdRng, view: &View) {
        self.named_view = Some(view.name.clone());
        self.exact_columns = view.keys.len() + view.measures.iter().filter(|measure| measure.is_exact).count();
        self.sql = format!("SELECT * FROM {}", view.name);
        if let Some(key) = view.keys.first() {
            let condition = self.test_of(random, &key.derived("c0".into()));
            self.sql += &format!(" WHERE {condition}{}", ending(random, 0..view.keys.len()));
        }
    }

    fn derive(&mut self, random: &mut StdRng, view: &View, subject: &Subject) {
        let is_grouped = !view.measures.is_empty() || random.random_ratio(1, 3);
        let mut groups = Vec::new();
        for key in &view.keys {
            if random.random() {
                groups.push(coarser(random, key));
            }
        }
        if random.random_ratio(1, 20) || (groups.is_empty() && !is_grouped) {
            groups.push(pick(random, &sortable_columns(subject)).sql);
        }
        let mut source = "t".to_owned();
        if let Some(key) = pick_where(random, &view.keys, is_integer).filter(|_| random.random_ratio(1, 3)) {
            let kind = pick(random, &["", "", "", "LEFT ", "LEFT ", "RIGHT ", "FULL "]);
            source += &format!(" {kind}JOIN {} ON {} = label_id", pick(random, &["labels", "labels", "tags"]), key.sql);
            if random.random_ratio(2, 3) {
                groups.push("label".into());
            }
        }
        let mut measures = if is_grouped { measures_for(random, view, subject) } else { Vec::new() };
        measures.sort_by_key(|measure| !measure.is_exact);
        self.exact_columns = groups.len() + measures.iter().filter(|measure| measure.is_exact).count();

        let outputs = groups.iter().chain(measures.iter().map(|measure| &measure.asked));
        let outputs: Vec<String> = outputs.enumerate().map(|(number, sql)| format!("{sql} AS o{number}")).collect();
        self.sql = format!("SELECT {} FROM {source}", outputs.join(", "));
        let conditions = self.conditions(random, view, subject);
        if !conditions.is_empty() {
            self.sql += &format!(" WHERE {}", conditions.join(" AND "));
        }
        if groups.is_empty() {
            return;
        }
        if is_grouped {
            self.sql += &format!(" GROUP BY {}", groups.join(", "));
            self.sql += pick(random, &["", "", "", "", "", " HAVING count(*) > 1"]);
        }
        if random.random_ratio(1, 8) {
            self.sql = format!("SELECT dense_rank() OVER (ORDER BY o0), inside.* FROM ({}) inside", self.sql);
            self.exact_columns += 1;
        }
        // The exact columns hold the groups, so any order of them all leaves no ties.
        let first = random.random_range(0..self.exact_columns);
        self.sql += &ending(random, (first..self.exact_columns).chain(0..first));
    }

    fn conditions(&mut self, random: &mut StdRng, view: &View, subject: &Subject) -> Vec<String> {
        let mut conditions = Vec::new();
        match view.filter.as_ref().filter(|_| random.random_ratio(9, 10)) {
            Some(Filter::Any(condition)) => conditions.push(condition.clone()),
            Some(Filter::Bound { subject, operator, index }) => {
                self.gaps.push(Gap { domain: subject.domain, favourite: Some(*index) });
                conditions.push(format!("{} {operator} ?", subject.sql));
            }
            None => {}
        }
        for (position, key) in view.keys.iter().enumerate() {
            if random.random_ratio(if position == 0 { 4 } else { 1 }, 6) {
                conditions.push(self.test_of(random, key));
            }
        }
        if !view.keys.is_empty() && random.random_ratio(1, 8) {
            conditions.push(expressions::condition(random, &view.keys, 0));
        }
        if random.random_ratio(1, 15) {
            let column = pick(random, &sortable_columns(subject));
            conditions.push(self.test_of(random, &column));
        }
        conditions
    }

    fn test_of(&mut self, random: &mut StdRng, subject: &Expression) -> String {
        let tests =
            ["= ?", "= ?", "= ?", "IN (?, ?, ?)", "IN (?, ?, ?, ?, ?)", "BETWEEN ? AND ?", ">= ?", "< ?", "<> ?"];
        let test = pick(random, &tests);
        self.gaps.extend(test.matches('?').map(|_| Gap { domain: subject.domain, favourite: None }));
        format!("{} {test}", subject.sql)
    }

    pub fn instance(&self, random: &mut StdRng) -> Instance {
        let mut pieces = self.sql.split('?');
        let start = pieces.next().unwrap().to_owned();
        let mut made = Instance {
            text: start.clone(),
            prepared: start,
            parameters: Vec::new(),
            exact_columns: self.exact_columns,
        };
        for (gap, piece) in self.gaps.iter().zip(pieces) {
            let favourite = gap.favourite.filter(|_| random.random_ratio(2, 3));
            let index = favourite.unwrap_or_else(|| gap.domain.random_index(random));
            let (literal, text) = (gap.domain.literal(index), gap.domain.text(index));
            // The driver has no way to send a decimal or a 128-bit integer as one.
            let parameter = match gap.domain.class() {
                Class::Text | Class::Temporal => Some(Value::from(text)),
                _ => text.parse().ok().map(Value::Int),
            };
            made.text += &format!("{literal}{piece}");
            made.prepared += &format!("{}{piece}", if parameter.is_some() { "?" } else { &literal });
            made.parameters.extend(parameter);
        }
        made
    }
}

fn is_integer(key: &Expression) -> bool {
    key.class() == Class::Exact && key.domain.data_type.scale() == 0 && !key.sql.contains(['+', '-', '*'])
}

/// The key, or something that follows from it.
fn coarser(random: &mut StdRng, key: &Expression) -> String {
    let sql = &key.sql;
    match (random.random_range(0..6), key.class()) {
        (0 | 1, Class::Temporal) => format!("date_trunc('{}', {sql})", pick(random, &["month", "quarter", "year"])),
        (2, Class::Temporal) => format!("year({sql})"),
        (0, Class::Text) => format!("substring({sql}, 1, 2)"),
        (0, _) => format!("({sql} IS NULL)"),
        _ => sql.clone(),
    }
}

fn measures_for(random: &mut StdRng, view: &View, subject: &Subject) -> Vec<Measure> {
    let measure = |random: &mut StdRng| match random.random_range(0..20) {
        0 => Measure::random(random, subject),
        1..4 if !view.keys.is_empty() => {
            let function = pick(random, &["min(", "max(", "count(", "count(DISTINCT "]);
            Measure::plain(format!("{function}{})", pick(random, &view.keys).sql), true)
        }
        6.. if !view.measures.is_empty() => {
            let stored = pick(random, &view.measures);
            match stored.asked.starts_with("count(") && random.random_ratio(1, 3) {
                true => Measure::plain(format!("count(*) - 2 * {}", stored.asked), true),
                false => stored,
            }
        }
        _ => Measure::plain("count(*)".into(), true),
    };
    (0..random.random_range(1..=3)).map(|_| measure(random)).collect()
}

fn ending(random: &mut StdRng, columns: impl Iterator<Item = usize>) -> String {
    let order: Vec<String> =
        columns.map(|column| format!("{}{}", column + 1, pick(random, &["", "", " DESC"]))).collect();
    format!(" ORDER BY {}{}", order.join(", "), pick(random, &["", "", " LIMIT 1", " LIMIT 7", " LIMIT 5 OFFSET 2"]))
}
