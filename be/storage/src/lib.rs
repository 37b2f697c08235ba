//! Shards, the write log, key models, flush and compaction.
//!
//! [`Storage`] holds immutable files and log batches, and knows nothing of which are committed. Given a shard's
//! manifest it works out the rows that the manifest stands for: a [`ShardView`].

mod changes;
mod collapse;
mod copies;
mod disks;
mod files;
mod format;
mod health;
mod key_index;
mod log;
mod memo;
mod order;
mod resolve;
mod rewrite;
mod rows;
mod run;
mod sorted_keys;
mod storage;
mod store;
mod view;
mod views;
mod writes;

pub use changes::{Change, Changes};
pub use copies::Piece;
pub use health::DiskUsage;
pub use storage::Storage;
pub use view::{Part, ShardView};
