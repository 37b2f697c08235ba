//! Random tables of every key model and layout, filled by several loads, with deletes and compactions between.

use std::collections::HashMap;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use staffa_common::DataType;

use super::domain::{Class, Domain, KEY_TYPES, Spread, VALUE_TYPES, pick};
use super::expressions::Expression;
use super::queries::Relation;
use crate::client::Client;
use crate::node::Ports;

/// One table takes a size from each line. Sizes sit on both sides of a block of 1,024.
const SIZES: [&[usize]; 4] = [&[4096, 6000, 10_000], &[300, 1023, 1025, 2048], &[12, 40, 90], &[0, 1, 5, 200]];
pub const KEY_COLUMNS: usize = 3;
/// A load of no more rows than this is an `INSERT`.
pub const INSERT_ROWS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Model {
    Duplicate,
    Aggregate,
    Unique,
    Primary,
}

pub const MODELS: [Model; 4] = [Model::Duplicate, Model::Aggregate, Model::Unique, Model::Primary];

#[derive(Clone, Copy)]
enum Order {
    Uniform,
    Skewed,
    Rising,
    Runs,
    /// Each value once, out of order.
    Scattered,
}

struct Column {
    name: String,
    domain: Domain,
    order: Order,
    null_share: f64,
}

/// Each cell is an index into its column's domain.
pub type Row = Vec<Option<u32>>;

impl Column {
    fn random(random: &mut StdRng, name: String, domain: Domain, nullable: bool) -> Self {
        let order = pick(random, &[Order::Uniform, Order::Uniform, Order::Skewed, Order::Rising, Order::Runs]);
        let null_shares = [0.0, 0.0, 0.0, 0.0, 0.001, 0.05, 0.05, 0.3, 0.3, 0.9, 1.0];
        Self { name, domain, order, null_share: if nullable { pick(random, &null_shares) } else { 0.0 } }
    }

    fn cell(&self, random: &mut StdRng, row: usize, row_count: usize) -> Option<u32> {
        let size = self.domain.size as usize;
        let index = match self.order {
            Order::Uniform => random.random_range(0..size),
            Order::Skewed => (random.random::<f64>().powi(8) * size as f64) as usize,
            Order::Rising => row * size / row_count,
            Order::Runs => row / 97 * 31 % size,
            Order::Scattered => row * 7919 % size,
        };
        (!random.random_bool(self.null_share)).then_some(index as u32)
    }
}

pub struct Table {
    pub name: String,
    pub model: Model,
    /// `id`, `d` and `k` in some order are the key.
    columns: Vec<Column>,
}

/// Creates and fills the tables. Also gives what was done, for a report.
pub fn create(random: &mut StdRng, ports: Ports, database: &str, client: &mut Client) -> (Vec<Relation>, Vec<String>) {
    let mut models = MODELS;
    models.shuffle(random);
    let (mut relations, mut history) = (Vec::new(), Vec::new());
    for (number, (sizes, model)) in SIZES.into_iter().zip(models).enumerate() {
        let model = if random.random_ratio(1, 4) { Model::Duplicate } else { model };
        let row_count = pick(random, sizes);
        let table = Table::random(random, format!("t{number}"), model, row_count);
        let repeated_keys = pick(random, &[0.0, 0.02, 0.3]);
        let rows = table.rows(random, row_count, repeated_keys);
        for step in table.steps(random, &rows) {
            match step {
                Step::Statement(sql) => {
                    client.run(&sql);
                    history.push(format!("{sql:.1500};"));
                }
                Step::Load(rows) => {
                    ports.load(database, &table.name, &format!("load_{}", history.len()), &table.load_body(rows));
                    history.push(format!("-- Stream Load of {} rows into {}", rows.len(), table.name));
                }
            }
        }
        relations.push(table.relation(&rows));
    }
    (relations, history)
}

enum Step<'a> {
    Statement(String),
    Load(&'a [Row]),
}

