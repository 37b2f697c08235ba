//! An `INSERT ... VALUES` that differs from one before it only in its literals is not parsed again.
//!
//! Anything in the least unusual, such as a value that does not fit, is left to the ordinary path.

use std::collections::VecDeque;

use staffa_common::schema::{Column, TableSchema};
use staffa_common::session::{Outcome, Parameter};
use staffa_common::text::{check_range, parse_value};
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Result, Value};
use staffa_parser::sqlparser::ast::{self, Expr, UnaryOperator};
use staffa_parser::{Statement, TableName};
use staffa_sql::{Literal, QueryContext, take_literals};

use crate::admission::{Work, admit};
use crate::frontend::Frontend;
use crate::processes::Running;
use crate::writes::{MAX_POOLED_ROWS, commit_pooled, listed_rows, targets_of};

const MAX_SHAPES: usize = 8;
const MAX_TEXT_BYTES: usize = 16 << 10;

/// Those that one session sent last.
#[derive(Default)]
pub struct RepeatedInserts(VecDeque<Insert>);

struct Insert {
    /// The text without its literals.
    shape: Vec<u8>,
    table: TableName,
    columns: Option<Vec<String>>,
    rows: Vec<Vec<Cell>>,
}

enum Cell {
    Null,
    /// By its place among the literals.
    Given(usize),
    Negated(usize),
}

impl RepeatedInserts {
    /// `text` is all of the statement, and nothing more.
    pub fn remember(&mut self, text: &str, statement: &Statement) {
        if let Some(insert) = Insert::of(text, statement).filter(|new| self.find(&new.shape).is_none()) {
            self.0.truncate(MAX_SHAPES - 1);
            self.0.push_front(insert);
        }
    }

    fn find(&self, shape: &[u8]) -> Option<&Insert> {
        self.0.iter().find(|insert| insert.shape == shape)
    }

    /// `None` if nothing was written, and the statement must take the ordinary path.
    pub async fn run(
        &self,
        text: &str,
        frontend: &Frontend,
        context: &mut QueryContext,
        running: &mut Running,
    ) -> Result<Option<Outcome>> {
        let mut shape = Vec::with_capacity(text.len());
        let literals = take_literals(text, &context.parameters, &mut shape).list;
        let Some(insert) = self.find(&shape) else { return Ok(None) };
        let found = insert.table.database_or(context.database.as_deref()).ok().and_then(|database| {
            let table = context.snapshot.table(database, &insert.table.name).ok()?;
            Some((database.to_owned(), table.clone(), insert.values(&table.definition.schema, &literals, context)?))
        });
        let Some((database, table, values)) = found else { return Ok(None) };
        if !frontend.writer.has_place_for(&table, &values)? {
            return Ok(None);
        }
        admit(frontend, Work::Write(&database), context, running).await?;
        let outcome = commit_pooled(&database, &table, values, frontend, context, running).await;
        running.place = None;
        outcome
    }

    pub fn may_hold(&self, text: &str) -> bool {
        !self.0.is_empty() && text.len() <= MAX_TEXT_BYTES
    }
}

impl Insert {
    fn of(text: &str, statement: &Statement) -> Option<Self> {
        let Statement::Insert { table, partitions: None, label: None, columns, overwrite: false, source } = statement
        else {
            return None;
        };
        let listed =
            listed_rows(source).filter(|rows| rows.len() <= MAX_POOLED_ROWS && text.len() <= MAX_TEXT_BYTES)?;
        let mut shape = Vec::new();
        let (literals, mut taken) = (take_literals(text, &[], &mut shape).list, 0);
        let mut cell = |expr: &Expr| {
            let (expr, is_negated) = match expr {
                Expr::UnaryOp { op: UnaryOperator::Minus, expr } => (&**expr, true),
                plain => (plain, false),
            };
            let Expr::Value(value) = expr else { return None };
            let is_same = match (&value.value, literals.get(taken), is_negated) {
                (ast::Value::Null, _, false) => return Some(Cell::Null),
                (ast::Value::Placeholder(name), _, false) => {
                    return Some(Cell::Given(literals.len() + name[1..].parse::<usize>().ok()?.checked_sub(1)?));
                }
                (ast::Value::Number(parsed, _), Some(Literal::Number(own)), _) => parsed == own,
                (ast::Value::SingleQuotedString(parsed), Some(Literal::Text(own)), false) => parsed == own,
                _ => false,
            };
            taken += 1;
            is_same.then_some(if is_negated { Cell::Negated(taken - 1) } else { Cell::Given(taken - 1) })
        };
        let rows = listed.iter().map(|row| row.iter().map(&mut cell).collect()).collect::<Option<_>>()?;
        // What was taken for a literal might lie in a comment.
        let may_have_comment =
            shape.iter().any(|byte| b"/#".contains(byte)) || shape.windows(2).any(|pair| pair == b"--");
        (taken == literals.len() && !may_have_comment).then(|| Self {
            shape,
            table: table.clone(),
            columns: columns.clone(),
            rows,
        })
    }

    /// Whole rows, end to end.
    fn values(&self, schema: &TableSchema, literals: &[Literal], context: &QueryContext) -> Option<Vec<Value>> {
        let (targets, zone) = (targets_of(schema, self.columns.as_deref()).ok()?, context.variables.time_zone());
        let mut values = Vec::with_capacity(self.rows.len() * schema.columns.len());
        for row in &self.rows {
            (row.len() == targets.len()).then_some(())?;
            for (position, column) in schema.columns.iter().enumerate() {
                let value = match targets.iter().position(|&target| target == position).map(|given| &row[given]) {
                    None => column.default_value(context.local_now_micros())?,
                    Some(Cell::Null) => Value::Null,
                    Some(&Cell::Given(place)) => fit(*literals.get(place)?, column, zone)?,
                    Some(&Cell::Negated(place)) => match fit(*literals.get(place)?, column, zone)? {
                        Value::Int(value) => Value::Int(check_range(-value, column.data_type).ok()?),
                        Value::Float(value) if value != 0.0 => Value::Float(-value),
                        _ => return None,
                    },
                };
                values.push(Some(value).filter(|value| column.nullable || *value != Value::Null)?);
            }
        }
        Some(values)
    }
}

/// Only conversions that are sure to give what an assignment does.
fn fit(literal: Literal, &Column { data_type, .. }: &Column, zone: TimeZone) -> Option<Value> {
    let text = match literal {
        Literal::Number(digits) => {
            // A longer number is a DOUBLE, which has lost digits.
            let is_exact = digits.len() <= 38 && data_type.is_numeric();
            (is_exact && !matches!(data_type, DataType::Float | DataType::Boolean)).then_some(digits.as_bytes())?
        }
        Literal::Text(text) => text.as_bytes(),
        Literal::Bound(Parameter { data_type: own, value }) => match value {
            Value::Bytes(text) if own.is_text() => text,
            &Value::Int(value) if own.is_integer() && data_type.is_integer() || *own == data_type => {
                return check_range(value, data_type).ok().map(Value::Int);
            }
            Value::Float(float) if float.is_finite() && (*own, data_type) == (DataType::Double, DataType::Double) => {
                return Some(value.clone());
            }
            _ => return (*value == Value::Null).then_some(Value::Null),
        },
    };
    parse_value(text, data_type, zone).ok()
}
