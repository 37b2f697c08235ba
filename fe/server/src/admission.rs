//! Puts a statement in its resource group, and makes it wait in order while the group is full on this frontend.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use staffa_catalog::resource_groups::{Applicant, QueryType, ResourceGroup};
use staffa_catalog::{Catalog, CatalogState};
use staffa_common::ids::TableId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::{CreateTable, Statement};
use staffa_schema::Variables;
use staffa_sql::QueryContext;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::frontend::Frontend;
use crate::processes::{Connection, Running};

/// How often the first in line looks whether its group's limit has changed.
const RECHECK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Work<'a> {
    /// A query on these tables. One on none is in no group, so that a full group can still be looked into.
    Read(&'a [TableId]),
    /// A statement that writes rows in this database.
    Write(&'a str),
}

impl<'a> Work<'a> {
    pub fn of_write(statement: &'a Statement, current_database: Option<&'a str>) -> Option<Self> {
        match statement {
            Statement::Insert { table, .. }
            | Statement::Update { table, .. }
            | Statement::Delete { table, .. }
            | Statement::LoadData { table, .. }
            | Statement::Replay { table, .. }
            | Statement::CreateTable(CreateTable { name: table, query: Some(_), .. }) => {
                table.database_or(current_database).ok().map(Self::Write)
            }
            _ => None,
        }
    }
}

/// The group that the session has chosen, or else the one whose classifier fits best.
pub fn group_of<'a>(
    catalog: &'a CatalogState,
    variables: &Variables,
    connection: &Connection,
    work: Work,
) -> Option<&'a Arc<ResourceGroup>> {
    if catalog.resource_groups.is_empty() || matches!(work, Work::Read([])) {
        return None;
    }
    let uses_database = &|name: &str| match work {
        Work::Read(tables) => tables.iter().any(|&table| catalog.name_in(name, table).is_some()),
        Work::Write(database) => database == name,
    };
    let query_type = if matches!(work, Work::Read(_)) { QueryType::Select } else { QueryType::Insert };
    let applicant = Applicant { user: &connection.user, address: connection.peer.ip(), query_type, uses_database };
    catalog.resource_groups.get(variables.resource_group()).or_else(|| catalog.classify(&applicant))
}

/// Returns once the statement may run. It keeps its place until `running` is dropped.
pub async fn admit(
    frontend: &Frontend,
    work: Work<'_>,
    context: &mut QueryContext,
    running: &mut Running,
) -> Result<()> {
    let Some(group) = group_of(&context.snapshot, &context.variables, &running.connection, work) else { return Ok(()) };
    let place = match frontend.queues.enter(group) {
        Some(place) => place,
        None => {
            running.show_group(&group.allowance, true);
            // Boxed, so that other statements do not pay for its size.
            Box::pin(running.guard(frontend.queues.wait(group, &frontend.catalog))).await?
        }
    };
    running.show_group(&group.allowance, false);
    (running.place, context.allowance) = (Some(place), Some(group.allowance.clone()));
    Ok(())
}

/// By group id. A line exists while it has statements.
#[derive(Default)]
pub struct Queues(Mutex<HashMap<u64, Line>>);

#[derive(Default)]
struct Line {
    running: usize,
    waiting: VecDeque<Arc<Notify>>,
}

/// A statement's place among those of its group that run, or that wait.
pub struct Place {
    queues: Arc<Queues>,
    group: u64,
    waiter: Option<Arc<Notify>>,
}

impl Line {
    fn has_room(&self, limit: Option<usize>) -> bool {
        limit.is_none_or(|limit| self.running < limit)
    }

    fn wake_first(&self) {
        self.waiting.front().into_iter().for_each(|first| first.notify_one());
    }
}

impl Queues {
    /// `None` if the statement would have to wait.
    pub fn enter(self: &Arc<Self>, group: &ResourceGroup) -> Option<Place> {
        let mut lines = self.0.lock();
        let line = lines.entry(group.id).or_default();
        (line.waiting.is_empty() && line.has_room(group.concurrency)).then(|| {
            line.running += 1;
            Place { queues: self.clone(), group: group.id, waiter: None }
        })
    }

    async fn wait(self: &Arc<Self>, group: &ResourceGroup, catalog: &Catalog) -> Result<Place> {
        let (name, waiter) = (&group.allowance.group, Arc::new(Notify::new()));
        let mut place = Place { queues: self.clone(), group: group.id, waiter: Some(waiter.clone()) };
        if !self.join(group, &waiter) {
            let (limit, size) = (group.concurrency.unwrap_or_default(), group.queue_size);
            let full = format!("resource group '{name}' is full: it lets {limit} statements run and {size} wait");
            return Err(Error::new(ErrorKind::LimitExceeded, full));
        }
        let reach_front = async {
            // A group that is dropped limits nobody.
            while !self.advance(&mut place, catalog.current().resource_groups.get(name).and_then(|now| now.concurrency))
            {
                match self.is_first(&place) {
                    true => _ = timeout(RECHECK, waiter.notified()).await,
                    false => waiter.notified().await,
                }
            }
        };
        timeout(group.queue_timeout, reach_front).await.map(|()| place).map_err(|_| {
            let waited = group.queue_timeout.as_millis();
            let late =
                format!("the statement waited longer than the queue_timeout of resource group '{name}' ({waited} ms)");
            Error::new(ErrorKind::Timeout, late)
        })
    }

    /// False if the queue is full.
    fn join(&self, group: &ResourceGroup, waiter: &Arc<Notify>) -> bool {
        let mut lines = self.0.lock();
        let line = lines.entry(group.id).or_default();
        let fits =
            line.waiting.len() < group.queue_size || (line.waiting.is_empty() && line.has_room(group.concurrency));
        line.waiting.extend(fits.then(|| waiter.clone()));
        fits
    }

    fn is_first(&self, place: &Place) -> bool {
        self.0.lock().get(&place.group).and_then(|line| line.waiting.front()).is_some_and(|first| place.waits_as(first))
    }

    /// Lets the statement run if it is first in line and there is room.
    fn advance(&self, place: &mut Place, limit: Option<usize>) -> bool {
        let mut lines = self.0.lock();
        let line = lines.entry(place.group).or_default();
        let may_run = line.has_room(limit) && line.waiting.pop_front_if(|first| place.waits_as(first)).is_some();
        if may_run {
            (place.waiter, line.running) = (None, line.running + 1);
            line.wake_first();
        }
        may_run
    }
}

impl Place {
    fn waits_as(&self, waiter: &Arc<Notify>) -> bool {
        self.waiter.as_ref().is_some_and(|own| Arc::ptr_eq(own, waiter))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut lines = self.queues.0.lock();
        let line = lines.entry(self.group).or_default();
        match self.waiter {
            Some(_) => line.waiting.retain(|waiter| !self.waits_as(waiter)),
            None => line.running -= 1,
        }
        line.wake_first();
        if line.running == 0 && line.waiting.is_empty() {
            lines.remove(&self.group);
        }
    }
}
