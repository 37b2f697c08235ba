//! Applies entries, publishes each resulting version, and sees that a client's label commits at most once.

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use imbl::OrdMap;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;
use staffa_common::ids::{DatabaseId, TxnId};
use staffa_common::{Error, ErrorKind, Result};

use super::store::{LabelKey, LabelUse, SavedLabels, Store};
use super::{Checkpoint, Types, blocking};
use crate::snapshot::Versions;
use crate::{CatalogState, Command, CommitRequest, Reply};

/// Clones share one machine.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    applied: Mutex<Applied>,
    versions: Versions,
    store: Store,
}

#[derive(Clone, Default)]
struct Applied {
    meta: SnapshotMetaOf<Types>,
    state: CatalogState,
    /// The labels that no checkpoint holds yet.
    unsaved_labels: OrdMap<LabelKey, LabelUse>,
}

impl Machine {
    pub(super) fn open(store: Store) -> io::Result<Self> {
        let applied = store.load()?.map(|saved| Applied::at(saved.meta, saved.snapshot.state)).unwrap_or_default();
        let versions = Versions::new(applied.state.clone());
        Ok(Self(Arc::new(Shared { applied: Mutex::new(applied), versions, store })))
    }

    pub(super) fn close(&self) {
        self.0.store.close();
    }

    pub(crate) fn versions(&self) -> &Versions {
        &self.0.versions
    }

    /// The transaction that holds a client's label at that time.
    pub fn label(&self, database: DatabaseId, label: &str, now_micros: i64) -> Result<Option<TxnId>> {
        Ok(self.0.applied.lock().holder(&(database, label.to_owned()), now_micros, &self.0.store)?)
    }

    fn apply_entry(&self, entry: EntryOf<Types>) -> io::Result<Vec<Result<Reply>>> {
        // Held until the version is published, so that whoever finds a label also finds its rows.
        let mut applied = self.0.applied.lock();
        let mut replies = Vec::new();
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                applied.meta.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            EntryPayload::Normal(proposal) => {
                // On a copy, so that a failed read of labels cannot leave half an entry for a checkpoint to save.
                let mut next = applied.clone();
                next.state.begin_entry(proposal.micros);
                for command in proposal.commands {
                    replies.push(next.apply(command, &self.0.store)?);
                }
                self.0.versions.publish(next.state.clone());
                *applied = next;
            }
        }
        applied.meta.last_log_id = Some(entry.log_id);
        Ok(replies)
    }
}

impl Applied {
    fn at(meta: SnapshotMetaOf<Types>, state: CatalogState) -> Self {
        Self { meta, state, unsaved_labels: OrdMap::new() }
    }

    /// The outer error is this member's disk failing, which stops it. The inner one is what every member decides.
    fn apply(&mut self, command: Command, store: &Store) -> io::Result<Result<Reply>> {
        let Command::Commit(CommitRequest { txn, database, label: Some(label), .. }) = &command else {
            return Ok(self.state.apply(command));
        };
        let (key, label_use) = ((*database, label.clone()), LabelUse { txn: *txn, micros: self.state.logged_micros });
        if let Some(holder) = self.holder(&key, label_use.micros, store)? {
            let message = format!("label '{label}' was already committed by transaction {holder}");
            return Ok(Err(Error::new(ErrorKind::LabelExists, message)));
        }
        let reply = self.state.apply(command);
        if reply.is_ok() {
            self.unsaved_labels.insert(key, label_use);
        }
        Ok(reply)
    }

    fn holder(&self, key: &LabelKey, now_micros: i64, store: &Store) -> io::Result<Option<TxnId>> {
        let found = match self.unsaved_labels.get(key) {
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
        CheckpointWriter { machine: self.clone(), applied: self.0.applied.lock().clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, checkpoint: Checkpoint) -> io::Result<()> {
        let (shared, installed) = (self.0.clone(), Applied::at(meta.clone(), checkpoint.state.clone()));
        blocking(move || {
            let mut applied = shared.applied.lock();
            shared.store.save(&installed.meta, checkpoint, SavedLabels::Discard)?;
            shared.versions.publish(installed.state.clone());
            *applied = installed;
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
        let (shared, Applied { meta, state, unsaved_labels }) = (self.machine.0.clone(), self.applied.clone());
        blocking(move || {
            let labels = Box::new(unsaved_labels.clone().into_iter().map(Ok));
            shared.store.save(&meta, Checkpoint { state, labels }, SavedLabels::Keep)?;
            let mut applied = shared.applied.lock();
            for (key, saved) in &unsaved_labels {
                if applied.unsaved_labels.get(key) == Some(saved) {
                    applied.unsaved_labels.remove(key);
                }
            }
            drop(applied);
            Ok(shared.store.load()?.expect("a checkpoint was just saved"))
        })
        .await
    }
}
