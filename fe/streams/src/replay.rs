//! Reads rejected rows again. Those that now fit reach their table in the commit that takes them off the list.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use staffa_catalog::Snapshot;
use staffa_catalog::jobs::{JobState, Properties};
use staffa_common::loads::RowCounts;
use staffa_common::{Error, Result, Value};
use staffa_ingest::rejected::{DATABASE, HEADER_NAMES, Origin, TABLE, extent};
use staffa_ingest::{Parsed, Settings};
use staffa_parser::sqlparser::ast::{BinaryOperator, Expr};
use staffa_parser::{parse_expression, quote_text};
use staffa_txn::{LoadOptions, Transaction};

use crate::kafka::KIND;
use crate::{Streams, table_name};

const COLUMNS: [&str; 9] = [
    "source_kind",
    "source_name",
    "extent",
    "settings",
    "kafka_topic",
    "kafka_partition",
    "source_offset",
    "raw",
    "rejected_at",
];
/// The rows are held in memory, to be put in order.
const MAX_BYTES: usize = 256 << 20;

/// The first four of [`COLUMNS`]. Rows that share them are read alike.
type Reading = [String; 4];

struct Stored {
    rejected_at: i64,
    topic: Option<(String, i32)>,
    offset: i64,
    raw: Vec<u8>,
}

impl Streams {
    /// Leaves the commit to the caller, if there is anything to commit.
    pub async fn replay(
        &self,
        user: &str,
        database: &str,
        table: &str,
        selection: Option<Expr>,
    ) -> Result<(Option<Transaction>, RowCounts)> {
        let (ingest, mut counts) = (&self.ingest, RowCounts::default());
        let snapshot = ingest.catalog.snapshot().await?;
        let target = snapshot.table(database, table)?.id;
        if snapshot.table(DATABASE, TABLE).is_err() {
            return Ok((None, counts));
        }
        let mut transaction = ingest.writer.begin_transaction(snapshot.database(database)?.id, None).await?;
        let list = ingest.rejected_table().await?;
        // So no row is replayed twice, and none is listed meanwhile.
        transaction.take_turns(&[list.id, target]).await?;
        let load = transaction.load(&list, LoadOptions::default())?;
        let snapshot = ingest.catalog.snapshot().await?;
        load.depend_on(snapshot.table_by_id(list.id)?);
        let own = format!(
            "database_name = {} AND table_name = {} AND extent <> '{}'",
            quote_text(database),
            quote_text(table),
            extent::PART
        );
        let both = |left, right| Expr::BinaryOp {
            left: Box::new(left),
            op: BinaryOperator::And,
            right: Box::new(Expr::Nested(Box::new(right))),
        };
        let filter = selection.into_iter().fold(parse_expression(&own)?, both);
        let mut found = self.tables.scan(&snapshot, table_name(DATABASE, TABLE), &COLUMNS, Some(filter)).await?;
        let (mut groups, mut bytes) = (BTreeMap::<Reading, Vec<Stored>>::new(), 0);
        while let Some((addresses, batch)) = found.try_next().await? {
            load.delete_rows(addresses).await?;
            for (reading, row) in stored_rows(&batch) {
                bytes += row.raw.len() + size_of::<Stored>();
                groups.entry(reading).or_default().push(row);
            }
            if bytes > MAX_BYTES {
                return Err(Error::invalid(format!(
                    "one replay takes {} MiB of rows; choose some with WHERE",
                    MAX_BYTES >> 20
                )));
            }
        }
        for (reading, rows) in in_order(groups) {
            let settings = settings_of(&reading, database, table, &snapshot)?;
            counts += self.read_again(&mut transaction, [user, database, table], &reading, settings, rows).await?;
        }
        Ok((Some(transaction), counts))
    }

