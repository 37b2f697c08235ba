//! Runs a call on one of a shard's replicas, or on a majority of them.
//!
//! A write goes to every replica. Once a majority has it, the others get a short grace and are then left behind.
//! A backend that ran out of grace gets none until it has answered that call, so a paused one delays one write.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use staffa_backend::calls::{Fill, Verify};
use staffa_catalog::state::Shard;
use staffa_common::ids::{FileId, NodeId};
use staffa_common::manifest::ShardManifest;
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::{Call, Network};
use tokio::time::{Instant, timeout, timeout_at};

/// The grace is this, and as long again as the majority took.
const LEAST_GRACE: Duration = Duration::from_millis(200);
/// A backend is sent no more writes while this many that nobody waits for are unanswered.
const MAX_UNATTENDED_CALLS: usize = 256;

pub(crate) struct Backends {
    pub network: Arc<Network>,
    patience: Duration,
    stragglers: Arc<Mutex<HashMap<NodeId, Unattended>>>,
}

/// The replicas to ask, in turn. Each but the last has `patience` to answer.
pub(crate) struct Order {
    pub nodes: Vec<NodeId>,
    pub patience: Duration,
}

#[derive(Clone, Copy, Default)]
struct Unattended {
    calls: usize,
    /// Those that ran out of grace.
    overdue: usize,
}

/// The error of a write that a fault kept from a majority. A lone replica's fault speaks for itself.
fn no_majority(shard: &Shard, fault: Error) -> Error {
    let replicas = shard.replicas.len();
    if replicas == 1 || !fault.is_replica_fault() {
        return fault;
    }
    Error::new(ErrorKind::Unavailable, fault.at(format_args!("no majority of {replicas} replicas took the write")))
}

impl Backends {
    pub fn new(network: Arc<Network>, patience: Duration) -> Self {
        Self { network, patience, stragglers: Arc::default() }
    }

    pub async fn call<C: Call>(&self, node: NodeId, call: C) -> Result<C::Reply> {
        Ok(self.network.call(node, call).await?)
    }

    pub fn is_slow(&self, node: NodeId) -> bool {
        self.unattended(node).overdue > 0 || self.network.is_down(node)
    }

    /// Those that are likeliest to answer for the shard come first.
    pub fn rank(&self, shard: &Shard, nodes: &[NodeId]) -> Order {
        let mut nodes = nodes.to_vec();
        nodes.sort_by_cached_key(|&node| (self.is_slow(node), !shard.is_current(node)));
        Order { nodes, patience: self.patience }
    }

    /// Has `node` copy those of `files` that it lacks from the shard's other replicas.
    pub async fn fill(
        &self,
        node: NodeId,
        shard: &Shard,
        files: Vec<FileId>,
        bytes_per_second: Option<u64>,
    ) -> Result<()> {
        let sources = self.rank(shard, &shard.writers().collect::<Vec<_>>()).nodes;
        self.call(node, Fill { files, sources: self.addressed(sources), bytes_per_second }).await
    }

    pub async fn mend(&self, node: NodeId, shard: &Shard, files: Vec<FileId>, verifies: bool) -> Result<()> {
        if verifies {
            self.call(node, Verify { files: files.clone() }).await?;
        }
        self.fill(node, shard, files, None).await
    }

    /// The answer of the first node in `order` that gives one. One that cannot read `needs` is mended and asked again.
    pub async fn on_any<T, Answer: Future<Output = Result<T>>>(
        &self,
        shard: &Shard,
        order: Order,
        needs: Option<&ShardManifest>,
        call: impl Fn(NodeId) -> Answer,
    ) -> Result<T> {
        let mut failure = Error::new(ErrorKind::Unavailable, "the shard has no replicas");
        for (place, &node) in (1..).zip(&order.nodes) {
            let attempt = async {
                let outcome = call(node).await;
                if let (Err(error), Some(needs)) = (&outcome, needs)
                    && error.is_replica_fault()
                    && shard.replicas.len() > 1
                    && self.mend(node, shard, needs.files().collect(), error.kind == ErrorKind::Corrupt).await.is_ok()
                {
                    return call(node).await;
                }
                outcome
            };
            let patience = if place < order.nodes.len() { order.patience } else { Duration::MAX };
            let Ok(outcome) = timeout(patience, attempt).await else { continue };
            match outcome {
                Err(error) if error.is_replica_fault() => failure = error,
                outcome => return outcome,
            }
        }
        Err(failure)
    }

    /// Has one replica write some files and the others copy them. If that one fails before a majority has them, the
    /// next writes them again. Returns its answer, and the backends that hold the files.
    pub async fn replicate<T, Written: Future<Output = Result<(T, Vec<FileId>)>>>(
        &self,
        shard: &Shard,
        order: Order,
        needs: Option<&ShardManifest>,
        write: impl Fn(NodeId) -> Written,
    ) -> Result<(T, Vec<NodeId>)> {
        let write_and_copy = |node| {
            let (began, written) = (Instant::now(), write(node));
            async move {
                let (answer, files) = written.await?;
                // A replica that loses its source may find the files on one that was quicker.
                let sources = std::iter::once(node).chain(shard.writers().filter(|&other| other != node)).collect();
                Ok((answer, self.copy(shard, files, sources, vec![node], began).await?))
            }
        };
        self.on_any(shard, order, needs, write_and_copy).await.map_err(|fault| no_majority(shard, fault))
    }

