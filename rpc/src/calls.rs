//! The calling side.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use futures::{StreamExt, TryStreamExt};
use http::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;
use tonic::transport::Channel;
use tower::ServiceExt;

use crate::handlers::{MAX_MESSAGE_BYTES, Series, Single, not_served};
use crate::peer::{Peer, endpoint};
use crate::{Call, CallError, Network, decode, encode, unavailable};

impl Network {
    pub async fn call<C: Call>(&self, node: NodeId, call: C) -> Result<C::Reply, CallError> {
        if node == self.node() {
            let handler = self.handlers.typed::<C, Single<C>>().map_err(CallError::NotSent)?;
            return handler(node, call).await.map_err(CallError::Failed);
        }
        let peer = self.peer(node).map_err(CallError::NotSent)?;
        let channel = peer.channel(C::IS_BULK).await.map_err(CallError::NotSent)?;
        whole_reply(&peer, send(&peer, channel, call).await?).await
    }

    /// Calls whichever node is at `address`, on a connection of its own, and gives that node's id too.
    pub async fn call_address<C: Call>(
        self: &Arc<Self>,
        address: &str,
        call: C,
    ) -> Result<(NodeId, C::Reply), CallError> {
        let peer = Peer::new(self, None, address.to_owned(), false);
        let (socket, node) = peer.connect().await.map_err(CallError::NotSent)?;
        let mut socket = Some(TokioIo::new(socket));
        let once = move |_| std::future::ready(socket.take().ok_or_else(|| unavailable("the connection closed")));
        let channel = endpoint().connect_with_connector_lazy(tower::service_fn(once));
        Ok((node, whole_reply(&peer, send(&peer, channel, call).await?).await?))
    }

    /// One call with many replies. A series that is cut short ends in an error.
    pub async fn stream<C: Call>(&self, node: NodeId, call: C) -> Result<Series<C>> {
        if node == self.node() {
            return Ok(self.handlers.typed::<C, Series<C>>()?(node, call));
        }
        let peer = self.peer(node)?;
        let body = send(&peer, peer.channel(C::IS_BULK).await.map_err(unavailable)?, call).await?;
        let bytes = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
        let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_read(bytes);
        let replies = futures::stream::try_unfold((frames, peer), async |(mut frames, peer)| {
            let frame = frames.next().await.unwrap_or_else(|| Err(std::io::ErrorKind::UnexpectedEof.into()));
            let reply: Result<Option<C::Reply>> = decode(&frame.map_err(|cause| lost(&peer, &cause))?)?;
            Ok(reply?.map(|reply| (reply, (frames, peer))))
        });
        Ok(replies.boxed())
    }

    /// The bulk connection to `node`, for the service that it has mounted.
    pub async fn channel(&self, node: NodeId) -> Result<Channel> {
        async { self.peer(node)?.channel(true).await }.await.map_err(unavailable)
    }
}

async fn send<C: Call>(peer: &Arc<Peer>, channel: Channel, call: C) -> Result<Body, CallError> {
    let body = tonic::body::Body::new(Body::from(encode(&call).map_err(CallError::NotSent)?));
    drop(call);
    let request = Request::post(format!("/{}", C::NAME)).body(body).expect("a call's name is a valid path");
    let response = channel.oneshot(request).await.map_err(|error| {
        // Only the connector fails with an error of ours.
        match causes(&error).find_map(|cause| cause.downcast_ref::<Error>()) {
            Some(refused) => CallError::NotSent(refused.clone()),
            None => lost(peer, &error),
        }
    })?;
    match response.status() {
        StatusCode::OK => Ok(Body::new(response.into_body())),
        StatusCode::NOT_FOUND => Err(CallError::NotSent(peer.describe(not_served(C::NAME)))),
        status => Err(CallError::NoReply(peer.describe(unavailable(format_args!("{} gave {status}", C::NAME))))),
    }
}

async fn whole_reply<Reply: serde::de::DeserializeOwned>(peer: &Arc<Peer>, body: Body) -> Result<Reply, CallError> {
    let bytes = to_bytes(body, MAX_MESSAGE_BYTES).await.map_err(|cause| lost(peer, &cause))?;
    decode::<Result<Reply>>(&bytes).map_err(CallError::NoReply)?.map_err(CallError::Failed)
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// The node counts as down until a probe shows otherwise.
fn lost(peer: &Arc<Peer>, cause: &(dyn std::error::Error + 'static)) -> CallError {
    let cause = causes(cause).last().unwrap_or(cause);
    let error = peer.describe(unavailable(format_args!("the connection was lost: {cause}")));
    peer.set_fault(Some(error.clone()));
    peer.probe();
    CallError::NoReply(error)
}
