"""How soon a new broker answers, and how much memory it holds with nothing to do."""

import time
from collections.abc import Iterator

from .usage import resident_bytes
from .workload import DEFAULT_RUNS, MIB, Metric, Options, Sample, Trial

FIRST_REQUEST = Metric("Start to first request served, s", decimals=3)
IDLE_MEMORY = Metric("Memory when idle (RSS), MiB", decimals=1)

_SETTLING_SECONDS = 3


class Startup:
    name = "startup"

    def describe(self, options: Options) -> str:
        return (
            "One node on an empty directory, from the start of its process until Metadata lists it."
            f" Kafka's format step is not counted. Memory is read {_SETTLING_SECONDS} s later."
            f" {options.runs or DEFAULT_RUNS} runs."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        for _ in range(trial.options.runs or DEFAULT_RUNS):
            with trial.new_cluster() as cluster:
                started = time.perf_counter()
                cluster.start()
                elapsed = time.perf_counter() - started
                time.sleep(_SETTLING_SECONDS)
                yield {FIRST_REQUEST: elapsed, IDLE_MEMORY: resident_bytes(cluster) / MIB}
