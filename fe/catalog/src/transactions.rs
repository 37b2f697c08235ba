//! Transaction ids: which are reserved, and how each ended. A transaction commits or aborts, never both.
//!
//! Ids are handed out in order and most commit, so runs of ids take the place of a record for each.

use std::ops::Range;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use staffa_common::ids::{DatabaseId, NodeId, TxnId};
use staffa_common::types::MICROS_PER_DAY;
use staffa_common::{Error, Result};

use crate::commit::conflict;
use crate::prepared::Prepared;

const IDS_PER_RESERVATION: u64 = 10_000;
/// How long a frontend hands out ids from one reservation.
pub(crate) const RESERVATION_USE_MICROS: i64 = MICROS_PER_DAY / 24;
/// After this long a reservation's ids are fenced and their outcomes forgotten. It outlasts their labels.
const RESERVATION_MEMORY_MICROS: i64 = 7 * MICROS_PER_DAY;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Transactions {
    next: u64,
    forgotten_below: u64,
    pub fences: u64,
    committed: Runs,
    aborted: Runs,
    /// The remembered reservations, by their first id.
    reservations: OrdMap<u64, Reservation>,
    /// No fence ends these.
    pub prepared: OrdMap<TxnId, Arc<Prepared>>,
    pub prepared_labels: OrdMap<(DatabaseId, String), TxnId>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Reservation {
    end: u64,
    made_micros: i64,
    /// `None` once fenced.
    owner: Option<NodeId>,
}

impl Default for Transactions {
    fn default() -> Self {
        let (committed, aborted, reservations, prepared, prepared_labels) = Default::default();
        Self { next: 1, forgotten_below: 1, fences: 0, committed, aborted, reservations, prepared, prepared_labels }
    }
}

impl Transactions {
    pub fn is_fenced(&self, txn: TxnId) -> bool {
        let reservation = self.reservations.get_prev(&txn.0);
        txn.0 < self.forgotten_below || reservation.is_some_and(|(_, ids)| txn.0 < ids.end && ids.owner.is_none())
    }

    pub fn is_committed(&self, txn: TxnId) -> bool {
        self.committed.contains(txn.0)
    }

    pub fn has_ended(&self, txn: TxnId) -> bool {
        let is_fenced = self.is_fenced(txn) && !self.prepared.contains_key(&txn);
        self.is_committed(txn) || is_fenced || self.aborted.contains(txn.0)
    }

    pub fn owner(&self, txn: TxnId) -> Option<NodeId> {
        self.reservations.get_prev(&txn.0).filter(|(_, ids)| txn.0 < ids.end)?.1.owner
    }

    pub fn prepare(&mut self, txn: TxnId, prepared: Prepared) -> Result<()> {
        self.check_open(txn)?;
        self.prepared_labels.insert((prepared.database, prepared.label.clone()), txn);
        self.prepared.insert(txn, Arc::new(prepared));
        Ok(())
    }

    pub fn unprepare(&mut self, txn: TxnId) -> Option<Arc<Prepared>> {
        let prepared = self.prepared.get(&txn)?.clone();
        self.prepared_labels.remove(&(prepared.database, prepared.label.clone()));
        self.prepared.remove(&txn)
    }

    pub fn reserve(&mut self, owner: NodeId, now_micros: i64) -> Range<u64> {
        while let Some(&(start, oldest)) = self.reservations.get_min()
            && now_micros - oldest.made_micros >= RESERVATION_MEMORY_MICROS
        {
            self.reservations.remove(&start);
            self.committed.forget_below(oldest.end);
            self.aborted.forget_below(oldest.end);
            self.forgotten_below = oldest.end;
            self.fences += u64::from(oldest.owner.is_some());
        }
        self.take(IDS_PER_RESERVATION, Some(owner), now_micros)
    }

    /// With no owner, the ids are fenced from the start.
    pub fn take(&mut self, count: u64, owner: Option<NodeId>, made_micros: i64) -> Range<u64> {
        let ids = self.next..self.next + count;
        self.next = ids.end;
        self.fences += u64::from(owner.is_none());
        self.reservations.insert(ids.start, Reservation { end: ids.end, made_micros, owner });
        ids
    }

    pub fn fence(&mut self, owner: NodeId) {
        for (start, ids) in self.reservations.clone().into_iter().filter(|(_, ids)| ids.owner == Some(owner)) {
            self.reservations.insert(start, Reservation { owner: None, ..ids });
            self.fences += 1;
        }
    }

    pub fn commit(&mut self, txn: TxnId) -> Result<()> {
        self.check_open(txn)?;
        self.unprepare(txn);
        self.committed.insert(txn.0);
        Ok(())
    }

    fn check_open(&self, txn: TxnId) -> Result<()> {
        self.check_reserved(txn)?;
        // Not a conflict, which would invite the caller to write the rows again.
        if self.is_committed(txn) {
            return Err(Error::invalid(format!("transaction {txn} has already committed")));
        }
        if self.has_ended(txn) {
            return Err(conflict(format!("transaction {txn} was aborted")));
        }
        Ok(())
    }

    /// Commits a transaction that the catalog itself makes.
    pub fn commit_new(&mut self) -> TxnId {
        let txn = TxnId(self.next);
        self.next += 1;
        self.committed.insert(txn.0);
        txn
    }

    pub fn abort(&mut self, txn: TxnId) -> Result<()> {
        self.check_reserved(txn)?;
        if self.is_committed(txn) {
            return Err(conflict(format!("transaction {txn} has committed, so it cannot be aborted")));
        }
        if self.prepared.contains_key(&txn) {
            return Err(conflict(format!("transaction {txn} is prepared, so only its client can roll it back")));
        }
        if txn.0 < self.forgotten_below {
            return Err(conflict(format!("transaction {txn} is too old to tell whether it committed")));
        }
        if !self.has_ended(txn) {
            self.aborted.insert(txn.0);
        }
        Ok(())
    }

    fn check_reserved(&self, txn: TxnId) -> Result<()> {
        if txn.0 < self.next { Ok(()) } else { Err(Error::invalid(format!("transaction id {txn} was never reserved"))) }
    }
}

/// A set of ids, as a map from the first of each run to the one after its last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Runs(OrdMap<u64, u64>);

impl Runs {
    fn contains(&self, id: u64) -> bool {
        self.0.get_prev(&id).is_some_and(|(_, &end)| id < end)
    }

    /// `id` must not be in the set.
    fn insert(&mut self, id: u64) {
        let start = self.0.get_prev(&id).filter(|(_, end)| **end == id).map_or(id, |(&start, _)| start);
        let end = self.0.remove(&(id + 1)).unwrap_or(id + 1);
        self.0.insert(start, end);
    }

    /// Drops the runs that lie wholly below `id`.
    fn forget_below(&mut self, id: u64) {
        while let Some(&(start, end)) = self.0.get_min()
            && end <= id
        {
            self.0.remove(&start);
        }
    }
}
