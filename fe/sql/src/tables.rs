//! Tables as DataFusion sees them. Every field may hold NULL there, and has a name that the binder made unique:
//! stock operators move filters by name, and would move one to the wrong side of a join.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{TableScan, TableSource};
use datafusion::physical_plan::streaming::PartitionStream;
use staffa_catalog::state::Table;
use staffa_common::Result;
use staffa_common::ids::{PartitionId, TableId};
use staffa_common::schema::{Column, TableSchema};
use staffa_common::view::{Derivation, MaterializedView};
use staffa_exec::plan::{Scan, ScanColumn, Slot};
use staffa_exec::{Execution, from_datafusion, operator_stream, read_plainly};

/// The hidden column through which `UPDATE` and `DELETE` name the rows that they change.
pub const ROW_ADDRESS: &str = "__row_address";

pub struct StoredTable {
    pub id: TableId,
    pub name: String,
    /// The materialized view whose columns it gives, in place of the table's.
    pub view: Option<Arc<Derivation>>,
    definition: Arc<TableSchema>,
    partitions: Option<Vec<PartitionId>>,
    fields: SchemaRef,
}

impl StoredTable {
    /// With one field more than the table has columns, the last is the row's address.
    pub fn new(name: String, table: &Table, partitions: Option<Vec<PartitionId>>, fields: SchemaRef) -> Self {
        Self { id: table.id, name, view: None, definition: table.definition.schema.clone(), partitions, fields }
    }

    pub fn through(&self, view: &MaterializedView, fields: SchemaRef) -> Self {
        let (name, view) = (format!("{} view {}", self.name, view.name), Some(view.derivation.clone()));
        Self { id: self.id, name, view, definition: self.definition.clone(), partitions: None, fields }
    }

    pub fn of(scan: &TableScan) -> Option<&Self> {
        (&*scan.source as &dyn std::any::Any).downcast_ref()
    }

    /// The column that a scan gives at `position`, unless that is the row's address.
    pub fn stored_column(&self, scan: &TableScan, position: usize) -> Option<&Column> {
        let index = scan.projection.as_ref().map_or(position, |projection| projection[position]);
        match &self.view {
            Some(view) => view.columns().nth(index).map(|derived| &derived.column),
            None => self.definition.columns.get(index),
        }
    }

    /// Whether a scan names no partitions and no rows.
    pub fn is_whole(&self, scan: &TableScan) -> bool {
        let mut positions = 0..scan.projected_schema.fields().len();
        self.partitions.is_none() && positions.all(|position| self.stored_column(scan, position).is_some())
    }

    pub fn scan(&self, scan: &TableScan, slots: impl IntoIterator<Item = Slot>) -> Scan {
        let column =
            |position| self.stored_column(scan, position).cloned().map_or(ScanColumn::RowAddress, ScanColumn::Stored);
        Scan {
            table: self.id,
            name: self.name.clone(),
            view: self.view.clone(),
            partitions: self.partitions.clone(),
            columns: slots.into_iter().enumerate().map(|(position, slot)| (slot, column(position))).collect(),
            filters: Vec::new(),
            is_plain: false,
        }
    }
}

impl TableSource for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.fields.clone()
    }
}

/// Rows made for one statement, as those of `information_schema` are.
pub fn memory_table(rows: &RecordBatch, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
    let rows = RecordBatch::try_new(schema.clone(), rows.columns().to_vec())?;
    Ok(provider_as_source(Arc::new(MemTable::try_new(schema, vec![vec![rows]]).map_err(from_datafusion)?)))
}

/// A table read for stock operators, with nothing skipped.
pub struct PlainScan {
    pub scan: Arc<Scan>,
    pub schema: SchemaRef,
    pub execution: Arc<Execution>,
}

impl fmt::Debug for PlainScan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.scan.name)
    }
}

impl PartitionStream for PlainScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (scan, schema, execution) = (self.scan.clone(), self.schema.clone(), self.execution.clone());
        operator_stream(self.schema.clone(), move |emit| read_plainly(&execution, &scan, &schema, emit))
    }
}
