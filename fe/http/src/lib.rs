//! The HTTP API: health, SQL and Stream Load.

mod access;
mod reply;
mod sql;
mod stream_load;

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
use staffa_common::Error;
use staffa_common::session::SessionFactory;
use staffa_txn::Writer;
use tokio::net::TcpListener;

pub struct Services {
    pub sessions: Arc<dyn SessionFactory>,
    pub catalog: Arc<Catalog>,
    pub writer: Arc<Writer>,
    /// An existing folder where a Parquet body waits until it is whole.
    pub spool_dir: PathBuf,
    /// Names that a request's `Host` may carry, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
}

/// Accepts connections until the future is dropped.
pub async fn serve(listener: TcpListener, services: Services) {
    let services = Arc::new(services);
    let routes = Router::new()
        .route("/api/health", get(async || Json(json!({"status": "OK"}))))
        .route("/api/sql", post(sql::run))
        .route("/api/{database}/{table}/_stream_load", put(stream_load::run))
        .route("/api/{database}/{table}/_load_target", get(stream_load::target))
        .route("/api/{database}/get_load_state", get(stream_load::state))
        .fallback(unknown_path)
        .layer(middleware::from_fn_with_state(services.clone(), access::check_site))
        .with_state(services);
    // Without this, the end of a streamed reply waits for the client's delayed acknowledgement.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    if let Err(error) = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await {
        tracing::error!("the HTTP server stopped: {error}");
    }
}

async fn unknown_path(request: Request) -> Response {
    let error = Error::unsupported(format!("{} {}", request.method(), request.uri().path()));
    reply::failure_with(StatusCode::NOT_FOUND, &error)
}
