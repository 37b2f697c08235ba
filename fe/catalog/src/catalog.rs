//! The catalog as the rest of the frontend sees it: snapshots to read, and calls that each change it atomically.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use staffa_common::clock::Clock;
use staffa_common::fs::FileSystem;
use staffa_common::ids::{DatabaseId, FileId, NodeId, TableId, TxnId};
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::Network;
use tokio::sync::{Mutex, watch};

use crate::ddl::NewTable;
use crate::group::Member;
use crate::jobs::{Job, JobChange};
use crate::nodes::{NodeChange, NodeInfo};
use crate::placement::PlacementChange;
use crate::transactions::RESERVATION_USE_MICROS;
use crate::{CatalogOptions, Checkpoints, Command, CommitRequest, Ddl, Origin, Reply, Rewrite, Snapshot};

/// Every call works on any frontend. A change that returns `Ok` is durable and visible. One that fails changed
/// nothing, unless with `OutcomeUnknown`. Changes apply in the order in which they were called, except that one may
/// wait for a table's turn. They may still apply if their caller stops waiting.
pub struct Catalog {
    pub(crate) member: Arc<Member>,
    cluster_id: u128,
    reserved: Mutex<ReservedIds>,
}

#[derive(Default)]
struct ReservedIds {
    unused: Range<u64>,
    use_before_micros: i64,
}

impl Catalog {
    /// The only voter returns once it leads and has applied its log. Any other frontend returns at once, with a
    /// [`Self::current`] that may be old or empty until the first [`Self::snapshot`].
    pub async fn open(
        fs: Arc<dyn FileSystem>,
        dir: &Path,
        clock: Arc<dyn Clock>,
        network: Arc<Network>,
        cluster_id: u128,
        origin: Origin,
        options: CatalogOptions,
    ) -> Result<Arc<Self>> {
        let member = Member::start(fs, dir, clock, network, cluster_id, origin, options).await;
        let member = member.map_err(|error| error.at(format_args!("cannot open the catalog in {}", dir.display())))?;
        Ok(Arc::new(Self { member, cluster_id, reserved: Mutex::default() }))
    }

    /// Fails all later calls and closes the files. A change in flight may end with `OutcomeUnknown`.
    pub async fn shutdown(&self) {
        self.member.shutdown().await;
    }

    /// Returns when this catalog stops for good: it was shut down, its disk failed, or it is no longer a member.
    pub async fn stopped(&self) -> Error {
        self.member.link.stopped().await
    }

    pub fn now_micros(&self) -> i64 {
        self.member.clock.now_micros()
    }

    pub fn cluster_id(&self) -> u128 {
        self.cluster_id
    }

