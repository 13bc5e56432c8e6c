"""kafka-producer-perf-test and kafka-consumer-perf-test.

Each call starts a JVM, so that neither broker meets a warmer client than the other. The rates are
the tools' own, and leave out the start of that JVM.
"""

import re
from dataclasses import dataclass

from support.brokers import Settings
from support.paths import KAFKA_LAUNCHER
from support.process import Output, ProcessError, run


@dataclass(frozen=True)
class Transfer:
    records: int
    records_per_second: float


def produce(bootstrap: str, topic: str, records: int, size: int, settings: Settings) -> Transfer:
    options = [f"--num-records={records}", f"--record-size={size}", "--throughput=-1"]
    options += ["--command-property", *(f"{key}={value}" for key, value in settings.items())]
    output = _run("producer-perf-test", bootstrap, topic, options)
    # Only the closing line has percentiles.
    total = re.search(r"^(\d+) records sent, ([\d.]+) records/sec.* 99th", output.stdout, re.M)
    if total is None:
        raise ProcessError(f"the producer printed no total:\n{output.stdout}\n{output.stderr}")
    return Transfer(int(total[1]), float(total[2]))


def consume(bootstrap: str, topic: str, records: int) -> Transfer:
    options = [f"--num-records={records}", f"--group={topic}", "--timeout=60000"]
    output = _run("consumer-perf-test", bootstrap, topic, options)
    heading, *_, row = (line.split(", ") for line in output.stdout.splitlines())
    total = dict(zip(heading, row, strict=True))
    # The fetch rate leaves out the time that joining the group took.
    return Transfer(int(total["data.consumed.in.nMsg"]), float(total["fetch.nMsg.sec"]))


def _run(tool: str, bootstrap: str, topic: str, options: list[str]) -> Output:
    command = [tool, f"--bootstrap-server={bootstrap}", f"--topic={topic}", *options]
    return run([KAFKA_LAUNCHER, *command], timeout=None)
