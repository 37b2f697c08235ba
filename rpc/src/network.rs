//! A node's end of the cluster's network: who it is, whom it knows, and its listener.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::handlers::Handlers;
use crate::handshake::{Handshake, Introduction, refusal};
use crate::peer::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, PING_INTERVAL, PING_TIMEOUT, Peer, STREAM_WINDOW_BYTES};
use crate::security::Socket;
use crate::{Security, unavailable};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub struct Network {
    node: NodeId,
    cluster: OnceLock<u128>,
    security: Security,
    advertised: OnceLock<String>,
    peers: RwLock<HashMap<NodeId, Arc<Peer>>>,
    pub(crate) handlers: Handlers,
    pub(crate) runtime: Handle,
    pub(crate) stopping: CancellationToken,
    claims: watch::Sender<Option<String>>,
}

impl Network {
    /// Connections and handlers run on the caller's runtime.
    pub fn new(node: NodeId, cluster: Option<u128>, security: Security) -> Arc<Self> {
        Arc::new(Self {
            node,
            cluster: cluster.map_or_else(OnceLock::new, OnceLock::from),
            security,
            advertised: OnceLock::new(),
            peers: RwLock::default(),
            handlers: Handlers::default(),
            runtime: Handle::current(),
            stopping: CancellationToken::new(),
            claims: watch::Sender::new(None),
        })
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    /// A node joins one cluster for good, so only the first call counts.
    pub fn set_cluster(&self, cluster: u128) {
        _ = self.cluster.set(cluster);
    }

    /// Takes calls until [`Self::shutdown`]. Each node that this one calls is told `advertised`.
    pub fn serve(self: &Arc<Self>, listener: TcpListener, advertised: String) {
        // For `channel`, which always goes through a socket.
        self.peers.write().insert(self.node, Peer::new(self, Some(self.node), advertised.clone(), true));
        _ = self.advertised.set(advertised);
        let network = self.clone();
        self.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, from)) => {
                        let answer = network.clone().answer(socket);
                        network.spawn(async move {
                            answer.await.unwrap_or_else(|error| tracing::debug!("connection from {from}: {error}"));
                        });
                    }
                    Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
                }
            }
        });
    }

    /// Closes the port and every connection, drops the handlers and fails later calls.
    pub fn shutdown(&self) {
        self.stopping.cancel();
        self.peers.write().clear();
        self.handlers.clear();
    }

    /// Takes an address on hearsay. What the node itself said stands for as long as it answers there.
    pub fn learn(self: &Arc<Self>, node: NodeId, address: impl AsRef<str>) {
        let address = address.as_ref();
        let stands = |known: &Arc<Peer>| known.address == address || (known.is_firsthand && !known.is_down());
        if node != self.node && !address.is_empty() && !self.peers.read().get(&node).is_some_and(stands) {
            self.peers.write().insert(node, Peer::new(self, Some(node), address.to_owned(), false));
        }
    }

    pub fn address(&self, node: NodeId) -> Option<String> {
        if node == self.node {
            return self.advertised.get().cloned();
        }
        self.peers.read().get(&node).map(|peer| peer.address.clone())
    }

    /// Whether the last attempt to reach the node failed. If so, another is started.
    pub fn is_down(&self, node: NodeId) -> bool {
        self.peers.read().get(&node).filter(|peer| peer.is_down()).map(Peer::probe).is_some()
    }

    /// Set once a node of another cluster, with this one's secret, looks for one of its members at this address.
    /// The text names that cluster and member.
    pub fn claims(&self) -> watch::Receiver<Option<String>> {
        self.claims.subscribe()
    }

    pub(crate) fn peer(&self, node: NodeId) -> Result<Arc<Peer>> {
        let known = self.peers.read().get(&node).cloned();
        known.ok_or_else(|| unavailable(format_args!("the address of node {node} is not known")))
    }

    /// Runs `task` beside the connections, until it ends or the network stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    fn introduction(&self, wants: Option<NodeId>) -> Introduction {
        let (cluster, address) = (self.cluster.get().copied(), self.advertised.get().cloned());
        Introduction { node: self.node, cluster, address, wants }
    }

    pub(crate) async fn dial(&self, address: &str, wants: Option<NodeId>) -> Result<(Box<dyn Socket>, NodeId)> {
        if self.stopping.is_cancelled() {
            return Err(unavailable("this node has stopped"));
        }
        in_time(async {
            let mut socket = self.security.connect(address).await?;
            let handshake = Handshake::begin(&mut *socket, &self.security.secret).await?;
            let node = handshake.call(&self.introduction(wants)).await?.node;
            Ok((socket, node))
        })
        .await
    }

    async fn answer(self: Arc<Self>, socket: TcpStream) -> Result<()> {
        let (socket, caller) = in_time(async {
            let mut socket = self.security.accept(socket).await?;
            let handshake = Handshake::begin(&mut *socket, &self.security.secret).await?;
            let caller = handshake.answer(&self.introduction(None), |caller| self.admit(caller)).await?;
            Ok((socket, caller))
        })
        .await?;
        let mut builder = Builder::new(TokioExecutor::new()).http2_only();
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL * 5)
            .keep_alive_timeout(PING_TIMEOUT * 2)
            .max_concurrent_streams(None)
            // Cancelled queries reset their streams, and only members get this far.
            .max_pending_accept_reset_streams(usize::MAX)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        let service = tower::service_fn(move |request: http::Request<_>| {
            self.clone().dispatch(caller, request.map(axum::body::Body::new))
        });
        builder.serve_connection(TokioIo::new(socket), TowerToHyperService::new(service)).await.map_err(unavailable)
    }

    fn admit(self: &Arc<Self>, caller: &Introduction) -> Result<()> {
        if let Some((theirs, own)) = caller.cluster.zip(self.cluster.get()).filter(|(theirs, own)| theirs != *own) {
            if let Some(wanted) = caller.wants {
                self.claims
                    .send_replace(Some(format!("cluster {theirs:032x} expects its node {wanted} at this address")));
            }
            let (node, called) = (caller.node, self.node);
            return Err(refusal(format!(
                "node {node} belongs to cluster {theirs:032x}, and node {called} to another cluster, {own:032x}"
            )));
        }
        if let Some(wanted) = caller.wants.filter(|&wanted| wanted != self.node) {
            return Err(refusal(format!("the node at this address is {}, not {wanted}", self.node)));
        }
        if let Some(address) = caller.address.as_ref().filter(|_| caller.node != self.node) {
            let mut peers = self.peers.write();
            match peers.get(&caller.node).filter(|known| known.address == *address) {
                Some(known) if known.is_down() => _ = known.probe(),
                Some(_) => {}
                None => _ = peers.insert(caller.node, Peer::new(self, Some(caller.node), address.clone(), true)),
            }
        }
        Ok(())
    }
}

async fn in_time<T>(handshake: impl Future<Output = Result<T>>) -> Result<T, Error> {
    tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| unavailable("the node does not answer"))?
}
