//! The changes that one commit of a sync makes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use futures::TryStreamExt;
use mysql_async::Value as Raw;
use staffa_catalog::jobs::{Job, Properties, SourceTable, SyncedTable};
use staffa_catalog::state::Table;
use staffa_common::ids::TableId;
use staffa_common::loads::RowCounts;
use staffa_common::schema::KeyModel;
use staffa_common::text::{check_bytes, format_value};
use staffa_common::time_zone::TimeZone;
use staffa_common::value::array_of;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use staffa_ingest::Settings;
use staffa_parser::{parse_expression, quote_name, quote_text};
use staffa_txn::{LoadOptions, Transaction};

use super::Halt;
use super::targets::{SOURCE_COLUMN, holds, key_of, kinds_of, source_label};
use super::values::Kind;
use crate::{Streams, table_name};

const BUFFER_ROWS: usize = 4096;
const BUFFER_BYTES: usize = 8 << 20;
/// Changes to tables with no key wait in memory until the commit.
const MAX_UNKEYED_BYTES: usize = 512 << 20;
/// With more values than this, a scan for rows to delete has no filter.
const MAX_FILTER_VALUES: usize = 1000;

type Row = Vec<Value>;

/// Makes rows of a table from those of one of its sources.
pub(super) struct Shaper {
    pub table: Arc<Table>,
    name: String,
    source: String,
    /// For each of the source's columns, its place in the table and whether it is of the key.
    columns: Vec<(Kind, usize, bool)>,
    /// Holds what the source does not give.
    blank: Row,
    zone: TimeZone,
}

impl Shaper {
    pub fn new(streams: &Streams, job: &Job, target: &SyncedTable, source: &SourceTable) -> Result<Self> {
        let state = streams.ingest.catalog.current();
        let table = state.table(&job.database, &target.name).ok().filter(|table| Some(table.id) == target.id);
        let table =
            table.ok_or_else(|| Error::invalid(format!("table '{}' was dropped or renamed", target.name)))?.clone();
        let (schema, zone) = (&table.definition.schema, streams.ingest.zone(Settings::Properties(&Properties::new()))?);
        let now = zone.to_local(streams.ingest.catalog.now_micros());
        let mut blank: Row =
            schema.columns.iter().map(|column| column.default_value(now).unwrap_or_default()).collect();
        let place_of = |name: &str, wanted| {
            let place = schema.position_named(name).filter(|&place| holds(schema.columns[place].data_type, wanted));
            place.ok_or_else(|| Error::invalid(format!("table '{}' has lost its column `{name}`", target.name)))
        };
        if target.is_merged {
            blank[place_of(SOURCE_COLUMN, DataType::STRING)?] = Value::text(source_label(job, source));
        }
        let mut columns = Vec::new();
        for (column, kind) in source.columns.iter().zip(kinds_of(source)?) {
            let place = place_of(&column.name, kind.data_type())?;
            columns.push((kind, place, key_of(source).contains(&column.name)));
        }
        Ok(Self {
            name: target.name.clone(),
            source: format!("{}.{}", source.database, source.name),
            table,
            columns,
            blank,
            zone,
        })
    }

    pub fn row(&self, raw: Vec<Raw>) -> Result<Row> {
        let (mut row, columns) = (self.blank.clone(), &self.table.definition.schema.columns);
        let at =
            |place: usize, error: Error| error.at(format_args!("{}, column `{}`", self.source, columns[place].name));
        for ((kind, place, is_key), raw) in self.columns.iter().zip(raw) {
            row[*place] = kind.value(raw, *is_key, self.zone).map_err(|error| at(*place, error))?;
        }
        for (place, (value, column)) in row.iter().zip(columns).enumerate() {
            let fault = match value {
                Value::Bytes(bytes) => {
                    check_bytes(bytes, column.data_type).err().map(|unfit| unfit.reason(column.data_type))
                }
                Value::Null if !column.nullable => {
                    Some("is NULL or an impossible date, and the column is NOT NULL".to_owned())
                }
                _ => None,
            };
            if let Some(fault) = fault {
                return Err(at(place, Error::new(ErrorKind::BadValue, format!("a value {fault}"))));
            }
        }
        Ok(row)
    }

