//! The HTTP API: health, SQL, Stream Load and its transactions.

// The futures of a load nest deeply, from the handler down to a call between nodes.
#![recursion_limit = "256"]

mod access;
mod doris;
mod relay;
mod reply;
mod sql;
mod stream_load;

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{MethodRouter, any, get, post, put};
use axum::serve::ListenerExt;
use axum::{Extension, Json, Router, middleware};
use serde_json::json;
use staffa_common::session::SessionFactory;
use staffa_common::{Error, ErrorKind, Result};
use staffa_ingest::Ingest;
use tokio::net::TcpListener;

pub use crate::relay::FindFrontend;
use crate::reply::Failure;

/// What every node's HTTP port has.
pub struct Site {
    /// Names that a request's `Host` may carry, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    /// Says why the node takes no requests, if it does not.
    pub health: Arc<dyn Fn() -> Result<()> + Send + Sync>,
}

/// What only a frontend has.
pub struct Services {
    pub sessions: Arc<dyn SessionFactory>,
    pub ingest: Arc<Ingest>,
}

pub enum Role {
    Frontend(Services),
    Backend(FindFrontend),
}

/// What connectors ask for. A backend passes these on.
fn load_routes() -> [(&'static str, MethodRouter<Arc<Services>>); 11] {
    [
        ("/api/{database}/{table}/_stream_load", put(stream_load::run)),
        ("/api/{database}/{table}/_load_target", get(stream_load::target)),
        ("/api/{database}/{table}/_cancel", post(stream_load::cancel)),
        ("/api/{database}/get_load_state", get(stream_load::state)),
        ("/api/_load_error_log", get(stream_load::rejected::read)),
        ("/api/transaction/load", put(stream_load::transactions::load)),
        ("/api/transaction/{step}", post(stream_load::transactions::step)),
        ("/api/{database}/_stream_load_2pc", put(doris::end_transaction)),
        ("/api/{database}/{table}/_stream_load_2pc", put(doris::end_transaction)),
        ("/api/{database}/{table}/_schema", get(doris::schema)),
        ("/api/backends", get(doris::backends)),
    ]
}

/// Accepts connections until the future is dropped.
pub async fn serve(listener: TcpListener, site: Site, role: Role) {
    let loads = load_routes().into_iter();
    let routes = match role {
        Role::Frontend(services) => loads
            .fold(Router::new(), |routes, (path, handler)| routes.route(path, handler))
            .route("/api/sql", post(sql::run))
            .fallback(async |request| not_found(&request, "is not supported"))
            .layer(Extension(Arc::<stream_load::Memory>::default()))
            .with_state(Arc::new(services)),
        Role::Backend(find_frontend) => loads
            .fold(Router::new(), |routes, (path, _)| routes.route(path, any(relay::pass_on)))
            .fallback(async |request| not_found(&request, "is not served by a backend; send it to a frontend"))
            .with_state(find_frontend),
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
