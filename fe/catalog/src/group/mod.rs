//! This process's member of the Raft group: its start, its stop, and the tasks between.

mod checkpoints;
mod leading;
mod leases;
mod link;
mod proposer;
mod reads;
mod transfer;
mod transport;
mod voters;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use parking_lot::Mutex;
use staffa_common::clock::Clock;
use staffa_common::fs::FileSystem;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::Network;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, mpsc, watch};
use tokio::time::Instant;

pub use self::checkpoints::Checkpoints;
use self::leases::Leases;
use self::link::Link;
use self::transport::Peers;
use crate::raft::{Folder, Machine, Types, blocking};
use crate::{CatalogOptions, Origin, Snapshot};

type Raft = openraft::Raft<Types, Machine>;

const HEARTBEAT_MILLIS: u64 = 200;
/// A follower votes for nobody else for this long after it last heard from the leader.
const LEADER_LEASE_MILLIS: u64 = 1200;
/// It stands for election after a further time between this and the lease.
const LEAST_ELECTION_WAIT_MILLIS: u64 = 500;
/// How long a call waits for a leader. It outlasts an election that needs a second round.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// The period of a follower's reports and of the leader's look at them.
const TICK: Duration = Duration::from_millis(250);

pub(crate) struct Member {
    pub node: NodeId,
    pub link: Arc<Link>,
    pub clock: Arc<dyn Clock>,
    pub leader: watch::Sender<Option<NodeId>>,
    pub checkpoints: Mutex<Checkpoints>,
    incarnation: u64,
    options: CatalogOptions,
    raft: Raft,
    writes: mpsc::Sender<proposer::Request>,
    debts: proposer::Debts,
    reads: mpsc::Sender<reads::Waiter>,
    leases: Mutex<Leases>,
    /// It leads a group with no other member, so its own state is always the latest.
    is_alone: AtomicBool,
    /// Held by those who count on `is_alone` for a while.
    solitude: Arc<RwLock<()>>,
}

impl Member {
    pub async fn start(
        fs: Arc<dyn FileSystem>,
        dir: &Path,
        clock: Arc<dyn Clock>,
        network: Arc<Network>,
        cluster_id: u128,
        origin: Origin,
        options: CatalogOptions,
    ) -> Result<Arc<Self>> {
        let (node, dir) = (network.node(), dir.to_owned());
        let (folder, log, machine) = blocking(move || Folder::open(fs, &dir, cluster_id, origin)).await?;
        let link = Arc::new(Link::new(network, log.clone(), machine.clone()));
        let (incarnation, start_counted) = log.count_start();
        let raft = match log.is_dismissed() {
            true => Err(crate::processes::removed(node)),
            false => {
                Raft::new(node.0, Arc::new(config()), Peers(link.clone()), log, machine).await.map_err(unavailable)
            }
        };
        let raft = match raft {
            Ok(raft) => raft,
            Err(error) => {
                link.close_files().await;
                return Err(error);
            }
        };
        let (writes, queued_writes) = mpsc::channel(proposer::MAX_COMMANDS_PER_ENTRY);
        let (reads, queued_reads) = mpsc::channel(reads::MAX_WAITERS);
        let (leader, checkpoints, debts, leases, is_alone, solitude) = Default::default();
        let member = Arc::new(Self {
            node,
            link,
            clock,
            leader,
            checkpoints,
            incarnation,
            options,
            raft,
            writes,
            debts,
            reads,
            leases,
            is_alone,
            solitude,
        });
        member.answer_raft();
        member.answer_transfers(folder);
        member.answer_proposals();
        member.answer_reads();
        member.answer_reports();
        member.answer_removals();
        if let Err(error) =
            async { member.take_place(origin).await.and(start_counted.await.map_err(Error::from)) }.await
        {
            member.shutdown().await;
            return Err(error);
        }
        tokio::spawn(member.clone().propose_in_groups(queued_writes));
        member.spawn(member.clone().pay_debts());
        member.spawn(member.clone().catch_up_in_groups(queued_reads));
        member.spawn(member.clone().save_checkpoints());
        member.spawn(member.clone().report());
        member.spawn(member.clone().lead());
        member.spawn(member.clone().arrange_members());
        tokio::spawn(member.clone().supervise());
        Ok(member)
    }

