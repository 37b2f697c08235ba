//! The operators that pipelines run.
//!
//! Columns are named by slot, which is unique in a program. So joins can be reordered without renumbering,
//! and a join's filter cannot land on another column of the same name.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use serde::{Deserialize, Serialize};
use staffa_common::Value;
use staffa_common::ids::{PartitionId, TableId};
use staffa_common::schema::Column;
use staffa_common::view::Derivation;

use crate::portable;

/// An index into [`Program::slots`].
pub type Slot = usize;
/// An expression whose column indexes are slots.
pub type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    /// The name and type of each slot.
    #[serde(with = "portable")]
    pub slots: SchemaRef,
    /// Run first, in order. Their values then stand in expressions as constants.
    pub scalars: Vec<ScalarSubquery>,
    pub root: Plan,
    pub output: Vec<Slot>,
    #[serde(with = "portable")]
    pub output_schema: SchemaRef,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScalarSubquery {
    pub plan: Plan,
    pub column: Slot,
    pub constant: Slot,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Plan {
    Scan(Scan),
    /// Rows from stock operators: the child of the [`crate::PipelineExec`] at `index`.
    Input {
        index: usize,
        columns: Vec<Slot>,
    },
    /// Rows with no columns.
    Blank {
        rows: usize,
    },
    Filter {
        input: Box<Plan>,
        #[serde(with = "portable")]
        predicate: Expr,
    },
    /// Adds columns. Those that nothing reads are dropped without being asked.
    Compute {
        input: Box<Plan>,
        #[serde(with = "portable")]
        columns: Vec<(Slot, Expr)>,
    },
    Join(Box<Join>),
    /// Keys keep their slots.
    Aggregate {
        input: Box<Plan>,
        keys: Vec<Slot>,
        aggregates: Vec<Aggregate>,
    },
    Sort {
        input: Box<Plan>,
        keys: Vec<SortKey>,
        limit: Option<usize>,
    },
    Window(Box<Window>),
    Limit {
        input: Box<Plan>,
        skip: usize,
        fetch: Option<usize>,
    },
    /// Each input comes with the slots that feed `columns`.
    Union {
        inputs: Vec<(Plan, Vec<Slot>)>,
        columns: Vec<Slot>,
    },
    /// Moves rows between the nodes that run a query. They all run the same program, and are numbered from 0.
    Exchange {
        input: Box<Plan>,
        route: Route,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Route {
    /// Every row goes to node 0.
    Gather,
    /// Every row goes to every node.
    Broadcast,
    /// A row goes to the owner of the bucket that its keys hash to, as in a table with that many buckets.
    Shuffle { keys: Vec<Slot>, owners: Vec<usize> },
    /// Nothing moves, and only node 0 keeps its rows. For operators that make a row out of none.
    KeepFirst,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    pub table: TableId,
    pub name: String,
    /// The materialized view whose rows stand in for the table's.
    pub view: Option<Arc<Derivation>>,
    /// Set by `FROM t PARTITION (...)`.
    pub partitions: Option<Vec<PartitionId>>,
    pub columns: Vec<(Slot, ScanColumn)>,
    #[serde(with = "portable")]
    pub filters: Vec<Expr>,
    /// Reads as [`crate::read_plainly`] does.
    pub is_plain: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ScanColumn {
    Stored(Column),
    /// See [`crate::unpack_row_address`].
    RowAddress,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub probe: Plan,
    /// Read first and held in memory.
    pub build: Plan,
    pub kind: JoinKind,
    /// Pairs of a probe slot and a build slot. With none, every row meets every row.
    pub keys: Vec<(Slot, Slot)>,
    pub nulls: NullKeys,
    #[serde(with = "portable")]
    pub residual: Option<Expr>,
    /// Estimates, by which a cluster chooses which side to move.
    pub probe_rows: f64,
    pub build_rows: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NullKeys {
    NeverMatch,
    MatchEachOther,
    /// `NOT IN`: a NULL on either side might be equal to anything.
    MatchAnything,
}

/// What a join gives out. A left outer join, for one, is the pairs and the unmatched rows of its left side.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinKind {
    pub pairs: bool,
    pub probe: Keep,
    pub build: Keep,
}

/// Which rows of one side come out alone, once each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Keep {
    None,
    Matched,
    Unmatched,
}

impl JoinKind {
    pub const INNER: Self = Self { pairs: true, probe: Keep::None, build: Keep::None };

    pub fn swapped(self) -> Self {
        Self { pairs: self.pairs, probe: self.build, build: self.probe }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Aggregate {
    pub function: AggregateFunction,
    /// `None` for `count(*)`.
    pub argument: Option<Slot>,
    pub output: Slot,
    pub partials: Partials,
}

/// What else a final aggregation reads when its argument is the result of a partial one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Partials {
    /// How many values each row stands for.
    pub count: Option<Slot>,
    /// The [`AggregateFunction::UpperSum`] beside a lower one, or the [`AggregateFunction::Squares`] beside a [`AggregateFunction::Mean`].
    pub rest: Option<Slot>,
}

impl Aggregate {
    pub fn new(function: AggregateFunction, argument: Option<Slot>, output: Slot) -> Self {
        Self { function, argument, output, partials: Partials::default() }
    }

    pub fn reads(&self) -> impl Iterator<Item = Slot> + use<> {
        [self.argument, self.partials.count, self.partials.rest].into_iter().flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AggregateFunction {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    VarPop,
    VarSamp,
    StddevPop,
    StddevSamp,
    /// An exact sum is `(upper << 64) + lower`. Neither part can overflow, so only a total that does is an error.
    UpperSum,
    LowerSum,
    /// The state of a variance: the running mean, and the sum of the squared distances from it.
    Mean,
    Squares,
    /// Of sketches.
    Union,
    /// The union of the sketches that `to_bitmap`, `hll_hash` or `percentile_hash` would make of numbers.
    Sketch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub slot: Slot,
    pub descending: bool,
    pub nulls_first: bool,
}

/// Functions over one partitioning and order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    pub input: Plan,
    pub partition: Vec<Slot>,
    pub order: Vec<SortKey>,
    pub functions: Vec<(WindowFunction, Slot)>,
    /// Rows whose ranking is past this may be left out.
    pub limit: Option<(Ranking, usize)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WindowFunction {
    Ranking(Ranking),
    Aggregate {
        function: AggregateFunction,
        argument: Option<Slot>,
        frame: Frame,
    },
    /// The value in the frame's first or last row. `lag` and `lead` have a frame of one row.
    Pick {
        argument: Slot,
        frame: Frame,
        is_last: bool,
        default: Value,
    },
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub start: Bound,
    pub end: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bound {
    /// That end of the partition.
    Partition,
    /// That end of the rows that tie with this one.
    Peers,
    /// This many rows on, or back if negative.
    Rows(i64),
}

impl WindowFunction {
    pub fn argument(&self) -> Option<Slot> {
        match self {
            Self::Ranking(_) => None,
            Self::Aggregate { argument, .. } => *argument,
            Self::Pick { argument, .. } => Some(*argument),
        }
    }

    pub fn set_argument(&mut self, slot: Slot) {
        match self {
            Self::Ranking(_) => {}
            Self::Aggregate { argument, .. } => *argument = Some(slot),
            Self::Pick { argument, .. } => *argument = slot,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

pub fn slots_of(expr: &Expr) -> BTreeSet<Slot> {
    collect_columns(expr).iter().map(|column| column.index()).collect()
}

impl Program {
    pub fn operators(&self) -> impl Iterator<Item = &Plan> {
        self.scalars.iter().map(|scalar| &scalar.plan).chain([&self.root]).flat_map(Plan::operators)
    }

    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.operators().filter_map(|plan| if let Plan::Scan(scan) = plan { Some(scan) } else { None })
    }
}

impl Plan {
    pub fn inputs(&self) -> Vec<&Plan> {
        match self {
            Self::Scan(_) | Self::Input { .. } | Self::Blank { .. } => Vec::new(),
            Self::Filter { input, .. }
            | Self::Compute { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. }
            | Self::Exchange { input, .. } => vec![input],
            Self::Join(join) => vec![&join.probe, &join.build],
            Self::Window(window) => vec![&window.input],
            Self::Union { inputs, .. } => inputs.iter().map(|(input, _)| input).collect(),
        }
    }

    /// This operator and all below it, each before its inputs.
    pub fn operators(&self) -> impl Iterator<Item = &Plan> {
        let mut waiting = vec![self];
        std::iter::from_fn(move || waiting.pop().inspect(|plan| waiting.extend(plan.inputs().into_iter().rev())))
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Scan(scan) => scan.filters.iter().collect(),
            Self::Filter { predicate, .. } => vec![predicate],
            Self::Compute { columns, .. } => columns.iter().map(|(_, expr)| expr).collect(),
            Self::Join(join) => join.residual.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether `slot` is made by this operator or one below it.
    pub fn defines(&self, slot: Slot) -> bool {
        let here = match self {
            Self::Scan(scan) => scan.columns.iter().any(|(own, _)| *own == slot),
            Self::Input { columns, .. } | Self::Union { columns, .. } => columns.contains(&slot),
            Self::Compute { columns, .. } => columns.iter().any(|(own, _)| *own == slot),
            Self::Aggregate { aggregates, .. } => aggregates.iter().any(|aggregate| aggregate.output == slot),
            Self::Window(window) => window.functions.iter().any(|(_, own)| *own == slot),
            Self::Join(_) | Self::Blank { .. } | Self::Filter { .. } => false,
            Self::Sort { .. } | Self::Limit { .. } | Self::Exchange { .. } => false,
        };
        here || self.inputs().iter().any(|input| input.defines(slot))
    }
}
