//! Bounds the rate of some work.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// The time until which the work so far has used up the rate.
#[derive(Default)]
pub(crate) struct Pace(Mutex<Option<Instant>>);

impl Pace {
    /// Waits out the time that `bytes` take, after that of everyone who came before.
    pub async fn spend(&self, bytes: usize, bytes_per_second: u64) {
        let (now, cost) = (Instant::now(), Duration::from_secs_f64(bytes as f64 / bytes_per_second.max(1) as f64));
        let until = {
            let mut used = self.0.lock();
            let until = used.map_or(now, |used| used.max(now)) + cost;
            *used.insert(until)
        };
        sleep_until(until).await;
    }
}
