//! A random table whose rows and views keep changing.

use rand::Rng;
use rand::rngs::StdRng;

use super::definitions::View;
use crate::client::Client;
use crate::differential::domain::pick;
use crate::differential::expressions::Expression;
use crate::differential::tables::{INSERT_ROWS, Model, Row, Table};
use crate::node::Ports;

const MOST_VIEWS: usize = 4;
const REPEATED_KEYS: f64 = 0.4;

pub struct Subject {
    database: String,
    pub table: Table,
    /// The key comes first.
    pub columns: Vec<Expression>,
    /// Each is written once, in order, so their count bounds every sum.
    pub rows: Vec<Row>,
    written: usize,
    steps: usize,
    makes_its_partitions: bool,
    pub views: Vec<View>,
    names_given: usize,
    pub history: Vec<String>,
}

enum Change {
    Statement(String),
    Load { label: String, body: String },
}

impl Subject {
    pub fn create(random: &mut StdRng, database: &str, model: Model, steps: usize, client: &mut Client) -> Self {
        let row_count = pick(random, &[60, 400, 400, 1500, 8000]);
        let table = Table::random(random, "t".into(), model, row_count);
        let rows = table.rows(random, row_count, REPEATED_KEYS);
        let definition = table.definition(random);
        client.run(&definition);
        Self {
            database: database.into(),
            columns: table.relation(&rows).columns,
            table,
            rows,
            written: 0,
            steps,
            makes_its_partitions: definition.contains("date_trunc"),
            views: Vec::new(),
            names_given: 0,
            history: vec![format!("{definition};")],
        }
    }

    pub fn has_view(&self, name: &str) -> bool {
        self.views.iter().any(|view| view.name == name)
    }

    /// Changes the rows a few times. Views are made and dropped before that, after it or meanwhile.
    pub fn step(&mut self, random: &mut StdRng, ports: Ports) {
        let [mut writer, mut definer] = [(); 2].map(|()| ports.client_in(&self.database));
        let mut changes = Vec::new();
        // A partition is named first, while it is sure to exist.
        if random.random_ratio(1, 6) {
            changes.extend(self.partition_removal(random, &mut writer));
        }
        changes.extend((0..random.random_range(1..=3)).map(|_| self.change(random)));
        let definitions = self.view_changes(random);
        let timing = pick(random, &["Before", "After", "During", "During"]);

        self.history.extend(changes.iter().map(|change| match change {
            Change::Statement(sql) => format!("{sql:.1500};"),
            Change::Load { body, .. } => format!("-- Stream Load of {} rows", body.lines().count()),
        }));
        self.history.extend(definitions.iter().map(|sql| format!("/* {timing} this step's changes */ {sql};")));
        let mut write = || {
            for change in &changes {
                match change {
                    Change::Statement(sql) => drop(writer.run(sql)),
                    Change::Load { label, body } => ports.load(&self.database, "t", label, body),
                }
            }
        };
        let mut define = || definitions.iter().for_each(|sql| drop(definer.run(sql)));
        match timing {
            "Before" => {
                define();
                write();
            }
            "After" => {
                write();
                define();
            }
            _ => std::thread::scope(|scope| {
                scope.spawn(define);
                write();
            }),
        }
    }

    fn change(&mut self, random: &mut StdRng) -> Change {
        let start = random.random_range(0..self.rows.len());
        let some =
            [format!("id % 7 = {}", start % 7), format!("id BETWEEN {start} AND {}", start + self.rows.len() / 5)];
        let some = pick(random, &some);
        let left = self.rows.len() - self.written;
        Change::Statement(match random.random_range(0..40) {
            _ if self.written == 0 => return self.write(self.rows.len() / 3),
            0..12 if left > 0 => {
                return self.write(random.random_range(1..=self.rows.len() * 2 / self.steps + 1).min(left));
            }
            12..20 if left > 0 => return self.write(random.random_range(1..=INSERT_ROWS).min(left)),
            0..24 => format!("DELETE FROM t WHERE {some}"),
            24..30 => {
                let column = pick(random, &["v1", "v3", "v6", "v10", "v12"]);
                let domain = self.table.domain_of(column);
                format!("UPDATE t SET {column} = {} WHERE {some}", domain.literal(random.random_range(0..domain.size)))
            }
            30 | 31 => format!("INSERT OVERWRITE t SELECT * FROM t WHERE NOT ({some})"),
            32 if left > self.rows.len() / 3 => "TRUNCATE TABLE t".into(),
            _ => "ALTER TABLE t COMPACT".into(),
        })
    }

    fn write(&mut self, count: usize) -> Change {
        let rows = &self.rows[self.written..][..count];
        self.written += count;
        if count <= INSERT_ROWS {
            return Change::Statement(self.table.insert(rows));
        }
        Change::Load { label: format!("up_to_{}", self.written), body: self.table.load_body(rows) }
    }

    /// Only a partition that the next load can make again is dropped.
    fn partition_removal(&self, random: &mut StdRng, client: &mut Client) -> Option<Change> {
        let names = client.lines(
            "SELECT partition_name FROM information_schema.partitions \
             WHERE table_schema = database() AND table_name = 't' ORDER BY 1",
        );
        let name = (names.len() > 1).then(|| pick(random, &names))?;
        Some(Change::Statement(match self.makes_its_partitions {
            true => format!("ALTER TABLE t DROP PARTITION {name}"),
            false => format!("TRUNCATE TABLE t PARTITION ({name})"),
        }))
    }

    fn view_changes(&mut self, random: &mut StdRng) -> Vec<String> {
        let mut statements = Vec::new();
        if !self.views.is_empty() && random.random_ratio(self.views.len() as u32, 2 * MOST_VIEWS as u32) {
            statements.push(self.views.remove(random.random_range(0..self.views.len())).removal());
        }
        if self.views.is_empty() || (self.views.len() < MOST_VIEWS && random.random_ratio(2, 3)) {
            self.names_given += 1;
            let view = View::random(random, format!("m{}", self.names_given), self);
            statements.push(view.definition(random));
            self.views.push(view);
        }
        statements
    }
}
