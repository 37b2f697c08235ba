//! One process: a frontend, a backend, or both.

use std::sync::Arc;
use std::time::Duration;

use staffa_catalog::{Catalog, CatalogOptions, Origin};
use staffa_cluster::{Identity, Member, find_cluster};
use staffa_common::background::{STACK_BYTES, lower_priority};
use staffa_common::clock::SystemClock;
use staffa_common::ids::NodeId;
use staffa_common::time_zone::TimeZone;
use staffa_common::{Error, ErrorKind, Result};
use staffa_exec::{Fragments, MemoryBudget};
use staffa_http::{Role as HttpRole, Services, Site};
use staffa_rpc::Network;
use staffa_schema::Variables;
use staffa_sql::Engine;
use staffa_storage::Storage;
use staffa_txn::{Writer, WriterOptions};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::folder::Folders;
use crate::frontend::Frontend;
use crate::ports::Ports;
use crate::session::Sessions;
use crate::{Addresses, NodeOptions, settings};

/// Shares of the memory limit. The rest is for loads, compaction and connections.
const CACHE_PERCENT: u64 = 40;
const QUERY_PERCENT: u64 = 45;
/// A running query holds a thread for each of its programs, so the limit is far above any number of cores.
const MAX_QUERY_THREADS: usize = 16_384;
/// How long a restarted member waits for a leader before it says where it is, which its peers may need to know.
const RESUME_PATIENCE: Duration = Duration::from_secs(1);
const PAUSE_BEFORE_RETRY: Duration = Duration::from_millis(200);
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub struct Node {
    pub addresses: Addresses,
    options: NodeOptions,
    network: Arc<Network>,
    member: Arc<Member>,
    frontend: Option<Arc<Frontend>>,
    /// Was a member before this start, and may need others to be up.
    is_rejoining: bool,
    /// The leader has taken it in, and its flags are stored.
    is_settled: watch::Sender<bool>,
    listeners: JoinSet<()>,
    queries: QueryRuntime,
    /// Keeps other processes out of them.
    _folders: Folders,
}

/// Does not wait for running queries when it is dropped, which an async caller could not do.
struct QueryRuntime(Option<Runtime>);

impl Drop for QueryRuntime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Node {
    /// Returns once the ports are open. A new node first waits for a member to name the cluster.
    pub async fn start(options: NodeOptions) -> Result<Self> {
        options.check()?;
        let folders = Folders::claim(&options.data_dir, &options.disks, options.role.is_frontend())?;
        let identity_file = folders.identity(&options)?;
        let network = Network::new(identity_file.get().node, identity_file.get().cluster, options.security.clone());
        let cluster = find_cluster(&network, &identity_file, &options.join).await?;
        let identity = identity_file.get();
        let catalog = match options.role.is_frontend() {
            true => Some(open_catalog(&folders, &network, &identity, cluster, &options).await?),
            false => None,
        };
        let ports = Ports::bind(&options).await?;
        let (addresses, info) = ports.describe(&options)?;

        let memory = options.memory_limit.unwrap_or_else(|| machine_memory() / 5 * 4);
        let budget = MemoryBudget::for_node((memory / 100 * QUERY_PERCENT) as usize, folders.temporary());
        let queries = tokio::runtime::Builder::new_multi_thread()
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .on_thread_start(lower_priority)
            .max_blocking_threads(MAX_QUERY_THREADS)
            .enable_all()
            .build()?;
        let (handle, queries) = (queries.handle().clone(), QueryRuntime(Some(queries)));
        let open_storage =
            || Storage::open(folders.fs.clone(), &folders.storage(), identity.node, memory / 100 * CACHE_PERCENT);
        let storage = options.role.is_backend().then(open_storage).transpose()?;
        if let Some(storage) = &storage {
            staffa_backend::serve(&network, storage.clone(), options.scrub_period);
            staffa_lookup::serve(&network, storage.clone());
            Fragments::serve(&network, storage.clone(), budget.clone(), handle.clone());
        }
        let (role, seeds, advertised) = (options.role, options.join.clone(), info.address.clone());
        let member = Member::new(network.clone(), catalog.clone(), identity_file, role, info, seeds);
        let frontend = catalog.map(|catalog| {
            let NodeOptions { repair_after, move_bytes_per_second, .. } = options;
            let writing = WriterOptions { repair_after, move_bytes_per_second, ..WriterOptions::within(memory) };
            let writer = Writer::start(catalog.clone(), network.clone(), writing);
            let engine = Engine::new(network.clone(), storage, writer.clone(), budget, &folders.temporary(), handle)?;
            Ok::<_, Error>(Frontend::new(
                catalog,
                member.clone(),
                writer,
                engine,
                folders.temporary(),
                options.is_exposed(),
            ))
        });
        let frontend = frontend.transpose()?;
        // The identity may not list a frontend that joined just before this one stopped.
        let is_rejoining = identity.is_admitted && options.rpc_port.is_some();
        let mut node = Self {
            addresses,
            options,
            network,
            member,
            frontend,
            is_rejoining,
            is_settled: watch::Sender::new(false),
            listeners: JoinSet::new(),
            queries,
            _folders: folders,
        };
        node.listen(ports, advertised);
        Ok(node)
    }

