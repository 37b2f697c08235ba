//! Compiles an expression into a kernel for the shapes at hand.
//!
//! In order of preference: once for each distinct string, a kernel of ours, once for each value of a narrow
//! integer column, and last the stock expression on Arrow arrays.

mod arithmetic;
mod distinct;
mod like;
mod logic;
mod stock;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use staffa_common::{DataType, Result, Value};

use crate::arrays::{known_type, scalar_of};
use crate::execution::from_datafusion;
use crate::pipeline::Layout;
use crate::plan::{Expr, slots_of};
use crate::relation::exact_shape;
use crate::vector::{Batch, Kind, MAX_BATCH_ROWS, Shape, Vector};

pub use arithmetic::cast_factor;
pub use stock::bind_constants;

type Run = Arc<dyn Fn(&Batch) -> Result<Vector> + Send + Sync>;

#[derive(Clone)]
pub struct Kernel {
    pub shape: Shape,
    /// Whether it can raise an error, and so may not run on rows that `CASE` would have kept from it.
    can_fail: bool,
    run: Run,
}

impl Kernel {
    fn new(shape: Shape, can_fail: bool, run: impl Fn(&Batch) -> Result<Vector> + Send + Sync + 'static) -> Self {
        Self { shape, can_fail, run: Arc::new(run) }
    }

    /// Applies a step that cannot fail to this kernel's result.
    fn then(self, shape: Shape, step: impl Fn(Vector) -> Vector + Send + Sync + 'static) -> Self {
        Self::new(shape, self.can_fail, move |batch| self.evaluate(batch).map(&step))
    }

    pub fn can_fail(&self) -> bool {
        self.can_fail
    }

    pub fn evaluate(&self, batch: &Batch) -> Result<Vector> {
        (self.run)(batch)
    }
}

/// The columns that an expression can read.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub slots: &'a SchemaRef,
    pub layout: &'a Layout,
    pub max_rows: u64,
}

impl Scope<'_> {
    pub fn compile(&self, expr: &Expr) -> Result<Kernel> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            let position = self.layout.position(column.index());
            let shape = self.layout.0[position].1.clone();
            return Ok(Kernel::new(shape, false, move |batch| Ok(batch.columns[position].clone())));
        }
        if let Some((data_type, value)) = constant_of(expr) {
            return Ok(self.constant(data_type, &value));
        }
        let only_column = match Vec::from_iter(slots_of(expr))[..] {
            [slot] if !is_volatile(expr) => Some(self.layout.position(slot)),
            _ => None,
        };
        if let Some(position) = only_column.filter(|&position| matches!(self.layout.0[position].1.kind, Kind::Text(_)))
        {
            return distinct::per_string(self, expr, position);
        }
        if let Some(kernel) = logic::compile(self, expr)? {
            return Ok(kernel);
        }
        if let Some(kernel) = arithmetic::compile(self, expr)? {
            return Ok(kernel);
        }
        let tabulated = only_column.map(|position| distinct::per_integer(self, expr, position)).transpose()?.flatten();
        tabulated.map_or_else(|| stock::compile(self, expr), Ok)
    }

    fn type_of(&self, expr: &Expr) -> Result<DataType> {
        known_type(&expr.data_type(self.slots).map_err(from_datafusion)?)
    }

    /// A constant is a vector made once, so no kernel needs a form for scalars.
    fn constant(&self, data_type: DataType, value: &Value) -> Kernel {
        let general = Shape::of_type(data_type);
        let kind = match (value, &general.kind) {
            (Value::Int(int), _) => Kind::between(*int, *int),
            (_, Kind::Int { .. } | Kind::Wide) => Kind::between(0, 0),
            (_, kind) => kind.clone(),
        };
        let vector = Shape { kind, ..general.clone() }.repeat(value, MAX_BATCH_ROWS.min(self.max_rows.max(1) as usize));
        Kernel::new(exact_shape(&vector.slice(0, 1), &general), false, move |batch| Ok(vector.slice(0, batch.rows)))
    }
}

pub fn constant_of(expr: &Expr) -> Option<(DataType, Value)> {
    scalar_of(expr.downcast_ref::<Literal>()?.value())
}

/// The operand of a conversion, whether the user or the planner wrote it.
pub fn cast_operand(expr: &Expr) -> Option<&Expr> {
    let ours = || {
        expr.downcast_ref::<ScalarFunctionExpr>()
            .filter(|call| matches!(call.name(), "cast" | "convert"))
            .map(|call| &call.args()[0])
    };
    expr.downcast_ref::<CastExpr>().map(CastExpr::expr).or_else(ours)
}
