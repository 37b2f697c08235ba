//! The scan that the fast one is tested against: it decodes every row of every segment, and skips nothing.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use staffa_common::Result;

use super::columns::pack_row_address;
use crate::execution::Execution;
use crate::plan::{Scan, ScanColumn};

const BATCH_ROWS: usize = 8192;

/// Gives the scan's columns as `schema`. The scan's filters are not applied.
pub fn read_plainly(
    execution: &Execution,
    scan: &Scan,
    schema: &SchemaRef,
    emit: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let table = &execution.tables[&scan.table];
    for (bucket, shard) in table.shards.iter().enumerate() {
        let view = execution.storage.view(shard, &table.schema)?;
        let parts = view.parts.iter().enumerate();
        for (index, part) in
            parts.filter(|(_, part)| scan.partitions.as_ref().is_none_or(|only| only.contains(&part.partition)))
        {
            let rows = 0..part.segment.rows();
            let read = |(_, column): &(_, ScanColumn)| match column {
                ScanColumn::Stored(column) => part.segment.read(column),
                ScanColumn::RowAddress => Ok(Arc::new(Int64Array::from_iter_values(
                    rows.clone().map(|row| pack_row_address(bucket, index, row)),
                )) as ArrayRef),
            };
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            let mut all = RecordBatch::try_new_with_options(
                schema.clone(),
                scan.columns.iter().map(read).collect::<Result<_>>()?,
                &options,
            )?;
            if let Some(deleted) = &part.deleted {
                all = filter_record_batch(&all, &BooleanArray::from_iter(rows.map(|row| !deleted.contains(row))))?;
            }
            for start in (0..all.num_rows()).step_by(BATCH_ROWS) {
                execution.check_cancelled()?;
                emit(all.slice(start, BATCH_ROWS.min(all.num_rows() - start)))?;
            }
        }
    }
    Ok(())
}
