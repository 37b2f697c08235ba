//! Files on their way between replicas. A log batch travels as a log file of one record, so every copy has checksums.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use staffa_common::ids::FileId;
use staffa_common::{Error, Result};
use staffa_segment::Segment;

use crate::Storage;
use crate::format::{LOG, MARKS, record};

const PIECE_BYTES: u64 = 1 << 20;

/// Some bytes of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub bytes: Bytes,
    pub is_last: bool,
}

impl Storage {
    pub async fn fetch(&self, file: FileId, offset: u64) -> Result<Piece> {
        if let Some(batch) = self.store.log.get(file) {
            return Ok(Piece { bytes: [LOG.header(), record(&batch)].concat().into(), is_last: true });
        }
        self.blocking(move |this| {
            let path = this.store.files.path_of(file)?;
            let read = || {
                let opened = this.disks.fs.open(&path)?;
                let left = opened.size()?.saturating_sub(offset);
                let mut bytes = vec![0; left.min(PIECE_BYTES) as usize];
                opened.read_at(offset, &mut bytes).map(|()| Piece { bytes: bytes.into(), is_last: left <= PIECE_BYTES })
            };
            read().map_err(|error| Error::from(error).at(path.display()))
        })
        .await
    }

    /// Stores a copy in place of any that is held. Fails with `Corrupt` if the copy is damaged.
    pub async fn put(&self, file: FileId, copy: Bytes) -> Result<()> {
        let damaged = move |error: Error| Error::corrupt(error.at(format_args!("the copy of file {file}")));
        if LOG.is_kind_of(&copy) {
            self.store.log.append(vec![(file, copy.slice_ref(LOG.payload(&copy).map_err(damaged)?))]).await?;
        } else {
            self.blocking(move |this| {
                verify(&copy).map_err(damaged)?;
                let replaces = this.store.files.holds(file);
                this.store.files.write(file, &copy)?;
                if replaces {
                    this.forget(&[file]);
                }
                Ok(())
            })
            .await?;
        }
        self.undo_if_late([file]).await
    }
}

/// Checks the checksums of a segment or of delete marks.
pub(crate) fn verify(file: &[u8]) -> Result<()> {
    if MARKS.is_kind_of(file) { MARKS.payload(file).map(drop) } else { Segment::verify(file) }
}
