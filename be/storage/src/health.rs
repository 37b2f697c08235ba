//! What the node holds, and what it has lost: to a disk that failed, or to damage in a file.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
use staffa_common::ids::FileId;
use staffa_common::{Error, ErrorKind, Result};

use crate::Storage;
use crate::copies::verify;
use crate::disks::{Condition, Disk};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskUsage {
    pub path: String,
    pub is_working: bool,
    /// Segments and delete marks.
    pub files: u64,
    pub bytes: u64,
}

impl Storage {
    /// Every file and log batch that this node holds, sound or not.
    pub fn list(&self) -> Vec<FileId> {
        [self.store.files.list(), self.store.log.list()].concat()
    }

    /// Those of `files` that this node lacks, or knows to be damaged or on a failed disk.
    pub fn missing(&self, mut files: Vec<FileId>) -> Vec<FileId> {
        files.retain(|&file| !self.store.files.is_sound(file) && self.store.log.get(file).is_none());
        files
    }

    /// Reads a file back and notes whether it is damaged. Returns how many bytes that read.
    pub async fn verify(&self, file: FileId) -> Result<usize> {
        if !self.store.files.holds(file) {
            return Ok(0);
        }
        self.in_background(move |this| {
            let files = &this.store.files;
            let outcome = files.read(file).and_then(|bytes| verify(&bytes).map(|()| bytes.len()));
            if files.set_damaged(file, outcome.is_err())
                && let Err(error) = &outcome
            {
                tracing::error!("file {file} is damaged: {error}");
                this.note_loss(&[file]);
            }
            Ok(outcome.unwrap_or(0))
        })
        .await
    }

    /// Reads the write log back, and writes again what is damaged.
    pub async fn verify_log(&self) -> Result<()> {
        self.blocking(|this| this.store.log.verify()).await
    }

    /// For when the node is known to miss no committed batch: the log's bad records then hide none.
    pub async fn release_damaged_log(&self) -> Result<()> {
        self.blocking(|this| this.store.log.release_damaged()).await
    }

    /// Notes the disks that have failed or come back. Returns a number that changes whenever files are lost or found.
    pub async fn check_disks(&self) -> Result<u64> {
        self.blocking(|this| {
            let _only_check = this.checking.lock();
            let changed = (0..this.disks.dirs.len()).filter(|&disk| this.check_disk(disk)).count();
            if changed > 0 {
                this.store.log.verify().unwrap_or_else(|error| tracing::error!("{error}"));
            }
            Ok(this.store.files.stamp.load(Ordering::Relaxed))
        })
        .await
    }

    pub async fn disk_usage(&self) -> Result<Vec<DiskUsage>> {
        self.blocking(|this| {
            let usage = |disk: Disk| {
                let is_working = this.disks.condition(disk) == Condition::Working;
                let files = if is_working { this.store.files.on(disk) } else { Vec::new() };
                let bytes = files.iter().filter_map(|&file| this.store.files.size(file).ok()).sum();
                DiskUsage {
                    path: this.disks.dirs[disk].display().to_string(),
                    is_working,
                    files: files.len() as u64,
                    bytes,
                }
            };
            Ok((0..this.disks.dirs.len()).map(usage).collect())
        })
        .await
    }

    /// Only a fault of the disk itself is passed over. Another node's data, or a newer format, stops the start.
    pub(crate) fn mount_all(&self) -> Result<()> {
        let faults: Vec<_> = (0..self.disks.dirs.len()).filter_map(|disk| self.mount(disk).err()).collect();
        let has_none = faults.len() == self.disks.dirs.len();
        for fault in faults {
            if has_none || fault.kind != ErrorKind::Io {
                return Err(fault);
            }
            tracing::error!("{fault}; going on without it");
        }
        Ok(())
    }

    fn mount(&self, disk: Disk) -> Result<()> {
        let mounted = self
            .disks
            .claim(disk)
            .and_then(|()| self.store.files.mount(disk))
            .and_then(|()| self.store.log.mount(disk));
        let place =
            |error: Error| error.at(format_args!("cannot open the data in {}", self.disks.dirs[disk].display()));
        mounted.map_err(place).map(|()| self.disks.set_condition(disk, Condition::Working))
    }

    /// True if the disk has failed or come back.
    fn check_disk(&self, disk: Disk) -> bool {
        let (dir, was_working) = (self.disks.dirs[disk].display(), self.disks.condition(disk) == Condition::Working);
        if was_working {
            let Err(error) = self.disks.probe(disk) else { return false };
            tracing::error!("the disk {dir} has failed: {error}");
            self.disks.set_condition(disk, Condition::Failed);
            // Key indexes and folded rows of any shard may have been on it.
            self.note_loss(&self.list());
        }
        let is_back = self.mount(disk).is_ok();
        if is_back {
            tracing::info!("the disk {dir} works again");
            self.note_loss(&[]);
        }
        was_working || is_back
    }

    fn note_loss(&self, files: &[FileId]) {
        self.forget(files);
        self.store.files.stamp.fetch_add(1, Ordering::Relaxed);
    }
}
