"""confluent-kafka, on the librdkafka that it bundles."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

from ..records import Record, Stored, decode, encode
from ..waiting import PATIENCE_SECONDS
from .base import DEFAULTS, LibraryClient, Member, Sending

_TIMESTAMP_TYPES = {
    confluent_kafka.TIMESTAMP_CREATE_TIME: "CreateTime",
    confluent_kafka.TIMESTAMP_LOG_APPEND_TIME: "LogAppendTime",
}


class ConfluentKafka(LibraryClient):
    name = "confluent-kafka"

    def produce(self, topic: str, records: Sequence[Record], sending: Sending = DEFAULTS) -> None:
        chosen = {"acks": sending.acks, "compression.type": sending.codec}
        settings = {key: value for key, value in chosen.items() if value is not None}
        producer = Producer({"bootstrap.servers": self.bootstrap, **settings})
        outcomes: list[KafkaError | None] = []
        for record in records:
            producer.produce(
                topic,
                key=encode(record.key),
                value=encode(record.value),
                headers=list(record.headers),
                timestamp=sending.timestamp or 0,
                on_delivery=lambda error, _: outcomes.append(error),
            )
        if unsent := producer.flush(PATIENCE_SECONDS):
            raise TimeoutError(f"{unsent} records were not delivered")
        if error := next(filter(None, outcomes), None):
            raise KafkaException(error)

    @contextmanager
    def member(self, topic: str, group: str) -> Iterator[Member]:
        settings = {"group.id": group, "auto.offset.reset": "earliest"}
        with closing(Consumer({"bootstrap.servers": self.bootstrap, **settings})) as consumer:
            consumer.subscribe([topic])
            yield _Member(consumer)


class _Member:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer

    def poll(self) -> list[Stored]:
        message = self._consumer.poll(0.05)
        return [] if message is None else [stored(message)]

    def partitions(self) -> set[int]:
        return {each.partition for each in self._consumer.assignment()}


def stored(message: Message) -> Stored:
    """The record in a message, or the error in it, raised."""
    if error := message.error():
        raise KafkaException(error)
    partition, offset = message.partition(), message.offset()
    assert partition is not None
    assert offset is not None
    timestamp_type, timestamp = message.timestamp()
    pairs: Any = message.headers() or []
    headers = tuple((key, value.decode()) for key, value in pairs)
    record = Record(decode(message.key()), decode(message.value()), headers)
    return Stored(partition, offset, timestamp, _TIMESTAMP_TYPES[timestamp_type], record)
