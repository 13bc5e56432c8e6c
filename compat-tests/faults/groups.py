"""The consumer groups of a run. Their members are librdkafka's, and keep the group's history."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from threading import Event
from typing import Any, Self

from confluent_kafka import Consumer, KafkaException, TopicPartition

from support import probes
from support.background import Background
from support.brokers import QUICK_HEARTBEATS, Settings
from support.cluster import Cluster, Node
from support.waiting import wait_until

from .clients import TIMEOUT_MS, consumer_settings, read_a_while
from .history import Commit, Lookup, Reading, tick

# About as long as a fault, so that some members are thrown out and read on without knowing it.
_SESSION_MS = 2000
GROUP_SETTINGS: Settings = {
    "group.min.session.timeout.ms": _SESSION_MS,
    "group.consumer.min.session.timeout.ms": _SESSION_MS,
    "group.consumer.session.timeout.ms": _SESSION_MS,
    **QUICK_HEARTBEATS,
}
CLASSIC_TIMING: Settings = {"session.timeout.ms": _SESSION_MS, "heartbeat.interval.ms": 200}
_PROTOCOLS: dict[str, Settings] = {
    "classic": CLASSIC_TIMING,
    "consumer": {"group.protocol": "consumer"},
}
_SEATS = 2
_STAY_SECONDS = (1, 8)
_LEAVING_SECONDS = 10


def groups_for(cluster: Cluster, topic: str, partitions: int) -> list["Group"]:
    """Each node coordinates a changing group of each protocol, so that every fault hits both."""
    group = partial(Group, cluster, topic, partitions)
    return [
        group("steady", {"heartbeat.interval.ms": 500}, changing=False),
        *(
            group(name, settings, changing=True)
            for protocol, settings in _PROTOCOLS.items()
            for name in a_name_for_each_coordinator(cluster, protocol, probes.coordinator)
        ),
    ]


def a_name_for_each_coordinator(
    cluster: Cluster, prefix: str, find: Callable[[Node, str], int | None]
) -> list[str]:
    candidates = (f"{prefix}-{n}" for n in count())
    names: dict[int, str] = {}

    def try_another() -> bool:
        name = next(candidates)
        if (node_id := find(cluster.nodes[0], name)) is not None:
            names[node_id] = name
        return len(names) == len(cluster.nodes)

    wait_until("every node is a coordinator", try_another)
    return list(names.values())


class Group:
    """Has members for the length of a `with` block: one that stays, or two that keep changing."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        partitions: int,
        name: str,
        settings: Settings,
        *,
        changing: bool,
    ) -> None:
        self.name = name
        self.topic = topic
        self.settings = consumer_settings(cluster, name, settings)
        self.member_names = map(f"{name}/{{}}".format, count(1))
        self.readings: list[Reading] = []
        self.events: list[Commit | Lookup] = []
        # By partition, the last acknowledged commit.
        self.committed = [0] * partitions
        self._seats = [_Seat(self, changing) for _ in range(_SEATS if changing else 1)]

    def __enter__(self) -> Self:
        with ExitStack() as seats:
            for seat in self._seats:
                seats.enter_context(seat)
            self._taken = seats.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._taken.__exit__(*error)

    def wind_down(self) -> None:
        for seat in self._seats:
            seat.wind_down()

    def positions(self) -> list[int]:
        """Only what is committed counts as done."""
        for seat in self._seats:
            seat.check()
        return list(self.committed)


class _Seat(Background):
    """One member after another."""

    def __init__(self, group: Group, changing: bool) -> None:
        self._group = group
        self._changing = changing

    def work(self, stopping: Event) -> None:
        while not stopping.is_set():
            leaves_at = time.monotonic() + random.uniform(*_STAY_SECONDS)
            with closing(Consumer(self._group.settings)) as consumer:
                member = _Member(self._group, consumer)
                while not (stopping.is_set() or (self._changing and time.monotonic() > leaves_at)):
                    member.read_and_commit()
                member.leave()


@dataclass(frozen=True)
class _Tenure:
    """A member's time with one partition."""

    began: int
    reading: Reading


class _Member:
    """Before each commit it looks up the last one, whose loss the new one would hide."""

    def __init__(self, group: Group, consumer: Consumer) -> None:
        self._name = next(group.member_names)
        self._group = group
        self._consumer = consumer
        self._tenures: dict[int, _Tenure] = {}
        consumer.subscribe([group.topic], on_assign=self._take, on_revoke=self._give_up)

    def read_and_commit(self) -> None:
        group = self._group
        for entry in read_a_while(self._name, self._consumer):
            tenure = self._tenures[entry.partition]
            if not tenure.reading.entries:
                # It resumes where the cluster says that the group is.
                resumed = entry.offset or None
                group.events.append(
                    Lookup(group.name, entry.partition, resumed, began=tenure.began)
                )
            tenure.reading.entries.append(entry)
        if (offsets := list(self._read_to())) and self._look_up(offsets):
            self._commit(offsets)

    def leave(self) -> None:
        """Leaves close() nothing to revoke. If the session times out meanwhile, librdkafka can
        wait for ever in that callback, and holds the interpreter's lock against every thread."""
        self._consumer.unsubscribe()
        deadline = time.monotonic() + _LEAVING_SECONDS
        self.read_and_commit()
        while self._tenures and time.monotonic() < deadline:
            self.read_and_commit()

    def _take(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._keep_positions()
        for each in partitions:
            reading = Reading(self._name, group=self._group.name)
            self._group.readings.append(reading)
            self._tenures[each.partition] = _Tenure(tick(), reading)

    def _give_up(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self._tenures.pop(each.partition, None)
        self._keep_positions()

    def _keep_positions(self) -> None:
        """Has librdkafka note again where to resume the partitions that stay in a rebalance.

        It pauses them from a thread of its own, and misses a record that poll() is handing over
        just then. That one comes twice, on Apache Kafka too. No poll is under way in a callback.
        """
        if kept := [TopicPartition(self._group.topic, n) for n in self._tenures]:
            self._consumer.pause(kept)
            self._consumer.resume(kept)

    def _read_to(self) -> Iterator[TopicPartition]:
        for partition, tenure in self._tenures.items():
            if entries := tenure.reading.entries:
                yield TopicPartition(self._group.topic, partition, entries[-1].offset + 1)

    def _look_up(self, offsets: list[TopicPartition]) -> bool:
        group, began = self._group, tick()
        partitions = [TopicPartition(group.topic, each.partition) for each in offsets]
        try:
            answers = self._consumer.committed(partitions, timeout=TIMEOUT_MS / 1000)
        except KafkaException:
            return False
        for each in answers:
            if not each.error:
                offset = each.offset if each.offset >= 0 else None
                group.events.append(Lookup(group.name, each.partition, offset, began=began))
        return True

    def _commit(self, offsets: list[TopicPartition]) -> None:
        group, began, clock = self._group, tick(), time.monotonic()
        try:
            answers = self._consumer.commit(offsets=offsets, asynchronous=False)
            acknowledged = {each.partition for each in answers if not each.error}
        except KafkaException:
            acknowledged = set()
        # The library sends a request again, unseen, when it has timed out.
        retried = time.monotonic() - clock >= TIMEOUT_MS / 1000
        for each in offsets:
            done = each.partition in acknowledged
            group.events.append(
                Commit(group.name, each.partition, each.offset, done, retried, began=began)
            )
            if done:
                group.committed[each.partition] = each.offset
