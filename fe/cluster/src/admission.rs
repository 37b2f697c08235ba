//! The leader's answer to a node that announces itself.

use std::net::IpAddr;

use staffa_catalog::nodes::{NodeChange, NodeInfo, split_port};
use staffa_catalog::{Catalog, CatalogState};
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};

use crate::Role;
use crate::directory::frontend_addresses;
use crate::member::Member;
use crate::messages::{Announce, Inquire, Verdict};

/// Whether `host` or `host:port` means something only on its own machine.
pub fn is_loopback(address: &str) -> bool {
    let host = split_port(address).0.trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

impl Member {
    pub(crate) async fn admit(&self, catalog: &Catalog, node: NodeId, announce: Announce) -> Result<Verdict> {
        let state = catalog.snapshot().await?;
        if let Some(refusal) = membership_refusal(&state, node, &announce).or_else(|| self.mix_refusal(&announce.info))
        {
            return Ok(Verdict::Refused(refusal));
        }
        let Announce { role, was_admitted, info } = announce;
        let known = state.node(node);
        if node != self.network.node() && known.is_none_or(|known| known.address != info.address || known.is_displaced)
        {
            self.call_back(node, &info.address).await?;
        }
        self.misses.lock().remove(&node);
        if known.is_some_and(|known| !is_up_to_date(known, &info)) {
            catalog.change_nodes(NodeChange::Update(node, info.clone())).await?;
        }
        if !was_admitted && role.is_backend() {
            catalog.change_nodes(NodeChange::AddBackend(node, info.clone())).await?;
        }
        if !was_admitted && role.is_frontend() {
            catalog.add_frontend(node, info).await?;
        }
        Ok(Verdict::Admitted { frontends: frontend_addresses(&catalog.current()) })
    }

    fn mix_refusal(&self, info: &NodeInfo) -> Option<String> {
        (is_loopback(&info.address) != is_loopback(&self.info.address)).then(|| {
            format!(
                "this node is at {} and the leader at {}, but other machines cannot reach a loopback address; \
                 give --listen or --advertise to every node or to none",
                info.address, self.info.address
            )
        })
    }

    /// No address is listed before it has been seen to lead to its node.
    async fn call_back(&self, node: NodeId, address: &str) -> Result<()> {
        let problem = match self.network.call_address(address, Inquire { frontend: None }).await {
            Ok((answering, _)) if answering == node => return Ok(()),
            Ok((answering, _)) => format!("node {answering} answers there"),
            Err(error) => Error::from(error).message,
        };
        let message = format!("the leader cannot reach this node at {address}, see --advertise: {problem}");
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

fn membership_refusal(state: &CatalogState, node: NodeId, announce: &Announce) -> Option<String> {
    let role = announce.role;
    let listed = match (state.frontends.contains_key(&node), state.backends.contains_key(&node)) {
        _ if !announce.was_admitted => return None,
        (true, true) => Role::Both,
        (true, false) if role.is_frontend() => return None,
        (true, false) => Role::Frontend,
        (false, true) => Role::Backend,
        (false, false) => {
            return Some(format!(
                "node {node} was removed from the cluster; to join as a new member, start it on an empty data folder"
            ));
        }
    };
    (listed != role).then(|| format!("the cluster lists node {node} in another role; run `{}`", listed.command()))
}

fn is_up_to_date(known: &NodeInfo, info: &NodeInfo) -> bool {
    let NodeInfo { alive_changed_micros, is_decommissioning, .. } = *known;
    *known == NodeInfo { is_alive: true, alive_changed_micros, is_decommissioning, ..info.clone() }
}
