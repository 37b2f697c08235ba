//! Applies entries, publishes each resulting version, and sees that a client's label commits at most once.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use futures::{Stream, TryStreamExt};
use imbl::OrdMap;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;
use staffa_common::ids::{DatabaseId, NodeId, TxnId};
use staffa_common::{Error, ErrorKind, Result};
use tokio::sync::watch;

use super::store::{LabelKey, LabelUse, SavedLabels, Store, pieces_of};
use super::{Checkpoint, Types, blocking};
use crate::snapshot::Versions;
use crate::{Batch, CatalogState, Command, Reply};

/// Clones share one machine.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    applied: Mutex<Applied>,
    versions: Versions,
    store: Store,
    /// How many entries have applied.
    progress: watch::Sender<u64>,
    members: ArcSwap<StoredMembershipOf<Types>>,
}

#[derive(Clone, Default)]
struct Applied {
    meta: SnapshotMetaOf<Types>,
    state: CatalogState,
    /// The labels that no checkpoint holds yet: those that one is saving, and those that came after it began.
    saving_labels: OrdMap<LabelKey, LabelUse>,
    new_labels: OrdMap<LabelKey, LabelUse>,
}

impl Machine {
    pub(super) fn open(store: Store) -> io::Result<Self> {
        let applied = store.load_state()?.map(Applied::at).unwrap_or_default();
        let (versions, progress) =
            (Versions::new(applied.state.clone()), watch::Sender::new(applied.meta.last_log_id.next_index()));
        let members = ArcSwap::from_pointee(applied.meta.last_membership.clone());
        Ok(Self(Arc::new(Shared { applied: Mutex::new(applied), versions, store, progress, members })))
    }

    pub(crate) fn close(&self) {
        self.0.store.close();
    }

    /// Gives the index after the last entry that has applied.
    pub(crate) fn progress(&self) -> &watch::Sender<u64> {
        &self.0.progress
    }

    pub(crate) fn last_applied(&self) -> Option<LogIdOf<Types>> {
        self.0.applied.lock().meta.last_log_id
    }

    /// As of the last entry that has applied.
    pub(crate) fn members(&self) -> Arc<StoredMembershipOf<Types>> {
        self.0.members.load_full()
    }

    pub(crate) fn saved_state_bytes(&self) -> usize {
        self.0.store.state_bytes.load(Relaxed)
    }

    /// Saves another state with the same labels. The machine must be closed next.
    pub(crate) fn replace_state(&self, meta: SnapshotMetaOf<Types>, state: CatalogState) -> io::Result<()> {
        Applied { meta, state, ..self.0.applied.lock().begin_checkpoint() }.save(&self.0.store)
    }

    pub(crate) fn versions(&self) -> &Versions {
        &self.0.versions
    }

    /// The transaction that holds a client's label at that time.
    pub fn label(&self, database: DatabaseId, label: &str, now_micros: i64) -> Result<Option<TxnId>> {
        Ok(self.0.applied.lock().holder(&(database, label.to_owned()), now_micros, &self.0.store)?)
    }

    pub(crate) fn apply_entry(&self, entry: EntryOf<Types>) -> io::Result<Vec<Result<Reply>>> {
        // Held until the version is published, so that whoever finds a label also finds its rows.
        let mut applied = self.0.applied.lock();
        let mut replies = Vec::new();
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                applied.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
                self.0.members.store(Arc::new(applied.meta.last_membership.clone()));
            }
            EntryPayload::Normal(proposal) => {
                // On a copy, so that a failed read of labels cannot leave half an entry for a checkpoint to save.
                let mut next = applied.clone();
                next.state.begin_entry(proposal.micros);
                replies = next.apply_batch(&proposal.batch, &self.0.store)?;
                self.0.versions.publish(next.state.clone());
                *applied = next;
            }
        }
        applied.meta.last_log_id = Some(entry.log_id);
        self.0.progress.send_replace(entry.log_id.index + 1);
        Ok(replies)
    }
}

impl Applied {
    fn at((meta, state): (SnapshotMetaOf<Types>, CatalogState)) -> Self {
        Self { meta, state, saving_labels: OrdMap::new(), new_labels: OrdMap::new() }
    }

