"""Records in and then out again, as fast as one client goes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

from support.admin import Admin
from support.brokers import Settings
from support.cluster import Cluster

from . import perf_tools
from .machine import settle
from .topics import check_counts, remove
from .usage import PeakMemory, cpu_seconds
from .workload import DEFAULT_RUNS, GIB, MIB, Metric, Options, Sample, Trial, warm_up

RATE_IN = Metric("Records/s in")
RATE_OUT = Metric("Records/s out")
CPU_IN = Metric("Broker CPU-seconds per GiB in", decimals=2)
CPU_OUT = Metric("Broker CPU-seconds per GiB out", decimals=2)
LOADED_MEMORY = Metric("Memory under load (peak RSS), MiB", decimals=1)


@dataclass(frozen=True)
class Throughput:
    name: str
    record_bytes: int
    records: int
    partitions: int
    producer: Settings

    def describe(self, options: Options) -> str:
        settings = ", ".join(f"`{key}={value}`" for key, value in self.producer.items())
        return (
            f"{options.runs or DEFAULT_RUNS} runs, each of"
            f" {options.records or self.records:,} records of {self.record_bytes} bytes through"
            f" {self.partitions} partitions of one node, with {settings}."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        records = trial.options.records or self.records
        with trial.running_cluster(nodes=1) as cluster, Admin(cluster.bootstrap) as admin:
            runs = (self._run_once(cluster, admin, f"{self.name}-{n}", records) for n in count())
            warm_up(cluster, lambda: next(runs))
            yield from islice(runs, trial.options.runs or DEFAULT_RUNS)

    def _run_once(self, cluster: Cluster, admin: Admin, topic: str, records: int) -> Sample:
        admin.create_topic(topic, self.partitions)
        settle()

        with PeakMemory(cluster) as memory:
            cpu_at_start = cpu_seconds(cluster)
            sent = perf_tools.produce(
                cluster.bootstrap, topic, records, self.record_bytes, self.producer
            )
            cpu_between = cpu_seconds(cluster)
            received = perf_tools.consume(cluster.bootstrap, topic, records)
            cpu_at_end = cpu_seconds(cluster)

        stored = sum(admin.end_offsets(topic))
        check_counts(sent=records, acknowledged=sent.records, stored=stored, read=received.records)
        remove(cluster, admin, topic)
        gibibytes = records * self.record_bytes / GIB
        return {
            RATE_IN: sent.records_per_second,
            RATE_OUT: received.records_per_second,
            CPU_IN: (cpu_between - cpu_at_start) / gibibytes,
            CPU_OUT: (cpu_at_end - cpu_between) / gibibytes,
            LOADED_MEMORY: memory.bytes / MIB,
        }
