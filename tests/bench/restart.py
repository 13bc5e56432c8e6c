"""How soon a broker with data serves it again, after a clean stop and after kill -9."""

import os
import time
from collections.abc import Iterator, Mapping

from confluent_kafka import Producer

from support import probes
from support.admin import Admin
from support.cluster import Cluster
from support.waiting import PATIENCE_SECONDS, wait_until

from .machine import settle
from .topics import MissingRecordsError
from .workload import DEFAULT_RUNS, MIB, Metric, Options, Sample, Trial

_PARTITIONS = 6
# One to a batch, which is then as large as a full one of the Java producer.
_RECORD_BYTES = 16 * 1024
# No checkpoint by the clock, so that the workload alone decides what is unflushed.
_SETTINGS = {"log.flush.offset.checkpoint.interval.ms": 2**31 - 1}

_STORED = "stored"
_UNFLUSHED = "unflushed"


def _stored_sizes(options: Options) -> list[int]:
    return [options.stored_mib // 10, options.stored_mib]


def _unflushed_sizes(options: Options) -> list[int]:
    return [0, options.stored_mib // 40, options.stored_mib // 10]


class Restart:
    name = "restart"

    def describe(self, options: Options) -> str:
        return (
            "One node, from the start of its process until every partition answers with its right"
            f" end offset. The stored and the unflushed data each have {_PARTITIONS} partitions,"
            f" in batches of {_RECORD_BYTES // 1024} KiB. The page cache is left as it is."
            f" {options.runs or DEFAULT_RUNS} runs of each kill, and a clean stop before each."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        with trial.new_cluster(_SETTINGS) as cluster:
            cluster.start()
            with Admin(cluster.bootstrap) as admin:
                admin.create_topic(_STORED, _PARTITIONS)
            held = 0
            for stored in _stored_sizes(trial.options):
                _write(cluster, _STORED, stored - held)
                held = stored
                for unflushed in _unflushed_sizes(trial.options):
                    for _ in range(trial.options.runs or DEFAULT_RUNS):
                        yield _run_once(cluster, stored, unflushed)


def _run_once(cluster: Cluster, stored: int, unflushed: int) -> Sample:
    [node] = cluster.nodes
    ends = {_STORED: _write(cluster, _STORED, 0)}
    node.stop()
    after_stop = _time_start(cluster, ends)

    # The clean stop has flushed everything. Now the large logs get one more batch each, so that
    # they too need recovery, and the bulk goes to a topic that can be deleted afterwards.
    with Admin(cluster.bootstrap) as admin:
        admin.create_topic(_UNFLUSHED, _PARTITIONS)
    ends = {
        _STORED: _write(cluster, _STORED, 0),
        _UNFLUSHED: _write(cluster, _UNFLUSHED, unflushed),
    }
    node.kill()
    after_kill = _time_start(cluster, ends)

    with Admin(cluster.bootstrap) as admin:
        admin.delete_topic(_UNFLUSHED)
    patterns = [f"{_UNFLUSHED}-*", "trash/*"]
    wait_until("its files are gone", lambda: not any(any(node.data.glob(p)) for p in patterns))
    settle()
    killed = f"After kill -9, {stored:,} MiB stored and {unflushed:,} MiB unflushed, s"
    return {
        Metric(f"After a clean stop, {stored:,} MiB stored, s", decimals=3): after_stop,
        Metric(killed, decimals=3): after_kill,
    }


def _write(cluster: Cluster, topic: str, mebibytes: int) -> list[int]:
    """Spreads that much over the partitions, at least a batch each. Returns their end offsets."""
    rounds = max(1, mebibytes * MIB // (_RECORD_BYTES * _PARTITIONS))
    value = os.urandom(_RECORD_BYTES)
    with Admin(cluster.bootstrap) as admin:
        expected = [end + rounds for end in admin.end_offsets(topic)]
        producer = Producer({"bootstrap.servers": cluster.bootstrap, "batch.num.messages": 1})
        for _ in range(rounds):
            for partition in range(_PARTITIONS):
                producer.produce(topic, value, partition=partition)
            while len(producer) > 1000:
                producer.poll(0.01)
        producer.flush(PATIENCE_SECONDS)
        if (ends := admin.end_offsets(topic)) != expected:
            raise MissingRecordsError(f"{topic} ends at {ends}, and not at {expected}")
    return ends


def _time_start(cluster: Cluster, ends: Mapping[str, list[int]]) -> float:
    [node] = cluster.nodes
    started = time.perf_counter()
    node.spawn()
    node.server.wait_until(
        f"the partitions end at {ends}",
        lambda: all(probes.end_offsets(node, topic, _PARTITIONS) == ends[topic] for topic in ends),
        interval=0.002,
    )
    return time.perf_counter() - started
