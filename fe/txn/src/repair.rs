//! Fills the replicas that the catalog has as behind, and the backends that are joining a shard.
//! Also verifies the replicas that stay when a shard only drops copies.
//!
//! A fill pins nothing, since a slow move must not hold up the removal of files. If a file is retired under it,
//! it starts again from the new manifest, and has that much less to copy.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use staffa_backend::calls::Verify;
use staffa_catalog::CatalogState;
use staffa_catalog::placement::{Bucket, PlacementChange, Shard};
use staffa_common::Result;
use staffa_common::ids::NodeId;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::Writer;
use crate::backoff::{Backoff, SHORTEST_PAUSE, rest_after};

const FILLS_PER_LANE: usize = 8;
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);
/// The failure in a row that is worth a warning.
const FAILURE_REPORTED: u32 = 6;

/// Moves have a bounded rate, so a backend's own gaps do not queue behind them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lane {
    node: NodeId,
    is_move: bool,
}

/// The lanes in which the shard has work.
fn lanes_of(shard: &Shard) -> impl Iterator<Item = Lane> {
    let fills = shard.lagging().map(|node| Lane { node, is_move: !shard.replicas.contains(&node) });
    fills.chain(shard.unverified().filter(|&node| shard.is_current(node)).map(|node| Lane { node, is_move: true }))
}

#[derive(Default)]
struct Queue {
    waiting: BTreeMap<Bucket, Backoff>,
    running: BTreeMap<Bucket, Backoff>,
}

#[derive(Default)]
struct Repairs {
    queues: HashMap<Lane, Queue>,
    seen_version: u64,
    fills: JoinSet<(Lane, Bucket, Result<()>)>,
}

pub(crate) async fn run(writer: &Arc<Writer>) {
    let mut repairs = Repairs::default();
    loop {
        let began = Instant::now();
        repairs.look(writer, &writer.catalog.current());
        sleep(rest_after(began)).await;
        let pause = writer.options.patrol_period / 4;
        if repairs.fills.is_empty() {
            sleep(pause).await;
            if repairs.queues.values().all(|queue| queue.waiting.is_empty()) {
                writer.change_after(repairs.seen_version).await;
            }
        }
        let first = timeout(pause, repairs.fills.join_next()).await.ok().flatten();
        let ended: Vec<_> =
            first.into_iter().chain(std::iter::from_fn(|| repairs.fills.try_join_next())).flatten().collect();
        ended.into_iter().for_each(|(lane, bucket, outcome)| repairs.finish(lane, bucket, outcome));
    }
}

impl Repairs {
    fn look(&mut self, writer: &Arc<Writer>, state: &CatalogState) {
        for (bucket, shard) in state.tables_changed_after(self.seen_version).flat_map(|table| table.buckets()) {
            for lane in lanes_of(shard) {
                let queue = self.queues.entry(lane).or_default();
                if !queue.running.contains_key(&bucket) {
                    queue.waiting.entry(bucket).or_default();
                }
            }
        }
        self.seen_version = state.version;
        self.queues.retain(|lane, _| state.backends.contains_key(&lane.node));
        let now = Instant::now();
        for (&lane, queue) in self.queues.iter_mut().filter(|(lane, _)| state.is_live_backend(lane.node)) {
            let mut due = queue.waiting.extract_if(.., |_, backoff| !backoff.is_pausing(now));
            while queue.running.len() < FILLS_PER_LANE
                && let Some((bucket, backoff)) = due.next()
            {
                let lags = |shard: &&Shard| lanes_of(shard).any(|other| other == lane);
                let Some(shard) = state.shard(bucket).filter(lags).cloned() else { continue };
                queue.running.insert(bucket, backoff);
                let (writer, version) = (writer.clone(), state.version);
                self.fills.spawn(async move { (lane, bucket, fill(&writer, lane, bucket, shard, version).await) });
            }
        }
    }

    /// The shard waits again, since it may have missed more by now.
    fn finish(&mut self, lane: Lane, bucket: Bucket, outcome: Result<()>) {
        let Some(queue) = self.queues.get_mut(&lane) else { return };
        let mut backoff = queue.running.remove(&bucket).filter(|_| outcome.is_err()).unwrap_or_default();
        if let Err(error) = outcome {
            backoff.fail(SHORTEST_PAUSE, LONGEST_RETRY_PAUSE);
            if backoff.failures == FAILURE_REPORTED {
                let (Bucket { table, index }, node) = (bucket, lane.node);
                tracing::warn!("cannot fill bucket {index} of table {table} on backend {node}: {error}");
            }
        }
        queue.waiting.insert(bucket, backoff);
    }
}

async fn fill(
    writer: &Writer,
    Lane { node, is_move }: Lane,
    bucket: Bucket,
    mut shard: Shard,
    mut version: u64,
) -> Result<()> {
    if shard.unverified().any(|other| other == node) {
        writer.backends.call(node, Verify { files: shard.manifest.files().collect() }).await?;
        // That may outlast many flushes, and must not start again for each.
        let state = writer.catalog.current();
        let Some(now) = state.shard(bucket) else { return Ok(()) };
        (shard, version) = (now.clone(), state.version);
    }
    let rate = is_move.then_some(writer.options.move_bytes_per_second);
    match writer.backends.fill(node, &shard, shard.manifest.files().collect(), rate).await {
        Ok(()) => writer.catalog.change_placement(PlacementChange::CaughtUp { bucket, node, version }).await,
        Err(_)
            if writer.catalog.current().shard(bucket).is_none_or(|now| now.manifest.epoch != shard.manifest.epoch) =>
        {
            Ok(())
        }
        failure => failure,
    }
}
