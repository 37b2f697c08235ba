//! Chooses backends for replicas: a pure function of the catalog.
//!
//! A backend is better for a shard if fewer of the shard's other replicas share its zone, then if it has fewer
//! replicas of the table, then if it has fewer in all. Each balancing move improves on that order, so balancing ends.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use staffa_common::ids::NodeId;

use super::{Bucket, Shard};
use crate::state::{CatalogState, Table};

/// No balancing move is planned to a backend that this many shards are joining.
const BALANCING_MOVES_PER_BACKEND: usize = 2;
/// The same for the moves that restore a shard's replicas.
const REPAIR_MOVES_PER_BACKEND: usize = 16;

/// The replicas that a shard, and those colocated with it, should have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub bucket: Bucket,
    pub replicas: Vec<NodeId>,
}

/// How replicas lie over the backends, counting those chosen so far.
pub(super) struct Spread<'a> {
    state: &'a CatalogState,
    backends: BTreeMap<NodeId, Tally>,
    /// How many colocated tables each shard stands for.
    weight: usize,
}

struct Tally {
    /// Backends in one zone have one number.
    zone: usize,
    takes_replicas: bool,
    of_table: usize,
    total: usize,
    joining: usize,
}

impl<'a> Spread<'a> {
    pub fn new(state: &'a CatalogState) -> Self {
        let mut zones = BTreeMap::new();
        let tallies = state.backends.iter().map(|(node, info)| {
            let next_zone = zones.len();
            let zone = *zones.entry(&info.zone).or_insert(next_zone);
            let total = state.placement.replica_counts.get(node).copied().unwrap_or(0);
            let takes_replicas = info.is_alive && !info.is_decommissioning;
            (*node, Tally { zone, takes_replicas, of_table: 0, total, joining: 0 })
        });
        Self { state, backends: tallies.collect(), weight: 1 }
    }

    pub fn candidates(&self) -> usize {
        self.backends.values().filter(|tally| tally.takes_replicas).count()
    }

    /// The replicas of a new shard. They take turns to come first.
    pub fn place(&mut self, wanted: usize, turn: usize) -> Vec<NodeId> {
        let mut replicas = self.topped_up(Vec::new(), wanted);
        self.shift(&[], &replicas);
        let first = turn % replicas.len();
        replicas.rotate_left(first);
        replicas
    }

    fn zones(&self, nodes: &[NodeId]) -> Vec<usize> {
        nodes.iter().filter_map(|node| self.backends.get(node)).map(|tally| tally.zone).collect()
    }

    /// The best backend to add to `others`, and its cost.
    fn best(&self, others: &[NodeId]) -> Option<((usize, usize, usize), NodeId)> {
        let zones = self.zones(others);
        let candidates = self.backends.iter().filter(|(node, tally)| tally.takes_replicas && !others.contains(node));
        candidates.map(|(node, tally)| (tally.cost(&zones), *node)).min()
    }

    fn topped_up(&self, mut replicas: Vec<NodeId>, wanted: usize) -> Vec<NodeId> {
        while replicas.len() < wanted
            && let Some((_, node)) = self.best(&replicas)
        {
            replicas.push(node);
        }
        replicas
    }

    fn takes_replicas(&self, node: NodeId) -> bool {
        self.backends.get(&node).is_some_and(|tally| tally.takes_replicas)
    }

    fn edit(&mut self, nodes: impl IntoIterator<Item = NodeId>, edit: impl Fn(&mut Tally)) {
        nodes.into_iter().for_each(|node| _ = self.backends.get_mut(&node).map(&edit));
    }

    fn shift(&mut self, from: &[NodeId], to: &[NodeId]) {
        let weight = self.weight;
        self.edit(to.iter().copied(), |tally| {
            (tally.of_table, tally.total) = (tally.of_table + 1, tally.total + weight)
        });
        self.edit(from.iter().copied(), |tally| {
            (tally.of_table, tally.total) = (tally.of_table - 1, tally.total - weight);
        });
    }

    fn turn_to(&mut self, table: &Table, weight: usize) {
        self.weight = weight;
        self.backends.values_mut().for_each(|tally| tally.of_table = 0);
        self.edit(table.shards.iter().flat_map(Shard::destination).copied(), |tally| tally.of_table += 1);
    }

