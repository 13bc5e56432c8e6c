"""Namespaces of a test's own, which need no root."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import ProcessError


@contextmanager
def namespace(kind: str, setup: str, *args: str | Path) -> Iterator[int]:
    """Runs a shell script in a new user namespace and one of `kind`, and gives the shell's pid."""
    # The shell keeps the namespaces alive until its input closes, as it does when the tests end.
    script = f"{setup} && echo ready && read -r _"
    with subprocess.Popen(
        ["unshare", "--map-root-user", f"--{kind}", "sh", "-c", script, "sh", *args],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as holder:
        assert holder.stdout is not None
        if (said := holder.stdout.readline()) != "ready\n":
            raise ProcessError(f"This test needs user namespaces. See docs/testing.md.\n{said}")
        yield holder.pid
