//! All that a node holds. Each file and log batch is opened once, and only when it is needed.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use staffa_common::backend::{DeleteMarks, NewBatch, TabletRows};
use staffa_common::ids::{FileId, PartitionId};
use staffa_common::manifest::{DeleteMarksMeta, SegmentMeta, Step};
use staffa_common::schema::TableSchema;
use staffa_common::{Error, ErrorKind, Result};
use staffa_segment::{BlockCache, Segment};

use crate::collapse::prepare;
use crate::files::{Files, lacks};
use crate::format::{MARKS, Raw, StoredMarks, deserialize, load_marks, serialize, store_marks};
use crate::key_index::KeyIndexes;
use crate::log::Log;
use crate::resolve::check_marks;
use crate::rows::Encoded;
use crate::run::Run;

/// Folded rows that encode to more than this wait for their flush in a temporary file.
const FOLDED_MEMORY_BYTES: usize = 256 << 10;

/// What one step adds to a shard.
#[derive(Default)]
pub(crate) struct Contents {
    pub marks: DeleteMarks,
    pub runs: Vec<Arc<Run>>,
}

/// A log batch: its marks, then each run's partition, decoded size and segment.
type StoredBatch<Segment> = (StoredMarks, Vec<(PartitionId, u64, Segment)>);

pub(crate) fn encode_batch(schema: &TableSchema, batch: NewBatch) -> Result<(Step, Bytes)> {
    let encode = |tablet: TabletRows| Ok((tablet.partition, prepare(schema, tablet)?.encode(schema)?));
    let runs = batch.tablets.into_iter().map(encode).collect::<Result<Vec<_>>>()?;
    let stored = runs.iter().map(|(partition, run)| (*partition, run.plain_bytes, Raw(&run.bytes))).collect();
    let bytes = serialize::<StoredBatch<Raw>>(&(store_marks(&batch.marks), stored));
    let rows = runs.iter().map(|(_, run)| run.rows).sum();
    let partitions = runs.iter().map(|(partition, run)| (*partition, run.rows)).collect();
    Ok((Step::LogBatch { batch: batch.batch, rows, bytes: bytes.len() as u64, partitions }, bytes.into()))
}

pub(crate) struct Store {
    pub files: Files,
    pub log: Log,
    pub indexes: Arc<KeyIndexes>,
    cache: Arc<BlockCache>,
    opened: Mutex<HashMap<FileId, Arc<Contents>>>,
}

impl Store {
    pub fn new(files: Files, log: Log, cache_bytes: u64) -> Self {
        let index_bytes = cache_bytes / 4;
        Self {
            files,
            log,
            indexes: Arc::new(KeyIndexes::new(index_bytes)),
            cache: BlockCache::new(cache_bytes - index_bytes),
            opened: Mutex::default(),
        }
    }

    pub fn contents(&self, step: &Step) -> Result<Arc<Contents>> {
        match step {
            Step::LogBatch { batch, .. } => self.batch(*batch),
            Step::Segment(meta) => self.segment(meta),
            Step::DeleteMarks(meta) => self.marks(meta.file),
            Step::Clear(_) | Step::Merge(_) => Ok(Arc::default()),
        }
    }

    pub fn segment(&self, meta: &SegmentMeta) -> Result<Arc<Contents>> {
        self.open_once(meta.file, || {
            let segment = Segment::open(self.files.fs.clone(), self.files.path_of(meta.file)?, self.cache.clone());
            // No checksum covers a segment's version, so a peer's copy is tried as for any other damage.
            let segment = segment
                .map_err(|error| if error.kind == ErrorKind::Unsupported { Error::corrupt(error) } else { error })?;
            let run = self.run(meta.partition, segment, meta.plain_bytes, Some((meta.file, meta.bytes)));
            Ok(Contents { marks: DeleteMarks::new(), runs: vec![run] })
        })
    }

    /// A segment of a base, and its dead rows.
    pub fn marked_segment(&self, meta: &SegmentMeta) -> Result<(Arc<Run>, RoaringBitmap)> {
        let marks = meta.delete_marks.map(|marks| self.marks(marks.file)).transpose()?;
        let dead = marks.and_then(|contents| contents.marks.get(&0).cloned()).unwrap_or_default();
        let run = self.segment(meta)?.runs[0].clone();
        check_marks(&run, &dead).map(|()| (run, dead))
    }

