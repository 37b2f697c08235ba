//! Puts exchanges into a program, so that backends that each read some buckets give its answer together.
//!
//! Going up the tree, it tracks where each operator's rows lie. An operator that needs equal keys on one node gets an
//! exchange only if they are not so already, and a join takes whichever way moves the fewest rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::physical_expr::expressions::{CastExpr, Column};
use staffa_catalog::CatalogState;
use staffa_common::partition::Distribution;
use staffa_exec::plan::{
    Aggregate, Expr, Join, Keep, NullKeys, Plan, Program, Route, ScalarSubquery, Scan, ScanColumn, Slot, Window,
};

use super::assignment::Assignment;
use super::partial::split;

/// What a broadcast row costs each node that gets it, against 1 for a shuffled row: it is also built into a table there.
const BROADCAST_COST: f64 = 1.5;

#[derive(Clone)]
enum Whereabouts {
    /// All on node 0.
    First,
    Anywhere,
    Hashed(Hashing),
}

/// A row is on the owner of the bucket that its keys hash to.
#[derive(Clone)]
struct Hashing {
    /// For each key, slots that all hold its value.
    keys: Vec<BTreeSet<Slot>>,
    owners: Vec<usize>,
}

struct Placed {
    plan: Plan,
    rows: Whereabouts,
}

struct Planner<'a> {
    assignment: &'a Assignment,
    catalog: &'a CatalogState,
    fields: Vec<Field>,
}

/// `None` if one backend runs it all.
pub fn with_exchanges(program: &Program, assignment: &Assignment, catalog: &CatalogState) -> Option<Program> {
    (assignment.nodes.len() > 1).then(|| {
        let fields = program.slots.fields().iter().map(|field| Field::clone(field)).collect();
        let mut planner = Planner { assignment, catalog, fields };
        let scalar = |scalar: &ScalarSubquery| {
            // A second row is enough to fail the query.
            let rows = planner.place(Plan::Limit { input: Box::new(scalar.plan.clone()), skip: 0, fetch: Some(2) });
            ScalarSubquery { plan: rows.sent(Route::Broadcast), ..*scalar }
        };
        let scalars = program.scalars.iter().map(scalar).collect();
        let root = planner.place(program.root.clone()).plan;
        let (output, output_schema) = (program.output.clone(), program.output_schema.clone());
        Program { slots: Arc::new(Schema::new(planner.fields)), scalars, root, output, output_schema }
    })
}

impl Placed {
    fn wrap(self, operator: impl FnOnce(Box<Plan>) -> Plan) -> Self {
        Self { plan: operator(Box::new(self.plan)), rows: self.rows }
    }

    fn sent(self, route: Route) -> Plan {
        Plan::Exchange { input: Box::new(self.plan), route }
    }

    fn is_on_first(&self) -> bool {
        matches!(self.rows, Whereabouts::First)
    }

    fn gathered(self) -> Self {
        if self.is_on_first() { self } else { Self { plan: self.sent(Route::Gather), rows: Whereabouts::First } }
    }

    fn shuffled(self, keys: Vec<Slot>, owners: Vec<usize>) -> Self {
        let hashing = Hashing { keys: keys.iter().map(|&key| [key].into()).collect(), owners: owners.clone() };
        Self { plan: self.sent(Route::Shuffle { keys, owners }), rows: Whereabouts::Hashed(hashing) }
    }

    /// If the rows are hashed on some of `keys`: the places of those in hashing order, and the buckets' owners.
    fn hashed_on(&self, keys: &[Slot]) -> Option<(Vec<usize>, Vec<usize>)> {
        let Whereabouts::Hashed(hashing) = &self.rows else { return None };
        let places = hashing.keys.iter().map(|slots| keys.iter().position(|key| slots.contains(key)));
        Some((places.collect::<Option<_>>()?, hashing.owners.clone()))
    }

    fn keeps_together(&self, keys: &[Slot]) -> bool {
        self.is_on_first() || self.hashed_on(keys).is_some()
    }
}

impl Whereabouts {
    /// Notes that the second slot of each pair hashes as the first.
    fn alias(&mut self, pairs: impl Iterator<Item = (Slot, Slot)>) {
        let Self::Hashed(hashing) = self else { return };
        for (known, alias) in pairs {
            hashing.keys.iter_mut().filter(|slots| slots.contains(&known)).for_each(|slots| _ = slots.insert(alias));
        }
    }
}

