"""A small file system that can really fill up, and needs no root."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .cluster import Host
from .namespaces import namespace

_MOUNT = 'mount -t tmpfs -o "size=$1" tmpfs "$2"'
_CHUNK = bytes(1 << 20)


@dataclass(frozen=True)
class SmallDisk:
    """A tmpfs in a user and mount namespace of its own."""

    # Where a process on `host` finds it.
    mount_point: Path
    _holder_pid: int

    @property
    def host(self) -> Host:
        target = f"--target={self._holder_pid}"
        return Host(launcher=["nsenter", target, "--user", "--mount", "--preserve-credentials"])

    def fill(self) -> None:
        """Takes every byte that is free, as another program on the machine might."""
        with self._foreign_file.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(_CHUNK)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def leave(self, room: int) -> None:
        """Takes all that is free but `room` bytes, in one step."""
        free = shutil.disk_usage(self._foreign_file.parent).free
        with self._foreign_file.open("xb") as file:
            os.posix_fallocate(file.fileno(), 0, free - room)

    def release(self) -> None:
        """Gives back what `fill` or `leave` took."""
        self._foreign_file.unlink()

    @property
    def _foreign_file(self) -> Path:
        return Path(f"/proc/{self._holder_pid}/root{self.mount_point}/foreign")


@contextmanager
def small_disk(mount_point: Path, size: int) -> Iterator[SmallDisk]:
    with namespace("mount", _MOUNT, str(size), mount_point) as holder_pid:
        yield SmallDisk(mount_point, holder_pid)
