//! The open connections and what each is running, for `SHOW PROCESSLIST`, `KILL` and `query_timeout`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use staffa_common::allowance::Allowance;
use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::may_hold_password;
use staffa_schema::Process;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::admission::Place;

/// A statement is listed up to this length.
const LISTED_BYTES: usize = 4096;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Default)]
pub struct Processes {
    last_id: AtomicU32,
    connections: Mutex<BTreeMap<u32, Arc<Connection>>>,
}

pub struct Connection {
    pub id: u32,
    pub user: Arc<str>,
    pub peer: SocketAddr,
    pub killed: CancellationToken,
    activity: Mutex<Activity>,
}

struct Activity {
    database: Option<String>,
    since: Instant,
    /// Counts statements, since a cursor may end after later ones began.
    serial: u64,
    running: Option<(String, CancellationToken)>,
    /// The running statement's resource group, and whether it waits in its queue.
    group: Option<(Arc<Allowance>, bool)>,
}

/// A statement in progress. Dropping it stops whatever is left of its work.
pub struct Running {
    pub connection: Arc<Connection>,
    serial: u64,
    pub place: Option<Place>,
    pub cancellation: CancellationToken,
    started: Instant,
    pub timeout: Duration,
}

impl Processes {
    pub fn next_id(&self) -> u32 {
        self.last_id.fetch_add(1, Relaxed).wrapping_add(1)
    }

    pub fn open(&self, id: u32, user: &str, peer: SocketAddr) -> Arc<Connection> {
        let activity =
            Mutex::new(Activity { database: None, since: Instant::now(), serial: 0, running: None, group: None });
        let connection =
            Arc::new(Connection { id, user: user.into(), peer, killed: CancellationToken::new(), activity });
        self.connections.lock().insert(id, connection.clone());
        connection
    }

    /// `COM_CHANGE_USER` may have opened another session under the same id, which stays.
    pub fn close(&self, connection: &Arc<Connection>) {
        let mut connections = self.connections.lock();
        if connections.get(&connection.id).is_some_and(|listed| Arc::ptr_eq(listed, connection)) {
            connections.remove(&connection.id);
        }
    }

    pub fn kill(&self, id: u32, query_only: bool) -> Result<()> {
        let connection = self.connections.lock().get(&id).cloned();
        let connection =
            connection.ok_or_else(|| Error::new(ErrorKind::UnknownConnection, format!("Unknown thread id: {id}")))?;
        if query_only {
            connection.activity.lock().running.iter().for_each(|(_, cancellation)| cancellation.cancel());
        } else {
            connection.killed.cancel();
        }
        Ok(())
    }

    pub fn list(&self) -> Vec<Process> {
        let connections: Vec<_> = self.connections.lock().values().cloned().collect();
        let describe = |connection: &Arc<Connection>| {
            let activity = connection.activity.lock();
            let shown =
                |(text, _): &(String, _)| if may_hold_password(text) { "(hidden)".to_owned() } else { text.clone() };
            Process {
                id: connection.id,
                user: connection.user.to_string(),
                host: connection.peer.to_string(),
                database: activity.database.clone(),
                elapsed: activity.since.elapsed(),
                statement: activity.running.as_ref().map(shown),
                resource_group: activity.group.as_ref().map(|(allowance, _)| allowance.group.clone()),
                is_queued: matches!(activity.group, Some((_, true))),
            }
        };
        connections.iter().map(describe).collect()
    }
}

impl Connection {
    pub fn set_database(&self, database: Option<String>) {
        self.activity.lock().database = database;
    }

    pub fn begin(self: &Arc<Self>, text: &str, timeout: Duration) -> Running {
        let (cancellation, started) = (self.killed.child_token(), Instant::now());
        let mut activity = self.activity.lock();
        activity.serial += 1;
        (activity.since, activity.group) = (started, None);
        activity.running = Some((text[..text.floor_char_boundary(LISTED_BYTES)].to_owned(), cancellation.clone()));
        Running { connection: self.clone(), serial: activity.serial, place: None, cancellation, started, timeout }
    }
}

impl Running {
    pub fn show_group(&self, allowance: &Arc<Allowance>, is_queued: bool) {
        self.connection.activity.lock().group = Some((allowance.clone(), is_queued));
    }

    /// Waits for `work`, unless the statement is killed or runs out of time first.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = || timed_out(self.timeout);
        // Checked first, since a stream that is always ready never lets a timer fire.
        let remaining = self.timeout.checked_sub(self.started.elapsed()).ok_or_else(late)?;
        let outcome = tokio::time::timeout(remaining, self.cancellation.run_until_cancelled(work)).await;
        outcome.map_err(|_| late())?.ok_or_else(staffa_exec::cancelled)?
    }

    /// Resolves when the statement is killed, runs out of time or ends.
    pub fn interruption(&self) -> impl Future<Output = Error> + use<> {
        let (cancellation, started, timeout) = (self.cancellation.clone(), self.started, self.timeout);
        async move {
            let cancelled = tokio::time::timeout(timeout.saturating_sub(started.elapsed()), cancellation.cancelled());
            cancelled.await.map_or_else(|_| timed_out(timeout), |()| staffa_exec::cancelled())
        }
    }

    /// Makes the statement last as long as its rows do. A kill or timeout drops them, and so frees their snapshot and
    /// memory, even while the client is not reading.
    pub fn stream(self, batches: Batches) -> Batches {
        let interruption = self.interruption();
        let shared = Arc::new(tokio::sync::Mutex::new(Ok((batches, self))));
        let watched = Arc::downgrade(&shared);
        tokio::spawn(async move {
            let error = interruption.await;
            if let Some(shared) = watched.upgrade() {
                *shared.lock().await = Err(error);
            }
        });
        let batches = futures::stream::try_unfold(shared, |shared| async move {
            let batch = match &mut *shared.lock().await {
                Ok((batches, running)) => running.guard(batches.try_next()).await?,
                Err(error) => return Err(Error::clone(error)),
            };
            Ok(batch.map(|batch| (batch, shared)))
        });
        batches.boxed()
    }
}

fn timed_out(timeout: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("the statement ran longer than query_timeout ({} s)", timeout.as_secs()))
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancellation.cancel();
        let mut activity = self.connection.activity.lock();
        if activity.serial == self.serial {
            (activity.since, activity.running, activity.group) = (Instant::now(), None, None);
        }
    }
}
