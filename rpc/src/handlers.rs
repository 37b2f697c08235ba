//! The called side: which function answers which call.
//!
//! A call is a POST to `/<name>` whose body is the request in postcard. The reply is a `Result`, or for a stream a
//! series of length-prefixed `Result<Option<_>>`s that ends in an error or a `None`.

use std::any::Any;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{Request, StatusCode};
use parking_lot::RwLock;
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};
use tower::{Service, ServiceExt};

use crate::{Call, Network, decode, encode, unavailable};

pub(crate) const MAX_MESSAGE_BYTES: usize = 2 << 30;

pub(crate) type Typed<C, Reply> = Arc<dyn Fn(NodeId, C) -> Reply + Send + Sync>;
pub(crate) type Single<C> = BoxFuture<'static, Result<<C as Call>::Reply>>;
pub(crate) type Series<C> = BoxStream<'static, Result<<C as Call>::Reply>>;

struct Handler {
    /// A [`Typed`], for calls within the process.
    typed: Box<dyn Any + Send + Sync>,
    encoded: Typed<Bytes, BoxFuture<'static, Result<Body>>>,
}

#[derive(Default)]
pub(crate) struct Handlers {
    named: RwLock<HashMap<&'static str, Handler>>,
    mounted: RwLock<Router>,
}

impl Handlers {
    pub fn typed<C: Call, Reply: 'static>(&self) -> Result<Typed<C, Reply>> {
        let typed = self.named.read().get(C::NAME).and_then(|handler| handler.typed.downcast_ref().cloned());
        typed.ok_or_else(|| not_served(C::NAME))
    }

    pub fn clear(&self) {
        let dropped = (std::mem::take(&mut *self.named.write()), std::mem::take(&mut *self.mounted.write()));
        drop(dropped);
    }

    fn insert<C: Call, Reply: Send + 'static, Sent: Future<Output = Result<Body>> + Send + 'static>(
        &self,
        typed: Typed<C, Reply>,
        send: impl Fn(Reply) -> Sent + Copy + Send + Sync + 'static,
    ) {
        let answer = typed.clone();
        let encoded = move |caller, bytes: Bytes| {
            let reply = decode(&bytes).map(|call| answer(caller, call));
            async move { send(reply?).await }.boxed()
        };
        self.named.write().insert(C::NAME, Handler { typed: Box::new(typed), encoded: Arc::new(encoded) });
    }
}

pub(crate) fn not_served(name: &str) -> Error {
    unavailable(format_args!("the node does not take the call {name}; it may be starting or stopping"))
}

impl Network {
    /// The handler runs to its end even if the caller goes away.
    pub fn handle<C: Call, Answer: Future<Output = Result<C::Reply>> + Send + 'static>(
        &self,
        handler: impl Fn(NodeId, C) -> Answer + Send + Sync + 'static,
    ) {
        let runtime = self.runtime.clone();
        let detached = move |caller, call| -> Single<C> {
            let task = runtime.spawn(handler(caller, call));
            async move { task.await.map_err(Error::internal)? }.boxed()
        };
        self.handlers.insert(Arc::new(detached), |reply: Single<C>| async { Ok(encode(&reply.await)?.into()) });
    }

    /// For calls made with [`Self::stream`]. The stream is dropped if the caller goes away.
    pub fn handle_stream<C: Call>(&self, handler: impl Fn(NodeId, C) -> Series<C> + Send + Sync + 'static) {
        self.handlers.insert(Arc::new(handler), |replies: Series<C>| async {
            let replies = replies.map_ok(Some).chain(futures::stream::iter([Ok(None)]));
            Ok(Body::from_stream(replies.map(|reply| {
                let mut frame = postcard::to_extend(&reply, vec![0; 4]).map_err(Error::internal)?;
                let length = u32::try_from(frame.len() - 4).map_err(Error::internal)?;
                frame[..4].copy_from_slice(&length.to_be_bytes());
                Ok::<_, Error>(frame)
            })))
        });
    }

    /// Gives `service` every request that is not a [`Call`]. Only nodes that passed the handshake reach it.
    pub fn mount<S>(&self, service: S)
    where
        S: Service<Request<Body>, Error = Infallible, Response: IntoResponse, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        *self.handlers.mounted.write() = Router::new().fallback_service(service);
    }

    pub(crate) async fn dispatch(
        self: Arc<Self>,
        caller: NodeId,
        request: Request<Body>,
    ) -> Result<Response, Infallible> {
        let name = request.uri().path().trim_start_matches('/');
        let handler = self.handlers.named.read().get(name).map(|handler| handler.encoded.clone());
        let Some(handler) = handler else {
            // A gRPC method's path has two parts.
            if !name.contains('/') {
                return Ok(StatusCode::NOT_FOUND.into_response());
            }
            let mounted = self.handlers.mounted.read().clone();
            return mounted.oneshot(request).await;
        };
        let reply = async {
            handler(caller, to_bytes(request.into_body(), MAX_MESSAGE_BYTES).await.map_err(unavailable)?).await
        };
        Ok(reply.await.map_or_else(|_| StatusCode::BAD_REQUEST.into_response(), Response::new))
    }
}
