//! The frontend's calls, each moved to a thread that may block.

use std::sync::Arc;

use async_trait::async_trait;
use staffa_common::backend::{Backend, DeleteMarks, FileCopy, MAX_TABLET_ROWS, NewBatch, RewriteJob, TabletRows};
use staffa_common::ids::{FileId, NodeId};
use staffa_common::manifest::{DeleteMarksMeta, SegmentMeta, ShardManifest, Step};
use staffa_common::schema::TableSchema;
use staffa_common::{Error, Result};

use crate::Storage;
use crate::collapse::prepare;
use crate::resolve::has_headroom;
use crate::rewrite::rewrite;
use crate::store::encode_batch;

const _: () = assert!(MAX_TABLET_ROWS <= staffa_segment::MAX_SEGMENT_ROWS);

impl Storage {
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let this = self.this.upgrade().expect("storage lives in an Arc");
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(Error::internal)?
    }
}

#[async_trait]
impl Backend for Storage {
    fn node(&self) -> NodeId {
        self.node
    }

    async fn stage_batches(&self, schema: Arc<TableSchema>, batches: Vec<NewBatch>) -> Result<Vec<Step>> {
        let ids: Vec<_> = batches.iter().map(|batch| batch.batch).collect();
        let encode = move |_: &Self| batches.into_iter().map(|batch| encode_batch(&schema, batch)).collect();
        let (steps, encoded): (Vec<_>, Vec<_>) = self.blocking(encode).await?;
        self.store.log.append(ids.into_iter().zip(encoded).collect()).await?;
        Ok(steps)
    }

    async fn stage_segment(&self, schema: Arc<TableSchema>, file: FileId, rows: TabletRows) -> Result<SegmentMeta> {
        let partition = rows.partition;
        self.blocking(move |this| this.store.write_segment(file, partition, prepare(&schema, rows)?.encode(&schema)?))
            .await
    }

    async fn stage_marks(&self, file: FileId, marks: DeleteMarks) -> Result<DeleteMarksMeta> {
        self.blocking(move |this| this.store.write_marks(file, &marks)).await
    }

    async fn has_headroom(&self, schema: Arc<TableSchema>, manifest: ShardManifest, steps: Vec<Step>) -> Result<bool> {
        self.blocking(move |this| {
            let mut new = Vec::new();
            for step in &steps {
                new.extend(this.store.contents(step)?.runs.iter().cloned());
            }
            Ok(has_headroom(&schema, &this.resolve(&manifest, &schema)?.runs, &new))
        })
        .await
    }

    async fn check(&self, schema: Arc<TableSchema>, manifest: ShardManifest) -> Result<()> {
        self.blocking(move |this| this.resolve(&manifest, &schema).map(drop)).await
    }

    async fn rewrite(&self, schema: Arc<TableSchema>, job: RewriteJob) -> Result<Vec<SegmentMeta>> {
        self.blocking(move |this| rewrite(&this.store, &schema, &job, &this.resolve(&job.manifest, &schema)?.runs))
            .await
    }

    async fn fetch(&self, file: FileId) -> Result<FileCopy> {
        match self.store.log.get(file) {
            Some(bytes) => Ok(FileCopy::LogBatch(bytes)),
            None => self.blocking(move |this| Ok(FileCopy::File(this.store.files.read(file)?.into()))).await,
        }
    }

    async fn put(&self, file: FileId, copy: FileCopy) -> Result<()> {
        match copy {
            FileCopy::LogBatch(bytes) => self.store.log.append(vec![(file, bytes)]).await,
            FileCopy::File(bytes) => self.blocking(move |this| this.store.files.write(file, &bytes)).await,
        }
    }

    async fn missing(&self, mut files: Vec<FileId>) -> Result<Vec<FileId>> {
        files.retain(|&file| !self.store.files.holds(file) && self.store.log.get(file).is_none());
        Ok(files)
    }

    async fn list(&self) -> Result<Vec<FileId>> {
        Ok([self.store.files.list(), self.store.log.list()].concat())
    }

    async fn remove(&self, files: Vec<FileId>) -> Result<()> {
        let logged = self.blocking(move |this| {
            this.memo.forget(&files);
            this.store.close(&files);
            let (logged, on_disk): (Vec<_>, Vec<_>) =
                files.into_iter().partition(|&file| this.store.log.get(file).is_some());
            on_disk.into_iter().try_for_each(|file| this.store.files.remove(file))?;
            Ok(logged)
        });
        self.store.log.release(logged.await?).await
    }
}
