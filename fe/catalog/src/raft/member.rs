//! This process's member of the Raft group: its start, its stop, and group commit.
//!
//! One entry is in flight at a time. Commands that arrive meanwhile make up the next, so a lone command never waits,
//! and many share one sync.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, SnapshotPolicy};
use staffa_common::clock::Clock;
use staffa_common::fs::FileSystem;
use staffa_common::{Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};

use super::network::NoPeers;
use super::{Folder, Log, Machine, Types, blocking};
use crate::{Command, Proposal, Reply};

type Raft = openraft::Raft<Types, Machine>;
type Request = (Command, oneshot::Sender<Result<Reply>>);

const FOUNDER: u64 = 1;
const MAX_COMMANDS_PER_ENTRY: usize = 1024;
/// A log of few but large entries is cut once it has gained this much.
const BYTES_PER_CHECKPOINT: usize = 8 << 20;

pub(crate) struct Member {
    pub cluster_id: u128,
    pub machine: Machine,
    log: Log,
    raft: Raft,
    requests: mpsc::Sender<Request>,
    /// Why this member takes no more calls.
    stopped: Arc<OnceLock<Error>>,
}

impl Member {
    /// Returns once this member leads and has applied all of its log.
    pub async fn start(
        fs: Arc<dyn FileSystem>,
        dir: &Path,
        clock: Arc<dyn Clock>,
        entries_per_checkpoint: u64,
    ) -> Result<Self> {
        let dir = dir.to_owned();
        let (folder, log, machine) = blocking(move || Folder::open(fs, &dir)).await?;
        let config = Config {
            snapshot_policy: SnapshotPolicy::LogsSinceLast(entries_per_checkpoint),
            // No other member could need the entries before a checkpoint.
            max_in_snapshot_log_to_keep: 0,
            // With one voter there is nobody to time out, and `lead` calls the only election.
            enable_tick: false,
            enable_elect: false,
            enable_leader_restore: Some(false),
            ..Config::default()
        };
        let raft = match Raft::new(FOUNDER, Arc::new(config), NoPeers, log.clone(), machine.clone()).await {
            Ok(raft) => raft,
            Err(error) => {
                close(log, machine).await;
                return Err(unavailable(error));
            }
        };
        let (requests, queue) = mpsc::channel(MAX_COMMANDS_PER_ENTRY);
        let member = Self { cluster_id: folder.cluster_id, machine, log, raft, requests, stopped: Arc::default() };
        if let Err(error) = member.lead().await {
            member.shutdown().await;
            return Err(error);
        }
        tokio::spawn(propose_in_groups(member.raft.clone(), member.log.clone(), queue, clock, member.stopped.clone()));
        Ok(member)
    }

    async fn lead(&self) -> Result<()> {
        let has_members = self.raft.with_raft_state(|state| state.membership_state.effective().log_id().is_some());
        if has_members.await.map_err(unavailable)? {
            self.raft.trigger().elect(false).await.map_err(unavailable)?;
        } else {
            self.raft.initialize(BTreeMap::from([(FOUNDER, BasicNode::default())])).await.map_err(unavailable)?;
        }
        let mut metrics = self.raft.metrics();
        loop {
            {
                let now = metrics.borrow_watched();
                now.running_state.clone().map_err(unavailable)?;
                // Once an entry of the new term has applied, so has every entry before it.
                let applied_term = now.last_applied.map(|applied| applied.leader_id.term);
                if now.state.is_leader() && applied_term == Some(now.current_term) {
                    return Ok(());
                }
            }
            metrics.changed().await.map_err(|_| unavailable("Raft stopped"))?;
        }
    }

    pub fn check_running(&self) -> Result<()> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    pub async fn propose(&self, command: Command) -> Result<Reply> {
        let (reply, replied) = oneshot::channel();
        self.requests.send((command, reply)).await.map_err(|_| shut_down())?;
        replied.await.map_err(|_| outcome_unknown(shut_down()))?
    }

    pub async fn shutdown(&self) {
        self.stopped.get_or_init(shut_down);
        // An error here says that Raft had stopped already.
        let _ = self.raft.shutdown().await;
        close(self.log.clone(), self.machine.clone()).await;
    }
}

async fn propose_in_groups(
    raft: Raft,
    log: Log,
    mut queue: mpsc::Receiver<Request>,
    clock: Arc<dyn Clock>,
    stopped: Arc<OnceLock<Error>>,
) {
    let stop = |cause: &dyn Display| {
        stopped.get_or_init(|| unavailable(format_args!("the catalog has stopped and needs a restart: {cause}")));
    };
    let mut group = Vec::new();
    while queue.recv_many(&mut group, MAX_COMMANDS_PER_ENTRY).await > 0 {
        let (commands, callers): (Vec<_>, Vec<_>) = group.drain(..).unzip();
        if let Err(cause) = &raft.metrics().borrow_watched().running_state {
            stop(cause);
        }
        let outcome = match stopped.get() {
            Some(error) => Err(error.clone()),
            None => {
                let written = raft.client_write(Proposal { micros: clock.now_micros(), commands }).await;
                written.inspect_err(|cause| stop(cause)).map_err(outcome_unknown)
            }
        };
        let replies = outcome.map_or_else(|error| vec![Err(error); callers.len()], |written| written.data);
        for (caller, reply) in callers.into_iter().zip(replies) {
            // A caller may have stopped waiting.
            let _ = caller.send(reply);
        }
        if log.has_gained(BYTES_PER_CHECKPOINT)
            && let Err(cause) = raft.trigger().snapshot().await
        {
            stop(&cause);
        }
    }
}

async fn close(log: Log, machine: Machine) {
    // Every acknowledged entry is durable already, so a failure to close loses nothing.
    let _ = tokio::task::spawn_blocking(move || {
        log.close();
        machine.close();
    })
    .await;
}

fn unavailable(cause: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

fn shut_down() -> Error {
    unavailable("the catalog has been shut down")
}

fn outcome_unknown(cause: impl Display) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, format!("outcome unknown, since the catalog could not confirm it: {cause}"))
}
