"""Records in a form that every client can write and read. Keys and values are UTF-8 text."""

from collections.abc import Iterable
from dataclasses import dataclass

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Record:
    key: str | None
    value: str | None
    headers: Headers = ()


@dataclass(frozen=True)
class Stored:
    """A record as a consumer saw it."""

    partition: int
    offset: int
    timestamp: int
    # CreateTime or LogAppendTime.
    timestamp_type: str
    record: Record


def numbered(prefix: str, count: int, *, padding: int = 0) -> list[Record]:
    """Distinct records without keys. The padding compresses well."""
    return [Record(None, f"{prefix}-{n}" + "." * padding) for n in range(count)]


def contents(stored: Iterable[Stored]) -> list[Record]:
    return [each.record for each in stored]


def by_partition(stored: Iterable[Stored]) -> list[Stored]:
    """Undoes the interleaving of partitions, and keeps the order within each."""
    return sorted(stored, key=lambda each: each.partition)


def encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def decode(data: str | bytes | None) -> str | None:
    return data.decode() if isinstance(data, bytes) else data
