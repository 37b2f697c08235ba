//! Random views and rollups of a table.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use staffa_common::DataType;

use super::changes::Subject;
use crate::differential::domain::{Class, pick};
use crate::differential::expressions::{self, Expression, pick_where};
use crate::differential::tables::{KEY_COLUMNS, Model};

/// A join to a dimension table repeats a row at most so often.
const MOST_REPEATS: usize = 3;

pub struct View {
    pub name: String,
    is_rollup: bool,
    pub filter: Option<Filter>,
    pub keys: Vec<Expression>,
    /// A view with none does not group.
    pub measures: Vec<Measure>,
}

pub enum Filter {
    Any(String),
    /// A comparison with one value, which a query can tighten or loosen.
    Bound {
        subject: Expression,
        operator: &'static str,
        index: u32,
    },
}

#[derive(Clone)]
pub struct Measure {
    stored: String,
    /// What a query asks that `stored` can answer.
    pub asked: String,
    pub is_exact: bool,
}

impl Measure {
    pub fn plain(sql: String, is_exact: bool) -> Self {
        Self { stored: sql.clone(), asked: sql, is_exact }
    }

    pub fn is_sketch(&self) -> bool {
        self.stored != self.asked
    }

    pub fn random(random: &mut StdRng, subject: &Subject) -> Self {
        loop {
            let scope = sortable_columns(subject);
            let column = pick(random, &scope).sql;
            let sketch = |stored, asked| Self { stored, asked, is_exact: true };
            let measure = match random.random_range(0..16) {
                0 => {
                    let integer = pick(random, &["id", "v1", "v2", "v3", "v4"]);
                    let asked =
                        [format!("count(DISTINCT {integer})"), format!("bitmap_union_count(to_bitmap({integer}))")];
                    sketch(format!("bitmap_union(to_bitmap({integer}))"), pick(random, &asked))
                }
                1 => sketch(format!("hll_union(hll_hash({column}))"), format!("hll_union_agg(hll_hash({column}))")),
                2 => Self::plain(format!("ndv({column})"), true),
                3 => {
                    let float = pick_where(random, &subject.columns, |column| column.class() == Class::Float).unwrap();
                    Self::plain(format!("{}({})", pick(random, &["min", "max"]), float.sql), false)
                }
                4..7 => match expressions::rounded_aggregate(random, &subject.columns) {
                    Some((total, _)) => Self::plain(total.sql, false),
                    None => continue,
                },
                _ => Self::plain(expressions::aggregate(random, &scope, subject.rows.len() * MOST_REPEATS).sql, true),
            };
            if !["sum(DISTINCT", "(var_", "(stddev_"].iter().any(|refused| measure.stored.starts_with(refused)) {
                return measure;
            }
        }
    }
}

/// The key comes first.
pub fn sortable_columns(subject: &Subject) -> Vec<Expression> {
    let is_sortable = |column: &&Expression| {
        !matches!(column.class(), Class::Float | Class::Binary) && column.domain.data_type != DataType::Json
    };
    subject.columns.iter().filter(is_sortable).cloned().collect()
}

impl View {
    pub fn random(random: &mut StdRng, name: String, subject: &Subject) -> Self {
        let scope = sortable_columns(subject);
        let is_grouped = random.random_ratio(4, 5);
        let is_rollup = !is_grouped && subject.table.model == Model::Duplicate && random.random();
        let key_count = if is_grouped { pick(random, &[0, 1, 1, 2, 2, 2, 3, 3, 4]) } else { random.random_range(2..6) };
        let mut keys: Vec<Expression> = Vec::new();
        while keys.len() < key_count {
            let key = match random.random_range(0..8) {
                0..3 => pick(random, &scope[..KEY_COLUMNS]),
                3 | 4 if !is_rollup => expressions::value(random, &scope, 1),
                5 if !is_rollup => {
                    let time = pick_where(random, &scope, |column| column.class() == Class::Temporal).unwrap();
                    time.derived(format!("date_trunc('{}', {})", pick(random, &["day", "month"]), time.sql))
                }
                _ => pick(random, &scope),
            };
            if keys.iter().all(|other| other.sql != key.sql) {
                keys.push(key);
            }
        }
        let filter = match random.random_range(0..6) {
            0 if !is_rollup => Some(Filter::Any(expressions::condition(random, &scope, 1))),
            1 if !is_rollup => {
                let subject = pick(random, if keys.is_empty() { &scope } else { &keys });
                let index = subject.domain.random_index(random);
                Some(Filter::Bound { subject, operator: expressions::comparison(random), index })
            }
            _ => None,
        };
        let measure_count = if is_grouped { random.random_range(1..=4) } else { 0 };
        let mut measures: Vec<Measure> = (0..measure_count).map(|_| Measure::random(random, subject)).collect();
        measures.sort_by_key(|measure| !measure.is_exact);
        Self { name, is_rollup, filter, keys, measures }
    }

    /// Some columns of the table itself, for queries that need no view.
    pub fn of_whole_table(random: &mut StdRng, subject: &Subject) -> Self {
        let mut keys = sortable_columns(subject);
        keys[KEY_COLUMNS..].shuffle(random);
        keys.truncate(KEY_COLUMNS + 2);
        Self { name: String::new(), is_rollup: false, filter: None, keys, measures: Vec::new() }
    }

    pub fn can_be_selected_from(&self) -> bool {
        !self.is_rollup && !self.name.is_empty() && !self.measures.iter().any(Measure::is_sketch)
    }

    pub fn definition(&self, random: &mut StdRng) -> String {
        let (name, keys) = (&self.name, self.keys.iter().map(|key| &*key.sql).collect::<Vec<_>>());
        if self.is_rollup {
            return format!("ALTER TABLE t ADD ROLLUP {name} ({})", keys.join(", "));
        }
        let outputs = keys.iter().copied().chain(self.measures.iter().map(|measure| &*measure.stored));
        let outputs: Vec<String> = outputs.enumerate().map(|(number, sql)| format!("{sql} AS c{number}")).collect();
        let mut sql = format!("CREATE MATERIALIZED VIEW {name} AS SELECT {} FROM t", outputs.join(", "));
        match &self.filter {
            Some(Filter::Any(condition)) => sql += &format!(" WHERE {condition}"),
            Some(Filter::Bound { subject, operator, index }) => {
                sql += &format!(" WHERE {} {operator} {}", subject.sql, subject.domain.literal(*index));
            }
            None => {}
        }
        if !keys.is_empty() && !self.measures.is_empty() {
            sql += &format!(" GROUP BY {}", keys.join(", "));
        }
        if !keys.is_empty() && random.random_ratio(1, 3) {
            sql += &format!(" ORDER BY c{}", random.random_range(0..keys.len()));
        }
        sql
    }

    pub fn removal(&self) -> String {
        let statement = if self.is_rollup { "ALTER TABLE t DROP ROLLUP" } else { "DROP MATERIALIZED VIEW" };
        format!("{statement} {}", self.name)
    }
}
