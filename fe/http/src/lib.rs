//! The HTTP API: health, SQL and Stream Load.

mod access;
mod reply;
mod sql;
mod stream_load;

use std::future::ready;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use serde_json::json;
use staffa_catalog::Catalog;
use staffa_common::session::SessionFactory;
use staffa_common::time_zone::TimeZone;
use staffa_common::{Error, ErrorKind, Result};
use staffa_load::computed::Bind;
use staffa_txn::Writer;
use tokio::net::TcpListener;

use crate::reply::Failure;

/// What every node's HTTP port has.
pub struct Site {
    /// Names that a request's `Host` may carry, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    /// Says why the node takes no requests, if it does not.
    pub health: Arc<dyn Fn() -> Result<()> + Send + Sync>,
}

/// Gives the binder of a load's expressions, for its user, its time zone and the instant that it began.
pub type BindFor = Box<dyn Fn(&str, TimeZone, i64) -> Bind + Send + Sync>;

/// What only a frontend has.
pub struct Services {
    pub sessions: Arc<dyn SessionFactory>,
    pub catalog: Arc<Catalog>,
    pub writer: Arc<Writer>,
    pub bind_for: BindFor,
    /// An existing folder where a Parquet body waits until it is whole.
    pub spool_dir: PathBuf,
}

/// Accepts connections until the future is dropped.
pub async fn serve(listener: TcpListener, site: Site, services: Option<Services>) {
    let routes = match services {
        Some(services) => Router::new()
            .route("/api/sql", post(sql::run))
            .route("/api/{database}/{table}/_stream_load", put(stream_load::run))
            .route("/api/{database}/{table}/_load_target", get(stream_load::target))
            .route("/api/{database}/get_load_state", get(stream_load::state))
            .fallback(async |request| not_found(&request, "is not supported"))
            .with_state(Arc::new(services)),
        None => Router::new()
            .fallback(async |request| not_found(&request, "is not served by a backend; send it to a frontend")),
    };
    let health = move || ready((site.health)().map(|()| Json(json!({"status": "OK"}))).map_err(Failure));
    let routes = routes
        .route("/api/health", get(health))
        .layer(middleware::from_fn_with_state(site.allowed_hosts.into(), access::check_site));
    // Without this, the end of a streamed reply waits for the client's delayed acknowledgement.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    if let Err(error) = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await {
        tracing::error!("the HTTP server stopped: {error}");
    }
}

fn not_found(request: &Request, reason: &str) -> Response {
    let error = Error::new(ErrorKind::Unsupported, format!("{} {} {reason}", request.method(), request.uri().path()));
    reply::failure_with(StatusCode::NOT_FOUND, &error)
}
