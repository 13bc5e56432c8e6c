"""Classic consumer groups: committed offsets and rebalances."""

from collections import Counter

import pytest

from support.background import BackgroundMember
from support.clients import CLIENTS, ConfluentKafka, KafkaPython
from support.records import Record, contents, numbered
from support.waiting import wait_until

ALL_PARTITIONS = {0, 1, 2, 3}


def keyed(prefix):
    """Enough keys to reach every partition."""
    return [Record(f"key-{n}", f"{prefix}-{n}") for n in range(40)]


def test_each_client_resumes_where_the_last_one_stopped(cluster, admin, topic, group):
    admin.create_topic(topic)
    # The first client comes again at the end, so that each one both resumes and is resumed from.
    for turn, reader in enumerate([*CLIENTS, CLIENTS[0]], start=1):
        records = numbered(f"turn-{turn}", 5)
        ConfluentKafka(cluster.bootstrap).produce(topic, records)
        assert contents(reader(cluster.bootstrap).consume(topic, group, 5)) == records, reader.name
        assert admin.committed(group) == {(topic, 0): 5 * turn}, reader.name


@pytest.mark.parametrize(
    ("stays", "visits"),
    [(ConfluentKafka, KafkaPython), (KafkaPython, ConfluentKafka)],
    ids=lambda client: client.name,
)
def test_partitions_move_when_a_member_joins_and_leaves(
    cluster, admin, topic, group, stays, visits
):
    admin.create_topic(topic, partitions=4)
    writer = ConfluentKafka(cluster.bootstrap)

    with BackgroundMember(stays(cluster.bootstrap), topic, group) as first:
        writer.produce(topic, keyed("alone"))
        wait_until("one member has read everything", lambda: len(first.read()) >= 40)

        with BackgroundMember(visits(cluster.bootstrap), topic, group) as second:
            wait_until(
                "each member has two partitions",
                lambda: len(first.partitions()) == len(second.partitions()) == 2,
            )
            assert first.partitions() | second.partitions() == ALL_PARTITIONS
            writer.produce(topic, keyed("shared"))
            wait_until("both have read", lambda: len(first.read() + second.read()) >= 80)
            assert {each.partition for each in second.read()} == second.partitions()

        wait_until("one member has all again", lambda: first.partitions() == ALL_PARTITIONS)
        writer.produce(topic, keyed("again"))
        wait_until("the rest is read", lambda: len(first.read() + second.read()) >= 120)

    written = keyed("alone") + keyed("shared") + keyed("again")
    assert Counter(contents(first.read() + second.read())) == Counter(written)
