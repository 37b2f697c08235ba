//! A region is a set of inner joins and filters, which may be applied in any order. This builds the cheapest.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use staffa_common::ErrorKind;
use staffa_exec::plan::{Expr, Join, JoinKind, NullKeys, Plan, Ranking, Scan, Slot, Window, WindowFunction, slots_of};
use staffa_exec::{Question, to_datafusion, upper_bound};

use super::join_order::{JoinGraph, Key, Tree};
use super::translate::Translator;

/// Assumed of a filter that cannot be tried on a sample.
const FILTER_SELECTIVITY: f64 = 0.3;

pub struct Node {
    pub plan: Plan,
    /// An estimate. It is NaN for a scan that may yet get more filters.
    pub rows: f64,
}

impl Node {
    pub fn new(plan: Plan, rows: f64) -> Self {
        Self { plan, rows }
    }

    pub fn unmeasured(scan: Scan) -> Self {
        Self::new(Plan::Scan(scan), f64::NAN)
    }

    pub fn wrap(self, operator: impl FnOnce(Box<Plan>) -> Plan) -> Self {
        Self::new(operator(Box::new(self.plan)), self.rows)
    }

    pub fn at_most(self, rows: Option<usize>) -> Self {
        Self { rows: rows.map_or(self.rows, |rows| self.rows.min(rows as f64)), ..self }
    }

    pub fn filtered(self, predicate: Expr) -> Self {
        Self { rows: self.rows * FILTER_SELECTIVITY, ..self }.wrap(|input| Plan::Filter { input, predicate })
    }
}

pub struct Region {
    relations: Vec<Node>,
    /// Sets of slots that must be equal.
    classes: Vec<BTreeSet<Slot>>,
    filters: Vec<Expr>,
}

impl Region {
    pub fn of(node: Node) -> Self {
        Self { relations: vec![node], classes: Vec::new(), filters: Vec::new() }
    }

    pub fn add_filter(&mut self, filter: &Expr) {
        self.filters.extend(split_conjunction(filter).into_iter().cloned());
    }

    pub fn join(&mut self, other: Self, keys: impl Iterator<Item = (Slot, Slot)>) {
        self.relations.extend(other.relations);
        self.filters.extend(other.filters);
        for mut class in other.classes.into_iter().chain(keys.map(|(left, right)| [left, right].into())) {
            let overlapping: Vec<_> = self.classes.extract_if(.., |known| !known.is_disjoint(&class)).collect();
            class.extend(overlapping.into_iter().flatten());
            self.classes.push(class);
        }
    }

    fn owner(&self, slot: Slot) -> Option<usize> {
        self.relations.iter().position(|relation| relation.plan.defines(slot))
    }

    /// The relations whose columns `expr` reads.
    fn owners(&self, expr: &Expr) -> BTreeSet<usize> {
        slots_of(expr).into_iter().filter_map(|slot| self.owner(slot)).collect()
    }
}

