//! Starts frontends and backends, each on a port of its own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use staffa_backend::calls::Missing;
use staffa_catalog::{Catalog, CatalogOptions, Origin};
use staffa_common::Result;
use staffa_common::clock::SystemClock;
use staffa_common::fs::FaultyFileSystem;
use staffa_common::ids::NodeId;
use staffa_rpc::{Network, Security};
use staffa_storage::Storage;
use staffa_txn::{Writer, WriterOptions};
use tokio::net::TcpListener;

/// Backends are numbered from 1.
pub const FIRST_FRONTEND: NodeId = NodeId(100);
pub const NEVER: Duration = Duration::from_secs(3600);
/// So small that the key indexes of a few thousand rows do not fit.
pub const CACHE_BYTES: u64 = 1 << 16;

/// The nodes that are running, of which only frontends are told the others' addresses.
pub struct Switchboard {
    /// Its own, so that a port which another test has taken over is refused.
    cluster: u128,
    founder: OnceLock<NodeId>,
    networks: Mutex<BTreeMap<NodeId, Arc<Network>>>,
}

impl Default for Switchboard {
    fn default() -> Self {
        Self { cluster: rand::random(), founder: OnceLock::new(), networks: Mutex::default() }
    }
}

impl Switchboard {
    pub async fn connect(&self, node: NodeId) -> Arc<Network> {
        let network = Network::new(node, Some(self.cluster), Security::default());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        network.serve(listener, address);
        let others: Vec<_> = self.networks.lock().values().cloned().collect();
        let founder = *self.founder.get_or_init(|| node);
        let is_frontend = |network: &Network| network.node() >= FIRST_FRONTEND || network.node() == founder;
        for other in others.iter().filter(|other| is_frontend(other) || is_frontend(&network)) {
            network.learn(other.node(), other.address(other.node()).unwrap());
            // Any call tells the other this node's address, answered or not.
            network.call(other.node(), Missing { files: Vec::new() }).await.ok();
        }
        self.networks.lock().insert(node, network.clone());
        network
    }

    pub fn find(&self, node: NodeId) -> Option<Arc<Network>> {
        self.networks.lock().get(&node).cloned()
    }

    pub fn disconnect(&self, node: NodeId) {
        self.networks.lock().remove(&node).unwrap().shutdown();
    }

    pub fn disconnect_all(&self) {
        std::mem::take(&mut *self.networks.lock()).values().for_each(|network| network.shutdown());
    }
}

pub async fn frontend(
    network: &Arc<Network>,
    disk: &FaultyFileSystem,
    origin: Origin,
    options: WriterOptions,
) -> Result<(Arc<Catalog>, Arc<Writer>)> {
    let (fs, clock, dir) = (disk.until_crash(), Arc::new(SystemClock), Path::new("/catalog"));
    let catalog = Catalog::open(fs, dir, clock, network.clone(), 7, origin, CatalogOptions::default()).await?;
    Ok((catalog.clone(), Writer::start(catalog, network.clone(), options)))
}

pub fn backend(network: &Arc<Network>, disk: &FaultyFileSystem) -> Result<Arc<Storage>> {
    let storage = Storage::open(disk.until_crash(), &["/data".into()], network.node(), CACHE_BYTES)?;
    staffa_backend::serve(network, storage.clone(), NEVER);
    Ok(storage)
}
