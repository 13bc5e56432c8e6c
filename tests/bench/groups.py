"""How soon a group reads, how soon a large one settles, and how fast offsets are committed."""

from collections.abc import Iterator

from support import probes
from support.admin import Admin
from support.brokers import Kafka, Settings
from support.clients import ConfluentKafka, FranzGo
from support.cluster import Cluster
from support.paths import JAVA_DRIVERS, KAFKA_LAUNCHER
from support.process import run
from support.records import numbered
from support.waiting import wait_until

from .workload import DEFAULT_RUNS, Metric, Options, Sample, Trial

_PROTOCOLS = {"consumer": "new protocol", "classic": "classic protocol"}
_PARTITIONS_PER_MEMBER = 5
_COMMITTERS = {1: "one connection", 100: "100 connections"}
_COMMIT_SECONDS = 3
_WARM_UP_CONSUMERS = 3
# The tests shorten this one for Kafka.
_KAFKA_DEFAULTS: Settings = {"group.initial.rebalance.delay.ms": 3000}


class Groups:
    name = "groups"

    def describe(self, options: Options) -> str:
        return (
            f"{options.runs or DEFAULT_RUNS} runs on one node with default settings. The first"
            f" record is a warm Java consumer's. The large group has {options.members:,} light"
            f" members over {options.members * _PARTITIONS_PER_MEMBER:,} partitions."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        runs = trial.options.runs or DEFAULT_RUNS
        with trial.new_cluster(
            _KAFKA_DEFAULTS if isinstance(trial.broker, Kafka) else {}
        ) as cluster:
            cluster.start()
            [node] = cluster.nodes
            wait_until("there is a coordinator", lambda: probes.coordinator(node, "any"))
            with Admin(cluster.bootstrap) as admin:
                admin.create_topic("small")
                ConfluentKafka(cluster.bootstrap).produce("small", numbered("first", 1))
                yield from _first_records(cluster, "small", runs)
                yield from _commits(cluster, "small", runs)
                admin.create_topic("large", trial.options.members * _PARTITIONS_PER_MEMBER)
            yield from _settling(cluster, "large", trial.options.members, runs)
            # A clean stop would flush thousands of partitions.
            node.kill()


def _first_records(cluster: Cluster, topic: str, runs: int) -> Iterator[Sample]:
    for protocol, label in _PROTOCOLS.items():
        metric = Metric(f"New group to first record, {label}, s", decimals=3)
        arguments = [cluster.bootstrap, topic, protocol, str(_WARM_UP_CONSUMERS + runs)]
        timed = run(
            [KAFKA_LAUNCHER, "run-class", JAVA_DRIVERS / "FirstRecord.java", *arguments],
            timeout=None,
        )
        for seconds in timed.stdout.split()[_WARM_UP_CONSUMERS:]:
            yield {metric: float(seconds)}


def _commits(cluster: Cluster, topic: str, runs: int) -> Iterator[Sample]:
    def rate(connections: int, seconds: int) -> float:
        driver = FranzGo(cluster.bootstrap)
        return float(
            driver.call(
                "commit", topic=topic, group="committer", count=connections, seconds=seconds
            )
        )

    # Lets Kafka's JVM compile its hot paths.
    rate(max(_COMMITTERS), 5 * _COMMIT_SECONDS)
    for _ in range(runs):
        yield {
            Metric(f"Commits/s, {label}"): rate(connections, _COMMIT_SECONDS)
            for connections, label in _COMMITTERS.items()
        }


def _settling(cluster: Cluster, topic: str, members: int, runs: int) -> Iterator[Sample]:
    def seconds(protocol: str, turn: str) -> float:
        driver, group = FranzGo(cluster.bootstrap), f"{protocol}-{turn}"
        return float(
            driver.call("settle", topic=topic, group=group, count=members, protocol=protocol)
        )

    for protocol, label in _PROTOCOLS.items():
        metric = Metric(f"Large group settles, {label}, s", decimals=2)
        seconds(protocol, "warm-up")
        for turn in range(runs):
            yield {metric: seconds(protocol, str(turn))}
