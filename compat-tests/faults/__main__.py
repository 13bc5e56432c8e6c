"""One run: the faults of a seed, and then the verdict on its history."""

import argparse
import faulthandler
import os
import secrets
import shutil
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from tempfile import mkdtemp

from support import health
from support.admin import Admin
from support.brokers import RACK_AWARE_READS, Klamm, Settings, broker_under_test
from support.cluster import Cluster, Host
from support.paths import INSTALLED
from support.waiting import PATIENCE_SECONDS

from . import applications, checker, network, pipeline_checker, undo
from .checker import Anomaly
from .chores import Operator
from .groups import GROUP_SETTINGS
from .history import Commit, History, PipelineHistory
from .inflict import circle, inflicting
from .pipelines import Pipelines
from .plan import CHORES_OF_KAFKA, NODES, Episode, chores, mishaps, plan
from .security import SecureCluster
from .tally import Tally
from .traffic import TOPIC, Traffic
from .undo import Undo

_BROKER_SETTINGS: Settings = {
    # Klamm's defaults, which make Kafka as quick.
    "broker.session.timeout.ms": 2000,
    "broker.heartbeat.interval.ms": 250,
    # Short enough for a leader to drop a follower within a fault.
    "replica.lag.time.max.ms": 1500,
    # The chore that kills a broker for good turns the balancer on.
    "balancer.enable": "false",
    "balancer.interval.ms": 200,
    "balancer.dead.broker.timeout.ms": 500,
    # A producer would otherwise put its records in a new topic while its own is deleted.
    "auto.create.topics.enable": "false",
    **RACK_AWARE_READS,
    **GROUP_SETTINGS,
}
# Small segments, so that faults also meet rolls and recovery has several to go through.
_TOPIC_SETTINGS: Settings = {"min.insync.replicas": 2, "segment.bytes": 1 << 20}
_EXAMPLES = 5
_STUCK_SECONDS = 4 * PATIENCE_SECONDS


def say(text: str) -> None:
    print(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3], text, flush=True)


def play(episode: Episode, first_number: int, cluster: Cluster, traffic: Traffic) -> None:
    nodes = circle(cluster, health.active_controller(cluster))
    with ExitStack() as faults:
        for number, fault in enumerate(episode, first_number):
            victim = nodes[fault.victim]
            role = " (controller)" if fault.victim == 0 else ""
            length = "until others take over" if fault.seconds is None else f"{fault.seconds} s"
            say(f"fault {number}, node {victim.id}{role}: {fault.kind.value}; {length}")
            faults.enter_context(inflicting(fault.kind, victim, cluster))
            if fault.seconds is None:
                traffic.wait_for_takeover()
            else:
                time.sleep(fault.seconds)
        say("  repair")


def fail_if_stuck() -> None:
    """Ends the run with every thread's stack, unless this is called again in time.

    A deadlocked librdkafka client can hold the interpreter's lock, which stops every other timeout.
    """
    faulthandler.dump_traceback_later(_STUCK_SECONDS, file=sys.stdout, exit=True)


def recover(cluster: Cluster, traffic: Traffic, pipelines: Pipelines) -> None:
    fail_if_stuck()
    cluster.start()
    marks = pipelines.marks()
    # Progress comes first, so that a cluster that has yet to notice a fault isn't taken for whole.
    traffic.wait_for_progress()
    pipelines.wait_for_progress(marks)
    health.wait_until_whole(cluster)
    health.restore_preferred_leaders(cluster)


def create_topics(cluster: Cluster) -> None:
    with Admin(cluster.bootstrap, cluster.access) as admin:
        admin.create_placed_topic(TOPIC, health.rotations(cluster) * 2, _TOPIC_SETTINGS)
        for topic in (applications.INPUT_TOPIC, applications.OUTPUT_TOPIC, *undo.TOPICS):
            admin.create_placed_topic(topic, health.rotations(cluster), _TOPIC_SETTINGS)


