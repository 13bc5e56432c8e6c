"""The pause that a producer sees when a leader dies, freezes or is restarted."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile

from support import health
from support.admin import Admin
from support.brokers import Settings
from support.cluster import THREE_ON_LOOPBACK, Cluster, Node
from support.java_producer import JavaProducer, Send
from support.waiting import wait_until

from .workload import Metric, Options, Sample, Trial


class Blow(Enum):
    KILL = auto()
    FREEZE = auto()
    RESTART = auto()


@dataclass(frozen=True)
class Fault:
    label: str
    blow: Blow
    at_controller: bool = False


FAULTS = {
    "kill": Fault("kill -9 of a leader", Blow.KILL),
    "kill-controller": Fault("kill -9 of a leader that is the controller", Blow.KILL, True),
    "freeze": Fault("SIGSTOP of a leader", Blow.FREEZE),
    "freeze-controller": Fault("SIGSTOP of a leader that is the controller", Blow.FREEZE, True),
    "restart": Fault("Rolling restart", Blow.RESTART),
}

_TOPIC = "failover"
_RATE = 200
_FAULTS_OF_A_KIND = 10
_TUNED: Settings = {"request.timeout.ms": 1000, "retry.backoff.max.ms": 100}
# A default producer waits 30 s for a frozen leader, whatever the cluster does meanwhile. So only
# this many freezes of each kind last long enough to measure it.
_LONG_FREEZES = 1
# A signal or an election takes a moment to be felt, and a send in between proves no recovery.
_ONSET_SECONDS = 0.3
_WARM_UP_SECONDS = 5


class Failover:
    name = "failover"

    def describe(self, options: Options) -> str:
        tuned = " and ".join(f"`{key}={value}`" for key, value in _TUNED.items())
        return (
            f"{options.runs or _FAULTS_OF_A_KIND} faults of each kind on three nodes, with three"
            f" replicas and `min.insync.replicas=2`. Two Java producers with `acks=all` each send"
            f" {_RATE} records/s to a partition of every node; the tuned one has {tuned}. The pause"
            " is the longest time from a send to its outcome, in the victim's partition. In the"
            " rolling restart a fault is one node's SIGTERM, start and return to leadership, and"
            " all partitions count. The default producer's pause after SIGSTOP is from"
            f" {_LONG_FREEZES} fault of each kind."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        with trial.new_cluster(hosts=THREE_ON_LOOPBACK) as cluster, ExitStack() as producers:
            cluster.start()
            with Admin(cluster.bootstrap) as admin:
                replicas = health.rotations(cluster)
                admin.create_placed_topic(_TOPIC, replicas, {"min.insync.replicas": 2})
            tuned, default = (
                producers.enter_context(
                    JavaProducer(name, cluster.bootstrap, _TOPIC, _RATE, own, cluster.directory)
                )
                for name, own in [("tuned", _TUNED), ("default", {})]
            )
            bench = _Bench(cluster, tuned, default)
            bench.warm_up()
            for name in trial.options.faults or FAULTS:
                for turn in range(trial.options.runs or _FAULTS_OF_A_KIND):
                    yield bench.measure(FAULTS[name], turn)


class _Bench:
    """Between faults the cluster is whole, and partition N is led by `cluster.nodes[N]`."""

    def __init__(self, cluster: Cluster, tuned: JavaProducer, default: JavaProducer) -> None:
        self._cluster = cluster
        self._tuned = tuned
        self._producers = [tuned, default]
        self._partitions = range(len(cluster.nodes))

    def warm_up(self) -> None:
        self._repair()
        self._wait_for_sends_after(time.time() + _WARM_UP_SECONDS, self._producers)

    def measure(self, fault: Fault, turn: int) -> Sample:
        victim = self._choose_victim(fault, turn)
        brief = fault.blow is Blow.FREEZE and turn >= _LONG_FREEZES
        watched = [self._tuned] if brief else self._producers
        partitions: Collection[int] = [self._cluster.nodes.index(victim)]

        began = time.time()
        match fault.blow:
            case Blow.KILL:
                victim.kill()
                ended = self._wait_for_recovery(watched)
                self._repair()
            case Blow.FREEZE:
                with victim.frozen():
                    ended = self._wait_for_recovery(watched)
                self._repair()
            case Blow.RESTART:
                victim.stop()
                self._wait_for_sends_after(time.time(), watched)
                self._repair()
                ended = time.time()
                partitions = self._partitions

        sample: dict[Metric, float] = {}
        for producer in watched:
            sample[Metric(f"{fault.label}: pause of the {producer.name} producer, s", 3)] = max(
                send.ended_at - send.sent_at
                for send in _ended_since(began, producer)
                if send.partition in partitions and send.sent_at <= ended
            )
        sample[Metric(f"{fault.label}: failed sends, in all", summed=True)] = sum(
            send.error is not None
            for producer in self._producers
            for send in _ended_since(began, producer)
        )
        return sample

    def _choose_victim(self, fault: Fault, turn: int) -> Node:
        candidates = self._cluster.nodes
        if fault.blow is not Blow.RESTART:
            controller = health.active_controller(self._cluster)
            candidates = [n for n in candidates if (n is controller) == fault.at_controller]
        return candidates[turn % len(candidates)]

    def _repair(self) -> None:
        self._cluster.start()
        health.wait_until_whole(self._cluster)
        health.restore_preferred_leaders(self._cluster)
        self._wait_for_recovery(self._producers)

    def _wait_for_recovery(self, producers: Sequence[JavaProducer]) -> float:
        """Returns a time before which every send has its outcome."""
        self._wait_for_sends_after(time.time() + _ONSET_SECONDS, producers)
        settled = time.time()
        self._wait_for_sends_after(settled, producers)
        return settled

    def _wait_for_sends_after(self, moment: float, producers: Sequence[JavaProducer]) -> None:
        """Until each partition has acknowledged a later send, and so has settled all before it."""

        def served(producer: JavaProducer) -> bool:
            later = (send for send in _ended_since(moment, producer) if send.sent_at > moment)
            return {send.partition for send in later if not send.error} == set(self._partitions)

        wait_until("the producers go on", lambda: all(map(served, producers)), interval=0.1)


def _ended_since(moment: float, producer: JavaProducer) -> Iterator[Send]:
    return takewhile(lambda send: send.ended_at >= moment, reversed(producer.sends()))
