//! Random queries that have one right answer, and whose joins stay small enough for a debug build.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use staffa_common::DataType;

use super::domain::{Class, pick};
use super::expressions::{
    Expression, aggregate, comparison, condition, pick_where, rounded_aggregate, test_of, unbounded_value, value,
};

const MAX_JOIN_ROWS: usize = 30_000;
const JOINS: [&str; 12] = [
    "INNER",
    "INNER",
    "INNER",
    "INNER",
    "LEFT",
    "LEFT",
    "RIGHT",
    "FULL",
    "LEFT SEMI",
    "LEFT ANTI",
    "RIGHT SEMI",
    "RIGHT ANTI",
];

/// A table, a `FROM` clause or a `SELECT`, with the columns that it offers.
#[derive(Clone)]
pub struct Relation {
    pub sql: String,
    pub columns: Vec<Expression>,
    /// An upper bound.
    pub rows: usize,
}

pub struct Query {
    pub sql: String,
    pub ordered: bool,
    /// The columns after these are sums of floats.
    pub exact_columns: usize,
    pub may_overflow: bool,
}

/// The parts of a `SELECT`.
struct Select {
    distinct: bool,
    outputs: Vec<Expression>,
    /// From `FROM` on.
    rest: String,
    rows: usize,
}

pub struct Generator {
    random: StdRng,
    tables: Vec<Relation>,
    names_used: usize,
}

fn list<'a>(expressions: impl IntoIterator<Item = &'a Expression>) -> String {
    expressions.into_iter().map(|expression| &*expression.sql).collect::<Vec<_>>().join(", ")
}

impl Generator {
    pub fn new(random: StdRng, tables: Vec<Relation>) -> Self {
        Self { random, tables, names_used: 0 }
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.random.random_ratio(percent, 100)
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names_used += 1;
        format!("{prefix}{}", self.names_used)
    }

    pub fn query(&mut self) -> Query {
        self.names_used = 0;
        if !self.chance(10) {
            return self.outermost();
        }
        // Listed several times, so that it is often read twice.
        let (shared, table_count) = (self.subquery(0), self.tables.len());
        let prefix = format!("WITH shared AS ({}) ", shared.sql);
        self.tables.extend(vec![Relation { sql: "shared".into(), ..shared }; 2 * table_count]);
        let query = self.outermost();
        self.tables.truncate(table_count);
        Query { sql: prefix + &query.sql, ..query }
    }

    /// Only here does every row reach the client, so only here may a value be inexact or overflow.
    fn outermost(&mut self) -> Query {
        let may_overflow = self.chance(15);
        let (source, mut inexact) = (self.filtered_source(2), Vec::new());
        let unbounded = unbounded_value(&mut self.random, &source.columns).filter(|_| may_overflow);
        let select = match self.random.random_range(0..20) {
            0..11 => {
                let mut select = self.grouping(&source, !may_overflow);
                let term = unbounded.filter(|term| term.class() == Class::Exact);
                select.outputs.extend(term.map(|term| term.derived(format!("sum({})", term.sql))));
                if let Some((mean, is_inexact)) = rounded_aggregate(&mut self.random, &source.columns)
                    && !select.rest.contains("ROLLUP")
                    && self.chance(40)
                {
                    if is_inexact { inexact.push(mean) } else { select.outputs.push(mean) }
                }
                select
            }
            11 | 12 if !may_overflow => self.window(&source),
            13 | 14 if !may_overflow => self.union(&source),
            _ => {
                let mut select = self.projection(&source);
                select.outputs.extend(unbounded);
                if self.chance(8) {
                    select.outputs.push(self.scalar_subquery());
                }
                select
            }
        };
        let exact_columns = select.outputs.len();
        let mut relation = self.finish(Select { outputs: [select.outputs, inexact].concat(), ..select });
        let ordered = self.chance(45);
        if ordered {
            relation.sql += &self.order_by(&relation.columns[..exact_columns]);
            if !may_overflow && self.chance(80) {
                relation.sql += &self.limit();
            }
        }
        Query { sql: relation.sql, ordered, exact_columns, may_overflow }
    }

    fn subquery(&mut self, depth: u32) -> Relation {
        let source = self.filtered_source(depth);
        let select = match self.random.random_range(0..10) {
            0..4 => self.grouping(&source, true),
            4 | 5 => self.window(&source),
            6 => self.union(&source),
            _ => self.projection(&source),
        };
        let mut relation = self.finish(select);
        if self.chance(15) {
            relation.sql += &(self.order_by(&relation.columns) + &self.limit());
        }
        relation
    }

