//! Shares the cores between resource groups by weight, and between too many queries by their order of arrival.
//!
//! While a query of some group runs on this node, or more queries than it has cores, a thread needs a turn to run
//! pipelines, and there is one turn for each core. A group's account counts the time that its threads had turns, divided
//! by its weight. Between batches a thread passes its turn on if a thread with a lower account waits, or an older query
//! of the same. No turn stays unused while any thread waits.
//!
//! A thread gives its turn back before it blocks. A turn also lapses, so one that is stuck anywhere else holds up nobody.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use staffa_common::allowance::{Allowance, CpuWeight};

use crate::execution::Execution;
use crate::workers::thread_count;

/// How long a thread runs before it looks who waits.
const TURN: Duration = Duration::from_millis(2);
/// For so many turns a query keeps its place in line. Many short queries then end one by one, each sooner than if all
/// shared the cores to the last. After that it goes to the back each time, so that a long one holds up no other.
const SENIOR_TURNS: usize = 16;
const LAPSE: Duration = Duration::from_millis(100);
/// How much running time an account may be ahead of the lowest busy one. What a group took while others had no use
/// for it is not held against it.
const MAX_DEBT: Duration = Duration::from_millis(100);
/// Past this many, the accounts of idle groups are forgotten.
const KEPT_ACCOUNTS: usize = 1024;

/// The queries on this node that are in a group.
static GROUPED: AtomicUsize = AtomicUsize::new(0);
static PROGRAMS: AtomicUsize = AtomicUsize::new(0);
static UNGROUPED: AtomicU64 = AtomicU64::new(0);
static ACCOUNTS: Mutex<BTreeMap<String, Arc<AtomicU64>>> = Mutex::new(BTreeMap::new());
static CORES: Mutex<Cores> = Mutex::new(Cores { running: Vec::new(), waiting: Vec::new(), floor: 0, tickets: 0 });

thread_local! {
    /// The ticket of this thread's turn, and when the turn began.
    static HELD: Cell<Option<(u64, Instant)>> = const { Cell::new(None) };
}

/// A query's place in a group, for as long as it runs on this node.
pub struct Membership {
    pub(crate) allowance: Arc<Allowance>,
    account: Arc<AtomicU64>,
}

impl Membership {
    pub fn new(allowance: Arc<Allowance>) -> Arc<Self> {
        let mut accounts = ACCOUNTS.lock();
        if accounts.len() > KEPT_ACCOUNTS {
            accounts.retain(|_, account| Arc::strong_count(account) > 1);
        }
        let account = accounts.entry(allowance.group.clone()).or_default().clone();
        GROUPED.fetch_add(1, Relaxed);
        Arc::new(Self { allowance, account })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        GROUPED.fetch_sub(1, Relaxed);
    }
}

/// When a query came, and how many turns it has had.
pub struct Seniority {
    began: Instant,
    turns: AtomicUsize,
}

impl Default for Seniority {
    fn default() -> Self {
        Self { began: Instant::now(), turns: AtomicUsize::new(0) }
    }
}

/// Counts a program that runs on this node.
pub struct Presence(());

impl Presence {
    pub fn new() -> Self {
        PROGRAMS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        PROGRAMS.fetch_sub(1, Relaxed);
    }
}

/// Who pays for a thread's time.
#[derive(Clone)]
pub struct Payer {
    /// In microseconds. `None` stands for the queries in no group.
    account: Option<Arc<AtomicU64>>,
    cpu: CpuWeight,
}

impl Payer {
    pub fn of(group: Option<&Membership>) -> Self {
        let cpu = group.map_or(CpuWeight::UNGROUPED, |group| group.allowance.cpu);
        Self { account: group.map(|group| group.account.clone()), cpu }
    }

    fn account(&self) -> &AtomicU64 {
        self.account.as_deref().unwrap_or(&UNGROUPED)
    }

    pub fn used(&self) -> u64 {
        self.account().load(Relaxed)
    }

    fn cost(&self, time: Duration) -> u64 {
        (time.as_micros() as f64 / self.cpu.relative(thread_count())) as u64
    }
}

struct Claim {
    ticket: u64,
    payer: Payer,
    since: Instant,
    wake: Arc<Condvar>,
}

struct Cores {
    running: Vec<Claim>,
    waiting: Vec<Claim>,
    /// The lowest account among those that run or wait. It never falls, and a group that was idle starts from it.
    floor: u64,
    tickets: u64,
}

impl Cores {
    fn end(&mut self, has_ended: impl Fn(&Claim) -> bool) {
        let lowest = self.running.iter().chain(&self.waiting).map(|claim| claim.payer.used()).min();
        self.floor = self.floor.max(lowest.unwrap_or(0));
        for Claim { payer, since, .. } in self.running.extract_if(.., |claim| has_ended(claim)) {
            let used = payer.used() + payer.cost(since.elapsed().min(LAPSE));
            payer.account().store(used.min(self.floor + payer.cost(MAX_DEBT)), Relaxed);
        }
    }

    /// Gives the free turns to the lowest accounts, and among equals to those that waited longest.
    fn deal(&mut self) {
        while self.running.len() < thread_count()
            && let Some(next) = (0..self.waiting.len())
                .min_by_key(|&place| (self.waiting[place].payer.used(), self.waiting[place].since))
        {
            let claim = self.waiting.remove(next);
            claim.wake.notify_one();
            self.running.push(Claim { since: Instant::now(), ..claim });
        }
    }
}

pub fn are_in_force() -> bool {
    GROUPED.load(Relaxed) > 0 || PROGRAMS.load(Relaxed) > thread_count()
}

/// Called between pieces of work. Returns once this thread may go on, or its query is cancelled.
#[inline]
pub fn take(execution: &Execution) {
    if are_in_force() && HELD.get().is_none_or(|(_, since)| since.elapsed() >= TURN) {
        wait_in_line(execution);
    }
}

fn wait_in_line(execution: &Execution) {
    let payer = execution.payer();
    let (held, wake) = (HELD.take().map(|(ticket, _)| ticket), Arc::new(Condvar::new()));
    let mut cores = CORES.lock();
    cores.end(|claim| Some(claim.ticket) == held);
    payer.account().fetch_max(cores.floor, Relaxed);
    cores.tickets += 1;
    let ticket = cores.tickets;
    let Seniority { began, turns } = &execution.seniority;
    let since = if turns.fetch_add(1, Relaxed) < SENIOR_TURNS { *began } else { Instant::now() };
    cores.waiting.push(Claim { ticket, payer, since, wake: wake.clone() });
    loop {
        cores.end(|claim| claim.since.elapsed() >= LAPSE);
        cores.deal();
        if cores.waiting.iter().all(|claim| claim.ticket != ticket) || execution.cancellation.is_cancelled() {
            cores.waiting.retain(|claim| claim.ticket != ticket);
            return HELD.set(Some((ticket, Instant::now())));
        }
        wake.wait_for(&mut cores, LAPSE);
    }
}

/// Lets another thread run while this one waits.
pub fn without<T>(wait: impl FnOnce() -> T) -> T {
    give_back();
    wait()
}

/// Called when this thread runs out of work.
pub fn give_back() {
    if let Some((ticket, _)) = HELD.take() {
        let mut cores = CORES.lock();
        cores.end(|claim| claim.ticket == ticket);
        cores.deal();
    }
}
