//! Commits writes and schedules flush, compaction and file removal.
//!
//! A [`Load`] routes rows to tablets, stages them on each shard's replicas and then commits one catalog entry.
//! The [`Writer`] begins loads and keeps shards tidy in the background. It reaches data only through
//! [`staffa_common::backend::Backend`].

mod automatic;
mod buffers;
mod commit;
mod interrupt;
mod labels;
mod load;
mod options;
pub mod policy;
mod removal;
mod replicas;
mod rewrite;
mod router;
mod schedule;
mod staging;
mod turns;
mod unnamed;
mod writer;

pub use labels::{BeginError, LabelState};
pub use load::Load;
pub use options::{LoadOptions, WriterOptions};
pub use turns::Turn;
pub use writer::Writer;