    /// The marks that a new base gives a segment, which are written unless the old base had them.
    pub fn marks_for(
        &self,
        dead: Option<&RoaringBitmap>,
        old: Option<DeleteMarksMeta>,
        next_file: &dyn Fn() -> FileId,
    ) -> Result<Option<DeleteMarksMeta>> {
        match (dead, old) {
            (None, _) => Ok(None),
            // Marks only grow, so as many as before are the same ones.
            (Some(dead), Some(old)) if u64::from(old.rows) == dead.len() => Ok(Some(old)),
            (Some(dead), _) => self.write_marks(next_file(), &DeleteMarks::from([(0, dead.clone())])).map(Some),
        }
    }

    pub fn marks(&self, file: FileId) -> Result<Arc<Contents>> {
        self.open_once(file, || {
            let marks = MARKS.decode(&self.files.read(file)?).and_then(|stored| load_marks(&stored));
            Ok(Contents { marks: marks.map_err(|error| error.at(format_args!("file {file}")))?, runs: Vec::new() })
        })
    }

    pub fn write_marks(&self, file: FileId, marks: &DeleteMarks) -> Result<DeleteMarksMeta> {
        self.files.write(file, &MARKS.encode(&store_marks(marks)))?;
        let rows = marks.values().map(|rows| rows.len()).sum::<u64>();
        Ok(DeleteMarksMeta { file, rows: rows.try_into().unwrap_or(u32::MAX) })
    }

    pub fn write_segment(&self, file: FileId, partition: PartitionId, encoded: Encoded) -> Result<SegmentMeta> {
        let Encoded { bytes, rows, plain_bytes } = encoded;
        self.files.write(file, &bytes)?;
        Ok(SegmentMeta { file, partition, rows, bytes: bytes.len() as u64, plain_bytes, delete_marks: None })
    }

    /// A run that is worked out from others, so it need not outlast the process.
    pub fn derived_run(&self, partition: PartitionId, encoded: Encoded) -> Result<Arc<Run>> {
        if encoded.bytes.len() <= FOLDED_MEMORY_BYTES {
            return Ok(self.run(partition, Segment::in_memory(encoded.bytes)?, encoded.plain_bytes, None));
        }
        let temporary = self.files.write_temporary(&encoded.bytes)?;
        let segment = Arc::new(Segment::open(self.files.fs.clone(), temporary.path.clone(), self.cache.clone())?);
        // A query may hold the segment for longer than anything here does.
        self.files.keep_while(&segment, temporary);
        Ok(Run::new(partition, segment, encoded.plain_bytes, None, self.indexes.clone()))
    }

    pub fn close(&self, files: &[FileId]) {
        let closed: Vec<_> = {
            let mut opened = self.opened.lock();
            files.iter().filter_map(|file| opened.remove(file)).collect()
        };
        drop(closed);
    }

    fn batch(&self, batch: FileId) -> Result<Arc<Contents>> {
        self.open_once(batch, || {
            let bytes = self.log.get(batch).ok_or_else(|| self.log.blame_damage(lacks(batch)))?;
            let (marks, runs): StoredBatch<&[u8]> = deserialize(&bytes)?;
            let open = |(partition, plain_bytes, segment): (_, _, &[u8])| {
                Ok(self.run(partition, Segment::in_memory(segment.to_vec())?, plain_bytes, None))
            };
            Ok(Contents { marks: load_marks(&marks)?, runs: runs.into_iter().map(open).collect::<Result<_>>()? })
        })
    }

    fn open_once(&self, file: FileId, open: impl FnOnce() -> Result<Contents>) -> Result<Arc<Contents>> {
        if let Some(contents) = self.opened.lock().get(&file) {
            return Ok(contents.clone());
        }
        let contents = Arc::new(open()?);
        Ok(self.opened.lock().entry(file).or_insert(contents).clone())
    }

    fn run(&self, partition: PartitionId, segment: Segment, plain_bytes: u64, file: Option<(FileId, u64)>) -> Arc<Run> {
        Run::new(partition, Arc::new(segment), plain_bytes, file, self.indexes.clone())
    }
}
