"""The workloads, and the command line."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from support.brokers import Broker, Kafka, Klamm
from support.paths import INSTALLED, TARGET

from . import report
from .startup import Startup
from .throughput import Throughput
from .workload import Sample, Trial, Workload

WORKLOADS: list[Workload] = [
    Startup(),
    Throughput(
        "200b",
        record_bytes=200,
        records=5_000_000,
        partitions=6,
        # The Java producer's defaults, spelled out for the report.
        producer={"acks": "all", "batch.size": 16_384, "linger.ms": 5},
    ),
    Throughput(
        "200b-batched",
        record_bytes=200,
        records=5_000_000,
        partitions=6,
        producer={"acks": "all", "batch.size": 262_144, "linger.ms": 10},
    ),
]


def release_klamm() -> Klamm:
    if not os.environ.get("KLAMM_BIN"):
        subprocess.run(["cargo", "build", "--locked", "--release"], cwd=TARGET.parent, check=True)
    return Klamm.built_with("release")


BROKERS: dict[str, Callable[[], Broker]] = {"klamm": release_klamm, "kafka": Kafka}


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
    names = [workload.name for workload in WORKLOADS]
    add("--workload", action="append", choices=names, help="only this one; may be repeated")
    add("--broker", choices=BROKERS, help="only this one")
    add("--runs", type=positive, default=5, help="measured runs (default: %(default)s)")
    add("--records", type=positive, help="records in a run (default: the workload's)")
    add("--directory", type=Path, default=INSTALLED, help="for data (default: target/compat)")
    args = parser.parse_args()
    if not args.directory.is_dir():
        parser.error(f"{args.directory} is not a directory")
    return args


def measure(workload: Workload, trial: Trial) -> list[Sample]:
    samples = []
    for sample in workload.run(trial):
        print(f"{workload.name}, {trial.broker.name}: {report.progress(sample)}", file=sys.stderr)
        samples.append(sample)
    return samples


def main() -> None:
    args = parse_arguments()
    brokers = [prepare() for name, prepare in BROKERS.items() if args.broker in (None, name)]
    trials = [Trial(each, args.runs, args.records, args.directory.resolve()) for each in brokers]
    sections = [report.preamble(args.runs)]
    try:
        for workload in WORKLOADS:
            if args.workload is None or workload.name in args.workload:
                samples = {trial.broker.name: measure(workload, trial) for trial in trials}
                sections += [f"### {workload.name}", workload.describe(args.records)]
                sections.append(report.table(samples))
    finally:
        # A failure late in a long benchmark keeps what was measured before it.
        print(*sections, sep="\n\n")


if __name__ == "__main__":
    main()