impl Planner<'_> {
    fn place(&mut self, plan: Plan) -> Placed {
        match plan {
            Plan::Scan(scan) => Placed { rows: self.whereabouts(&scan), plan: Plan::Scan(scan) },
            Plan::Blank { .. } => made_from_nothing(plan),
            Plan::Input { .. } | Plan::Exchange { .. } => {
                unreachable!("the program is for backends, and is spread once")
            }
            Plan::Filter { input, predicate } => self.place(*input).wrap(|input| Plan::Filter { input, predicate }),
            Plan::Compute { input, columns } => {
                let mut input = self.place(*input);
                input.rows.alias(columns.iter().filter_map(|(slot, expr)| Some((self.widened(expr)?, *slot))));
                input.wrap(|input| Plan::Compute { input, columns })
            }
            Plan::Join(join) => self.join(*join),
            Plan::Aggregate { input, keys, aggregates } => self.aggregate(*input, keys, aggregates),
            Plan::Sort { input, keys, limit } => {
                let sort = |input| Plan::Sort { input, keys: keys.clone(), limit };
                let input = self.place(*input);
                if limit.is_some() && !input.is_on_first() { input.wrap(sort) } else { input }.gathered().wrap(sort)
            }
            Plan::Limit { input, skip, fetch } => {
                let mut input = self.place(*input);
                if let Some(rows) = fetch.filter(|_| !input.is_on_first()) {
                    input = input.wrap(|input| Plan::Limit { input, skip: 0, fetch: Some(skip.saturating_add(rows)) });
                }
                input.gathered().wrap(|input| Plan::Limit { input, skip, fetch })
            }
            Plan::Window(window) => self.window(*window),
            Plan::Union { inputs, columns } => {
                let inputs: Vec<_> = inputs.into_iter().map(|(input, slots)| (self.place(input), slots)).collect();
                let is_on_first = inputs.iter().all(|(input, _)| input.is_on_first());
                let inputs = inputs.into_iter().map(|(input, slots)| (input.plan, slots)).collect();
                let rows = if is_on_first { Whereabouts::First } else { Whereabouts::Anywhere };
                Placed { plan: Plan::Union { inputs, columns }, rows }
            }
        }
    }

    fn whereabouts(&self, scan: &Scan) -> Whereabouts {
        let table = &self.catalog.tables[&scan.table];
        let slots_of = |id| {
            let is_it = |column: &ScanColumn| matches!(column, ScanColumn::Stored(column) if column.id == id);
            scan.columns.iter().filter(|(_, column)| is_it(column)).map(|(slot, _)| *slot).collect()
        };
        match (&table.definition.distribution, self.assignment.owners(table)) {
            _ if !self.assignment.is_spread(table.id) => Whereabouts::First,
            (Distribution::Hash(columns), Some(owners)) => {
                Whereabouts::Hashed(Hashing { keys: columns.iter().copied().map(slots_of).collect(), owners })
            }
            _ => Whereabouts::Anywhere,
        }
    }

    /// The integer column that `expr` only widens, which keeps its hash.
    fn widened(&self, expr: &Expr) -> Option<Slot> {
        let cast = expr.downcast_ref::<CastExpr>()?;
        let slot = cast.expr().downcast_ref::<Column>()?.index();
        (cast.cast_type().is_signed_integer() && self.fields[slot].data_type().is_signed_integer()).then_some(slot)
    }

    fn one_bucket_each(&self) -> Vec<usize> {
        (0..self.assignment.nodes.len()).collect()
    }

    /// Brings rows with equal keys to one node.
    fn together(&self, input: Placed, keys: &[Slot]) -> Placed {
        if keys.is_empty() { input.gathered() } else { input.shuffled(keys.to_vec(), self.one_bucket_each()) }
    }

    fn aggregate(&mut self, input: Plan, keys: Vec<Slot>, mut aggregates: Vec<Aggregate>) -> Placed {
        let mut input = self.place(input);
        if !input.keeps_together(&keys) {
            let (partial, merging) = split(&aggregates, &mut self.fields);
            input = self.together(
                input.wrap(|input| Plan::Aggregate { input, keys: keys.clone(), aggregates: partial }),
                &keys,
            );
            aggregates = merging;
        }
        let is_grouped = !keys.is_empty();
        let placed = input.wrap(|input| Plan::Aggregate { input, keys, aggregates });
        if is_grouped { placed } else { made_from_nothing(placed.plan) }
    }

    fn window(&mut self, Window { input, partition, order, functions, limit }: Window) -> Placed {
        let window = |functions| {
            let (partition, order) = (partition.clone(), order.clone());
            move |input: Box<Plan>| Plan::Window(Box::new(Window { input: *input, partition, order, functions, limit }))
        };
        let mut input = self.place(input);
        if !input.keeps_together(&partition) {
            // A row that ranks past the limit among one node's rows does so among all.
            input = self.together(if limit.is_some() { input.wrap(window(Vec::new())) } else { input }, &partition);
        }
        input.wrap(window(functions))
    }

    fn join(&mut self, mut join: Join) -> Placed {
        let mut take = |side: &mut Plan| self.place(std::mem::replace(side, Plan::Blank { rows: 0 }));
        let (probe, build) = (take(&mut join.probe), take(&mut join.build));
        let (probe_keys, build_keys): (Vec<Slot>, Vec<Slot>) = join.keys.iter().copied().unzip();
        let pick = |keys: &[Slot], places: &[usize]| places.iter().map(|&place| keys[place]).collect();
        let (probe, build) = match self.cheapest(&join, &probe, &build, (&probe_keys, &build_keys)) {
            Way::Stay => (probe, build),
            Way::Gather => (probe.gathered(), build.gathered()),
            Way::Broadcast => (probe, Placed { plan: build.sent(Route::Broadcast), rows: Whereabouts::Anywhere }),
            Way::ShuffleBuild(places, owners) => (probe, build.shuffled(pick(&build_keys, &places), owners)),
            Way::ShuffleProbe(places, owners) => (probe.shuffled(pick(&probe_keys, &places), owners), build),
            Way::ShuffleBoth => (self.together(probe, &probe_keys), self.together(build, &build_keys)),
        };
        // A side's keys say nothing of the rows in which the join puts NULLs for it.
        let (shows_probe, shows_build) = (join.kind.build == Keep::None, join.kind.probe == Keep::None);
        let mut rows = match (shows_probe, shows_build) {
            (true, _) => probe.rows,
            (false, true) => build.rows,
            _ if probe.is_on_first() => Whereabouts::First,
            _ => Whereabouts::Anywhere,
        };
        if shows_probe && shows_build {
            rows.alias(join.keys.iter().copied());
        }
        Placed { plan: Plan::Join(Box::new(Join { probe: probe.plan, build: build.plan, ..join })), rows }
    }

    fn cheapest(&self, join: &Join, probe: &Placed, build: &Placed, keys: (&[Slot], &[Slot])) -> Way {
        // `NOT IN` must see every build row, in case one is NULL.
        let can_split = !join.keys.is_empty() && join.nulls != NullKeys::MatchAnything;
        let (on_probe, on_build) =
            (probe.hashed_on(keys.0).filter(|_| can_split), build.hashed_on(keys.1).filter(|_| can_split));
        if (probe.is_on_first() && build.is_on_first()) || (on_probe.is_some() && on_probe == on_build) {
            return Way::Stay;
        }
        let nodes = self.assignment.nodes.len() as f64;
        let (probe_rows, build_rows) = (join.probe_rows, join.build_rows);
        let to_first = |side: &Placed, rows: f64| if side.is_on_first() { 0.0 } else { rows * nodes };
        let ways = [
            Some((to_first(probe, probe_rows) + to_first(build, build_rows), Way::Gather))
                .filter(|_| probe.is_on_first() || !can_split && join.kind.build != Keep::None),
            // Each node would give out the build rows that only its own probe rows missed.
            (join.kind.build == Keep::None && !probe.is_on_first())
                .then_some((build_rows * nodes * BROADCAST_COST, Way::Broadcast)),
            on_probe.map(|(places, owners)| (build_rows, Way::ShuffleBuild(places, owners))),
            on_build.map(|(places, owners)| (probe_rows, Way::ShuffleProbe(places, owners))),
            can_split.then_some((probe_rows + build_rows, Way::ShuffleBoth)),
        ];
        ways.into_iter().flatten().min_by(|left, right| left.0.total_cmp(&right.0)).map_or(Way::Gather, |(_, way)| way)
    }
}

/// How a join's matching rows come to meet. A shuffle names the keys, by their places, that the other side lies by.
enum Way {
    Stay,
    Gather,
    Broadcast,
    ShuffleBuild(Vec<usize>, Vec<usize>),
    ShuffleProbe(Vec<usize>, Vec<usize>),
    ShuffleBoth,
}

/// Every node would make the same row.
fn made_from_nothing(plan: Plan) -> Placed {
    Placed { plan: Plan::Exchange { input: Box::new(plan), route: Route::KeepFirst }, rows: Whereabouts::First }
}