    fn listen(&mut self, Ports { mysql, http, rpc }: Ports, advertised: String) {
        if let Some(rpc) = rpc {
            self.network.serve(rpc, advertised);
        }
        let role = match self.frontend.as_ref().zip(mysql) {
            Some((frontend, mysql)) => {
                let sessions = Arc::new(Sessions(frontend.clone()));
                self.listeners.spawn(staffa_mysql::serve(mysql, sessions.clone()));
                self.listeners.spawn(frontend.streams.clone().supervise());
                HttpRole::Frontend(Services { sessions, ingest: frontend.streams.ingest.clone() })
            }
            None => {
                let member = self.member.clone();
                HttpRole::Backend(Arc::new(move || {
                    let member = member.clone();
                    Box::pin(async move { member.frontend_http_address().await })
                }))
            }
        };
        let (member, is_settled) = (self.member.clone(), self.is_settled.subscribe());
        let starting = || Error::new(ErrorKind::Unavailable, "this node is starting");
        let health = Arc::new(move || member.health().and(is_settled.borrow().then_some(()).ok_or_else(starting)));
        let allowed_hosts = self.options.allowed_hosts.iter().cloned().chain(self.options.host()).collect();
        self.listeners.spawn(staffa_http::serve(http, Site { allowed_hosts, health }, role));
    }

    /// Takes the node's place in the cluster and keeps it. Ends only if the node must stop, and gives the reason.
    pub async fn run(&self) -> Error {
        tokio::select! {
            reason = self.member.run(self.options.rpc_port != Some(0)) => reason,
            Err(reason) = self.settle() => reason,
        }
    }

    async fn settle(&self) -> Result<()> {
        self.member.await_health().await;
        if let Some(frontend) = &self.frontend {
            while let Err(error) = settings::apply(&frontend.catalog, &self.options).await {
                if !matches!(error.kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) {
                    return Err(error);
                }
                tokio::time::sleep(PAUSE_BEFORE_RETRY).await;
            }
            settings::check_password(&frontend.catalog.current(), &self.options)?;
            frontend.takes_logins.send_replace(true);
        }
        self.is_settled.send_replace(true);
        Ok(())
    }

    /// Resolves when the node takes requests, or when a restarted member only lacks its peers.
    pub async fn await_ready(&self) {
        let mut is_settled = self.is_settled.subscribe();
        tokio::select! {
            _ = is_settled.wait_for(|is_settled| *is_settled) => return,
            () = tokio::time::sleep(RESUME_PATIENCE), if self.is_rejoining => {}
        }
        let is_guarded = |frontend: &&Arc<Frontend>| {
            !(frontend.is_exposed && settings::has_empty_password(&frontend.catalog.current()))
        };
        if let Some(frontend) = self.frontend.as_ref().filter(is_guarded) {
            frontend.takes_logins.send_replace(true);
        }
    }

    pub fn id(&self) -> NodeId {
        self.network.node()
    }

    /// Only a frontend knows it.
    pub fn time_zone(&self) -> Option<TimeZone> {
        self.frontend.as_ref().map(|frontend| Variables::new(&frontend.catalog.current()).time_zone())
    }

    /// Every acknowledged write is durable already, so this only stops work in an orderly way.
    pub async fn stop(mut self) {
        self.listeners.shutdown().await;
        if let Some(frontend) = &self.frontend {
            // Its jobs may be waiting for peers that are gone.
            _ = tokio::time::timeout(STOP_PATIENCE, frontend.writer.shutdown()).await;
            frontend.catalog.shutdown().await;
        }
        self.network.shutdown();
        // Last, so that no write can take a query that was cut short for a whole one and commit it.
        drop(self.queries);
    }
}

async fn open_catalog(
    folders: &Folders,
    network: &Arc<Network>,
    identity: &Identity,
    cluster: u128,
    options: &NodeOptions,
) -> Result<Arc<Catalog>> {
    let origin = match identity {
        Identity { is_admitted: true, .. } => Origin::Resume,
        Identity { is_founder: true, .. } => Origin::Found,
        _ => Origin::Join,
    };
    let (fs, dir, clock) = (folders.fs.clone(), folders.catalog(), Arc::new(SystemClock));
    let catalog = Catalog::open(fs, &dir, clock, network.clone(), cluster, origin, CatalogOptions::default()).await?;
    let state = catalog.current();
    if options.rpc_port.is_none() && state.nodes().any(|(node, _)| *node != identity.node) {
        return Err(Error::invalid("this server has other nodes in its cluster, so it needs --rpc-port"));
    }
    // The only voter knows the password already, so it can refuse before any port opens.
    if catalog.voters() == [identity.node] {
        settings::check_password(&state, options)?;
    }
    Ok(catalog)
}

fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
