//! The operator that moves rows between backends, and the join filters that cross it the other way.
//!
//! It does not break the pipeline. Each batch is split by destination, and the rows that stay go on at once, along with
//! any that have arrived. A last feed waits for the rest.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use staffa_common::Result;

use super::Mesh;
use super::fragment::Message;
use super::outline::agree_on_shapes;
use crate::memory::Charge;
use crate::packing::{Known, MESSAGE_BYTES, pack, unpack};
use crate::pipeline::{Emit, Feed, Layout, Operator, Pipeline, Source};
use crate::plan::{Route, Slot};
use crate::scan::{KeySet, RuntimeFilter, RuntimeTest};
use crate::scatter::{hash_values, rows_by_owner};
use crate::vector::{Batch, Vector};

/// A larger filter costs more to send than it is likely to save.
const MAX_SHARED_FILTER_BYTES: usize = 8 << 20;

struct Exchange {
    mesh: Arc<Mesh>,
    round: usize,
    route: Route,
    /// The input's positions of the route's keys, and of the columns that are sent.
    keys: Vec<usize>,
    sent: Vec<usize>,
    layout: Layout,
    known: Known,
    /// For each node, batches that do not yet fill a message.
    unsent: Vec<Mutex<Vec<u8>>>,
}

fn receives(route: &Route, place: usize) -> bool {
    place == 0 || matches!(route, Route::Broadcast | Route::Shuffle { .. })
}

pub fn exchange(mesh: &Arc<Mesh>, mut pipeline: Pipeline, route: &Route, needed: &BTreeSet<Slot>) -> Result<Pipeline> {
    let keys = match route {
        Route::KeepFirst => {
            let keeps = mesh.place == 0;
            pipeline.push(move |batch: Batch| Ok(if keeps { batch } else { batch.slice(0, 0) }));
            return Ok(pipeline);
        }
        Route::Shuffle { keys, .. } => pipeline.layout.positions(keys.iter().copied()),
        Route::Gather | Route::Broadcast => Vec::new(),
    };
    let sent = pipeline.layout.positions(needed.iter().copied());
    pipeline.layout = pipeline.layout.select(&sent);
    let known = agree_on_shapes(mesh, &mut pipeline, |place| receives(route, place))?;
    let exchange = Arc::new(Exchange {
        mesh: mesh.clone(),
        round: mesh.begin_round(),
        route: route.clone(),
        keys,
        sent,
        layout: pipeline.layout.clone(),
        known,
        unsent: (0..mesh.size()).map(|_| Mutex::default()).collect(),
    });
    pipeline.push(Scatter(exchange.clone()));
    pipeline.feeds.push(Feed::new(Rest(exchange)));
    (pipeline.must_finish, pipeline.expands, pipeline.can_repeat) = (true, true, false);
    Ok(pipeline)
}

impl Exchange {
    fn receivers(&self) -> impl Iterator<Item = usize> {
        self.mesh.others().filter(|&place| receives(&self.route, place))
    }

    fn send(&self, batch: &Batch, to: &[usize]) -> Result<()> {
        if batch.rows == 0 || to.is_empty() {
            return Ok(());
        }
        pack(batch, &self.known, &mut |packed| {
            to.iter().try_for_each(|&place| self.append(place, &packed, MESSAGE_BYTES))
        })
    }

    /// Sends what waits for a node once there are `enough` bytes.
    fn append(&self, place: usize, packed: &[u8], enough: usize) -> Result<()> {
        let mut unsent = self.unsent[place].lock();
        unsent.extend_from_slice(packed);
        if unsent.len() < enough {
            return Ok(());
        }
        let bytes = std::mem::take(&mut *unsent).into();
        drop(unsent);
        self.mesh.send(place, Message::Data { round: self.round, bytes })
    }

    fn emit_arrivals(&self, waits: bool, emit: Emit) -> Result<()> {
        while receives(&self.route, self.mesh.place)
            && let Some(bytes) = self.mesh.receive(self.round, waits)?
        {
            unpack(&bytes, &self.known, &mut |batch| emit(self.layout.hold(batch)))?;
        }
        Ok(())
    }
}

struct Scatter(Arc<Exchange>);

impl Operator for Scatter {
    fn apply(&self, input: Batch, emit: Emit) -> Result<()> {
        let exchange = &*self.0;
        exchange.emit_arrivals(false, emit)?;
        let (own, batch) = (exchange.mesh.place, input.select(&exchange.sent));
        let kept = if let Route::Shuffle { owners, .. } = &exchange.route {
            let owners = owners_of(exchange.keys.iter().map(|&key| &input.columns[key]), input.rows, owners);
            let mut rows = rows_by_owner(&owners, exchange.mesh.size());
            let kept = std::mem::take(&mut rows[own]);
            exchange.receivers().try_for_each(|place| exchange.send(&batch.take(&rows[place]), &[place]))?;
            batch.keep(&kept)
        } else {
            exchange.send(&batch, &Vec::from_iter(exchange.receivers()))?;
            if receives(&exchange.route, own) { batch } else { return Ok(()) }
        };
        if kept.rows == 0 { Ok(()) } else { emit(exchange.layout.hold(kept)) }
    }
}

/// Hashes as a load does, so that rows can be sent to where a table's rows with the same keys lie.
fn owners_of<'a>(keys: impl Iterator<Item = &'a Vector>, rows: usize, owners: &[usize]) -> Vec<u32> {
    let hashes = hash_values(0, keys, rows);
    let buckets = owners.len() as u64;
    match buckets.is_power_of_two() {
        true => hashes.iter().map(|hash| owners[(hash & (buckets - 1)) as usize] as u32).collect(),
        false => hashes.iter().map(|hash| owners[(hash % buckets) as usize] as u32).collect(),
    }
}

/// The rows that arrive after this node's own have run out.
struct Rest(Arc<Exchange>);

impl Source for Rest {
    fn morsels(&self) -> usize {
        1
    }

    fn read(&self, _: usize, emit: Emit) -> Result<()> {
        let exchange = &*self.0;
        for place in exchange.receivers() {
            exchange.append(place, &[], 1)?;
            exchange.mesh.send(place, Message::End { round: exchange.round })?;
        }
        exchange.emit_arrivals(true, emit)
    }
}

/// The filters that hold below an exchange. One from this node's share of a join is merged with the others' shares.
pub fn share_filters(mesh: &Mesh, filters: Vec<RuntimeFilter>, memory: &mut Charge) -> Result<Vec<RuntimeFilter>> {
    let (local, mut shared): (Vec<_>, Vec<_>) = filters.into_iter().partition(|filter| filter.is_local);
    let keys_of = |filter: RuntimeFilter| match filter.test {
        RuntimeTest::Keys(keys) if keys.memory_bytes() <= MAX_SHARED_FILTER_BYTES => Some((filter.slot, keys)),
        RuntimeTest::Keys(_) => Some((filter.slot, Arc::new(KeySet::everything()))),
        RuntimeTest::Bound(_) => None,
    };
    let (slots, own): (Vec<Slot>, Vec<_>) = local.into_iter().filter_map(keys_of).unzip();
    let theirs: Vec<Vec<KeySet>> = if own.is_empty() { Vec::new() } else { mesh.tell(&own, |_| true)? };
    for (index, slot) in slots.into_iter().enumerate() {
        let keys = KeySet::union(&Vec::from_iter(theirs.iter().map(|sets| &sets[index]).chain([&*own[index]])));
        memory.add(keys.memory_bytes())?;
        shared.push(RuntimeFilter { slot, test: RuntimeTest::Keys(Arc::new(keys)), is_local: false });
    }
    Ok(shared)
}
