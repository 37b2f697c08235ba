//! The log's file: checksummed frames, each written whole and synced before the next.
//!
//! So a crash can tear only the last frame. A bad frame with a good one after it is damage, and is refused.

use std::io;
use std::sync::Arc;

use staffa_common::fs::File;

use super::corrupt;
use super::folder::{Folder, HEADER_BYTES, LOG};

/// The payload's length, its checksum, and a checksum of those two with the frame's place and the cluster's id.
const FRAME_HEADER_BYTES: usize = 12;
/// The file grows by this many zeros at a time, so that most syncs need not write its size.
const GROWTH_BYTES: usize = 64 * 1024;

pub(super) struct RecordFile {
    folder: Folder,
    file: Arc<dyn File>,
    end: u64,
    size: u64,
}

impl RecordFile {
    /// Passes each whole record to `replay`, and cuts off what follows them.
    pub fn open(
        folder: Folder,
        file: Arc<dyn File>,
        mut replay: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(0, &mut bytes)?;
        let mut end = HEADER_BYTES as usize;
        while let Some(record) = record_at(&bytes, end, folder.cluster_id) {
            replay(record)?;
            end += FRAME_HEADER_BYTES + record.len();
        }
        if (end..bytes.len()).any(|offset| record_at(&bytes, offset, folder.cluster_id).is_some()) {
            return Err(corrupt(format_args!("the file '{}' is damaged at byte {end}", LOG.name)));
        }
        file.resize(end as u64)?;
        // A killed process may have left a record that is whole but not yet durable.
        file.sync()?;
        Ok(Self { folder, file, end: end as u64, size: end as u64 })
    }

    /// One write and one sync.
    pub fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let mut bytes = frame(record, self.end, self.folder.cluster_id)?;
        let end = self.end + bytes.len() as u64;
        if end > self.size {
            bytes.resize(bytes.len() + GROWTH_BYTES, 0);
            self.size = end + GROWTH_BYTES as u64;
        }
        self.file.write_at(self.end, &bytes)?;
        self.end = end;
        self.file.sync()
    }

    /// Atomically replaces every record with this one.
    pub fn replace_all(&mut self, record: &[u8]) -> io::Result<()> {
        let bytes = frame(record, HEADER_BYTES, self.folder.cluster_id)?;
        self.file = self.folder.replace(&LOG, |file| file.write_at(HEADER_BYTES, &bytes))?;
        self.end = HEADER_BYTES + bytes.len() as u64;
        self.size = self.end;
        Ok(())
    }
}

fn frame(record: &[u8], offset: u64, cluster_id: u128) -> io::Result<Vec<u8>> {
    let length = u32::try_from(record.len()).map_err(|_| io::Error::other("a log record is larger than 4 GiB"))?;
    let mut bytes = [length.to_le_bytes(), crc32fast::hash(record).to_le_bytes()].concat();
    bytes.extend(header_checksum(&bytes, offset, cluster_id));
    bytes.extend(record);
    Ok(bytes)
}

fn record_at(bytes: &[u8], offset: usize, cluster_id: u128) -> Option<&[u8]> {
    let (header, rest) = bytes.get(offset..)?.split_first_chunk::<FRAME_HEADER_BYTES>()?;
    let length = u32::from_le_bytes(*header.first_chunk()?) as usize;
    if length == 0 || header[8..] != header_checksum(&header[..8], offset as u64, cluster_id) {
        return None;
    }
    rest.get(..length).filter(|record| header[4..8] == crc32fast::hash(record).to_le_bytes())
}

/// Covers the place and the cluster, so that a user's text inside a torn record cannot pass for a frame.
fn header_checksum(fields: &[u8], offset: u64, cluster_id: u128) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    for part in [fields, &offset.to_le_bytes(), &cluster_id.to_le_bytes()] {
        hasher.update(part);
    }
    hasher.finalize().to_le_bytes()
}
