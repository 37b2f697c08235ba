//! What belongs to a frontend's process: its latest batch, transaction ids, unnamed tables and turns.
//!
//! A fence takes all but the first away. The process, if it still lives, carries on with new ones.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use imbl::OrdSet;
use serde::{Deserialize, Serialize};
use staffa_common::ids::{NodeId, TableId};
use staffa_common::{Error, ErrorKind, Result};

use crate::ddl::NewTable;
use crate::nodes::NodeChange;
use crate::{Batch, CatalogState, Command, Reply};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Process {
    pub incarnation: u64,
    sequence: u64,
    /// The answers to the batch of that `sequence`.
    replies: Arc<Vec<Result<Reply>>>,
    /// Whether it has taken anything since it was last fenced.
    pub is_owner: bool,
    unnamed: OrdSet<TableId>,
}

/// A place in the line for a table's turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub frontend: NodeId,
    pub number: u64,
}

impl CatalogState {
    /// Gives the answers to a batch that must not run. The first batch of a process fences the one before it.
    pub(crate) fn begin_batch(&mut self, batch: &Batch) -> Option<Vec<Result<Reply>>> {
        let refusal = |error: Error| Some(vec![Err(error); batch.commands.len()]);
        if let Some(process) = self.processes.get(&batch.sender) {
            match (batch.incarnation, batch.sequence).cmp(&(process.incarnation, process.sequence)) {
                Ordering::Equal => return Some(process.replies.to_vec()),
                Ordering::Less => {
                    let message = format!("a later process or request of frontend {} came first", batch.sender);
                    return refusal(Error::new(ErrorKind::Unavailable, message));
                }
                Ordering::Greater if batch.incarnation > process.incarnation => self.fence(batch.sender),
                Ordering::Greater => {}
            }
        }
        if self.departed.contains(&batch.sender) {
            return refusal(removed(batch.sender));
        }
        let process = self.processes.entry(batch.sender).or_default();
        (process.incarnation, process.sequence) = (batch.incarnation, batch.sequence);
        None
    }

    pub(crate) fn end_batch(&mut self, sender: NodeId, replies: Vec<Result<Reply>>) {
        self.processes[&sender].replies = Arc::new(replies);
    }

    pub(crate) fn change_members(&mut self, change: NodeChange) -> Result<()> {
        match change {
            NodeChange::AddFrontend(node, _) if self.departed.contains(&node) => return Err(removed(node)),
            NodeChange::RemoveFrontend(node) if self.frontends.keys().all(|other| *other == node) => {
                return Err(Error::invalid(format!("frontend {node} is the last one, and cannot be removed")));
            }
            NodeChange::RemoveFrontend(node) => self.depart(node),
            _ => {}
        }
        self.change_nodes(change)
    }

    pub(crate) fn depart(&mut self, frontend: NodeId) {
        self.departed.insert(frontend);
        self.fence(frontend);
    }

    pub(crate) fn fence_incarnation(&mut self, frontend: NodeId, incarnation: u64) {
        if self.processes.get(&frontend).is_some_and(|process| process.incarnation == incarnation) {
            self.fence(frontend);
        }
    }

    pub(crate) fn fence(&mut self, frontend: NodeId) {
        let Some(process) = self.processes.get_mut(&frontend) else { return };
        process.is_owner = false;
        for table in std::mem::take(&mut process.unnamed) {
            self.drop_unnamed(table..=table);
        }
        self.transactions.fence(frontend);
        for table in self.turns.clone().keys() {
            self.end_turns(*table, |ticket| ticket.frontend == frontend);
        }
    }

    pub(crate) fn reserve_txn_ids(&mut self, sender: NodeId) -> Range<u64> {
        self.owner(sender);
        self.transactions.reserve(sender, self.logged_micros)
    }

    pub(crate) fn create_owned_table(&mut self, sender: NodeId, table: NewTable) -> Result<TableId> {
        let id = self.create_unnamed(table)?;
        self.owner(sender).unnamed.insert(id);
        Ok(id)
    }

    pub(crate) fn drop_owned_table(&mut self, sender: NodeId, table: TableId) {
        self.owner(sender).unnamed.remove(&table);
        self.drop_unnamed(table..=table);
    }

    pub(crate) fn await_turn(&mut self, table: TableId, ticket: Ticket) {
        self.owner(ticket.frontend);
        self.turns.entry(table).or_default().push(ticket);
    }

    pub(crate) fn end_turns(&mut self, table: TableId, has_ended: impl Fn(&Ticket) -> bool) {
        let mut line = self.turns.remove(&table).unwrap_or_default();
        line.retain(|ticket| !has_ended(ticket));
        if !line.is_empty() {
            self.turns.insert(table, line);
        }
    }

    /// A table that the command writes and whose turn another frontend has.
    pub(crate) fn blocking_table(&self, sender: NodeId, command: &Command) -> Option<TableId> {
        if self.turns.is_empty() {
            return None;
        }
        command
            .tables_written()
            .into_iter()
            .find(|table| self.turns.get(table).is_some_and(|line| line[0].frontend != sender))
    }

    fn owner(&mut self, frontend: NodeId) -> &mut Process {
        let process = self.processes.entry(frontend).or_default();
        process.is_owner = true;
        process
    }
}

pub(crate) fn removed(frontend: NodeId) -> Error {
    let message =
        format!("frontend {frontend} was removed from the cluster; it can join again with an empty data folder");
    Error::new(ErrorKind::Unavailable, message)
}
