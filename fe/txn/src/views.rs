//! The first build of a materialized view. After it, every flush keeps the view up.

use std::sync::Arc;

use staffa_backend::calls::PrepareViews;
use staffa_catalog::placement::Bucket;
use staffa_catalog::state::{Table, ViewState};
use staffa_common::ids::{TableId, ViewId};
use staffa_common::manifest::ShardManifest;
use staffa_common::view::Derivation;
use staffa_common::{Error, ErrorKind, Result};

use crate::Writer;
use crate::rewrite::find;

pub(crate) fn derivations(table: &Table) -> impl Iterator<Item = &Arc<Derivation>> {
    table.views.iter().map(|view| &view.derivation)
}

pub(crate) fn unbuilt<'a>(table: &'a Table, manifest: &'a ShardManifest) -> impl Iterator<Item = &'a Arc<Derivation>> {
    derivations(table).filter(|view| manifest.view(view.id).is_none())
}

/// Whether the shard still holds a view that has been dropped.
pub(crate) fn has_dropped(table: &Table, manifest: &ShardManifest) -> bool {
    manifest.views.iter().any(|stored| derivations(table).all(|view| view.id != stored.id))
}

impl Writer {
    /// Waits until the leader has built the view on every shard, or has failed to.
    pub async fn await_view(&self, table: TableId, view: ViewId) -> Result<()> {
        let mut changes = self.catalog.subscribe();
        loop {
            {
                let state = self.catalog.current();
                let table = state.table_by_id(table)?;
                if derivations(table).all(|own| own.id != view) {
                    return Err(Error::new(ErrorKind::UnknownTable, "the view was dropped while it was being built"));
                }
                match table.view_state(view) {
                    ViewState::Active => return Ok(()),
                    ViewState::Failed(reason) => return Err(Error::invalid(reason)),
                    ViewState::Building => {}
                }
            }
            changes.changed().await.map_err(|_| Error::new(ErrorKind::Cancelled, "the frontend is shutting down"))?;
        }
    }

    /// One replica works out the views while loads and flushes go on, and its next flush stores them.
    pub(crate) async fn build_views(&self, bucket: Bucket) -> Result<bool> {
        // The snapshot pins the files that the flush compares its own with.
        let snapshot = self.catalog.snapshot().await?;
        let (table, shard) = find(&snapshot, bucket)?;
        let views: Vec<_> = unbuilt(table, &shard.manifest).cloned().collect();
        let mut order = self.backends.rank(shard, &shard.replicas);
        order.nodes.sort_by_cached_key(|&node| (self.backends.is_slow(node), self.builds.demand(&node)));
        order.patience = std::time::Duration::MAX;
        let prepare = async |node| {
            let _permit = self.builds.of(node).read_owned().await;
            let (schema, manifest) = (table.definition.schema.clone(), shard.manifest.clone());
            let call = PrepareViews { schema, manifest, views: views.clone(), limits: self.options.segment };
            self.backends.call(node, call).await.map(|()| node)
        };
        let worker = self.backends.on_any(shard, order, Some(&shard.manifest), prepare).await?;
        self.rewrite_on(Some(worker), bucket, None).await?;
        let state = self.catalog.current();
        let (table, shard) = find(&state, bucket)?;
        match unbuilt(table, &shard.manifest).find(|left| views.contains(left)) {
            Some(view) => Err(Error::new(ErrorKind::Unavailable, format!("view {} was not stored", view.id))),
            None => Ok(true),
        }
    }
}