    /// Names the outputs.
    fn finish(&mut self, Select { distinct, outputs, rest, rows }: Select) -> Relation {
        let (mut items, mut columns) = (Vec::new(), outputs);
        for column in &mut columns {
            let name = self.name("c");
            items.push(format!("{} AS {name}", column.sql));
            column.sql = name;
        }
        let sql = format!("SELECT {}{} {rest}", if distinct { "DISTINCT " } else { "" }, items.join(", "));
        Relation { sql, columns, rows }
    }

    /// Sorting by every column leaves ties only between equal rows.
    fn order_by(&mut self, columns: &[Expression]) -> String {
        let directions = ["", "", "", " DESC", " DESC", " ASC NULLS LAST", " DESC NULLS FIRST"];
        let mut keys: Vec<String> =
            columns.iter().map(|column| column.sql.clone() + pick(&mut self.random, &directions)).collect();
        keys.shuffle(&mut self.random);
        format!(" ORDER BY {}", keys.join(", "))
    }

    fn limit(&mut self) -> String {
        let count = pick(&mut self.random, &[1, 1, 3, 5, 10, 10, 100, 100, 1500, 0]);
        format!(" LIMIT {count}{}", pick(&mut self.random, &["", "", "", "", " OFFSET 1", " OFFSET 20"]))
    }

    /// Up to `count` different values.
    fn values(&mut self, scope: &[Expression], count: usize) -> Vec<Expression> {
        let mut values: Vec<Expression> = Vec::new();
        for _ in 0..count {
            let next = value(&mut self.random, scope, 2);
            if values.iter().all(|earlier| earlier.sql != next.sql) {
                values.push(next);
            }
        }
        values
    }

    fn projection(&mut self, source: &Relation) -> Select {
        let count = self.random.random_range(1..=5);
        let outputs = self.values(&source.columns, count);
        Select { distinct: self.chance(20), outputs, rest: source.sql.clone(), rows: source.rows }
    }

    fn grouping(&mut self, source: &Relation, may_filter: bool) -> Select {
        let key_count = pick(&mut self.random, &[0, 0, 1, 1, 1, 1, 2, 2, 3, 5]);
        let mut outputs = self.values(&source.columns, key_count);
        let (mut rest, mut rows) = (source.sql.clone(), source.rows);
        match &mut outputs[..] {
            [] => rows = 1,
            keys @ [_, _] if self.chance(15) => {
                rest += &format!(" GROUP BY ROLLUP({})", list(&*keys));
                keys.iter_mut().for_each(|key| key.repeats = usize::MAX);
                rows = 2 * rows + 1;
            }
            [key] => {
                rest += &format!(" GROUP BY {}", key.sql);
                key.repeats = 1;
            }
            keys => rest += &format!(" GROUP BY {}", list(&*keys)),
        }
        for _ in 0..self.random.random_range(usize::from(outputs.is_empty())..=4) {
            outputs.push(aggregate(&mut self.random, &source.columns, source.rows));
        }
        if may_filter && self.chance(20) {
            let subject = aggregate(&mut self.random, &source.columns, source.rows);
            rest += &format!(" HAVING {}", test_of(&mut self.random, &subject, &outputs));
        }
        Select { distinct: false, outputs, rest, rows }
    }

    /// The window's keys are all the other outputs, so equal rows are the only ties.
    fn window(&mut self, source: &Relation) -> Select {
        let count = self.random.random_range(1..=4);
        let mut outputs = self.values(&source.columns, count);
        let (partition, order) = outputs.split_at(self.random.random_range(0..outputs.len()));
        let partition = if partition.is_empty() { String::new() } else { format!("PARTITION BY {}", list(partition)) };
        let window = partition + &self.order_by(order);
        let is_framed = self.chance(50);
        let function = pick(&mut self.random, &["row_number()", "row_number()", "dense_rank()", "rank()", "count(*)"]);
        let first = match is_framed {
            true => self.framed(&outputs, &window, source.rows),
            false => Expression::count(format!("{function} OVER ({window})"), source.rows),
        };
        outputs.insert(0, first);
        let select = Select { distinct: false, outputs, rest: source.sql.clone(), rows: source.rows };
        if is_framed || self.chance(50) {
            return select;
        }
        let inner = self.finish(select);
        let Relation { sql, columns, rows } = self.aliased(Relation { sql: format!("({})", inner.sql), ..inner });
        let rest = format!("FROM {sql} WHERE {} {}", columns[0].sql, pick(&mut self.random, &["= 1", "<= 3", "< 10"]));
        Select { distinct: false, outputs: columns, rest, rows }
    }

