//! Translates logical operators into a program's, giving each column a slot.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType as ArrowType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality, Result, ScalarValue, internal_datafusion_err, internal_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{self as logical, ExprSchemable, FetchType, JoinType, LogicalPlan, SkipType};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_expr::expressions::{Column as SlotColumn, Literal};
use staffa_common::ids::{ColumnId, TableId};
use staffa_common::view::Derivation;
use staffa_exec::plan::{
    Expr, Join, JoinKind, Keep, NullKeys, Plan, Program, ScalarSubquery, ScanColumn, Slot, SortKey, Window,
};
use staffa_exec::{Execution, describe_expr};

use super::node::PipelineNode;
use super::region::{Node, Region};
use super::support::is_supported;
use super::windows::{WindowCall, window_call};
use crate::tables::StoredTable;

/// Assumed of stock operators' results.
const UNKNOWN_ROWS: f64 = 1000.0;
const FEW_ROWS_PER_KEY: f64 = 16.0;
/// Names of computed slots are cut to this many characters.
const NAME_LENGTH: usize = 200;

pub struct Translator<'a> {
    pub execution: &'a Execution,
    /// Without a join there is nothing to choose, and storage is asked nothing.
    pub needs_estimates: bool,
    fields: Vec<Field>,
    /// The table column that each slot repeats, if any.
    pub origins: HashMap<Slot, (TableId, ColumnId)>,
    /// The distinct values of those columns and the rows of their tables, once storage has been asked.
    pub statistics: RefCell<HashMap<(TableId, ColumnId), (f64, f64)>>,
    scalars: Vec<ScalarSubquery>,
    inputs: Vec<LogicalPlan>,
}

/// The rows of an operator's input, and the slot of each of its columns.
pub struct Input<'a> {
    node: Node,
    schema: &'a DFSchema,
    slots: Vec<Slot>,
    /// What must be computed before the operator.
    computed: Vec<(Slot, Expr)>,
}

impl Input<'_> {
    pub fn into_node(self) -> Node {
        let Self { node, computed, .. } = self;
        if computed.is_empty() { node } else { node.wrap(|input| Plan::Compute { input, columns: computed }) }
    }
}

impl<'a> Translator<'a> {
    pub fn program(plan: &LogicalPlan, execution: &'a Execution) -> Result<PipelineNode> {
        let mut needs_estimates = false;
        plan.apply_with_subqueries(|node| {
            needs_estimates |= matches!(node, LogicalPlan::Join(_));
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        })?;
        let mut translator = Self {
            execution,
            needs_estimates,
            fields: Vec::new(),
            origins: HashMap::new(),
            statistics: RefCell::default(),
            scalars: Vec::new(),
            inputs: Vec::new(),
        };
        let root = translator.input(plan)?;
        let fields: Vec<Field> =
            plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        let slots = translator.slots();
        let program = Program {
            slots,
            scalars: translator.scalars,
            root: root.node.plan,
            output: root.slots,
            output_schema: Arc::new(Schema::new(fields)),
        };
        Ok(PipelineNode { program: Arc::new(program), inputs: translator.inputs, schema: plan.schema().clone() })
    }

    pub fn slots(&self) -> SchemaRef {
        Arc::new(Schema::new(self.fields.clone()))
    }

    fn new_slot(&mut self, name: &str, data_type: &ArrowType) -> Slot {
        self.fields.push(Field::new(name.chars().take(NAME_LENGTH).collect::<String>(), data_type.clone(), true));
        self.fields.len() - 1
    }

    /// The slot for the result of an aggregate or window function.
    pub fn call_slot(&mut self, function: &str, argument: Option<Slot>, data_type: &ArrowType) -> Slot {
        let name = format!("{function}({})", argument.map_or("", |slot| self.fields[slot].name()));
        self.new_slot(&name, data_type)
    }

    fn new_slots(&mut self, schema: &DFSchema) -> Vec<Slot> {
        schema
            .fields()
            .iter()
            .map(|field| self.new_slot(crate::bind::shown_name(field.name()), field.data_type()))
            .collect()
    }

    pub fn column(&self, slot: Slot) -> Expr {
        Arc::new(SlotColumn::new(self.fields[slot].name(), slot))
    }

