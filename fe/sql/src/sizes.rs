//! The rows of tables and views, as far as the catalog knows them.

use staffa_catalog::CatalogState;
use staffa_catalog::state::Table;
use staffa_common::ids::{PartitionId, TableId, ViewId};
use staffa_common::manifest::{SegmentMeta, ShardManifest, Step, StoredView};

fn rows_of<'a>(segments: impl Iterator<Item = &'a SegmentMeta>) -> u64 {
    segments.map(|segment| u64::from(segment.rows)).sum()
}

/// Deleted and replaced rows count too. Rows in the write log count for every partition.
pub fn stored_rows(manifest: &ShardManifest, is_read: impl Fn(PartitionId) -> bool) -> u64 {
    let steps = || manifest.pending.iter().flat_map(|commit| &commit.steps);
    let loaded = steps().filter_map(|step| if let Step::Segment(segment) = step { Some(segment) } else { None });
    let logged = steps().filter_map(|step| if let Step::LogBatch { rows, .. } = step { Some(*rows) } else { None });
    rows_of(manifest.base.iter().chain(loaded).filter(|segment| is_read(segment.partition)))
        + logged.map(u64::from).sum::<u64>()
}

/// Rows that are not flushed yet are taken to shrink as the others did.
pub fn rows_in_view(manifest: &ShardManifest, view: ViewId) -> u64 {
    let (all, flushed) = (stored_rows(manifest, |_| true), rows_of(manifest.base.iter()));
    let stored = rows_of(manifest.view(view).into_iter().flat_map(StoredView::segments)).min(flushed);
    (all as f64 * (stored + 1) as f64 / (flushed + 1) as f64).ceil() as u64
}

pub fn table_rows(table: &Table) -> u64 {
    table.shards.iter().map(|shard| stored_rows(&shard.manifest, |_| true)).sum()
}

pub fn view_rows(table: &Table, view: ViewId) -> u64 {
    table.shards.iter().map(|shard| rows_in_view(&shard.manifest, view)).sum()
}

/// The rows that some tables and their views had when a plan was made.
pub struct Sizes(Vec<u64>);

impl Sizes {
    pub fn of(tables: &[TableId], catalog: &CatalogState) -> Self {
        let mut rows = Vec::new();
        for table in tables.iter().map(|id| &catalog.tables[id]) {
            rows.push(table_rows(table));
            rows.extend(table.views.iter().map(|view| view_rows(table, view.derivation.id)));
        }
        Self(rows)
    }

    /// Whether none has doubled or halved since.
    pub fn still_hold(&self, tables: &[TableId], catalog: &CatalogState) -> bool {
        Self::of(tables, catalog).0.into_iter().zip(&self.0).all(|(now, &then)| now.max(then) <= 2 * now.min(then))
    }
}
