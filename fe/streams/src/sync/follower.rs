//! Applies a binlog's transactions. Several may share a commit, and none is split.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::StreamExt;
use mysql_async::BinlogStream;
use mysql_common::binlog::events::{Event, EventData, RowsEventData};
use mysql_common::io::ParseBuf;
use staffa_catalog::jobs::SyncedTable;
use staffa_common::types::MICROS_PER_SECOND;
use staffa_common::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::batch::{Batch, Shaper};
use super::images::Layout;
use super::position::Position;
use super::server::{Server, source_error};
use super::statements::{Effect, Name, effect};
use super::targets::{add_new, is_foreign};
use super::{Halt, SourcePlace, columns, copy};
use crate::run::Run;

/// How long a change waits for others to share its commit, if none follows and if they keep coming.
const LINGER: Duration = Duration::from_millis(20);
const LONGEST_LINGER: Duration = Duration::from_millis(250);
/// How often the position is saved while only other tables change.
const IDLE_SAVE_PERIOD: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(15);
const MARIADB_GTID: u8 = 162;
const MARIADB_COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;
const MARIADB_STANDALONE: u8 = 1;
const MARIADB_PREPARED_XA: u8 = 64;

/// The source transaction that is being read.
#[derive(Default)]
struct Open {
    gtid: Option<Position>,
    /// Without this, its one statement ends it.
    has_begun: bool,
    is_prepared: bool,
    written: BTreeSet<SourcePlace>,
}

pub(super) struct Follower {
    events: BinlogStream,
    /// For questions about tables.
    server: Server,
    /// After the last whole transaction.
    pub position: Position,
    /// Where the last event ended, if positions are told by file.
    in_file: Option<Position>,
    open: Option<Open>,
    tables: Vec<SyncedTable>,
    places: HashMap<Name, SourcePlace>,
    ahead: HashMap<SourcePlace, Position>,
    shapers: HashMap<SourcePlace, Shaper>,
    batch: Option<Batch>,
    delay_seconds: u64,
    saved: Instant,
    /// A table has appeared, or has to be copied again.
    pub wants_copy: bool,
}

fn unreadable(error: std::io::Error) -> Error {
    Error::invalid(format!("an event in the binlog cannot be read: {error}"))
}

impl Follower {
    pub async fn start(run: &Run, server: Server, position: Position) -> Result<Self> {
        let events = server.again().await?.binlog(&position).await?;
        let (tables, mut places, mut ahead) = (Vec::clone(&run.job.tables), HashMap::new(), HashMap::new());
        for (table, target) in tables.iter().enumerate() {
            for (place, source) in target.sources.iter().enumerate() {
                places.insert((source.database.clone(), source.name.clone()), (table, place));
                ahead.extend(
                    source.ahead_at.as_deref().map(str::parse).transpose()?.map(|reached| ((table, place), reached)),
                );
            }
        }
        let in_file = matches!(position, Position::File { .. }).then(|| position.clone());
        let (open, shapers, batch, delay_seconds, wants_copy) = Default::default();
        Ok(Self {
            events,
            server,
            position,
            in_file,
            open,
            tables,
            places,
            ahead,
            shapers,
            batch,
            delay_seconds,
            saved: Instant::now(),
            wants_copy,
        })
    }

    /// Reads until there is something to commit, or for a second or two, and commits.
    pub async fn advance(&mut self, run: &mut Run) -> Result<(), Halt> {
        let mut first_change = None;
        loop {
            let is_between = self.open.is_none();
            let patience = if is_between && self.batch.is_some() { LINGER } else { SILENCE };
            match timeout_at(Instant::now() + patience, self.events.next()).await {
                Ok(Some(event)) => self.take(event.map_err(source_error)?, run).await?,
                Err(_) if patience == LINGER => break,
                _ => return Err(Error::new(ErrorKind::Unavailable, "the source has stopped sending its binlog").into()),
            }
            let is_due = match &self.batch {
                Some(_) => first_change.get_or_insert_with(Instant::now).elapsed() >= LONGEST_LINGER,
                None => self.saved.elapsed() >= IDLE_SAVE_PERIOD,
            };
            if self.open.is_none() && (is_due || self.wants_copy) {
                break;
            }
        }
        self.commit(run).await
    }

    async fn commit(&mut self, run: &mut Run) -> Result<(), Halt> {
        for ((table, source), _) in self.ahead.extract_if(|_, reached| self.position.covers(reached)) {
            self.tables[table].sources[source].ahead_at = None;
        }
        let mut change = run.change();
        (change.progress.binlog, change.progress.delay_seconds) =
            (Some(self.position.to_string()), Some(self.delay_seconds));
        change.tables = (self.tables != *run.job.tables).then(|| self.tables.clone().into());
        self.shapers.clear();
        self.saved = Instant::now();
        let Some(batch) = self.batch.take() else { return Ok(run.save(change).await?) };
        let counts = batch.counts;
        let transaction = batch.finish(&run.streams, &run.job.database).await?;
        Ok(run.commit(transaction, change, counts).await?)
    }

