//! What openraft keeps on disk.
//!
//! An entry is durable once the [`Log`] has synced it. The [`Machine`] applies entries in memory and now and then saves
//! a checkpoint, which lets the log be cut. A restart loads the checkpoint and applies the log's entries again.

mod folder;
mod log;
mod machine;
mod records;
mod spool;
mod store;
mod writer;

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use staffa_common::{Error, Result};

pub use folder::Folder;
pub(crate) use log::Growth;
pub use log::Log;
pub use machine::Machine;
pub(crate) use spool::Spool;
pub use store::{Checkpoint, Piece};

use crate::{Proposal, Reply};

openraft::declare_raft_types!(
    /// An entry is answered with one result for each of its commands.
    pub Types: D = Proposal, R = Vec<Result<Reply>>, Node = openraft::EmptyNode
);

/// Runs disk work away from the threads that serve sockets.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the catalog's types all serialise")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(unreadable)
}

fn unreadable(cause: postcard::Error) -> io::Error {
    corrupt(format_args!("a stored value cannot be read: {cause}"))
}

/// Adds a checksum.
fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn unsealed(sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk()?;
    (crc32fast::hash(bytes).to_le_bytes() == *checksum).then_some(bytes)
}

fn corrupt(message: impl std::fmt::Display) -> io::Error {
    io::Error::other(Error::corrupt(message))
}

fn closed() -> io::Error {
    io::Error::other("the catalog's files are closed")
}