    pub fn has_same_key(&self, left: &Row, right: &Row) -> bool {
        let mut key = self.columns.iter().filter(|(_, _, is_key)| *is_key).peekable();
        key.peek().is_some() && key.all(|(_, place, _)| left[*place] == right[*place])
    }
}

struct Changes {
    table: Arc<Table>,
    name: String,
    options: LoadOptions,
    /// In order, with whether each deletes its key.
    rows: Vec<Row>,
    deletes: Vec<bool>,
    bytes: usize,
    /// In a table with no key, how many more of each row there are.
    gains: HashMap<Row, i64>,
    /// The sources whose old rows go.
    cleared: Vec<String>,
}

pub(super) struct Batch {
    transaction: Transaction,
    tables: BTreeMap<TableId, Changes>,
    pub counts: RowCounts,
    unkeyed_bytes: usize,
}

fn bytes_of(row: &Row) -> usize {
    row.iter().map(|value| if let Value::Bytes(bytes) = value { bytes.len() } else { 0 } + size_of::<Value>()).sum()
}

impl Batch {
    pub fn new(transaction: Transaction) -> Self {
        Self { transaction, tables: BTreeMap::new(), counts: RowCounts::default(), unkeyed_bytes: 0 }
    }

    fn changes<'a>(tables: &'a mut BTreeMap<TableId, Changes>, shaper: &Shaper) -> Result<&'a mut Changes> {
        let changes = tables.entry(shaper.table.id).or_insert_with(|| {
            let (options, rows, deletes, bytes, gains, cleared) = Default::default();
            Changes {
                table: shaper.table.clone(),
                name: shaper.name.clone(),
                options,
                rows,
                deletes,
                bytes,
                gains,
                cleared,
            }
        });
        let is_same = changes.table.definition.schema.version == shaper.table.definition.schema.version;
        is_same
            .then_some(changes)
            .ok_or_else(|| Error::new(ErrorKind::Conflict, "a table's columns changed during a commit"))
    }

    /// Removes the rows that came from `label`, or with none the whole table's. It must come before any row.
    pub fn clear(&mut self, shaper: &Shaper, label: Option<String>) -> Result<()> {
        let changes = Self::changes(&mut self.tables, shaper)?;
        changes.options.overwrite = label.is_none();
        changes.cleared.extend(label);
        Ok(())
    }

    /// For a row that nothing later in the batch removes.
    pub async fn append(&mut self, shaper: &Shaper, row: Row) -> Result<()> {
        self.push(shaper, row, false).await
    }

    pub async fn change(&mut self, shaper: &Shaper, row: Row, deletes: bool) -> Result<(), Halt> {
        if shaper.table.definition.schema.model != KeyModel::Duplicate {
            return Ok(self.push(shaper, row, deletes).await?);
        }
        let bytes = bytes_of(&row);
        self.counts += RowCounts { loaded: 1, bytes: bytes as u64, ..RowCounts::default() };
        self.unkeyed_bytes += bytes;
        *Self::changes(&mut self.tables, shaper)?.gains.entry(row).or_default() += if deletes { -1 } else { 1 };
        if self.unkeyed_bytes > MAX_UNKEYED_BYTES { Err(Halt::copy_table(&shaper.name)) } else { Ok(()) }
    }

    async fn push(&mut self, shaper: &Shaper, row: Row, deletes: bool) -> Result<()> {
        let (changes, bytes) = (Self::changes(&mut self.tables, shaper)?, bytes_of(&row));
        self.counts += RowCounts { loaded: 1, bytes: bytes as u64, ..RowCounts::default() };
        changes.push(row, deletes, &mut self.transaction).await
    }

    /// Gives the transaction, ready to commit.
    pub async fn finish(mut self, streams: &Streams, database: &str) -> Result<Transaction, Halt> {
        for changes in self.tables.values_mut() {
            for (row, gain) in Vec::from_iter(changes.gains.extract_if(|_, gain| *gain >= 0)) {
                for row in std::iter::repeat_n(row, gain as usize) {
                    changes.push(row, false, &mut self.transaction).await?;
                }
            }
            changes.write(&mut self.transaction).await?;
        }
        let reading =
            self.tables.values_mut().filter(|changes| !changes.gains.is_empty() || !changes.cleared.is_empty());
        for changes in reading {
            // Rows are deleted by their place, which a flush would change.
            self.transaction.take_turns(&[]).await?;
            changes.delete_old(&mut self.transaction, streams, database).await?;
        }
        Ok(self.transaction)
    }
}

