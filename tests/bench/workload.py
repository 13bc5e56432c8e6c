"""What a workload is given, and what it gives back."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Protocol

from support.brokers import Broker, Kafka, Settings
from support.cluster import Cluster, Host

MIB = 1 << 20
GIB = 1 << 30
DEFAULT_RUNS = 5

# Otherwise a topic's files would be removed a minute after it, in the middle of another run.
PROMPT_DELETION = {"log.segment.delete.delay.ms": 1000}
# Where the brokers' defaults differ.
_ALIKE = {
    # Klamm would keep each run's topic, and the next run would pay for writing it back.
    "deleted.topic.retention.ms": 0,
    # Kafka would fix them at 100 KiB, or 64 KiB for a follower, rather than let the kernel tune them.
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
}


@dataclass(frozen=True)
class Metric:
    """A row of the report."""

    label: str
    decimals: int = 0
    # Reports the sum of the runs rather than their median.
    summed: bool = False


# The figures of one run. Runs of one workload need not have the same metrics.
Sample = Mapping[Metric, float]


@dataclass(frozen=True)
class Options:
    """What the command line changes about the workloads. None leaves each its own number."""

    runs: int | None
    records: int | None
    minutes: int
    stored_mib: int
    members: int
    faults: Sequence[str] | None
    directory: Path


@dataclass(frozen=True)
class Trial:
    """One broker's turn at a workload."""

    broker: Broker
    options: Options

    @property
    def warm_up_seconds(self) -> int:
        """Of load, for a JVM to compile its hot paths. Either broker gets one run at least."""
        return 20 if isinstance(self.broker, Kafka) else 0

    @contextmanager
    def new_cluster(
        self, settings: Settings | None = None, hosts: Sequence[Host] = (Host(),)
    ) -> Iterator[Cluster]:
        """A cluster that is ready to start. Only a failure leaves anything behind: the logs."""
        settings = {**_ALIKE, **(settings or {})}
        directory = Path(mkdtemp(prefix="bench-", dir=self.options.directory))
        try:
            with Cluster(self.broker, directory, hosts=hosts, settings=settings) as cluster:
                yield cluster
        except BaseException as error:
            for data in directory.glob("node-*/data"):
                shutil.rmtree(data)
            error.add_note(f"The logs are in {directory}")
            raise
        shutil.rmtree(directory)


class Workload(Protocol):
    @property
    def name(self) -> str: ...

    def describe(self, options: Options) -> str:
        """A sentence for the report."""

    def run(self, trial: Trial) -> Iterator[Sample]:
        """Yields a sample for each run, or none if the workload is not for this broker."""
