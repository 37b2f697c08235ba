//! What is left of a shard when some of its files are gone for good.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use staffa_common::Result;
use staffa_common::ids::{FileId, PartitionId, Version};
use staffa_common::manifest::{Commit, SegmentMeta, ShardManifest, Step};

use super::{Bucket, Shard};
use crate::commit::conflict;
use crate::state::CatalogState;

impl Shard {
    /// The manifest without the `lost` files, and the rows that this takes from each partition.
    ///
    /// A segment goes with its delete marks. Later commits that name rows by their place would name the wrong ones,
    /// so the commits from the first loss to the last of those go too.
    pub fn without(&self, lost: &[FileId]) -> (ShardManifest, BTreeMap<PartitionId, u64>) {
        let lost: BTreeSet<_> = lost.iter().copied().collect();
        let mut rows = BTreeMap::<_, u64>::new();
        let mut count = |partition, count: u32| *rows.entry(partition).or_default() += u64::from(count);
        let is_lost = |segment: &SegmentMeta| segment.files().any(|file| lost.contains(&file));
        let (gone, base): (Vec<_>, Vec<_>) = self.manifest.base.iter().cloned().partition(is_lost);
        for segment in &gone {
            count(segment.partition, segment.rows - segment.delete_marks.map_or(0, |marks| marks.rows));
        }
        let mut has_shifted = !gone.is_empty();
        let mut pending = imbl::Vector::new();
        for (commit, version) in self.manifest.pending.iter().zip(self.manifest.base_version.0 + 1..) {
            let is_hit = commit.steps.iter().filter_map(Step::file).any(|file| lost.contains(&file));
            let goes = is_hit || has_shifted && Version(version) <= self.last_conditional;
            has_shifted |= is_hit;
            let (gone, steps): (Vec<_>, Vec<_>) =
                commit.steps.iter().cloned().partition(|step| goes && step.file().is_some());
            for step in gone {
                match step {
                    Step::Segment(segment) => count(segment.partition, segment.rows),
                    Step::LogBatch { partitions, .. } => partitions.into_iter().for_each(|(id, rows)| count(id, rows)),
                    Step::DeleteMarks(_) | Step::Clear(_) | Step::Merge(_) => {}
                }
            }
            pending.push_back(Arc::new(Commit { txn: commit.txn, steps }));
        }
        let epoch = self.manifest.epoch + 1;
        // The views are built again from what is left.
        (ShardManifest { epoch, base: Arc::new(base), pending, views: Arc::default(), ..self.manifest.clone() }, rows)
    }
}

impl CatalogState {
    pub(super) fn discard(&mut self, bucket: Bucket, at: (Version, u64), lost: &[FileId]) -> Result<()> {
        let Some(shard) = self.shard(bucket) else { return Ok(()) };
        if (shard.manifest.version(), shard.manifest.epoch) != at {
            return Err(conflict(format!("shard {} changed during the recovery", shard.manifest.id)));
        }
        for file in lost {
            if self.prepared(file.txn).is_some() {
                self.roll_back(file.txn)?;
            }
        }
        let Some(shard) = self.shard(bucket) else { return Ok(()) };
        let (manifest, _) = shard.without(lost);
        let released = &shard.manifest.files().collect::<BTreeSet<_>>() - &manifest.files().collect();
        let writers = Vec::from_iter(shard.writers());
        self.garbage.release(released, &writers, self.version);
        self.edit_shard(bucket, |shard| shard.manifest = manifest);
        Ok(())
    }
}
