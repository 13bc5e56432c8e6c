"""What very many partitions, connections and records cost, and what they add to one request."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from support import health, probes
from support.admin import Admin
from support.brokers import Klamm
from support.cluster import THREE_ON_LOOPBACK, Cluster, Host
from support.process import ProcessError
from support.waiting import wait_until

from . import generator
from .generator import Shape, Target
from .machine import settle
from .topics import PARTITIONS_AT_ONCE
from .usage import cpu_seconds, open_files, resident_bytes
from .workload import DEFAULT_RUNS, MIB, Metric, Options, Sample, Trial

_TOPIC_PARTITIONS = 10_000
_PARTITIONS = (10_000, 100_000)
_CONNECTIONS = (1000, 10_000)
_FILES_MAX = 1024
# Long enough to hold one round of checkpoints.
_IDLE_SECONDS = 60
_PROBE = "probe"
_PROBE_REQUESTS = 20_000


def _request_micros(cluster: Cluster) -> float:
    """The broker's CPU time for each request of one producer that waits for every reply."""
    shape = Shape(record_bytes=100, batch_bytes=0, producers=1, in_flight=1)
    target, before = Target(cluster.bootstrap, _PROBE), cpu_seconds(cluster)
    sent = generator.produce(target, shape, records=_PROBE_REQUESTS, seconds=10)
    return 1e6 * (cpu_seconds(cluster) - before) / sent["records"]


def _sample(size: str, figures: Mapping[str, float]) -> Sample:
    return {Metric(f"{size}: {name}", decimals=2): figure for name, figure in figures.items()}


