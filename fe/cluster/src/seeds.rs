//! The first contact with the addresses given by `--join`, which tells a new node its cluster.

use std::sync::Arc;

use futures::future::select_ok;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::{CallError, Network};

use crate::IdentityFile;
use crate::messages::{Inquire, Whereabouts};
use crate::retry::Retry;

/// A new node waits here until one of `seeds` is up. It gives up only if one refuses it and none takes it.
pub async fn find_cluster(network: &Arc<Network>, file: &IdentityFile, seeds: &[String]) -> Result<u128> {
    let identity = file.get();
    if let Some(cluster) = identity.cluster {
        // A lone founder leads itself, and so would never notice that `--join` names another cluster.
        if identity.is_founder && identity.frontends.len() <= 1 && !seeds.is_empty() {
            let refusal = ask_all(network, seeds).await.err().filter(is_refusal);
            refusal
                .map_or(Ok(()), |error| Err(error.at("cannot join, since this node founded a cluster of its own")))?;
        }
        return Ok(cluster);
    }
    let mut retry = Retry::new();
    loop {
        match ask_all(network, seeds).await {
            Ok(cluster) => {
                file.change(|identity| identity.cluster = Some(cluster))?;
                network.set_cluster(cluster);
                return Ok(cluster);
            }
            Err(error) if is_refusal(&error) => return Err(error.at("cannot join")),
            Err(error) => retry.pause(&error.at("waiting to join")).await,
        }
    }
}

/// The first answer, or else a refusal if there was one.
async fn ask_all(network: &Arc<Network>, seeds: &[String]) -> Result<u128> {
    let refusal = std::sync::OnceLock::new();
    let ask = async |seed: &String| {
        let answer = inquire(network, seed, None).await;
        answer.inspect_err(|error| _ = is_refusal(error).then(|| refusal.set(error.clone())))
    };
    let outcome = select_ok(seeds.iter().map(|seed| Box::pin(ask(seed)))).await;
    outcome.map(|((_, answer), _)| answer.cluster).map_err(|error| refusal.get().cloned().unwrap_or(error))
}

pub(crate) async fn inquire(
    network: &Arc<Network>,
    address: &str,
    frontend: Option<String>,
) -> Result<(NodeId, Whereabouts)> {
    network.call_address(address, Inquire { frontend }).await.map_err(|error| match error {
        CallError::NotSent(error) => error,
        other => other.into(),
    })
}

/// The two nodes differ in their secret, TLS, cluster or version.
pub(crate) fn is_refusal(error: &Error) -> bool {
    error.kind == ErrorKind::AccessDenied
}
