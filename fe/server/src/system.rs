//! The statements that look at the members of the cluster, and those that change them.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use futures::future::join_all;
use imbl::OrdMap;
use staffa_catalog::CatalogState;
use staffa_catalog::nodes::{NodeChange, NodeInfo};
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::{ShowSubject, SystemAction};
use staffa_schema::{Disks, Survey};
use staffa_txn::Loss;

use crate::frontend::Frontend;

/// A backend that takes longer is listed without its disks.
const DISKS_PATIENCE: Duration = Duration::from_secs(1);

pub async fn survey(frontend: &Frontend, state: &CatalogState, subject: &ShowSubject) -> Survey {
    let Frontend { catalog, member, writer, .. } = frontend;
    match subject {
        ShowSubject::Frontends => {
            let versions = state.frontends.keys().map(async |&node| (node, member.catalog_version_of(node).await));
            let catalog_versions = join_all(versions).await.into_iter().collect();
            let (leader, voters) = (*catalog.leader().borrow(), catalog.voters());
            let (cluster_id, here) = (member.cluster_id(), member.node());
            Survey { cluster_id, here, leader, voters, catalog_versions, ..Survey::default() }
        }
        ShowSubject::Backends => {
            let disks = state.backends.keys().filter(|node| state.is_live_backend(**node)).map(async |&node| {
                let disks = tokio::time::timeout(DISKS_PATIENCE, writer.disks(node)).await.ok()?.ok()?;
                let used_bytes = disks.iter().map(|disk| disk.bytes).sum();
                let failed_paths = disks.into_iter().filter(|disk| !disk.is_working).map(|disk| disk.path).collect();
                Some((node, Disks { used_bytes, failed_paths }))
            });
            Survey { disks: join_all(disks).await.into_iter().flatten().collect(), ..Survey::default() }
        }
        _ => Survey::default(),
    }
}

/// Gives what was lost, if the statement is one that may lose data.
pub async fn alter(frontend: &Frontend, action: SystemAction, names: &[String]) -> Result<Option<RecordBatch>> {
    let Frontend { catalog, writer, .. } = frontend;
    let state = catalog.snapshot().await?;
    let nodes = find_nodes(&state, action, names)?;
    let live: Vec<_> = state.backends.keys().copied().filter(|node| state.is_live_backend(*node)).collect();
    // It would pin the files that a recovery releases.
    drop(state);
    let mut report = None;
    match action {
        SystemAction::AddBackend | SystemAction::AddFrontend => {}
        SystemAction::Decommission | SystemAction::CancelDecommission => {
            catalog.change_nodes(NodeChange::SetDecommissioning(nodes, action == SystemAction::Decommission)).await?;
        }
        SystemAction::DropFrontend => {
            for node in nodes {
                catalog.remove_frontend(node).await?;
            }
        }
        SystemAction::DropBackend { force } => {
            if !live.is_empty() && live.iter().all(|node| nodes.contains(node)) {
                return Err(Error::invalid("no live backend would be left; add one first"));
            }
            if force {
                report = Some(loss_report(&writer.recover(&nodes).await?)?);
            }
            for node in nodes {
                catalog.change_nodes(NodeChange::RemoveBackend(node)).await.map_err(|error| match error.kind {
                    ErrorKind::Invalid => {
                        Error::invalid(format!("{error}; decommission it, or give FORCE if it is lost"))
                    }
                    _ => error,
                })?;
            }
        }
        SystemAction::Recover => report = Some(loss_report(&writer.recover(&[]).await?)?),
    }
    Ok(report)
}

fn find_nodes(state: &CatalogState, action: SystemAction, names: &[String]) -> Result<Vec<NodeId>> {
    let (members, kind, command) = match action {
        SystemAction::AddFrontend | SystemAction::DropFrontend => (&state.frontends, "frontend", "fe"),
        _ => (&state.backends, "backend", "be"),
    };
    let unknown = |name: &String| match action {
        SystemAction::AddBackend | SystemAction::AddFrontend => Error::invalid(format!(
            "'{name}' has not joined; a {kind} adds itself when it is started with `staffa {command} --join HOST:RPC`"
        )),
        _ => Error::invalid(format!("no {kind} has the id or address '{name}'; see SHOW {}S", kind.to_uppercase())),
    };
    names.iter().map(|name| find_node(members, name)?.ok_or_else(|| unknown(name))).collect()
}

fn find_node(members: &OrdMap<NodeId, NodeInfo>, name: &str) -> Result<Option<NodeId>> {
    let is_named =
        |node: &NodeId, info: &NodeInfo| node.to_string() == name || !info.is_displaced && info.address == name;
    let mut named = members.iter().filter(|(node, info)| is_named(node, info)).map(|(node, _)| *node);
    match (named.next(), named.next()) {
        (Some(first), Some(second)) => {
            Err(Error::invalid(format!("nodes {first} and {second} were both at '{name}'; name one by its id")))
        }
        (found, _) => Ok(found),
    }
}

fn loss_report(losses: &[Loss]) -> Result<RecordBatch> {
    let texts = |of: fn(&Loss) -> &str| Arc::new(StringViewArray::from_iter_values(losses.iter().map(of))) as ArrayRef;
    let numbers = |of: fn(&Loss) -> i64| Arc::new(Int64Array::from_iter_values(losses.iter().map(of))) as ArrayRef;
    Ok(RecordBatch::try_from_iter([
        ("Table", texts(|loss| &loss.table)),
        ("Partition", texts(|loss| &loss.partition)),
        ("Bucket", numbers(|loss| loss.bucket as i64)),
        ("LostRows", numbers(|loss| loss.rows as i64)),
    ])?)
}
