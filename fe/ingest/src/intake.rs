//! A client's transaction, which takes bodies and is listed among the loads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::Stream;
use staffa_common::ids::TxnId;
use staffa_common::loads::{LoadRecord, RowCounts};
use staffa_common::{Error, ErrorKind, Result};
use staffa_load::{Rejection, Rows};
use staffa_txn::{BeginError, Recorded, Transaction};

use crate::parsing::forward;
use crate::rejected::Origin;
use crate::{Ingest, LoadRequest, Parsed};

const MAX_LISTED_ROWS: usize = 1000;
const MAX_LISTED_BYTES: usize = 1024;
/// How often a load that is taking a body looks whether it was aborted. A small load ends before it first looks.
const ABORT_PERIOD: Duration = Duration::from_secs(1);

/// What became of the rows of some bodies.
#[derive(Clone, Default)]
pub struct Tally {
    pub counts: RowCounts,
    /// The starts of the first few bad rows, in order.
    pub listed: Vec<Rejection>,
    pub read_time: Duration,
    pub write_time: Duration,
}

impl Tally {
    pub fn add(&mut self, counts: RowCounts, rejections: &[Rejection]) {
        let start = |text: &Vec<u8>| text[..text.len().min(MAX_LISTED_BYTES)].to_vec();
        let shortened =
            |row: &Rejection| Rejection { text: row.text.as_ref().map(start), message: row.message.clone(), ..*row };
        self.counts += counts;
        self.listed.extend(rejections.iter().take(MAX_LISTED_ROWS - self.listed.len()).map(shortened));
    }

    fn check(&self, max_filter_ratio: f64) -> Result<()> {
        match self.listed.first().filter(|_| self.counts.rejects_over(max_filter_ratio)) {
            // These words tell the StarRocks connector not to retry.
            Some(first) => Err(Error::new(ErrorKind::BadValue, format!("too many filtered rows: {first}"))),
            None => Ok(()),
        }
    }
}

/// Dropping it aborts it.
pub struct Intake {
    ingest: Arc<Ingest>,
    transaction: Transaction,
    kind: &'static str,
    record: Recorded,
}

impl Ingest {
    /// As for [`Self::request`], the caller has just taken a snapshot.
    pub async fn begin(
        self: &Arc<Self>,
        kind: &'static str,
        user: &str,
        database: &str,
        label: Option<&str>,
    ) -> Result<Intake, BeginError> {
        let id = self.catalog.current().database(database)?.id;
        let transaction = self.writer.begin_transaction(id, label.map(str::to_owned)).await?;
        let record = self.writer.record(LoadRecord {
            txn: transaction.txn(),
            label: transaction.label().to_owned(),
            kind: kind.to_owned(),
            user: user.to_owned(),
            database: database.to_owned(),
            began_micros: self.catalog.now_micros(),
            ..LoadRecord::default()
        });
        Ok(Intake { ingest: self.clone(), transaction, kind, record })
    }
}

impl LoadRequest {
    /// Writes the good rows. Gives the others, in order.
    pub async fn write(&self, transaction: &mut Transaction, mut rows: Rows) -> Result<(RowCounts, Vec<Rejection>)> {
        let load = transaction.load(&self.table, self.load.clone())?;
        if let Some(deletes) = &rows.deletes
            && let Err(error) = load.check_takes_deletes()
        {
            let reasons: Vec<_> = deletes.set_indices().map(|row| (row, error.message.clone())).collect();
            rows.reject(&reasons)?;
        }
        rows.reject(&load.misplaced(&rows.batch)?)?;
        let (loaded, rejected) = (rows.batch.num_rows() as u64, rows.rejections.0.len() as u64);
        let counts = RowCounts { loaded, rejected, unselected: rows.unselected, nulled: rows.nulled_rows(), bytes: 0 };
        load.write_changes(rows.batch, rows.deletes.as_ref()).await?;
        rows.rejections.0.sort_by_key(|rejection| rejection.place);
        Ok((counts, rows.rejections.0))
    }
}

impl Intake {
    pub fn txn(&self) -> TxnId {
        self.transaction.txn()
    }

    pub fn label(&self) -> &str {
        self.transaction.label()
    }

    /// Whether the catalog has ended it, as when it was cancelled.
    pub fn has_ended(&self) -> bool {
        self.ingest.catalog.current().has_ended(self.txn())
    }

    /// After a failure, the intake can only be dropped.
    pub async fn write(
        &mut self,
        request: &LoadRequest,
        body: impl Stream<Item = Result<Bytes>> + Unpin,
        late: impl Future<Output = Error>,
        tally: &mut Tally,
    ) -> Result<()> {
        self.record.update(|record| {
            record.tables.extend((!record.tables.contains(&request.table_name)).then(|| request.table_name.clone()));
        });
        let (ingest, txn, mut bytes) = (self.ingest.clone(), self.txn(), 0);
        let aborted = async {
            loop {
                tokio::time::sleep(ABORT_PERIOD).await;
                if ingest.catalog.current().has_ended(txn) {
                    break Error::new(ErrorKind::Conflict, format!("transaction {txn} was aborted"));
                }
            }
        };
        let write = async {
            self.transaction.load(&request.table, request.load.clone())?;
            let (parser, parsed) = Parsed::of_body(request)?;
            tokio::try_join!(forward(body, parser, &mut bytes), self.write_rows(request, parsed, tally)).map(drop)
        };
        let outcome = tokio::select! {
            outcome = write => outcome,
            error = late => Err(error),
            error = aborted => Err(error),
        };
        tally.counts.bytes = bytes;
        self.record.update(|record| {
            record.counts.bytes += bytes;
            record.error = outcome.clone().err().map(|error| error.message);
        });
        outcome
    }

    async fn write_rows(&mut self, request: &LoadRequest, mut parsed: Parsed, tally: &mut Tally) -> Result<()> {
        let (max_filter_ratio, label) = (request.max_filter_ratio.unwrap_or(0.0), self.label().to_owned());
        loop {
            let started = Instant::now();
            let Some(rows) = parsed.next().await? else { return tally.check(max_filter_ratio) };
            tally.read_time += started.elapsed();
            let (started, header) = (Instant::now(), rows.header.clone());
            let (counts, rejections) = request.write(&mut self.transaction, rows).await?;
            tally.add(counts, &rejections);
            self.record.update(|record| record.counts += counts);
            // With any other ratio, good rows to come could outweigh the bad ones.
            if max_filter_ratio == 0.0 {
                tally.check(0.0)?;
            }
            let origin =
                |line| Origin { kind: self.kind, name: &label, topic: None, offset: line as i64, rejected_at: None };
            self.ingest.keep_rejected(&mut self.transaction, request, header.as_deref(), rejections, origin).await?;
            tally.write_time += started.elapsed();
        }
    }

    /// Commits, or prepares for so long. See [`Transaction::interrupted_by`].
    pub async fn end(
        self,
        prepares_for: Option<Duration>,
        late: impl Future<Output = Error> + Send + 'static,
    ) -> Result<()> {
        let transaction = self.transaction.interrupted_by(late);
        let outcome = match prepares_for {
            Some(lasts) => transaction.prepare(lasts).await,
            None => transaction.commit().await,
        };
        outcome.inspect_err(|error| self.record.update(|record| record.error = Some(error.message.clone())))
    }
}
