"""kafka-python, which implements the protocol by itself."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from kafka import KafkaConsumer, KafkaProducer

from ..records import Record, Stored, decode, encode
from ..waiting import PATIENCE_SECONDS
from .base import DEFAULTS, LibraryClient, Member, Sending

_TIMESTAMP_TYPES = ("CreateTime", "LogAppendTime")


class KafkaPython(LibraryClient):
    name = "kafka-python"

    def produce(self, topic: str, records: Sequence[Record], sending: Sending = DEFAULTS) -> None:
        settings: dict[str, int | str] = {}
        if sending.acks is not None:
            settings["acks"] = sending.acks
        if sending.codec is not None and sending.codec != "none":
            settings["compression_type"] = sending.codec
        servers = self.bootstrap.split(",")
        with closing(KafkaProducer(bootstrap_servers=servers, **settings)) as producer:
            deliveries = [
                producer.send(
                    topic,
                    key=encode(record.key),
                    value=encode(record.value),
                    headers=[(key, value.encode()) for key, value in record.headers],
                    timestamp_ms=sending.timestamp,
                )
                for record in records
            ]
            for delivery in deliveries:
                delivery.get(timeout=PATIENCE_SECONDS)

    @contextmanager
    def member(self, topic: str, group: str) -> Iterator[Member]:
        consumer = KafkaConsumer(
            topic,
            bootstrap_servers=self.bootstrap.split(","),
            group_id=group,
            auto_offset_reset="earliest",
        )
        with closing(consumer):
            yield _Member(consumer)


class _Member:
    def __init__(self, consumer: KafkaConsumer) -> None:
        self._consumer = consumer

    def poll(self) -> list[Stored]:
        return [
            Stored(
                message.partition,
                message.offset,
                message.timestamp,
                _TIMESTAMP_TYPES[message.timestamp_type],
                Record(
                    decode(message.key),
                    decode(message.value),
                    tuple((key, value.decode()) for key, value in message.headers),
                ),
            )
            for messages in self._consumer.poll(timeout_ms=100).values()
            for message in messages
        ]

    def partitions(self) -> set[int]:
        return {each.partition for each in self._consumer.assignment()}
