//! `SHOW FRONTENDS` and `SHOW BACKENDS`.

use std::collections::BTreeMap;

use staffa_catalog::nodes::NodeInfo;
use staffa_common::Result;
use staffa_common::ids::NodeId;
use staffa_common::types::MICROS_PER_SECOND;

use crate::SystemContext;
use crate::rows::{Row, row};

/// What the catalog does not know of the members, found out for one statement.
#[derive(Default)]
pub struct Survey {
    pub cluster_id: u128,
    /// The frontend that runs the statement.
    pub here: NodeId,
    pub leader: Option<NodeId>,
    pub voters: Vec<NodeId>,
    /// The version of the catalog that each frontend has applied, or why it cannot be asked.
    pub catalog_versions: BTreeMap<NodeId, Result<u64>>,
    /// Of the backends that answered.
    pub disks: BTreeMap<NodeId, Disks>,
}

pub struct Disks {
    pub used_bytes: u64,
    pub failed_paths: Vec<String>,
}

#[rustfmt::skip]
pub(crate) fn frontends(context: &SystemContext, survey: &Survey) -> (&'static str, Vec<Row>) {
    let answers = |node: &NodeId| survey.catalog_versions.get(node).is_some_and(Result::is_ok);
    let (answering, voters) = (survey.voters.iter().filter(|node| answers(node)).count(), survey.voters.len());
    let has_majority = answering * 2 > voters;
    let rows = context.catalog.frontends.iter().map(|(node, info)| {
        let is_leader = survey.leader == Some(*node) && answers(node) && has_majority;
        let role = if is_leader { "LEADER" } else if survey.voters.contains(node) { "FOLLOWER" } else { "OBSERVER" };
        let (version, problem) = match survey.catalog_versions.get(node) {
            Some(Err(error)) => (None, error.message.clone()),
            Some(Ok(version)) if has_majority => (Some(*version), String::new()),
            Some(Ok(version)) => (Some(*version), format!("no majority: {answering} of {voters} voters answer")),
            None => (None, String::new()),
        };
        let (host, port) = place(info);
        row![
            node.0, node.to_string(), host, port, info.http_port, info.mysql_port, port, role, is_leader,
            format!("{:032x}", survey.cluster_id), true, answers(node), version, problem, &info.version, &info.zone,
            *node == survey.here,
        ]
    });
    let columns = "Id:int, Name, IP, EditLogPort:int, HttpPort:int, QueryPort:int, RpcPort:int, Role, IsMaster, \
        ClusterId, Join, Alive, ReplayedJournalId:int, ErrMsg, Version, Zone, CurrentConnected";
    (columns, rows.collect())
}

#[rustfmt::skip]
pub(crate) fn backends(context: &SystemContext, survey: &Survey) -> (&'static str, Vec<Row>) {
    let mut held = BTreeMap::<NodeId, usize>::new();
    for (_, shard) in context.catalog.buckets() {
        shard.writers().for_each(|node| *held.entry(node).or_default() += 1);
    }
    let rows = context.catalog.backends.iter().map(|(node, info)| {
        let (disks, (host, port)) = (survey.disks.get(node), place(info));
        let problem = match disks.filter(|disks| !disks.failed_paths.is_empty()) {
            Some(disks) => format!("failed disks: {}", disks.failed_paths.join(", ")),
            None if info.is_displaced => "a new member has taken its address".to_owned(),
            None if !info.is_alive => "it does not answer the leader".to_owned(),
            None => String::new(),
        };
        let since = info.alive_changed_micros / MICROS_PER_SECOND * MICROS_PER_SECOND;
        row![
            node.0, host, port, port, info.http_port, port, info.is_alive, context.variables.time_zone().to_local(since),
            info.is_decommissioning, held.get(node).copied().unwrap_or(0), disks.map(|disks| disks.used_bytes), problem,
            &info.version, &info.zone,
        ]
    });
    let columns = "BackendId:int, IP, HeartbeatPort:int, BePort:int, HttpPort:int, BrpcPort:int, Alive, \
        AliveChangedTime:time, SystemDecommissioned, TabletNum:int, DataUsedCapacity:int, ErrMsg, Version, Zone";
    (columns, rows.collect())
}

fn place(info: &NodeInfo) -> (Option<&str>, Option<u16>) {
    let (host, port) = info.host_and_port();
    (Some(host.trim_matches(['[', ']'])).filter(|host| !host.is_empty()), port)
}
