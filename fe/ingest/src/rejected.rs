//! The table of the bad rows that committed loads left out.

use std::sync::Arc;

use arrow::array::RecordBatch;
use staffa_catalog::Ddl;
use staffa_catalog::jobs::Properties;
use staffa_catalog::state::Table;
use staffa_common::partition::PartitionBounds;
use staffa_common::types::{MAX_STRING_BYTES, MICROS_PER_DAY};
use staffa_common::value::array_of;
use staffa_common::{Error, ErrorKind, Result, Value};
use staffa_load::Rejection;
use staffa_parser::{ParseOptions, Statement, parse_first};
use staffa_schema::{create_table, define_table};
use staffa_txn::{LoadOptions, Transaction};

use crate::{Ingest, LoadRequest, Settings};

pub const DATABASE: &str = "_system";
pub const TABLE: &str = "rejected_rows";
/// Among the stored settings, the names in a CSV header as a JSON array.
pub const HEADER_NAMES: &str = "header_names";
const KEPT_MICROS: i64 = 30 * MICROS_PER_DAY;

const COLUMNS: &str = "\
    database_name STRING, table_name STRING, rejected_at DATETIME NOT NULL, source_kind STRING, source_name STRING, \
    kafka_topic STRING, kafka_partition INT, source_offset BIGINT, reason STRING, raw VARBINARY, extent STRING, settings STRING";

/// What `raw` holds.
pub mod extent {
    pub const ROW: &str = "row";
    /// What should have held rows.
    pub const MESSAGE: &str = "message";
    /// Nothing, or only a start, so it cannot be replayed.
    pub const PART: &str = "part";
}

pub struct Origin<'a> {
    pub kind: &'a str,
    /// A label or a job.
    pub name: &'a str,
    /// With the partition.
    pub topic: Option<(&'a str, i32)>,
    /// Of a message, or else the line.
    pub offset: i64,
    /// When the row was first rejected, if that was not now.
    pub rejected_at: Option<i64>,
}

impl Ingest {
    /// Adds rows to the transaction. `origin_of` takes a rejection's place.
    pub async fn keep_rejected<'a>(
        &self,
        transaction: &mut Transaction,
        request: &LoadRequest,
        header: Option<&[String]>,
        rejections: Vec<Rejection>,
        origin_of: impl Fn(u64) -> Origin<'a>,
    ) -> Result<()> {
        if rejections.is_empty() {
            return Ok(());
        }
        let mut settings = request.settings.clone();
        settings.extend(header.map(|names| (HEADER_NAMES.to_owned(), serde_json::json!(names).to_string())));
        let settings = serde_json::json!(settings).to_string();
        let now = self.zone(Settings::Properties(&Properties::new()))?.to_local(self.catalog.now_micros());
        let describe = |mut rejection: Rejection| {
            let (Origin { kind, name, topic, offset, rejected_at }, limit) =
                (origin_of(rejection.place), MAX_STRING_BYTES as usize);
            let extent = match rejection.text.as_ref().filter(|text| text.len() <= limit) {
                None => extent::PART,
                Some(_) if rejection.is_outer => extent::MESSAGE,
                Some(_) => extent::ROW,
            };
            rejection.text.iter_mut().for_each(|text| text.truncate(limit));
            let reason = Value::text(rejection.reason());
            let (topic, partition) =
                topic.map(|(name, number)| (Value::text(name), Value::Int(number.into()))).unwrap_or_default();
            let (table, source) =
                ([&request.database, &request.table_name].map(Value::text), [kind, name].map(Value::text));
            let (place, raw) =
                ([topic, partition, Value::Int(offset.into())], rejection.text.map_or(Value::Null, Value::Bytes));
            let rest = [reason, raw, Value::text(extent), Value::text(&settings)];
            table
                .into_iter()
                .chain([Value::Int(rejected_at.unwrap_or(now).into())])
                .chain(source)
                .chain(place)
                .chain(rest)
                .collect()
        };
        let rows: Vec<Vec<Value>> = rejections.into_iter().map(describe).collect();
        let table = self.rejected_table().await?;
        let schema = &table.definition.schema;
        let columns = schema.columns.iter().enumerate();
        let arrays = columns.map(|(place, column)| array_of(column.data_type, rows.iter().map(|row| &row[place])));
        let batch = RecordBatch::try_new(schema.arrow(), arrays.collect())?;
        transaction.load(&table, LoadOptions::default())?.write(batch).await
    }

    /// Creates it if it is missing.
    pub async fn rejected_table(&self) -> Result<Arc<Table>> {
        let text = format!(
            "CREATE TABLE {DATABASE}.{TABLE} ({COLUMNS}) DUPLICATE KEY (database_name, table_name) \
             PARTITION BY date_trunc('day', rejected_at) DISTRIBUTED BY RANDOM BUCKETS 1"
        );
        let Statement::CreateTable(statement) = parse_first(&text, ParseOptions::default())?.statement else {
            unreachable!("the text creates a table")
        };
        let wanted = define_table(&self.catalog, statement, None, None)?;
        let shape = wanted.definition.schema.arrow();
        if self.catalog.current().table(DATABASE, TABLE).is_err() {
            match self.catalog.alter(Ddl::CreateDatabase { name: DATABASE.to_owned() }).await {
                Err(error) if error.kind != ErrorKind::DatabaseExists => return Err(error),
                _ => create_table(&self.catalog, wanted, true).await?,
            }
        }
        let table = self.catalog.snapshot().await?.table(DATABASE, TABLE)?.clone();
        let altered = || Error::invalid(format!("{DATABASE}.{TABLE} has other columns than Staffa gave it; drop it"));
        Some(table).filter(|table| table.definition.schema.arrow() == shape).ok_or_else(altered)
    }

    pub async fn drop_old_rejections(&self) -> Result<()> {
        let Ok(table) = self.catalog.current().table(DATABASE, TABLE).cloned() else { return Ok(()) };
        let oldest = [Value::Int((self.catalog.now_micros() - KEPT_MICROS).into())];
        for partition in table.partitions.iter() {
            if matches!(&partition.bounds, PartitionBounds::Range { upper: Some(end), .. } if end[..] < oldest[..]) {
                self.catalog.alter(Ddl::DropPartition { table: table.id, name: partition.name.clone() }).await?;
            }
        }
        Ok(())
    }
}
