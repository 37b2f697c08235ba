//! Reads a topic on a thread of its own, so that one batch gathers while the one before it is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};
use staffa_catalog::jobs::{Job, JobDefinition, JobState, Offsets};
use staffa_common::{Error, Result};
use tokio::sync::{mpsc, watch};

use super::client::Client;

/// How often the brokers are asked for new partitions, and for where each ends.
const SURVEY_PERIOD: Duration = Duration::from_secs(3);
/// How long a batch's first message waits for others.
const LINGER: Duration = Duration::from_millis(200);
const POLL_PATIENCE: Duration = Duration::from_millis(50);
const MAX_BATCH_BYTES: usize = 32 << 20;

pub(super) type Partitions = BTreeMap<i32, Offsets>;

#[derive(Default)]
pub(super) struct Batch {
    pub messages: Vec<Vec<u8>>,
    /// Each message's partition and offset.
    pub places: Vec<(i32, i64)>,
    pub bytes: usize,
    pub latest_millis: Option<i64>,
    /// Where the job stands once it has these messages.
    pub partitions: Partitions,
}

struct Fetcher {
    client: Client,
    definition: Arc<JobDefinition>,
    /// A paused job only keeps up with where the partitions end.
    reads: bool,
    max_messages: usize,
    partitions: Partitions,
    batches: mpsc::Sender<Result<Batch>>,
    committed: watch::Receiver<Partitions>,
}

/// The thread ends when the batches are no longer wanted. `committed` is passed on to the job's consumer group.
pub(super) fn start(
    job: &Job,
    max_messages: usize,
    committed: watch::Receiver<Partitions>,
) -> Result<mpsc::Receiver<Result<Batch>>> {
    let (batches, receiver) = mpsc::channel(1);
    let (definition, reads, partitions) =
        (job.definition.clone(), job.state == JobState::Running, job.progress.partitions.clone());
    std::thread::Builder::new().name("kafka".to_owned()).spawn(move || {
        let failures = batches.clone();
        let fetch = |client| {
            Fetcher { client, definition: definition.clone(), reads, max_messages, partitions, batches, committed }
                .run()
        };
        if let Err(error) = Client::new(&definition.source).and_then(fetch) {
            drop(failures.blocking_send(Err(error)));
        }
    })?;
    Ok(receiver)
}

impl Fetcher {
    fn run(mut self) -> Result<()> {
        self.assign(self.partitions.clone())?;
        let (mut batch, mut due, mut next_survey) = (Batch::default(), None, Instant::now());
        while !self.batches.is_closed() {
            let now = Instant::now();
            if now >= next_survey {
                self.survey()?;
                next_survey = Instant::now() + SURVEY_PERIOD;
                due.get_or_insert(now);
            }
            if self.poll(&mut batch)? {
                due.get_or_insert(now + LINGER);
            }
            let is_full = batch.bytes >= MAX_BATCH_BYTES || batch.messages.len() >= self.max_messages;
            if is_full || due.is_some_and(|due| due <= now) && self.batches.capacity() > 0 {
                self.pass_markers()?;
                let partitions = self.partitions.clone();
                drop(self.batches.blocking_send(Ok(Batch { partitions, ..std::mem::take(&mut batch) })));
                due = None;
            }
        }
        Ok(())
    }

    fn assign(&mut self, added: Partitions) -> Result<()> {
        if self.reads {
            let list = self
                .client
                .list(added.iter().map(|(&partition, offsets)| (partition, Offset::Offset(offsets.next))))?;
            self.client.checked(self.client.consumer.incremental_assign(&list))?;
        }
        self.partitions.extend(added);
        Ok(())
    }

    fn survey(&mut self) -> Result<()> {
        let is_new = |partition: &i32| !self.partitions.contains_key(partition);
        let new: Vec<_> = self.client.partitions()?.into_iter().filter(is_new).collect();
        if !new.is_empty() && !self.definition.source.contains_key("kafka_partitions") {
            // From their first offset, so that one whose start has expired already pauses the job.
            self.assign(new.into_iter().map(|partition| (partition, Offsets::default())).collect())?;
        }
        let ends = self.client.offsets_at(&Vec::from_iter(self.partitions.keys().copied()), Offset::End)?;
        self.partitions.iter_mut().for_each(|(partition, offsets)| offsets.end = ends[partition]);
        if self.definition.source.contains_key("property.group.id") && self.committed.has_changed().unwrap_or(false) {
            let committed = self.committed.borrow_and_update().clone();
            let list = self
                .client
                .list(committed.into_iter().map(|(partition, offsets)| (partition, Offset::Offset(offsets.next))))?;
            // It only informs tools that watch the group.
            drop(self.client.consumer.commit(&list, CommitMode::Async));
        }
        Ok(())
    }

    /// Whether a message came.
    fn poll(&mut self, batch: &mut Batch) -> Result<bool> {
        use RDKafkaErrorCode::{AllBrokersDown, AutoOffsetReset, BrokerTransportFailure, OperationTimedOut, Resolve};
        let message = match self.client.consumer.poll(POLL_PATIENCE) {
            Some(Err(KafkaError::MessageConsumption(AutoOffsetReset))) => return Err(self.lost_offsets()?),
            // The client reconnects by itself, and the next survey tells whether it could.
            Some(Err(KafkaError::MessageConsumption(
                AllBrokersDown | BrokerTransportFailure | OperationTimedOut | Resolve,
            )))
            | None => {
                return Ok(false);
            }
            Some(message) => self.client.checked(message)?,
        };
        let offsets = self.partitions.entry(message.partition()).or_default();
        if message.offset() < offsets.next {
            return Err(self.lost_offsets()?);
        }
        (offsets.next, offsets.end) = (message.offset() + 1, offsets.end.max(message.offset() + 1));
        batch.latest_millis = message.timestamp().to_millis();
        // A tombstone holds no row.
        if let Some(payload) = message.payload() {
            batch.bytes += payload.len();
            batch.messages.push(payload.to_vec());
            batch.places.push((message.partition(), message.offset()));
        }
        Ok(true)
    }

    /// The markers that end transactions take up offsets too, as do aborted messages.
    fn pass_markers(&mut self) -> Result<()> {
        for element in self.client.checked(self.client.consumer.position())?.elements() {
            if let (Offset::Offset(next), Some(offsets)) =
                (element.offset(), self.partitions.get_mut(&element.partition()))
            {
                offsets.next = offsets.next.max(next);
            }
        }
        Ok(())
    }

    fn lost_offsets(&self) -> Result<Error> {
        let numbers = Vec::from_iter(self.partitions.keys().copied());
        let (firsts, ends) =
            (self.client.offsets_at(&numbers, Offset::Beginning)?, self.client.offsets_at(&numbers, Offset::End)?);
        let lost = self.partitions.iter().filter_map(|(partition, Offsets { next, .. })| {
            let (first, end) = (firsts[partition], ends[partition]);
            (!(first..=end).contains(next))
                .then(|| format!("; partition {partition} is at {next}, but has only {first} to {end}"))
        });
        let advice = "Give new kafka_partitions and kafka_offsets with ALTER ROUTINE LOAD";
        Ok(Error::invalid(format!(
            "offsets have expired, or the topic was cut back{}. {advice}",
            String::from_iter(lost)
        )))
    }
}
