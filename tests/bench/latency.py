"""The time from when a record is due until a consumer has it, with and without a cold reader."""

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from threading import Event
from time import perf_counter

from support import health
from support.admin import Admin
from support.background import Background
from support.cluster import Cluster

from . import generator
from .generator import Shape, Target
from .machine import settle
from .topics import check_counts, remove
from .usage import cpu_seconds
from .workload import DEFAULT_RUNS, GIB, MIB, Metric, Options, Sample, Trial, warm_up

_RATE = 20_000
_RECORD_BYTES = 200
_RUN_SECONDS = 5
_TOUCHED_BYTES = 512 * MIB
_BACKLOG = "backlog"
_BACKLOG_BYTES = 2 * GIB
_STEADY_BYTES_PER_SECOND = 256 * MIB


class _Backlog:
    """A topic with one partition on each node."""

    def __init__(self, cluster: Cluster, admin: Admin) -> None:
        admin.create_placed_topic(_BACKLOG, [[node.id] for node in cluster.nodes])
        self._cluster = cluster
        self._target = Target(cluster.nodes[0].address, _BACKLOG)
        records = _BACKLOG_BYTES // Shape.record_bytes
        self._written = generator.produce(self._target, Shape(), records=records, seconds=3600)

    def segments(self) -> Iterator[Path]:
        for node in self._cluster.nodes:
            yield from node.data.glob(f"{_BACKLOG}-*/*.log")

    def evict(self) -> None:
        for segment in self.segments():
            with segment.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def consume(self, bytes_per_second: int | None = None) -> None:
        read = generator.consume(self._target, bytes_per_second=bytes_per_second)
        check_counts(stored=self._written["records"], read=read["records"])

    def read_files(self) -> None:
        """Shows what reading from the device does to this machine, whatever the broker."""
        piece = bytearray(MIB)
        for segment in self.segments():
            with segment.open("rb", buffering=0) as file:
                while file.readinto(piece):
                    pass


class _ColdReader(Background):
    """Reads the backlog from the device, again and again."""

    def __init__(self, name: str, backlog: _Backlog, read: Callable[[], None]) -> None:
        self.name = name
        self._backlog = backlog
        self._read = read
        self.bytes_per_second = 0.0

    def work(self, stopping: Event) -> None:
        while not stopping.is_set():
            self._backlog.evict()
            started = perf_counter()
            self._read()
            # The last pass outlasts the live traffic.
            rate = _BACKLOG_BYTES / (perf_counter() - started)
            self.bytes_per_second = self.bytes_per_second or rate


class Latency:
    name = "latency"

    def describe(self, options: Options) -> str:
        return (
            f"{options.runs or DEFAULT_RUNS} runs of {_RUN_SECONDS} s, at {_RATE:,} records/s of"
            f" {_RECORD_BYTES} bytes, on three nodes with three replicas. A cold reader takes"
            f" {_BACKLOG_BYTES // GIB} GiB from the device: through the brokers at"
            f" {_STEADY_BYTES_PER_SECOND // MIB} MiB/s or flat out, or straight from their files."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        with trial.running_cluster(nodes=3) as cluster, Admin(cluster.bootstrap) as admin:
            backlog, numbers = _Backlog(cluster, admin), count()
            reads: dict[str, Callable[[], None]] = {
                "a steady cold reader": lambda: backlog.consume(_STEADY_BYTES_PER_SECOND),
                "a cold reader flat out": backlog.consume,
                "a plain read of the files": backlog.read_files,
            }

            def measure(reader: _ColdReader | None = None) -> Sample:
                topic = f"{self.name}.{next(numbers)}"
                replicas = health.rotations(cluster)
                admin.create_placed_topic(topic, replicas, {"min.insync.replicas": 2})
                settle(_TOUCHED_BYTES)
                sample = _measure(cluster, topic, reader)
                remove(cluster, admin, topic)
                return sample

            warm_up(cluster, measure)
            for _ in range(trial.options.runs or DEFAULT_RUNS):
                yield measure()
                yield from (measure(_ColdReader(name, backlog, reads[name])) for name in reads)
            remove(cluster, admin, _BACKLOG)


def _measure(cluster: Cluster, topic: str, reader: _ColdReader | None) -> Sample:
    target, cpu_at_start = Target(cluster.nodes[0].address, topic), cpu_seconds(cluster)
    with reader or nullcontext():
        millis = generator.paced(
            target, record_bytes=_RECORD_BYTES, rate=_RATE, seconds=_RUN_SECONDS
        )
    if reader:
        return {
            Metric(f"p99 beside {reader.name}, ms", decimals=2): millis["p99"],
            Metric(f"MiB/s of {reader.name}"): reader.bytes_per_second / MIB,
        }
    cores = (cpu_seconds(cluster) - cpu_at_start) / (_RUN_SECONDS + 1)
    return {
        Metric("Median, ms", decimals=2): millis["p50"],
        Metric("p99, ms", decimals=2): millis["p99"],
        Metric("p99.9, ms", decimals=2): millis["p99.9"],
        Metric("Cores that the brokers use", decimals=2): cores,
    }
