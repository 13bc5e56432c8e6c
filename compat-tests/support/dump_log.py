"""kafka-dump-log, and its output as data."""

import re
from pathlib import Path

from .process import ProcessError
from .tools import TOOLS

Fields = dict[str, str]

# What the tool says of every segment that starts above offset 0, Kafka's own included.
_FALSE_ALARM = re.compile(r"Non-consecutive offsets in .*\n  -1 is followed by \d+\n")
_GAPS = re.compile(r"Non-consecutive offsets in .*\n(  -?\d+ is followed by \d+\n)+")


def dump(file: Path, *options: str, gaps: bool = False) -> list[str]:
    """The lines printed for a file. The tool reports damage in words, and still ends with 0."""
    output = TOOLS.run("dump-log", "--files", file, *options)
    harmless = _GAPS if gaps else _FALSE_ALARM
    if harmless.sub("", output.stderr) or "invalid bytes" in output.stdout:
        raise ProcessError(
            f"kafka-dump-log objects to {file}:\n{output.stderr}\n{output.stdout[-500:]}"
        )
    return output.stdout.splitlines()


def entries(lines: list[str], first_field: str) -> list[Fields]:
    """The `name: value` pairs of each line that starts with `first_field`."""
    return [
        dict(re.findall(r"(\w+): (\S+)", line))
        for line in lines
        if line.startswith(f"{first_field}: ")
    ]


def batches(segment: Path) -> list[Fields]:
    return entries(dump(segment), "baseOffset")
