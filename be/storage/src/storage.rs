//! One node's data, and the reads that queries make on it.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use staffa_common::fs::FileSystem;
use staffa_common::ids::{FileId, NodeId, ViewId};
use staffa_common::manifest::{ShardManifest, Stamp};
use staffa_common::schema::TableSchema;
use staffa_common::view::Derivation;
use staffa_common::{Error, Result, background};

use crate::disks::Disks;
use crate::files::Files;
use crate::log::Log;
use crate::memo::{Memo, Resolved};
use crate::store::Store;
use crate::views::ViewMemo;
use crate::writes::Retired;
use crate::{Changes, ShardView};

/// A call that needs a file which this node lacks fails with `Unavailable`.
pub struct Storage {
    pub(crate) disks: Arc<Disks>,
    pub(crate) store: Store,
    pub(crate) memo: Memo,
    pub(crate) views: ViewMemo,
    pub(crate) retired: Mutex<Retired>,
    /// Held while the disks are checked.
    pub(crate) checking: Mutex<()>,
    /// For handing work to blocking threads.
    this: Weak<Self>,
}

impl Storage {
    /// Replays the write log and reads no segment. Key indexes get a quarter of `cache_bytes`.
    /// Each of `disks` is a folder. Those that fail are left out until they work, unless all do.
    pub fn open(fs: Arc<dyn FileSystem>, disks: &[PathBuf], node: NodeId, cache_bytes: u64) -> Result<Arc<Self>> {
        let disks = Arc::new(Disks::new(fs, disks, node)?);
        let store = Store::new(Files::new(disks.clone()), Log::start(disks.clone())?, cache_bytes);
        let (memo, views, retired, checking) = Default::default();
        let storage = Arc::new_cyclic(|this| Self { disks, store, memo, views, retired, checking, this: this.clone() });
        storage.mount_all().map(|()| storage)
    }

    pub fn node(&self) -> NodeId {
        self.disks.node
    }

    /// The rows that `manifest` stands for, in the same parts on every replica. Blocks unless it is remembered.
    /// The view can be read for as long as the caller holds the manifest's snapshot.
    pub fn view(&self, manifest: &ShardManifest, schema: &TableSchema) -> Result<Arc<ShardView>> {
        Ok(self.resolve(manifest, schema)?.view.clone())
    }

    /// The table's rows, or those of one of its materialized views.
    pub fn rows(
        &self,
        manifest: &ShardManifest,
        schema: &TableSchema,
        view: Option<&Derivation>,
    ) -> Result<Arc<ShardView>> {
        view.map_or_else(|| self.view(manifest, schema), |view| self.derived(manifest, schema, view))
    }

    /// What [`Self::rows`] gave lately. Never blocks.
    pub fn remembered(&self, stamp: Stamp, schema_version: u32, view: Option<ViewId>) -> Option<Arc<ShardView>> {
        match view {
            Some(view) => self.views.remembered(stamp, view),
            None => self.memo.remembered(stamp, schema_version),
        }
    }

    /// What turns the view of `from` into the view of `to`, a later manifest of the same shard, under the later schema.
    /// The caller holds both snapshots. A row that is in both views is not reported, wherever it moved.
    pub fn changes(&self, from: &ShardManifest, to: &ShardManifest, schema: &TableSchema) -> Result<Changes> {
        if from.version() == to.version() {
            return Ok(Changes::new(&[], &[], schema));
        }
        Ok(Changes::new(&self.resolve(from, schema)?.runs, &self.resolve(to, schema)?.runs, schema))
    }

    pub(crate) fn resolve(&self, manifest: &ShardManifest, schema: &TableSchema) -> Result<Arc<Resolved>> {
        self.memo.resolve(&self.store, manifest, schema)
    }

    /// Drops all that is remembered of these files, so that the next read opens them afresh.
    pub fn forget(&self, files: &[FileId]) {
        self.store.close(files);
        let files = files.iter().copied().collect();
        self.memo.forget(&files);
        self.views.forget(&files);
        self.store.files.remove_unwanted_temporaries();
    }

    /// Runs `work` on a thread that may block.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.this.upgrade().expect("storage lives in an Arc");
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(Error::internal)?
    }

    /// The same for work that is long, and that no small query or commit waits for.
    pub(crate) async fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.this.upgrade().expect("storage lives in an Arc");
        background::run(move || work(&this)).await?
    }
}