    async fn read_again(
        &self,
        transaction: &mut Transaction,
        [user, database, table]: [&str; 3],
        [kind, name, ..]: &Reading,
        settings: Properties,
        mut rows: Vec<Stored>,
    ) -> Result<RowCounts> {
        let mut request = self.ingest.request(Settings::Properties(&settings), user, database, table)?;
        let header: Option<Vec<String>> =
            settings.get(HEADER_NAMES).map(|names| serde_json::from_str(names)).transpose().map_err(Error::invalid)?;
        request.read.columns = header.clone().or(request.read.columns);
        let messages = Arc::new(rows.iter_mut().map(|row| std::mem::take(&mut row.raw)).collect());
        let (mut parsed, mut counts) = (Parsed::of_messages(&request, messages)?, RowCounts::default());
        while let Some(read) = parsed.next().await? {
            let (own, rejections) = request.write(transaction, read).await?;
            counts += own;
            let origin = |place: u64| {
                let Stored { topic, offset, rejected_at, .. } = &rows[place as usize];
                Origin {
                    kind,
                    name,
                    topic: topic.as_ref().map(|(topic, number)| (topic.as_str(), *number)),
                    offset: *offset,
                    rejected_at: Some(*rejected_at),
                }
            };
            self.ingest.keep_rejected(transaction, &request, header.as_deref(), rejections, origin).await?;
        }
        Ok(counts)
    }
}

fn stored_rows(batch: &RecordBatch) -> impl Iterator<Item = (Reading, Stored)> {
    (0..batch.num_rows()).map(|row| {
        let [kind, name, extent, settings, topic, partition, offset, raw, time] =
            std::array::from_fn(|column| Value::from_array(batch.column(column), row));
        let bytes = |value| if let Value::Bytes(bytes) = value { bytes } else { Vec::new() };
        let text = |value| String::from_utf8_lossy(&bytes(value)).into_owned();
        let (topic, offset) =
            (partition.as_int().map(|number| (text(topic), number as i32)), offset.as_int().unwrap_or(0) as i64);
        let rejected_at = time.as_int().unwrap_or(0) as i64;
        ([kind, name, extent, settings].map(text), Stored { rejected_at, topic, offset, raw: bytes(raw) })
    })
}

/// Runs of rows that are read alike, oldest first.
fn in_order(groups: BTreeMap<Reading, Vec<Stored>>) -> Vec<(Arc<Reading>, Vec<Stored>)> {
    let mut rows: Vec<(Arc<Reading>, Stored)> = Vec::new();
    for (reading, own) in groups {
        let reading = Arc::new(reading);
        rows.extend(own.into_iter().map(|row| (reading.clone(), row)));
    }
    rows.sort_by(|(left_reading, left), (right_reading, right)| {
        let left = (left.rejected_at, &left_reading[..2], &left.topic, left.offset);
        left.cmp(&(right.rejected_at, &right_reading[..2], &right.topic, right.offset))
    });
    let mut runs: Vec<(Arc<Reading>, Vec<Stored>)> = Vec::new();
    for (reading, row) in rows {
        match runs.last_mut() {
            Some((last, run)) if *last == reading => run.push(row),
            _ => runs.push((reading, vec![row])),
        }
    }
    runs
}

/// Those of the job as it is now, or else of the load as it was.
fn settings_of(
    [kind, name, extent, stored]: &Reading,
    database: &str,
    table: &str,
    at: &Snapshot,
) -> Result<Properties> {
    let id = at.table(database, table)?.id;
    let job = at
        .job(database, name)
        .filter(|job| kind == KIND && job.state != JobState::Stopped && job.definition.table == Some(id));
    let mut settings: Properties = match job {
        Some(job) => job.definition.settings.clone(),
        None => serde_json::from_str(stored).map_err(|error| Error::invalid(error).at("the column settings"))?,
    };
    if extent == extent::ROW {
        settings.retain(|name, _| !matches!(name.as_str(), "json_root" | "envelope"));
    }
    // A header and compression belong to a file, and not to its rows.
    settings.retain(|name, value| name != "format" || value.eq_ignore_ascii_case("json"));
    Ok(settings)
}
