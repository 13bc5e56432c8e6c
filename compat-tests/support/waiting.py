"""Waiting on conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test ever waits this long, so it can afford a busy machine.
PATIENCE_SECONDS = 90.0


def wait_until(what: str, probe: Callable[[], T | None], *, interval: float = 0.02) -> T:
    """Calls `probe` until its result is truthy, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS:.0f} s until {what}")
        time.sleep(interval)
    return result