    /// An aggregate or a neighbour's value over a frame.
    fn framed(&mut self, keys: &[Expression], window: &str, rows: usize) -> Expression {
        let frame = pick(
            &mut self.random,
            &[
                "",
                "ROWS 2 PRECEDING",
                "ROWS BETWEEN 1 PRECEDING AND 30 FOLLOWING",
                "ROWS BETWEEN 5 PRECEDING AND 2 PRECEDING",
                "ROWS BETWEEN 1 FOLLOWING AND 3 FOLLOWING",
                "ROWS UNBOUNDED PRECEDING",
                "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
                "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
            ],
        );
        let key = &keys[self.random.random_range(0..keys.len())];
        let function = aggregate(&mut self.random, keys, rows);
        if self.chance(60) && !function.sql.contains("DISTINCT") {
            return function.derived(format!("{} OVER ({window} {frame})", function.sql));
        }
        let (name, more) =
            pick(&mut self.random, &[("lag", ""), ("lead", ", 3"), ("first_value", ""), ("last_value", "")]);
        let frame = if name.ends_with("value") { frame } else { "" };
        key.derived(format!("{name}({}{more}) OVER ({window} {frame})", key.sql))
    }

    fn union(&mut self, source: &Relation) -> Select {
        let (mut first, other) = (self.projection(source), self.filtered_source(0));
        let mut items = Vec::new();
        for output in &mut first.outputs {
            let partner = pick_where(&mut self.random, &other.columns, |column| output.compares_with(column));
            *output = output.merged(partner.as_ref().unwrap_or(output), output.sql.clone());
            items.push(format!("{} AS {}", partner.map_or("NULL".into(), |partner| partner.sql), self.name("c")));
        }
        let all = if self.chance(80) { " ALL" } else { "" };
        let rest = format!("{} UNION{all} SELECT {} {}", first.rest, items.join(", "), other.sql);
        Select { rest, rows: first.rows + other.rows, ..first }
    }

    /// `FROM` and `WHERE`.
    fn filtered_source(&mut self, depth: u32) -> Relation {
        let mut source = self.leaf(depth);
        for _ in 0..pick(&mut self.random, &[0, 0, 0, 0, 1, 1, 1, 2, 3]).min(1 + 2 * depth) {
            source = self.join(source, depth);
        }
        let mut conditions = Vec::new();
        for _ in 0..pick(&mut self.random, &[0, 0, 0, 1, 1, 1, 1, 2]) {
            conditions.push(condition(&mut self.random, &source.columns, 2));
        }
        if depth > 0 && self.chance(20) {
            conditions.extend(self.subquery_condition(&source));
        }
        let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
        Relation { sql: format!("FROM {}{filter}", source.sql), ..source }
    }

    fn leaf(&mut self, depth: u32) -> Relation {
        let relation = if depth > 0 && self.chance(15) {
            let inner = self.subquery(depth - 1);
            Relation { sql: format!("({})", inner.sql), ..inner }
        } else if self.chance(25) {
            pick(&mut self.random, &self.tables[..2])
        } else {
            pick(&mut self.random, &self.tables)
        };
        self.aliased(relation)
    }

    fn aliased(&mut self, mut relation: Relation) -> Relation {
        let alias = self.name("r");
        for column in &mut relation.columns {
            column.sql = format!("{alias}.{}", column.sql);
            column.repeats = column.repeats.min(relation.rows);
            if column.domain.data_type == DataType::Json {
                // JSON has no order, so it is read as text.
                column.sql = format!("CAST({} AS STRING)", column.sql);
            }
        }
        Relation { sql: format!("{} {alias}", relation.sql), ..relation }
    }

    /// A value of `left` and a column of `right`, on which the two have at most `most_rows` matches.
    fn key_pair(&mut self, left: &Relation, right: &Relation, most_rows: usize) -> Option<(Expression, Expression)> {
        (0..20).find_map(|attempt| {
            let near = value(&mut self.random, &left.columns, u32::from(attempt == 0));
            let (same_type, same_spread) = (self.chance(60), self.chance(90));
            let far = pick_where(&mut self.random, &right.columns, |far| {
                near.compares_with(far)
                    && matches_between(left, &near, right, far) <= most_rows
                    && (!same_type || near.domain.data_type == far.domain.data_type)
                    && (!same_spread || near.domain.spread == far.domain.spread)
            })?;
            Some((near, far))
        })
    }

