"""Puts the machine in the same state before each run."""

import mmap
import os


def settle(touched_bytes: int = 0) -> None:
    """No run pays for writing back what came before it, or for a hypervisor's page faults.

    A hypervisor may take free pages away. The kernel hands out next those that it just got back.
    """
    os.sync()
    if touched_bytes:
        mmap.mmap(-1, touched_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
