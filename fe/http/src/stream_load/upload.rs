//! A request's body.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use staffa_common::{Error, Result};

/// How long a refused client may be silent before its connection is closed.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Upload(BodyDataStream);

impl Upload {
    pub fn new(body: Body) -> Self {
        Self(body.into_data_stream())
    }

    pub fn parts(&mut self) -> impl Stream<Item = Result<Bytes>> + Unpin {
        (&mut self.0).map_err(|error| Error::invalid(format!("the body was cut short: {error}")))
    }

    /// Many clients read no reply until they have sent everything, and closing on unread bytes would destroy it.
    pub async fn drain(mut self) {
        while let Ok(Some(Ok(_))) = tokio::time::timeout(DRAIN_PATIENCE, self.0.next()).await {}
    }
}
