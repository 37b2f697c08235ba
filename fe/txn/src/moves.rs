//! Starts the moves that restore lost replicas, drain backends and even out the rest.
//!
//! Planning reads every shard, so it runs only from a change of backends or tables until all is in place again.

use std::collections::BTreeSet;

use staffa_catalog::CatalogState;
use staffa_catalog::nodes::{NodeChange, NodeInfo};
use staffa_catalog::placement::PlacementChange;
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::Writer;
use crate::backoff::rest_after;

const MOVES_PER_ENTRY: usize = 256;

/// All that a plan depends on while no shard is moving or behind.
#[derive(PartialEq)]
struct Shape {
    /// With how many replicas each has.
    backends: Vec<(NodeId, NodeInfo, Option<usize>)>,
    lost: BTreeSet<NodeId>,
    definitions_version: u64,
}

pub(crate) async fn run(writer: &Writer) {
    let mut settled = None;
    loop {
        let seen = writer.catalog.current().version;
        let shape = shape_of(writer, &writer.catalog.current());
        // Time alone makes a dead backend a lost one.
        let awaits_loss = shape.backends.iter().any(|(node, info, _)| !info.is_alive && !shape.lost.contains(node));
        if settled.as_ref() != Some(&shape) {
            let outcome = step(writer, shape.lost.clone()).await;
            let is_settled = outcome.inspect_err(|error| tracing::debug!("cannot start moves: {error}")) == Ok(true);
            settled = is_settled.then_some(shape);
        }
        sleep(writer.options.patrol_period / 4).await;
        if settled.is_some() && !awaits_loss {
            writer.change_after(seen).await;
        }
    }
}

fn shape_of(writer: &Writer, state: &CatalogState) -> Shape {
    let (now, patience) = (writer.catalog.now_micros(), writer.options.repair_after.as_micros() as i128);
    let is_lost = |info: &NodeInfo| !info.is_alive && i128::from(now - info.alive_changed_micros) >= patience;
    let counted =
        |(node, info): (&NodeId, &NodeInfo)| (*node, info.clone(), state.placement.replica_counts.get(node).copied());
    Shape {
        definitions_version: state.definitions_version,
        backends: state.backends.iter().map(counted).collect(),
        lost: state.backends.iter().filter(|(_, info)| is_lost(info)).map(|(node, _)| *node).collect(),
    }
}

/// True if nothing is left to do.
async fn step(writer: &Writer, lost: BTreeSet<NodeId>) -> Result<bool> {
    let state = writer.catalog.current();
    let plan = move || {
        let began = Instant::now();
        // A live one leaves through its patrol, once it is rid of its files.
        let leaving = state.backends.iter().filter(|(_, info)| info.is_decommissioning && !info.is_alive);
        let mut drained: BTreeSet<_> = leaving.map(|(node, _)| *node).collect();
        let mut is_busy = false;
        for (_, shard) in state.buckets() {
            is_busy |= shard.is_moving() || shard.lagging().any(|node| state.is_live_backend(node));
            shard.writers().for_each(|node| _ = drained.remove(&node));
        }
        (state.plan_moves(&lost, MOVES_PER_ENTRY), drained, is_busy, rest_after(began))
    };
    let (moves, drained, is_busy, rest) = spawn_blocking(plan).await.map_err(Error::internal)?;
    let is_settled = moves.is_empty() && !is_busy;
    if !moves.is_empty() {
        tracing::debug!("moving {} shards", moves.len());
        writer.catalog.change_placement(PlacementChange::Move(moves)).await?;
    }
    for node in drained {
        writer.remove_backend(node).await?;
    }
    sleep(rest).await;
    Ok(is_settled)
}

impl Writer {
    pub(crate) async fn remove_backend(&self, node: NodeId) -> Result<()> {
        self.catalog.change_nodes(NodeChange::RemoveBackend(node)).await?;
        tracing::info!("backend {node} is drained, and has left the cluster");
        Ok(())
    }
}
