//! Reads every file back now and then, so that rot is found while other copies are still sound.

use std::sync::Weak;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::handlers::Backend;
use crate::pace::Pace;

const FIRST_PASS_AFTER: Duration = Duration::from_secs(5);
const BYTES_PER_SECOND: u64 = 32 << 20;
/// A small file costs a disk as much as this many bytes.
const LEAST_BYTES: usize = 32 << 10;

/// Ends when the backend is gone.
pub(crate) async fn run(backend: Weak<Backend>, period: Duration) {
    let mut pause = FIRST_PASS_AFTER.min(period);
    loop {
        sleep(pause).await;
        let began = Instant::now();
        if pass(&backend).await.is_none() {
            return;
        }
        pause = period.saturating_sub(began.elapsed());
    }
}

async fn pass(backend: &Weak<Backend>) -> Option<()> {
    let storage = || backend.upgrade().map(|backend| backend.storage.clone());
    if let Err(error) = storage()?.verify_log().await {
        tracing::error!("cannot scrub the write log: {error}");
    }
    let (pace, files) = (Pace::default(), storage()?.list());
    for file in files {
        let bytes = storage()?.verify(file).await.ok()?;
        pace.spend(bytes.max(LEAST_BYTES), BYTES_PER_SECOND).await;
    }
    Some(())
}
