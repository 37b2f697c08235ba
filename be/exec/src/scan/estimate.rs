//! What the planner asks of storage. The answers come from what loads leave behind, so there is no `ANALYZE`.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use staffa_common::Result;
use staffa_common::ids::{ColumnId, TableId};
use staffa_segment::DistinctSketch;

use super::{ScanReport, Scanner};
use crate::execution::Held;
use crate::plan::Scan;
use crate::portable;

const SAMPLED_PAGES: usize = 16;
const SAMPLED_BLOCKS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// The rows that a scan gives, judged by running its filters on a few blocks.
    Rows(#[serde(with = "portable")] SchemaRef, Scan),
    /// What a scan skips.
    Skipping(#[serde(with = "portable")] SchemaRef, Scan),
    /// The distinct values in a column, and the rows in its table.
    Distinct(TableId, ColumnId),
}

/// Answers for different buckets add up. Each question fills in only its own fields.
#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub rows: f64,
    pub(crate) skipping: ScanReport,
    sketch: DistinctSketch,
    /// Of an integer column.
    pub bounds: Option<(i128, i128)>,
}

impl Answer {
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.skipping.add(&other.skipping);
        self.add_values(&other.sketch, other.bounds);
    }

    fn add_values(&mut self, sketch: &DistinctSketch, bounds: Option<(i128, i128)>) {
        self.sketch.merge(sketch);
        self.bounds = self.bounds.into_iter().chain(bounds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }

    pub fn distinct_values(&self) -> f64 {
        // An estimate within the sketch's error of a known ceiling most likely is that ceiling, as for any key.
        let ceiling = self.bounds.map_or(self.rows, |(min, max)| (max as f64 - min as f64 + 1.0).min(self.rows));
        let estimate = self.sketch.estimate();
        if estimate > ceiling * 0.8 { ceiling } else { estimate }.max(1.0)
    }
}

impl Held {
    pub(crate) fn answer(&self, question: &Question) -> Result<Answer> {
        let mut answer = Answer::default();
        match question {
            Question::Rows(slots, scan) => answer.rows = sample(&Scanner::open_for_planning(self, slots, scan)?)?,
            Question::Skipping(slots, scan) => {
                let scanner = Scanner::open_for_planning(self, slots, scan)?;
                scanner.survey()?;
                answer.skipping.add(&scanner.report);
            }
            Question::Distinct(table, column) => {
                let table = &self.tables[table];
                for (.., shard) in &table.shards {
                    for part in &self.storage.view(shard, &table.schema)?.parts {
                        answer.rows += f64::from(part.segment.rows());
                        let Some(meta) = part.segment.column(*column) else { continue };
                        answer.add_values(&meta.sketch, meta.summary.min.as_int().zip(meta.summary.max.as_int()));
                    }
                }
            }
        }
        Ok(answer)
    }
}

fn sample(scanner: &Scanner) -> Result<f64> {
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
