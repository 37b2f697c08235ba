//! Transactions whose rows are sealed, and that wait for their client to commit them or roll them back.
//!
//! One belongs to no frontend. Its steps lie in its shards' manifests, so repair and moves carry their files.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staffa_common::Result;
use staffa_common::ids::{DatabaseId, PartitionId, TableId, TxnId};
use staffa_common::manifest::{Commit, Step};

use crate::commit::{CommitRequest, ShardCommit};
use crate::state::CatalogState;

#[derive(Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub database: DatabaseId,
    pub label: String,
    pub is_label_generated: bool,
    /// The leader rolls it back then.
    pub expires_micros: i64,
    /// In order, each with the partitions that it wrote to.
    pub tables: Vec<(TableId, Vec<PartitionId>)>,
}

impl CatalogState {
    pub fn prepared(&self, txn: TxnId) -> Option<&Arc<Prepared>> {
        self.transactions.prepared.get(&txn)
    }

    pub fn all_prepared(&self) -> impl Iterator<Item = (TxnId, &Prepared)> {
        self.transactions.prepared.iter().map(|(txn, prepared)| (*txn, &**prepared))
    }

    pub fn prepared_under(&self, database: DatabaseId, label: &str) -> Option<TxnId> {
        self.transactions.prepared_labels.get(&(database, label.to_owned())).copied()
    }

    pub(crate) fn prepare(&mut self, request: CommitRequest, label: String, lasts_micros: i64) -> Result<()> {
        let (txn, version) = (request.txn, self.version);
        self.check_label(&request)?;
        self.note_shared_files(&request);
        let mut tables = Vec::new();
        for change in request.tables {
            let table = self.changed_table(change.table)?;
            table.check_unchanged(&change)?;
            for ShardCommit { shard, holders, steps, .. } in change.shards {
                let bucket = table.bucket_of(shard)?;
                table.shards[bucket].take_write(&holders, version)?;
                table.shards[bucket].manifest.prepared.push_back(Arc::new(Commit { txn, steps }));
            }
            tables.push((change.table, change.partitions));
        }
        let (database, expires_micros) = (request.database, self.logged_micros + lasts_micros);
        let is_label_generated = request.label.is_none();
        self.transactions.prepare(txn, Prepared { database, label, is_label_generated, expires_micros, tables })
    }

    /// Aborts a transaction, whether or not it is prepared.
    pub(crate) fn roll_back(&mut self, txn: TxnId) -> Result<()> {
        let (prepared, mut released) = (self.transactions.unprepare(txn), Vec::new());
        for (table, _) in prepared.iter().flat_map(|prepared| &prepared.tables) {
            // A table that was dropped has given up its files.
            let Ok(table) = self.changed_table(*table) else { continue };
            for shard in table.shards.iter_mut() {
                let own = shard.manifest.prepared.iter().filter(|commit| commit.txn == txn);
                let files: BTreeSet<_> = own.flat_map(|commit| &commit.steps).filter_map(Step::file).collect();
                shard.manifest.prepared.retain(|commit| commit.txn != txn);
                released.push((files, Vec::from_iter(shard.writers())));
            }
        }
        released.into_iter().for_each(|(files, writers)| self.garbage.release(files, &writers, self.version));
        self.transactions.abort(txn)
    }
}
