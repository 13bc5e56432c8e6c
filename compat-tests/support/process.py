"""Child processes: commands that run to their end, and servers."""

import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .waiting import PATIENCE_SECONDS, wait_until

Command = Sequence[str | Path]


class ProcessError(Exception):
    """A child process failed. The message holds what it printed."""


@dataclass(frozen=True)
class Output:
    """What a finished command left."""

    status: int
    stdout: str
    stderr: str

    def checked(self, name: str) -> "Output":
        if self.status != 0:
            raise ProcessError(f"{name} ended with {self.status}:\n{self.stdout}\n{self.stderr}")
        return self


def run(
    command: Command,
    *,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float | None = PATIENCE_SECONDS,
) -> Output:
    """Runs a command that must succeed."""
    name = " ".join(map(str, command))
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", env=env, timeout=timeout
        )
    except subprocess.TimeoutExpired as expired:
        printed = ((expired.stdout or b"") + (expired.stderr or b"")).decode(errors="replace")
        raise ProcessError(f"{name} did not end:\n{printed}") from None
    return Output(done.returncode, done.stdout, done.stderr).checked(name)


class Server:
    """A long-running process that appends its output to a file."""

    def __init__(self, command: Command, log: Path, env: Mapping[str, str] | None = None) -> None:
        self._log = log
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait_until(self, what: str, probe: Callable[[], bool], *, interval: float = 0.02) -> None:
        """Waits for a condition, but gives up as soon as the process ends."""

        def alive_and_true() -> bool:
            if (status := self._process.poll()) is not None:
                raise self.failure(f"ended with {status} before {what}")
            return probe()

        try:
            wait_until(what, alive_and_true, interval=interval)
        except TimeoutError as timeout:
            raise self.failure(str(timeout)) from None

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            raise self.failure(f"ended by itself with {status}")

    def send(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def freeze(self) -> None:
        """Sends SIGSTOP, and returns once every thread has stopped."""
        self.check_alive()
        self.send(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def terminate(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self.check_alive()
        self._process.terminate()
        return self.wait("on SIGTERM")

    def wait(self, occasion: str) -> int:
        """Returns the exit status."""
        try:
            return self._process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.failure(f"did not stop {occasion}") from None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def failure(self, what: str) -> ProcessError:
        return ProcessError(f"{self._log}: {what}. The log ends:\n{tail(self._log)}")


def tail(log: Path, lines: int = 80) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])
