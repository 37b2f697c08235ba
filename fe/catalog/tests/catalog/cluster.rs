//! Frontends that talk over loopback ports. Each has a thread and a disk of its own, so it can be paused or killed.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Index;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use staffa_catalog::nodes::NodeInfo;
use staffa_catalog::{Catalog, CatalogOptions, Origin};
use staffa_common::clock::SystemClock;
use staffa_common::fs::FaultyFileSystem;
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};
use staffa_rpc::{Call, Network};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

use crate::fixtures::*;

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Frontends are numbered from 1.
pub struct Cluster {
    options: CatalogOptions,
    hosts: BTreeMap<u64, Host>,
}

struct Host {
    fs: Arc<FaultyFileSystem>,
    /// Bound but not listening, so that the port stays taken while the frontend is down.
    port: TcpSocket,
    process: Option<Process>,
}

struct Process {
    catalog: Arc<Catalog>,
    network: Arc<Network>,
    runtime: Option<Runtime>,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

impl Index<u64> for Cluster {
    type Output = Arc<Catalog>;

    fn index(&self, id: u64) -> &Arc<Catalog> {
        &self.hosts[&id].process.as_ref().expect("the frontend runs").catalog
    }
}

impl Cluster {
    /// One frontend, with `d.t`.
    pub async fn found() -> Self {
        let options = CatalogOptions {
            entries_per_checkpoint: 50,
            fence_after: Duration::from_secs(3),
            lease: Duration::from_secs(4),
        };
        let mut cluster = Self { options, hosts: BTreeMap::new() };
        cluster.add("a", 1).await;
        set_up(&cluster[1]).await.unwrap();
        cluster
    }

    /// Three voters, of which the first leads.
    pub async fn of_three() -> Self {
        let mut cluster = Self::found().await;
        cluster.add("b", 1).await;
        cluster.add("c", 1).await;
        cluster.await_voters(&[1, 2, 3]).await;
        cluster
    }

    pub async fn add(&mut self, zone: &str, through: u64) {
        let (id, port) = (self.hosts.len() as u64 + 1, bind((Ipv4Addr::LOCALHOST, 0).into()));
        let info =
            NodeInfo { address: port.local_addr().unwrap().to_string(), zone: zone.into(), ..NodeInfo::default() };
        self.hosts.insert(id, Host { fs: FaultyFileSystem::new(), port, process: None });
        self.start(id, if id == 1 { Origin::Found } else { Origin::Join }).await.unwrap();
        self[through].add_frontend(NodeId(id), info).await.unwrap();
        eventually("the frontend has the catalog", || self[id].current().frontends.contains_key(&NodeId(id))).await;
    }

    pub async fn start(&mut self, id: u64, origin: Origin) -> Result<()> {
        let (host, options) = (self.hosts.get_mut(&id).unwrap(), self.options);
        let (fs, address) = (host.fs.until_crash(), host.port.local_addr().unwrap());
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let open = runtime.spawn(async move {
            let network = network(NodeId(id));
            network.serve(bind(address).listen(64).unwrap(), address.to_string());
            Catalog::open(fs, Path::new(DIR), Arc::new(SystemClock), network.clone(), CLUSTER, origin, options)
                .await
                .map(|catalog| (catalog, network))
        });
        match open.await.unwrap() {
            Ok((catalog, network)) => host.process = Some(Process { catalog, network, runtime: Some(runtime) }),
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        }
        Ok(())
    }

    pub async fn restart(&mut self, id: u64) {
        self.start(id, Origin::Resume).await.unwrap();
    }

    /// Loses what was not synced, too.
    pub async fn kill(&mut self, id: u64) {
        let host = self.hosts.get_mut(&id).unwrap();
        let mut process = host.process.take().unwrap();
        let idle = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let runtime = process.runtime.replace(idle);
        tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
        host.fs.crash(id);
    }

    /// The frontend's tasks stand still until the result is dropped. Calls on its catalog still run on the test's thread.
    pub fn pause(&self, id: u64) -> mpsc::Sender<()> {
        let ((resume, resumed), (pausing, paused)) = (mpsc::channel(), mpsc::channel());
        self.runtime(id).spawn(async move { _ = pausing.send(()).map(|()| resumed.recv()) });
        paused.recv().unwrap();
        resume
    }

    /// The frontend takes no more entries, and goes on with all else.
    pub fn stall(&self, id: u64) {
        #[derive(Serialize, Deserialize)]
        struct Append;
        impl Call for Append {
            const NAME: &'static str = "catalog.append";
            type Reply = ();
        }
        self.hosts[&id].process.as_ref().unwrap().network.handle(|_, Append| async { Err(Error::internal("stalled")) });
    }

    pub fn runtime(&self, id: u64) -> &Runtime {
        self.hosts[&id].process.as_ref().unwrap().runtime.as_ref().unwrap()
    }

    pub fn sees_down(&self, id: u64, other: u64) -> bool {
        self.hosts[&id].process.as_ref().unwrap().network.is_down(NodeId(other))
    }

    pub fn disk(&self, id: u64) -> Arc<FaultyFileSystem> {
        self.hosts[&id].fs.clone()
    }

    /// Waits until one of these leads, and all of them know it.
    pub async fn leader_among(&self, ids: &[u64]) -> u64 {
        let mut agreed = None;
        eventually("they agree on a leader", || {
            let leader = |id: &u64| self[*id].leader().borrow().map(|leader| leader.0);
            agreed =
                leader(&ids[0]).filter(|first| ids.contains(first) && ids.iter().all(|id| leader(id) == Some(*first)));
            agreed.is_some()
        })
        .await;
        agreed.unwrap()
    }

    pub async fn await_voters(&self, ids: &[u64]) {
        let wanted: Vec<_> = ids.iter().copied().map(NodeId).collect();
        eventually(&format!("the voters are {ids:?}"), || ids.iter().all(|id| self[*id].voters() == wanted)).await;
        // An entry after the change shows that all of it is committed.
        self[ids[0]].forget(Vec::new()).await.unwrap();
    }
}

/// The other two of three frontends.
pub fn all_but(id: u64) -> [u64; 2] {
    [id % 3 + 1, (id + 1) % 3 + 1]
}
