"""Java, librdkafka and franz-go consumers that come and go in one group."""

import atexit
import json
import select
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any, Self

from confluent_kafka import Consumer, TopicPartition

from .background import Background
from .clients import FranzGo
from .clients.confluent import stored
from .journal import Journal
from .paths import JAVA_DRIVERS, KAFKA_LAUNCHER
from .process import Command, Output, ProcessError
from .waiting import PATIENCE_SECONDS, wait_until


class Rebalancing(StrEnum):
    # These two are the classic protocol.
    EAGER = "eager"
    COOPERATIVE = "cooperative"
    CONSUMER = "consumer"


@dataclass(frozen=True)
class Seat:
    """What a member is told."""

    name: str
    bootstrap: str
    topic: str
    group: str
    rebalancing: Rebalancing
    journal: Journal

    def settings(self, cooperative_assignor: str) -> dict[str, Any]:
        """Those that Java and librdkafka share. Quick heartbeats only shorten the tests."""
        settings: dict[str, Any] = {
            "bootstrap.servers": self.bootstrap,
            "client.id": self.name,
            "group.id": self.group,
            "auto.offset.reset": "earliest",
        }
        if self.rebalancing is Rebalancing.CONSUMER:
            return settings | {"group.protocol": "consumer"}
        if self.rebalancing is Rebalancing.COOPERATIVE:
            settings["partition.assignment.strategy"] = cooperative_assignor
        return settings | {"heartbeat.interval.ms": 200}


@cache
def _java_host() -> "subprocess.Popen[str]":
    command: Command = [KAFKA_LAUNCHER, "run-class", JAVA_DRIVERS / "MemberHost.java"]
    host = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(host.communicate)
    return host


@contextmanager
def java(seat: Seat) -> Iterator[None]:
    settings = seat.settings("org.apache.kafka.clients.consumer.CooperativeStickyAssignor")
    settings["fetch.max.wait.ms"] = 100
    order = {"name": seat.name, "topic": seat.topic, "journal": str(seat.journal.path)}

    def start_or_stop() -> None:
        host = _java_host()
        assert host.stdout is not None
        print(json.dumps({**order, "settings": settings}), file=host.stdin, flush=True)
        if not (
            select.select([host.stdout], [], [], PATIENCE_SECONDS)[0] and host.stdout.readline()
        ):
            host.kill()
            _java_host.cache_clear()
            raise ProcessError(f"the members' JVM did not answer for {seat.name}")

    start_or_stop()
    try:
        yield
    finally:
        start_or_stop()


@contextmanager
def franz_go(seat: Seat) -> Iterator[None]:
    request = {
        "brokers": seat.bootstrap.split(","),
        "name": seat.name,
        "topic": seat.topic,
        "group": seat.group,
        "rebalancing": seat.rebalancing,
        "journal": str(seat.journal.path),
    }
    with subprocess.Popen([*FranzGo.command, "member"], stdin=subprocess.PIPE, text=True) as driver:
        print(json.dumps(request), file=driver.stdin, flush=True)
        try:
            yield
            driver.terminate()
            Output(driver.wait(PATIENCE_SECONDS), "", "").checked(seat.name)
        finally:
            driver.kill()


class _Librdkafka(Background):
    def __init__(self, seat: Seat) -> None:
        self._seat = seat

    def work(self, stopping: Event) -> None:
        seat = self._seat
        settings = seat.settings("cooperative-sticky") | {"fetch.wait.max.ms": 100}
        with closing(Consumer(settings)) as consumer:
            consumer.subscribe(
                [seat.topic],
                on_assign=partial(self._note, "assigned"),
                on_revoke=partial(self._note, "revoked"),
                on_lost=partial(self._note, "lost"),
            )
            while not stopping.is_set():
                if (message := consumer.poll(0.05)) is not None:
                    record = stored(message)
                    seat.journal.note(seat.name, "read", record.partition, record.offset)

    def _note(self, event: str, _: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self._seat.journal.note(self._seat.name, event, each.partition)


def librdkafka(seat: Seat) -> AbstractContextManager[object]:
    return _Librdkafka(seat)


class Members:
    """The members of one group, on one topic. Those left at the end of the `with` block leave."""

    def __init__(
        self, bootstrap: str, topic: str, partitions: int, group: str, directory: Path
    ) -> None:
        self.journal = Journal(directory / f"{group}.journal")
        self._seat = partial(Seat, bootstrap=bootstrap, topic=topic, group=group)
        self._partitions = partitions
        self._numbers = count(1)
        self._present: dict[str, ExitStack] = {}
        self._all = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._all.__exit__(*error)

    def join(
        self, client: Callable[[Seat], AbstractContextManager[object]], rebalancing: Rebalancing
    ) -> str:
        """Returns the member's name, which is its client id, once it has its share."""
        name = f"{client.__name__}-{next(self._numbers)}"
        seat = self._seat(name, rebalancing=rebalancing, journal=self.journal)
        self._present[name] = self._all.enter_context(ExitStack())
        self._present[name].enter_context(client(seat))
        self._wait_until_balanced()
        return name

    def leave(self, name: str) -> None:
        """Returns once the others have its partitions."""
        self._present.pop(name).close()
        self._wait_until_balanced()

    def wait_until(self, what: str, condition: Callable[[Journal], bool]) -> None:
        def holds() -> bool:
            self.journal.catch_up()
            return condition(self.journal)

        try:
            wait_until(what, holds)
        except TimeoutError as timeout:
            raise TimeoutError(f"{timeout}; the owners are {self.journal.owners}") from None

    def _wait_until_balanced(self) -> None:
        def balanced(journal: Journal) -> bool:
            owned = Counter(journal.owners.values())
            if not (shares := [owned[name] for name in self._present]):
                return not owned
            return sum(shares) == self._partitions and max(shares) - min(shares) <= 1

        self.wait_until(f"{list(self._present)} share the partitions evenly", balanced)
