//! How a catalog is opened.

use std::time::Duration;

/// What an empty folder means. One that holds a catalog resumes, whichever is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// This frontend starts a cluster of one.
    Found,
    /// It starts empty, and catches up once another frontend has added it.
    Join,
    /// It was a member before, so an empty folder is refused: it would have forgotten its votes.
    Resume,
}

#[derive(Clone, Copy)]
pub struct CatalogOptions {
    /// How many entries the log gains, at least, before a small state is saved and the log is cut.
    pub entries_per_checkpoint: u64,
    /// A frontend that the leader has not heard from for this long loses its open transactions and turns.
    pub fence_after: Duration,
    /// After this long its snapshots pin nothing, and a learner may take its vote.
    pub lease: Duration,
}

impl Default for CatalogOptions {
    fn default() -> Self {
        Self { entries_per_checkpoint: 1000, fence_after: Duration::from_secs(5), lease: Duration::from_secs(15) }
    }
}
