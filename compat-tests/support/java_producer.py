"""The Java producer at a steady rate, with the outcome of each send."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .brokers import Settings
from .paths import JAVA_DRIVERS, KAFKA_LAUNCHER
from .process import Server


@dataclass(frozen=True, slots=True)
class Send:
    partition: int
    # Counts the producer's sends to this partition, from 0.
    place: int
    # Both as `time.time()` gives them.
    sent_at: float
    ended_at: float
    # The offset is None if the send failed, or if the client was not told it.
    offset: int | None
    error: str | None


class JavaProducer:
    """Sends `rate` records a second to each partition, for the length of a `with` block."""

    def __init__(
        self, name: str, bootstrap: str, topic: str, rate: int, settings: Settings, directory: Path
    ) -> None:
        self.name = name
        pairs = [f"{k}={v}" for k, v in {"bootstrap.servers": bootstrap, **settings}.items()]
        self._arguments = [name, topic, str(rate), *pairs]
        # A file rather than a pipe, so that a slow reader never holds the producer up.
        self._log = directory / f"producer-{name}.log"
        self._bytes_read = 0
        self._sends: list[Send] = []
        self._running = False

    def __enter__(self) -> Self:
        source = JAVA_DRIVERS / "PacedProducer.java"
        self._server = Server([KAFKA_LAUNCHER, "run-class", source, *self._arguments], self._log)
        self._running = True
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._running = False
        if error:
            self._server.kill()
        else:
            self._server.terminate()

    def sends(self) -> list[Send]:
        """Those that have an outcome, in the order in which they got it."""
        if self._running:
            self._server.check_alive()
        with self._log.open("rb") as log:
            log.seek(self._bytes_read)
            lines, newline, _ = log.read().rpartition(b"\n")
        self._bytes_read += len(lines) + len(newline)
        text = lines.decode(errors="replace")
        self._sends += (_parse(line) for line in text.splitlines() if line.startswith("outcome "))
        return self._sends


def _parse(line: str) -> Send:
    _, partition, place, sent_at, ended_at, outcome = line.split(" ", 5)
    offset = int(outcome) if outcome.isdigit() else None
    error = None if outcome.removeprefix("-").isdigit() else outcome
    return Send(int(partition), int(place), int(sent_at) / 1e6, int(ended_at) / 1e6, offset, error)
