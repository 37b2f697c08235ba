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
mod group;
pub mod jobs;
pub mod nodes;
mod options;
mod partitions;
pub mod placement;
mod prepared;
mod processes;
pub mod raft;
mod recovery;
pub mod resource_groups;
mod running;
mod snapshot;
pub mod state;
mod transactions;
mod turn;
mod views;

pub use catalog::Catalog;
pub use command::{Batch, Command, Proposal, Reply};
pub use commit::*;
pub use ddl::Ddl;
pub use group::Checkpoints;
pub use options::{CatalogOptions, Origin};
pub use prepared::Prepared;
pub use recovery::{Recovery, recover};
pub use snapshot::Snapshot;
pub use state::CatalogState;
pub use turn::ClusterTurn;
