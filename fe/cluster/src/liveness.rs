//! The leader's round: a heartbeat to each member, an entry for those that died or came back, and the removal of
//! frontends that were wiped.

use std::collections::HashSet;
use std::time::Duration;

use staffa_catalog::nodes::NodeChange;
use staffa_catalog::{Catalog, CatalogState};
use staffa_common::Result;
use staffa_common::ids::NodeId;
use tokio::task::JoinSet;

use crate::directory::frontend_addresses;
use crate::member::Member;
use crate::messages::Heartbeat;

pub(crate) const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
/// Failed calls are counted, not seconds, so a leader that stalls does not blame the others.
const MISSES_OF_THE_DEAD: u32 = 3;

/// At most one for each member, so a silent one delays no other.
#[derive(Default)]
struct Heartbeats {
    calls: JoinSet<(NodeId, Option<u64>)>,
    waiting_for: HashSet<NodeId>,
}

impl Member {
    pub(crate) async fn lead(&self, catalog: &Catalog) {
        let mut leader = catalog.leader();
        while leader.wait_for(|leader| *leader == Some(self.network.node())).await.is_ok() {
            self.misses.lock().clear();
            let mut heartbeats = Heartbeats::default();
            while self.is_leader() {
                if let Err(error) = self.run_round(catalog, &mut heartbeats).await {
                    tracing::info!("cannot update the members: {error}");
                }
                tokio::time::sleep(HEARTBEAT_PERIOD).await;
            }
        }
    }

    async fn run_round(&self, catalog: &Catalog, heartbeats: &mut Heartbeats) -> Result<()> {
        // This fails on a leader that has lost its majority, which must not keep the members from searching.
        let state = catalog.snapshot().await?;
        let changes = self.judge(catalog, &state, heartbeats);
        let heartbeat = Heartbeat { recoveries: state.recoveries, frontends: frontend_addresses(&state) };
        for (&node, _) in state.nodes().filter(|(node, _)| heartbeats.waiting_for.insert(**node)) {
            let (network, heartbeat) = (self.network.clone(), heartbeat.clone());
            heartbeats.calls.spawn(async move { (node, network.call(node, heartbeat).await.ok()) });
        }
        if !changes.is_empty() {
            catalog.change_nodes(NodeChange::SetAlive(changes)).await?;
        }
        for (&node, _) in state.frontends.iter().filter(|(_, info)| info.is_displaced) {
            catalog.remove_frontend(node).await?;
            tracing::warn!("frontend {node} was removed, since a new member has its address");
        }
        Ok(())
    }

    /// The members whose heartbeats contradict the catalog, with whether each is alive.
    fn judge(&self, catalog: &Catalog, state: &CatalogState, heartbeats: &mut Heartbeats) -> Vec<(NodeId, bool)> {
        let (mut misses, mut changes) = (self.misses.lock(), Vec::new());
        while let Some(Ok((node, recoveries))) = heartbeats.calls.try_join_next() {
            heartbeats.waiting_for.remove(&node);
            catalog.hear_of_recoveries(recoveries.unwrap_or(0));
            let missed = misses.remove(&node).unwrap_or(0) + 1;
            let Some(info) = state.node(node).filter(|info| !info.is_displaced) else { continue };
            match (info.is_alive, recoveries.is_some()) {
                (true, false) if missed < MISSES_OF_THE_DEAD => drop(misses.insert(node, missed)),
                (true, false) => {
                    tracing::warn!("node {node} at {} does not answer", info.address);
                    changes.push((node, false));
                }
                (false, true) => changes.push((node, true)),
                _ => {}
            }
        }
        changes
    }
}
