"""What a workload is given, and what it gives back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from support.brokers import Broker, Settings
from support.cluster import Cluster

MIB = 1 << 20
GIB = 1 << 30


@dataclass(frozen=True)
class Metric:
    """A row of the report."""

    label: str
    decimals: int = 0


# The figures of one run.
Sample = Mapping[Metric, float]


@dataclass(frozen=True)
class Trial:
    """One broker's turn at a workload."""

    broker: Broker
    runs: int
    # Replaces the workload's own number of records in a run.
    records: int | None
    directory: Path

    @contextmanager
    def new_cluster(self, settings: Settings | None = None) -> Iterator[Cluster]:
        """A cluster that is ready to start. Its data is removed at the end of the block."""
        with (
            TemporaryDirectory(prefix="bench-", dir=self.directory) as directory,
            Cluster(self.broker, Path(directory), settings=settings) as cluster,
        ):
            yield cluster


class Workload(Protocol):
    @property
    def name(self) -> str: ...

    def describe(self, records: int | None) -> str:
        """A sentence for the report."""

    def run(self, trial: Trial) -> Iterator[Sample]:
        """Yields a sample for each of the trial's runs."""
