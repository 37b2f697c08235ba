//! Counts and extremes of whole segments, which their footers hold.

use staffa_common::{Result, Value};
use staffa_segment::ColumnSummary;

use super::prune::prune;
use crate::execution::Held;
use crate::plan::{Aggregate, AggregateFunction, Scan, ScanColumn};

/// The aggregates over all of the scan's rows. `None` if some rows would have to be read.
pub fn summarise(held: &Held, scan: &Scan, aggregates: &[Aggregate]) -> Result<Option<Vec<Value>>> {
    use AggregateFunction::{Count, Max, Min};
    let is_known = |own: &Aggregate| matches!(own.function, Count | Min | Max);
    if scan.is_plain || !scan.filters.is_empty() || !aggregates.iter().all(is_known) {
        return Ok(None);
    }
    let (candidates, _) = prune(&held.storage, &held.tables[&scan.table], scan, &[])?;
    if candidates.iter().any(|candidate| candidate.share.of > 1) {
        return Ok(None);
    }
    let parts = || candidates.iter().map(|candidate| candidate.part());
    let deleted: u64 = parts().filter_map(|part| Some(part.deleted.as_ref()?.len())).sum();
    let rows = i128::from(parts().map(|part| u64::from(part.segment.rows())).sum::<u64>() - deleted);
    let value = |aggregate: &Aggregate| {
        let Some(slot) = aggregate.argument else { return Some(Value::Int(rows)) };
        let (_, ScanColumn::Stored(column)) = scan.columns.iter().find(|(own, _)| *own == slot)? else { return None };
        let summaries = Some(parts().map(|part| part.segment.summary(column))).filter(|_| deleted == 0)?;
        // Bounds on text are cut short.
        let bounds = |bound: fn(ColumnSummary) -> Value| {
            column.data_type.integer_range().map(|_| summaries.clone().map(bound).filter(|value| *value != Value::Null))
        };
        Some(match aggregate.function {
            Min => bounds(|own| own.min)?.min().unwrap_or_default(),
            Max => bounds(|own| own.max)?.max().unwrap_or_default(),
            _ => Value::Int(rows - summaries.clone().map(|own| i128::from(own.nulls)).sum::<i128>()),
        })
    };
    Ok(aggregates.iter().map(value).collect())
}
