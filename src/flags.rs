//! The flags of the commands that run a node.

use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, value_parser};
use staffa_common::time_zone::TimeZone;
use staffa_common::{Error, Result};
use staffa_server::{NodeOptions, Role, Security, Tls};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Args)]
pub struct ServeArguments {
    #[command(flatten)]
    client_ports: ClientPorts,
    /// Lets other nodes join. 0 picks a free port
    #[arg(long, env = "STAFFA_RPC_PORT")]
    rpc_port: Option<u16>,
    #[command(flatten)]
    disks: Disks,
    #[command(flatten)]
    node: NodeArguments,
}

#[derive(Args)]
pub struct FrontendArguments {
    #[command(flatten)]
    client_ports: ClientPorts,
    /// For other nodes. 0 picks a free port
    #[arg(long, env = "STAFFA_RPC_PORT", default_value_t = 9010)]
    rpc_port: u16,
    #[command(flatten)]
    node: NodeArguments,
}

#[derive(Args)]
pub struct BackendArguments {
    /// 0 picks a free port
    #[arg(long, env = "STAFFA_HTTP_PORT", default_value_t = 8040)]
    http_port: u16,
    /// For other nodes. 0 picks a free port
    #[arg(long, env = "STAFFA_RPC_PORT", default_value_t = 9050)]
    rpc_port: u16,
    #[command(flatten)]
    disks: Disks,
    #[command(flatten)]
    node: NodeArguments,
}

#[derive(Args)]
struct ClientPorts {
    /// 0 picks a free port
    #[arg(long, env = "STAFFA_MYSQL_PORT", default_value_t = 9030)]
    mysql_port: u16,
    /// 0 picks a free port
    #[arg(long, env = "STAFFA_HTTP_PORT", default_value_t = 8030)]
    http_port: u16,
}

#[derive(Args)]
struct Disks {
    /// A further folder for data, on a disk of its own. May repeat
    #[arg(long, env = "STAFFA_DISK", value_name = "DIR", value_delimiter = ',')]
    disk: Vec<PathBuf>,
}

/// Every kind of node takes all of these, so that one line of flags can serve a whole cluster.
#[derive(Args)]
struct NodeArguments {
    /// The folder that holds the node's identity, and its catalog or data
    #[arg(long, env = "STAFFA_DATA_DIR", default_value = "staffa-data")]
    data_dir: PathBuf,
    /// The rpc port of any member of the cluster. May repeat. A new frontend without it founds a cluster
    #[arg(long, env = "STAFFA_JOIN", value_name = "HOST:PORT", value_delimiter = ',')]
    join: Vec<String>,
    /// The site or rack. A shard's replicas are spread over zones
    #[arg(long, env = "STAFFA_ZONE")]
    zone: Option<String>,
    /// The address to listen on. Any but loopback needs a root password, and in a cluster a secret
    #[arg(long, env = "STAFFA_LISTEN", default_value = "127.0.0.1")]
    listen: IpAddr,
    /// Where other nodes reach this one [default: --listen and --rpc-port]
    #[arg(long, env = "STAFFA_ADVERTISE", value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// Host names that HTTP requests may use, besides localhost, the advertised one and IP addresses
    #[arg(long, env = "STAFFA_ALLOWED_HOSTS", value_delimiter = ',')]
    allowed_hosts: Vec<String>,
    /// A file whose first line a frontend makes root's password
    #[arg(long, env = "STAFFA_ROOT_PASSWORD_FILE")]
    root_password_file: Option<PathBuf>,
    /// A file with the secret that nodes prove to each other
    #[arg(long, env = "STAFFA_CLUSTER_SECRET_FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// This node's certificate, in PEM, for TLS between nodes. It must name the advertised host
    #[arg(long, env = "STAFFA_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "STAFFA_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// The authority that signs every node's certificate, in PEM
    #[arg(long, env = "STAFFA_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// The time zone that a frontend gives the cluster, as an offset or a name. It is stored, and is UTC until set
    #[arg(long, env = "STAFFA_TIME_ZONE", allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// The memory to plan on, in megabytes [default: 80% of the machine's]
    #[arg(long, env = "STAFFA_MEMORY_LIMIT_MB", value_parser = value_parser!(u32).range(64..))]
    memory_limit_mb: Option<u32>,
    /// How long the leading frontend waits for a dead backend before it rebuilds its replicas elsewhere
    #[arg(long, env = "STAFFA_REPAIR_AFTER_SECONDS", default_value_t = 300)]
    repair_after_seconds: u32,
    /// How fast the leading frontend moves replicas between backends
    #[arg(long, env = "STAFFA_MOVE_MB_PER_SECOND", default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    move_mb_per_second: u32,
    /// How long a backend takes to read and check all its files once
    #[arg(long, env = "STAFFA_SCRUB_HOURS", default_value = "168", value_parser = parse_hours)]
    scrub_hours: Duration,
    /// error, warn, info or debug. The log goes to standard error
    #[arg(long, env = "STAFFA_LOG_LEVEL", default_value_t = Level::WARN)]
    log_level: Level,
    /// Reserved: no statement reads or writes files on the server
    #[arg(long, env = "STAFFA_FILES_DIR")]
    files_dir: Option<PathBuf>,
}

