//! One node's part in the cluster: it answers its peers, and keeps in touch with the leader.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use staffa_catalog::Catalog;
use staffa_catalog::nodes::NodeInfo;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::Network;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::liveness::HEARTBEAT_PERIOD;
use crate::messages::{Announce, AskHttpAddress, Heartbeat, Inquire, Verdict, Whereabouts};
use crate::retry::Retry;
use crate::{IdentityFile, Role, directory};

/// With no heartbeat for this long, a member searches for the leader.
const SILENCE: Duration = HEARTBEAT_PERIOD.saturating_mul(3);
const MOST_VOTERS: usize = 5;
const VOTE_PATIENCE: Duration = Duration::from_secs(5);
const VOTE_CHECK_PERIOD: Duration = Duration::from_millis(20);
const INQUIRERS_KEPT: usize = 16;

pub struct Member {
    pub(crate) network: Arc<Network>,
    /// Only a frontend has one.
    pub(crate) catalog: Option<Arc<Catalog>>,
    pub(crate) identity: IdentityFile,
    pub(crate) role: Role,
    pub(crate) info: NodeInfo,
    /// The addresses given by `--join`.
    pub(crate) seeds: Vec<String>,
    /// On the leader, how many heartbeats in a row each live member has missed.
    pub(crate) misses: Mutex<HashMap<NodeId, u32>>,
    /// The frontends that searched here, latest first.
    inquirers: Mutex<VecDeque<String>>,
    heartbeat: Notify,
    has_served: AtomicBool,
    /// A recovered catalog may use a shard's versions again, so a backend's caches would give wrong rows.
    missed_recovery: Notify,
    health: watch::Sender<Result<()>>,
}

impl Member {
    /// Answers calls from now on. It does nothing else until it is [run](Self::run).
    pub fn new(
        network: Arc<Network>,
        catalog: Option<Arc<Catalog>>,
        identity: IdentityFile,
        role: Role,
        info: NodeInfo,
        seeds: Vec<String>,
    ) -> Arc<Self> {
        identity.get().frontends.into_iter().for_each(|(node, address)| network.learn(node, address));
        let member = Arc::new(Self {
            network,
            catalog,
            identity,
            role,
            info,
            seeds,
            misses: Mutex::default(),
            inquirers: Mutex::default(),
            heartbeat: Notify::new(),
            has_served: AtomicBool::new(false),
            missed_recovery: Notify::new(),
            health: watch::Sender::new(Err(Error::new(ErrorKind::Unavailable, "this node is looking for its cluster"))),
        });
        let (network, this) = (&member.network, member.clone());
        network.handle(move |caller, inquire: Inquire| std::future::ready(this.whereabouts(caller, inquire)));
        let this = member.clone();
        network.handle(move |_, heartbeat: Heartbeat| std::future::ready(this.hear(heartbeat)));
        if let Some(catalog) = member.catalog.clone() {
            let this = member.clone();
            network.handle(move |_, AskHttpAddress| {
                std::future::ready(
                    this.health().map(|()| format!("{}:{}", this.info.host_and_port().0, this.info.http_port)),
                )
            });
            let this = member.clone();
            network.handle(move |node, announce: Announce| {
                let (this, catalog) = (this.clone(), catalog.clone());
                async move { this.admit(&catalog, node, announce).await }
            });
        }
        member
    }

    /// Ends only if this node must stop, and gives the reason.
    pub async fn run(&self, is_address_fixed: bool) -> Error {
        // With no rpc port there is nobody to lose touch with, so an idle server need not wake.
        if self.info.host_and_port().1.is_none()
            && let Some(catalog) = &self.catalog
        {
            return tokio::select! {
                reason = catalog.stopped() => reason,
                Err(reason) = self.get_in_touch() => reason,
            };
        }
        let duties = async {
            let Some(catalog) = &self.catalog else {
                self.missed_recovery.notified().await;
                return Error::invalid("the cluster was recovered from a lost majority, so this backend must restart");
            };
            let work = futures::future::join(directory::follow(catalog, &self.network), self.lead(catalog));
            tokio::select! {
                reason = catalog.stopped() => reason,
                _ = work => catalog.stopped().await,
            }
        };
        tokio::select! {
            biased;
            reason = duties => reason,
            Err(reason) = self.stay_in_touch() => reason,
            // On a port that was picked at random, it is chance that another cluster once had a node there.
            Some(reason) = self.await_former_cluster(), if is_address_fixed => reason,
        }
    }

    /// Says why this node is not a member in touch with a leader, if it is not.
    /// Of the first frontend that takes requests.
    pub async fn frontend_http_address(&self) -> Result<String> {
        for (frontend, _) in self.identity.get().frontends {
            if let Ok(Ok(address)) = timeout(SILENCE, self.network.call(frontend, AskHttpAddress)).await {
                return Ok(address);
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "this backend reaches no frontend"))
    }

    pub fn health(&self) -> Result<()> {
        self.health.borrow().clone()
    }

    pub async fn await_health(&self) {
        drop(self.health.subscribe().wait_for(Result::is_ok).await);
    }

    pub fn node(&self) -> NodeId {
        self.network.node()
    }

    pub fn cluster_id(&self) -> u128 {
        self.identity.get().cluster.expect("a node finds its cluster before it becomes a member")
    }

    /// Asks a frontend for the version of the catalog that it has applied, which needs no majority.
    pub async fn catalog_version_of(&self, frontend: NodeId) -> Result<u64> {
        Ok(self.network.call(frontend, Inquire { frontend: None }).await?.catalog_version)
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.catalog.as_ref().is_some_and(|catalog| *catalog.leader().borrow() == Some(self.network.node()))
    }

