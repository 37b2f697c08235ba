//! Spreads numbered tasks over the calling thread and a pool of helpers.
//!
//! The caller always works too, so a query never waits for a helper that another query holds.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};

use crossbeam::channel::{Receiver, Sender, unbounded};
use crossbeam::utils::CachePadded;
use parking_lot::Mutex;
use staffa_common::background::{STACK_BYTES, lower_priority};
use staffa_common::{Error, Result};

use crate::turns::{self, Payer};

pub fn thread_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *COUNT
}

/// A job, and the seat in it that a helper may take.
type Ticket = (Arc<dyn Seated>, usize);

static TICKETS: LazyLock<Sender<Ticket>> = LazyLock::new(|| {
    let (sender, receiver) = unbounded::<Ticket>();
    for _ in 1..thread_count() {
        let (sender, receiver) = (sender.clone(), receiver.clone());
        let builder = std::thread::Builder::new().name("pipeline".into()).stack_size(STACK_BYTES);
        builder.spawn(move || help(&sender, &receiver)).expect("the system can start a thread");
    }
    sender
});

fn help(sender: &Sender<Ticket>, receiver: &Receiver<Ticket>) {
    lower_priority();
    for mut ticket in receiver {
        // With resource groups, the one that has had the least of its share goes first.
        let rivals = if turns::are_in_force() { receiver.len() } else { 0 };
        for mut rival in receiver.try_iter().take(rivals) {
            if rival.0.payer().used() < ticket.0.payer().used() {
                std::mem::swap(&mut rival, &mut ticket);
            }
            _ = sender.send(rival);
        }
        // Between tasks, a helper goes to the back of the queue if other jobs wait.
        if !ticket.0.work(ticket.1, &|| !receiver.is_empty()) {
            _ = sender.send(ticket);
        }
        turns::give_back();
    }
}

trait Seated: Send + Sync {
    fn payer(&self) -> &Payer;
    /// Returns whether the job has no task left.
    fn work(&self, seat: usize, should_yield: &dyn Fn() -> bool) -> bool;
}

/// Runs one task on a thread's own state.
pub type Task<State> = Arc<dyn Fn(&mut State, usize) -> Result<()> + Send + Sync>;

/// Empty once the job has ended, so that a late ticket holds on to nothing.
type Seat<State> = Mutex<Option<(State, Task<State>)>>;

struct Job<State> {
    /// Each seat starts on its own stretch of tasks, so that threads read different segments, then helps with the rest.
    stretches: Vec<CachePadded<(AtomicUsize, usize)>>,
    seats: Vec<Seat<State>>,
    error: OnceLock<Error>,
    payer: Payer,
}

impl<State: Send> Seated for Job<State> {
    fn payer(&self) -> &Payer {
        &self.payer
    }

    fn work(&self, seat: usize, should_yield: &dyn Fn() -> bool) -> bool {
        let Some((state, task)) = &mut *self.seats[seat].lock() else { return true };
        for stretch in self.stretches[seat..].iter().chain(&self.stretches[..seat]) {
            let (next, end) = &**stretch;
            while self.error.get().is_none()
                && let index = next.fetch_add(1, Relaxed)
                && index < *end
            {
                let outcome = catch_unwind(AssertUnwindSafe(|| task(state, index)));
                if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::internal("a pipeline panicked"))) {
                    _ = self.error.set(error);
                }
                if should_yield() {
                    return false;
                }
            }
        }
        true
    }
}

/// Runs every task on one of `states`, each of which one thread has to itself, and gives the states back.
pub fn run<State: Send + 'static>(
    payer: Payer,
    tasks: Range<usize>,
    states: Vec<State>,
    task: Task<State>,
) -> Result<Vec<State>> {
    let seats = states.len();
    let boundary = |seat: usize| tasks.start + tasks.len() * seat / seats;
    let job = Arc::new(Job {
        stretches: (0..seats).map(|seat| CachePadded::new((boundary(seat).into(), boundary(seat + 1)))).collect(),
        seats: states.into_iter().map(|state| Mutex::new(Some((state, task.clone())))).collect(),
        error: OnceLock::new(),
        payer,
    });
    (1..seats.min(tasks.len())).for_each(|seat| _ = TICKETS.send((job.clone(), seat)));
    job.work(0, &|| false);
    let vacate = |seat: &Seat<State>| seat.try_lock().unwrap_or_else(|| turns::without(|| seat.lock())).take();
    let states = job.seats.iter().filter_map(vacate).map(|(state, _)| state).collect();
    job.error.get().cloned().map_or(Ok(states), Err)
}
