"""kafka-console-producer and kafka-console-consumer, and with them the Java client."""

from collections.abc import Sequence

from ..process import ProcessError
from ..records import Record, Stored
from ..tools import TOOLS
from ..waiting import PATIENCE_SECONDS
from .base import DEFAULTS, Client, Sending

_NULL = "<null>"
_PRINTED = ("timestamp", "partition", "offset", "headers", "key")


class Console(Client):
    name = "console"
    sets_timestamps = False

    def produce(self, topic: str, records: Sequence[Record], sending: Sending = DEFAULTS) -> None:
        args = ["--bootstrap-server", self.bootstrap, "--topic", topic]
        for setting in ("parse.key=true", "parse.headers=true", f"null.marker={_NULL}"):
            args += ["--reader-property", setting]
        if sending.acks is not None:
            args.append(f"--request-required-acks={sending.acks}")
        if sending.codec is not None:
            args += ["--compression-codec", sending.codec]
        output = TOOLS.run("console-producer", *args, stdin="".join(map(_line, records)))
        # The tool logs a failed send, and still ends with 0.
        if " ERROR " in output.stderr:
            raise ProcessError(output.stderr)

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        args = ["--bootstrap-server", self.bootstrap, "--topic", topic, "--group", group]
        args += ["--from-beginning", f"--max-messages={count}"]
        # Giving up before we do lets the tool say why.
        args.append(f"--timeout-ms={PATIENCE_SECONDS * 500:.0f}")
        for setting in (*(f"print.{part}=true" for part in _PRINTED), f"null.literal={_NULL}"):
            args += ["--formatter-property", setting]
        output = TOOLS.run("console-consumer", *args)
        lines = output.stdout.splitlines()
        if len(lines) != count:
            raise ProcessError(f"expected {count} records:\n{output.stdout}\n{output.stderr}")
        return [_parse(line) for line in lines]


def _line(record: Record) -> str:
    headers = ",".join(f"{key}:{value}" for key, value in record.headers) or None
    fields = (_NULL if field is None else field for field in (headers, record.key, record.value))
    return "\t".join(fields) + "\n"


def _parse(line: str) -> Stored:
    time, partition, offset, headers, key, value = line.split("\t")
    timestamp_type, timestamp = time.split(":")
    pairs = [] if headers == "NO_HEADERS" else [pair.split(":") for pair in headers.split(",")]
    return Stored(
        partition=int(partition.removeprefix("Partition:")),
        offset=int(offset.removeprefix("Offset:")),
        timestamp=int(timestamp),
        timestamp_type=timestamp_type,
        record=Record(
            None if key == _NULL else key,
            None if value == _NULL else value,
            tuple((name, text) for name, text in pairs),
        ),
    )
