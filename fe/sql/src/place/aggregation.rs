//! Translates aggregations.
//!
//! `DISTINCT` aggregates of one argument are a grouping by that argument too, with the aggregates above it.
//! Each such argument, and the plain aggregates together, read the input apart, and the results are joined by key.

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr as logical;
use staffa_exec::plan::{Aggregate, AggregateFunction, Join, JoinKind, NullKeys, Plan, Slot};

use super::region::Node;
use super::support::{AggregateCall, aggregate_call, sketched_number};
use super::translate::Translator;

/// An aggregate, and its place among the plan's columns.
type Placed<'a> = (usize, AggregateCall<'a>);

impl Translator<'_> {
    pub fn aggregate(&mut self, plan: &logical::Aggregate) -> Result<(Node, Vec<Slot>)> {
        let mut branches: Vec<(Option<&logical::Expr>, Vec<Placed>)> = Vec::new();
        for (call, place) in plan.aggr_expr.iter().zip(plan.group_expr.len()..) {
            let call = aggregate_call(call).ok_or_else(|| internal_datafusion_err!("{call} has no kernel"))?;
            let distinct = call.argument.filter(|_| call.is_distinct);
            match branches.iter_mut().find(|(own, _)| *own == distinct) {
                Some((_, calls)) => calls.push((place, call)),
                None => branches.push((distinct, vec![(place, call)])),
            }
        }
        let mut slots = vec![0; plan.schema.fields().len()];
        let (distinct, calls) = branches.pop().unwrap_or_default();
        let (mut node, keys) = self.branch(plan, distinct, &calls, &mut slots)?;
        for (distinct, calls) in branches {
            let (other, other_keys) = self.branch(plan, distinct, &calls, &mut slots)?;
            let keys = keys.iter().copied().zip(other_keys).collect();
            let (kind, nulls) = (JoinKind::INNER, NullKeys::MatchEachOther);
            let (probe_rows, build_rows) = (node.rows, other.rows);
            node = node.wrap(|probe| {
                Plan::Join(Box::new(Join {
                    probe: *probe,
                    build: other.plan,
                    kind,
                    keys,
                    nulls,
                    residual: None,
                    probe_rows,
                    build_rows,
                }))
            });
        }
        slots[..keys.len()].copy_from_slice(&keys);
        Ok((node, slots))
    }

    /// Fills in the slots of `calls`, and gives those of the keys.
    fn branch(
        &mut self,
        plan: &logical::Aggregate,
        distinct: Option<&logical::Expr>,
        calls: &[Placed],
        slots: &mut [Slot],
    ) -> Result<(Node, Vec<Slot>)> {
        let mut input = self.input(&plan.input)?;
        let keys = self.slots_for(&plan.group_expr, &mut input)?;
        let distinct = distinct.map(|argument| self.slot(argument, &mut input)).transpose()?;
        let mut aggregates = Vec::new();
        for &(place, AggregateCall { function, argument, .. }) in calls {
            let sketch = argument.filter(|_| function == AggregateFunction::Union);
            let (function, argument) = match sketch.and_then(|sketch| sketched_number(sketch, &plan.input)) {
                Some(number) => (AggregateFunction::Sketch, Some(number)),
                None => (function, argument),
            };
            let argument = argument.map(|argument| self.slot(argument, &mut input)).transpose()?;
            slots[place] =
                self.call_slot(&format!("{function:?}").to_lowercase(), argument, plan.schema.field(place).data_type());
            aggregates.push(Aggregate::new(function, argument, slots[place]));
        }
        let mut node = input.into_node();
        if let Some(argument) = distinct {
            node = self.grouped(node, &[&keys[..], &[argument]].concat(), Vec::new())?;
        }
        Ok((self.grouped(node, &keys, aggregates)?, keys))
    }

    fn grouped(&self, node: Node, keys: &[Slot], aggregates: Vec<Aggregate>) -> Result<Node> {
        let keys: Vec<Slot> =
            keys.iter().enumerate().filter(|&(at, slot)| !keys[..at].contains(slot)).map(|(_, &slot)| slot).collect();
        let groups = keys.iter().map(|&key| self.distinct_values(key, node.rows)).product::<Result<f64>>()?;
        Ok(node.wrap(|input| Plan::Aggregate { input, keys, aggregates }).at_most(Some(groups as usize)))
    }
}