    /// Copies `files` from `sources` to the shard's backends. Returns all that then hold them, which is a majority.
    pub async fn spread(&self, shard: &Shard, files: Vec<FileId>, sources: Vec<NodeId>) -> Result<Vec<NodeId>> {
        let sources = self.rank(shard, &sources).nodes;
        self.copy(shard, files, sources, Vec::new(), Instant::now()).await.map_err(|fault| no_majority(shard, fault))
    }

    /// Makes every call, and fails unless a majority of each shard's replicas answer.
    pub async fn on_majorities<C: Call>(
        &self,
        shards: &[&Shard],
        calls: BTreeMap<NodeId, C>,
    ) -> Result<BTreeMap<NodeId, C::Reply>> {
        let is_enough = |answered: &[NodeId]| shards.iter().all(|shard| shard.has_majority(answered));
        self.gather(calls, is_enough, Instant::now()).await.map_err(|fault| no_majority(shards[0], fault))
    }

    async fn copy(
        &self,
        shard: &Shard,
        files: Vec<FileId>,
        sources: Vec<NodeId>,
        holders: Vec<NodeId>,
        began: Instant,
    ) -> Result<Vec<NodeId>> {
        let fill = Fill { files, sources: self.addressed(sources), bytes_per_second: None };
        let calls = shard.writers().filter(|node| !holders.contains(node)).map(|node| (node, fill.clone())).collect();
        let replies = self.gather(calls, |answered| shard.has_majority(&[&holders, answered].concat()), began).await?;
        Ok(holders.into_iter().chain(replies.into_keys()).collect())
    }

    async fn gather<C: Call>(
        &self,
        calls: BTreeMap<NodeId, C>,
        is_enough: impl Fn(&[NodeId]) -> bool,
        began: Instant,
    ) -> Result<BTreeMap<NodeId, C::Reply>> {
        let mut waiting: Vec<_> = calls.keys().copied().collect();
        let send = |(node, call): (NodeId, C)| {
            let (network, is_swamped) = (self.network.clone(), self.unattended(node).calls >= MAX_UNATTENDED_CALLS);
            async move {
                if is_swamped {
                    return (node, Err(Error::new(ErrorKind::Unavailable, format!("node {node} is too far behind"))));
                }
                (node, network.call(node, call).await.map_err(Error::from))
            }
        };
        let mut outcomes: FuturesUnordered<_> = calls.into_iter().map(send).collect();
        let (mut replies, mut answered, mut deadline, mut overdue) = (BTreeMap::new(), Vec::new(), None, Vec::new());
        let mut fault = Error::new(ErrorKind::Unavailable, "too few replicas were asked");
        while !waiting.is_empty() {
            let outcome = if is_enough(&answered) {
                let awaited: Vec<_> = waiting.iter().copied().filter(|&node| !self.is_slow(node)).collect();
                let deadline = *deadline.get_or_insert_with(|| Instant::now() + LEAST_GRACE + began.elapsed());
                if awaited.is_empty() {
                    break;
                }
                timeout_at(deadline, outcomes.next()).await.inspect_err(|_| overdue = awaited).ok().flatten()
            } else {
                outcomes.next().await
            };
            let Some((node, outcome)) = outcome else { break };
            waiting.retain(|&other| other != node);
            match outcome {
                Ok(reply) => _ = (replies.insert(node, reply), answered.push(node)),
                Err(error) if error.is_replica_fault() => fault = error,
                Err(error) => return Err(error),
            }
        }
        if !waiting.is_empty() {
            self.leave_running(outcomes.map(|(node, _)| node), &waiting, overdue);
        }
        if is_enough(&answered) { Ok(replies) } else { Err(fault) }
    }

    fn addressed(&self, nodes: Vec<NodeId>) -> Vec<(NodeId, String)> {
        nodes.into_iter().map(|node| (node, self.network.address(node).unwrap_or_default())).collect()
    }

    fn unattended(&self, node: NodeId) -> Unattended {
        self.stragglers.lock().get(&node).copied().unwrap_or_default()
    }

    fn leave_running(
        &self,
        ends: impl futures::Stream<Item = NodeId> + Send + 'static,
        nodes: &[NodeId],
        overdue: Vec<NodeId>,
    ) {
        let stragglers = self.stragglers.clone();
        let count = move |node: NodeId, change: isize| {
            let mut stragglers = stragglers.lock();
            let unattended = stragglers.entry(node).or_default();
            unattended.calls = unattended.calls.strict_add_signed(change);
            unattended.overdue = unattended.overdue.strict_add_signed(if overdue.contains(&node) { change } else { 0 });
        };
        nodes.iter().for_each(|&node| count(node, 1));
        tokio::spawn(ends.map(move |node| count(node, -1)).collect::<()>());
    }
}
