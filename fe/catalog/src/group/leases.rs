//! What the leader knows of the other frontends: when each last spoke, and what its snapshots pin.
//!
//! Silence is counted in the leader's own ticks, and only while a majority answers it. So a leader that was paused or
//! cut off never takes the others for dead, and a new one waits out a whole lease for those that have not reported.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};
use staffa_common::ids::NodeId;
use staffa_rpc::Call;
use tokio::time::timeout;

use super::{Member, TICK};
use crate::garbage::Pins;
use crate::processes::removed;

const REPORT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Leases {
    /// The term in which this frontend led when it learnt the rest.
    term: u64,
    frontends: HashMap<NodeId, Lease>,
}

#[derive(Clone, Default)]
pub(super) struct Lease {
    pub silence: Duration,
    /// How long its version has been behind the leader's without changing.
    stall: Duration,
    /// 0 until it has reported.
    pub incarnation: u64,
    pins: Arc<Pins>,
}

impl Lease {
    fn take_report(&mut self, incarnation: u64, pins: Pins) {
        if pins.current_version != self.pins.current_version {
            self.stall = Duration::ZERO;
        }
        (self.incarnation, self.pins) = (incarnation, Arc::new(pins));
    }
}

impl Leases {
    pub fn begin(&mut self, term: u64) {
        if self.term != term {
            *self = Self { term, frontends: HashMap::new() };
        }
    }

    pub fn of(&self, frontend: NodeId) -> Lease {
        self.frontends.get(&frontend).cloned().unwrap_or_default()
    }

    /// An old report never pins too little, since a frontend's new snapshots are newer still.
    pub fn renew(&mut self, frontend: NodeId) -> &mut Lease {
        let lease = self.frontends.entry(frontend).or_default();
        lease.silence = Duration::ZERO;
        lease
    }

    pub fn count_tick(&mut self, others: &BTreeSet<NodeId>, version: u64) {
        self.frontends.retain(|frontend, _| others.contains(frontend));
        for frontend in others {
            let lease = self.frontends.entry(*frontend).or_default();
            lease.silence += TICK;
            if lease.pins.current_version < version {
                lease.stall += TICK;
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Report {
    incarnation: u64,
    pins: Pins,
}

impl Call for Report {
    const NAME: &'static str = "catalog.report";
    /// Whether the caller has been removed.
    type Reply = bool;
}

impl Member {
    /// The pins of the other frontends that are neither silent nor stalled. `None` unless this one leads.
    pub fn pins_elsewhere(&self) -> Option<Vec<Arc<Pins>>> {
        if self.is_alone() {
            return Some(Vec::new());
        }
        let (term, others) = (self.term_with_majority()?, self.others());
        let leases = self.leases.lock();
        let running = others
            .into_iter()
            .map(|other| leases.of(other))
            .filter(|lease| lease.silence.max(lease.stall) < self.options.lease);
        (leases.term == term).then(|| running.map(|lease| lease.pins).collect())
    }

    /// Every other member, also of a change that has not yet applied.
    pub(super) fn others(&self) -> BTreeSet<NodeId> {
        let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
        members.nodes().map(|(id, _)| NodeId(*id)).filter(|member| *member != self.node).collect()
    }

    pub(super) fn has_left(&self, frontend: NodeId) -> bool {
        self.current().departed.contains(&frontend) && self.link.machine.members().get_node(&frontend.0).is_none()
    }

    pub(super) fn answer_reports(self: &Arc<Self>) {
        self.answer(|member, caller, Report { incarnation, pins }| async move {
            member.leases.lock().renew(caller).take_report(incarnation, pins);
            Ok(member.has_left(caller))
        });
    }

    /// Reports to the leader. Without one it tries the other members in turn, since any can tell it that it is out.
    pub(super) async fn report(self: Arc<Self>) {
        let mut changes = self.link.machine.progress().subscribe();
        for round in 0usize.. {
            let leader = self.presumed_leader();
            if leader != Some(self.node) {
                if self.has_left(self.node) {
                    return self.link.dismiss(removed(self.node));
                }
                let others = Vec::from_iter(self.others());
                let fallback = others.get(round % others.len().max(1)).copied().filter(|other| Some(*other) != leader);
                for receiver in leader.into_iter().chain(fallback) {
                    let report =
                        Report { incarnation: self.incarnation, pins: Pins::of(&self.link.machine.versions().held()) };
                    match timeout(REPORT_PATIENCE, self.link.call(receiver, report)).await {
                        Ok(Ok(true)) => return self.link.dismiss(removed(self.node)),
                        Ok(Ok(false)) => break,
                        _ => {}
                    }
                }
            }
            self.tick(&mut changes).await;
        }
    }
}
