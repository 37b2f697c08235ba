//! Puts commands in order and keeps them, on openraft.
//!
//! An entry is durable once the [`Log`] has synced it. The [`Machine`] applies entries in memory and now and then saves
//! a checkpoint, which lets the log be cut. A restart loads the checkpoint and applies the log's entries again.

mod folder;
mod log;
mod machine;
mod member;
mod network;
mod records;
mod store;

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use staffa_common::{Error, Result};

pub use folder::Folder;
pub use log::Log;
pub use machine::Machine;
pub(crate) use member::Member;
pub use store::Checkpoint;

use crate::{Proposal, Reply};

openraft::declare_raft_types!(
    /// An entry is answered with one result for each of its commands.
    pub Types: D = Proposal, R = Vec<Result<Reply>>
);

/// Runs disk work away from the threads that serve sockets.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the catalog's types all serialise")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|error| corrupt(format_args!("a stored value cannot be read: {error}")))
}

fn corrupt(message: impl std::fmt::Display) -> io::Error {
    io::Error::other(Error::corrupt(message))
}

fn closed() -> io::Error {
    io::Error::other("the catalog's files are closed")
}
