//! Decides when the state is saved and the log is cut.
//!
//! The log must first gain a fixed share of the saved state's size. So what a commit pays towards checkpoints depends
//! on its own size, and not on that of the catalog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;

use super::{Member, PATIENCE};
use crate::raft::{Growth, Types};

const STATE_BYTES_PER_LOG_BYTE: usize = 4;
/// Up to this much of the log outlives a checkpoint, so that a frontend that is a little behind need not be sent one.
const TAIL_BYTES: usize = 2 << 20;

/// The checkpoints that this process has saved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checkpoints {
    pub count: u64,
    /// The size of the last one's state, without its labels.
    pub last_bytes: usize,
    pub last_duration: Duration,
}

impl Member {
    pub(super) async fn save_checkpoints(self: Arc<Self>) {
        loop {
            let bytes = self.link.machine.saved_state_bytes() / STATE_BYTES_PER_LOG_BYTE;
            let last = self.link.log.grown_by(Growth { entries: self.options.entries_per_checkpoint, bytes }).await;
            _ = self.link.machine.progress().subscribe().wait_for(|applied| *applied > last).await;
            // An error says that Raft has stopped, and its cause stops the member.
            if self.save_checkpoint().await.is_err() {
                return;
            }
        }
    }

    async fn save_checkpoint(&self) -> Result<(), Fatal<Types>> {
        let (applied, start) = (*self.link.machine.progress().borrow(), Instant::now());
        let is_saved = |metrics: &openraft::RaftMetrics<Types>| metrics.snapshot.next_index() >= applied;
        // Raft ignores the request while it is saving one, so it is made again.
        while !is_saved(&self.raft.metrics().borrow_watched()) {
            self.raft.trigger().snapshot().await?;
            _ = self.raft.wait(Some(PATIENCE)).metrics(is_saved, "checkpoint").await;
        }
        let count = self.checkpoints.lock().count + 1;
        *self.checkpoints.lock() =
            Checkpoints { count, last_bytes: self.link.machine.saved_state_bytes(), last_duration: start.elapsed() };
        let entries = if self.is_alone() { 0 } else { self.options.entries_per_checkpoint };
        match self.link.log.start_of_tail(Growth { entries, bytes: TAIL_BYTES }).min(applied).checked_sub(1) {
            Some(last) => self.raft.trigger().purge_log(last).await,
            None => Ok(()),
        }
    }
}
