//! Runs one program on several backends.
//!
//! A frontend sends each a [`Fragment`]: the program, and the buckets that this backend reads. They all compile it in
//! the same order, so they come to the same exchanges, and each exchange is a numbered round on their [`Mesh`].
//!
//! With one backend that is one call. With more, datafusion-distributed carries the fragments and their streams.

mod client;
mod exchange;
mod fragment;
mod mesh;
mod outline;
mod transport;
mod worker;

pub use client::run_fragments;
pub use exchange::{exchange, share_filters};
pub use fragment::{Failure, Fragment, Inquiry};
pub use mesh::Mesh;
pub use worker::Fragments;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use staffa_common::{Error, Result};

fn encode(message: &impl Serialize) -> Result<Bytes> {
    postcard::to_stdvec(message).map(Bytes::from).map_err(Error::internal)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(Error::internal)
}
