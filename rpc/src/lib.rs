//! Calls between nodes, over HTTP/2 on connections that first prove the cluster secret.
//!
//! Nodes are named by id. A call to the node's own id stays in the process and is not serialised.

mod calls;
mod handlers;
mod handshake;
mod network;
mod peer;
mod security;

use serde::Serialize;
use serde::de::DeserializeOwned;
use staffa_common::{Error, ErrorKind};

pub use handshake::PROTOCOL_VERSION;
pub use network::Network;
pub use security::{Security, Tls};

/// A request, and the type of its answer.
pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    /// Letters, digits, dots and underscores. No two calls share one.
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
    /// Large calls have a connection of their own, so that heartbeats do not wait behind them.
    const IS_BULK: bool = false;
}

#[derive(Clone, Debug)]
pub enum CallError {
    /// No handler saw the call. Its kind is `AccessDenied` if one of the nodes refused the other.
    NotSent(Error),
    /// The handler may or may not have run.
    NoReply(Error),
    /// The handler's own error.
    Failed(Error),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotSent(error) | CallError::NoReply(error) => unavailable(error),
            CallError::Failed(error) => error,
        }
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

fn encode(message: &impl Serialize) -> Result<Vec<u8>, Error> {
    postcard::to_stdvec(message).map_err(Error::internal)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|error| unavailable(format_args!("another node's message is garbled: {error}")))
}
