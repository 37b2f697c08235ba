//! Brings this frontend's state up to every change that was acknowledged anywhere, with no round of Raft.
//!
//! The leader knows the last committed entry for as long as its lease runs. A follower asks it, and the readers that
//! arrived before the question was sent share the answer.

use std::sync::Arc;
use std::time::Duration;

use openraft::LinearizerOption;
use serde::{Deserialize, Serialize};
use staffa_common::Result;
use staffa_rpc::Call;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::{LEADER_LEASE_MILLIS, Member, RETRY_PAUSE, no_leader, no_majority, unavailable};

pub(super) const MAX_WAITERS: usize = 4096;
/// Less than the followers grant, in case their clocks run faster.
const TRUSTED_LEASE: Duration = Duration::from_millis(LEADER_LEASE_MILLIS * 3 / 4);

/// Is given the index of an entry to wait for.
pub(super) type Waiter = oneshot::Sender<Result<u64>>;

#[derive(Serialize, Deserialize)]
struct ReadIndex;

impl Call for ReadIndex {
    const NAME: &'static str = "catalog.read_index";
    type Reply = u64;
}

impl Member {
    pub async fn catch_up(&self) -> Result<()> {
        // A lone frontend publishes each entry before it acknowledges it.
        if self.is_alone() {
            return self.link.check_running();
        }
        let (deadline, mut cause) = (Self::deadline(), unavailable("the leader gives no answer"));
        loop {
            self.link.check_running()?;
            match timeout_at(deadline, self.read_index()).await {
                Ok(Ok(index)) => return self.await_applied(index, Self::deadline()).await,
                Ok(Err(error)) => cause = error,
                Err(_) => return Err(no_majority(cause)),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub(super) async fn await_applied(&self, index: u64, deadline: Instant) -> Result<()> {
        if *self.link.machine.progress().borrow() > index {
            return Ok(());
        }
        let mut progress = self.link.machine.progress().subscribe();
        tokio::select! {
            _ = progress.wait_for(|applied| *applied > index) => Ok(()),
            () = tokio::time::sleep_until(deadline) => Err(unavailable("this frontend has not yet caught up with the leader")),
            error = self.link.stopped() => Err(error),
        }
    }

    async fn read_index(&self) -> Result<u64> {
        if *self.leader.borrow() == Some(self.node) {
            return self.leased_index().await;
        }
        let (waiter, answer) = oneshot::channel();
        self.reads.send(waiter).await.map_err(|_| no_leader())?;
        answer.await.map_err(|_| no_leader())?
    }

    async fn leased_index(&self) -> Result<u64> {
        let read = self.raft.get_local_read_linearizer(LinearizerOption::new(Some(TRUSTED_LEASE), true)).await;
        read.map(|read| read.read_log_id().index()).map_err(|_| self.not_leading())
    }

    pub(super) fn answer_reads(self: &Arc<Self>) {
        self.answer(|member, caller, ReadIndex| async move {
            // The caller is about to hold a snapshot, even if its lease had run out.
            member.leases.lock().renew(caller);
            member.leased_index().await
        });
    }

    pub(super) async fn catch_up_in_groups(self: Arc<Self>, mut queue: mpsc::Receiver<Waiter>) {
        let mut group = Vec::new();
        while queue.recv_many(&mut group, MAX_WAITERS).await > 0 {
            let index = self.ask_leader().await;
            group.drain(..).for_each(|waiter| _ = waiter.send(index.clone()));
        }
    }

    async fn ask_leader(&self) -> Result<u64> {
        let leader = self.presumed_leader().ok_or_else(no_leader)?;
        Ok(self.while_leading(leader, Self::deadline(), self.link.call(leader, ReadIndex)).await??)
    }
}
