"""The processor time and memory of a cluster's processes."""

import ctypes
import os
import time
from contextlib import suppress
from pathlib import Path
from threading import Event

import psutil

from support.background import Background
from support.cluster import Cluster


def _processes(cluster: Cluster) -> list[psutil.Process]:
    return [psutil.Process(node.server.pid) for node in cluster.nodes]


def cpu_seconds(cluster: Cluster) -> float:
    """User and system time of all threads, since the processes started."""
    return sum(time.clock_gettime(_cpu_clock(node.server.pid)) for node in cluster.nodes)


def _cpu_clock(pid: int) -> int:
    """It counts nanoseconds, where /proc counts ticks of 10 ms."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return clock.value


def compiler_seconds(cluster: Cluster) -> float:
    """The part of that which JVMs have spent on compiling."""
    seconds = 0.0
    for process in _processes(cluster):
        for thread in process.threads():
            with suppress(FileNotFoundError, ProcessLookupError):
                if " Compiler" in Path(f"/proc/{thread.id}/comm").read_text():
                    seconds += thread.user_time + thread.system_time
    return seconds


def resident_bytes(cluster: Cluster) -> int:
    """The RSS of the largest process."""
    return max(int(process.memory_info().rss) for process in _processes(cluster))


def open_files(cluster: Cluster) -> int:
    """Of the process that has the most, sockets included."""
    return max(int(process.num_fds()) for process in _processes(cluster))


class PeakMemory(Background):
    """Samples the RSS for the length of a `with` block."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.bytes = resident_bytes(cluster)

    def work(self, stopping: Event) -> None:
        while not stopping.wait(0.1):
            self.bytes = max(self.bytes, resident_bytes(self._cluster))
