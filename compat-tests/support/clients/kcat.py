"""kcat, on the system's librdkafka."""

import json
from collections.abc import Sequence
from itertools import groupby

from ..process import run
from ..records import Record, Stored
from .base import DEFAULTS, Client, Sending

_TIMESTAMP_TYPES = {"create": "CreateTime", "logappend": "LogAppendTime"}


class Kcat(Client):
    name = "kcat"
    sets_timestamps = False

    def produce(self, topic: str, records: Sequence[Record], sending: Sending = DEFAULTS) -> None:
        command = ["kcat", "-P", "-b", self.bootstrap, "-t", topic, "-K", "\t"]
        if sending.acks is not None:
            command += ["-X", f"acks={sending.acks}"]
        if sending.codec is not None:
            command += ["-z", sending.codec]
        # Headers, and whether an empty value means null, hold for a whole run of kcat.
        for (headers, null), alike in groupby(records, lambda r: (r.headers, r.value is None)):
            flags = [f"-H{key}={value}" for key, value in headers] + (["-Z"] if null else [])
            run(command + flags, stdin="".join(map(_line, alike)))

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        command = ["kcat", "-b", self.bootstrap, "-G", group, "-J", "-c", str(count)]
        output = run([*command, "-X", "auto.offset.reset=earliest", topic])
        return [_parse(line) for line in output.stdout.splitlines()]


def _line(record: Record) -> str:
    key = "" if record.key is None else f"{record.key}\t"
    return f"{key}{record.value or ''}\n"


def _parse(line: str) -> Stored:
    message = json.loads(line)
    flat = message.get("headers", [])
    return Stored(
        partition=message["partition"],
        offset=message["offset"],
        timestamp=message["ts"],
        timestamp_type=_TIMESTAMP_TYPES[message["tstype"]],
        record=Record(
            message["key"], message["payload"], tuple(zip(flat[::2], flat[1::2], strict=True))
        ),
    )
