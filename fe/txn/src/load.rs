//! One transaction's writes to one table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use arrow::datatypes::{DataType as ArrowType, Field, Schema, SchemaRef};
use staffa_catalog::state::Table;
use staffa_common::backend::DeleteMarks;
use staffa_common::ids::TxnId;
use staffa_common::manifest::RowAddress;
use staffa_common::rows::plain_bytes;
use staffa_common::schema::KeyModel;
use staffa_common::{Error, Result};

use crate::buffers::{Buffers, INBOX_BYTES};
use crate::labels::Claim;
use crate::router::Router;
use crate::staging::{FileNames, Staging};
use crate::unnamed::Unnamed;
use crate::{LoadOptions, Transaction, Turn, Writer};

/// Nothing is visible until [`Load::commit`]. Dropping a load aborts it and frees its label.
pub struct Load {
    pub(crate) writer: Arc<Writer>,
    /// As of the snapshot that the load began on.
    pub(crate) table: Arc<Table>,
    /// As the load read it, if its rows depend on that.
    pub(crate) read: Option<Arc<Table>>,
    pub(crate) claim: Arc<Claim>,
    pub(crate) options: LoadOptions,
    pub(crate) router: Router,
    pub(crate) buffers: Buffers,
    /// By bucket.
    pub(crate) marks: BTreeMap<usize, DeleteMarks>,
    pub(crate) staging: Staging,
    pub(crate) unnamed: Option<Unnamed>,
    /// Whole rows, and on keyed tables the flag that says a row deletes its key.
    shape: SchemaRef,
    /// This load's part of [`Writer::buffered`].
    counted_bytes: usize,
    /// Set while a call runs, and left set if it fails or is abandoned: some of its rows may be lost.
    is_broken: bool,
}

impl Load {
    pub(crate) fn new(
        writer: Arc<Writer>,
        table: Arc<Table>,
        names: Arc<FileNames>,
        claim: Arc<Claim>,
        options: LoadOptions,
    ) -> Result<Self> {
        let schema = &table.definition.schema;
        let mut fields = schema.arrow().fields().to_vec();
        if schema.model != KeyModel::Duplicate {
            fields.push(Arc::new(Field::new("deletes", ArrowType::Boolean, false)));
        }
        Ok(Self {
            router: Router::new(table.clone(), options.partitions.as_deref(), &writer.partition_indexes)?,
            buffers: Buffers::new(writer.options.segment),
            marks: BTreeMap::new(),
            staging: Staging::new(writer.clone(), table.clone(), names, options.rule.as_deref()),
            shape: Arc::new(Schema::new(fields)),
            read: options.reads_table.then(|| table.clone()),
            unnamed: None,
            counted_bytes: 0,
            is_broken: false,
            writer,
            table,
            claim,
            options,
        })
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub fn txn(&self) -> TxnId {
        self.staging.names.txn
    }

    pub fn label(&self) -> &str {
        &self.claim.label
    }

    /// The rows that no partition would take, each with the reason. Writing one fails the load.
    pub fn misplaced(&self, rows: &RecordBatch) -> Result<Vec<(usize, String)>> {
        self.router.misplaced(&self.shaped(rows, None)?)
    }

    /// Fails as writing a row that deletes its key would.
    pub fn check_takes_deletes(&self) -> Result<()> {
        if self.options.rule.as_ref().is_some_and(|rule| rule.condition.is_some()) {
            Err(Error::unsupported("a delete in a load with merge_condition"))
        } else if self.table.definition.schema.model == KeyModel::Duplicate {
            Err(Error::invalid("a duplicate key table has no key to delete by"))
        } else {
            Ok(())
        }
    }

    /// Adds whole rows, already checked for length and NULL. Waits while too much is in memory.
    pub async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.write_changes(rows, None).await
    }

    /// Deletes by key, in order with the written rows. Takes whole rows, of which only the key and sequence count.
    pub async fn delete_keys(&mut self, rows: RecordBatch) -> Result<()> {
        let deletes = BooleanBuffer::new_set(rows.num_rows());
        self.write_changes(rows, Some(&deletes)).await
    }

    /// Has the effect of `reads_table`, for a later snapshot's version of the table.
    pub fn depend_on(&mut self, read: &Arc<Table>) {
        self.read = Some(read.clone());
    }

