//! Holds a checkpoint on disk while its pieces arrive, so that a transfer that breaks off changes nothing.

use std::io;
use std::sync::Arc;

use staffa_common::fs::File;

use super::{Checkpoint, Folder, Piece, corrupt, decode, encode, sealed, unsealed};

pub(crate) struct Spool {
    file: Arc<dyn File>,
    /// Where each piece starts, and its length.
    places: Vec<(u64, usize)>,
}

impl Spool {
    pub fn create(folder: &Folder) -> io::Result<Self> {
        Ok(Self { file: folder.scratch_file()?, places: Vec::new() })
    }

    pub fn pieces(&self) -> usize {
        self.places.len()
    }

    pub fn push(&mut self, piece: &Piece) -> io::Result<()> {
        let (start, bytes) =
            (self.places.last().map_or(0, |&(start, length)| start + length as u64), sealed(encode(piece)));
        self.file.write_at(start, &bytes)?;
        self.places.push((start, bytes.len()));
        Ok(())
    }

    pub fn into_checkpoint(self) -> Checkpoint {
        Box::new(self.places.into_iter().map(move |(start, length)| {
            let mut bytes = vec![0; length];
            self.file.read_at(start, &mut bytes)?;
            decode(unsealed(&bytes).ok_or_else(|| corrupt("a received checkpoint was damaged on disk"))?)
        }))
    }
}