    fn is_lone_founder(&self) -> bool {
        self.identity.get().is_founder
            && self.catalog.as_ref().is_some_and(|catalog| catalog.current().frontends.len() <= 1)
    }

    /// Where this node thinks that frontends are.
    pub(crate) fn leads(&self) -> Vec<String> {
        let listed = self.identity.get().frontends.into_iter();
        let listed = listed.flat_map(|(node, address)| self.network.address(node).into_iter().chain([address]));
        listed.chain(self.inquirers.lock().clone()).collect()
    }

    async fn stay_in_touch(&self) -> Result<()> {
        loop {
            self.get_in_touch().await?;
            while timeout(SILENCE, self.heartbeat.notified()).await.is_ok() {}
        }
    }

    async fn get_in_touch(&self) -> Result<()> {
        let mut retry = Retry::new();
        loop {
            let problem = match self.search().await {
                Ok(Verdict::Refused(reason)) => return Err(Error::new(ErrorKind::AccessDenied, reason)),
                Ok(Verdict::Admitted { frontends }) => match self.catch_up().await {
                    Ok(()) => {
                        self.identity
                            .change(|identity| (identity.is_admitted, identity.frontends) = (true, frontends))?;
                        self.has_served.store(true, Relaxed);
                        self.health.send_modify(|health| *health = Ok(()));
                        return Ok(());
                    }
                    Err(problem) => problem,
                },
                Err(problem) => problem,
            };
            if retry.is_overdue() {
                self.health.send_modify(|health| *health = Err(problem.clone()));
            }
            retry.pause(&problem).await;
        }
    }

    async fn catch_up(&self) -> Result<()> {
        let Some(catalog) = &self.catalog else { return Ok(()) };
        catalog.snapshot().await?;
        // Once three new frontends are healthy, their operator takes it that one of them may be lost.
        let lacks_votes = || {
            let (state, voters) = (catalog.current(), catalog.voters());
            let staying = || state.frontends.iter().filter(|(_, info)| !info.is_displaced).map(|(node, _)| node);
            let (frontends, voting) =
                (staying().count().min(MOST_VOTERS), staying().filter(|node| voters.contains(node)));
            // The voters are the greatest odd number of them.
            !self.identity.get().is_admitted && voting.count() + 1 < frontends + frontends % 2
        };
        let deadline = Instant::now() + VOTE_PATIENCE;
        while lacks_votes() && Instant::now() < deadline {
            sleep(VOTE_CHECK_PERIOD).await;
        }
        catalog.snapshot().await.map(drop)
    }

    fn recoveries(&self) -> u64 {
        self.identity.get().recoveries.max(self.catalog.as_ref().map_or(0, |catalog| catalog.current().recoveries))
    }

    /// Takes another node's count of recoveries. Gives false if that node has missed one, and must not be followed.
    pub(crate) fn note_recoveries(&self, heard: u64) -> Result<bool> {
        let known = self.recoveries();
        match &self.catalog {
            // A newcomer's catalog is empty, and has missed nothing.
            Some(catalog) if self.identity.get().is_admitted => catalog.hear_of_recoveries(heard),
            None if heard > known && self.has_served.load(Relaxed) => self.missed_recovery.notify_one(),
            _ => {}
        }
        self.identity.change(|identity| identity.recoveries = identity.recoveries.max(heard))?;
        Ok(heard >= known)
    }

    async fn await_former_cluster(&self) -> Option<Error> {
        let mut claims = self.network.claims();
        let claim = claims.wait_for(Option::is_some).await.ok()?.clone().filter(|_| self.is_lone_founder())?;
        Some(Error::invalid(format!(
            "this node founded a new cluster on an empty data folder, but {claim}; to return to that cluster, \
             empty the folder again and start with --join"
        )))
    }

    fn hear(&self, Heartbeat { recoveries, frontends }: Heartbeat) -> Result<u64> {
        if !self.note_recoveries(recoveries)? {
            return Ok(self.recoveries());
        }
        // A server that was dropped as a frontend still gets a backend's heartbeats, and must learn of it.
        if !self.role.is_frontend() || frontends.iter().any(|(node, _)| *node == self.network.node()) {
            self.heartbeat.notify_one();
        }
        frontends.iter().for_each(|(node, address)| self.network.learn(*node, address));
        self.identity.change(|identity| identity.frontends = frontends)?;
        Ok(recoveries)
    }

    fn whereabouts(&self, caller: NodeId, inquire: Inquire) -> Result<Whereabouts> {
        if let Some(address) = inquire.frontend {
            // Stored now, since this node may move too before a leader tells it.
            self.identity.change(|identity| {
                let listed = identity.frontends.iter_mut().filter(|(node, _)| *node == caller);
                listed.for_each(|(_, known)| known.clone_from(&address));
            })?;
            let mut inquirers = self.inquirers.lock();
            inquirers.retain(|known| *known != address);
            inquirers.push_front(address);
            inquirers.truncate(INQUIRERS_KEPT);
        }
        Ok(Whereabouts {
            cluster: self.cluster_id(),
            recoveries: self.recoveries(),
            address: self.info.address.clone(),
            is_leader: self.is_leader(),
            catalog_version: self.catalog.as_ref().map_or(0, |catalog| catalog.current().version),
            leads: self.leads(),
        })
    }
}
