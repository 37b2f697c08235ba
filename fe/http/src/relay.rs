//! A backend has no catalog, so it passes the loads that are sent to it on to a frontend, as their bytes arrive.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CONNECTION, EXPECT, HOST, ORIGIN};
use axum::response::Response;
use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;
use staffa_common::{Error, ErrorKind, Result};
use tokio::net::TcpStream;

use crate::reply::Failure;

/// Gives `host:port` of a frontend's HTTP API: the same one, for as long as it is up.
pub type FindFrontend = Arc<dyn Fn() -> BoxFuture<'static, Result<String>> + Send + Sync>;

pub(crate) async fn pass_on(State(find): State<FindFrontend>, mut request: Request) -> Result<Response, Failure> {
    let address = find().await?;
    let lost = |kind, cause: &dyn std::fmt::Display| Error::new(kind, format!("the frontend at {address}: {cause}"));
    let socket = TcpStream::connect(&address).await.map_err(|error| lost(ErrorKind::Unavailable, &error))?;
    socket.set_nodelay(true).map_err(Error::from)?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.map_err(|error| lost(ErrorKind::Unavailable, &error))?;
    tokio::spawn(connection);
    // This node has checked the site, and answers the expectation itself.
    for name in [EXPECT, ORIGIN, CONNECTION] {
        request.headers_mut().remove(name);
    }
    request.headers_mut().insert(HOST, address.parse().map_err(Error::internal)?);
    let response = sender.send_request(request).await.map_err(|error| lost(ErrorKind::OutcomeUnknown, &error))?;
    Ok(response.map(Body::new))
}
