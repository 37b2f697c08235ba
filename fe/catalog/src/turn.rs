//! A table's turn across the cluster. While one frontend has it, the commits and rewrites of the others wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use staffa_common::ids::TableId;
use staffa_common::{Error, ErrorKind, Result};
use tokio::sync::OwnedRwLockReadGuard;

use crate::commit::conflict;
use crate::group::Member;
use crate::processes::Ticket;
use crate::{Catalog, CatalogState, Command, Reply};

/// A command that has been held up this often gets in line itself, so that turns cannot starve it.
const TRIES_OUT_OF_LINE: usize = 3;
const MAX_TRIES: usize = 100;
/// How often a waiter makes sure that there is still a majority.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// Ends when it is dropped, or when its frontend is fenced. It does not hold back its own frontend's commits.
pub struct ClusterTurn(Hold);

enum Hold {
    /// A lone frontend needs no entry. It only keeps others from joining meanwhile.
    Alone {
        _guard: OwnedRwLockReadGuard<()>,
    },
    InLine {
        member: Arc<Member>,
        table: TableId,
        number: u64,
    },
}

impl Catalog {
    /// Waits for the turns asked for earlier, on any frontend. Then [`Self::current`] holds every commit to the table.
    pub async fn take_turn(&self, table: TableId) -> Result<ClusterTurn> {
        self.get_in_line(table, |first, own| first == own).await
    }

    pub(crate) async fn run_between_turns(&self, command: Command) -> Result<()> {
        let command = Arc::new(command);
        for tries in 0..MAX_TRIES {
            let mut turns = Vec::new();
            if tries >= TRIES_OUT_OF_LINE {
                let mut tables = command.tables_written();
                tables.sort_unstable();
                for table in tables {
                    turns.push(self.get_in_line(table, |first, own| first.frontend == own.frontend).await?);
                }
            }
            let Reply::Blocked(table) = self.member.propose(command.clone()).await? else { return Ok(()) };
            let holder = |state: &CatalogState| state.turns.get(&table).map(|line| line[0]);
            if let Some(blocker) = holder(&self.current()).filter(|first| first.frontend != self.member.node) {
                self.wait_until(|state| (holder(state) != Some(blocker)).then_some(())).await?;
            }
        }
        Err(conflict("other frontends kept taking the table's turn"))
    }

    async fn get_in_line(&self, table: TableId, is_served: fn(Ticket, Ticket) -> bool) -> Result<ClusterTurn> {
        if let Some(guard) = self.member.stay_alone() {
            return Ok(ClusterTurn(Hold::Alone { _guard: guard }));
        }
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        // Made first, so that the ticket is given back however this call ends.
        let turn = ClusterTurn(Hold::InLine { member: self.member.clone(), table, number });
        self.member.propose(Arc::new(Command::AwaitTurn { table, number })).await.map_err(not_taken)?;
        let own = Ticket { frontend: self.member.node, number };
        let outcome = |state: &CatalogState| match state.turns.get(&table).filter(|line| line.contains(&own)) {
            Some(line) => is_served(line[0], own).then_some(Ok(())),
            None => Some(Err(conflict("this frontend lost its place in line for the table while it was out of touch"))),
        };
        self.wait_until(outcome).await?.map(|()| turn)
    }

    async fn wait_until<T>(&self, outcome: impl Fn(&CatalogState) -> Option<T>) -> Result<T> {
        let mut changes = self.subscribe();
        loop {
            if let Some(outcome) = outcome(&self.current()) {
                return Ok(outcome);
            }
            if tokio::time::timeout(CHECK_PERIOD, changes.changed()).await.is_err() {
                self.member.catch_up().await?;
            }
        }
    }
}

impl Drop for ClusterTurn {
    fn drop(&mut self) {
        if let Hold::InLine { member, table, number } = &self.0 {
            member.owe(Arc::new(Command::EndTurn { table: *table, number: *number }));
        }
    }
}

/// The caller's own write has not been proposed, whatever became of the ticket.
fn not_taken(error: Error) -> Error {
    Error::new(ErrorKind::Unavailable, error.at("cannot take the table's turn"))
}
