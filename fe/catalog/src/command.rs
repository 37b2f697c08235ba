//! What a Raft entry carries, and how it is applied. Nothing here reads a disk or a clock, so every member agrees.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staffa_common::ids::{DatabaseId, FileId, NodeId, TableId, TxnId};
use staffa_common::{Error, Result};

use crate::ddl::NewTable;
use crate::jobs::{Job, JobChange};
use crate::nodes::NodeChange;
use crate::placement::PlacementChange;
use crate::processes::Ticket;
use crate::state::CatalogState;
use crate::{CommitRequest, Ddl, Rewrite};

/// One entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Proposal {
    /// The leader's time.
    pub micros: i64,
    pub batch: Arc<Batch>,
}

/// Commands of one frontend that share an entry, and succeed or fail separately.
///
/// A batch applies at most once, and never after a later one of its sender. So it can be sent again when in doubt.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub sender: NodeId,
    /// How often the sender has started.
    pub incarnation: u64,
    pub sequence: u64,
    pub commands: Vec<Arc<Command>>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} commands", self.batch.commands.len())
    }
}

/// The order of variants is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Alter(Ddl),
    Nodes(NodeChange),
    Placement(PlacementChange),
    ReserveTxnIds,
    Commit(CommitRequest),
    Rewrite(Rewrite),
    Abort { txn: TxnId, files: Vec<FileId> },
    Fence { frontend: NodeId, incarnation: u64 },
    Forget(Vec<FileId>),
    CreateUnnamed(NewTable),
    DropUnnamed(TableId),
    AwaitTurn { table: TableId, number: u64 },
    EndTurn { table: TableId, number: u64 },
    Prepare { request: CommitRequest, label: String, lasts_micros: i64 },
    RollBack(TxnId),
    CreateJob(Job),
    ChangeJob(JobChange),
    CommitForJob { request: CommitRequest, change: JobChange },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    TxnIds(Range<u64>),
    Table(TableId),
    /// Nothing was done, since another frontend has this table's turn.
    Blocked(TableId),
}

impl Command {
    /// The client's label that the command would commit or prepare, with its database and transaction.
    pub(crate) fn label(&self) -> Option<(DatabaseId, &str, TxnId)> {
        let (Self::Commit(request) | Self::Prepare { request, .. }) = self else { return None };
        Some((request.database, request.label.as_deref()?, request.txn))
    }

    /// The tables whose turn the command respects.
    pub(crate) fn tables_written(&self) -> Vec<TableId> {
        match self {
            Self::Commit(request) | Self::CommitForJob { request, .. } => {
                request.tables.iter().map(|change| change.table).collect()
            }
            Self::Rewrite(rewrite) => vec![rewrite.table],
            _ => Vec::new(),
        }
    }
}

impl CatalogState {
    /// Starts the version that an entry logged at `micros` makes.
    pub fn begin_entry(&mut self, micros: i64) {
        self.version += 1;
        self.logged_micros = self.logged_micros.max(micros);
    }

    /// Applies all of `command` or none of it. Clients' labels are not part of this state: the caller checks them.
    pub fn apply(&mut self, sender: NodeId, command: Command) -> Result<Reply> {
        if let Some(table) = self.blocking_table(sender, &command) {
            return Ok(Reply::Blocked(table));
        }
        let mut next = self.clone();
        let reply = next.run(sender, command)?;
        *self = next;
        Ok(reply)
    }

    fn run(&mut self, sender: NodeId, command: Command) -> Result<Reply> {
        match command {
            Command::Alter(ddl) => self.alter(ddl)?,
            Command::Nodes(change) => self.change_members(change)?,
            Command::Placement(change) => self.change_placement(change)?,
            Command::ReserveTxnIds => return Ok(Reply::TxnIds(self.reserve_txn_ids(sender))),
            Command::Commit(request) => self.commit(request)?,
            Command::Prepare { request, label, lasts_micros } => self.prepare(request, label, lasts_micros)?,
            Command::RollBack(txn) => self.roll_back(txn)?,
            Command::CreateJob(job) => self.create_job(job)?,
            Command::ChangeJob(change) => self.change_job(change)?,
            Command::CommitForJob { request, change } => self.change_job(change).and_then(|()| self.commit(request))?,
            Command::Rewrite(rewrite) => self.rewrite(rewrite)?,
            Command::Abort { txn, files } => self.abort(txn, files)?,
            Command::Fence { frontend, incarnation } => self.fence_incarnation(frontend, incarnation),
            Command::Forget(files) => self.garbage.forget(&files),
            Command::CreateUnnamed(table) => return self.create_owned_table(sender, table).map(Reply::Table),
            Command::DropUnnamed(table) => self.drop_owned_table(sender, table),
            Command::AwaitTurn { table, number } => self.await_turn(table, Ticket { frontend: sender, number }),
            Command::EndTurn { table, number } => {
                self.end_turns(table, |ended| *ended == Ticket { frontend: sender, number })
            }
        }
        Ok(Reply::Done)
    }

    fn abort(&mut self, txn: TxnId, files: Vec<FileId>) -> Result<()> {
        if let Some(file) = files.iter().find(|file| file.txn != txn) {
            return Err(Error::invalid(format!("file {file} was not written by transaction {txn}")));
        }
        self.transactions.abort(txn)?;
        // No version ever named these files, so no snapshot can pin them.
        self.garbage.release(files, &[], 0);
        Ok(())
    }
}
