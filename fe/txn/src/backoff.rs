//! Pauses for background work.

use std::time::Duration;

use tokio::time::Instant;

pub(crate) const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// A look over the catalog is followed by a rest this many times as long, however large the catalog is.
const REST_PER_WORK: u32 = 10;

pub(crate) fn rest_after(began: Instant) -> Duration {
    (began.elapsed() * REST_PER_WORK).max(SHORTEST_PAUSE)
}

/// A pause that doubles with each failure in a row.
#[derive(Default)]
pub(crate) struct Backoff {
    pub failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    pub fn is_pausing(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    pub fn fail(&mut self, first: Duration, longest: Duration) {
        self.until = Some(Instant::now() + (first * (1 << self.failures.min(16))).min(longest));
        self.failures += 1;
    }
}
