//! The leader keeps the Raft group in step with the catalog's list of frontends, and chooses the voters.
//!
//! Three or four frontends have three voters, and more have five. A second frontend is only a learner, so that trying
//! one cannot stop the first. But when a larger group shrinks to two, both vote, so that no commit comes to rest on
//! one disk.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode, LogIdOptionExt};
use serde::{Deserialize, Serialize};
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::Call;
use tokio::time::{Instant, sleep, timeout};

use super::{Member, PATIENCE, RETRY_PAUSE, TICK, no_leader, no_majority, unavailable};
use crate::Command;
use crate::nodes::NodeChange;

/// A frontend is ready to vote if it spoke this lately and lacks no more entries than this.
const READY_SILENCE: Duration = Duration::from_secs(1);
const READY_LAG_ENTRIES: u64 = 1000;

#[derive(Serialize, Deserialize)]
struct Remove(NodeId);

impl Call for Remove {
    const NAME: &'static str = "catalog.remove";
    type Reply = ();
}

struct Candidate {
    node: u64,
    zone: String,
    is_leader: bool,
    is_voter: bool,
    is_ready: bool,
    /// Silent for a whole lease. A voter that is only restarting is not replaced.
    is_lost: bool,
}

/// `None` if the best choice has no majority that is ready.
fn choose_voters(mut candidates: Vec<Candidate>) -> Option<BTreeSet<u64>> {
    let voting = candidates.iter().filter(|candidate| candidate.is_voter).count();
    candidates.retain(|candidate| candidate.is_voter || candidate.is_ready);
    let count = match candidates.len() {
        5.. => 5,
        3 | 4 => 3,
        fewer => voting.max(1).min(fewer),
    };
    let mut chosen: Vec<Candidate> = Vec::new();
    while chosen.len() < count {
        let rank = |candidate: &Candidate| {
            let in_zone = chosen.iter().filter(|other| other.zone == candidate.zone).count();
            (candidate.is_leader, !candidate.is_lost, Reverse(in_zone), candidate.is_voter, candidate.is_ready)
        };
        let best = (0..candidates.len()).max_by_key(|&place| rank(&candidates[place]))?;
        chosen.push(candidates.remove(best));
    }
    let ready = chosen.iter().filter(|candidate| candidate.is_ready).count();
    (ready * 2 > count).then(|| chosen.iter().map(|candidate| candidate.node).collect())
}

impl Member {
    pub(super) async fn arrange_members(self: Arc<Self>) {
        let mut changes = self.link.machine.progress().subscribe();
        loop {
            if self.term_with_majority().is_some()
                && let Err(error) = self.arrange().await
            {
                tracing::info!("cannot change the group of frontends yet: {error}");
            }
            self.tick(&mut changes).await;
        }
    }

    async fn arrange(&self) -> Result<()> {
        // After this, the applied members are the latest.
        self.catch_up().await?;
        let (frontends, departed) = {
            let state = self.current();
            (state.frontends.clone(), state.departed.clone())
        };
        let members = self.link.machine.members();
        let is_new = |node: &&NodeId| members.get_node(&node.0).is_none();
        let joining: BTreeMap<_, _> = frontends.keys().filter(is_new).map(|node| (node.0, EmptyNode {})).collect();
        if !joining.is_empty() {
            self.set_alone(false);
            drop(self.solitude.write().await);
            self.learn_addresses();
            return self.change_members(ChangeMembers::AddNodes(joining)).await;
        }
        if let Some(voters) = choose_voters(self.candidates(None))
            && *members.get_joint_config() != [voters.clone()]
        {
            self.change_members(ChangeMembers::ReplaceAllVoters(voters.clone())).await?;
            tracing::info!("the voting frontends are now {voters:?}");
        }
        let learners = self.link.machine.members().membership().non_write_voter_ids().collect::<Vec<_>>();
        let leaving: BTreeSet<_> = learners.into_iter().filter(|id| departed.contains(&NodeId(*id))).collect();
        if !leaving.is_empty() {
            return self.change_members(ChangeMembers::RemoveNodes(leaving)).await;
        }
        if !self.is_alone() && self.others().is_empty() && members.nodes().count() == 1 {
            self.set_alone(true);
        }
        Ok(())
    }