    /// A version that holds every change acknowledged, on any frontend, before the call.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.member.catch_up().await?;
        Ok(self.current())
    }

    /// The same, if no other frontend need be asked.
    pub fn snapshot_at_once(&self) -> Result<Option<Snapshot>> {
        self.member.is_alone().then(|| self.member.link.check_running().map(|()| self.current())).transpose()
    }

    /// The latest version applied here, without waiting.
    pub fn current(&self) -> Snapshot {
        self.member.current()
    }

    /// Gives the `version` of each state once it is current.
    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.member.link.machine.versions().subscribe()
    }

    /// The leader, as far as this frontend knows. It names itself only while a majority answers it.
    pub fn leader(&self) -> watch::Receiver<Option<NodeId>> {
        self.member.leader.subscribe()
    }

    pub fn checkpoints(&self) -> Checkpoints {
        *self.member.checkpoints.lock()
    }

    /// While the voters change, only those that vote both before and after.
    pub fn voters(&self) -> Vec<NodeId> {
        let members = self.member.link.machine.members();
        let stays = |voter: &u64| members.get_joint_config().iter().all(|voters| voters.contains(voter));
        members.voter_ids().filter(stays).map(NodeId).collect()
    }

    /// Adds a frontend, or updates what is known of it. The leader then sends it the catalog, and may give it a vote.
    pub async fn add_frontend(&self, node: NodeId, info: NodeInfo) -> Result<()> {
        self.change_nodes(NodeChange::AddFrontend(node, info)).await
    }

    /// Returns once the frontend, which may be this one or the leader, is out of the group. It then stops for good.
    /// Refused if the rest would have no live majority.
    pub async fn remove_frontend(&self, node: NodeId) -> Result<()> {
        self.member.remove(node).await
    }

    /// Takes another node's word for the cluster's `recoveries`, and stops for good if this frontend missed one.
    pub fn hear_of_recoveries(&self, recoveries: u64) {
        self.member.link.hear_of_recoveries(recoveries);
    }

    pub async fn change_nodes(&self, change: NodeChange) -> Result<()> {
        self.run(Command::Nodes(change)).await
    }

    pub async fn change_placement(&self, change: PlacementChange) -> Result<()> {
        self.run(Command::Placement(change)).await
    }

    pub async fn alter(&self, ddl: Ddl) -> Result<()> {
        self.run(Command::Alter(ddl)).await
    }

    /// Makes a table that no statement can see until a commit names it. Its name must be free, but is not reserved.
    pub async fn create_unnamed(&self, table: NewTable) -> Result<TableId> {
        match self.member.propose(Arc::new(Command::CreateUnnamed(table))).await? {
            Reply::Table(id) => Ok(id),
            other => Err(Error::internal(format_args!("a new table was answered with {other:?}"))),
        }
    }

    /// Does nothing if the table has a name by now. With no majority it fails, and is done once there is one.
    pub async fn drop_unnamed(&self, table: TableId) -> Result<()> {
        self.member.clean_up(Arc::new(Command::DropUnnamed(table))).await
    }

    /// An id that was never used, even before a restart. Ids are reserved in ranges, so this seldom needs an entry.
    pub async fn new_txn_id(&self) -> Result<TxnId> {
        self.member.link.check_running()?;
        let deadline = Member::deadline();
        let mut reserved = self.reserved.lock().await;
        let now = self.now_micros();
        let is_spent = reserved.unused.is_empty() || now >= reserved.use_before_micros;
        if is_spent || self.current().is_fenced(TxnId(reserved.unused.start)) {
            let reply = self.member.propose_by(Arc::new(Command::ReserveTxnIds), deadline).await.map_err(no_txn_id)?;
            let unused = if let Reply::TxnIds(unused) = reply { unused } else { 0..0 };
            *reserved = ReservedIds { unused, use_before_micros: now + RESERVATION_USE_MICROS };
        }
        reserved.unused.next().map(TxnId).ok_or_else(|| Error::internal("a reservation gave no transaction ids"))
    }

    /// Waits while another frontend has a table's turn. Fails with `Conflict` (stale schema, partition, placement or
    /// condition, or an aborted or fenced transaction), `LabelExists`, `UnknownTable`, `Unavailable` (no majority of
    /// holders or frontends) or `OutcomeUnknown`.
    pub async fn commit(&self, request: CommitRequest) -> Result<()> {
        let (txn, label) = (request.txn, request.label.clone());
        self.run_between_turns(Command::Commit(request)).await.map_err(|error| match (error.kind, label) {
            (ErrorKind::OutcomeUnknown, Some(label)) => error.at(format_args!("label '{label}'")),
            (ErrorKind::OutcomeUnknown, None) => error.at(format_args!("transaction {txn}")),
            _ => error,
        })
    }

    /// As [`Self::commit`] with a generated label, and as [`Self::change_job`], in one entry.
    pub async fn commit_for_job(&self, request: CommitRequest, change: JobChange) -> Result<()> {
        self.run_between_turns(Command::CommitForJob { request, change }).await
    }

    /// Gives the job its id and its time.
    pub async fn create_job(&self, job: Job) -> Result<()> {
        self.run(Command::CreateJob(job)).await
    }

    /// Fails with `Conflict` if the job has had another change since this one was drawn up.
    pub async fn change_job(&self, change: JobChange) -> Result<()> {
        self.run(Command::ChangeJob(change)).await
    }

    /// Seals the request under `label`, for a later [`Self::commit`] of the same steps. Fails as a commit does.
    pub async fn prepare(&self, request: CommitRequest, label: String, lasts: Duration) -> Result<()> {
        self.run(Command::Prepare { request, label, lasts_micros: lasts.as_micros() as i64 }).await
    }

    /// As [`Self::abort`], and for a prepared transaction too.
    pub async fn roll_back(&self, txn: TxnId) -> Result<()> {
        self.run(Command::RollBack(txn)).await
    }

    /// Swaps in a new base, keeps the commits after it and raises the epoch. Fails with `Conflict` if the epoch moved,
    /// or if the rewrite is positional and a commit after `upto` was conditional.
    pub async fn rewrite(&self, rewrite: Rewrite) -> Result<()> {
        self.run_between_turns(Command::Rewrite(rewrite)).await
    }

    /// Fails with `Conflict` if `txn` committed. Otherwise it never can, and `files`, which it wrote, become garbage.
    /// With no majority it fails, and is done once there is one.
    pub async fn abort(&self, txn: TxnId, files: Vec<FileId>) -> Result<()> {
        self.member.clean_up(Arc::new(Command::Abort { txn, files })).await
    }

    /// The files and log batches that an entry retired and that no live [`Snapshot`] on any frontend can name.
    /// Only the leader knows of any.
    pub fn collectable(&self) -> Vec<FileId> {
        let held = self.member.link.machine.versions().held();
        let garbage = &held.last().expect("the current version is held").garbage;
        self.member.pins_elsewhere().map_or_else(Vec::new, |elsewhere| garbage.unpinned(&held, &elsewhere))
    }

    /// No live [`Snapshot`] on any frontend has a lower `version`. Only the leader knows more than 0.
    pub fn oldest_pinned(&self) -> u64 {
        let here = self.member.link.machine.versions().held()[0].version;
        self.member.pins_elsewhere().map_or(0, |pins| pins.iter().map(|pins| pins.oldest_version).fold(here, u64::min))
    }

    /// Stops listing files that the backends have removed.
    pub async fn forget(&self, files: Vec<FileId>) -> Result<()> {
        self.run(Command::Forget(files)).await
    }

    /// The transaction that committed under a client's label in the last three days. As fresh as a snapshot, and so
    /// is [`Self::current`] afterwards.
    pub async fn label(&self, database: DatabaseId, label: &str) -> Result<Option<TxnId>> {
        self.member.catch_up().await?;
        self.member.link.machine.label(database, label, self.now_micros())
    }

    async fn run(&self, command: Command) -> Result<()> {
        self.member.propose(Arc::new(command)).await.map(drop)
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        self.member.link.shut_down();
    }
}

/// The caller has written nothing yet, so its own outcome is known even if the reservation's is not.
fn no_txn_id(error: Error) -> Error {
    Error::new(ErrorKind::Unavailable, error.at("cannot reserve transaction ids"))
}
