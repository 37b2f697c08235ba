//! Group commit, on any frontend.
//!
//! A frontend has one batch in flight at a time. Commands that arrive meanwhile make up the next, so a lone command
//! never waits, and many share one call and one sync. A batch applies at most once, so one whose answer was lost is
//! sent again, to whoever leads by then.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{ClientWriteError, RaftError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::{Call, CallError};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::{Member, RETRY_PAUSE, TICK, no_leader, no_majority, unavailable};
use crate::{Batch, Command, Proposal, Reply};

pub(super) const MAX_COMMANDS_PER_ENTRY: usize = 1024;
const MAX_DEBTS: usize = 1024;
/// A batch that may have been logged is worth this much more waiting than one that was not.
const PATIENCE_IN_DOUBT: Duration = Duration::from_secs(3);

pub(super) struct Request {
    command: Arc<Command>,
    deadline: Instant,
    reply: oneshot::Sender<Result<Reply>>,
}

/// Commands that give something back, and so must get through in the end.
#[derive(Default)]
pub(super) struct Debts {
    commands: Mutex<Vec<Arc<Command>>>,
    added: Notify,
}

#[derive(Serialize, Deserialize)]
struct Propose(Arc<Batch>);

impl Call for Propose {
    const NAME: &'static str = "catalog.propose";
    type Reply = Outcome;
}

#[derive(Serialize, Deserialize)]
enum Outcome {
    Applied { index: u64, replies: Vec<Result<Reply>> },
    NotLogged(Error),
    InDoubt(Error),
}

impl Member {
    pub async fn propose(&self, command: Arc<Command>) -> Result<Reply> {
        self.propose_by(command, Self::deadline()).await
    }

    /// Waits for a leader until `deadline`.
    pub async fn propose_by(&self, command: Arc<Command>, deadline: Instant) -> Result<Reply> {
        let (reply, replied) = oneshot::channel();
        if self.writes.send(Request { command, deadline, reply }).await.is_err() {
            return Err(self.link.stopped().await);
        }
        replied.await.map_err(|_| outcome_unknown(unavailable("the catalog has been shut down")))?
    }

