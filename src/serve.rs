//! Runs a node until it is told to stop.

use std::io::IsTerminal;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use staffa_common::time_zone::TimeZone;
use staffa_common::{Error, Result};
use staffa_server::{Node, NodeOptions, STACK_BYTES};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

#[derive(Args)]
pub struct ServeArguments {
    /// The folder that holds the catalog and the data
    #[arg(long, env = "STAFFA_DATA_DIR", default_value = "staffa-data")]
    data_dir: PathBuf,
    /// 0 picks a free port
    #[arg(long, env = "STAFFA_MYSQL_PORT", default_value_t = 9030)]
    mysql_port: u16,
    /// 0 picks a free port
    #[arg(long, env = "STAFFA_HTTP_PORT", default_value_t = 8030)]
    http_port: u16,
    /// The address to listen on. Any but loopback needs a root password
    #[arg(long, env = "STAFFA_LISTEN", default_value = "127.0.0.1")]
    listen: IpAddr,
    /// Host names that HTTP requests may use, besides localhost and IP addresses
    #[arg(long, env = "STAFFA_ALLOWED_HOSTS", value_delimiter = ',')]
    allowed_hosts: Vec<String>,
    /// A file whose first line becomes root's password
    #[arg(long, env = "STAFFA_ROOT_PASSWORD_FILE")]
    root_password_file: Option<PathBuf>,
    /// Sets the time zone, as an offset or a name. It is stored, and is UTC until set
    #[arg(long, env = "STAFFA_TIME_ZONE", allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// The memory to plan on, in megabytes [default: 80% of the machine's]
    #[arg(long, env = "STAFFA_MEMORY_LIMIT_MB", value_parser = clap::value_parser!(u32).range(64..))]
    memory_limit_mb: Option<u32>,
    /// error, warn, info or debug. The log goes to standard error
    #[arg(long, env = "STAFFA_LOG_LEVEL", default_value_t = Level::WARN)]
    log_level: Level,
    /// Reserved: no statement reads or writes files on the server
    #[arg(long, env = "STAFFA_FILES_DIR")]
    files_dir: Option<PathBuf>,
    /// Reserved: no other node can join, so nothing listens on it
    #[arg(long, env = "STAFFA_RPC_PORT")]
    rpc_port: Option<u16>,
}

#[derive(Clone, Copy)]
pub struct Addresses {
    pub mysql: SocketAddr,
    pub http: SocketAddr,
}

impl ServeArguments {
    pub fn root_password(&self) -> Result<Option<String>> {
        let read =
            |path: &PathBuf| std::fs::read_to_string(path).map_err(|error| Error::from(error).at(path.display()));
        Ok(self
            .root_password_file
            .as_ref()
            .map(read)
            .transpose()?
            .map(|text| text.lines().next().unwrap_or_default().to_owned()))
    }
}

/// Calls `when_ready` on a thread of its own once the node serves. If that gives false, the node stops.
pub fn run(
    arguments: ServeArguments,
    when_ready: impl FnOnce(Addresses) -> Result<bool> + Send + 'static,
) -> Result<()> {
    let log = tracing_subscriber::fmt().with_max_level(arguments.log_level).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    if arguments.files_dir.is_some() {
        tracing::warn!("--files-dir has no effect: no statement reads or writes files on the server");
    }
    if arguments.rpc_port.is_some() {
        tracing::warn!("--rpc-port has no effect: no other node can join");
    }
    let options = NodeOptions {
        root_password: arguments.root_password()?,
        data_dir: arguments.data_dir,
        listen: arguments.listen,
        mysql_port: arguments.mysql_port,
        http_port: arguments.http_port,
        allowed_hosts: arguments.allowed_hosts,
        time_zone: arguments.time_zone,
        memory_limit: arguments.memory_limit_mb.map(|megabytes| u64::from(megabytes) << 20),
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let node = Node::start(options).await?;
        let addresses = Addresses { mysql: node.mysql_address, http: node.http_address };
        println!("Staffa is ready: mysql {}, http {}, time zone {}", addresses.mysql, addresses.http, node.time_zone());
        let work = async {
            if tokio::task::spawn_blocking(move || when_ready(addresses)).await.map_err(Error::internal)?? {
                std::future::pending::<()>().await;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        node.stop().await;
        outcome
    });
    runtime.shutdown_background();
    outcome
}