impl Table {
    pub fn random(random: &mut StdRng, name: String, model: Model, row_count: usize) -> Self {
        let id = Domain::dense(pick(random, &[DataType::Int, DataType::BigInt]), row_count.max(1) as u32);
        let order = pick(random, &[Order::Rising, Order::Scattered]);
        let day = Domain::dense(DataType::Date, pick(random, &[6, 30, 100]));
        let key_type = pick(random, &KEY_TYPES);
        let key = Domain::random(random, key_type);
        let mut columns = vec![
            Column { name: "id".into(), domain: id, order, null_share: 0.0 },
            Column::random(random, "d".into(), day, false),
            Column::random(random, "k".into(), key, model != Model::Primary),
        ];
        columns.shuffle(random);
        let favourites = [DataType::Int, DataType::BigInt, DataType::Varchar(64)];
        for (number, &data_type) in KEY_TYPES.iter().chain(&VALUE_TYPES).chain(&favourites).enumerate() {
            let domain = Domain::random(random, data_type);
            columns.push(Column::random(random, format!("v{number}"), domain, true));
        }
        Self { name, model, columns }
    }

    /// `repeated_keys` is the share of rows that have the key of an earlier one.
    pub fn rows(&self, random: &mut StdRng, row_count: usize, repeated_keys: f64) -> Vec<Row> {
        let mut rows: Vec<Row> = Vec::new();
        for number in 0..row_count {
            let mut row: Row = self.columns.iter().map(|column| column.cell(random, number, row_count)).collect();
            if number > 0 && random.random_bool(repeated_keys) {
                row[..KEY_COLUMNS].copy_from_slice(&rows[random.random_range(0..number)][..KEY_COLUMNS]);
            }
            rows.push(row);
        }
        rows
    }

    pub fn domain_of(&self, name: &str) -> Domain {
        self.columns.iter().find(|column| column.name == name).unwrap().domain
    }

    pub fn definition(&self, random: &mut StdRng) -> String {
        let mut columns = Vec::new();
        for (position, column) in self.columns.iter().enumerate() {
            let is_key = position < KEY_COLUMNS;
            let fold = if self.model == Model::Aggregate && !is_key { fold_for(random, column.domain) } else { "" };
            let null = if column.null_share == 0.0 && (is_key || random.random()) { " NOT NULL" } else { "" };
            columns.push(format!("{} {}{fold}{null}", column.name, column.domain.data_type));
        }
        let keys: Vec<&str> = self.columns[..KEY_COLUMNS].iter().map(|column| &*column.name).collect();
        let (model, keys) = match self.model {
            Model::Duplicate => ("DUPLICATE", &keys[..random.random_range(1..=KEY_COLUMNS)]),
            Model::Aggregate => ("AGGREGATE", &keys[..]),
            Model::Unique => ("UNIQUE", &keys[..]),
            Model::Primary => ("PRIMARY", &keys[..]),
        };
        let buckets = pick(random, &[1, 2, 3, 3, 8]);
        let distribution = match random.random_range(0..6) {
            0 => String::new(),
            1 if self.model == Model::Duplicate => format!(" DISTRIBUTED BY RANDOM BUCKETS {buckets}"),
            _ => format!(" DISTRIBUTED BY HASH({}) BUCKETS {buckets}", pick(random, &["id", "id", "k", "d", "k, id"])),
        };
        let order = match self.model {
            Model::Duplicate | Model::Primary => pick(random, &["", "", " ORDER BY (v3, id)", " ORDER BY (v10, v11)"]),
            _ => "",
        };
        let (name, columns, keys, partitions) =
            (&self.name, columns.join(", "), keys.join(", "), self.partitions(random));
        // With one replica, no backend of a cluster has the whole table.
        let properties = pick(random, &["", " PROPERTIES ('replication_num' = '1')"]);
        format!("CREATE TABLE {name} ({columns}) {model} KEY({keys}){partitions}{distribution}{order}{properties}")
    }

    fn partitions(&self, random: &mut StdRng) -> String {
        let ranges = |name: &str| {
            let domain = self.domain_of(name);
            let [low, high] = [domain.size / 4, domain.size * 2 / 3 + 1].map(|index| domain.text(index));
            format!(
                " PARTITION BY RANGE({name}) (PARTITION p0 VALUES LESS THAN ('{low}'), \
                 PARTITION p1 VALUES LESS THAN ('{high}'), PARTITION p2 VALUES LESS THAN (MAXVALUE))"
            )
        };
        match random.random_range(0..6) {
            0 => ranges("d"),
            1 => ranges("id"),
            2 => " PARTITION BY date_trunc('month', d)".into(),
            3 => {
                let days = self.domain_of("d");
                let list = |first: u32| {
                    let values: Vec<String> = (first..days.size).step_by(3).map(|index| days.literal(index)).collect();
                    format!("PARTITION p{first} VALUES IN ({})", values.join(", "))
                };
                format!(" PARTITION BY LIST(d) ({})", [0, 1, 2].map(list).join(", "))
            }
            _ => String::new(),
        }
    }

