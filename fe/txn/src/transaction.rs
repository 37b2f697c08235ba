//! Loads into several tables that commit together, or are prepared together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use staffa_catalog::jobs::JobChange;
use staffa_catalog::state::Table;
use staffa_common::ids::{DatabaseId, TableId, TxnId};
use staffa_common::{Error, ErrorKind, Result};

use crate::commit::{Ending, Part, Purpose};
use crate::interrupt::Interrupt;
use crate::labels::Claim;
use crate::staging::FileNames;
use crate::writer::joined;
use crate::{BeginError, Load, LoadOptions, Turn, Writer};

/// Dropping it aborts it and frees its label.
pub struct Transaction {
    writer: Arc<Writer>,
    claim: Arc<Claim>,
    names: Arc<FileNames>,
    loads: BTreeMap<TableId, Load>,
    interrupt: Interrupt,
    /// Of every table that it writes, or of none.
    turns: Vec<Turn>,
}

impl From<Load> for Transaction {
    fn from(load: Load) -> Self {
        let (writer, claim, names) = (load.writer.clone(), load.claim.clone(), load.staging.names.clone());
        Self {
            writer,
            claim,
            names,
            loads: [(load.table.id, load)].into(),
            interrupt: Interrupt::default(),
            turns: Vec::new(),
        }
    }
}

impl Writer {
    pub async fn begin_transaction(
        self: &Arc<Self>,
        database: DatabaseId,
        label: Option<String>,
    ) -> Result<Transaction, BeginError> {
        let txn = self.catalog.new_txn_id().await?;
        let claim = self.labels.claim(database, label, txn).await?.into();
        let (loads, interrupt, turns) = Default::default();
        Ok(Transaction { writer: self.clone(), claim, names: FileNames::new(txn), loads, interrupt, turns })
    }
}

impl Transaction {
    pub fn txn(&self) -> TxnId {
        self.names.txn
    }

    pub fn label(&self) -> &str {
        &self.claim.label
    }

    pub fn has_written(&self, table: TableId) -> bool {
        self.loads.contains_key(&table)
    }

    /// The one load into this table. Its rows keep the shape that the table had when it began.
    pub fn load(&mut self, table: &Arc<Table>, options: LoadOptions) -> Result<&mut Load> {
        let options = LoadOptions { label: None, ..options };
        if !self.turns.is_empty() && self.turns.iter().all(|turn| turn.table != table.id) {
            return Err(Error::new(ErrorKind::Conflict, "a table was replaced during the transaction"));
        }
        if !self.has_written(table.id) {
            let load =
                Load::new(self.writer.clone(), table.clone(), self.names.clone(), self.claim.clone(), options.clone())?;
            self.loads.insert(table.id, load);
        }
        match self.loads.get_mut(&table.id) {
            Some(load) if load.table.definition.schema.version != table.definition.schema.version => {
                Err(Error::new(ErrorKind::Conflict, "the table's columns changed during the transaction"))
            }
            Some(load) if load.options == options => Ok(load),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "a transaction's writes to one table must name the same partitions, partial columns and merge condition",
            )),
        }
    }

    /// Once `cause` resolves, the commit fails with its error and commits nothing. A commit that the catalog already
    /// has is not interrupted, and gives its true result.
    pub fn interrupted_by(self, cause: impl Future<Output = Error> + Send + 'static) -> Self {
        Self { interrupt: Interrupt::new(cause), ..self }
    }

    /// Waits until no other load or rewrite can commit to the tables that it has loads for, or to `more`. It may write
    /// to no other table afterwards. A second call does nothing.
    pub async fn take_turns(&mut self, more: &[TableId]) -> Result<()> {
        let tables = BTreeSet::from_iter(self.loads.keys().chain(more).copied());
        for table in tables.into_iter().skip(self.turns.len()) {
            self.turns.push(self.writer.turn(table).await?);
        }
        Ok(())
    }

    /// Makes the loads durable and visible. Once this is first polled, the commit goes on even if it is dropped.
    pub async fn commit(self) -> Result<()> {
        self.end(Purpose::Commit).await
    }

    /// For a transaction on one table.
    pub async fn commit_in_turn(self, turn: &Turn) -> Result<()> {
        Self { turns: vec![turn.clone()], ..self }.commit().await
    }

    /// Makes the change in the same entry, or fails with `Conflict`.
    pub async fn commit_for_job(self, change: JobChange) -> Result<()> {
        self.end(Purpose::CommitForJob(change.into())).await
    }

    /// Makes the loads durable. Any frontend can then commit them, until `lasts` has passed.
    pub async fn prepare(self, lasts: Duration) -> Result<()> {
        self.end(Purpose::Prepare(lasts)).await
    }

    async fn end(self, purpose: Purpose) -> Result<()> {
        let Self { writer, claim, names, mut loads, interrupt, turns } = self;
        let has_turn = |table: &TableId| turns.iter().any(|turn| turn.table == *table);
        assert!(turns.is_empty() || loads.keys().all(has_turn), "a table's turn is missing");
        loads.values_mut().try_for_each(Load::start_call)?;
        let end = writer.clone().spawn(async move {
            let mut parts = Vec::new();
            for mut load in loads.into_values() {
                let deletes_by_place = load.stage_rest(&interrupt, !turns.is_empty()).await?;
                parts.push(Part::Staged { load: load.into(), deletes_by_place });
            }
            let Claim { database, ref label, is_generated, .. } = *claim;
            let ending = Ending { writer: &writer, txn: names.txn, database, label, is_generated, interrupt, purpose };
            ending.run(parts, turns).await
        });
        joined(end).await
    }
}
