//! What the planner asks of storage. Both answers come from what loads leave behind, so there is no `ANALYZE`.

use arrow::datatypes::SchemaRef;
use staffa_common::Result;
use staffa_common::ids::TableId;
use staffa_common::schema::Column;
use staffa_segment::DistinctSketch;

use super::Scanner;
use crate::execution::Execution;
use crate::plan::Scan;

const SAMPLED_PAGES: usize = 16;
const SAMPLED_BLOCKS: usize = 16;

/// The rows that a scan gives, judged by running its filters on a few blocks.
pub fn estimate_rows(execution: &Execution, slots: &SchemaRef, scan: &Scan) -> Result<f64> {
    let scanner = Scanner::open_for_planning(execution, slots, scan)?;
    if scanner.sieve.is_empty() {
        return Ok(scanner.rows() as f64);
    }
    let mut cursors = Vec::new();
    let pages: Vec<usize> =
        (0..scanner.morsels.len()).filter(|&morsel| !matches!(scanner.page_tests(morsel), Ok(None))).collect();
    for &morsel in pages.iter().step_by(pages.len().div_ceil(SAMPLED_PAGES).max(1)) {
        cursors.extend(scanner.open_morsel(morsel)?);
    }
    let (sampled_pages, blocks) = (cursors.len(), cursors.iter().map(|cursor| cursor.blocks()).sum::<usize>());
    let stride = blocks.div_ceil(SAMPLED_BLOCKS).max(1);
    let (mut turns, mut passed) = ((0..stride).cycle(), 0);
    for mut cursor in cursors {
        cursor.retain_blocks(|| turns.next() == Some(0));
        // A filter that fails here will fail the query too, if a row of the query reaches it.
        _ = cursor.read(&mut |batch| {
            passed += batch.rows;
            Ok(())
        });
    }
    Ok((passed as f64).max(0.5) * stride as f64 * pages.len() as f64 / sampled_pages.max(1) as f64)
}

/// The distinct values in a column, and the rows in its table.
pub fn estimate_distinct(execution: &Execution, table: TableId, column: &Column) -> Result<(f64, f64)> {
    let table = &execution.tables[&table];
    let (mut sketch, mut rows) = (DistinctSketch::default(), 0.0);
    let (mut min, mut max) = (f64::MAX, f64::MIN);
    for shard in &table.shards {
        for part in &execution.storage.view(shard, &table.schema)?.parts {
            rows += f64::from(part.segment.rows());
            let Some(meta) = part.segment.column(column.id) else { continue };
            sketch.merge(&meta.sketch);
            if let Some((low, high)) = meta.summary.min.as_int().zip(meta.summary.max.as_int()) {
                (min, max) = (min.min(low as f64), max.max(high as f64));
            }
        }
    }
    // An estimate within the sketch's error of a known ceiling most likely is that ceiling, as for any key.
    let ceiling = if min <= max { (max - min + 1.0).min(rows) } else { rows };
    let estimate = sketch.estimate();
    Ok((if estimate > ceiling * 0.8 { ceiling } else { estimate }.max(1.0), rows))
}
