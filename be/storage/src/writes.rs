//! The calls that write and remove files. Each returns once its output is durable, and none makes rows visible.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use staffa_common::backend::{DeleteMarks, MAX_TABLET_ROWS, NewBase, NewBatch, RewriteJob, TabletRows};
use staffa_common::ids::FileId;
use staffa_common::manifest::{DeleteMarksMeta, SegmentMeta, ShardManifest, Step};
use staffa_common::schema::TableSchema;
use staffa_common::{Error, ErrorKind, Result};

use crate::Storage;
use crate::collapse::prepare;
use crate::resolve::has_headroom;
use crate::rewrite::rewrite;
use crate::store::encode_batch;

const _: () = assert!(MAX_TABLET_ROWS <= staffa_segment::MAX_SEGMENT_ROWS);
const RETIRED_FILES_REMEMBERED: usize = 1 << 16;

/// The files that were retired lately. A write may outlive its caller, and so arrive after its own removal.
#[derive(Default)]
pub(crate) struct Retired {
    oldest_first: VecDeque<FileId>,
    files: HashSet<FileId>,
}

impl Retired {
    fn add(&mut self, files: &[FileId]) {
        self.oldest_first.extend(files.iter().filter(|&&file| self.files.insert(file)));
        for file in self.oldest_first.drain(..self.files.len().saturating_sub(RETIRED_FILES_REMEMBERED)) {
            self.files.remove(&file);
        }
    }
}

impl Storage {
    /// Appends all of `batches` to the write log as one record. Returns a [`Step::LogBatch`] for each.
    pub async fn stage_batches(&self, schema: Arc<TableSchema>, batches: Vec<NewBatch>) -> Result<Vec<Step>> {
        let ids: Vec<_> = batches.iter().map(|batch| batch.batch).collect();
        let encode = move |_: &Self| batches.into_iter().map(|batch| encode_batch(&schema, batch)).collect();
        let (steps, encoded): (Vec<_>, Vec<_>) = self.blocking(encode).await?;
        self.store.log.append(ids.iter().copied().zip(encoded).collect()).await?;
        self.undo_if_late(ids).await.map(|()| steps)
    }

    pub async fn stage_segment(&self, schema: Arc<TableSchema>, file: FileId, rows: TabletRows) -> Result<SegmentMeta> {
        let partition = rows.partition;
        let write =
            move |this: &Self| this.store.write_segment(file, partition, prepare(&schema, rows)?.encode(&schema)?);
        let segment = self.in_background(write).await?;
        self.undo_if_late([file]).await.map(|()| segment)
    }

    pub async fn stage_marks(&self, file: FileId, marks: DeleteMarks) -> Result<DeleteMarksMeta> {
        let marks = self.blocking(move |this| this.store.write_marks(file, &marks)).await?;
        self.undo_if_late([file]).await.map(|()| marks)
    }

    /// Whether the `SUM` columns are so far from their limits that `steps` cannot overflow them,
    /// in any order with the other commits that were told the same.
    pub async fn has_headroom(
        &self,
        schema: Arc<TableSchema>,
        manifest: ShardManifest,
        steps: Vec<Step>,
    ) -> Result<bool> {
        self.blocking(move |this| {
            let mut new = Vec::new();
            for step in &steps {
                new.extend(this.store.contents(step)?.runs.iter().cloned());
            }
            Ok(has_headroom(&schema, &this.resolve(&manifest, &schema)?.runs, &new))
        })
        .await
    }

    /// A dry run: resolves `manifest`, whose last commit is not in the catalog yet. Fails as a read of it would.
    pub async fn try_out(&self, schema: Arc<TableSchema>, manifest: ShardManifest) -> Result<()> {
        self.blocking(move |this| this.resolve(&manifest, &schema).map(drop)).await
    }

    /// Writes the files of a base and of views that stand for all of the manifest.
    pub async fn rewrite(&self, schema: Arc<TableSchema>, job: RewriteJob) -> Result<NewBase> {
        self.in_background(move |this| {
            let files = AtomicU32::new(0);
            let next_file = &|| FileId { txn: job.txn, sequence: files.fetch_add(1, Relaxed) };
            let segments = rewrite(&this.store, &schema, &job, &this.resolve(&job.manifest, &schema)?.runs, next_file)?;
            Ok(NewBase { segments, views: this.store_views(&schema, &job, next_file)? })
        })
        .await
    }

    /// Removes files that a catalog entry has retired, even if they have yet to arrive.
    pub async fn retire(&self, files: Vec<FileId>) -> Result<()> {
        self.retired.lock().add(&files);
        self.remove(files).await
    }

    /// Removes this node's copies. The caller has a catalog entry that permits it.
    pub async fn remove(&self, files: Vec<FileId>) -> Result<()> {
        self.blocking(move |this| {
            let (logged, mut on_disk): (Vec<_>, Vec<_>) =
                files.iter().partition(|&&file| this.store.log.get(file).is_some());
            on_disk.retain(|&file| this.store.files.holds(file));
            if logged.is_empty() && on_disk.is_empty() {
                return Ok(());
            }
            let removed = on_disk.into_iter().map(|file| this.store.files.remove(file)).fold(Ok(()), Result::and);
            let released = this.store.log.release(logged);
            this.forget(&files);
            removed.and(released)
        })
        .await
    }

    pub(crate) async fn undo_if_late(&self, written: impl IntoIterator<Item = FileId>) -> Result<()> {
        let late: Vec<_> = written.into_iter().filter(|file| self.retired.lock().files.contains(file)).collect();
        let Some(&file) = late.first() else { return Ok(()) };
        self.remove(late).await?;
        Err(Error::new(ErrorKind::Unavailable, format!("file {file} was retired before it was written")))
    }
}
