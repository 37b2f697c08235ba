//! Turns a plan into pipelines, running each one that a later one needs.
//!
//! Two things are handed down the tree: the slots that something above reads, and filters from joins already built.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::ScalarValue;
use foldhash::HashMap;
use staffa_common::{Error, Result, Value};

use crate::aggregate::aggregate;
use crate::arrays::{to_array, to_record_batch};
use crate::cluster::{exchange, share_filters};
use crate::execution::{Execution, from_datafusion};
use crate::explain::address;
use crate::expr::{Scope, bind_constants};
use crate::join::Terms;
use crate::memory::Charge;
use crate::node::{EmitArrow, StockInputs, from_arrow};
use crate::pipeline::{Emit, Layout, Pipeline};
use crate::plan::{
    Aggregate, Expr, Join, Keep, NullKeys, Plan, Program, Ranking, Route, Slot, SortKey, Window, slots_of,
};
use crate::relation::{Collector, Relation};
use crate::scan::{KeySet, RuntimeFilter, RuntimeTest, Scanner, TopBound, plain_pipeline, summarise};
use crate::sort::sorted_rows;
use crate::spill::{Gathered, Keyed, Spill};
use crate::top::Top;
use crate::turns::Presence;
use crate::vector::{Batch, Kind};

type Slots = BTreeSet<Slot>;

struct Compiler<'a> {
    program: &'a Program,
    execution: &'a Arc<Execution>,
    inputs: Option<&'a StockInputs>,
    constants: HashMap<Slot, ScalarValue>,
    /// For the join filters, which live until the query ends.
    filter_memory: Charge,
    spill: Spill,
}

/// Runs `program` on this thread, with helpers, and gives its rows to `emit`.
pub fn run(program: &Program, execution: &Arc<Execution>, inputs: Option<&StockInputs>, emit: EmitArrow) -> Result<()> {
    match execution.backends().filter(|_| program.is_for_backends()) {
        Some(_) => run_on_backends(program, address(&program.root), execution, emit),
        None => {
            run_here(program, execution, inputs, &mut |batch| emit(to_record_batch(&batch, &program.output_schema)?))
        }
    }
}

/// `place` is the operator that the program stands for in a profile.
fn run_on_backends(program: &Program, place: usize, execution: &Execution, emit: EmitArrow) -> Result<()> {
    let backends = execution.backends().ok_or_else(|| Error::internal("the query has no backends"))?;
    let lines = backends.run(program, execution, emit)?;
    execution.profile.iter().for_each(|profile| profile.record_remote(place, lines.clone()));
    Ok(())
}

pub fn run_here(program: &Program, execution: &Arc<Execution>, inputs: Option<&StockInputs>, emit: Emit) -> Result<()> {
    let (filter_memory, _presence) = (Charge::new(&execution.memory), Presence::new());
    let (constants, spill) = (HashMap::default(), Spill::new(execution, &program.slots));
    let mut compiler = Compiler { program, execution, inputs, constants, filter_memory, spill };
    for scalar in &program.scalars {
        let value = compiler.scalar(&scalar.plan, scalar.column)?;
        compiler.constants.insert(scalar.constant, value);
    }
    let (root, skip, fetch) = match &program.root {
        Plan::Limit { input, skip, fetch } => (&**input, *skip, *fetch),
        root => (root, 0, None),
    };
    let pipeline = compiler.produce(root, &program.output.iter().copied().collect(), Vec::new())?;
    let positions = pipeline.layout.positions(program.output.iter().copied());
    pipeline.stream(execution, skip, fetch, &mut |batch| emit(batch.select(&positions)))
}

fn with(needed: &Slots, more: impl IntoIterator<Item = Slot>) -> Slots {
    needed.iter().copied().chain(more).collect()
}

