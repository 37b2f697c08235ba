//! One node's data folder, and the reads that queries make on it.

use std::path::Path;
use std::sync::{Arc, Weak};

use staffa_common::Result;
use staffa_common::backend::Backend;
use staffa_common::fs::FileSystem;
use staffa_common::ids::{FileId, NodeId};
use staffa_common::manifest::ShardManifest;
use staffa_common::schema::TableSchema;

use crate::files::{Files, lacks};
use crate::log::Log;
use crate::memo::{Memo, Resolved};
use crate::store::Store;
use crate::{Changes, ShardView};

/// Writes reach it through [`staffa_common::backend::Backend`].
pub struct Storage {
    pub(crate) node: NodeId,
    pub(crate) store: Store,
    pub(crate) memo: Memo,
    /// For handing work to blocking threads.
    pub(crate) this: Weak<Self>,
}

impl Storage {
    /// Replays the write log and reads no segment. Key indexes get a quarter of `cache_bytes`.
    pub fn open(fs: Arc<dyn FileSystem>, dir: &Path, cache_bytes: u64) -> Result<Arc<Self>> {
        let open = || -> Result<_> {
            let files = Files::open(fs.clone(), dir.join("files"))?;
            Ok((files.node()?, Store::new(files, Log::open(fs, dir.join("log"))?, cache_bytes)))
        };
        let (node, store) =
            open().map_err(|error| error.at(format_args!("cannot open the data in {}", dir.display())))?;
        Ok(Arc::new_cyclic(|this| Self { node, store, memo: Memo::default(), this: this.clone() }))
    }

    /// Takes every file that the catalog names for this node. If none is missing, the log's bad records were never
    /// committed, and their files may go. Otherwise those files stay, since they may hold the only copy.
    pub async fn review_damage(&self, live: impl FnOnce() -> Vec<FileId>) -> Result<()> {
        let log = &self.store.log;
        if log.is_damaged() {
            match self.missing(live()).await?.first() {
                Some(&file) => tracing::error!("{}", log.blame_damage(lacks(file))),
                None => log.release_damaged().await?,
            }
        }
        Ok(())
    }

    /// The rows that `manifest` stands for, in the same parts on every replica. Blocks unless it is remembered.
    /// The view can be read for as long as the caller holds the manifest's snapshot.
    pub fn view(&self, manifest: &ShardManifest, schema: &TableSchema) -> Result<Arc<ShardView>> {
        Ok(self.resolve(manifest, schema)?.view.clone())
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
}
