//! One frontend and one backend in one process.

use std::fs::{File, TryLockError};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use staffa_catalog::{Catalog, Ddl};
use staffa_common::clock::SystemClock;
use staffa_common::fs::{DiskFileSystem, FileSystem};
use staffa_common::password::PasswordHash;
use staffa_common::session::Parameter;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use staffa_schema::Variables;
use staffa_sql::Engine;
use staffa_storage::Storage;
use staffa_txn::{Writer, WriterOptions};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::session::{Frontend, Sessions};

/// The stack of a thread that parses or plans. The parser bounds the depth of a statement to fit it.
pub const STACK_BYTES: usize = 64 << 20;
/// Shares of the memory limit. The rest is for loads, compaction and connections.
const CACHE_PERCENT: u64 = 40;
const QUERY_PERCENT: u64 = 45;
/// A running query holds a thread for each of its programs, so the limit is far above any number of cores.
const MAX_QUERY_THREADS: usize = 16_384;

pub struct NodeOptions {
    pub data_dir: PathBuf,
    pub listen: IpAddr,
    pub mysql_port: u16,
    pub http_port: u16,
    pub allowed_hosts: Vec<String>,
    /// Becomes root's password, in place of any that is stored.
    pub root_password: Option<String>,
    /// Becomes the cluster's time zone, in place of any that is stored.
    pub time_zone: Option<TimeZone>,
    /// In bytes. `None` is 80% of what the machine or container has.
    pub memory_limit: Option<u64>,
}

pub struct Node {
    pub mysql_address: SocketAddr,
    pub http_address: SocketAddr,
    frontend: Arc<Frontend>,
    listeners: JoinSet<()>,
    queries: QueryRuntime,
    _lock: File,
}

/// Does not wait for running queries when it is dropped, which an async caller could not do.
struct QueryRuntime(Option<Runtime>);

impl Drop for QueryRuntime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Node {
    /// Returns once both ports take requests.
    pub async fn start(options: NodeOptions) -> Result<Self> {
        let (fs, dir): (Arc<dyn FileSystem>, _) = (Arc::new(DiskFileSystem), &options.data_dir);
        let (lock, temporary) =
            claim_folder(&*fs, dir).map_err(|error| error.at(format!("data folder {}", dir.display())))?;
        let memory = options.memory_limit.unwrap_or_else(|| machine_memory() / 5 * 4);
        let catalog = Catalog::open(fs.clone(), &dir.join("catalog"), Arc::new(SystemClock)).await?;
        // Before any port opens, since a port that others can reach needs a password.
        apply_settings(&catalog, &options).await?;
        let (mysql, http) = (
            bind(options.listen, options.mysql_port, "mysql").await?,
            bind(options.listen, options.http_port, "http").await?,
        );
        let storage = Storage::open(fs, &dir.join("storage"), memory / 100 * CACHE_PERCENT)?;
        let writer = Writer::start(catalog.clone(), vec![storage.clone()], WriterOptions::within(memory)).await?;
        storage.review_damage(|| catalog.current().live_files().into_iter().collect()).await?;
        let queries = tokio::runtime::Builder::new_multi_thread()
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .max_blocking_threads(MAX_QUERY_THREADS)
            .enable_time()
            .build()?;
        let handle = queries.handle().clone();
        let queries = QueryRuntime(Some(queries));
        let engine = Engine::new(storage, (memory / 100 * QUERY_PERCENT) as usize, &temporary, handle)?;

        let frontend = Arc::new(Frontend {
            catalog: catalog.clone(),
            writer: writer.clone(),
            engine,
            processes: Arc::default(),
            is_exposed: !options.listen.is_loopback(),
        });
        let sessions = Arc::new(Sessions(frontend.clone()));
        let (mysql_address, http_address) = (mysql.local_addr()?, http.local_addr()?);
        let mut listeners = JoinSet::new();
        listeners.spawn(staffa_mysql::serve(mysql, sessions.clone()));
        let services = staffa_http::Services {
            sessions,
            catalog,
            writer,
            spool_dir: temporary,
            allowed_hosts: options.allowed_hosts,
        };
        listeners.spawn(staffa_http::serve(http, services));
        Ok(Self { mysql_address, http_address, frontend, listeners, queries, _lock: lock })
    }

    pub fn time_zone(&self) -> TimeZone {
        Variables::new(&self.frontend.catalog.current()).time_zone()
    }

    /// Every acknowledged write is durable already, so this only stops work in an orderly way.
    pub async fn stop(mut self) {
        self.listeners.shutdown().await;
        self.frontend.writer.shutdown().await;
        self.frontend.catalog.shutdown().await;
        // Last, so that no write can take a query that was cut short for a whole one and commit it.
        drop(self.queries);
    }
}

/// Locks the data folder, and gives an empty folder in it for temporary files.
fn claim_folder(fs: &dyn FileSystem, dir: &Path) -> Result<(File, PathBuf)> {
    fs.create_dir_all(dir)?;
    let lock = File::options().create(true).write(true).truncate(false).open(dir.join("lock"))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::new(ErrorKind::Unavailable, "it is in use by another server"),
        TryLockError::Error(error) => error.into(),
    })?;
    // The name is ours alone, since the folder that the user gave may hold other things.
    let temporary = dir.join("staffa-temporary");
    if temporary.exists() {
        std::fs::remove_dir_all(&temporary)?;
    }
    fs.create_dir_all(&temporary)?;
    Ok((lock, temporary))
}

async fn bind(address: IpAddr, port: u16, name: &str) -> Result<TcpListener> {
    let describe = |error| {
        Error::from(error)
            .at(format!("cannot listen on {}, see --listen and --{name}-port", SocketAddr::new(address, port)))
    };
    TcpListener::bind((address, port)).await.map_err(describe)
}

async fn apply_settings(catalog: &Catalog, options: &NodeOptions) -> Result<()> {
    if let Some(password) = &options.root_password {
        catalog
            .alter(Ddl::SetPassword { user: "root".to_owned(), password: PasswordHash::of(password.as_bytes()) })
            .await?;
    }
    if !options.listen.is_loopback() && catalog.current().users.values().any(|password| password.matches(b"")) {
        return Err(Error::invalid(format!(
            "listening on {} needs a root password; give --root-password-file",
            options.listen
        )));
    }
    if let Some(zone) = options.time_zone {
        let zone = Parameter { data_type: DataType::STRING, value: Value::text(zone.to_string()) };
        Variables::set_global(catalog, "time_zone", Some(zone)).await?;
    }
    Ok(())
}

fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
