"""The workloads, and the command line."""

import argparse
import os
import resource
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from support.brokers import Broker, Kafka, Klamm
from support.paths import INSTALLED

from . import flood, generator, plot, report, results
from .failover import FAULTS, Failover
from .groups import Groups
from .latency import Latency
from .planning import Planning
from .restart import Restart
from .scale import Connections, Partitions, Stored, WideFailover
from .startup import Startup
from .steady import Steady
from .throughput import Throughput
from .transactions import Transactions
from .workload import Options, Sample, Trial, Workload

_RESULTS = "benchmark.json"
_JAVA = Throughput(
    "java",
    record_bytes=200,
    records=5_000_000,
    partitions=6,
    # The Java producer's defaults, spelled out for the report.
    producer={"acks": "all", "batch.size": 16_384, "linger.ms": 5},
)
_JAVA_BATCHED = replace(
    _JAVA, name="java-batched", producer={"acks": "all", "batch.size": 262_144, "linger.ms": 10}
)
# The workloads of a series share Kafka's running cluster.
SERIES: list[list[Workload]] = [
    [Startup(), flood.TLS],
    [*flood.ON_ONE_NODE, _JAVA, _JAVA_BATCHED, flood.WIDE],
    [*flood.ON_THREE_NODES, Latency()],
    [Restart(), Partitions(), Connections(), Stored(), Failover(), WideFailover()],
    [Groups(), Transactions(), Planning(), Steady()],
]


def recommended_kafka() -> Kafka:
    """The heap of its start script, in the regions that its manual advises."""
    heap = "-Xms1G -Xmx1G -XX:G1HeapRegionSize=16M"
    # A compiler thread that ended would take its CPU time out of the warm-up's count.
    return Kafka({"KAFKA_HEAP_OPTS": heap, "KAFKA_OPTS": "-XX:-UseDynamicNumberOfCompilerThreads"})


def release_klamm() -> Klamm:
    if not os.environ.get("KLAMM_BIN"):
        generator.build()
    return Klamm.built_with("release")


BROKERS: dict[str, Callable[[], Broker]] = {"klamm": release_klamm, "kafka": recommended_kafka}


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{number} is not positive")
    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/run bench",
        description="Measures Klamm and Apache Kafka in turn, and prints the results as Markdown.",
    )
    add = parser.add_argument
    names = [workload.name for series in SERIES for workload in series]
    add("--workload", action="append", choices=names, help="only this one; may be repeated")
    add("--broker", choices=BROKERS, help="only this one")
    add("--runs", type=positive, help="measured runs, or faults of a kind (default: 5, or 10)")
    add("--records", type=positive, help="records in a run (default: the workload's)")
    add("--fault", action="append", choices=FAULTS, help="in failover, only this; may be repeated")
    add("--minutes", type=positive, default=10, help="of the steady load (default: %(default)s)")
    add("--stored", type=positive, default=10_240, help="MiB at most (default: %(default)s)")
    add("--members", type=positive, default=1000, help="in groups (default: %(default)s)")
    add("--directory", type=Path, default=INSTALLED, help="for data (default: target/compat)")
    add("--plot", type=Path, help="an SVG to draw, of the latest results in that directory")
    args = parser.parse_args()
    if not args.directory.is_dir():
        parser.error(f"{args.directory} is not a directory")
    return args


def measure(workload: Workload, trials: list[Trial], sections: list[str]) -> None:
    """Adds the workload's section, with as much as was measured if it fails."""
    samples: dict[str, list[Sample]] = {}
    try:
        for trial in trials:
            broker = trial.broker.name
            for sample in workload.run(trial):
                print(f"{workload.name}, {broker}: {report.progress(sample)}", file=sys.stderr)
                samples.setdefault(broker, []).append(sample)
        results.add(trials[0].options.directory / _RESULTS, workload.name, samples)
    except BaseException:
        sections.append(f"**{workload.name} failed, and its figures are incomplete.**")
        raise
    finally:
        if samples:
            description = workload.describe(trials[0].options)
            sections += [f"### {workload.name}", description, report.table(samples)]


def main() -> None:
    args = parse_arguments()
    # For 10,000 connections.
    files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    options = Options(
        args.runs,
        args.records,
        args.minutes,
        args.stored,
        args.members,
        args.fault,
        args.directory.resolve(),
    )
    brokers = [prepare() for name, prepare in BROKERS.items() if args.broker in (None, name)]
    sections = [report.preamble()]
    try:
        for series in SERIES:
            with ExitStack() as keeper:
                trials = [Trial(broker, options, keeper) for broker in brokers]
                for workload in series:
                    if args.workload is None or workload.name in args.workload:
                        measure(workload, trials, sections)
    finally:
        print(*sections, sep="\n\n")
    if args.plot:
        args.plot.write_text(plot.draw(results.load(options.directory / _RESULTS)))


if __name__ == "__main__":
    main()
