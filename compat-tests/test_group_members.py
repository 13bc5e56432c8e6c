"""Members from different clients, and of different protocols, share a group."""

import pytest

from support.admin import Admin
from support.brokers import QUICK_HEARTBEATS, broker_under_test
from support.cluster import Cluster
from support.group_tool import GroupTool
from support.journal import GroupError, Journal
from support.load import Trickle
from support.members import Members, Rebalancing, franz_go, java, librdkafka
from support.waiting import wait_until

PARTITIONS = 6


@pytest.fixture(scope="module")
def quick_cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("quick")
    with Cluster(broker_under_test(), directory, settings=QUICK_HEARTBEATS) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def admin(quick_cluster):
    with Admin(quick_cluster.bootstrap) as connected:
        yield connected


@pytest.fixture
def tool(quick_cluster):
    return GroupTool(quick_cluster.bootstrap)


@pytest.fixture
def members(quick_cluster, admin, topic, group, tmp_path):
    admin.create_topic(topic, PARTITIONS)
    with Members(quick_cluster.bootstrap, topic, PARTITIONS, group, tmp_path) as present:
        yield present


def wait_until_all_read(members):
    members.wait_until("each owner reads", lambda journal: len(journal.flowing) == PARTITIONS)


def finish(members, names, admin, topic, group):
    """The members read the rest and leave. The group must have read and committed everything."""
    ends = dict(enumerate(admin.end_offsets(topic)))
    last = {(partition, end - 1) for partition, end in ends.items()}
    members.wait_until("the last records are read", lambda journal: last <= journal.reads.keys())
    for name in names:
        members.leave(name)
    written = {(partition, offset) for partition, end in ends.items() for offset in range(end)}
    assert members.journal.reads.keys() == written
    assert admin.committed(group) == {(topic, partition): end for partition, end in ends.items()}


@pytest.mark.parametrize(
    ("rebalancing", "group_type", "assignor"),
    [
        (Rebalancing.EAGER, "Classic", "range"),
        (Rebalancing.COOPERATIVE, "Classic", "cooperative-sticky"),
        (Rebalancing.CONSUMER, "Consumer", "uniform"),
    ],
    ids=list(Rebalancing),
)
def test_three_clients_share_a_group(
    quick_cluster, admin, tool, members, topic, group, rebalancing, group_type, assignor
):
    with Trickle(quick_cluster.bootstrap, topic, PARTITIONS):
        names = []
        for client in (java, librdkafka, franz_go):
            names.append(members.join(client, rebalancing))
            wait_until_all_read(members)

        # Only an eager member gives up the two partitions that it ends up with.
        given_up = members.journal.revoked[names[0]]
        assert len(given_up) == (6 if rebalancing is Rebalancing.EAGER else 4)
        assert tool.listed(group, "--type")["TYPE"] == group_type
        assert tool.describe(group, "--state")[0]["ASSIGNMENT-STRATEGY"] == assignor
        rows = tool.describe(group, "--members", "--verbose")
        assert {row["CLIENT-ID"]: row["#PARTITIONS"] for row in rows} == dict.fromkeys(names, "2")
        assert "UPGRADED" not in rows[0], "a client fell back to the classic protocol"

        # Under the classic protocol, another client must now lead.
        members.leave(names.pop(0))
        wait_until_all_read(members)
    finish(members, names, admin, topic, group)


@pytest.mark.parametrize("classic", [Rebalancing.EAGER, Rebalancing.COOPERATIVE])
def test_a_rolling_deploy_to_the_new_protocol_and_back(
    quick_cluster, admin, tool, members, topic, group, classic
):
    def replace_oldest(rebalancing):
        members.leave(names.pop(0))
        names.append(members.join(java, rebalancing))
        wait_until_all_read(members)

    def upgraded():
        rows = tool.describe(group, "--members", "--verbose")
        return [row["CLIENT-ID"] for row in rows if row["UPGRADED"] == "true"]

    def wait_for_type(name):
        wait_until(f"the group is {name}", lambda: tool.listed(group, "--type")["TYPE"] == name)

    with Trickle(quick_cluster.bootstrap, topic, PARTITIONS):
        names = [members.join(java, classic) for _ in range(3)]
        wait_until_all_read(members)
        wait_for_type("Classic")

        replace_oldest(Rebalancing.CONSUMER)
        assert upgraded() == names[-1:]
        replace_oldest(Rebalancing.CONSUMER)
        replace_oldest(Rebalancing.CONSUMER)
        wait_for_type("Consumer")

        replace_oldest(classic)
        replace_oldest(classic)
        assert upgraded() == names[:1]
        replace_oldest(classic)
        wait_for_type("Classic")
    finish(members, names, admin, topic, group)
    if classic is Rebalancing.EAGER:
        # A cooperative member reads on in a rebalance, in which its commits may be refused.
        assert set(members.journal.reads.values()) == {1}


@pytest.mark.parametrize(
    "line", ["b assigned 0", "b read 0 0", "b revoked 0", "a lost 0", "a failed to commit"]
)
def test_the_journal_objects_to_all_but_one_steady_owner(tmp_path, line):
    journal = Journal(tmp_path / "journal")
    journal.note("a assigned 0")
    journal.catch_up()
    journal.note(line)
    with pytest.raises(GroupError, match=line):
        journal.catch_up()
