"""Kafka's command-line tools, run in one long-lived JVM."""

import atexit
import json
import select
import subprocess
from pathlib import Path

from .paths import COMPAT, JAVA_DRIVERS, KAFKA_LAUNCHER
from .process import Output, ProcessError
from .waiting import PATIENCE_SECONDS


def _main_classes() -> dict[str, str]:
    lines = (COMPAT / "kafka-tools.txt").read_text().splitlines()
    return dict(line.split() for line in lines if not line.startswith("#"))


class Tools:
    """Runs one tool at a time. The JVM starts at the first call, and again after a tool hung."""

    def __init__(self) -> None:
        self._classes = _main_classes()
        self._host: subprocess.Popen[str] | None = None

    def run(self, name: str, *args: str | int | Path, stdin: str = "") -> Output:
        """Runs kafka-NAME.sh, which must succeed."""
        return self.attempt(name, *args, stdin=stdin).checked(f"kafka-{name}")

    def attempt(self, name: str, *args: str | int | Path, stdin: str = "") -> Output:
        """Runs kafka-NAME.sh, which may fail."""
        request = {"mainClass": self._classes[name], "args": list(map(str, args)), "stdin": stdin}
        try:
            return Output(**json.loads(self._exchange(json.dumps(request))))
        except BaseException as error:
            error.add_note(f"while running kafka-{name} {request['args']}")
            self.close()
            raise

    def close(self) -> None:
        if self._host is not None:
            with self._host as host:
                host.kill()
            self._host = None

    def _exchange(self, request: str) -> str:
        if self._host is None:
            self._host = subprocess.Popen(
                [KAFKA_LAUNCHER, "run-class", JAVA_DRIVERS / "ToolHost.java"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                encoding="utf-8",
            )
        requests, replies = self._host.stdin, self._host.stdout
        assert requests is not None
        assert replies is not None
        print(request, file=requests, flush=True)
        if not select.select([replies], [], [], PATIENCE_SECONDS)[0]:
            raise ProcessError("the tool did not end")
        if not (reply := replies.readline()):
            raise ProcessError(f"the tools' JVM ended with {self._host.wait()}")
        return reply


# One JVM serves the whole process.
TOOLS = Tools()
atexit.register(TOOLS.close)