    async fn change_members(&self, change: ChangeMembers<u64, EmptyNode>) -> Result<()> {
        self.raft.change_membership(change, true).await.map(drop).map_err(unavailable)
    }

    /// The members that are to stay, if `leaving` goes too.
    fn candidates(&self, leaving: Option<NodeId>) -> Vec<Candidate> {
        let (state, members, metrics) =
            (self.current(), self.link.machine.members(), self.raft.metrics().borrow_watched().clone());
        let leases = self.leases.lock();
        let staying = members
            .nodes()
            .map(|(id, _)| NodeId(*id))
            .filter(|node| Some(*node) != leaving && !state.departed.contains(node));
        let candidates = staying.map(|node| {
            let (lease, is_leader) = (leases.of(node), node == self.node);
            let matched = metrics.replication.as_ref().and_then(|matched| *matched.get(&node.0)?);
            let is_caught_up =
                matched.is_some() && matched.next_index() + READY_LAG_ENTRIES >= metrics.last_applied.next_index();
            Candidate {
                node: node.0,
                zone: state.frontends.get(&node).map(|info| info.zone.clone()).unwrap_or_default(),
                is_leader,
                is_voter: members.voter_ids().any(|voter| voter == node.0),
                is_ready: is_leader
                    || (is_caught_up
                        && lease.incarnation > 0
                        && lease.silence <= READY_SILENCE
                        && !self.link.network.is_down(node)),
                is_lost: lease.silence >= self.options.lease,
            }
        });
        candidates.collect()
    }

    pub async fn remove(&self, node: NodeId) -> Result<()> {
        let deadline = Self::deadline();
        while !self.has_left(node) {
            let outcome = match (self.link.check_running(), self.presumed_leader()) {
                (Err(_), _) if node == self.node && self.link.log.is_dismissed() => break,
                (Err(stopped), _) => return Err(stopped),
                (_, None) => Err(no_leader()),
                (_, Some(leader)) => {
                    let call = self.while_leading(leader, Self::deadline(), self.link.call(leader, Remove(node))).await;
                    call.and_then(|outcome| Ok(outcome?))
                }
            };
            match outcome {
                Ok(()) => return self.await_departure(node).await,
                Err(error) if error.kind == ErrorKind::Invalid => return Err(error),
                Err(error) if Instant::now() >= deadline => return Err(no_majority(error)),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        Ok(())
    }

    async fn await_departure(&self, node: NodeId) -> Result<()> {
        let departed = async {
            while !(self.has_left(node) || node == self.node && self.link.log.is_dismissed()) {
                sleep(RETRY_PAUSE).await;
            }
        };
        let message = format!("frontend {node} is removed, and leaves the group once a majority answers");
        timeout(2 * PATIENCE, departed).await.map_err(|_| Error::new(ErrorKind::Timeout, message))
    }

    pub(super) fn answer_removals(self: &Arc<Self>) {
        self.answer(|member, _, Remove(node)| async move { member.begin_removal(node).await });
    }

    async fn begin_removal(&self, node: NodeId) -> Result<()> {
        self.term_with_majority().ok_or_else(|| self.not_leading())?;
        self.catch_up().await?;
        let (is_listed, has_departed, frontends) = {
            let state = self.current();
            (state.frontends.contains_key(&node), state.departed.contains(&node), state.frontends.len())
        };
        if !is_listed {
            return if has_departed { Ok(()) } else { Err(Error::invalid(format!("{node} is not a frontend"))) };
        }
        // A new leader, or a new member, needs a few rounds of reports.
        let patience = Instant::now() + 8 * TICK;
        while frontends > 1 && choose_voters(self.candidates(Some(node))).is_none() {
            if Instant::now() >= patience {
                return Err(Error::invalid(format!("without frontend {node}, the others would have no live majority")));
            }
            sleep(TICK).await;
        }
        self.propose(Arc::new(Command::Nodes(NodeChange::RemoveFrontend(node)))).await.map(drop)
    }
}
