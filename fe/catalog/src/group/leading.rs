//! The leader's round: it counts the others' silence, and fences the processes that are gone.

use std::sync::Arc;
use std::time::Duration;

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use staffa_common::ids::NodeId;

use super::{LEADER_LEASE_MILLIS, Member};
use crate::Command;

impl Member {
    /// The term, if this frontend leads and a majority has lately answered it.
    pub(super) fn term_with_majority(&self) -> Option<u64> {
        let metrics = self.raft.metrics();
        let now = metrics.borrow_watched();
        let is_only_voter = now.membership_config.voter_ids().all(|voter| voter == self.node.0);
        let is_answered =
            now.last_quorum_acked.is_some_and(|at| at.elapsed() < Duration::from_millis(LEADER_LEASE_MILLIS));
        (now.state.is_leader() && (is_only_voter || is_answered)).then_some(now.current_term)
    }

    pub(super) async fn lead(self: Arc<Self>) {
        let mut changes = self.link.machine.progress().subscribe();
        loop {
            self.tick(&mut changes).await;
            for (frontend, incarnation) in self.term_with_majority().map_or_else(Vec::new, |term| self.find_gone(term))
            {
                // If this fails, the next round or the next leader decides anew.
                let fenced = self.propose(Arc::new(Command::Fence { frontend, incarnation })).await;
                if fenced.is_ok() && frontend != self.node {
                    tracing::info!("frontend {frontend} restarted or fell silent, so its open loads were aborted");
                }
            }
        }
    }

    /// Counts one tick, and gives the processes that own something but have been replaced or are silent.
    fn find_gone(&self, term: u64) -> Vec<(NodeId, u64)> {
        let (state, others, mut leases) = (self.current(), self.others(), self.leases.lock());
        leases.begin(term);
        leases.count_tick(&others, state.version);
        let gone = state.processes.iter().filter(|(frontend, process)| {
            let lease = leases.of(**frontend);
            let running = if **frontend == self.node { self.incarnation } else { lease.incarnation };
            process.is_owner && (running > process.incarnation || lease.silence >= self.options.fence_after)
        });
        gone.map(|(&frontend, process)| (frontend, process.incarnation)).collect()
    }
}
