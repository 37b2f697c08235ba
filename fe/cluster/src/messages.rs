//! The calls that membership needs.

use serde::{Deserialize, Serialize};
use staffa_catalog::nodes::NodeInfo;
use staffa_common::ids::NodeId;
use staffa_rpc::Call;

use crate::Role;

/// Asks any node what it knows of the cluster.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inquire {
    /// A frontend gives its own address, for the other node to pass on.
    pub frontend: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Whereabouts {
    pub cluster: u128,
    pub recoveries: u64,
    pub address: String,
    pub is_leader: bool,
    /// The version of the catalog that a frontend has applied.
    pub catalog_version: u64,
    /// Where frontends may be. They are only tried, since hearsay can be out of date.
    pub leads: Vec<String>,
}

impl Call for Inquire {
    const NAME: &'static str = "cluster.inquire";
    type Reply = Whereabouts;
}

/// Tells the leader that a node wants to join, or where a member is now.
#[derive(Serialize, Deserialize)]
pub(crate) struct Announce {
    pub role: Role,
    pub was_admitted: bool,
    pub info: NodeInfo,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Verdict {
    Admitted {
        frontends: Vec<(NodeId, String)>,
    },
    /// For good, so that the node need not try again.
    Refused(String),
}

impl Call for Announce {
    const NAME: &'static str = "cluster.announce";
    type Reply = Verdict;
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub recoveries: u64,
    pub frontends: Vec<(NodeId, String)>,
}

impl Call for Heartbeat {
    const NAME: &'static str = "cluster.heartbeat";
    /// The most recoveries that the member has heard of.
    type Reply = u64;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AskHttpAddress;

impl Call for AskHttpAddress {
    const NAME: &'static str = "cluster.ask_http_address";
    type Reply = String;
}