class Partitions:
    name = "partitions"

    def describe(self, options: Options) -> str:
        return (
            f"{options.runs or DEFAULT_RUNS} runs of one Klamm node that may open {_FILES_MAX:,}"
            f" files. Each partition has been written to, and idling lasts {_IDLE_SECONDS} s."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        if not isinstance(trial.broker, Klamm):
            return
        host = Host(launcher=["prlimit", f"--nofile={_FILES_MAX}"])
        sizes = _PARTITIONS * (trial.options.runs or DEFAULT_RUNS)
        with ExitStack() as running:
            nodes = [
                _Crowded(running.enter_context(trial.new_cluster(hosts=[host])), n) for n in sizes
            ]
            # All idle through the same minute, which saves many.
            settle()
            before = [cpu_seconds(node.cluster) for node in nodes]
            time.sleep(_IDLE_SECONDS)
            idling = [
                cpu_seconds(node.cluster) - cpu for node, cpu in zip(nodes, before, strict=True)
            ]
            yield from map(_Crowded.measure, nodes, idling)


class _Crowded:
    """One node, with so many written partitions."""

    def __init__(self, cluster: Cluster, partitions: int) -> None:
        self.cluster = cluster
        self._partitions = partitions
        cluster.start()
        [node] = cluster.nodes
        with Admin(cluster.bootstrap) as admin:
            admin.create_topic(_PROBE)
        self._memory_before, cpu_before = resident_bytes(cluster), cpu_seconds(cluster)
        for number in range(partitions // _TOPIC_PARTITIONS):
            probes.create_topic(node, f"t{number}", [[node.id]] * _TOPIC_PARTITIONS)
            generator.touch(Target(node.address, f"t{number}"), _TOPIC_PARTITIONS)
        self._making_seconds = cpu_seconds(cluster) - cpu_before

    def measure(self, idle_cpu_seconds: float) -> Sample:
        cluster, [node] = self.cluster, self.cluster.nodes
        added_bytes = resident_bytes(cluster) - self._memory_before
        figures = {
            "CPU-seconds to create and write them": self._making_seconds,
            "% of a core when idle": 100 * idle_cpu_seconds / _IDLE_SECONDS,
            "KiB of memory for each": added_bytes / 1024 / self._partitions,
            "open files": open_files(cluster),
            "CPU-microseconds for one write": _request_micros(cluster),
        }
        node.stop()
        started = time.perf_counter()
        cluster.start()
        figures["seconds to start again"] = time.perf_counter() - started
        node.kill()
        return _sample(f"{self._partitions:,} partitions", figures)


class Connections:
    name = "connections"

    def describe(self, options: Options) -> str:
        return f"{options.runs or DEFAULT_RUNS} runs of one Klamm node, with idle connections."

    def run(self, trial: Trial) -> Iterator[Sample]:
        if not isinstance(trial.broker, Klamm):
            return
        for _ in range(trial.options.runs or DEFAULT_RUNS):
            for connections in _CONNECTIONS:
                with trial.new_cluster() as cluster:
                    figures = _measure_connections(cluster, connections)
                yield _sample(f"{connections:,} connections", figures)


def _measure_connections(cluster: Cluster, connections: int) -> dict[str, float]:
    cluster.start()
    with Admin(cluster.bootstrap) as admin:
        admin.create_topic(_PROBE)
    memory_before, cpu_before = resident_bytes(cluster), cpu_seconds(cluster)
    with ExitStack() as sockets:
        for _ in range(connections):
            sockets.enter_context(cluster.nodes[0].connect(10))
        wait_until("all are accepted", lambda: open_files(cluster) > connections)
        added_bytes = resident_bytes(cluster) - memory_before
        return {
            "CPU-seconds to accept them": cpu_seconds(cluster) - cpu_before,
            "KiB of memory for each": added_bytes / 1024 / connections,
            "CPU-microseconds for one write": _request_micros(cluster),
        }


class Stored:
    name = "stored"

    def describe(self, options: Options) -> str:
        return (
            f"{options.runs or DEFAULT_RUNS} runs on one Klamm node, with one partition of batches"
            " of 16 KiB. A read takes one of them, at a random offset. The kernel may have dropped"
            " it from the page cache, so all reads are made a second time."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        if not isinstance(trial.broker, Klamm):
            return
        for mebibytes in (trial.options.stored_mib // 10, trial.options.stored_mib):
            with trial.running_cluster(nodes=1) as cluster:
                with Admin(cluster.bootstrap) as admin:
                    admin.create_topic(_PROBE)
                target, shape = Target(cluster.bootstrap, _PROBE), Shape(batch_bytes=16 << 10)
                records = mebibytes * MIB // shape.record_bytes
                generator.produce(target, shape, records=records, seconds=3600)
                settle()
                for seed in range(trial.options.runs or DEFAULT_RUNS):
                    first, again = (_read_micros(cluster, target, records, seed) for _ in range(2))
                    figures = {
                        "CPU-microseconds for one read": first,
                        "CPU-microseconds for the same read again": again,
                        "CPU-microseconds for one write": _request_micros(cluster),
                        "MiB of memory": resident_bytes(cluster) / MIB,
                    }
                    yield _sample(f"{mebibytes:,} MiB", figures)


def _read_micros(cluster: Cluster, target: Target, end: int, seed: int) -> float:
    before = cpu_seconds(cluster)
    generator.seek(target, end=end, requests=_PROBE_REQUESTS, seed=seed)
    return 1e6 * (cpu_seconds(cluster) - before) / _PROBE_REQUESTS


class WideFailover:
    name = "wide-failover"

    def describe(self, options: Options) -> str:
        return (
            f"{options.runs or DEFAULT_RUNS} faults on three Klamm nodes. One leads"
            f" {_TOPIC_PARTITIONS:,} written partitions with three replicas, and gets `kill -9`."
            " The time ends when each has acknowledged a new record, with acks=all."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        if not isinstance(trial.broker, Klamm):
            return
        with trial.new_cluster(hosts=THREE_ON_LOOPBACK) as cluster:
            cluster.start()
            victim, heir, _ = cluster.nodes
            topics = [f"wide{n}" for n in range(_TOPIC_PARTITIONS // PARTITIONS_AT_ONCE)]
            for topic in topics:
                probes.create_topic(heir, topic, health.rotations(cluster)[:1] * PARTITIONS_AT_ONCE)
            targets = [Target(heir.address, topic) for topic in topics]
            for _ in range(trial.options.runs or DEFAULT_RUNS):
                cluster.start()
                health.wait_until_whole(cluster)
                health.restore_preferred_leaders(cluster)
                wait_until("all are written", lambda: _are_written(targets), interval=0.1)
                started = time.perf_counter()
                victim.kill()
                wait_until("all are written again", lambda: _are_written(targets), interval=0.05)
                yield {Metric("Seconds", 2): time.perf_counter() - started}


def _are_written(targets: list[Target]) -> bool:
    try:
        for target in targets:
            generator.touch(target, PARTITIONS_AT_ONCE)
    except ProcessError:
        return False
    return True
