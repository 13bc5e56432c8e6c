"""Clients in other languages, each behind a small program in drivers/.

A driver takes `produce` or `consume` as its argument, and the call's parameters as a JSON object on
standard input. `consume` prints a JSON array with the fields of `Stored`.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import ClassVar

from ..paths import COMPAT, INSTALLED
from ..process import Command, run
from ..records import Record, Stored
from .base import DEFAULTS, Client, Sending


class _Driver(Client):
    command: ClassVar[Command]
    variables: ClassVar[dict[str, str]] = {}

    def produce(self, topic: str, records: Sequence[Record], sending: Sending = DEFAULTS) -> None:
        self.call("produce", topic=topic, records=list(map(asdict, records)), **asdict(sending))

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        read = []
        for fields in json.loads(self.call("consume", topic=topic, group=group, count=count)):
            record = fields.pop("record")
            headers = tuple((key, value) for key, value in record.pop("headers"))
            read.append(Stored(**fields, record=Record(**record, headers=headers)))
        return read

    def call(self, action: str, **parameters: object) -> str:
        request = json.dumps({"brokers": self.bootstrap.split(","), **parameters})
        return run([*self.command, action], stdin=request, env=os.environ | self.variables).stdout


class FranzGo(_Driver):
    name = "franz-go"
    creates_topics = False
    command = (INSTALLED / "bin" / "franz-go-driver",)


class KafkaJs(_Driver):
    name = "kafkajs"
    codecs = ("none", "gzip", "snappy")
    command = ("node", COMPAT / "drivers" / "kafkajs" / "driver.js")
    variables: ClassVar = {"NODE_PATH": str(INSTALLED / "kafkajs" / "node_modules")}
