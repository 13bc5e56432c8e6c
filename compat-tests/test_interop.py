"""Every client reads what every client wrote, all on their default settings."""

from collections import Counter

import pytest

from support.clients import CLIENTS
from support.records import Record, by_partition, contents

TOPIC = "interop"


def samples(writer):
    """Records of every shape. Those with the writer's name as their key share a partition."""
    return [
        Record(writer, "first"),
        Record(writer, "with headers", (("writer", writer), ("trace", "0af7651916cd"))),
        Record(writer, "with a repeated header", (("hop", "a"), ("hop", "b"), ("empty", ""))),
        Record(writer, ""),
        Record(writer, None),
        Record(writer, None, (("reason", "deleted"),)),
        Record(writer, "last"),
        Record(None, f"no key from {writer}"),
        Record(f"{writer}-schlüssel", "Grüße, 世界 🦀", (("language", "ελληνικά"),)),
        Record(f"{writer}-large", " ".join(str(n * n) for n in range(10_000))),
        *(Record(f"{writer}-{n}", f"value-{n}") for n in range(30)),
    ]


@pytest.fixture(scope="module")
def log(cluster, admin):
    admin.create_topic(TOPIC, partitions=3)
    for writer in CLIENTS:
        writer(cluster.bootstrap).produce(TOPIC, samples(writer.name))
    return admin.read_log(TOPIC)


def test_the_log_holds_what_was_written(log):
    written = [record for writer in CLIENTS for record in samples(writer.name)]
    assert Counter(contents(log)) == Counter(written)
    for writer in CLIENTS:
        in_order = [record for record in written if record.key == writer.name]
        assert [record for record in contents(log) if record.key == writer.name] == in_order


def test_offsets_count_from_zero(log):
    for partition in range(3):
        offsets = [each.offset for each in log if each.partition == partition]
        assert offsets
        assert offsets == list(range(len(offsets)))


def test_reads_every_writer(client, log, admin, group):
    assert by_partition(client.consume(TOPIC, group, len(log))) == log
    ends = admin.end_offsets(TOPIC)
    assert admin.committed(group) == {(TOPIC, n): end for n, end in enumerate(ends)}
