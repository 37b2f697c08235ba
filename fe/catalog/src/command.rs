//! What a Raft entry carries, and how it is applied. Nothing here reads a disk or a clock, so every member agrees.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use staffa_common::ids::{FileId, NodeId, TableId, TxnId};
use staffa_common::{Error, Result};

use crate::ddl::NewTable;
use crate::state::{BackendInfo, CatalogState};
use crate::{CommitRequest, Ddl, Rewrite};

/// One entry: commands that share an fsync, and succeed or fail separately.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Proposal {
    /// The leader's time.
    pub micros: i64,
    pub commands: Vec<Command>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} commands", self.commands.len())
    }
}

/// The order of variants is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Alter(Ddl),
    RegisterBackend(NodeId, BackendInfo),
    ReserveTxnIds,
    Commit(CommitRequest),
    Rewrite(Rewrite),
    Abort { txn: TxnId, files: Vec<FileId> },
    Fence { below: TxnId, tables_below: TableId },
    Forget(Vec<FileId>),
    CreateUnnamed(NewTable),
    DropUnnamed(TableId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    TxnIds(Range<u64>),
    Table(TableId),
}

impl CatalogState {
    /// Starts the version that an entry logged at `micros` makes.
    pub fn begin_entry(&mut self, micros: i64) {
        self.version += 1;
        self.logged_micros = self.logged_micros.max(micros);
    }

    /// Applies all of `command` or none of it. Clients' labels are not part of this state: the caller checks them.
    pub fn apply(&mut self, command: Command) -> Result<Reply> {
        let mut next = self.clone();
        let reply = next.run(command)?;
        *self = next;
        Ok(reply)
    }

    fn run(&mut self, command: Command) -> Result<Reply> {
        match command {
            Command::Alter(ddl) => self.alter(ddl)?,
            Command::RegisterBackend(node, info) => drop(self.backends.insert(node, info)),
            Command::ReserveTxnIds => return Ok(Reply::TxnIds(self.transactions.reserve(self.logged_micros))),
            Command::Commit(request) => self.commit(request)?,
            Command::Rewrite(rewrite) => self.rewrite(rewrite)?,
            Command::Abort { txn, files } => self.abort(txn, files)?,
            Command::Fence { below, tables_below } => {
                self.transactions.fence(below);
                self.drop_unnamed(..tables_below);
            }
            Command::CreateUnnamed(table) => return self.create_unnamed(table).map(Reply::Table),
            Command::DropUnnamed(table) => self.drop_unnamed(table..=table),
            Command::Forget(files) => self.garbage.forget(&files),
        }
        Ok(Reply::Done)
    }

    fn abort(&mut self, txn: TxnId, files: Vec<FileId>) -> Result<()> {
        if let Some(file) = files.iter().find(|file| file.txn != txn) {
            return Err(Error::invalid(format!("file {file} was not written by transaction {txn}")));
        }
        self.transactions.abort(txn)?;
        // No version ever named these files, so no snapshot can pin them.
        self.garbage.release(files, 0);
        Ok(())
    }
}
