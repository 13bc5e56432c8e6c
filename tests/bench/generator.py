"""The light load generator, which is in tests/load."""

import json
import math
import os
import subprocess
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from support.paths import CHECKOUT, TARGET
from support.process import run

Report = dict[str, float]


@dataclass(frozen=True)
class Target:
    broker: str
    topic: str
    # For TLS.
    authority: Path | None = None


@dataclass(frozen=True)
class Shape:
    """What producers send, and how."""

    record_bytes: int = 1024
    # A batch has one record at least.
    batch_bytes: int = 64 << 10
    request_batches: int = 10_000
    codec: str = "none"
    producers: int = 4
    # These two are for each producer and broker.
    connections: int = 1
    in_flight: int = 5

    @property
    def batch_records(self) -> int:
        return max(1, self.batch_bytes // self.record_bytes)


@cache
def build() -> Path:
    """With the broker, since each alone would compile what they share with other features."""
    packages = ["--package=klamm", "--package=klamm-load"]
    subprocess.run(["cargo", "build", "--locked", "--release", *packages], cwd=CHECKOUT, check=True)
    return TARGET / "release" / "klamm-load"


def _run(command: str, **options: object) -> Report:
    binary = os.environ.get("KLAMM_LOAD_BIN") or build()
    given = {name.replace("_", "-"): value for name, value in options.items() if value is not None}
    flags = [f"--{name}={value}" for name, value in given.items()]
    report: Report = json.loads(run([binary, command, *flags], timeout=None).stdout)
    return report


def produce(target: Target, shape: Shape, *, records: int, seconds: float) -> Report:
    options = vars(shape) | {"batch_bytes": None, "batch_records": shape.batch_records}
    return _run("produce", **vars(target), **options, records=records, seconds=seconds)


def consume(target: Target, consumers: int = 1, *, bytes_per_second: int | None = None) -> Report:
    return _run("consume", **vars(target), consumers=consumers, rate=bytes_per_second)


def seek(target: Target, *, end: int, requests: int, seed: int) -> Report:
    return _run("seek", **vars(target), end=end, requests=requests, seed=seed)


def paced(target: Target, *, record_bytes: int, rate: int, seconds: int) -> Report:
    return _run("paced", **vars(target), record_bytes=record_bytes, rate=rate, seconds=seconds)


def floor(directory: Path, *, frame_bytes: int, frames: int, files: int, batches: int) -> Report:
    """Each frame is appended in `batches` parts, to one file after the other.

    The least of several tries counts, since a hypervisor's page faults can triple one.
    """
    sizes = {"frame_bytes": frame_bytes, "batch_bytes": math.ceil(frame_bytes / batches)}
    measure = partial(_run, "floor", file=directory / "floor", **sizes, frames=frames, files=files)
    tries = [measure(preallocate=choice) for choice in ("true", "false", "true")]
    return {way: min(cost[way] for cost in tries) for way in tries[0]}


def touch(target: Target, partitions: int) -> None:
    """Writes one record to each partition of a topic that one broker leads."""
    shape = Shape(record_bytes=100, batch_bytes=0, request_batches=1000, producers=1)
    produce(target, shape, records=partitions, seconds=3600)
