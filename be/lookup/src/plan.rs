//! A small query's plan. It holds for any values of its parameters, and any snapshot with the same definitions.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use staffa_common::formula::{Comparison, Formula, Term};
use staffa_common::ids::TableId;
use staffa_common::schema::Column;
use staffa_common::view::Derivation;
use staffa_common::{DataType, Result, Value};
use staffa_functions::Evaluator;

#[derive(Serialize, Deserialize)]
pub struct SmallQuery {
    /// Random. A backend that has run the query need not be sent it again.
    pub id: u128,
    pub lookups: Vec<Lookup>,
    pub root: Step,
}

/// An operator. Its input's columns are known by their places.
#[derive(Serialize, Deserialize)]
pub enum Step {
    /// One row with no columns.
    Blank,
    /// The lookup at this place.
    Read(usize),
    Filter(Box<Step>, Computed),
    Project(Box<Step>, Vec<Output>),
    /// Gives the keys, then the totals.
    Aggregate {
        input: Box<Step>,
        keys: Vec<usize>,
        totals: Vec<Total>,
    },
    /// Gives at most so many rows.
    Sort(Box<Step>, Vec<Order>, usize),
    Limit {
        input: Box<Step>,
        skip: usize,
        fetch: Option<usize>,
    },
    /// Runs `first`, then `second` with the values of its keys. Gives the columns of both, in that order, or for a semi
    /// or anti join those of the first.
    Join {
        first: Box<Step>,
        second: Box<Step>,
        keys: Vec<(usize, usize)>,
        kind: JoinKind,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Semi,
    Anti,
}

#[derive(Serialize, Deserialize)]
pub struct Lookup {
    pub table: TableId,
    pub schema_version: u32,
    pub buckets: usize,
    pub view: Option<Arc<Derivation>>,
    pub columns: Vec<Column>,
    /// The places in `columns` of those that it gives. Only tests read the rest.
    pub given: Vec<usize>,
    /// As places in `columns`, as far as it has them.
    pub sort_key: Vec<usize>,
    /// Empty unless it has them all.
    pub bucket_key: Vec<usize>,
    pub tests: Vec<Test>,
    /// Set if only so many rows are wanted from each stretch that the tests find.
    pub enough: Option<Enough>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Enough {
    pub rows: usize,
    pub from_end: bool,
    /// The first column that orders the rows. Without one, any of them will do.
    pub order: Option<usize>,
}

/// NULL never passes.
#[derive(Serialize, Deserialize)]
pub struct Test {
    pub column: usize,
    /// `Equal` means that it equals any of `operands`. The others have one.
    pub comparison: Comparison,
    pub operands: Vec<Operand>,
}

#[derive(Serialize, Deserialize)]
pub enum Operand {
    Constant(Value),
    Parameter(usize),
    /// Every value that the first side of the join above has in this key.
    Joined(usize),
}

#[derive(Serialize, Deserialize)]
pub enum Output {
    Column(usize),
    /// The same integers, which must fit this type.
    Narrowed(usize, DataType),
    Constant(Value),
    Computed(Computed),
}

#[derive(Serialize, Deserialize)]
pub struct Computed {
    /// Its columns are places in `inputs`.
    formula: Formula,
    pub(crate) inputs: Vec<(Input, DataType)>,
    time_zone: String,
    #[serde(skip)]
    evaluator: OnceLock<Result<Evaluator>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Column(usize),
    Parameter(usize),
}

impl Computed {
    pub fn new(formula: Formula, inputs: Vec<(Input, DataType)>, time_zone: String) -> Self {
        Self { formula, inputs, time_zone, evaluator: OnceLock::new() }
    }

    pub fn parts(&self) -> (&[Term], &[(Input, DataType)]) {
        (&self.formula.0, &self.inputs)
    }

    pub(crate) fn evaluator(&self) -> Result<&Evaluator> {
        let compile = || Evaluator::new(&self.formula, self.time_zone.parse()?, |id| id.0 as usize);
        self.evaluator.get_or_init(compile).as_ref().map_err(Clone::clone)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Total {
    pub function: Function,
    /// `None` for `count(*)`.
    pub argument: Option<usize>,
    pub is_distinct: bool,
    pub data_type: DataType,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Function {
    Count,
    Sum,
    /// Holds the scale of its argument.
    Avg(u8),
    Min,
    Max,
    Union,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Order {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}
