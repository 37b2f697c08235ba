//! What a node is started with, and the combinations that are refused before anything is opened.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use staffa_catalog::nodes::split_port;
use staffa_cluster::{Role, is_loopback};
use staffa_common::time_zone::TimeZone;
use staffa_common::{Error, Result};
use staffa_rpc::Security;

pub struct NodeOptions {
    pub role: Role,
    pub data_dir: PathBuf,
    /// A backend's further folders for data.
    pub disks: Vec<PathBuf>,
    pub listen: IpAddr,
    /// `host` or `host:port`, where other nodes reach this one.
    pub advertise: Option<String>,
    /// A frontend has one.
    pub mysql_port: Option<u16>,
    pub http_port: u16,
    /// Without one, the node is alone.
    pub rpc_port: Option<u16>,
    pub join: Vec<String>,
    pub zone: String,
    pub security: Security,
    pub allowed_hosts: Vec<String>,
    /// Becomes root's password, in place of any that is stored.
    pub root_password: Option<String>,
    /// Becomes the cluster's time zone, in place of any that is stored.
    pub time_zone: Option<TimeZone>,
    /// In bytes. `None` is 80% of what the machine or container has.
    pub memory_limit: Option<u64>,
    pub repair_after: Duration,
    pub move_bytes_per_second: u64,
    pub scrub_period: Duration,
}

impl NodeOptions {
    /// Where others reach this node. `None` if it listens on every address and none was named.
    pub(crate) fn host(&self) -> Option<String> {
        match (&self.advertise, self.listen) {
            (Some(address), _) => Some(split_port(address).0.to_owned()),
            (None, listen) if listen.is_unspecified() => None,
            (None, IpAddr::V4(listen)) => Some(listen.to_string()),
            (None, IpAddr::V6(listen)) => Some(format!("[{listen}]")),
        }
    }

    pub(crate) fn advertised_port(&self) -> Option<u16> {
        split_port(self.advertise.as_ref()?).1
    }

    /// Whether other machines can reach the node's ports.
    pub(crate) fn is_exposed(&self) -> bool {
        !self.listen.is_loopback() || self.host().is_some_and(|host| !is_loopback(&host))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |message: String| Err(Error::invalid(message));
        if let Some(address) = self.advertise.as_ref().filter(|address| !is_reachable(address)) {
            return refuse(format!("--advertise '{address}' is not a HOST or HOST:PORT that others can reach"));
        }
        let is_seed = |address: &str| is_reachable(address) && split_port(address).1.is_some();
        if let Some(address) = self.join.iter().find(|address| !is_seed(address)) {
            return refuse(format!("--join '{address}' is not the HOST:PORT of a member's --rpc-port"));
        }
        if self.rpc_port.is_none() {
            return if self.join.is_empty() { Ok(()) } else { refuse("--join needs --rpc-port".to_owned()) };
        }
        let listen = self.listen;
        let Some(host) = self.host() else {
            return refuse(format!("other nodes cannot reach this one at {listen}; give its address with --advertise"));
        };
        // A port of its own means that something forwards to this node.
        if self.advertised_port().is_none() && is_loopback(&host) != listen.is_loopback() {
            return refuse(format!("--listen {listen} and --advertise {host} must both be loopback, or neither"));
        }
        if self.is_exposed() && self.security.secret.is_empty() {
            return refuse(format!("a node at {host} needs a cluster secret; give --cluster-secret-file"));
        }
        if self.root_password.is_some() && self.security.secret.is_empty() {
            tracing::warn!(
                "with no --cluster-secret-file, any user of this machine can reach the data through the rpc port"
            );
        }
        Ok(())
    }
}

fn is_reachable(address: &str) -> bool {
    let (host, port) = split_port(address);
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let is_host = match bracketed.unwrap_or(host).parse::<IpAddr>() {
        Ok(ip) => !ip.is_unspecified() && ip.is_ipv6() == bracketed.is_some(),
        Err(_) => is_name,
    };
    is_host && port != Some(0)
}