    /// Deletes rows of the snapshot's views, before any written row applies. Needs `reads_table`.
    pub async fn delete_rows(&mut self, rows: Vec<RowAddress>) -> Result<()> {
        self.start_call()?;
        if self.read.is_none() {
            return Err(Error::internal("a load that deletes rows by their place must be begun with reads_table"));
        }
        for same_part in rows.chunk_by(|left, right| (left.shard, left.part) == (right.shard, right.part)) {
            let marks = self.marks.entry(self.table.bucket_of(same_part[0].shard)?).or_default();
            marks.entry(same_part[0].part).or_default().extend(same_part.iter().map(|address| address.row));
        }
        self.is_broken = false;
        Ok(())
    }

    /// See [`Transaction::interrupted_by`].
    pub fn interrupted_by(self, cause: impl Future<Output = Error> + Send + 'static) -> Transaction {
        Transaction::from(self).interrupted_by(cause)
    }

    pub async fn commit(self) -> Result<()> {
        Transaction::from(self).commit().await
    }

    pub async fn commit_in_turn(self, turn: &Turn) -> Result<()> {
        Transaction::from(self).commit_in_turn(turn).await
    }

    pub(crate) fn start_call(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(Error::invalid(format!("load '{}' cannot go on, since an earlier write failed", self.label())));
        }
        Ok(())
    }

    /// Writes some rows, and deletes the keys of the others, in order.
    pub async fn write_changes(&mut self, rows: RecordBatch, deletes: Option<&BooleanBuffer>) -> Result<()> {
        self.start_call()?;
        let rows = self.shaped(&rows, deletes)?;
        let pieces = plain_bytes(rows.columns()).div_ceil(INBOX_BYTES.min(self.writer.options.buffer_bytes));
        let piece_rows = rows.num_rows().div_ceil(pieces.max(1)).max(1);
        for start in (0..rows.num_rows()).step_by(piece_rows) {
            let piece = rows.slice(start, piece_rows.min(rows.num_rows() - start));
            let (slots, buckets) = (self.router.partitions(&piece)?, self.router.buckets(&piece));
            self.buffers.push(piece, &slots, buckets.as_deref())?;
            self.keep_to_budget();
            self.spill_full().await?;
        }
        self.is_broken = false;
        Ok(())
    }

    fn shaped(&self, rows: &RecordBatch, deletes: Option<&BooleanBuffer>) -> Result<RecordBatch> {
        let (schema, count) = (&self.table.definition.schema, rows.num_rows());
        let (mut columns, deleted): (Vec<ArrayRef>, _) =
            (rows.columns().to_vec(), deletes.map_or(0, BooleanBuffer::count_set_bits));
        if deleted > 0 {
            self.check_takes_deletes()?;
        }
        if schema.model != KeyModel::Duplicate {
            let flags = BooleanArray::new(deletes.cloned().unwrap_or_else(|| BooleanBuffer::new_unset(count)), None);
            for (array, column) in columns.iter_mut().zip(&schema.columns).filter(|_| deleted > 0) {
                if !schema.key.contains(&column.id) && schema.sequence != Some(column.id) {
                    *array = nullif(array, &flags)?;
                }
            }
            columns.push(Arc::new(flags));
        }
        RecordBatch::try_new(self.shape.clone(), columns).map_err(Error::internal)
    }

    fn keep_to_budget(&mut self) {
        let budget = self.writer.options.buffer_bytes;
        self.buffers.close_quiet(budget / 8);
        let memory = self.buffers.memory;
        let others = self.writer.buffered.load(Ordering::Relaxed) - self.counted_bytes;
        let allowance = (2 * budget).saturating_sub(others).clamp(budget / 16, budget);
        if memory > allowance {
            // Sheds a little more, so that the buffers are not ranked again for every batch.
            self.buffers.close_fullest(memory - allowance + allowance / 8, |buffer| buffer.memory);
        }
        self.count_bytes(self.buffers.memory);
    }

    fn count_bytes(&mut self, bytes: usize) {
        let growth = bytes.wrapping_sub(std::mem::replace(&mut self.counted_bytes, bytes));
        self.writer.buffered.fetch_add(growth, Ordering::Relaxed);
    }

    pub(crate) async fn spill_full(&mut self) -> Result<()> {
        for (tablet, buffer) in std::mem::take(&mut self.buffers.full) {
            self.staging.spill(tablet, buffer).await?;
        }
        Ok(())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.count_bytes(0);
    }
}
