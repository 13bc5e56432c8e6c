"""Steady writes and commits that remember what the broker acknowledged, for fault tests."""

import json
from functools import partial
from itertools import count
from threading import Event
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from .admin import QUICK_RECONNECT, Admin
from .background import Background
from .brokers import Settings
from .waiting import PATIENCE_SECONDS


class Writer(Background):
    """An idempotent producer that retries until every record is acknowledged.

    It sends to the partitions in turn, and each value starts with its place in its partition.
    """

    def __init__(
        self, bootstrap: str, topic: str, partitions: int, settings: Settings | None = None
    ) -> None:
        self._topic = topic
        self._partitions = partitions
        self._failures: list[KafkaError] = []
        self.sent = 0
        self.timeouts = 0
        # The value at each partition and offset.
        self.acknowledged: dict[tuple[int | None, int | None], str] = {}
        self._settings: dict[str, Any] = {
            "bootstrap.servers": bootstrap,
            "enable.idempotence": True,
            "statistics.interval.ms": 100,
            "stats_cb": self._note_statistics,
            **QUICK_RECONNECT,
            **(settings or {}),
        }

    @staticmethod
    def value(place: int) -> str:
        return f"{place:.<500}"

    def progress(self) -> int:
        self.check()
        return len(self.acknowledged)

    def work(self, stopping: Event) -> None:
        with Producer(self._settings) as producer:
            while not stopping.is_set() and not self._failures:
                # Enough for several requests in flight, yet little to catch up on after a fault.
                while len(producer) < 300:
                    self._send_next(producer)
                producer.poll(0.01)
            if unsent := producer.flush(PATIENCE_SECONDS):
                producer.purge()
                raise TimeoutError(f"{unsent} records were never acknowledged")
        if self._failures:
            raise KafkaException(self._failures[0])

    def _send_next(self, producer: Producer) -> None:
        place, partition = divmod(self.sent, self._partitions)
        value = self.value(place)
        delivered = partial(self._delivered, value)
        producer.produce(self._topic, value, partition=partition, on_delivery=delivered)
        self.sent += 1

    def _delivered(self, value: str, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failures.append(error)
        else:
            self.acknowledged[message.partition(), message.offset()] = value

    def _note_statistics(self, statistics: str) -> None:
        brokers = json.loads(statistics)["brokers"].values()
        self.timeouts = sum(broker["req_timeouts"] for broker in brokers)


class Committer(Background):
    """Commits offsets, each for a new group, so that no later commit can hide a lost one."""

    def __init__(self, bootstrap: str, topic: str, pause_seconds: float = 0) -> None:
        self._pause_seconds = pause_seconds
        self._bootstrap = bootstrap
        self._topic = topic
        # Each group's offset in partition 0.
        self.acknowledged: dict[str, int] = {}

    def progress(self) -> int:
        self.check()
        return len(self.acknowledged)

    def work(self, stopping: Event) -> None:
        offsets = count()
        with Admin(self._bootstrap) as admin:
            while not stopping.wait(self._pause_seconds):
                offset = next(offsets)
                group = f"committer-{offset}"
                try:
                    admin.commit(group, self._topic, 0, offset)
                except KafkaException:
                    # The broker is down or loading, and has promised nothing.
                    stopping.wait(0.02)
                else:
                    self.acknowledged[group] = offset