    fn join(&mut self, mut left: Relation, depth: u32) -> Relation {
        let mut right = self.leaf(depth);
        let both = [&left.columns[..], &right.columns].concat();
        let (mut conditions, mut matches) = (Vec::new(), left.rows * right.rows);
        let mut fan_out = (right.rows, left.rows);
        if matches <= MAX_JOIN_ROWS && self.chance(10) {
            conditions.push(condition(&mut self.random, &both, 1));
        } else {
            let Some((near, far)) = self.key_pair(&left, &right, MAX_JOIN_ROWS) else { return left };
            (matches, fan_out) = (matches_between(&left, &near, &right, &far), (far.repeats, near.repeats));
            conditions.push(format!("{} {} {}", near.sql, if self.chance(8) { "<=>" } else { "=" }, far.sql));
            conditions.extend(self.further_join_conditions(&left, &right));
        }
        let kind = pick(&mut self.random, &JOINS);
        let sql = format!("{} {kind} JOIN {} ON {}", left.sql, right.sql, conditions.join(" AND "));
        match kind.split_once(' ') {
            Some(("LEFT", _)) => Relation { sql, ..left },
            Some(_) => Relation { sql, ..right },
            None => {
                let padded = if kind == "INNER" { 0 } else { left.rows + right.rows };
                for (side, fan_out) in [(&mut left, fan_out.0), (&mut right, fan_out.1)] {
                    for column in &mut side.columns {
                        column.repeats = column.repeats.saturating_mul(fan_out.max(1));
                    }
                }
                Relation { sql, columns: [left.columns, right.columns].concat(), rows: matches + padded }
            }
        }
    }

    fn further_join_conditions(&mut self, left: &Relation, right: &Relation) -> Vec<String> {
        let mut conditions = Vec::new();
        for (percent, operator) in [(20, "="), (4, "="), (20, comparison(&mut self.random))] {
            if self.chance(percent)
                && let Some((near, far)) = self.key_pair(left, right, usize::MAX)
            {
                conditions.push(format!("{} {operator} {}", near.sql, far.sql));
            }
        }
        if self.chance(25) {
            let side = pick(&mut self.random, &[left, right, right]);
            conditions.push(condition(&mut self.random, &side.columns, 1));
        }
        conditions
    }

    fn scalar_subquery(&mut self) -> Expression {
        let source = self.filtered_source(0);
        let result = aggregate(&mut self.random, &source.columns, source.rows);
        result.derived(format!("(SELECT {} {})", result.sql, source.sql))
    }

    fn subquery_condition(&mut self, outer: &Relation) -> Option<String> {
        let (form, not) = (self.random.random_range(0..10), pick(&mut self.random, &["", "NOT "]));
        if form == 0 {
            let result = self.scalar_subquery();
            let subject = pick_where(&mut self.random, &outer.columns, |column| result.compares_with(column))?;
            return Some(format!("{} {} {}", subject.sql, comparison(&mut self.random), result.sql));
        }
        if form < 5 {
            let inner = self.filtered_source(0);
            let (near, far) = self.key_pair(outer, &inner, 10 * MAX_JOIN_ROWS)?;
            return Some(format!("{} {not}IN (SELECT {} {})", near.sql, far.sql, inner.sql));
        }
        let inner = self.leaf(0);
        let (near, far) = self.key_pair(outer, &inner, 3 * MAX_JOIN_ROWS)?;
        let correlated = format!("FROM {} WHERE {} = {}", inner.sql, far.sql, near.sql);
        if form < 7 {
            let result = aggregate(&mut self.random, &inner.columns, inner.rows);
            let subject = pick_where(&mut self.random, &outer.columns, |column| result.compares_with(column))?;
            return Some(format!(
                "{} {} (SELECT {} {correlated})",
                subject.sql,
                comparison(&mut self.random),
                result.sql
            ));
        }
        let further: String =
            self.further_join_conditions(outer, &inner).iter().map(|sql| format!(" AND {sql}")).collect();
        let exists = format!("{not}EXISTS (SELECT 1 {correlated}{further})");
        Some(if form == 9 {
            format!("({exists} OR {})", condition(&mut self.random, &outer.columns, 1))
        } else {
            exists
        })
    }
}

/// A bound on the pairs of rows in which `near` equals `far`.
fn matches_between(left: &Relation, near: &Expression, right: &Relation, far: &Expression) -> usize {
    (left.rows * far.repeats.min(right.rows)).min(right.rows * near.repeats.min(left.rows))
}