    /// The shard's replicas without those that are leaving or lost, and with as many as it wants.
    fn repaired(&self, shard: &Shard, wanted: usize, lost: &BTreeSet<NodeId>) -> Vec<NodeId> {
        let stays = |node: &NodeId| self.state.backends.get(node).is_some_and(|info| !info.is_decommissioning);
        let is_sound = |node: &NodeId| match shard.replicas.contains(node) {
            true => stays(node) && !lost.contains(node),
            false => self.takes_replicas(*node),
        };
        let mut next: Vec<_> = shard.destination().iter().copied().filter(is_sound).collect();
        // A replica that a broken move was to replace still has the files.
        let is_spare = |node: &NodeId| !shard.destination().contains(node);
        next.extend(shard.replicas.iter().copied().filter(|node| is_sound(node) && is_spare(node)));
        if next.len() > wanted {
            let has_joiners = shard.joiners().any(|node| is_sound(&node));
            next.sort_by_key(|node| {
                let is_dead = !self.state.is_live_backend(*node);
                (has_joiners && is_spare(node), is_dead, is_spare(node), !shard.is_current(*node))
            });
            next.truncate(wanted);
        }
        let mut next = self.topped_up(next, wanted);
        // A lost backend that none can replace may yet come back.
        let awaited = shard.replicas.iter().copied().filter(|node| stays(node) && lost.contains(node));
        next.extend(awaited.take(wanted - next.len()));
        if next.is_empty() { shard.replicas.clone() } else { next }
    }

    /// The shard's replicas with one of them on a better backend, if there is one.
    fn balanced(&self, shard: &Shard) -> Option<Vec<NodeId>> {
        if shard.is_moving() || !shard.replicas.iter().all(|&node| self.takes_replicas(node) && shard.is_current(node))
        {
            return None;
        }
        let improvement = |(place, from): (usize, &NodeId)| {
            let mut others = shard.replicas.clone();
            others.remove(place);
            let (in_zone, of_table, total) = self.backends[from].cost(&self.zones(&others));
            let cost = (in_zone, of_table - 1, total - self.weight);
            self.best(&others).filter(|(best, _)| *best < cost).map(|(_, to)| (cost, place, to))
        };
        let (_, place, to) = shard.replicas.iter().enumerate().filter_map(improvement).max()?;
        let mut next = shard.replicas.clone();
        next[place] = to;
        Some(next)
    }

    /// Counts the move, unless it changes nothing or one of its joiners has `limit` shards to take already.
    fn admit(&mut self, shard: &Shard, next: &[NodeId], limit: usize) -> bool {
        let before = shard.destination();
        let joiners: Vec<_> =
            next.iter().copied().filter(|node| !shard.writers().any(|known| known == *node)).collect();
        let is_same = next.len() == before.len() && next.iter().all(|node| before.contains(node));
        let has_source = self.state.has_source(shard);
        if is_same || has_source && joiners.iter().any(|node| self.backends[node].joining >= limit) {
            return false;
        }
        if has_source && shard.manifest.files().next().is_some() {
            self.edit(joiners, |tally| tally.joining += 1);
        }
        self.shift(before, next);
        true
    }
}

impl Tally {
    fn cost(&self, other_zones: &[usize]) -> (usize, usize, usize) {
        (other_zones.iter().filter(|&&zone| zone == self.zone).count(), self.of_table, self.total)
    }
}

impl CatalogState {
    /// The move of a shard with no source may never end, so it must not keep others from its joiners.
    fn has_source(&self, shard: &Shard) -> bool {
        shard.replicas.iter().any(|&node| shard.is_current(node) && self.is_live_backend(node))
    }

    /// The next moves, at most `limit`: repairs, then balancing. `lost` backends have been dead for too long.
    pub fn plan_moves(&self, lost: &BTreeSet<NodeId>, limit: usize) -> Vec<Move> {
        let mut spread = Spread::new(self);
        for (_, shard) in self.buckets().filter(|(_, shard)| shard.is_moving() && self.has_source(shard)) {
            spread.edit(shard.joiners().filter(|&node| shard.is_behind(node)), |tally| tally.joining += 1);
        }
        let mut moves = Vec::new();
        for is_repair in [true, false] {
            for table in self.tables.values() {
                let members = self.placement.group_of.get(&table.id).map(|group| &self.placement.groups[group]);
                if members.is_some_and(|members| members.get_min() != Some(&table.id)) {
                    continue;
                }
                spread.turn_to(table, members.map_or(1, |members| members.len()));
                let wanted = table.definition.wanted_replicas().expect("it was checked when the table was made");
                for (bucket, shard) in table.buckets() {
                    let (next, per_backend) = match is_repair {
                        true => (Some(spread.repaired(shard, wanted, lost)), REPAIR_MOVES_PER_BACKEND),
                        false => (spread.balanced(shard), BALANCING_MOVES_PER_BACKEND),
                    };
                    let admitted = next.filter(|next| spread.admit(shard, next, per_backend));
                    // A move that waited for a backend to return ends when it is named again.
                    let admitted =
                        admitted.or_else(|| self.can_finish_move(bucket).then(|| shard.next_replicas.clone()));
                    moves.extend(admitted.map(|replicas| Move { bucket, replicas }));
                    if moves.len() == limit {
                        return moves;
                    }
                }
            }
            if !moves.is_empty() {
                break;
            }
        }
        moves
    }
}
