//! The catalog as the rest of the frontend sees it: snapshots to read, and calls that each change it atomically.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use staffa_common::clock::Clock;
use staffa_common::fs::FileSystem;
use staffa_common::ids::{DatabaseId, FileId, NodeId, TableId, TxnId};
use staffa_common::{Error, ErrorKind, Result};
use tokio::sync::{Mutex, watch};

use crate::ddl::NewTable;
use crate::raft::Member;
use crate::state::BackendInfo;
use crate::transactions::RESERVATION_USE_MICROS;
use crate::{Command, CommitRequest, Ddl, Reply, Rewrite, Snapshot};

pub struct CatalogOptions {
    /// How many entries the log gains before the state is saved and the log is cut.
    pub entries_per_checkpoint: u64,
}

impl Default for CatalogOptions {
    fn default() -> Self {
        Self { entries_per_checkpoint: 1000 }
    }
}

/// A change that returns `Ok` is durable and visible. One that fails changed nothing, unless with `OutcomeUnknown`.
/// Changes apply in the order in which they were called, and may still apply if their caller stops waiting.
pub struct Catalog {
    member: Member,
    clock: Arc<dyn Clock>,
    /// Every id below this was reserved by an earlier process.
    first_own_txn: TxnId,
    first_own_table: TableId,
    reserved: Mutex<ReservedIds>,
}

#[derive(Default)]
struct ReservedIds {
    unused: Range<u64>,
    use_before_micros: i64,
}

impl Catalog {
    /// Opens the catalog in `dir`, or founds a cluster of one there.
    pub async fn open(fs: Arc<dyn FileSystem>, dir: &Path, clock: Arc<dyn Clock>) -> Result<Arc<Self>> {
        Self::open_with(fs, dir, clock, CatalogOptions::default()).await
    }

    pub async fn open_with(
        fs: Arc<dyn FileSystem>,
        dir: &Path,
        clock: Arc<dyn Clock>,
        options: CatalogOptions,
    ) -> Result<Arc<Self>> {
        let member = Member::start(fs, dir, clock.clone(), options.entries_per_checkpoint).await;
        let member = member.map_err(|error| error.at(format_args!("cannot open the catalog in {}", dir.display())))?;
        let state = member.machine.versions().current();
        let (first_own_txn, first_own_table) = (state.transactions.next(), TableId(state.next_id));
        Ok(Arc::new(Self { member, clock, first_own_txn, first_own_table, reserved: Mutex::default() }))
    }

    /// Fails all later calls and closes the files. A change in flight may end with `OutcomeUnknown`.
    pub async fn shutdown(&self) {
        self.member.shutdown().await;
    }

    pub fn now_micros(&self) -> i64 {
        self.clock.now_micros()
    }

    /// Drawn at random when the cluster was founded.
    pub fn cluster_id(&self) -> u128 {
        self.member.cluster_id
    }

    /// A version that holds every change acknowledged before the call.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        // The only voter publishes each entry before it acknowledges it.
        self.member.check_running()?;
        Ok(self.current())
    }

    /// The latest version applied here, without waiting.
    pub fn current(&self) -> Snapshot {
        self.member.machine.versions().current()
    }

    /// Gives the `version` of each state once it is current.
    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.member.machine.versions().subscribe()
    }

    pub async fn alter(&self, ddl: Ddl) -> Result<()> {
        self.run(Command::Alter(ddl)).await
    }

    /// Makes a table that no statement can see until a commit names it. Its name must be free, but is not reserved.
    pub async fn create_unnamed(&self, table: NewTable) -> Result<TableId> {
        let Reply::Table(id) = self.member.propose(Command::CreateUnnamed(table)).await? else {
            unreachable!("a new table is answered with its id")
        };
        Ok(id)
    }

    /// Does nothing if the table has a name by now.
    pub async fn drop_unnamed(&self, table: TableId) -> Result<()> {
        self.run(Command::DropUnnamed(table)).await
    }

    /// Adds a backend, or updates what is known of it.
    pub async fn register_backend(&self, node: NodeId, info: BackendInfo) -> Result<()> {
        self.run(Command::RegisterBackend(node, info)).await
    }

    /// An id that was never used, even before a restart. Ids are reserved in ranges, so this seldom needs an entry.
    pub async fn new_txn_id(&self) -> Result<TxnId> {
        self.member.check_running()?;
        let mut reserved = self.reserved.lock().await;
        let now = self.now_micros();
        if reserved.unused.is_empty() || now >= reserved.use_before_micros {
            let Reply::TxnIds(unused) = self.member.propose(Command::ReserveTxnIds).await.map_err(no_txn_id)? else {
                unreachable!("a reservation is answered with ids")
            };
            *reserved = ReservedIds { unused, use_before_micros: now + RESERVATION_USE_MICROS };
        }
        Ok(TxnId(reserved.unused.next().expect("a reservation is not empty")))
    }

    /// Fails with `Conflict` (stale schema, partition, placement or condition, or an aborted transaction),
    /// `LabelExists`, `UnknownTable`, `Unavailable` (no majority among the holders) or `OutcomeUnknown`.
    pub async fn commit(&self, request: CommitRequest) -> Result<()> {
        let (txn, label) = (request.txn, request.label.clone());
        self.run(Command::Commit(request)).await.map_err(|error| match (error.kind, label) {
            (ErrorKind::OutcomeUnknown, Some(label)) => error.at(format_args!("label '{label}'")),
            (ErrorKind::OutcomeUnknown, None) => error.at(format_args!("transaction {txn}")),
            _ => error,
        })
    }

    /// Swaps in a new base, keeps the commits after it and raises the epoch. Fails with `Conflict` if the epoch moved,
    /// or if the rewrite is positional and a commit after `upto` was conditional.
    pub async fn rewrite(&self, rewrite: Rewrite) -> Result<()> {
        self.run(Command::Rewrite(rewrite)).await
    }

    /// Fails with `Conflict` if `txn` committed. Otherwise it never can, and `files`, which it wrote, become garbage.
    pub async fn abort(&self, txn: TxnId, files: Vec<FileId>) -> Result<()> {
        self.run(Command::Abort { txn, files }).await
    }

    /// Fences every transaction id that was reserved before this catalog was opened, and drops the unnamed tables
    /// made before then.
    pub async fn abort_stale(&self) -> Result<()> {
        self.run(Command::Fence { below: self.first_own_txn, tables_below: self.first_own_table }).await
    }

    /// The files and log batches that an entry retired and that no live [`Snapshot`] can name.
    pub fn collectable(&self) -> Vec<FileId> {
        let held = self.member.machine.versions().held();
        held.last().expect("the current version is held").garbage.unpinned(&held)
    }

    /// Stops listing files that the backends have removed.
    pub async fn forget(&self, files: Vec<FileId>) -> Result<()> {
        self.run(Command::Forget(files)).await
    }

    /// The transaction that committed under a client's label in the last three days.
    pub fn label(&self, database: DatabaseId, label: &str) -> Result<Option<TxnId>> {
        self.member.check_running()?;
        self.member.machine.label(database, label, self.now_micros())
    }

    async fn run(&self, command: Command) -> Result<()> {
        self.member.propose(command).await.map(drop)
    }
}

/// The caller has written nothing yet, so its own outcome is known even if the reservation's is not.
fn no_txn_id(error: Error) -> Error {
    Error::new(ErrorKind::Unavailable, error.at("cannot reserve transaction ids"))
}
