"""What the tests ask of every client."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, Protocol

from ..records import Record, Stored
from ..waiting import wait_until

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


@dataclass(frozen=True)
class Sending:
    """Departures from a producer's defaults."""

    acks: int | None = None
    codec: str | None = None
    # Given to every record in place of the clock.
    timestamp: int | None = None


DEFAULTS = Sending()


class Client(ABC):
    """A stock client on its default settings. Each call makes its own connections."""

    name: ClassVar[str]
    codecs: ClassVar[Sequence[str]] = CODECS
    sets_timestamps: ClassVar[bool] = True
    # Whether the producer asks the broker to create a topic that is missing.
    creates_topics: ClassVar[bool] = True

    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap

    @abstractmethod
    def produce(self, topic: str, records: Sequence[Record], sending: Sending = DEFAULTS) -> None:
        """Sends the records in order, and fails unless the client reports success for each."""

    @abstractmethod
    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        """Joins the group, reads `count` records, commits and leaves.

        Where the group has no offset, it starts from the beginning.
        """


class Member(Protocol):
    """A consumer in a group. It takes part in rebalances only while it is polled."""

    def poll(self) -> list[Stored]:
        """Waits a moment for records."""

    def partitions(self) -> set[int]: ...


class LibraryClient(Client):
    """A client that runs in this process, so that a test can watch a member as it goes."""

    @abstractmethod
    def member(self, topic: str, group: str) -> AbstractContextManager[Member]:
        """Subscribes, and at the end of the block commits and leaves."""

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        read: list[Stored] = []
        with self.member(topic, group) as member:

            def enough() -> bool:
                read.extend(member.poll())
                return len(read) >= count

            wait_until(f"{self.name} has read {count} records", enough, interval=0)
        return read