    pub fn input<'p>(&mut self, plan: &'p LogicalPlan) -> Result<Input<'p>> {
        let (region, slots) = self.region(plan)?;
        Ok(Input { node: self.finish(region)?, schema: plan.schema(), slots, computed: Vec::new() })
    }

    /// An expression over `schema`, whose columns are in `slots`.
    fn expr(&mut self, expr: &logical::Expr, schema: &DFSchema, slots: &[Slot]) -> Result<Expr> {
        let (mut schema, mut slots) = (std::borrow::Cow::Borrowed(schema), slots.to_vec());
        let expr = expr.clone().transform_up(|part| {
            let logical::Expr::ScalarSubquery(subquery) = part else { return Ok(Transformed::no(part)) };
            let input = self.input(&subquery.subquery)?;
            let (name, data_type) = (format!("${}", self.scalars.len() + 1), input.schema.field(0).data_type());
            let constant = self.new_slot(&name, data_type);
            self.scalars.push(ScalarSubquery { plan: input.node.plan, column: input.slots[0], constant });
            let name = format!("\u{1}{name}");
            schema.to_mut().merge(&DFSchema::from_unqualified_fields(
                vec![Field::new(&name, data_type.clone(), true)].into(),
                HashMap::new(),
            )?);
            slots.push(constant);
            Ok(Transformed::yes(logical::Expr::Column(Column::new_unqualified(name))))
        })?;
        let physical =
            create_physical_expr(&expr.data, &schema, &ExecutionProps::new(), &PhysicalPlanningContext::default())?;
        let to_slot = |part: Expr| match part.downcast_ref::<SlotColumn>() {
            Some(column) => Ok(Transformed::yes(self.column(slots[column.index()]))),
            None => Ok(Transformed::no(part)),
        };
        Ok(physical.transform_up(to_slot)?.data)
    }

    /// The slot that holds `expr`, which is computed first unless it is a column.
    pub fn slot(&mut self, expr: &logical::Expr, input: &mut Input) -> Result<Slot> {
        if let Some(position) = column_position(expr, input.schema) {
            return Ok(input.slots[position]);
        }
        let physical = self.expr(expr, input.schema, &input.slots)?;
        if let Some((slot, _)) = input.computed.iter().find(|(_, earlier)| earlier == &physical && !expr.is_volatile())
        {
            return Ok(*slot);
        }
        let slot = self.new_slot(&describe_expr(&physical), &expr.get_type(input.schema)?);
        input.computed.push((slot, physical));
        Ok(slot)
    }

    pub fn slots_for(&mut self, exprs: &[logical::Expr], input: &mut Input) -> Result<Vec<Slot>> {
        exprs.iter().map(|expr| self.slot(expr, input)).collect()
    }

    fn sort_keys(&mut self, keys: &[Sort], input: &mut Input) -> Result<Vec<SortKey>> {
        keys.iter()
            .map(|key| {
                Ok(SortKey { slot: self.slot(&key.expr, input)?, descending: !key.asc, nulls_first: key.nulls_first })
            })
            .collect()
    }

    /// Inner joins and the filters between them are gathered, and put in order only when something else needs their rows.
    fn region(&mut self, plan: &LogicalPlan) -> Result<(Region, Vec<Slot>)> {
        match plan {
            _ if !is_supported(plan) => {}
            LogicalPlan::Filter(filter) if !filter.predicate.is_volatile() => {
                let (mut region, slots) = self.region(&filter.input)?;
                region.add_filter(&self.expr(&filter.predicate, filter.input.schema(), &slots)?);
                return Ok((region, slots));
            }
            LogicalPlan::Projection(projection) => {
                let positions: Option<Vec<usize>> =
                    projection.expr.iter().map(|expr| column_position(expr, projection.input.schema())).collect();
                if let Some(positions) = positions {
                    let (region, slots) = self.region(&projection.input)?;
                    return Ok((region, positions.into_iter().map(|position| slots[position]).collect()));
                }
            }
            LogicalPlan::Join(join)
                if join.join_type == JoinType::Inner && join.null_equality == NullEquality::NullEqualsNothing =>
            {
                let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
                let (mut region, mut slots, left_keys) = self.keyed_region(&join.left, &left_keys)?;
                let (right, right_slots, right_keys) = self.keyed_region(&join.right, &right_keys)?;
                region.join(right, left_keys.into_iter().zip(right_keys));
                slots.extend(right_slots);
                if let Some(filter) = &join.filter {
                    region.add_filter(&self.expr(filter, &join.schema, &slots)?);
                }
                return Ok((region, slots));
            }
            _ => {}
        }
        let (node, slots) = self.operator(plan)?;
        Ok((Region::of(node), slots))
    }

    /// One side of an inner join, its columns and its keys.
    fn keyed_region(&mut self, plan: &LogicalPlan, keys: &[logical::Expr]) -> Result<(Region, Vec<Slot>, Vec<Slot>)> {
        let (mut region, slots) = self.region(plan)?;
        let mut key_slots = Vec::new();
        for key in keys {
            key_slots.push(match column_position(key, plan.schema()) {
                Some(position) => slots[position],
                None => {
                    let expr = self.expr(key, plan.schema(), &slots)?;
                    let slot = self.new_slot(&describe_expr(&expr), &key.get_type(plan.schema())?);
                    region = self.compute_in(region, slot, expr)?;
                    slot
                }
            });
        }
        Ok((region, slots, key_slots))
    }

    fn operator(&mut self, plan: &LogicalPlan) -> Result<(Node, Vec<Slot>)> {
        if !is_supported(plan) {
            let columns = self.new_slots(plan.schema());
            self.inputs.push(super::place_inputs(plan, self.execution)?);
            return Ok((
                Node::new(Plan::Input { index: self.inputs.len() - 1, columns: columns.clone() }, UNKNOWN_ROWS),
                columns,
            ));
        }
        Ok(match plan {
            LogicalPlan::TableScan(scan) => {
                let slots = self.new_slots(plan.schema());
                let scan = StoredTable::of(scan)
                    .ok_or_else(|| internal_datafusion_err!("not a stored table"))?
                    .scan(scan, slots.clone());
                for (slot, column) in &scan.columns {
                    if let ScanColumn::Stored(column) = column
                        && column.id.0 < Derivation::FIRST_COMPUTED_ID
                    {
                        self.origins.insert(*slot, (scan.table, column.id));
                    }
                }
                (Node::unmeasured(scan), slots)
            }
            LogicalPlan::EmptyRelation(empty) => {
                let (rows, slots) = (usize::from(empty.produce_one_row), self.new_slots(plan.schema()));
                let null = |&slot: &Slot| {
                    Ok((slot, Arc::new(Literal::new(ScalarValue::try_from(self.fields[slot].data_type())?)) as Expr))
                };
                let columns = slots.iter().map(null).collect::<Result<_>>()?;
                (Node::new(Plan::Compute { input: Box::new(Plan::Blank { rows }), columns }, 1.0), slots)
            }
            LogicalPlan::Projection(projection) => {
                let mut input = self.input(&projection.input)?;
                let slots = self.slots_for(&projection.expr, &mut input)?;
                (input.into_node(), slots)
            }
            LogicalPlan::Filter(filter) => {
                let Input { node, schema, slots, .. } = self.input(&filter.input)?;
                (node.filtered(self.expr(&filter.predicate, schema, &slots)?), slots)
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate)?,
            LogicalPlan::Sort(sort) => {
                let mut input = self.input(&sort.input)?;
                let (keys, slots) = (self.sort_keys(&sort.expr, &mut input)?, input.slots.clone());
                (
                    input.into_node().wrap(|input| Plan::Sort { input, keys, limit: sort.fetch }).at_most(sort.fetch),
                    slots,
                )
            }
            LogicalPlan::Limit(limit) => {
                let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
                    (limit.get_skip_type()?, limit.get_fetch_type()?)
                else {
                    return internal_err!("the limit is not constant");
                };
                let Input { node, slots, .. } = self.input(&limit.input)?;
                let is_one_row = matches!(&*limit.input, LogicalPlan::Aggregate(own) if own.group_expr.is_empty());
                if is_one_row && skip == 0 && fetch != Some(0) {
                    return Ok((node, slots));
                }
                (node.wrap(|input| Plan::Limit { input, skip, fetch }).at_most(fetch), slots)
            }
            LogicalPlan::Window(window) => self.window(window)?,
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.input(input)).collect::<Result<Vec<_>>>()?;
                let (rows, columns) = (inputs.iter().map(|input| input.node.rows).sum(), self.new_slots(plan.schema()));
                let inputs = inputs.into_iter().map(|input| (input.node.plan, input.slots)).collect();
                (Node::new(Plan::Union { inputs, columns: columns.clone() }, rows), columns)
            }
            LogicalPlan::Join(join) => self.ordered_join(join)?,
            other => return internal_err!("{} has no pipeline operator", other.display()),
        })
    }

    fn window(&mut self, plan: &logical::Window) -> Result<(Node, Vec<Slot>)> {
        let mut input = self.input(&plan.input)?;
        let mut slots = input.slots.clone();
        let (mut partition, mut order, mut functions) = (Vec::new(), Vec::new(), Vec::new());
        let calls = plan.window_expr.iter().filter_map(|call| window_call(call, &plan.input));
        for (WindowCall { window, name, argument, mut function }, field) in
            calls.zip(&plan.schema.fields()[slots.len()..])
        {
            (partition, order) =
                (self.slots_for(&window.partition_by, &mut input)?, self.sort_keys(&window.order_by, &mut input)?);
            let argument = argument.map(|argument| self.slot(argument, &mut input)).transpose()?;
            argument.into_iter().for_each(|slot| function.set_argument(slot));
            functions.push((function, self.call_slot(name, argument, field.data_type())));
        }
        slots.extend(functions.iter().map(|(_, slot)| slot));
        let window = |input: Box<Plan>| {
            Plan::Window(Box::new(Window { input: *input, partition, order, functions, limit: None }))
        };
        Ok((input.into_node().wrap(window), slots))
    }

    /// A join that stays where it was written. Only its sides may change places, so that the smaller is held.
    fn ordered_join(&mut self, plan: &logical::Join) -> Result<(Node, Vec<Slot>)> {
        use JoinType::*;
        let (mut left, mut right) = (self.input(&plan.left)?, self.input(&plan.right)?);
        let key =
            |(left_key, right_key): &(_, _)| Ok((self.slot(left_key, &mut left)?, self.slot(right_key, &mut right)?));
        let mut keys = plan.on.iter().map(key).collect::<Result<Vec<_>>>()?;
        let both = [&left.slots[..], &right.slots].concat();
        let residual = plan
            .filter
            .as_ref()
            .map(|filter| self.expr(filter, &left.schema.join(right.schema)?, &both))
            .transpose()?;
        let alone = if matches!(plan.join_type, LeftSemi | RightSemi) { Keep::Matched } else { Keep::Unmatched };
        let (pairs, keeps_left, keeps_right) = match plan.join_type {
            Inner | Left | Right | Full => {
                (true, matches!(plan.join_type, Left | Full), matches!(plan.join_type, Right | Full))
            }
            LeftSemi | LeftAnti => (false, true, false),
            RightSemi | RightAnti => (false, false, true),
            LeftMark | RightMark => return internal_err!("no subquery becomes a mark join"),
        };
        let keep = |keeps: bool| if keeps { alone } else { Keep::None };
        let mut kind = JoinKind { pairs, probe: keep(keeps_left), build: keep(keeps_right) };
        let slots = if pairs { both } else { if keeps_left { &left } else { &right }.slots.clone() };
        let (mut probe, mut build) = (left.into_node(), right.into_node());
        let (kept, other) = if keeps_left { (&probe, &build) } else { (&build, &probe) };
        let rows = match alone {
            _ if pairs => probe.rows.max(build.rows),
            Keep::Matched => kept.rows.min(other.rows),
            _ => kept.rows / 2.0,
        };
        // A held row that is kept or dropped alone is tried against every probe row of its key. A probe row stops at
        // its first match, so with many rows to a key the kept side had better stream.
        let kept_keys =
            keys.iter().map(|&(left, right)| self.distinct_values(if keeps_left { left } else { right }, kept.rows));
        let must_stream =
            !pairs && residual.is_some() && kept.rows > FEW_ROWS_PER_KEY * kept_keys.product::<Result<f64>>()?;
        let swaps = if must_stream { keeps_right } else { probe.rows < build.rows && !plan.null_aware };
        if swaps {
            (probe, build, kind) = (build, probe, kind.swapped());
            keys.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
        }
        let nulls = match plan.null_equality {
            _ if plan.null_aware => NullKeys::MatchAnything,
            NullEquality::NullEqualsNull => NullKeys::MatchEachOther,
            NullEquality::NullEqualsNothing => NullKeys::NeverMatch,
        };
        let (probe_rows, build_rows) = (probe.rows, build.rows);
        let join = Join { probe: probe.plan, build: build.plan, kind, keys, nulls, residual, probe_rows, build_rows };
        Ok((Node::new(Plan::Join(Box::new(join)), rows), slots))
    }
}

fn column_position(expr: &logical::Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        logical::Expr::Alias(alias) => column_position(&alias.expr, schema),
        other => schema.maybe_index_of_column(other.try_as_col()?),
    }
}
