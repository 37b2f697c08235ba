//! The members of the cluster: where each is, and whether the leader can reach it.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};

use crate::placement::PlacementChange;
use crate::state::CatalogState;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeInfo {
    /// `host:port` for calls from other nodes. A lone server that takes none has no port, and may have no host.
    pub address: String,
    pub http_port: u16,
    pub mysql_port: Option<u16>,
    pub zone: String,
    pub version: String,
    pub is_alive: bool,
    pub alive_changed_micros: i64,
    /// It gets no new replica, and leaves once its replicas have moved.
    pub is_decommissioning: bool,
    /// A new member took its address, so it is presumed wiped. It is then also dead and decommissioning.
    pub is_displaced: bool,
}

impl NodeInfo {
    pub fn host_and_port(&self) -> (&str, Option<u16>) {
        split_port(&self.address)
    }
}

/// Splits `host` or `host:port`. An IPv6 host keeps its brackets.
pub fn split_port(address: &str) -> (&str, Option<u16>) {
    let split = address.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    split.unwrap_or((address, None))
}

/// The order of variants is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeChange {
    /// Adds a live member. For one that is there already, the same as `Update`.
    AddBackend(NodeId, NodeInfo),
    AddFrontend(NodeId, NodeInfo),
    /// A member is alive, and says where it is now.
    Update(NodeId, NodeInfo),
    SetAlive(Vec<(NodeId, bool)>),
    SetDecommissioning(Vec<NodeId>, bool),
    /// Also takes it out of every shard. Refused if it holds the only whole copy of one.
    RemoveBackend(NodeId),
    RemoveFrontend(NodeId),
}

impl CatalogState {
    /// Every member. One that is both a frontend and a backend comes twice.
    pub fn nodes(&self) -> impl Iterator<Item = (&NodeId, &NodeInfo)> {
        self.frontends.iter().chain(&self.backends)
    }

    pub fn node(&self, node: NodeId) -> Option<&NodeInfo> {
        self.frontends.get(&node).or_else(|| self.backends.get(&node))
    }

    pub(crate) fn change_nodes(&mut self, change: NodeChange) -> Result<()> {
        match change {
            NodeChange::AddBackend(node, info) => self.add_node(node, info, |state| &mut state.backends),
            NodeChange::AddFrontend(node, info) => self.add_node(node, info, |state| &mut state.frontends),
            NodeChange::Update(node, info) => self.update_node(node, &info),
            NodeChange::SetAlive(nodes) => {
                nodes.into_iter().for_each(|(node, is_alive)| self.set_alive(node, is_alive))
            }
            NodeChange::SetDecommissioning(nodes, is_leaving) => self.set_decommissioning(&nodes, is_leaving)?,
            NodeChange::RemoveBackend(node) => self.remove_backend(node)?,
            NodeChange::RemoveFrontend(node) => drop(self.frontends.remove(&node)),
        }
        Ok(())
    }

    fn add_node(&mut self, node: NodeId, info: NodeInfo, role: fn(&mut Self) -> &mut OrdMap<NodeId, NodeInfo>) {
        if self.node(node).is_none() && info.host_and_port().1.is_some() {
            let at_address = self.nodes().filter(|(_, other)| other.address == info.address);
            for displaced in at_address.map(|(other, _)| *other).collect::<Vec<_>>() {
                self.set_alive(displaced, false);
                self.edit_node(displaced, |other| (other.is_displaced, other.is_decommissioning) = (true, true));
            }
        }
        role(self).entry(node).or_default();
        self.update_node(node, &info);
    }

    fn update_node(&mut self, node: NodeId, info: &NodeInfo) {
        self.set_alive(node, true);
        self.edit_node(node, |known| {
            *known = NodeInfo {
                is_alive: true,
                alive_changed_micros: known.alive_changed_micros,
                is_decommissioning: known.is_decommissioning && !known.is_displaced,
                is_displaced: false,
                ..info.clone()
            }
        });
    }

    fn set_alive(&mut self, node: NodeId, is_alive: bool) {
        let now = self.logged_micros;
        self.edit_node(node, |info| {
            if info.is_alive != is_alive {
                (info.is_alive, info.alive_changed_micros) = (is_alive, now);
            }
        });
    }

    fn edit_node(&mut self, node: NodeId, edit: impl FnMut(&mut NodeInfo)) {
        self.frontends.get_mut(&node).into_iter().chain(self.backends.get_mut(&node)).for_each(edit);
    }

    fn set_decommissioning(&mut self, nodes: &[NodeId], is_leaving: bool) -> Result<()> {
        for node in nodes {
            let info = self.backends.get_mut(node).ok_or_else(|| Error::invalid(format!("{node} is not a backend")))?;
            info.is_decommissioning = is_leaving || info.is_displaced;
        }
        if is_leaving && !self.backends.values().any(|info| info.is_alive && !info.is_decommissioning) {
            return Err(Error::invalid("no live backend would be left to take the data; add one first"));
        }
        Ok(())
    }

    fn remove_backend(&mut self, node: NodeId) -> Result<()> {
        self.change_placement(PlacementChange::Evict(node))?;
        self.backends.remove(&node);
        Ok(())
    }
}
