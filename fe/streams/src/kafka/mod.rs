//! Routine loads.

mod client;
mod fetcher;
mod starts;

use std::sync::Arc;

use fetcher::Batch;
use staffa_catalog::jobs::{Job, JobChange, JobDefinition, JobState, Offsets, Properties};
use staffa_common::loads::RowCounts;
use staffa_common::{Error, Result};
use staffa_ingest::rejected::{DATABASE, Origin, TABLE};
use staffa_ingest::{LOAD_SETTINGS, LoadRequest, Parsed, Settings};
use starts::Starts;
use tokio::sync::watch;

use crate::Streams;
use crate::run::Run;

pub(crate) const KIND: &str = "ROUTINE_LOAD";
const LIMITS: &str = "max_batch_rows max_error_number max_filter_ratio";
/// These tune StarRocks or Doris, and change no row.
const IGNORED: &str = "\
    desired_concurrent_number exec_mem_limit fuzzy_parse load_to_single_tablet log_rejected_record_num max_batch_interval \
    max_batch_size num_as_string partial_update_mode pause_on_fatal_parse_error send_batch_parallelism \
    task_consume_second task_timeout_second warehouse workload_group";
/// Bad rows are counted over this many batches' worth of rows.
const WINDOW_BATCHES: u64 = 10;

struct Limits {
    batch_rows: u64,
    errors: u64,
}

impl Limits {
    fn of(definition: &JobDefinition) -> Result<Self> {
        let settings = Settings::Properties(&definition.settings);
        Ok(Self {
            batch_rows: settings.number(&["max_batch_rows"], 1, u64::from(u32::MAX))?.unwrap_or(200_000),
            errors: settings.number(&["max_error_number"], 0, u64::MAX)?.unwrap_or(0),
        })
    }
}

fn request(streams: &Streams, job: &Job) -> Result<LoadRequest> {
    let state = streams.ingest.catalog.current();
    let name = job.definition.table.and_then(|table| state.name_of_table(&job.database, table));
    let name = name.ok_or_else(|| Error::invalid("its table was dropped"))?;
    streams.ingest.request(Settings::Properties(&job.definition.settings), &job.user, &job.database, name)
}

/// Finds what is wrong with the definition now, while someone is there to be told.
async fn check(streams: &Streams, job: &Job, asked: &Properties, are_all: bool) -> Result<Starts> {
    Settings::check_known(&job.definition.settings, &[LOAD_SETTINGS, LIMITS, IGNORED])?;
    Limits::of(&job.definition)?;
    let request = request(streams, job)?;
    Parsed::of_messages(&request, Arc::default())?.next().await?;
    request.load.partitions.iter().try_for_each(|names| request.table.partitions_named(names).map(drop))?;
    if asked.is_empty() {
        return Ok(Starts::default());
    }
    let (source, asked) = (job.definition.source.clone(), asked.clone());
    tokio::task::spawn_blocking(move || Starts::find(&source, &asked, are_all, request.read.zone))
        .await
        .map_err(Error::internal)?
}

pub(crate) async fn start(streams: &Streams, mut job: Job) -> Result<Job> {
    Settings::Properties(&job.definition.source).required("kafka_topic")?;
    check(streams, &job, &job.definition.source, true).await?.apply(&mut job.progress);
    Ok(job)
}

pub(crate) async fn alter(
    streams: &Streams,
    job: &Job,
    settings: &Properties,
    source: &Properties,
) -> Result<(JobDefinition, Starts)> {
    let mut definition = JobDefinition::clone(&job.definition);
    let is_new_topic = source.get("kafka_topic").is_some_and(|topic| *topic != definition.source["kafka_topic"]);
    let places = |name: &str| matches!(name, "kafka_partitions" | "kafka_offsets");
    definition.settings.extend(settings.clone());
    // Within one topic, these move partitions and do not choose them.
    definition.source.retain(|name, _| !(is_new_topic && places(name)));
    definition.source.extend(source.clone().into_iter().filter(|(name, _)| is_new_topic || !places(name)));
    let starts =
        check(streams, &Job { definition: definition.clone().into(), ..job.clone() }, source, is_new_topic).await?;
    Ok((definition, starts))
}

/// Returns once the job has paused itself.
pub(crate) async fn follow(run: &mut Run) -> Result<()> {
    let (limits, state) = (Limits::of(&run.job.definition)?, run.job.state);
    let (committed, for_group) = watch::channel(Default::default());
    let mut batches = fetcher::start(&run.job, limits.batch_rows as usize, for_group)?;
    while run.job.state == state {
        let mut batch = batches.recv().await.ok_or_else(|| Error::internal("the Kafka consumer stopped"))??;
        let mut change = run.change();
        change.progress.partitions = std::mem::take(&mut batch.partitions);
        let has_lag = change.progress.partitions.values().map(Offsets::lag).any(|lag| lag > 0);
        let age = |millis: i64| (run.streams.ingest.catalog.now_micros() / 1000 - millis).max(0) as u64 / 1000;
        let known = change.progress.delay_seconds.filter(|_| state == JobState::Running);
        change.progress.delay_seconds = if has_lag { batch.latest_millis.map(age).or(known) } else { Some(0) };
        if batch.messages.is_empty() { run.save(change).await } else { load(run, batch, change, &limits).await }?;
        committed.send_if_modified(|old| std::mem::replace(old, run.job.progress.partitions.clone()) != *old);
    }
    Ok(())
}

async fn load(run: &mut Run, batch: Batch, mut change: JobChange, limits: &Limits) -> Result<()> {
    let (streams, job) = (run.streams.clone(), run.job.clone());
    let (request, topic) = (request(&streams, &job)?, job.definition.source["kafka_topic"].as_str());
    let (mut transaction, mut parsed) = (run.begin().await?, Parsed::of_messages(&request, Arc::new(batch.messages))?);
    let (mut counts, mut first_fault) = (RowCounts { bytes: batch.bytes as u64, ..RowCounts::default() }, None);
    while let Some(rows) = parsed.next().await? {
        let (own, rejections) = request.write(&mut transaction, rows).await?;
        counts += own;
        first_fault = first_fault
            .or(rejections.first().map(|first| (batch.places[first.place as usize], first.reason().to_owned())));
        let origin = |place: u64| {
            let (partition, offset) = batch.places[place as usize];
            Origin { kind: KIND, name: &job.name, topic: Some((topic, partition)), offset, rejected_at: None }
        };
        streams.ingest.keep_rejected(&mut transaction, &request, None, rejections, origin).await?;
    }
    let window = &mut change.progress.window;
    *window += counts;
    let is_over = window.rejected > limits.errors || counts.rejects_over(request.max_filter_ratio.unwrap_or(1.0));
    if let Some(((partition, offset), fault)) = first_fault.filter(|_| is_over) {
        change.state = JobState::Paused;
        change.reason = format!(
            "too many filtered rows for max_error_number or max_filter_ratio: partition {partition}, offset {offset}: {fault}. \
             They are in {DATABASE}.{TABLE}"
        );
    }
    if is_over || window.total() >= WINDOW_BATCHES * limits.batch_rows {
        *window = RowCounts::default();
    }
    run.commit(transaction, change, counts).await
}
