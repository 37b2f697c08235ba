//! What a node knows of another: its address, its connections and whether it answers.

use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tonic::transport::{Channel, Endpoint};

use crate::security::Socket;
use crate::{Network, unavailable};

pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(4);
pub(crate) const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// So large that streams whose readers have stalled cannot use it up.
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
pub(crate) const FRAME_BYTES: u32 = 1 << 20;
/// A call to a node that is down starts a probe at most this often, and waits as long for it.
const PROBE_PATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct Peer {
    network: Weak<Network>,
    node: Option<NodeId>,
    pub address: String,
    /// The node itself gave this address, so hearsay does not replace it while it works.
    pub is_firsthand: bool,
    /// For ordinary calls, and for bulk ones.
    channels: [std::sync::OnceLock<Channel>; 2],
    /// Why the node is taken to be down.
    fault: watch::Sender<Option<Error>>,
    /// When the latest probe began, and whether it still runs.
    probe: Mutex<Option<(Instant, bool)>>,
}

impl Peer {
    pub fn new(network: &Arc<Network>, node: Option<NodeId>, address: String, is_firsthand: bool) -> Arc<Self> {
        let (network, channels, fault, probe) = (Arc::downgrade(network), Default::default(), None, Mutex::default());
        Arc::new(Self { network, node, address, is_firsthand, channels, fault: watch::Sender::new(fault), probe })
    }

    pub fn describe(&self, error: Error) -> Error {
        match self.node {
            Some(node) => error.at(format_args!("node {node} at {}", self.address)),
            None => error.at(&self.address),
        }
    }

    pub fn is_down(&self) -> bool {
        self.fault.borrow().is_some()
    }

    pub fn set_fault(&self, fault: Option<Error>) {
        self.fault.send_replace(fault);
    }

    pub async fn connect(&self) -> Result<(Box<dyn Socket>, NodeId)> {
        let network = self.network.upgrade().ok_or_else(|| unavailable("this node has stopped"))?;
        let outcome = network.dial(&self.address, self.node).await.map_err(|error| self.describe(error));
        self.set_fault(outcome.as_ref().err().cloned());
        outcome
    }

    /// Looks whether the node is back, unless that was just done. Gives the time until which that is worth waiting for.
    pub fn probe(self: &Arc<Self>) -> Instant {
        let mut probe = self.probe.lock();
        if let Some((began, _)) = probe.filter(|&(began, runs)| runs || began.elapsed() < PROBE_PATIENCE) {
            return began + PROBE_PATIENCE;
        }
        let (began, peer) = (Instant::now(), self.clone());
        *probe = Some((began, true));
        if let Some(network) = self.network.upgrade() {
            network.runtime.spawn(async move {
                _ = peer.connect().await;
                *peer.probe.lock() = Some((began, false));
            });
        }
        began + PROBE_PATIENCE
    }

    /// Fails at once, or nearly, while the node is down.
    pub async fn channel(self: &Arc<Self>, is_bulk: bool) -> Result<Channel> {
        if self.is_down() {
            let (mut changes, until) = (self.fault.subscribe(), self.probe());
            if self.probe.lock().is_some_and(|(_, runs)| runs) {
                _ = timeout_at(until, changes.changed()).await;
            }
            self.fault.borrow().clone().map_or(Ok(()), Err)?;
        }
        let network = self.network.upgrade().ok_or_else(|| unavailable("this node has stopped"))?;
        let open = || {
            // The connection's tasks belong on the network's runtime, whoever calls first.
            let _entered = network.runtime.enter();
            let peer = Arc::downgrade(self);
            endpoint().connect_with_connector_lazy(tower::service_fn(move |_| reconnect(peer.clone())))
        };
        Ok(self.channels[usize::from(is_bulk)].get_or_init(open).clone())
    }
}

pub(crate) fn endpoint() -> Endpoint {
    Endpoint::from_static("http://node")
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
}

/// A channel dials once for each waiting call in turn, so only the first may wait for a silent node.
async fn reconnect(peer: Weak<Peer>) -> Result<TokioIo<Box<dyn Socket>>> {
    let peer = peer.upgrade().ok_or_else(|| unavailable("the node's address has changed"))?;
    peer.fault.borrow().clone().map_or(Ok(()), Err)?;
    Ok(TokioIo::new(peer.connect().await?.0))
}
