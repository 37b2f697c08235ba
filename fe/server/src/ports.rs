//! A node's listening sockets, and what it tells others of them.

use std::net::SocketAddr;

use staffa_catalog::nodes::NodeInfo;
use staffa_common::{Error, Result};
use tokio::net::TcpListener;

use crate::NodeOptions;

pub struct Ports {
    pub mysql: Option<TcpListener>,
    pub http: TcpListener,
    pub rpc: Option<TcpListener>,
}

/// Each is `host:port`, and can be reached from this machine at least.
#[derive(Clone)]
pub struct Addresses {
    pub mysql: Option<String>,
    pub http: String,
    pub rpc: Option<String>,
}

impl Ports {
    pub async fn bind(options: &NodeOptions) -> Result<Self> {
        let bind = async |port, name: &str| {
            let address = SocketAddr::new(options.listen, port);
            let place = format!("cannot listen on {address}, see --listen and --{name}-port");
            TcpListener::bind(address).await.map_err(|error| Error::from(error).at(place))
        };
        let bind_if_given = async |port, name| match port {
            Some(port) => bind(port, name).await.map(Some),
            None => Ok(None),
        };
        Ok(Self {
            mysql: bind_if_given(options.mysql_port, "mysql").await?,
            http: bind(options.http_port, "http").await?,
            rpc: bind_if_given(options.rpc_port, "rpc").await?,
        })
    }

    pub fn describe(&self, options: &NodeOptions) -> Result<(Addresses, NodeInfo)> {
        let port_of = |listener: &TcpListener| listener.local_addr().map(|address| address.port());
        let (mysql_port, http_port) = (self.mysql.as_ref().map(port_of).transpose()?, port_of(&self.http)?);
        let rpc_port = self.rpc.as_ref().map(port_of).transpose()?;
        let host = options.host();
        let local = |port| match options.listen.is_unspecified() {
            true => format!("{}:{port}", host.as_deref().unwrap_or("127.0.0.1")),
            false => SocketAddr::new(options.listen, port).to_string(),
        };
        let addresses = Addresses { mysql: mysql_port.map(local), http: local(http_port), rpc: rpc_port.map(local) };
        let host = host.unwrap_or_default();
        let info = NodeInfo {
            address: match rpc_port {
                Some(port) => format!("{host}:{}", options.advertised_port().unwrap_or(port)),
                None => host,
            },
            http_port,
            mysql_port,
            zone: options.zone.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..NodeInfo::default()
        };
        Ok((addresses, info))
    }
}
