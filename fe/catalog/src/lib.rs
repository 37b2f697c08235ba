//! The Raft state machine that says what exists.
//!
//! [`state::CatalogState`] is an immutable value, and a [`Command`] is a pure function from one to the next.
//! [`Catalog`] puts commands in order through Raft and hands out [`Snapshot`]s of the result.

mod catalog;
mod command;
mod commit;
pub mod ddl;
mod definitions;
mod garbage;
mod partitions;
pub mod raft;
mod snapshot;
pub mod state;
mod transactions;

pub use catalog::{Catalog, CatalogOptions};
pub use command::{Command, Proposal, Reply};
pub use commit::{BasePiece, CommitRequest, Rewrite, ShardCommit, TableCommit};
pub use ddl::Ddl;
pub use snapshot::Snapshot;
pub use state::CatalogState;
