//! Evaluates an expression of one column once for each distinct value, and looks rows up in the result.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::buffer::NullBuffer;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::ScalarFunctionExpr;
use staffa_common::{Result, Value};
use staffa_segment::{BLOCK_ROWS, Dictionary};

use super::like::Contains;
use super::{Kernel, Scope, stock};
use crate::pipeline::Layout;
use crate::plan::Expr;
use crate::recent::Recent;
use crate::relation::exact_shape;
use crate::vector::{Batch, Kind, Shape, Values, Vector};

const MAX_TABULATED_INTEGERS: u64 = 1 << 16;
const MAX_TABULATED_TEXTS: u64 = 1 << 12;

/// The expression over a batch that holds only its column.
struct OfOneColumn {
    kernel: Kernel,
    column: Shape,
}

/// An expression's result for each value of a column, and for NULL.
struct Table {
    results: Results,
    of_null: Vector,
}

enum Results {
    /// Booleans with no NULLs, a byte each so that more of them stay in cache.
    Flags(Vec<u8>),
    Any(Vector),
}

impl OfOneColumn {
    fn new(scope: &Scope, expr: &Expr, position: usize) -> Result<Self> {
        let layout = Layout(vec![scope.layout.0[position].clone()]);
        Ok(Self { kernel: stock::compile(&Scope { layout: &layout, ..*scope }, expr)?, column: layout.0[0].1.clone() })
    }

    fn evaluate(&self, column: Vector) -> Result<Vector> {
        self.kernel.evaluate(&Batch { rows: column.rows(), columns: vec![column] })
    }

    fn table(&self, results: Results) -> Result<Table> {
        Ok(Table { results, of_null: self.evaluate(self.column.repeat(&Value::Null, 1))? })
    }
}

impl Table {
    /// `None` if there are NULLs to look up and the expression turns NULL into something else.
    fn look_up(&self, indexes: &[u32], nulls: Option<&NullBuffer>) -> Option<Vector> {
        if nulls.is_some() && self.of_null.is_valid(0) {
            return None;
        }
        let found = match &self.results {
            Results::Flags(flags) => {
                Vector::int(indexes.iter().map(|&index| flags[index as usize].into()).collect(), None)
            }
            Results::Any(results) => results.take(indexes),
        };
        Some(Vector { nulls: NullBuffer::union(found.nulls.as_ref(), nulls), values: found.values })
    }
}

#[derive(Default)]
struct Memo {
    rows_seen: AtomicUsize,
    /// `None` if some entry raised an error, which only a row that has it may do.
    table: OnceLock<Option<Table>>,
}

pub fn per_string(scope: &Scope, expr: &Expr, position: usize) -> Result<Kernel> {
    let direct = OfOneColumn::new(scope, expr, position)?;
    let search = Contains::of(expr);
    let shape = direct.kernel.shape.clone();
    let can_fail =
        expr.exists(|node| Ok(node.is::<ScalarFunctionExpr>() || super::cast_operand(node).is_some())).unwrap_or(true);
    let memos = Recent::<Memo>::default();
    Ok(Kernel::new(shape, can_fail, move |batch| {
        let column = &batch.columns[position];
        let (codes, dictionary) = column.text();
        let memo = memos.get(dictionary.id(), Memo::default);
        // A large dictionary is worth evaluating only if the scan looks like reading most of it.
        let seen = memo.rows_seen.fetch_add(batch.rows, Relaxed) + batch.rows;
        let pays = seen > dictionary.entries() || (batch.rows == BLOCK_ROWS && seen * 64 > dictionary.entries());
        let table = match memo.table.get() {
            None if pays => memo.table.get_or_init(|| tabulate_strings(&direct, search.as_ref(), dictionary).ok()),
            known => known.unwrap_or(&None),
        };
        let found = table.as_ref().and_then(|table| table.look_up(codes, column.nulls.as_ref()));
        found.map_or_else(|| direct.evaluate(column.clone()), Ok)
    }))
}

fn tabulate_strings(direct: &OfOneColumn, search: Option<&Contains>, dictionary: &Arc<Dictionary>) -> Result<Table> {
    let evaluate = |codes: Vec<u32>| {
        direct.evaluate(Vector { values: Values::Text(codes.into(), dictionary.clone()), nulls: None })
    };
    if let Some(search) = search
        && let Some(candidates) = search.candidates(dictionary)
    {
        let mut flags = vec![u8::from(search.negated); dictionary.entries()];
        let verdicts = evaluate(candidates.clone())?;
        candidates.iter().zip(verdicts.ints()).for_each(|(&code, &verdict)| flags[code as usize] = verdict as u8);
        return direct.table(Results::Flags(flags));
    }
    let results = evaluate((0..dictionary.entries() as u32).collect())?;
    direct.table(match direct.kernel.shape.range() {
        Some((0, 1)) if results.nulls.is_none() => {
            Results::Flags(results.ints().iter().map(|&flag| flag as u8).collect())
        }
        _ => Results::Any(results),
    })
}

/// `None` unless the column has few enough possible values. The result's shape is then exact.
pub fn per_integer(scope: &Scope, expr: &Expr, position: usize) -> Result<Option<Kernel>> {
    let column = &scope.layout.0[position].1;
    // Text can be long, and values that no row has would be built too.
    let is_text = matches!(Shape::of_type(scope.type_of(expr)?).kind, Kind::Text(_));
    let most = if is_text || scope.max_rows == u64::MAX { MAX_TABULATED_TEXTS } else { MAX_TABULATED_INTEGERS };
    let is_narrow = |&(min, max): &(i64, i64)| max.abs_diff(min) < most.min(scope.max_rows / 8);
    let Some((min, max)) = column.range().filter(is_narrow) else { return Ok(None) };
    let direct = OfOneColumn::new(scope, expr, position)?;
    let Ok(results) = direct.evaluate(Vector::int((min..=max).collect(), None)) else { return Ok(None) };
    let mut shape = exact_shape(&results, &direct.kernel.shape);
    let Ok(table) = direct.table(Results::Any(results.held_as(&shape.kind))) else { return Ok(None) };
    if column.nullable && table.of_null.is_valid(0) {
        return Ok(None);
    }
    shape.nullable |= column.nullable;
    Ok(Some(Kernel::new(shape, false, move |batch| {
        let column = &batch.columns[position];
        let indexes: Vec<u32> = column.ints().iter().map(|value| value.wrapping_sub(min) as u32).collect();
        let nulls = column.nulls.as_ref().filter(|nulls| nulls.null_count() > 0);
        Ok(table.look_up(&indexes, nulls).expect("NULL gives NULL, or the column has none"))
    })))
}