    fn steps<'a>(&self, random: &mut StdRng, rows: &'a [Row]) -> Vec<Step<'a>> {
        let name = &self.name;
        let mut steps = vec![Step::Statement(self.definition(random))];
        let mut ends: Vec<usize> =
            (0..random.random_range(0..4)).map(|_| random.random_range(0..=rows.len())).collect();
        ends.extend([0, rows.len().saturating_sub(pick(random, &[0, 1, INSERT_ROWS])), rows.len()]);
        ends.sort();
        ends.dedup();
        for load in ends.windows(2).map(|ends| &rows[ends[0]..ends[1]]) {
            steps.push(if load.len() > INSERT_ROWS { Step::Load(load) } else { Step::Statement(self.insert(load)) });
            if random.random_ratio(1, 2) {
                steps.push(Step::Statement(format!("ALTER TABLE {name} COMPACT")));
            }
            let start = random.random_range(0..rows.len());
            let some =
                [format!("id % 7 = {}", start % 7), format!("id BETWEEN {start} AND {}", start + rows.len() / 5)];
            let some = pick(random, &some);
            match random.random_range(0..6) {
                0 | 1 => steps.push(Step::Statement(format!("DELETE FROM {name} WHERE {some}"))),
                2 if self.model == Model::Primary => {
                    let value = self.domain_of("v3").literal(0);
                    steps.push(Step::Statement(format!("UPDATE {name} SET v3 = {value} WHERE {some}")));
                }
                _ => {}
            }
        }
        if random.random_ratio(1, 4) {
            steps.push(Step::Statement(format!("ALTER TABLE {name} COMPACT")));
        }
        steps
    }

    fn spell(&self, row: &Row, value: fn(Domain, u32) -> String, null: &str) -> Vec<String> {
        let cells = row.iter().zip(&self.columns);
        cells.map(|(cell, column)| cell.map_or(null.into(), |index| value(column.domain, index))).collect()
    }

    pub fn insert(&self, rows: &[Row]) -> String {
        let rows: Vec<String> = rows.iter().map(|row| self.spell(row, Domain::literal, "NULL").join(", ")).collect();
        format!("INSERT INTO {} VALUES ({})", self.name, rows.join("), ("))
    }

    pub fn load_body(&self, rows: &[Row]) -> String {
        rows.iter().map(|row| self.spell(row, Domain::text, "\\N").join("\t") + "\n").collect()
    }

    pub fn relation(&self, rows: &[Row]) -> Relation {
        let describe = |(position, column): (usize, &Column)| {
            // By text, since a narrow type gives many indexes its greatest value.
            let mut counts: HashMap<Option<String>, usize> = HashMap::new();
            for row in rows {
                *counts.entry(row[position].map(|index| column.domain.text(index))).or_default() += 1;
            }
            let mut expression = Expression::new(column.name.clone(), column.domain);
            expression.repeats = counts.into_values().max().unwrap_or(0);
            if self.model == Model::Aggregate && can_sum(column.domain) {
                expression.magnitude *= 30.0;
            }
            expression
        };
        Relation {
            sql: self.name.clone(),
            columns: self.columns.iter().enumerate().map(describe).collect(),
            rows: rows.len(),
        }
    }
}

/// Whether the few rows of one key add up well within the type.
fn can_sum(domain: Domain) -> bool {
    let wide =
        matches!(domain.data_type, DataType::BigInt | DataType::LargeInt | DataType::Decimal { precision: 18.., .. });
    wide && domain.spread != Spread::Extreme
}

fn fold_for(random: &mut StdRng, domain: Domain) -> &'static str {
    if can_sum(domain) && random.random() {
        " SUM"
    } else if matches!(domain.class(), Class::Boolean | Class::Binary) || domain.data_type == DataType::Json {
        " REPLACE"
    } else {
        pick(random, &[" MIN", " MAX", " REPLACE"])
    }
}
