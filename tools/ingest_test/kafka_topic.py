"""A topic, as producers, consumers and operators other than Staffa see it."""

import logging
import time
from collections.abc import Iterable
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic

from ingest_test.kafka_broker import Broker
from ingest_test.trial import PATIENCE_SECONDS
from local_cluster import CheckFailed, wait_until

# The clients would report every lost connection.
SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)

Payload = str | bytes | None


class Topic:
    def __init__(self, broker: Broker, name: str, partitions: int = 1) -> None:
        self.broker, self.name, self.partitions = broker, name, partitions
        self.config: dict[str, Any] = {
            "bootstrap.servers": broker.address(),
            "logger": SILENT,
            "reconnect.backoff.max.ms": 500,
            "retry.backoff.ms": 20,
        }
        self.admin = AdminClient(self.config)
        self.admin.create_topics([NewTopic(name, partitions, 1)])[name].result(PATIENCE_SECONDS)
        wait_until(f"the topic {name}", self.ends)

    def producer(self, settings: dict[str, object] | None = None) -> Producer:
        return Producer(self.config | {"enable.idempotence": True} | (settings or {}))

    def transactional(self, name: str) -> Producer:
        """Aborts what an earlier producer of this name left open."""
        producer = self.producer({"transactional.id": f"{self.name}-{name}", "transaction.timeout.ms": 600_000})
        producer.init_transactions(PATIENCE_SECONDS)
        return producer

    def send(
        self, payloads: Iterable[Payload], partition: int = 0, producer: Producer | None = None, millis: int = 0
    ) -> None:
        """Returns once the broker has them. `millis` is their timestamp, if not now."""
        producer = self.producer() if producer is None else producer
        outcomes: list[KafkaError | None] = []
        for payload in payloads:
            producer.produce(
                self.name,
                payload,
                partition=partition,
                timestamp=millis,
                on_delivery=lambda error, _: outcomes.append(error),
            )
        assert producer.flush(PATIENCE_SECONDS) == 0 and not any(outcomes), f"cannot produce: {set(map(str, outcomes))}"

    def grow(self, partitions: int) -> None:
        self.admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result(PATIENCE_SECONDS)
        self.partitions = partitions
        wait_until("the new partitions", self.ends)

    def expire(self, partition: int, before: int) -> None:
        for deletion in self.admin.delete_records([TopicPartition(self.name, partition, before)]).values():
            deletion.result(PATIENCE_SECONDS)

    def ends(self, isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED) -> list[int]:
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        asked = {TopicPartition(self.name, number): latest for number in range(self.partitions)}
        try:
            # The client would go by what it knew before a restart or a new partition.
            self.admin.list_topics(self.name, 10)
            answers = self.admin.list_offsets(asked, isolation_level=isolation, request_timeout=10)
            found = {place.partition: answer.result().offset for place, answer in answers.items()}
        except KafkaException as error:
            raise CheckFailed(str(error)) from error
        return [found[number] for number in range(self.partitions)]

    def settled_ends(self) -> list[int]:
        """A transaction's markers are written only after its producer is answered."""
        wait_until("transactions to end", lambda: self.ends(IsolationLevel.READ_COMMITTED) == self.ends())
        return self.ends()

    def group_offsets(self, group: str) -> list[int]:
        consumer = Consumer(self.config | {"group.id": group})
        try:
            asked = [TopicPartition(self.name, number) for number in range(self.partitions)]
            return [place.offset for place in consumer.committed(asked, PATIENCE_SECONDS)]
        finally:
            consumer.close()

    def committed_payloads(self) -> list[bytes]:
        """In order within each partition, and without tombstones."""
        self.settled_ends()
        settings = {"isolation.level": "read_committed", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer(self.config | settings | {"group.id": "oracle"})
        consumer.assign([TopicPartition(self.name, number, OFFSET_BEGINNING) for number in range(self.partitions)])
        payloads, ended, deadline = list[bytes](), set[int | None](), time.monotonic() + PATIENCE_SECONDS
        try:
            while len(ended) < self.partitions:
                assert time.monotonic() < deadline, f"cannot read {self.name} to its end"
                if (message := consumer.poll(1)) is None:
                    continue
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, str(error)
                    ended.add(message.partition())
                elif (payload := message.value()) is not None:
                    payloads.append(payload)
        finally:
            consumer.close()
        return payloads
