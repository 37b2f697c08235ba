//! The scan that the fast one is tested against: it decodes every row of every segment, and skips nothing.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use staffa_common::Result;
use staffa_segment::PAGE_ROWS;

use super::columns::pack_row_address;
use crate::execution::Execution;
use crate::node::from_arrow;
use crate::pipeline::Pipeline;
use crate::plan::{Plan, Program, Scan, ScanColumn};

const BATCH_ROWS: usize = 8192;

/// A backend's side of a frontend's [`read_plainly`].
pub fn plain_pipeline(execution: &Arc<Execution>, scan: &Scan, slots: &SchemaRef) -> Result<Pipeline> {
    let columns: Vec<_> = scan.columns.iter().map(|(slot, _)| *slot).collect();
    let (execution, scan, schema) = (execution.clone(), scan.clone(), slots.clone());
    from_arrow(&columns, &columns.iter().copied().collect(), slots, move |emit| {
        read_plainly(&execution, &scan, &schema, emit)
    })
}

/// Gives the scan's columns, whose slots are their places in `schema`. The scan's filters are not applied.
pub fn read_plainly(
    execution: &Execution,
    scan: &Scan,
    schema: &SchemaRef,
    emit: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    if let Some(backends) = execution.backends() {
        let (slots, output) = (schema.clone(), scan.columns.iter().map(|(slot, _)| *slot).collect());
        let root = Plan::Scan(Scan { is_plain: true, ..scan.clone() });
        let program = Program { slots, scalars: Vec::new(), root, output, output_schema: schema.clone() };
        return backends.run(&program, execution, emit).map(drop);
    }
    let held = execution.held()?;
    let table = &held.tables[&scan.table];
    for &(bucket, share, ref shard) in &table.shards {
        let view = held.storage.view(shard, &table.schema)?;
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
            if part.deleted.is_some() || share.of > 1 {
                let is_live = |row| part.deleted.as_ref().is_none_or(|deleted| !deleted.contains(row));
                let is_read = |row| is_live(row) && share.has(view.parts.len(), index, row as usize / PAGE_ROWS);
                all = filter_record_batch(&all, &BooleanArray::from_iter(rows.map(is_read)))?;
            }
            for start in (0..all.num_rows()).step_by(BATCH_ROWS) {
                execution.check_cancelled()?;
                emit(all.slice(start, BATCH_ROWS.min(all.num_rows() - start)))?;
            }
        }
    }
    Ok(())
}
