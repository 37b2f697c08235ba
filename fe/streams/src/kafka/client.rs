//! A consumer of one topic. Every call blocks.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use staffa_catalog::jobs::Properties;
use staffa_common::{Error, ErrorKind, Result};
use staffa_ingest::Settings;

const PATIENCE: Duration = Duration::from_secs(10);

const OWN: &str = "kafka_broker_list kafka_topic kafka_partitions kafka_offsets kafka_default_offsets \
    property.kafka_default_offsets property.auto.offset.reset property.enable.auto.commit";
/// What is passed on to librdkafka. It has others that read files, load code or run commands.
const PASSED_ON: &str = "\
    api.version.request broker.address.family broker.version.fallback check.crcs client.id client.rack \
    enable.ssl.certificate.verification fetch.max.bytes fetch.message.max.bytes fetch.min.bytes fetch.wait.max.ms group.id \
    max.partition.fetch.bytes max.poll.interval.ms receive.message.max.bytes sasl.mechanism sasl.mechanisms sasl.password \
    sasl.username security.protocol session.timeout.ms socket.keepalive.enable socket.timeout.ms ssl.ca.pem \
    ssl.certificate.pem ssl.endpoint.identification.algorithm ssl.key.password ssl.key.pem";

/// Remembers why a broker was last lost, which the failure of a call does not say.
#[derive(Default)]
pub(super) struct LastFault(Mutex<Option<String>>);

impl ClientContext for LastFault {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for LastFault {}

pub(super) struct Client {
    pub consumer: BaseConsumer<LastFault>,
    pub topic: String,
}

impl Client {
    pub fn new(source: &Properties) -> Result<Self> {
        let settings = Settings::Properties(source);
        let mut config = ClientConfig::new();
        config.set("group.id", "staffa").set("client.id", "staffa").set("queued.max.messages.kbytes", "32768");
        // The default is to rest for a second whenever the queue is full.
        config.set("fetch.queue.backoff.ms", "10");
        for (name, value) in source {
            match name.strip_prefix("property.") {
                Some(passed) if PASSED_ON.split(' ').any(|own| own == passed) => _ = config.set(passed, value),
                Some("isolation.level") if value == "read_committed" => {}
                Some(file) if file.ends_with(".location") => {
                    return Err(Error::invalid(format!(
                        "{name} names a file; give its text in {}",
                        name.replace(".location", ".pem")
                    )));
                }
                _ => Settings::check_known(&[(name.clone(), String::new())].into(), &[OWN])?,
            }
        }
        config
            .set("bootstrap.servers", settings.required("kafka_broker_list")?)
            .set("isolation.level", "read_committed");
        config.set("enable.auto.commit", "false").set("auto.offset.reset", "error");
        let consumer = config.create_with_context(LastFault::default()).map_err(|error| match error {
            // It would repeat the value, which may be a secret.
            KafkaError::ClientConfig(_, description, ..) => Error::invalid(description),
            other => Error::invalid(other),
        })?;
        Ok(Self { consumer, topic: settings.required("kafka_topic")?.to_owned() })
    }

    /// After a failure the client is of no further use, since its queue has been emptied.
    pub fn checked<T>(&self, outcome: KafkaResult<T>) -> Result<T> {
        outcome.map_err(|error| {
            // Each poll takes one event, and gives nothing for a line of the log.
            (0..1000).for_each(|_| drop(self.consumer.poll(Duration::ZERO)));
            let cause = self.consumer.context().0.lock().take().map(|cause| format!(" ({cause})")).unwrap_or_default();
            Error::new(ErrorKind::Unavailable, format!("cannot read the Kafka topic '{}': {error}{cause}", self.topic))
        })
    }

    pub fn partitions(&self) -> Result<Vec<i32>> {
        let metadata = self.checked(self.consumer.fetch_metadata(Some(&self.topic), PATIENCE))?;
        let fault = metadata.topics().iter().find_map(|topic| topic.error());
        self.checked(fault.map_or(Ok(()), |fault| Err(KafkaError::MetadataFetch(fault.into()))))?;
        Ok(metadata.topics().iter().flat_map(|topic| topic.partitions()).map(|partition| partition.id()).collect())
    }

    pub fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic, partition, offset).map_err(Error::invalid)?;
        }
        Ok(list)
    }

    /// `place` is the beginning, the end of what is committed, or a time in milliseconds.
    pub fn offsets_at(&self, partitions: &[i32], place: Offset) -> Result<BTreeMap<i32, i64>> {
        let asked = self.list(partitions.iter().map(|&partition| (partition, place)))?;
        let (found, mut offsets) = (self.checked(self.consumer.offsets_for_times(asked, PATIENCE))?, BTreeMap::new());
        for element in found.elements() {
            let partition = self.checked(element.error().map(|()| element.partition()))?;
            let offset = match (element.offset(), place) {
                (Offset::Offset(offset), _) => offset,
                // No message is that late.
                (_, Offset::Offset(_)) => self.offsets_at(&[partition], Offset::End)?[&partition],
                _ => self.checked(Err(KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable)))?,
            };
            offsets.insert(partition, offset);
        }
        Ok(offsets)
    }
}