impl Translator<'_> {
    /// Adds a computed column to the relation that has its inputs, or to the whole region if no one relation does.
    pub fn compute_in(&mut self, mut region: Region, slot: Slot, expr: Expr) -> Result<Region> {
        if region.owners(&expr).len() > 1 {
            region = Region::of(self.finish(region)?);
        }
        self.apply_local_filters(&mut region)?;
        let owner = region.owners(&expr).pop_first().unwrap_or(0);
        // For estimates, a function of one column is taken to have that column's values.
        if let Some(origin) = slots_of(&expr).first().and_then(|input| self.origins.get(input)) {
            self.origins.insert(slot, *origin);
        }
        let computed =
            region.relations.remove(owner).wrap(|input| Plan::Compute { input, columns: vec![(slot, expr)] });
        region.relations.insert(owner, computed);
        Ok(region)
    }

    /// The values in a slot of a relation of `rows` rows, before any filter, and the rows of its table.
    fn key_statistics(&self, slot: Slot, rows: f64) -> Result<(f64, f64)> {
        let guess = (rows.max(1.0), rows.max(1.0));
        let Some(&(table, column)) = self.origins.get(&slot).filter(|_| self.needs_estimates) else {
            return Ok(guess);
        };
        Ok(match self.statistics.borrow_mut().entry((table, column)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                *unknown.insert(match self.execution.ask(&Question::Distinct(table, column)) {
                    Ok(answer) => (answer.distinct_values(), answer.rows),
                    // The query may not need the bucket that cannot be reached.
                    Err(error) if error.kind == ErrorKind::Unavailable => guess,
                    Err(error) => return Err(to_datafusion(error)),
                })
            }
        })
    }

    pub fn distinct_values(&self, slot: Slot, rows: f64) -> Result<f64> {
        Ok(self.key_statistics(slot, rows)?.0)
    }

    /// Gives each filter that reads one relation to that relation, and measures the scans.
    fn apply_local_filters(&mut self, region: &mut Region) -> Result<()> {
        let mut local = vec![Vec::new(); region.relations.len()];
        for filter in std::mem::take(&mut region.filters) {
            match Vec::from_iter(region.owners(&filter))[..] {
                [] => local[0].push(filter),
                [owner] => local[owner].push(filter),
                _ => region.filters.push(filter),
            }
        }
        let apply = |(mut node, mut filters): (Node, Vec<Expr>)| {
            match &mut node.plan {
                Plan::Scan(scan) if node.rows.is_nan() || !filters.is_empty() => {
                    // A scan may run on another node, and is sampled for estimates.
                    scan.filters.extend(filters.extract_if(.., |filter| !is_volatile(filter)));
                    let measure =
                        || self.execution.ask(&Question::Rows(self.slots(), scan.clone())).map_err(to_datafusion);
                    node.rows =
                        self.needs_estimates.then(measure).transpose()?.map_or(1.0, |answer| answer.rows.max(1.0));
                }
                Plan::Window(window) => window.limit = ranking_limit(window, &filters, &self.slots()),
                _ => {}
            }
            Ok(match conjunction_opt(filters) {
                Some(predicate) => node.filtered(predicate),
                None => node,
            })
        };
        region.relations =
            std::mem::take(&mut region.relations).into_iter().zip(local).map(apply).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn finish(&mut self, mut region: Region) -> Result<Node> {
        let mut classes: Vec<Vec<(usize, Slot)>> = Vec::new();
        for class in region.classes.clone() {
            // A relation takes part in a class through one slot. Its others must equal that one.
            let mut members: Vec<(usize, Slot)> = Vec::new();
            for (owner, slot) in
                class.into_iter().filter_map(|slot| Some((region.owner(slot)?, slot))).collect::<Vec<_>>()
            {
                match members.iter().find(|(known, _)| *known == owner) {
                    Some(&(_, first)) => region.filters.push(Arc::new(BinaryExpr::new(
                        self.column(first),
                        Operator::Eq,
                        self.column(slot),
                    ))),
                    None => members.push((owner, slot)),
                }
            }
            classes.push(members);
        }
        self.apply_local_filters(&mut region)?;
        let key = |&(relation, slot): &(usize, Slot)| {
            let (distinct, table_rows) = self.key_statistics(slot, region.relations[relation].rows)?;
            Ok(Key { relation, distinct, table_rows })
        };
        let graph = JoinGraph {
            rows: region.relations.iter().map(|relation| relation.rows).collect(),
            classes: classes.iter().map(|members| members.iter().map(key).collect()).collect::<Result<_>>()?,
            filters: region.filters.iter().map(|filter| (region.owners(filter), FILTER_SELECTIVITY)).collect(),
        };
        let filters = graph.filters.iter().map(|(owners, _)| owners.clone()).zip(region.filters).collect();
        let (tree, rows) = graph.cheapest();
        let mut assembly =
            Assembly { relations: region.relations.into_iter().map(Some).collect(), classes, filters, graph };
        Ok(Node::new(assembly.build(&tree).0, rows))
    }
}

/// The tightest bound that `filters` put on a ranking, if the rows past it matter to none of the window's functions.
fn ranking_limit(window: &Window, filters: &[Expr], slots: &SchemaRef) -> Option<(Ranking, usize)> {
    let rankings = window.functions.iter().map(|(function, slot)| match function {
        WindowFunction::Ranking(ranking) => Some((*slot, *ranking)),
        _ => None,
    });
    let rankings: Vec<(Slot, Ranking)> = rankings.collect::<Option<_>>()?;
    let limit = |(slot, bound): (Slot, i128)| {
        let &(_, ranking) = rankings.iter().find(|&&(own, ranking)| own == slot && ranking != Ranking::DenseRank)?;
        Some((ranking, usize::try_from(bound).ok()?))
    };
    filters.iter().filter_map(|filter| upper_bound(filter, slots)).filter_map(limit).min_by_key(|&(_, rows)| rows)
}

struct Assembly {
    relations: Vec<Option<Node>>,
    classes: Vec<Vec<(usize, Slot)>>,
    /// The filters that are still to be placed, with the relations that each reads.
    filters: Vec<(BTreeSet<usize>, Expr)>,
    graph: JoinGraph,
}

impl Assembly {
    /// The plan, and its relations with the one that streams first.
    fn build(&mut self, tree: &Tree) -> (Plan, Vec<usize>) {
        let ((probe, mut relations), (build, build_relations)) = match tree {
            Tree::Relation(index) => {
                return (self.relations[*index].take().expect("a tree holds each relation once").plan, vec![*index]);
            }
            Tree::Join { probe, build } => (self.build(probe), self.build(build)),
        };
        let member = |members: &[(usize, Slot)], side: &[usize]| {
            side.iter().find_map(|relation| members.iter().find(|(own, _)| own == relation)).map(|own| own.1)
        };
        let keys = self
            .classes
            .iter()
            .filter_map(|members| member(members, &relations).zip(member(members, &build_relations)))
            .collect();
        let [probe_rows, build_rows] =
            [&relations, &build_relations].map(|side| self.graph.rows_of(&side.iter().copied().collect()));
        relations.extend(build_relations);
        let ready = self.filters.extract_if(.., |(owners, _)| owners.iter().all(|owner| relations.contains(owner)));
        let residual = conjunction_opt(ready.map(|(_, filter)| filter));
        let (kind, nulls) = (JoinKind::INNER, NullKeys::NeverMatch);
        (Plan::Join(Box::new(Join { probe, build, kind, keys, nulls, residual, probe_rows, build_rows })), relations)
    }
}
