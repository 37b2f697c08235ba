//! Paces a node that waits for its peers. It waits for as long as it runs, since they may start at any time.

use std::time::Duration;

use staffa_common::Error;
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// About as long as an election takes.
const GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Retry {
    started: Instant,
    pause: Duration,
    logged: Option<Error>,
}

impl Retry {
    pub fn new() -> Self {
        Self { started: Instant::now(), pause: FIRST_PAUSE, logged: None }
    }

    pub fn is_overdue(&self) -> bool {
        self.started.elapsed() > GRACE
    }

    /// Logs a problem that lasts, once.
    pub async fn pause(&mut self, problem: &Error) {
        if self.is_overdue() && self.logged.replace(problem.clone()).as_ref() != Some(problem) {
            tracing::warn!("{problem}");
        }
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }
}