    /// Gives what a checkpoint of this moment must save.
    fn begin_checkpoint(&mut self) -> Self {
        let unfinished = std::mem::replace(&mut self.saving_labels, std::mem::take(&mut self.new_labels));
        for (key, label_use) in unfinished {
            self.saving_labels.entry(key).or_insert(label_use);
        }
        self.clone()
    }

    fn save(&self, store: &Store) -> io::Result<()> {
        let labels = self.saving_labels.clone().into_iter().collect();
        store.save(&self.meta, pieces_of(&self.state, labels), SavedLabels::KeepAt(self.state.logged_micros))
    }

    fn apply_batch(&mut self, batch: &Batch, store: &Store) -> io::Result<Vec<Result<Reply>>> {
        if let Some(replies) = self.state.begin_batch(batch) {
            return Ok(replies);
        }
        let replies = batch.commands.iter().map(|command| self.apply(batch.sender, command, store));
        let replies: Vec<_> = replies.collect::<io::Result<_>>()?;
        self.state.end_batch(batch.sender, replies.clone());
        Ok(replies)
    }

    /// The outer error is this member's disk failing, which stops it. The inner one is what every member decides.
    fn apply(&mut self, sender: NodeId, command: &Command, store: &Store) -> io::Result<Result<Reply>> {
        let Some((database, label, txn)) = command.label() else {
            return Ok(self.state.apply(sender, command.clone()));
        };
        let (key, label_use) = ((database, label.to_owned()), LabelUse { txn, micros: self.state.logged_micros });
        if let Some(holder) = self.holder(&key, label_use.micros, store)? {
            let message = format!("label '{label}' was already committed by transaction {holder}");
            return Ok(Err(Error::new(ErrorKind::LabelExists, message)));
        }
        let reply = self.state.apply(sender, command.clone());
        if reply == Ok(Reply::Done) && matches!(command, Command::Commit(_)) {
            self.new_labels.insert(key, label_use);
        }
        Ok(reply)
    }

    fn holder(&self, key: &LabelKey, now_micros: i64, store: &Store) -> io::Result<Option<TxnId>> {
        let found = match self.new_labels.get(key).or_else(|| self.saving_labels.get(key)) {
            Some(unsaved) => Some(*unsaved),
            None => store.label(key)?,
        };
        Ok(found.filter(|found| !found.has_expired(now_micros.max(self.state.logged_micros))).map(|found| found.txn))
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Checkpoint;
    type SnapshotBuilder = CheckpointWriter;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.0.applied.lock().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<Entries>(&mut self, mut entries: Entries) -> io::Result<()>
    where
        Entries: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let replies = self.apply_entry(entry)?;
            if let Some(responder) = responder {
                responder.send(replies);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> CheckpointWriter {
        CheckpointWriter { machine: self.clone(), applied: self.0.applied.lock().begin_checkpoint() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, checkpoint: Checkpoint) -> io::Result<()> {
        let (shared, meta) = (self.0.clone(), meta.clone());
        blocking(move || {
            // Saved labels must not run ahead of the published state.
            let mut applied = shared.applied.lock();
            shared.store.save(&meta, checkpoint, SavedLabels::Discard)?;
            *applied = Applied::at(shared.store.load_state()?.expect("a checkpoint was just saved"));
            shared.versions.publish(applied.state.clone());
            shared.members.store(Arc::new(applied.meta.last_membership.clone()));
            shared.progress.send_replace(applied.meta.last_log_id.next_index());
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Checkpoint>>> {
        let shared = self.0.clone();
        blocking(move || shared.store.load()).await
    }
}

/// Saves the machine as it was at one entry, while later entries apply.
pub struct CheckpointWriter {
    machine: Machine,
    applied: Applied,
}

impl RaftSnapshotBuilder<Types> for CheckpointWriter {
    type SnapshotData = Checkpoint;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Checkpoint>> {
        let (shared, written) = (self.machine.0.clone(), self.applied.clone());
        blocking(move || {
            written.save(&shared.store)?;
            let mut applied = shared.applied.lock();
            if applied.saving_labels.ptr_eq(&written.saving_labels) {
                applied.saving_labels = OrdMap::new();
            }
            drop(applied);
            Ok(shared.store.load()?.expect("a checkpoint was just saved"))
        })
        .await
    }
}
