//! Calls and handshakes between networks on loopback ports.

mod calls;
mod trust;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staffa_common::ids::NodeId;
use staffa_rpc::{Call, Network, Security};
use tokio::net::TcpListener;

/// Answered with the caller's id and the bytes.
#[derive(Serialize, Deserialize)]
struct Echo(bytes::Bytes);

impl Call for Echo {
    const NAME: &'static str = "echo";
    type Reply = (NodeId, bytes::Bytes);
}

fn hello() -> Echo {
    Echo("hello".into())
}

async fn start(node: u64, cluster: Option<u128>, security: Security) -> Arc<Network> {
    let network = Network::new(NodeId(node), cluster, security);
    network.handle(async |caller, Echo(bytes)| Ok((caller, bytes)));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    network.serve(listener, address);
    network
}

fn address(network: &Network) -> String {
    network.address(network.node()).unwrap()
}

/// Two members of one cluster. Only the first knows the other's address.
async fn pair() -> (Arc<Network>, Arc<Network>) {
    let (first, second) = (start(1, Some(7), Security::default()).await, start(2, Some(7), Security::default()).await);
    first.learn(NodeId(2), address(&second));
    (first, second)
}
