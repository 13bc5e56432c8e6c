"""What a workload is given, and what it gives back."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Protocol

from support.brokers import Broker, Kafka, Settings
from support.cluster import Cluster, Host

from .usage import compiler_seconds, cpu_seconds

MIB = 1 << 20
GIB = 1 << 30
DEFAULT_RUNS = 5

# A JVM is warm once its compilers take less than this share of its CPU time.
_COMPILING_SHARE_MAX = 0.05
_WARM_UP_SECONDS_MAX = 300
# Where the brokers' defaults differ.
_ALIKE = {
    # Klamm would keep each run's topic, and the next run would pay for writing it back.
    "deleted.topic.retention.ms": 0,
    # Kafka would remove its files a minute later, in the middle of another run.
    "log.segment.delete.delay.ms": 100,
    # Kafka would fix these at 100 or 64 KiB, rather than let the kernel tune them.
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
    # Ends the clusters that outlive a workload.
    keeper: ExitStack
    _kept: dict[int, Cluster] = field(default_factory=dict)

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

    @contextmanager
    def running_cluster(self, nodes: int) -> Iterator[Cluster]:
        """Kafka's serves the next workloads too, since its JVMs take minutes to get warm."""
        with ExitStack() as own:
            if (cluster := self._kept.get(nodes)) is None:
                is_kept = isinstance(self.broker, Kafka)
                new = self.new_cluster(hosts=[Host()] * nodes)
                cluster = (self.keeper if is_kept else own).enter_context(new)
                cluster.start()
                if is_kept:
                    self._kept[nodes] = cluster
            yield cluster


def warm_up(cluster: Cluster, run: Callable[[], object]) -> None:
    """Runs once, and again until any JVM has compiled what that needs."""
    deadline = time.monotonic() + _WARM_UP_SECONDS_MAX
    while True:
        compiling, working = compiler_seconds(cluster), cpu_seconds(cluster)
        run()
        share = (compiler_seconds(cluster) - compiling) / (cpu_seconds(cluster) - working)
        print(f"warming up: compilers take {share:.0%} of the CPU time", file=sys.stderr)
        if share < _COMPILING_SHARE_MAX or time.monotonic() > deadline:
            return


class Workload(Protocol):
    @property
    def name(self) -> str: ...

    def describe(self, options: Options) -> str:
        """A sentence for the report."""

    def run(self, trial: Trial) -> Iterator[Sample]:
        """Yields a sample for each run, or none if the workload is not for this broker."""
