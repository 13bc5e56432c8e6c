"""How soon a new broker answers, and how much memory it holds with nothing to do."""

import time
from collections.abc import Iterator

from support.brokers import Klamm
from support.cluster import Cluster

from .usage import resident_bytes
from .workload import DEFAULT_RUNS, MIB, Metric, Options, Sample, Trial

FIRST_REQUEST = Metric("First start to first request served, s", decimals=3)
LONE_START = Metric("First start without a controller listener, s", decimals=3)
RESTART = Metric("Later start to first request served, s", decimals=3)
IDLE_MEMORY = Metric("Memory when idle (RSS), MiB", decimals=1)

_SETTLING_SECONDS = 3


class Startup:
    name = "startup"

    def describe(self, options: Options) -> str:
        return (
            "One node on an empty directory, from the start of its process until Metadata lists it."
            f" Kafka's format step is not counted. Memory is read {_SETTLING_SECONDS} s later."
            " Then the node is stopped, and started again."
            f" {options.runs or DEFAULT_RUNS} runs."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        for _ in range(trial.options.runs or DEFAULT_RUNS):
            with trial.new_cluster() as cluster:
                first = _time_start(cluster)
                time.sleep(_SETTLING_SECONDS)
                memory = resident_bytes(cluster) / MIB
                for node in cluster.nodes:
                    node.stop()
                yield {FIRST_REQUEST: first, RESTART: _time_start(cluster), IDLE_MEMORY: memory}
            if isinstance(trial.broker, Klamm):
                yield {LONE_START: _time_lone_start(trial)}


def _time_lone_start(trial: Trial) -> float:
    """With the settings of a plain `klamm serve`, but for its ports and directory."""
    with trial.new_cluster() as cluster:
        [node] = cluster.nodes
        node.properties.write_text("")
        listener, http = f"PLAINTEXT://{node.address}", f"{node.host.address}:{node.http_port}"
        node.amend({"listeners": listener, "http.listener": http, "log.dirs": str(node.data)})
        return _time_start(cluster)


def _time_start(cluster: Cluster) -> float:
    started = time.perf_counter()
    cluster.start()
    return time.perf_counter() - started
