//! What `SHOW` and information_schema say of routine loads and syncs.

use serde_json::{Value, json};
use staffa_catalog::jobs::{Job, JobState, Offsets, Properties, SyncedTable, is_secret};
use staffa_common::Result;
use staffa_parser::jobs::JobKind;

use crate::SystemContext;
use crate::rows::{NULL, Row, row};

fn state(job: &Job) -> &'static str {
    match (job.state, job.reason.is_empty()) {
        (JobState::Running, true) => "RUNNING",
        (JobState::Running, false) => "UNSTABLE",
        (JobState::Paused, _) => "PAUSED",
        (JobState::Stopped, true) => "STOPPED",
        (JobState::Stopped, false) => "CANCELLED",
    }
}

fn without_secrets(properties: &Properties) -> String {
    let shown = properties.iter().map(|(name, value)| (name, if is_secret(name) { "******" } else { value }));
    Value::from_iter(shown).to_string()
}

fn by_partition(job: &Job, value: impl Fn(&Offsets) -> Value) -> String {
    Value::from_iter(job.progress.partitions.iter().map(|(number, offsets)| (number.to_string(), value(offsets))))
        .to_string()
}

fn loaded_table<'a>(job: &Job, context: &SystemContext<'a>) -> Option<&'a str> {
    context.catalog.name_of_table(&job.database, job.definition.table?)
}

fn names_of(job: &Job, is_listed: impl Fn(&SyncedTable) -> bool) -> String {
    Vec::from_iter(job.tables.iter().filter(|table| is_listed(table)).map(|table| table.name.as_str())).join(", ")
}

pub(crate) fn jobs(context: &SystemContext) -> Vec<Row> {
    let describe = |job: &Job| {
        let (progress, counts) = (&job.progress, job.progress.counts);
        let (kind, lag, position) = match job.is_sync() {
            true => ("SYNC", None, progress.binlog.clone()),
            false => {
                let lag: i64 = progress.partitions.values().map(Offsets::lag).sum();
                ("ROUTINE_LOAD", Some(lag), Some(by_partition(job, |offsets| offsets.next.into())))
            }
        };
        let times = [Some(job.created_micros), Some(job.state_changed_micros), progress.committed_micros];
        let [created, changed, committed] = times.map(|time| time.map(|time| context.shown_time(time)));
        [
            row![
                job.id.0,
                &job.database,
                &job.name,
                kind,
                state(job),
                &job.reason,
                &job.user,
                created,
                changed,
                committed
            ],
            row![
                progress.commits,
                counts.loaded,
                counts.rejected,
                counts.unselected,
                counts.bytes,
                lag,
                progress.delay_seconds
            ],
            row![position, without_secrets(&job.definition.settings), without_secrets(&job.definition.source)],
        ]
        .concat()
    };
    context.catalog.jobs.values().map(|job| describe(job)).collect()
}

/// One row for each Kafka partition, and for each table of a sync.
pub(crate) fn job_progress(context: &SystemContext) -> Vec<Row> {
    let mut rows = Vec::new();
    for job in context.catalog.jobs.values() {
        for (&number, offsets) in &job.progress.partitions {
            let table = loaded_table(job, context);
            rows.push(row![
                &job.database,
                &job.name,
                table,
                state(job),
                number,
                offsets.next,
                offsets.end,
                offsets.lag()
            ]);
        }
        for table in job.tables.iter() {
            let sources =
                Vec::from_iter(table.sources.iter().map(|source| format!("{}.{}", source.database, source.name)));
            let state = if table.needs_copy() && job.state == JobState::Running { "COPYING" } else { state(job) };
            rows.push(row![&job.database, &job.name, &table.name, state, NULL, NULL, NULL, NULL, sources.join(", ")]);
        }
    }
    rows
}

pub(crate) fn shown(
    kind: JobKind,
    database: &str,
    name: Option<&str>,
    with_stopped: bool,
    context: &SystemContext,
) -> Result<(&'static str, Vec<Row>)> {
    context.catalog.database(database)?;
    let jobs = context.catalog.jobs.values().filter(|job| {
        let is_named = job.database == database && name.is_none_or(|name| name == job.name);
        is_named && job.is_sync() == (kind == JobKind::Sync) && (with_stopped || job.state != JobState::Stopped)
    });
    Ok(match kind {
        JobKind::RoutineLoad => (
            "Id:int, Name, CreateTime:time, PauseTime:time, EndTime:time, DbName, TableName, State, DataSourceType, \
             CurrentTaskNum:int, JobProperties, DataSourceProperties, CustomProperties, Statistic, Progress, \
             ReasonOfStateChanged, ErrorLogUrls, TrackingSQL, OtherMsg, LatestSourcePosition, Lag",
            jobs.map(|job| routine_load(job, context)).collect(),
        ),
        JobKind::Sync => (
            "Id:int, Name, CreateTime:time, DbName, State, Tables, Copying, Position, LagSeconds:int, LoadedRows:int, \
             DataSourceProperties, ReasonOfStateChanged",
            jobs.map(|job| sync(job, context)).collect(),
        ),
    })
}

fn routine_load(job: &Job, context: &SystemContext) -> Row {
    let since = |wanted| (job.state == wanted).then(|| context.shown_time(job.state_changed_micros));
    let (custom, source) =
        job.definition.source.clone().into_iter().partition(|(name, _)| name.starts_with("property."));
    let counts = job.progress.counts;
    let statistic = json!({
        "receivedBytes": counts.bytes, "errorRows": counts.rejected, "committedTaskNum": job.progress.commits,
        "loadedRows": counts.loaded, "totalRows": counts.total(), "unselectedRows": counts.unselected,
    });
    let tracking = (counts.rejected > 0).then(|| {
        let [database, name] = [&job.database, &job.name].map(|name| staffa_parser::quote_text(name));
        format!("SELECT * FROM _system.rejected_rows WHERE database_name = {database} AND source_name = {name}")
    });
    // Both dialects show the last offset that was loaded.
    let last_loaded =
        |own: &Offsets| if own.next == 0 { "OFFSET_ZERO".into() } else { (own.next - 1).to_string().into() };
    [
        row![
            job.id.0,
            &job.name,
            context.shown_time(job.created_micros),
            since(JobState::Paused),
            since(JobState::Stopped)
        ],
        row![&job.database, loaded_table(job, context), state(job), "KAFKA", u8::from(job.state == JobState::Running)],
        row![without_secrets(&job.definition.settings), without_secrets(&source), without_secrets(&custom)],
        row![statistic.to_string(), by_partition(job, last_loaded), &job.reason, "", tracking.unwrap_or_default(), ""],
        row![by_partition(job, |own| own.end.to_string().into()), by_partition(job, |own| own.lag().into())],
    ]
    .concat()
}

fn sync(job: &Job, context: &SystemContext) -> Row {
    let (progress, created) = (&job.progress, context.shown_time(job.created_micros));
    [
        row![job.id.0, &job.name, created, &job.database, state(job), names_of(job, |_| true)],
        row![names_of(job, SyncedTable::needs_copy), progress.binlog.as_ref(), progress.delay_seconds],
        row![progress.counts.loaded, without_secrets(&job.definition.source), &job.reason],
    ]
    .concat()
}
