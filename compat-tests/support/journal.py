"""What the members of a group did, from a file that they all append to.

A line is a member's name and then `assigned PARTITION`, `revoked PARTITION`, `lost PARTITION`,
`read PARTITION OFFSET` or `failed REASON`. A member writes it before it tells the coordinator, so
the lines of different processes are in the order of cause and effect.
"""

from collections import Counter, defaultdict
from pathlib import Path


class GroupError(Exception):
    """A member failed or was thrown out, or two owned a partition at once."""


class Journal:
    def __init__(self, path: Path) -> None:
        path.touch()
        self.path = path
        self._bytes_read = 0
        # The rest is as of the last `catch_up`.
        self.owners: dict[int, str] = {}
        # By member, the partitions that it has ever given up.
        self.revoked: defaultdict[str, set[int]] = defaultdict(set)
        # How often each partition and offset was read.
        self.reads: Counter[tuple[int, int]] = Counter()
        # The partitions that have given their present owner a record.
        self.flowing: set[int] = set()

    def note(self, *words: object) -> None:
        with self.path.open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def catch_up(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self._bytes_read)
            lines, newline, _ = file.read().rpartition(b"\n")
        self._bytes_read += len(lines) + len(newline)
        for line in lines.decode().splitlines():
            self._replay(line)

    def _replay(self, line: str) -> None:
        match line.split():
            case [member, "assigned", partition] if int(partition) not in self.owners:
                self.owners[int(partition)] = member
            case [member, "revoked", partition] if self.owners.get(int(partition)) == member:
                del self.owners[int(partition)]
                self.flowing.discard(int(partition))
                self.revoked[member].add(int(partition))
            case [member, "read", partition, offset] if self.owners.get(int(partition)) == member:
                self.reads[int(partition), int(offset)] += 1
                self.flowing.add(int(partition))
            case _:
                raise GroupError(f"'{line}' while the owners were {self.owners}; see {self.path}")
