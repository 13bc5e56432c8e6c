"""Minutes of full load on three nodes, which must not be mistaken for a failure."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from support import health
from support.brokers import Klamm, Settings
from support.cluster import THREE_ON_LOOPBACK, Cluster, Node
from support.network import http_get
from support.paths import JAVA_DRIVERS, KAFKA_LAUNCHER
from support.process import Server

from .usage import PeakMemory
from .workload import MIB, Metric, Options, Sample, Trial

RATE_IN = Metric("Records/s in")
RATE_OUT = Metric("Records/s out")
BYTES_IN = Metric("MiB/s in", decimals=1)
_WINDOW_SECONDS = 10
SLOWEST_IN = Metric(f"Records/s in, in the slowest {_WINDOW_SECONDS} s")
MEMORY = Metric("Memory of the largest node (peak RSS), MiB", decimals=1)
UPSETS = {
    Metric("Elections of a controller", summed=True): "klamm_quorum_elections_total",
    Metric("Elections of a leader", summed=True): "klamm_controller_leader_elections_total",
    Metric("Fencings", summed=True): "klamm_controller_fencings_total",
}

_LANES = 2
_RECORD_BYTES = 200
# Half a gigabyte. A lane has records in up to five topics, in three copies.
_RECORDS_PER_TOPIC = 2_500_000
_PRODUCER: Settings = {"acks": "all", "batch.size": 262_144, "linger.ms": 10}
_BROKER_SETTINGS: Settings = {"auto.create.topics.enable": "false"}
# In place of the launcher's flags for tools, which are meant for a short life.
_JVM = {"KAFKA_JVM_PERFORMANCE_OPTS": "-XX:+UseSerialGC", "KAFKA_HEAP_OPTS": "-Xmx1G"}


class UnsteadyError(Exception):
    """Load alone upset the cluster."""


class Steady:
    name = "steady"

    def describe(self, options: Options) -> str:
        settings = ", ".join(f"`{key}={value}`" for key, value in _PRODUCER.items())
        return (
            f"{options.minutes} min on three nodes with three replicas. {_LANES} Java producers"
            f" ({settings}) and {_LANES} consumers move records of {_RECORD_BYTES} bytes as fast"
            " as they can."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        """Only for Klamm, whose counters it reads."""
        if not isinstance(trial.broker, Klamm):
            return
        with trial.new_cluster(_BROKER_SETTINGS, THREE_ON_LOOPBACK) as cluster:
            cluster.start()
            health.wait_until_whole(cluster)
            before = _count_upsets(cluster)
            with PeakMemory(cluster) as memory:
                written, read = _load(cluster, trial.options.minutes * 60)
            upsets = {name: count - before[name] for name, count in _count_upsets(cluster).items()}

            seconds = len(written) - 1
            rate_in = (written[-1] - written[0]) / seconds
            slowest = min(b - a for a, b in zip(written, written[_WINDOW_SECONDS:], strict=False))
            yield {
                RATE_IN: rate_in,
                RATE_OUT: (read[-1] - read[0]) / seconds,
                BYTES_IN: rate_in * _RECORD_BYTES / MIB,
                SLOWEST_IN: slowest / _WINDOW_SECONDS,
                MEMORY: memory.bytes / MIB,
                **upsets,
            }
            if any(upsets.values()):
                raise UnsteadyError("there was an election or a fencing")
            if slowest == 0:
                raise UnsteadyError(f"nothing was acknowledged for {_WINDOW_SECONDS} s")


def _load(cluster: Cluster, seconds: int) -> tuple[list[int], list[int]]:
    """The records acknowledged and the records read so far, at each second of the load."""
    arguments = [cluster.bootstrap, *map(str, (_LANES, _RECORD_BYTES, _RECORDS_PER_TOPIC))]
    arguments += [f"{key}={value}" for key, value in _PRODUCER.items()]
    log = cluster.directory / "load.log"
    source = JAVA_DRIVERS / "FullLoad.java"
    load = Server([KAFKA_LAUNCHER, "run-class", source, *arguments], log, os.environ | _JVM)
    try:
        load.wait_until("records are read", lambda: bool(_totals(log)), interval=1)
        while len(totals := _totals(log)) <= seconds:
            load.check_alive()
            cluster.check_alive()
            time.sleep(1)
    finally:
        load.kill()
    return [written for written, _ in totals], [read for _, read in totals]


def _totals(log: Path) -> list[tuple[int, int]]:
    """From the first second in which something was read."""
    lines = re.findall(r"^total (\d+) ([1-9]\d*)\n", log.read_text(errors="replace"), re.M)
    return [(int(written), int(read)) for written, read in lines]


def _count_upsets(cluster: Cluster) -> dict[Metric, float]:
    return {
        metric: sum(_counter(node, name) for node in cluster.nodes)
        for metric, name in UPSETS.items()
    }


def _counter(node: Node, name: str) -> float:
    """The sum over its labels. A counter that is missing must not pass for zero."""
    page = http_get(node.http_port, "/metrics") or ""
    if not (values := re.findall(rf"^{name}(?:\{{.*\}})? (\S+)$", page, re.M)):
        raise LookupError(f"node {node.id} does not report {name}")
    return sum(map(float, values))
