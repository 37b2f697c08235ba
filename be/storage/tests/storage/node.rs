//! One storage node on a file system in memory, with manifests written by hand.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use staffa_common::backend::{DeleteMarks, NewBatch, TabletRows};
use staffa_common::fs::{FaultyFileSystem, FileSystem};
use staffa_common::ids::{ColumnId, FileId, NodeId, PartitionId, ShardId, TxnId, Version};
use staffa_common::manifest::{Commit, SegmentMeta, ShardManifest, Step};
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::{DataType, Result};
use staffa_storage::Storage;

pub fn open(disk: &FaultyFileSystem) -> Result<Arc<Storage>> {
    Storage::open(disk.until_crash(), &["/data".into()], NodeId(1), 1 << 24)
}

pub fn file(txn: u64) -> FileId {
    FileId { txn: TxnId(txn), sequence: 0 }
}

/// A duplicate key table sorted by its first `sort_columns`.
pub fn schema(types: &[DataType], sort_columns: u32) -> Arc<TableSchema> {
    let columns = types.iter().zip(0..).map(|(&data_type, id)| Column::new(ColumnId(id), format!("c{id}"), data_type));
    let (columns, sort_key) = (columns.collect(), (0..sort_columns).map(ColumnId).collect());
    Arc::new(TableSchema { version: 0, columns, model: KeyModel::Duplicate, key: Vec::new(), sort_key, sequence: None })
}

pub fn tablet(schema: &TableSchema, columns: Vec<ArrayRef>) -> TabletRows {
    TabletRows { partition: PartitionId(1), batches: vec![RecordBatch::try_new(schema.arrow(), columns).unwrap()] }
}

pub fn manifest(step: Step) -> ShardManifest {
    let commit = Arc::new(Commit { txn: step.file().unwrap().txn, steps: vec![step] });
    let pending = std::iter::once(commit).collect();
    ShardManifest {
        id: ShardId(1),
        epoch: 0,
        base_version: Version(0),
        base: Arc::default(),
        pending,
        views: Arc::default(),
        prepared: Default::default(),
    }
}

/// Logs one row that holds `txn`.
pub async fn append(storage: &Storage, txn: u64) -> Result<Step> {
    let schema = schema(&[DataType::BigInt], 0);
    let tablets = vec![tablet(&schema, vec![Arc::new(Int64Array::from(vec![txn as i64]))])];
    let batch = NewBatch { batch: file(txn), marks: DeleteMarks::new(), tablets };
    Ok(storage.stage_batches(schema, vec![batch]).await?.remove(0))
}

/// Writes a segment of `rows` scattered numbers.
pub async fn stage(storage: &Storage, txn: u64, rows: i64) -> Result<SegmentMeta> {
    let schema = schema(&[DataType::BigInt], 0);
    let values = Int64Array::from_iter_values((0..rows).map(|row| row.wrapping_mul(0x1e37_79b9_7f4a_7c15)));
    storage.stage_segment(schema.clone(), file(txn), tablet(&schema, vec![Arc::new(values)])).await
}

/// How many rows can be read of one step.
pub fn read(storage: &Storage, step: Step) -> Result<usize> {
    let schema = schema(&[DataType::BigInt], 0);
    let manifest = ShardManifest { id: ShardId(step.file().unwrap().txn.0), ..manifest(step) };
    storage.view(&manifest, &schema)?.parts.iter().map(|part| Ok(part.segment.read(&schema.columns[0])?.len())).sum()
}

pub async fn copy_of(storage: &Storage, file: FileId) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    loop {
        let piece = storage.fetch(file, copy.len() as u64).await?;
        copy.extend(piece.bytes);
        if piece.is_last {
            return Ok(copy);
        }
    }
}

pub fn flip(disk: &FaultyFileSystem, path: &str, offset: u64) {
    let (file, mut byte) = (disk.open(path.as_ref()).unwrap(), [0]);
    file.read_at(offset, &mut byte)
        .and_then(|()| file.write_at(offset, &[!byte[0]]))
        .and_then(|()| file.sync())
        .unwrap();
}

pub fn held(storage: &Storage) -> Vec<u64> {
    let mut txns: Vec<_> = storage.list().iter().map(|file| file.txn.0).collect();
    txns.sort_unstable();
    txns
}
