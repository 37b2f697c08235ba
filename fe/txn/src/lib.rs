//! Commits writes, and keeps shards tidy and fully replicated.
//!
//! A [`Load`] routes rows to tablets, stages them on each shard's replicas and then commits one catalog entry.
//! Every frontend has a [`Writer`], which begins loads. The leader's also flushes, compacts, repairs and moves shards,
//! and removes files. It reaches data only through [`staffa_backend::calls`].

// The futures of a commit nest deeply, down to a call between nodes.
#![recursion_limit = "256"]

mod automatic;
mod backoff;
mod buffers;
mod commit;
mod history;
mod interrupt;
mod labels;
mod leader;
mod load;
mod moves;
mod options;
mod patrol;
pub mod policy;
mod pooling;
mod prepared;
mod recovery;
mod removal;
mod repair;
mod replicas;
mod rewrite;
mod router;
mod schedule;
mod staging;
mod transaction;
mod turns;
mod unnamed;
mod views;
mod writer;

pub use history::Recorded;
pub use labels::{BeginError, LabelState};
pub use load::Load;
pub use options::{LoadOptions, WriterOptions};
pub use recovery::Loss;
pub use staffa_backend::DiskUsage;
pub use transaction::Transaction;
pub use turns::Turn;
pub use writer::Writer;
