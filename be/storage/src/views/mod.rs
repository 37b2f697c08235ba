//! Materialized views: sorted levels of rows that stand for one version of a shard.
//!
//! A manifest lists each view's segments as of its base. A reader adds the changes of the pending commits as further
//! levels, and a flush stores those. So a view is exact at every version, and no load waits for it.
//!
//! A grouped view's rows are partial totals. Taking a row out of a group that has others only adds a row of negative
//! sums. A group that may have emptied, or lost its least value, is looked up and written afresh.

mod advance;
mod flush;
mod fold;
mod levels;
mod memo;
mod repair;
mod sweep;

use std::sync::Arc;

use staffa_common::backend::{MAX_TABLET_ROWS, SegmentLimits};
use staffa_common::ids::ColumnId;
use staffa_common::manifest::ShardManifest;
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::view::Derivation;
use staffa_common::{DataType, Error, ErrorKind, Result};

pub(crate) use self::memo::ViewMemo;
use crate::{ShardView, Storage};

/// A query reads no more of a table's rows than this to bring a view up to date. The table answers it sooner.
const QUERY_ROWS: u64 = 1 << 18;
const QUERY_LIMITS: SegmentLimits = SegmentLimits { rows: MAX_TABLET_ROWS, plain_bytes: 64 << 20 };

/// The work on one view of one shard.
struct Upkeep<'a> {
    storage: &'a Storage,
    table: &'a TableSchema,
    view: &'a Derivation,
    /// The view's keys, the partition that its row comes from, and its measures. All but the measures sort it.
    stored: TableSchema,
    limits: SegmentLimits,
    /// The most rows of the table to read.
    budget: Option<u64>,
}

impl<'a> Upkeep<'a> {
    fn new(storage: &'a Storage, table: &'a TableSchema, view: &'a Derivation, limits: SegmentLimits) -> Self {
        let partition = Column::new(ColumnId(Derivation::FIRST_COMPUTED_ID - 1), "partition", DataType::BigInt);
        let mut columns: Vec<_> = view.keys.iter().map(|key| key.column.clone()).chain([partition]).collect();
        let key: Vec<_> = columns.iter().map(|column| column.id).collect();
        columns.extend(view.measures.iter().map(|measure| measure.column.clone()));
        let (model, sort_key) = (KeyModel::Duplicate, key.clone());
        let stored = TableSchema { version: 0, columns, model, key, sort_key, sequence: None };
        Self { storage, table, view, stored, limits, budget: None }
    }

    /// Counts the partition too.
    fn key_count(&self) -> usize {
        self.stored.key.len()
    }

    fn afford(&self, rows: u64) -> Result<()> {
        if self.budget.is_some_and(|budget| rows > budget) { Err(unusable("it is catching up")) } else { Ok(()) }
    }
}

fn unusable(reason: &str) -> Error {
    Error::new(ErrorKind::UnusableView, format!("the materialized view cannot answer: {reason}"))
}

impl Storage {
    /// The rows of a view at `manifest`. How they divide into parts differs between replicas. Blocks unless it is
    /// remembered. Fails with `UnusableView` where that would take long.
    pub(crate) fn derived(
        &self,
        manifest: &ShardManifest,
        table: &TableSchema,
        view: &Derivation,
    ) -> Result<Arc<ShardView>> {
        if let Some(known) = self.views.remembered(manifest.stamp(), view.id) {
            return Ok(known);
        }
        let upkeep = Upkeep { budget: Some(QUERY_ROWS), ..Upkeep::new(self, table, view, QUERY_LIMITS) };
        Ok(self.views.state(&upkeep, manifest)?.rows.clone())
    }

    /// Works out the views that the shard lacks, so that its next flush here need only store them.
    /// The caller holds the manifest's snapshot until then.
    pub async fn prepare_views(
        &self,
        table: Arc<TableSchema>,
        manifest: ShardManifest,
        views: Vec<Arc<Derivation>>,
        limits: SegmentLimits,
    ) -> Result<()> {
        self.in_background(move |this| {
            let prepare =
                |view: &Derivation| match this.views.state(&Upkeep::new(this, &table, view, limits), &manifest) {
                    // Any other failure is remembered, and the flush records it.
                    Err(error) if error.is_replica_fault() => Err(error),
                    _ => Ok(()),
                };
            flush::side_by_side(&views, prepare).map(drop)
        })
        .await
    }
}
