//! Maps an iterator on all cores, keeping its order.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::thread;

use crossbeam::channel::{Receiver, Sender, bounded, unbounded};
use staffa_common::background::lower_priority;
use staffa_common::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

struct Pool {
    jobs: Sender<Job>,
    threads: usize,
}

/// Shared by every load, so that many loads at once need no more threads than one. Jobs never block.
static POOL: LazyLock<Pool> = LazyLock::new(|| {
    let (jobs, queue) = unbounded::<Job>();
    let threads = thread::available_parallelism().map_or(1, usize::from);
    for _ in 0..threads {
        let queue = queue.clone();
        thread::spawn(move || {
            lower_priority();
            // A job that panics drops its reply channel, which fails only its own load.
            queue.iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
        });
    }
    Pool { jobs, threads }
});

/// Pulls `inputs` on the caller's thread, a few items for each core ahead of the results taken.
/// An input that is an error is the last one pulled.
/// A lone input is mapped on the caller's thread, so that a small load waits for no large one.
pub fn map_in_order<Input: Send + 'static, Output: Send + 'static>(
    inputs: impl Iterator<Item = Result<Input>>,
    work: impl Fn(Input) -> Result<Output> + Send + Sync + 'static,
) -> impl Iterator<Item = Result<Output>> {
    let mut inputs = inputs.fuse().peekable();
    let work = Arc::new(work);
    let mut pending: VecDeque<Receiver<Result<Output>>> = VecDeque::new();
    let (mut failed, mut is_first) = (false, true);
    std::iter::from_fn(move || {
        while !failed && pending.len() < 2 * POOL.threads && pending.front().is_none_or(Receiver::is_empty) {
            let Some(input) = inputs.next() else { break };
            failed = input.is_err();
            if std::mem::take(&mut is_first) && (failed || inputs.peek().is_none()) {
                return Some(input.and_then(&*work));
            }
            let (reply, result) = bounded(1);
            let work = work.clone();
            let job = move || drop(reply.send(input.and_then(|input| work(input))));
            POOL.jobs.send(Box::new(job)).expect("the pool's threads never end");
            pending.push_back(result);
        }
        let result = pending.pop_front()?.recv();
        Some(result.unwrap_or_else(|_| Err(Error::internal("parsing stopped unexpectedly"))))
    })
}