impl Changes {
    async fn push(&mut self, row: Row, deletes: bool, transaction: &mut Transaction) -> Result<()> {
        self.bytes += bytes_of(&row);
        self.rows.push(row);
        self.deletes.push(deletes);
        if self.rows.len() >= BUFFER_ROWS || self.bytes >= BUFFER_BYTES {
            self.write(transaction).await
        } else {
            Ok(())
        }
    }

    async fn write(&mut self, transaction: &mut Transaction) -> Result<()> {
        let (rows, deletes) = (std::mem::take(&mut self.rows), BooleanBuffer::from(std::mem::take(&mut self.deletes)));
        self.bytes = 0;
        let schema = &self.table.definition.schema;
        let columns = schema.columns.iter().enumerate();
        let arrays =
            columns.map(|(place, column)| array_of(column.data_type, rows.iter().map(|row| &row[place]))).collect();
        let batch = RecordBatch::try_new(schema.arrow(), arrays)?;
        transaction.load(&self.table, self.options.clone())?.write_changes(batch, Some(&deletes)).await
    }

    /// Narrows the scan to the values that the rows have in the first column that can be compared by its text.
    fn filter(&self) -> Option<String> {
        let list = |name: &str, values: Vec<String>| format!("{} IN ({})", quote_name(name), values.join(", "));
        if !self.cleared.is_empty() {
            return Some(list(SOURCE_COLUMN, self.cleared.iter().map(|label| quote_text(label)).collect()));
        }
        self.table.definition.schema.columns.iter().enumerate().find_map(|(place, column)| {
            let literal = |row: &Row| match (&row[place], column.data_type) {
                (value @ Value::Int(_), own) if own.is_integer() => Some(format_value(value, own)),
                (value @ Value::Bytes(_), own @ DataType::Varchar(_)) => Some(quote_text(&format_value(value, own))),
                _ => None,
            };
            let values: BTreeSet<_> = self.gains.keys().map(literal).collect::<Option<_>>()?;
            (values.len() <= MAX_FILTER_VALUES).then(|| list(&column.name, Vec::from_iter(values)))
        })
    }

    async fn delete_old(
        &mut self,
        transaction: &mut Transaction,
        streams: &Streams,
        database: &str,
    ) -> Result<(), Halt> {
        let (snapshot, load) =
            (streams.ingest.catalog.snapshot().await?, transaction.load(&self.table, self.options.clone())?);
        let current = snapshot.table(database, &self.name).ok().filter(|current| current.id == self.table.id);
        load.depend_on(current.ok_or_else(|| Error::new(ErrorKind::Conflict, "a table was replaced during a commit"))?);
        let columns = self.table.definition.schema.columns.iter().filter(|_| self.cleared.is_empty());
        let (names, filter) = (Vec::from_iter(columns.map(|column| column.name.as_str())), self.filter());
        let filter = filter.as_deref().map(parse_expression).transpose()?;
        let mut found = streams.tables.scan(&snapshot, table_name(database, &self.name), &names, filter).await?;
        while let Some((mut addresses, batch)) = found.try_next().await? {
            let mut rows = 0..;
            addresses.retain(|_| {
                let place = rows.next().expect("the range has no end");
                let row: Row = batch.columns().iter().map(|column| Value::from_array(column, place)).collect();
                !self.cleared.is_empty()
                    || self.gains.get_mut(&row).filter(|gain| **gain < 0).map(|gain| *gain += 1).is_some()
            });
            load.delete_rows(addresses).await?;
        }
        // The table is not as the source's was, perhaps since someone wrote to it.
        if self.gains.values().any(|gain| *gain < 0) { Err(Halt::copy_table(&self.name)) } else { Ok(()) }
    }
}