impl ServeArguments {
    pub fn options(self) -> Result<NodeOptions> {
        let ClientPorts { mysql_port, http_port } = self.client_ports;
        self.node.options(Role::Both, Some(mysql_port), http_port, self.rpc_port, self.disks.disk)
    }
}

impl FrontendArguments {
    pub fn options(self) -> Result<NodeOptions> {
        let ClientPorts { mysql_port, http_port } = self.client_ports;
        self.node.options(Role::Frontend, Some(mysql_port), http_port, Some(self.rpc_port), Vec::new())
    }
}

impl BackendArguments {
    pub fn options(self) -> Result<NodeOptions> {
        self.node.options(Role::Backend, None, self.http_port, Some(self.rpc_port), self.disks.disk)
    }
}

impl NodeArguments {
    /// Also starts the log.
    fn options(
        self,
        role: Role,
        mysql_port: Option<u16>,
        http_port: u16,
        rpc_port: Option<u16>,
        disks: Vec<PathBuf>,
    ) -> Result<NodeOptions> {
        let log = tracing_subscriber::fmt().with_max_level(self.log_level).with_writer(std::io::stderr);
        // openraft logs each failed message, and the catalog says itself what follows from them.
        let raft_level = if self.log_level >= Level::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
        let targets = Targets::new().with_default(self.log_level).with_target("openraft", raft_level);
        log.with_ansi(std::io::stderr().is_terminal()).finish().with(targets).init();
        if self.files_dir.is_some() {
            tracing::warn!("--files-dir has no effect: no statement reads or writes files on the server");
        }
        let first_line = |path| {
            let text = String::from_utf8(read(path)?).map_err(|error| Error::invalid(error).at(path.display()))?;
            Ok::<_, Error>(text.lines().next().unwrap_or_default().to_owned())
        };
        Ok(NodeOptions {
            role,
            security: self.security()?,
            root_password: self.root_password_file.as_deref().map(first_line).transpose()?,
            data_dir: self.data_dir,
            disks,
            listen: self.listen,
            advertise: self.advertise,
            mysql_port,
            http_port,
            rpc_port,
            join: self.join,
            zone: self.zone.unwrap_or_default(),
            allowed_hosts: self.allowed_hosts,
            time_zone: self.time_zone,
            memory_limit: self.memory_limit_mb.map(|megabytes| u64::from(megabytes) << 20),
            repair_after: Duration::from_secs(self.repair_after_seconds.into()),
            move_bytes_per_second: u64::from(self.move_mb_per_second) << 20,
            scrub_period: self.scrub_hours,
        })
    }

    fn security(&self) -> Result<Security> {
        let tls = match (&self.tls_cert, &self.tls_key, &self.tls_ca) {
            (Some(certificate), Some(key), Some(authority)) => Some(Tls::load(certificate, key, authority)?),
            (None, None, None) => None,
            _ => return Err(Error::invalid("TLS needs all of --tls-cert, --tls-key and --tls-ca")),
        };
        let Some(path) = &self.cluster_secret_file else { return Ok(Security { secret: Vec::new(), tls }) };
        match read(path)?.trim_ascii() {
            [] => Err(Error::invalid(format!("the cluster secret in {} is empty", path.display()))),
            secret => Ok(Security { secret: secret.to_vec(), tls }),
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::from(error).at(path.display()))
}

fn parse_hours(text: &str) -> Result<Duration, &'static str> {
    let hours = text.parse::<f64>().ok().filter(|hours| (0.0001..=100_000.0).contains(hours));
    Ok(Duration::from_secs_f64(hours.ok_or("it must be a number from 0.0001 to 100000")? * 3600.0))
}
