"""Finds what a cluster that keeps its promises to acks=all clients can never have done."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from .history import Commit, Entry, History, value_of


class Kind(Enum):
    LOST = "lost records"
    DUPLICATED = "duplicated records"
    REORDERED = "reordered records"
    PHANTOM = "phantom records"
    CONTESTED = "offsets that two records claim"
    BACKWARDS = "consumer offsets that go backwards"
    SKIPPED = "offsets that a consumer skipped"
    LOST_COMMIT = "lost commits"
    FAILED_SEND = "failed sends"


@dataclass(frozen=True)
class Anomaly:
    kind: Kind
    detail: str


def check(history: History) -> list[Anomaly]:
    checks = (_lost, _claims, _reordered, _phantoms, _jumps, _lost_commits, _failed_sends)
    return [anomaly for find in checks for anomaly in find(history)]


def _sightings(history: History) -> Iterator[tuple[str, Entry]]:
    """Every word that a record is at an offset, and who had it."""
    for entry in history.log:
        yield "the final log", entry
    for reading in history.readings:
        for entry in reading.entries:
            yield f"consumer {reading.consumer}", entry
    for producer, sends in history.sends.items():
        for send in sends:
            if send.offset is not None:
                value = value_of(producer, send.partition, send.place)
                yield f"producer {producer}", Entry(send.partition, send.offset, value)


def _lost(history: History) -> Iterator[Anomaly]:
    """A record must stay once it is acknowledged, and also once a consumer has seen it."""
    promises = {
        entry.value: f"read at {entry.offset} by {reading.consumer}"
        for reading in history.readings
        for entry in reading.entries
    }
    for producer, sends in history.sends.items():
        for send in sends:
            if send.error is None:
                value = value_of(producer, send.partition, send.place)
                promises[value] = f"acknowledged at {send.offset}"
    stored = {entry.value for entry in history.log}
    for value, promise in promises.items():
        if value not in stored:
            yield Anomaly(Kind.LOST, f"{value} was {promise}")


def _claims(history: History) -> Iterator[Anomaly]:
    """Records and offsets must pair off, whoever is asked."""
    by_offset: dict[tuple[int, int], Entry] = {}
    by_value: dict[str, Entry] = {}
    reported: set[Entry] = set()
    for witness, entry in _sightings(history):
        rival = by_offset.setdefault((entry.partition, entry.offset), entry)
        twin = by_value.setdefault(entry.value, entry)
        if rival == entry == twin or entry in reported:
            continue
        reported.add(entry)
        seen = f"{witness} has {entry.value} at {entry.partition}@{entry.offset}"
        if rival != entry:
            yield Anomaly(Kind.CONTESTED, f"{seen}, where {rival.value} is too")
        if twin != entry:
            yield Anomaly(Kind.DUPLICATED, f"{seen}; it is also at {twin.partition}@{twin.offset}")


def _reordered(history: History) -> Iterator[Anomaly]:
    # Taking each record out as it is met leaves its further copies to the check for duplicates.
    unmet = {
        value_of(producer, send.partition, send.place): (producer, send.place)
        for producer, sends in history.sends.items()
        for send in sends
    }
    latest: dict[tuple[str, int], int] = {}
    for partition, offset, value in history.log:
        if value in unmet:
            producer, place = unmet.pop(value)
            if place < (before := latest.get((producer, partition), 0)):
                later = value_of(producer, partition, before)
                yield Anomaly(Kind.REORDERED, f"{value} at {offset} comes after {later}")
            latest[producer, partition] = place


def _phantoms(history: History) -> Iterator[Anomaly]:
    """A send that failed is no phantom: its record may have been stored all the same."""
    sent_to = {
        value_of(producer, send.partition, send.place): send.partition
        for producer, sends in history.sends.items()
        for send in sends
    }
    phantoms = {e for _, e in _sightings(history) if sent_to.get(e.value) != e.partition}
    for partition, offset, value in sorted(phantoms):
        yield Anomaly(Kind.PHANTOM, f"nobody sent {value!r} to {partition}@{offset}")


def _jumps(history: History) -> Iterator[Anomaly]:
    """Without compaction or transactions, every offset holds a record."""
    for reading in history.readings:
        last: dict[int, int] = {}
        for partition, offset, _ in reading.entries:
            if offset != (before := last.get(partition, offset - 1)) + 1:
                yield Anomaly(
                    Kind.BACKWARDS if offset <= before else Kind.SKIPPED,
                    f"{reading.consumer} went from {before} to {offset} in partition {partition}",
                )
            last[partition] = offset


def _lost_commits(history: History) -> Iterator[Anomaly]:
    acknowledged: dict[tuple[str, int], int] = {}
    in_doubt: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for event in history.group_events:
        key = event.group, event.partition
        if isinstance(event, Commit):
            if event.acknowledged:
                acknowledged[key] = event.offset
            if event.may_land_late or not event.acknowledged:
                in_doubt[key].add(event.offset)
        elif event.offset != acknowledged.get(key) and event.offset not in in_doubt[key]:
            yield Anomaly(
                Kind.LOST_COMMIT,
                f"{event.group} committed {acknowledged.get(key)} in partition {event.partition},"
                f" and then found {event.offset}",
            )


def _failed_sends(history: History) -> Iterator[Anomaly]:
    """The producers retry for longer than any fault lasts."""
    for producer, sends in history.sends.items():
        for send in sends:
            if send.error is not None:
                value = value_of(producer, send.partition, send.place)
                yield Anomaly(Kind.FAILED_SEND, f"{value}: {send.error}")