impl Compiler<'_> {
    /// A pipeline whose columns are exactly `needed`.
    fn produce(&mut self, plan: &Plan, needed: &Slots, filters: Vec<RuntimeFilter>) -> Result<Pipeline> {
        let start = Instant::now();
        let mut pipeline = match plan {
            _ if self.execution.backends().is_some() && plan.is_for_backends() => {
                let program = self.program.part(plan, needed.iter().copied().collect(), &self.constants)?;
                let (columns, place, execution) = (program.output.clone(), address(plan), self.execution.clone());
                let read = move |emit: EmitArrow| run_on_backends(&program, place, &execution, emit);
                return from_arrow(&columns, needed, &self.program.slots, read);
            }
            Plan::Scan(scan) if scan.is_plain => plain_pipeline(self.execution, scan, &self.program.slots)?,
            Plan::Scan(scan) => {
                let own = scan.filters.iter().map(|filter| self.bind(filter)).collect::<Result<Vec<_>>>()?;
                let scanner = Scanner::open(self.execution.held()?, &self.program.slots, scan, &own, needed, &filters)?;
                self.execution.profile.iter().for_each(|profile| profile.record_scan(plan, scanner.report.clone()));
                scanner.into_pipeline()
            }
            &Plan::Input { index, ref columns } => {
                let inputs = self.inputs.cloned().ok_or_else(|| Error::internal("the program has no stock inputs"))?;
                let execution = self.execution.clone();
                from_arrow(columns, needed, &self.program.slots, move |emit| inputs.read(index, &execution, emit))?
            }
            Plan::Blank { rows } => self.collected([Batch { rows: *rows, columns: Vec::new() }], &Layout::default())?,
            Plan::Filter { input, predicate } => {
                let predicate = self.bind(predicate)?;
                let mut pipeline = self.produce(input, &with(needed, slots_of(&predicate)), filters)?;
                let kernel = self.scope(&pipeline).compile(&predicate)?;
                let kept = pipeline.layout.positions(needed.iter().copied());
                pipeline.layout = pipeline.layout.select(&kept);
                pipeline.is_filtered = true;
                pipeline.push(move |batch: Batch| Ok(batch.select(&kept).keep(&kernel.evaluate(&batch)?.true_rows())));
                pipeline
            }
            Plan::Compute { input, columns } => self.compute(input, columns, needed, filters)?,
            Plan::Join(join) => self.join(join, needed, filters)?,
            Plan::Aggregate { input, keys, aggregates } => self.aggregate(input, keys, aggregates, needed, filters)?,
            Plan::Sort { input, keys, limit } => self.sort(input, keys, *limit, needed)?,
            Plan::Window(window) => self.window(window, needed)?,
            Plan::Limit { input, skip, fetch } => {
                let input = self.produce(input, needed, Vec::new())?;
                let mut collector = Collector::new(&self.execution.memory);
                input.stream(self.execution, *skip, *fetch, &mut |batch| collector.push(0, batch))?;
                Relation::from_collectors(vec![collector], &input.layout)?.into_pipeline()
            }
            Plan::Union { inputs, columns } => self.union(inputs, columns, needed, &filters)?,
            Plan::Exchange { input, route } => {
                let mesh = self.execution.mesh.as_ref().ok_or_else(|| Error::internal("the query has one node"))?;
                let filters = share_filters(mesh, filters, &mut self.filter_memory)?;
                let keys = if let Route::Shuffle { keys, .. } = route { &keys[..] } else { &[] };
                exchange(mesh, self.produce(input, &with(needed, keys.iter().copied()), filters)?, route, needed)?
            }
        };
        pipeline.select(needed.iter().copied());
        self.execution.profile.iter().for_each(|profile| profile.watch(plan, &mut pipeline, start.elapsed()));
        Ok(pipeline)
    }

    fn bind(&self, expr: &Expr) -> Result<Expr> {
        bind_constants(expr, &self.constants)
    }

    fn scope<'a>(&'a self, pipeline: &'a Pipeline) -> Scope<'a> {
        Scope { slots: &self.program.slots, layout: &pipeline.layout, max_rows: pipeline.max_rows }
    }

    fn collected(&self, batches: impl IntoIterator<Item = Batch>, layout: &Layout) -> Result<Pipeline> {
        let mut collector = Collector::new(&self.execution.memory);
        batches.into_iter().try_for_each(|batch| collector.push(0, batch))?;
        Ok(Relation::from_collectors(vec![collector], layout)?.into_pipeline())
    }

    /// No rows, of the right columns.
    fn nothing(&self, needed: &Slots) -> Result<Pipeline> {
        self.collected([], &Layout::of_types(needed.iter().copied(), &self.program.slots)?)
    }

    fn scalar(&mut self, plan: &Plan, column: Slot) -> Result<ScalarValue> {
        let pipeline = self.produce(plan, &[column].into(), Vec::new())?;
        let (mut rows, mut value) = (0, pipeline.layout.shape(column).repeat(&Value::Null, 1));
        pipeline.stream(self.execution, 0, Some(2), &mut |mut batch| {
            (rows, value) = (rows + batch.rows, batch.columns.swap_remove(0));
            Ok(())
        })?;
        if rows > 1 {
            return Err(Error::invalid("Subquery returns more than 1 row"));
        }
        ScalarValue::try_from_array(&to_array(&value, self.program.slots.field(column).data_type())?, 0)
            .map_err(from_datafusion)
    }

    fn compute(
        &mut self,
        input: &Plan,
        columns: &[(Slot, Expr)],
        needed: &Slots,
        filters: Vec<RuntimeFilter>,
    ) -> Result<Pipeline> {
        let wanted = columns.iter().filter(|(slot, _)| needed.contains(slot));
        let wanted = wanted.map(|(slot, expr)| Ok((*slot, self.bind(expr)?))).collect::<Result<Vec<_>>>()?;
        let mut read = with(needed, wanted.iter().flat_map(|(_, expr)| slots_of(expr)));
        wanted.iter().for_each(|(slot, _)| _ = read.remove(slot));
        let mut pipeline = self.produce(input, &read, filters)?;
        let kernels = wanted.iter().map(|(_, expr)| self.scope(&pipeline).compile(expr)).collect::<Result<Vec<_>>>()?;
        pipeline.layout.0.extend(wanted.iter().zip(&kernels).map(|((slot, _), kernel)| (*slot, kernel.shape.clone())));
        pipeline.push(move |mut batch: Batch| {
            for kernel in &kernels {
                let column = kernel.evaluate(&batch)?;
                batch.columns.push(column);
            }
            Ok(batch)
        });
        Ok(pipeline)
    }

    fn aggregate(
        &mut self,
        input: &Plan,
        keys: &[Slot],
        aggregates: &[Aggregate],
        needed: &Slots,
        filters: Vec<RuntimeFilter>,
    ) -> Result<Pipeline> {
        let aggregates: Vec<_> = aggregates.iter().filter(|own| needed.contains(&own.output)).copied().collect();
        if let Some(totals) = self.summary(input, keys, &aggregates)? {
            return Ok(totals);
        }
        let read = keys.iter().copied().chain(aggregates.iter().flat_map(Aggregate::reads)).collect();
        let on_keys = filters.into_iter().filter(|filter| keys.contains(&filter.slot)).collect();
        let input = self.produce(input, &read, on_keys)?;
        let (own_keys, output) = (keys.to_vec(), needed.clone());
        let run = Arc::new(move |spill: &Spill, input: &Pipeline| {
            aggregate(&spill.execution, &spill.slots, input, &own_keys, &aggregates, |slot| output.contains(&slot))
        });
        self.spill.run_keyed(input, &Keyed { keys: keys.to_vec(), holds_rows: false, output: needed.clone(), run })
    }

    /// The one row of totals, if it can be had without reading any. A profile is of the reading.
    fn summary(&self, input: &Plan, keys: &[Slot], aggregates: &[Aggregate]) -> Result<Option<Pipeline>> {
        let (Plan::Scan(scan), [], None, None) = (input, keys, &self.execution.profile, self.execution.backends())
        else {
            return Ok(None);
        };
        let Some(values) = summarise(self.execution.held()?, scan, aggregates)? else { return Ok(None) };
        let layout = Layout::of_types(aggregates.iter().map(|own| own.output), &self.program.slots)?;
        let columns = layout.0.iter().zip(&values).map(|((_, shape), value)| shape.repeat(value, 1)).collect();
        self.collected([Batch { rows: 1, columns }], &layout).map(Some)
    }

    fn join(&mut self, plan: &Join, needed: &Slots, filters: Vec<RuntimeFilter>) -> Result<Pipeline> {
        let residual = plan.residual.as_ref().map(|residual| self.bind(residual)).transpose()?;
        let read = with(
            needed,
            plan.keys.iter().flat_map(|&(probe, build)| [probe, build]).chain(residual.iter().flat_map(slots_of)),
        );
        let read_from = |side: &Plan| read.iter().copied().filter(|&slot| side.defines(slot)).collect::<Slots>();
        let (mut probe_filters, build_filters) = route_filters(plan, filters);
        let build = self.produce(&plan.build, &read_from(&plan.build), build_filters)?;
        let terms = Terms { kind: plan.kind, keys: plan.keys.clone(), nulls: plan.nulls, residual };
        let build = self.spill.build_side(&terms, build)?;
        if matches!(plan.kind.probe, Keep::None | Keep::Matched) {
            let is_local =
                self.execution.mesh.is_some() && !matches!(plan.build, Plan::Exchange { route: Route::Broadcast, .. });
            // Every node must come to the same exchanges, with the same filters.
            let is_shared = is_local && plan.probe.operators().any(|below| matches!(below, Plan::Exchange { .. }));
            if matches!(&build, Gathered::Held(held) if held.rows.rows == 0) && !is_shared {
                return self.nothing(needed);
            }
            for &(slot, key) in plan.keys.iter().filter(|_| plan.nulls == NullKeys::NeverMatch) {
                let layout = match &build {
                    Gathered::Held(held) => &held.layout,
                    Gathered::Spooled(spool) => &spool.layout,
                };
                let keys = match (&build, &layout.shape(key).kind) {
                    (Gathered::Held(held), &Kind::Int { min, max }) => KeySet::new(held.column(key).ints(), min, max),
                    (_, Kind::Int { .. } | Kind::Wide) if is_shared => KeySet::everything(),
                    _ => continue,
                };
                self.filter_memory.add(keys.memory_bytes())?;
                probe_filters.push(RuntimeFilter { slot, test: RuntimeTest::Keys(Arc::new(keys)), is_local });
            }
        }
        let probe = self.produce(&plan.probe, &read_from(&plan.probe), probe_filters)?;
        self.spill.join(terms, build, probe, needed)
    }

    fn sort(&mut self, input: &Plan, keys: &[SortKey], limit: Option<usize>, needed: &Slots) -> Result<Pipeline> {
        let read = with(needed, keys.iter().map(|key| key.slot));
        let mut relation = match limit {
            Some(0) => return self.nothing(needed),
            Some(limit) => {
                let bound = Arc::new(TopBound { worst: i64::MAX.into(), descending: keys[0].descending });
                let input = self.produce(
                    input,
                    &read,
                    vec![RuntimeFilter { slot: keys[0].slot, test: RuntimeTest::Bound(bound.clone()), is_local: true }],
                )?;
                let top = Top {
                    partition: Vec::new(),
                    order: keys.to_vec(),
                    ranking: Ranking::RowNumber,
                    limit,
                    bound: Some(bound),
                };
                top.collect(&input, self.execution)?
            }
            None => {
                let input = self.produce(input, &read, Vec::new())?;
                return self.spill.sort(input, keys);
            }
        };
        let mut rows = sorted_rows(&relation, keys, self.execution)?;
        rows.truncate(limit.unwrap_or(usize::MAX));
        relation.reorder(&rows);
        Ok(relation.into_pipeline())
    }

    fn window(&mut self, plan: &Window, needed: &Slots) -> Result<Pipeline> {
        let arguments = plan.functions.iter().filter_map(|(function, _)| function.argument());
        let mut read =
            with(needed, plan.partition.iter().copied().chain(plan.order.iter().map(|key| key.slot)).chain(arguments));
        plan.functions.iter().for_each(|(_, slot)| _ = read.remove(slot));
        let input = self.produce(&plan.input, &read, Vec::new())?;
        let (partition, order, functions) = (plan.partition.clone(), plan.order.clone(), plan.functions.clone());
        let window =
            Arc::new(Window { input: Plan::Blank { rows: 0 }, partition, order, functions, limit: plan.limit });
        let run = Arc::new(move |spill: &Spill, input: &Pipeline| {
            crate::window::run(input, &window, &spill.slots, &spill.execution)
        });
        self.spill
            .run_keyed(input, &Keyed { keys: plan.partition.clone(), holds_rows: true, output: needed.clone(), run })
    }

    fn union(
        &mut self,
        inputs: &[(Plan, Vec<Slot>)],
        columns: &[Slot],
        needed: &Slots,
        filters: &[RuntimeFilter],
    ) -> Result<Pipeline> {
        let wanted: Vec<usize> = (0..columns.len()).filter(|&column| needed.contains(&columns[column])).collect();
        let mut pipelines = Vec::new();
        for (input, slots) in inputs {
            let renamed = |filter: &RuntimeFilter| {
                let column = columns.iter().position(|&slot| slot == filter.slot)?;
                Some(RuntimeFilter { slot: slots[column], ..filter.clone() })
            };
            let read = wanted.iter().map(|&column| slots[column]);
            let mut pipeline =
                self.produce(input, &read.clone().collect(), filters.iter().filter_map(renamed).collect())?;
            pipeline.select(read);
            pipelines.push(pipeline);
        }
        let shape = |position: usize| {
            pipelines.iter().map(|own| own.layout.0[position].1.clone()).reduce(|all, own| all.union(&own))
        };
        let layout = Layout(
            wanted
                .iter()
                .enumerate()
                .filter_map(|(position, &column)| Some((columns[column], shape(position)?)))
                .collect(),
        );
        let mut all = Pipeline::of_feeds(Vec::new(), layout, 0);
        for mut pipeline in pipelines {
            let layout = all.layout.clone();
            pipeline.push(move |batch: Batch| Ok(layout.hold(batch)));
            all.feeds.append(&mut pipeline.feeds);
            all.max_rows = all.max_rows.saturating_add(pipeline.max_rows);
            all.is_filtered |= pipeline.is_filtered;
            all.expands |= pipeline.expands;
            all.must_finish |= pipeline.must_finish;
            all.can_repeat &= pipeline.can_repeat;
        }
        Ok(all)
    }
}

/// Splits filters from above into those for the probe side and those for the build side.
///
/// A filter goes to the side that has its column, unless the join can put NULLs there. A filter on a key also goes to
/// the other side's key, since only rows that it rejects could have matched what it removes there.
fn route_filters(join: &Join, filters: Vec<RuntimeFilter>) -> (Vec<RuntimeFilter>, Vec<RuntimeFilter>) {
    let (mut for_probe, mut for_build) = (Vec::new(), Vec::new());
    for filter in filters {
        let is_probe = join.probe.defines(filter.slot);
        let (own, other, other_keeps) = if is_probe {
            (&mut for_probe, &mut for_build, join.kind.build)
        } else {
            (&mut for_build, &mut for_probe, join.kind.probe)
        };
        if other_keeps != Keep::None || !(is_probe || join.build.defines(filter.slot)) {
            continue;
        }
        let pairs = join.keys.iter().map(|&(probe, build)| if is_probe { (probe, build) } else { (build, probe) });
        let twins = pairs.filter(|&(key, _)| key == filter.slot && join.nulls == NullKeys::NeverMatch);
        other.extend(twins.map(|(_, slot)| RuntimeFilter { slot, ..filter.clone() }));
        own.push(filter);
    }
    (for_probe, for_build)
}
