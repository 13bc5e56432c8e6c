"""Kafka's tools, and reading from a follower, on a cluster of three."""

import json
import re
from collections import Counter
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from support import health, probes
from support.admin import Admin
from support.brokers import RACK_AWARE_READS, broker_under_test
from support.clients import ConfluentKafka
from support.clients.confluent import stored
from support.cluster import THREE_ON_LOOPBACK, Cluster
from support.records import contents, numbered
from support.tools import TOOLS
from support.waiting import wait_until

# Leaders stay where a fault has put them, until a test asks for an election.
SETTINGS = {"auto.leader.rebalance.enable": "false", **RACK_AWARE_READS}


@pytest.fixture(scope="module")
def shared_trio(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trio")
    with Cluster(
        broker_under_test(), directory, hosts=THREE_ON_LOOPBACK, settings=SETTINGS
    ) as cluster:
        yield cluster


@pytest.fixture
def trio(shared_trio, topic):
    """A whole cluster with the test's topic, whose partition N is led by node N + 1."""
    shared_trio.start()
    health.wait_until_whole(shared_trio)
    with Admin(shared_trio.bootstrap) as admin:
        admin.create_placed_topic(topic, health.rotations(shared_trio), {"min.insync.replicas": 2})
    health.wait_until_whole(shared_trio)
    return shared_trio


def tool(name, node, *args):
    return TOOLS.run(name, "--bootstrap-server", node.address, *args).stdout


def described(node, topic, *filters):
    """The fields of each partition that kafka-topics lists."""
    lines = tool("topics", node, "--describe", "--topic", topic, *filters).splitlines()
    rows = [dict(re.findall(r"(\w+): ?([^\t]*)", line)) for line in lines]
    return {int(row["Partition"]): row for row in rows if "Partition" in row}


def ids(text):
    return {int(each) for each in text.split(",")}


def leader(node, topic, partition):
    known = probes.partitions(node) or []
    return next((p.leader for p in known if (p.topic, p.index) == (topic, partition)), None)


def test_metadata_quorum_status(trio):
    controller = health.active_controller(trio)
    cluster_ids = set()
    for node in trio.nodes:
        lines = tool("metadata-quorum", node, "describe", "--status").splitlines()
        status = {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}
        assert int(status["LeaderId"]) == controller.id
        assert int(status["LeaderEpoch"]) > 0
        assert int(status["HighWatermark"]) > 0
        voters = {voter["id"]: voter["endpoints"] for voter in json.loads(status["CurrentVoters"])}
        assert voters == {n.id: [f"CONTROLLER://{n.controller_address}"] for n in trio.nodes}
        assert json.loads(status["CurrentObservers"]) == []
        cluster_ids.add(status["ClusterId"])
    assert len(cluster_ids) == 1


def test_metadata_quorum_replication_shows_a_voter_fall_behind(trio, topic):
    def voters():
        output = tool("metadata-quorum", controller, "describe", "--replication")
        heading, *rows = (line.split() for line in output.splitlines())
        return {int(row[0]): dict(zip(heading, row, strict=True)) for row in rows}

    controller = health.active_controller(trio)
    follower, absent = (node for node in trio.nodes if node is not controller)
    roles = {node_id: row["Status"] for node_id, row in voters().items()}
    assert roles == {controller.id: "Leader", follower.id: "Follower", absent.id: "Follower"}

    absent.stop()
    tool("topics", controller, "--create", "--topic", f"{topic}-2", "--replication-factor", 2)
    rows = voters()
    assert int(rows[controller.id]["Lag"]) == 0
    assert int(rows[absent.id]["Lag"]) > 0
    assert int(rows[absent.id]["LogEndOffset"]) < int(rows[follower.id]["LogEndOffset"])


def test_topics_describe_with_a_broker_down(trio, topic):
    first, _, third = trio.nodes
    assert described(first, topic, "--under-replicated-partitions") == {}

    third.kill()
    wait_until("node 3 is replaced", lambda: leader(first, topic, 2) in (1, 2))
    wait_until(
        "node 3 is in no ISR",
        lambda: all(ids(row["Isr"]) == {1, 2} for row in described(first, topic).values()),
    )
    rows = described(first, topic)
    assert [rows[n]["Replicas"] for n in range(3)] == ["1,2,3", "2,3,1", "3,1,2"]
    assert [rows[n]["Leader"] for n in range(3)] == ["1", "2", "1"]
    assert described(first, topic, "--under-replicated-partitions").keys() == {0, 1, 2}
    assert described(first, topic, "--at-min-isr-partitions").keys() == {0, 1, 2}
    assert described(first, topic, "--under-min-isr-partitions") == {}
    assert described(first, topic, "--unavailable-partitions") == {}


def test_leader_election_brings_the_preferred_leader_back(trio, topic):
    first, second, _ = trio.nodes
    election = ["--election-type", "preferred", "--topic", topic, "--partition", 0]
    first.stop()
    wait_until("node 2 leads", lambda: leader(second, topic, 0) == 2)
    refused = TOOLS.attempt("leader-election", "--bootstrap-server", second.address, *election)
    assert "PreferredLeaderNotAvailableException" in refused.stdout + refused.stderr

    trio.start()
    health.wait_until_whole(trio)
    assert leader(second, topic, 0) == 2
    assert "Successfully completed" in tool("leader-election", second, *election)
    wait_until("node 1 leads", lambda: leader(second, topic, 0) == 1)
    assert "Valid replica already elected" in tool("leader-election", second, *election)


def test_a_consumer_reads_from_the_follower_in_its_rack(trio, topic):
    single, records = f"{topic}-single", numbered("record", 100)
    with Admin(trio.bootstrap) as admin:
        admin.create_placed_topic(single, [[1, 2, 3]])
    ConfluentKafka(trio.bootstrap).produce(single, records)

    def note_sources(statistics):
        partition = json.loads(statistics)["topics"].get(single, {}).get("partitions", {}).get("0")
        if partition:
            sources[partition["leader"], partition["broker"]] += 1

    def has_read(count):
        read.extend(map(stored, consumer.consume(100, 0.05)))
        return len(read) >= count

    # How often the consumer has reported each pair of leader and node that it fetches from.
    sources, read = Counter(), []
    settings = {"bootstrap.servers": trio.bootstrap, "group.id": "unused"}
    settings |= {"client.rack": trio.node(3).rack, "enable.auto.commit": False}
    settings |= {"statistics.interval.ms": 50, "stats_cb": note_sources}
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(single, 0, 0)])
        wait_until("it fetches from node 3", lambda: has_read(100) and sources[1, 3])
        sources.clear()
        ConfluentKafka(trio.bootstrap).produce(single, records)
        wait_until("the follower serves new records", lambda: has_read(200) and sources)

    assert contents(read) == records * 2
    assert sources.keys() == {(1, 3)}