    /// If this is the only voter, waits until it leads and has applied all of its log.
    async fn take_place(&self, origin: Origin) -> Result<()> {
        let voters = self.raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect());
        let (voters, only_self): (BTreeSet<u64>, _) =
            (voters.await.map_err(unavailable)?, BTreeSet::from([self.node.0]));
        if voters.is_empty() && origin == Origin::Found {
            self.raft.initialize(only_self).await.map_err(unavailable)?;
        } else if voters != only_self {
            return Ok(());
        }
        let mut metrics = self.raft.metrics();
        loop {
            {
                let now = metrics.borrow_watched();
                now.running_state.clone().map_err(unavailable)?;
                // Once an entry of the new term has applied, so has every entry before it.
                if now.state.is_leader()
                    && now.last_applied.map(|applied| applied.leader_id.term) == Some(now.current_term)
                {
                    self.leases.lock().begin(now.current_term);
                    break;
                }
            }
            metrics.changed().await.map_err(|_| unavailable("Raft stopped"))?;
        }
        self.set_alone(self.link.machine.members().nodes().count() == 1);
        self.leader.send_replace(Some(self.node));
        Ok(())
    }

    pub async fn shutdown(&self) {
        self.link.shut_down();
        // An error here says that Raft had stopped already.
        _ = self.raft.shutdown().await;
        self.link.close_files().await;
    }

    pub fn current(&self) -> Snapshot {
        self.link.machine.versions().current()
    }

    /// When a call that starts now stops waiting for a leader.
    pub fn deadline() -> Instant {
        Instant::now() + PATIENCE
    }

    /// If this is the only frontend, no other joins while the guard is held.
    pub fn stay_alone(&self) -> Option<OwnedRwLockReadGuard<()>> {
        self.solitude.clone().try_read_owned().ok().filter(|_| self.is_alone())
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.is_alone.load(SeqCst)
    }

    fn set_alone(&self, is_alone: bool) {
        self.is_alone.store(is_alone, SeqCst);
        self.raft.runtime_config().tick(!is_alone);
    }

    /// Waits for the next round of a periodic task. A lone frontend has none until an entry applies.
    async fn tick(&self, changes: &mut watch::Receiver<u64>) {
        if self.is_alone() {
            _ = changes.changed().await;
        }
        tokio::time::sleep(TICK).await;
    }

    /// The leader that Raft last heard of, which may be gone.
    fn presumed_leader(&self) -> Option<NodeId> {
        let metrics = self.raft.server_metrics();
        let now = metrics.borrow_watched();
        // A leader that stepped down or restarted still has its own vote.
        now.current_leader.map(NodeId).filter(|leader| *leader != self.node || now.state.is_leader())
    }

    /// Gives up on `call` once another frontend than `leader` is known to lead.
    async fn while_leading<T>(&self, leader: NodeId, deadline: Instant, call: impl Future<Output = T>) -> Result<T> {
        let replaced = async {
            let mut metrics = self.raft.server_metrics();
            while metrics.borrow_watched().current_leader.is_none_or(|now| now == leader.0) {
                if metrics.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        };
        tokio::select! {
            biased;
            outcome = call => Ok(outcome),
            error = self.link.stopped() => Err(error),
            () = replaced => Err(unavailable(format_args!("frontend {leader} no longer leads"))),
            () = tokio::time::sleep_until(deadline) => Err(unavailable(format_args!("the leader, {leader}, gave no answer"))),
        }
    }

    fn learn_addresses(&self) {
        for (&node, info) in &self.current().frontends {
            self.link.network.learn(node, &info.address);
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let link = self.link.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = link.stopped() => {}
                () = task => {}
            }
        });
    }

    /// Passes on changes of leader and of addresses, and sees that Raft and this member stop together.
    async fn supervise(self: Arc<Self>) {
        let (mut metrics, mut changes) = (self.raft.server_metrics(), self.link.machine.progress().subscribe());
        let mut frontends = imbl::OrdMap::new();
        loop {
            self.publish_leader();
            if !std::mem::replace(&mut frontends, self.current().frontends.clone()).ptr_eq(&frontends) {
                self.learn_addresses();
            }
            tokio::select! {
                () = self.tick(&mut changes) => {}
                _ = self.link.stopped() => break,
                changed = metrics.changed() => if changed.is_err() {
                    let failure = self.raft.metrics().borrow_watched().running_state.clone().err();
                    self.link.fail(failure.map_or_else(|| "Raft stopped".to_owned(), |cause| cause.to_string()));
                },
            }
        }
        self.publish_leader();
        _ = self.raft.shutdown().await;
    }

    fn publish_leader(&self) {
        let leader = self.presumed_leader().filter(|_| self.link.check_running().is_ok());
        let leader = leader.filter(|leader| *leader != self.node || self.term_with_majority().is_some());
        if self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader) {
            match (leader, self.link.check_running()) {
                (Some(leader), _) => tracing::info!("frontend {leader} leads"),
                (None, Ok(())) => tracing::info!("no frontend is known to lead a majority"),
                (None, Err(_)) => {}
            }
        }
    }
}

fn config() -> Config {
    Config {
        heartbeat_interval: HEARTBEAT_MILLIS,
        election_timeout_min: LEAST_ELECTION_WAIT_MILLIS,
        election_timeout_max: LEADER_LEASE_MILLIS,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        enable_local_lease_read: Some(true),
        backoff: Some("50ms ...250ms".to_owned()),
        // Each piece of a transfer fails by itself if the receiver falls silent.
        install_snapshot_timeout: 3_600_000,
        // `checkpoints` decides both.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

fn unavailable(cause: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

fn no_leader() -> Error {
    unavailable("no leader has been elected")
}

fn no_majority(cause: impl Display) -> Error {
    unavailable(format_args!("no majority of frontends can be reached ({cause})"))
}
