//! The server side of the MySQL wire protocol. It knows no SQL: statements go to a `Session`.

mod columns;
mod commands;
mod connection;
mod failure;
mod input;
mod local_file;
mod login;
mod output;
mod parameters;
mod rows;
mod statements;

use std::sync::Arc;
use std::time::{Duration, Instant};

use staffa_common::session::SessionFactory;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// The longest payload of one frame. A frame this long is followed by another of the same packet.
const MAX_FRAME_BYTES: usize = 0xFF_FFFF;
/// Three bytes of length and a sequence number.
const HEADER_BYTES: usize = 4;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Held once by the listener and once by each connection.
struct Server {
    sessions: Arc<dyn SessionFactory>,
    started: Instant,
}

/// Serves clients until dropped, which also closes every connection.
pub async fn serve(listener: TcpListener, sessions: Arc<dyn SessionFactory>) {
    let server = Arc::new(Server { sessions, started: Instant::now() });
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, peer)) => drop(connections.spawn(connection::serve(socket, peer, server.clone()))),
                Err(error) => {
                    // Running out of file descriptors passes when a client leaves.
                    tracing::warn!("cannot accept a MySQL connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
    }
}
