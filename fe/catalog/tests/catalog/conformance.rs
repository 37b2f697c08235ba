//! openraft's own tests of a log and a state machine, and the transfer of a checkpoint.

use std::path::Path;
use std::sync::Arc;

use futures::stream;
use openraft::storage::RaftStateMachine;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{Entry, EntryPayload, RaftSnapshotBuilder, StorageError};
use staffa_catalog::raft::{Folder, Log, Machine, Types};
use staffa_catalog::{Batch, Command, CommitRequest, Origin, Proposal};
use staffa_common::fs::FaultyFileSystem;
use staffa_common::ids::{DatabaseId, TxnId};

use crate::fixtures::{CLUSTER, DIR};

struct InMemory;

impl StoreBuilder<Types, Log, Machine> for InMemory {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let (_, log, machine) = Folder::open(FaultyFileSystem::new(), Path::new(DIR), CLUSTER, Origin::Found).unwrap();
        Ok(((), log, machine))
    }
}

#[tokio::test]
async fn openraft_storage_suite() {
    Suite::test_all(InMemory).await.unwrap();
}

/// Applies one entry that commits `labels`, as transactions 1 and up.
async fn machine_with(index: u64, labels: &[&str]) -> Machine {
    let mut machine = InMemory.build().await.unwrap().2;
    let commits = (1..).zip(labels).map(|(txn, &label)| {
        let label = Some(label.into());
        Command::Commit(CommitRequest { txn: TxnId(txn), database: DatabaseId(1), label, tables: vec![] })
    });
    let commands = [Command::ReserveTxnIds].into_iter().chain(commits).map(Arc::new).collect();
    apply(&mut machine, index, Batch { commands, ..Batch::default() }).await;
    machine
}

async fn apply(machine: &mut Machine, index: u64, batch: Batch) {
    let log_id = openraft::testing::log_id::<Types>(1, 1, index);
    let entry = Entry { log_id, payload: EntryPayload::Normal(Proposal { micros: 0, batch: Arc::new(batch) }) };
    machine.apply(stream::iter([Ok((entry, None))])).await.unwrap();
}

#[tokio::test]
async fn a_checkpoint_carries_the_labels_and_replaces_the_receivers() {
    let (mut sender, mut receiver) = (machine_with(2, &["a", "a", "b"]).await, machine_with(1, &["old"]).await);
    let mut overtaken = receiver.get_snapshot_builder().await;
    overtaken.build_snapshot().await.unwrap();
    let sent = sender.get_snapshot_builder().await.build_snapshot().await.unwrap();
    receiver.install_snapshot(&sent.meta, sent.snapshot).await.unwrap();
    assert_eq!(overtaken.build_snapshot().await.unwrap().meta, sent.meta);
    let holders = ["a", "b", "old"].map(|label| receiver.label(DatabaseId(1), label, 0).unwrap());
    assert_eq!(holders, [Some(TxnId(1)), Some(TxnId(3)), None]);
}

#[tokio::test]
async fn a_batch_applies_once_and_never_after_a_later_one() {
    let mut machine = machine_with(1, &[]).await;
    let mut holders = Vec::new();
    for (index, (incarnation, sequence)) in (2..).zip([(0, 2), (0, 2), (0, 1), (0, 3), (1, 1), (0, 4)]) {
        // Each is told apart by its label. The fifth fences the transaction ids of the others.
        let (txn, label) = (if incarnation == 1 { TxnId(30_001) } else { TxnId(index) }, format!("load-{index}"));
        let commit = CommitRequest { txn, database: DatabaseId(1), label: Some(label.clone()), tables: vec![] };
        let commands = [Command::ReserveTxnIds, Command::Commit(commit)].into_iter().map(Arc::new).collect();
        apply(&mut machine, index, Batch { incarnation, sequence, commands, ..Batch::default() }).await;
        holders.push(machine.label(DatabaseId(1), &label, 0).unwrap().is_some());
    }
    assert_eq!(holders, [true, false, false, true, true, false]);
}