    async fn take(&mut self, event: Event, run: &mut Run) -> Result<(), Halt> {
        let header = event.header();
        if let Some(Position::File { offset, .. }) = &mut self.in_file {
            *offset = u64::from(header.log_pos()).max(*offset);
        }
        if header.timestamp() > 0 && self.open.is_some() {
            let now = run.streams.ingest.catalog.now_micros() / MICROS_PER_SECOND;
            self.delay_seconds = (now - i64::from(header.timestamp())).max(0) as u64;
        }
        match event.read_data().map_err(unreadable)? {
            None if header.event_type_raw() == MARIADB_GTID => {
                let mut data = ParseBuf(event.data());
                let fields = (data.checked_eat_u64_le(), data.checked_eat_u32_le(), data.checked_eat_u8());
                let (Some(number), Some(domain), Some(flags)) = fields else {
                    return Err(Error::invalid("a GTID event is cut short").into());
                };
                let gtid = Some(Position::MariaDb([(domain, (header.server_id(), number))].into()));
                let (has_begun, is_prepared) = (flags & MARIADB_STANDALONE == 0, flags & MARIADB_PREPARED_XA != 0);
                self.begin(Open { gtid, has_begun, is_prepared, ..Open::default() })?;
            }
            None if MARIADB_COMPRESSED.contains(&header.event_type_raw()) => {
                return Err(Halt::copy_all("the binlog has compressed events"));
            }
            Some(EventData::IncidentEvent(_)) => {
                return Err(Halt::copy_all("the source reports that its binlog lacks some changes"));
            }
            Some(EventData::GtidEvent(own)) if self.in_file.is_none() => {
                let origin = (Uuid::from_bytes(own.sid()), own.tag().map(|tag| tag.to_string()));
                self.begin(Open {
                    gtid: Some(Position::MySql([(origin, [(own.gno(), own.gno())].into())].into())),
                    ..Open::default()
                })?;
            }
            Some(EventData::AnonymousGtidEvent(_)) if self.in_file.is_none() => {
                return Err(Halt::copy_all("the source no longer gives GTIDs"));
            }
            Some(EventData::GtidEvent(_) | EventData::AnonymousGtidEvent(_)) => self.begin(Open::default())?,
            Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_)) => self.end(),
            Some(EventData::QueryEvent(own)) => self.apply(effect(&own.query(), &own.schema()), run).await?,
            Some(EventData::ExecuteLoadQueryEvent(own)) => self.apply(effect(&own.query(), &own.schema()), run).await?,
            Some(EventData::RowsEvent(rows)) => self.change_rows(&rows, run).await?,
            Some(EventData::HeartbeatEvent) => self.delay_seconds = 0,
            Some(EventData::RotateEvent(own)) => {
                // The first one only names the file that was asked for, and may have its checksum still on.
                if let Some(Position::File { name, offset, .. }) =
                    self.in_file.as_mut().filter(|_| !own.name().starts_with(file_name(&self.position)))
                {
                    (*name, *offset) = (own.name().into_owned(), own.position());
                }
            }
            _ => {}
        }
        if let Some(reached) = self.in_file.as_ref().filter(|_| self.open.is_none()) {
            self.position.pass(reached);
        }
        Ok(())
    }

    fn begin(&mut self, open: Open) -> Result<(), Halt> {
        // A crash of the source can leave one unfinished, and its rows are mixed with those before it.
        match self.open.replace(open).filter(|unfinished| !unfinished.written.is_empty()) {
            Some(unfinished) => Err(Halt::Copy { sources: Vec::from_iter(unfinished.written), pause_for: None }),
            None => Ok(()),
        }
    }

    fn end(&mut self) {
        self.open.take().and_then(|open| open.gtid).iter().for_each(|gtid| self.position.pass(gtid));
    }

    /// Whether the source takes the open transaction's changes.
    fn follows(&self, place @ (table, source): SourcePlace) -> bool {
        let transaction = self.open.as_ref().and_then(|open| open.gtid.as_ref()).or(self.in_file.as_ref());
        let has_it =
            self.ahead.get(&place).zip(transaction).is_some_and(|(reached, transaction)| reached.covers(transaction));
        !self.tables[table].sources[source].needs_copy && !has_it
    }

    /// A statement may spell a name in another case than the table has.
    fn named(&self, names: &[Name]) -> Vec<SourcePlace> {
        let is_named = |(database, table): &Name| {
            names.iter().any(|(own, name)| {
                own.eq_ignore_ascii_case(database) && (name.is_empty() || name.eq_ignore_ascii_case(table))
            })
        };
        self.places
            .iter()
            .filter(|(name, place)| is_named(name) && self.follows(**place))
            .map(|(_, place)| *place)
            .collect()
    }

    async fn apply(&mut self, effect: Effect, run: &mut Run) -> Result<(), Halt> {
        let open = self.open.get_or_insert_default();
        let (has_begun, written) = (open.has_begun, Vec::from_iter(open.written.iter().copied()));
        match effect {
            Effect::Begin | Effect::BeginPrepared => {
                (open.has_begun, open.is_prepared) = (true, effect == Effect::BeginPrepared)
            }
            Effect::Undo | Effect::UndoAll if !written.is_empty() => {
                return Err(Halt::Copy { sources: written, pause_for: None });
            }
            Effect::Commit | Effect::UndoAll => self.end(),
            Effect::AddColumns(name, added) => {
                let named = self.named(&[name]);
                // The rows that wait have the old shape. The new one is saved with the position after this statement.
                if !named.is_empty() {
                    self.commit(run).await?;
                }
                for (table, place) in named {
                    let (target, job) = (&self.tables[table], &run.job);
                    let now = copy::describe(&mut self.server, job, &target.sources[place]).await?;
                    match columns::add(&run.streams, job, &target.name, target.sources[place].clone(), &now, &added)
                        .await?
                    {
                        Some(source) => self.tables[table].sources[place] = source,
                        None => self.copy_again((table, place)),
                    }
                }
            }
            Effect::MayCreate(database) if !is_foreign(&run.job, &database) => self.look_for_tables(run).await?,
            Effect::Unknown(names) => {
                let named = self.named(&names);
                if has_begun && !named.is_empty() {
                    return Err(Halt::Copy { sources: named, pause_for: None });
                }
                named.into_iter().for_each(|place| self.copy_again(place));
                if !names.iter().all(|(database, _)| is_foreign(&run.job, database)) {
                    self.look_for_tables(run).await?;
                }
            }
            _ => {}
        }
        if self.open.as_ref().is_some_and(|open| !open.has_begun) {
            self.end();
        }
        Ok(())
    }

    fn copy_again(&mut self, (table, source): SourcePlace) {
        (self.tables[table].sources[source].needs_copy, self.wants_copy) = (true, true);
    }

    async fn look_for_tables(&mut self, run: &Run) -> Result<()> {
        let count = |tables: &[SyncedTable]| tables.iter().map(|table| table.sources.len()).sum::<usize>();
        let known = count(&self.tables);
        add_new(&run.job, &mut self.tables, &self.server.table_names().await?);
        self.wants_copy |= count(&self.tables) > known;
        Ok(())
    }

    async fn change_rows(&mut self, rows: &RowsEventData<'_>, run: &Run) -> Result<(), Halt> {
        let map = self
            .events
            .get_tme(rows.table_id())
            .ok_or_else(|| Error::invalid("the binlog has rows of an unknown table"))?;
        let name = (map.database_name().into_owned(), map.table_name().into_owned());
        let Some(place) = self.places.get(&name).copied().filter(|place| self.follows(*place)) else { return Ok(()) };
        let halt = |reason: &dyn std::fmt::Display| Halt::Copy {
            sources: vec![place],
            pause_for: Some(format!("{}.{}: {reason}", name.0, name.1)),
        };
        let (layout, target) = (Layout::of(map).map_err(|error| halt(&error))?, &self.tables[place.0]);
        let (open, source) = (self.open.get_or_insert_default(), &target.sources[place.1]);
        let [before, after] = [rows.columns_before_image(), rows.columns_after_image()]
            .map(|given| given.map(|given| given.count_ones()));
        if open.is_prepared {
            return Err(halt(&"an XA transaction cannot be followed"));
        } else if layout.width() != source.columns.len() {
            return Err(halt(&format_args!(
                "the binlog has {} columns where {} were known",
                layout.width(),
                source.columns.len()
            )));
        } else if before.iter().chain(&after).any(|&given| given < layout.width())
            || matches!(rows, RowsEventData::PartialUpdateRowsEvent(_))
        {
            return Err(halt(
                &"a session logged only parts of its rows; see binlog_row_image and binlog_row_value_options",
            ));
        }
        open.written.insert(place);
        let shaper = match self.shapers.entry(place) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Shaper::new(&run.streams, &run.job, target, source).map_err(|error| halt(&error))?)
            }
        };
        let batch = match &mut self.batch {
            Some(batch) => batch,
            none => none.insert(Batch::new(run.begin().await?)),
        };
        let mut data = ParseBuf(rows.rows_data());
        while !data.is_empty() {
            let mut image = |_| {
                layout.read(&mut data).map_err(unreadable).and_then(|raw| shaper.row(raw)).map_err(|error| halt(&error))
            };
            let (old, new) = (before.map(&mut image).transpose()?, after.map(&mut image).transpose()?);
            if let Some(old) = old.filter(|old| new.as_ref().is_none_or(|new| !shaper.has_same_key(old, new))) {
                batch.change(shaper, old, true).await?;
            }
            if let Some(new) = new {
                batch.change(shaper, new, false).await?;
            }
        }
        Ok(())
    }
}

fn file_name(position: &Position) -> &str {
    if let Position::File { name, .. } = position { name } else { "" }
}
