"""Work that goes on while a test does something else."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Self

from .clients.base import LibraryClient
from .records import Stored


class Background(ABC):
    """Runs `work` in a thread for the length of a `with` block, and passes on its failure."""

    def __enter__(self) -> Self:
        self._stopping = Event()
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._outcome = self._thread.submit(self.work, self._stopping)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.shutdown()
        self._outcome.result()

    def wind_down(self) -> None:
        """Asks the work to end without waiting for it, so that many can end side by side."""
        self._stopping.set()

    @abstractmethod
    def work(self, stopping: Event) -> None:
        """Goes on until `stopping` is set."""

    def check(self) -> None:
        """Raises the thread's failure now, so that nobody waits for a thread that is dead."""
        if self._outcome.done():
            self._outcome.result()


class BackgroundMember(Background):
    """A member of a group that keeps polling."""

    def __init__(self, client: LibraryClient, topic: str, group: str) -> None:
        self._membership = client.member(topic, group)
        self._read: list[Stored] = []
        self._partitions: set[int] = set()

    def work(self, stopping: Event) -> None:
        with self._membership as member:
            while not stopping.is_set():
                self._read += member.poll()
                self._partitions = member.partitions()

    def read(self) -> list[Stored]:
        self.check()
        return list(self._read)

    def partitions(self) -> set[int]:
        self.check()
        return self._partitions
