//! Makes one stopped frontend the whole group, after a majority was lost for good.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use futures::executor::block_on;
use openraft::storage::RaftLogStorage;
use openraft::{EntryPayload, LogId, Membership, RaftLogReader, SnapshotMeta, StoredMembership, Vote};
use staffa_common::fs::FileSystem;
use staffa_common::ids::NodeId;
use staffa_common::{Error, Result};

use crate::nodes::NodeInfo;
use crate::raft::{Folder, Log, Machine};
use crate::{CatalogState, Origin};

/// More ids and versions than the lost frontends can have used without this one's knowledge.
const SKIPPED_IDS: u64 = 1 << 32;

/// What is known of the recovered catalog. Whatever the cluster did after its last entry is lost.
#[derive(Debug)]
pub struct Recovery {
    /// The index of the last entry that was kept.
    pub last_entry: u64,
    /// When the leader logged the last change that was kept.
    pub last_entry_micros: i64,
    /// How many of the last entries were not known to be committed. They are kept, since they may have been
    /// acknowledged.
    pub unconfirmed_entries: u64,
    /// The clients' labels in those entries.
    pub unconfirmed_labels: Vec<String>,
    /// A learner may lack entries even if every voter's log was whole.
    pub was_voter: bool,
    /// None of these can take part again, unless with an empty data folder.
    pub removed_frontends: Vec<(NodeId, NodeInfo)>,
}

/// Blocks on the disk. The frontend `node`, whose catalog is in `dir`, must not be running.
pub fn recover(fs: Arc<dyn FileSystem>, dir: &Path, node: NodeId, cluster_id: u128) -> Result<Recovery> {
    let recover = || {
        let (_, log, machine) = Folder::open(fs, dir, cluster_id, Origin::Resume)?;
        let recovery = take_over(&log, &machine, node);
        log.close();
        machine.close();
        recovery
    };
    recover().map_err(|error| error.at(format_args!("cannot recover the catalog in {}", dir.display())))
}

fn take_over(log: &Log, machine: &Machine, node: NodeId) -> Result<Recovery> {
    let vote = block_on(log.clone().read_vote())?;
    let (saved, mut unconfirmed_entries, mut unconfirmed_labels) = (machine.last_applied(), 0, Vec::new());
    for (entry, is_committed) in log.entries().into_iter().filter(|(entry, _)| Some(entry.log_id) > saved) {
        if !is_committed {
            unconfirmed_entries += 1;
            if let EntryPayload::Normal(proposal) = &entry.payload {
                unconfirmed_labels
                    .extend(proposal.batch.commands.iter().filter_map(|command| Some(command.label()?.1.to_owned())));
            }
        }
        machine.apply_entry(entry)?;
    }
    let (mut state, members) = ((*machine.versions().current()).clone(), machine.members());
    let Some(last) = machine.last_applied().filter(|_| state.version > 0) else {
        return Err(Error::invalid("this frontend never received the catalog"));
    };
    if state.departed.contains(&node) {
        return Err(crate::processes::removed(node));
    }
    let others = members.nodes().map(|(id, _)| NodeId(*id)).chain(state.frontends.keys().copied());
    let others: BTreeSet<_> = others.filter(|other| *other != node).collect();
    let recovery = Recovery {
        last_entry: last.index,
        last_entry_micros: state.logged_micros,
        unconfirmed_entries,
        unconfirmed_labels,
        was_voter: members.voter_ids().any(|voter| voter == node.0),
        removed_frontends: others.into_iter().map(|other| (other, state.remove_lost(other))).collect(),
    };
    state.begin_anew(node);

    // The vote goes first, so that it is never behind the checkpoint's term.
    let vote = Vote::new(vote.map_or(0, |vote| vote.leader_id.term).max(last.leader_id.term) + 1, node.0);
    let start = LogId::new(vote.leader_id, last.index + 1);
    let log_id = Some(start);
    let alone = Membership::new_with_defaults(vec![BTreeSet::from([node.0])], []);
    block_on(log.clone().save_vote(&vote))?;
    machine.replace_state(
        SnapshotMeta { last_log_id: log_id, last_membership: StoredMembership::new(log_id, alone) },
        state,
    )?;
    block_on(log.restart_after(start))?;
    Ok(recovery)
}

impl CatalogState {
    fn remove_lost(&mut self, frontend: NodeId) -> NodeInfo {
        self.depart(frontend);
        self.frontends.remove(&frontend).unwrap_or_default()
    }

    /// The skipped transaction ids count as fenced, so the files of lost commits are collected.
    fn begin_anew(&mut self, survivor: NodeId) {
        self.fence(survivor);
        self.transactions.take(SKIPPED_IDS, None, self.logged_micros);
        self.next_id += SKIPPED_IDS;
        self.version += SKIPPED_IDS;
        self.definitions_version += SKIPPED_IDS;
        self.recoveries += 1;
        self.placement.keeps_strays = true;
    }
}
