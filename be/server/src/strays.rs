//! Removes the files that the leader found to belong elsewhere or nowhere.
//!
//! The leader lists the files, then reads the catalog, and may act on it much later. By then a shard may be on its
//! way back here. So a removal names its listing, and spares every file that a fill has asked for since.

use std::collections::HashSet;

use staffa_common::ids::FileId;
use staffa_common::{Error, ErrorKind, Result};

use crate::calls::RemoveStrays;
use crate::handlers::Backend;

/// The latest listing.
#[derive(Default)]
pub(crate) struct Listing {
    ticket: Option<u64>,
    removable: HashSet<FileId>,
}

impl Listing {
    pub fn keep(&mut self, files: &[FileId]) {
        files.iter().for_each(|file| _ = self.removable.remove(file));
    }
}

impl Backend {
    pub async fn list(&self) -> (u64, Vec<FileId>) {
        let mut listing = self.listing.lock().await;
        let (ticket, files) = (rand::random(), self.storage.list());
        *listing = Listing { ticket: Some(ticket), removable: files.iter().copied().collect() };
        (ticket, files)
    }

    pub async fn remove_strays(&self, mut call: RemoveStrays) -> Result<()> {
        let mut listing = self.listing.lock().await;
        if listing.ticket != Some(call.ticket) {
            return Err(Error::new(ErrorKind::Conflict, "the listing of files is out of date"));
        }
        let removable = std::mem::take(&mut *listing).removable;
        call.files.retain(|file| removable.contains(file));
        self.storage.remove(call.files).await?;
        if call.lacks_nothing { self.storage.release_damaged_log().await } else { Ok(()) }
    }
}