def run(seed: int, faults: int, cluster: Cluster, spare: Host, tally: Tally) -> list[Anomaly]:
    is_klamm = isinstance(broker_under_test(), Klamm)
    cluster.start()
    create_topics(cluster)
    with Pipelines(cluster) as pipelines:
        with (
            Traffic.of_every_client(cluster, TOPIC, 2 * NODES) as traffic,
            Undo(cluster) as undoing,
        ):
            operator = Operator(cluster, spare, undoing, Random(f"operator {seed}"))
            recover(cluster, traffic, pipelines)
            played = 0
            script = zip(plan(seed, faults), mishaps(seed), chores(seed), strict=False)
            for episode, mishap, chore in script:
                if mishap:
                    say(f"pipeline {mishap.victim.value}: {mishap.blow.value}")
                    pipelines.strike(mishap)
                    tally.count(mishap.blow)
                play(episode, played + 1, cluster, traffic)
                recover(cluster, traffic, pipelines)
                played += len(episode)
                for fault in episode:
                    tally.count(fault.kind)
                if chore and (is_klamm or chore in CHORES_OF_KAFKA):
                    say(f"chore, with kill -9 of the controller: {chore.value}")
                    tally.count(chore, took_effect=operator.do(chore))
                    recover(cluster, traffic, pipelines)
        fail_if_stuck()
        of_pipelines = pipelines.finish()
    fail_if_stuck()
    history, of_undo = traffic.history(), undoing.anomalies()
    faulthandler.cancel_dump_traceback_later()
    return judge(history, of_pipelines) + of_undo


def judge(history: History, of_pipelines: PipelineHistory) -> list[Anomaly]:
    commits = sum(isinstance(e, Commit) and e.acknowledged for e in history.group_events)
    reads = sum(len(reading.entries) for reading in history.readings)
    say(f"checking {len(history.log):,} records, {reads:,} reads and {commits:,} commits")
    members = {reading.consumer for reading in history.readings if reading.group}
    say(f"{len(members):,} members of groups took part")
    outcomes = Counter(each.outcome.name.lower() for each in of_pipelines.transactions)
    say(f"checking {len(of_pipelines.inputs):,} inputs, and transactions: {dict(outcomes)}")
    say(f"{len(of_pipelines.failures):,} applications ended by themselves")
    return checker.check(history) + pipeline_checker.check(of_pipelines)


def show(anomalies: list[Anomaly]) -> None:
    for kind in checker.Kind:
        if details := [anomaly.detail for anomaly in anomalies if anomaly.kind is kind]:
            print(f"{len(details):,} {kind.value}:", *details[:_EXAMPLES], sep="\n  ")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/run faults",
        description="Breaks a cluster of three under stock clients, and checks what they saw.",
    )
    add = parser.add_argument
    add("--faults", type=int, default=200, help="how many (default: %(default)s)")
    add("--seed", type=int, default=secrets.randbits(32), help="of the faults (default: random)")
    add("--directory", type=Path, default=INSTALLED, help="for data (default: target/compat)")
    add("--secure", action="store_true", help="with TLS and SCRAM on every listener, and ACLs")
    args = parser.parse_args()
    if args.secure and not isinstance(broker_under_test(), Klamm):
        parser.error("--secure is only for Klamm, whose settings can name the first SCRAM users")
    if args.faults < 1:
        parser.error("--faults must be positive")
    if not args.directory.is_dir():
        parser.error(f"{args.directory} is not a directory")
    return args


def main() -> int:
    args = parse_arguments()
    network.enter_namespaces()
    directory = Path(mkdtemp(prefix="faults-", dir=args.directory.resolve()))
    again = f"tests/run faults --seed {args.seed} --faults {args.faults}"
    again += " --secure" if args.secure else ""
    say(f"{again}, in {directory}")
    # librdkafka reports every lost connection there.
    with (directory / "librdkafka.log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    faulthandler.enable(sys.stdout)
    try:
        *hosts, spare = network.make_hosts(NODES + 1)
        kind, tally = SecureCluster if args.secure else Cluster, Tally()
        cluster = kind(broker_under_test(), directory, hosts=hosts, settings=_BROKER_SETTINGS)
        with cluster:
            anomalies = run(args.seed, args.faults, cluster, spare, tally)
        print(tally)
        show(anomalies)
        if futile := tally.futile():
            print("These never took effect:", *(each.value for each in futile), sep="\n  ")
        passed = not anomalies and not futile
        if isinstance(cluster, SecureCluster) and (denials := cluster.denials()):
            print(f"{len(denials):,} denials:", *denials[:_EXAMPLES], sep="\n  ")
            passed = False
    except Exception:
        traceback.print_exc(file=sys.stdout)
        passed = False
    if not passed:
        say(f"FAILED. Logs and data are in {directory}. The same faults again: {again}")
        return 1
    shutil.rmtree(directory)
    say(f"no anomaly in {args.faults} faults")
    return 0


if __name__ == "__main__":
    sys.exit(main())