    /// If the command does not get through, it is owed.
    pub async fn clean_up(&self, command: Arc<Command>) -> Result<()> {
        self.propose(command.clone()).await.map(drop).inspect_err(|error| {
            if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) {
                self.owe(command);
            }
        })
    }

    /// Proposes the command in the background until it has applied.
    pub fn owe(&self, command: Arc<Command>) {
        let mut debts = self.debts.commands.lock();
        debts.push(command);
        if debts.len() > MAX_DEBTS {
            // This gives back everything at once.
            *debts = vec![Arc::new(Command::Fence { frontend: self.node, incarnation: self.incarnation })];
        }
        self.debts.added.notify_one();
    }

    pub(super) async fn pay_debts(self: Arc<Self>) {
        loop {
            self.debts.added.notified().await;
            let debts = std::mem::take(&mut *self.debts.commands.lock());
            let outcomes = futures::future::join_all(debts.into_iter().map(|debt| self.clean_up(debt))).await;
            if outcomes.iter().any(Result::is_err) {
                sleep(TICK).await;
            }
        }
    }

    pub(super) fn answer_proposals(self: &Arc<Self>) {
        self.answer(|member, caller, Propose(batch)| async move {
            member.leases.lock().renew(caller);
            Ok(member.log_batch(batch).await)
        });
    }

    /// Runs until the member has stopped and every request has its answer.
    pub(super) async fn propose_in_groups(self: Arc<Self>, mut queue: mpsc::Receiver<Request>) {
        let mut group: Vec<Request> = Vec::new();
        for sequence in 1.. {
            if group.is_empty() {
                tokio::select! {
                    biased;
                    _ = queue.recv_many(&mut group, MAX_COMMANDS_PER_ENTRY) => {}
                    _ = self.link.stopped() => queue.close(),
                }
                if group.is_empty() && queue.recv_many(&mut group, MAX_COMMANDS_PER_ENTRY).await == 0 {
                    return;
                }
            }
            let commands = group.iter().map(|request| request.command.clone()).collect();
            let batch = Batch { sender: self.node, incarnation: self.incarnation, sequence, commands };
            let deadline = group.iter().map(|request| request.deadline).min().expect("the group is not empty");
            match self.settle(Arc::new(batch), deadline).await {
                Outcome::Applied { index, replies } => {
                    // The outcome is known either way, and a snapshot would wait for the entry itself.
                    _ = self.await_applied(index, Self::deadline()).await;
                    group.drain(..).zip(replies).for_each(|(request, reply)| _ = request.reply.send(reply));
                }
                Outcome::InDoubt(cause) => fail(group.drain(..), &outcome_unknown(cause)),
                Outcome::NotLogged(cause) => {
                    let (now, has_stopped) = (Instant::now(), self.link.check_running().is_err());
                    fail(group.extract_if(.., |request| has_stopped || request.deadline <= now), &cause);
                }
            }
        }
    }

    async fn settle(&self, batch: Arc<Batch>, deadline: Instant) -> Outcome {
        let mut is_in_doubt = false;
        let cause = loop {
            if let Err(stopped) = self.link.check_running() {
                break stopped;
            }
            let cause = match self.send(&batch).await {
                Outcome::NotLogged(cause) => cause,
                Outcome::InDoubt(cause) => {
                    is_in_doubt = true;
                    cause
                }
                applied @ Outcome::Applied { .. } => return applied,
            };
            if Instant::now() >= deadline + if is_in_doubt { PATIENCE_IN_DOUBT } else { Duration::ZERO } {
                break self.link.check_running().err().unwrap_or_else(|| no_majority(cause));
            }
            sleep(RETRY_PAUSE).await;
        };
        if is_in_doubt { Outcome::InDoubt(cause) } else { Outcome::NotLogged(cause) }
    }

    async fn send(&self, batch: &Arc<Batch>) -> Outcome {
        // With nobody else to wait for, a slow disk is no reason for doubt.
        if self.is_alone() {
            return self.log_batch(batch.clone()).await;
        }
        let Some(leader) = self.presumed_leader() else { return Outcome::NotLogged(no_leader()) };
        let call = async {
            if leader == self.node {
                return self.log_batch(batch.clone()).await;
            }
            self.link.call(leader, Propose(batch.clone())).await.unwrap_or_else(|error| match error {
                // The handler may have been cut short.
                CallError::Failed(cause) if cause.kind == ErrorKind::Internal => Outcome::InDoubt(cause),
                CallError::NotSent(cause) | CallError::Failed(cause) => Outcome::NotLogged(cause),
                CallError::NoReply(cause) => Outcome::InDoubt(cause),
            })
        };
        self.while_leading(leader, Self::deadline() + PATIENCE_IN_DOUBT, call).await.unwrap_or_else(Outcome::InDoubt)
    }

    async fn log_batch(&self, batch: Arc<Batch>) -> Outcome {
        // Raft would take it for as long as the lease runs, and leave it in doubt.
        if !self.is_alone() && self.is_majority_down() {
            return Outcome::NotLogged(self.not_leading());
        }
        match self.raft.client_write(Proposal { micros: self.clock.now_micros(), batch }).await {
            Ok(written) => Outcome::Applied { index: written.log_id.index, replies: written.data },
            Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_))) => Outcome::NotLogged(self.not_leading()),
            Err(RaftError::APIError(_)) => Outcome::InDoubt(self.not_leading()),
            Err(RaftError::Fatal(cause)) => Outcome::InDoubt(self.link.fail(cause)),
        }
    }

    fn is_majority_down(&self) -> bool {
        let members = self.link.machine.members();
        members.get_joint_config().iter().any(|voters| {
            voters.iter().filter(|voter| self.link.network.is_down(NodeId(**voter))).count() * 2 >= voters.len()
        })
    }

    pub(super) fn not_leading(&self) -> Error {
        unavailable(format_args!("frontend {} has no majority behind it", self.node))
    }
}

fn fail(requests: impl Iterator<Item = Request>, error: &Error) {
    // A caller may have stopped waiting.
    requests.for_each(|request| _ = request.reply.send(Err(error.clone())));
}

fn outcome_unknown(cause: Error) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, format!("outcome unknown, since the catalog could not confirm it: {cause}"))
}
