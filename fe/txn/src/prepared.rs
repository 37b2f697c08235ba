//! Ends prepared transactions, on whichever frontend their client asks.

use std::sync::Arc;

use staffa_common::ids::TxnId;
use staffa_common::{Error, ErrorKind, Result};
use tokio::time::sleep;

use crate::Writer;
use crate::commit::{Ending, Part, Purpose};
use crate::interrupt::Interrupt;
use crate::schedule::tick;
use crate::writer::joined;

impl Writer {
    /// Succeeds if the transaction has committed, now or before. If it fails, a prepared one stays so.
    pub async fn commit_prepared(self: &Arc<Self>, txn: TxnId) -> Result<()> {
        let writer = self.clone();
        let commit = async move {
            let prepared = writer.catalog.snapshot().await?.prepared(txn).cloned();
            let prepared = prepared
                .ok_or_else(|| Error::new(ErrorKind::Conflict, format!("transaction {txn} is not prepared")))?;
            let parts = prepared
                .tables
                .iter()
                .map(|(table, partitions)| Part::Prepared { table: *table, partitions: partitions.clone() });
            let (database, label, is_generated) = (prepared.database, &prepared.label, prepared.is_label_generated);
            let ending = Ending {
                writer: &writer,
                txn,
                database,
                label,
                is_generated,
                interrupt: Interrupt::default(),
                purpose: Purpose::Commit,
            };
            ending.run(parts.collect(), Vec::new()).await
        };
        let outcome = joined(self.spawn(commit)).await;
        // The same request may have come twice.
        outcome.or_else(|error| if self.catalog.current().is_committed(txn) { Ok(()) } else { Err(error) })
    }
}

pub(crate) async fn expire(writer: &Writer) {
    let mut changes = writer.catalog.subscribe();
    loop {
        while writer.catalog.current().all_prepared().next().is_none() && changes.changed().await.is_ok() {}
        sleep(tick(&writer.options)).await;
        let now = writer.catalog.now_micros();
        let late: Vec<_> = writer
            .catalog
            .current()
            .all_prepared()
            .filter(|(_, own)| own.expires_micros <= now)
            .map(|(txn, _)| txn)
            .collect();
        for txn in late {
            // If this fails, it has committed or the next round tries again.
            if writer.catalog.roll_back(txn).await.is_ok() {
                tracing::warn!("prepared transaction {txn} was not committed in time, and is rolled back");
            }
        }
    }
}
