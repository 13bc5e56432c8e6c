"""kafka-consumer-groups under both protocols, and Kafka's decoders of __consumer_offsets."""

import json

import pytest
from confluent_kafka import Producer

from support.group_tool import GroupTool
from support.members import Members, Rebalancing, librdkafka
from support.tools import TOOLS
from support.waiting import PATIENCE_SECONDS, wait_until

OFFSETS_TOPIC = "__consumer_offsets"
PROTOCOLS = {"Classic": Rebalancing.EAGER, "Consumer": Rebalancing.CONSUMER}

both_protocols = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture
def tool(cluster):
    return GroupTool(cluster.bootstrap)


@pytest.fixture
def members(cluster, admin, topic, group, tmp_path):
    """Of a topic with five records in each of two partitions."""
    admin.create_topic(topic, 2)
    write(cluster, topic, 5)
    with Members(cluster.bootstrap, topic, 2, group, tmp_path) as present:
        yield present


def write(cluster, topic, count):
    with Producer({"bootstrap.servers": cluster.bootstrap}) as producer:
        for partition in [0, 1] * count:
            producer.produce(topic, "value", partition=partition)
        assert producer.flush(PATIENCE_SECONDS) == 0


def visit(members, protocol):
    """Leaves the group empty, at offset 5 in both partitions."""
    name = members.join(librdkafka, PROTOCOLS[protocol])
    members.wait_until("all is read", lambda journal: len(journal.reads) == 10)
    members.leave(name)


def cells(rows, *columns):
    return sorted(tuple(row[column] for column in columns) for row in rows)


def wait_for_state(tool, group, state):
    wait_until(f"the group is {state}", lambda: tool.listed(group, "--state", state))


@both_protocols
def test_groups_are_listed_by_state_and_type(tool, members, group, protocol):
    [other] = PROTOCOLS.keys() - {protocol}
    name = members.join(librdkafka, PROTOCOLS[protocol])
    wait_for_state(tool, group, "Stable")
    assert group in tool.says("--list").split()
    row = {"GROUP": group, "TYPE": protocol, "STATE": "Stable"}
    assert tool.listed(group, "--state", "--type") == row
    assert tool.listed(group, "--state", "empty,stable", "--type", protocol.lower()) == row
    assert tool.listed(group, "--state", "empty") is None
    assert tool.listed(group, "--type", other) is None

    members.leave(name)
    wait_for_state(tool, group, "Empty")
    assert tool.listed(group, "--state", "--type") == row | {"STATE": "Empty"}
    assert tool.listed(group, "--state", "stable") is None


@both_protocols
def test_a_group_is_described(cluster, tool, members, topic, group, protocol):
    def offsets():
        columns = ("TOPIC", "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "CLIENT-ID")
        return cells(tool.describe(group), *columns)

    def state():
        columns = ("COORDINATOR (ID)", "STATE", "#MEMBERS")
        [(coordinator, *rest)] = cells(tool.describe(group, "--state"), *columns)
        assert coordinator.split() == [cluster.bootstrap, "(1)"]
        return rest

    visit(members, protocol)
    name = members.join(librdkafka, PROTOCOLS[protocol])
    wait_for_state(tool, group, "Stable")
    assert offsets() == [(topic, n, "5", "5", "0", name) for n in "01"]
    assert state() == ["Stable", "1"]
    [member] = tool.describe(group, "--members", "--verbose")
    assert cells([member], "HOST", "CLIENT-ID", "#PARTITIONS", "CURRENT-ASSIGNMENT") == [
        ("/127.0.0.1", name, "2", f"{topic}:0,1")
    ]
    [epochs] = tool.describe(group, "--state", "--verbose")
    if protocol == "Consumer":
        assert member["TARGET-ASSIGNMENT"] == f"{topic}:0,1"
        assert member["CURRENT-EPOCH"] == member["TARGET-EPOCH"] == epochs["GROUP-EPOCH"]
        assert int(epochs["TARGET-ASSIGNMENT-EPOCH"]) == int(epochs["GROUP-EPOCH"]) >= 3
    else:
        assert (
            member["CURRENT-EPOCH"] == member["TARGET-ASSIGNMENT"] == epochs["GROUP-EPOCH"] == "-"
        )

    members.leave(name)
    wait_for_state(tool, group, "Empty")
    write(cluster, topic, 3)
    assert offsets() == [(topic, n, "5", "8", "3", "-") for n in "01"]
    assert state() == ["Empty", "0"]


@both_protocols
def test_offsets_are_reset(admin, tool, members, topic, group, protocol):
    def reset(partitions, *how):
        rows = tool.table("--reset-offsets", "--group", group, "--topic", partitions, *how)
        return [int(offset) for _, offset in cells(rows, "PARTITION", "NEW-OFFSET")]

    def committed():
        return [offset for _, offset in sorted(admin.committed(group).items())]

    visit(members, protocol)
    wait_for_state(tool, group, "Empty")
    assert (reset(topic, "--to-earliest", "--dry-run"), committed()) == ([0, 0], [5, 5])
    assert (reset(topic, "--to-earliest", "--execute"), committed()) == ([0, 0], [0, 0])
    assert (reset(topic, "--to-latest", "--execute"), committed()) == ([5, 5], [5, 5])
    assert (reset(topic, "--shift-by", -1, "--execute"), committed()) == ([4, 4], [4, 4])
    assert (reset(f"{topic}:1", "--to-offset", 3, "--execute"), committed()) == ([3], [4, 3])

    members.join(librdkafka, PROTOCOLS[protocol])
    members.wait_until("the ends are read again", lambda j: j.reads[0, 4] == j.reads[1, 4] == 2)
    again = {place for place, times in members.journal.reads.items() if times > 1}
    assert again == {(0, 4), (1, 3), (1, 4)}

    refusal = tool.says(
        "--reset-offsets", "--group", group, "--all-topics", "--to-earliest", "--execute"
    )
    assert "can only be reset if the group" in refusal
    assert 0 not in committed()


@both_protocols
def test_offsets_are_deleted_unless_subscribed_to(admin, tool, members, topic, group, protocol):
    def delete(partitions):
        return tool.says("--delete-offsets", "--group", group, "--topic", partitions)

    unread = f"{topic}-unread"
    admin.create_topic(unread)
    visit(members, protocol)
    wait_for_state(tool, group, "Empty")
    tool.table("--reset-offsets", "--group", group, "--topic", unread, "--to-latest", "--execute")
    assert (unread, 0) in admin.committed(group)

    name = members.join(librdkafka, PROTOCOLS[protocol])
    assert "actively subscribed" in delete(topic)
    assert "Successful" in delete(unread)
    assert admin.committed(group) == {(topic, 0): 5, (topic, 1): 5}

    members.leave(name)
    wait_for_state(tool, group, "Empty")
    assert "Successful" in delete(f"{topic}:0")
    assert admin.committed(group) == {(topic, 1): 5}


@both_protocols
def test_a_group_is_deleted_once_it_is_empty(admin, tool, members, topic, group, protocol):
    visit(members, protocol)
    name = members.join(librdkafka, PROTOCOLS[protocol])
    assert "GroupNotEmptyException" in tool.says("--delete", "--group", group)
    assert admin.committed(group) == {(topic, 0): 5, (topic, 1): 5}

    members.leave(name)
    wait_for_state(tool, group, "Empty")
    assert "was successful" in tool.says("--delete", "--group", group)
    assert admin.committed(group) == {}
    assert group not in tool.says("--list").split()
    assert "GroupIdNotFoundException" in tool.says("--delete", "--group", group)
    assert f"Group {group} not found" in tool.says("--describe", "--group", group)


def formatted(cluster, admin, formatter):
    """The key and value of each record that the formatter prints. A tombstone's is None."""
    printed = ""
    # By partition, since a subscriber would add records of its own group.
    for partition, end in enumerate(admin.end_offsets(OFFSETS_TOPIC)):
        if end > 0:
            output = TOOLS.run(
                "console-consumer",
                f"--bootstrap-server={cluster.bootstrap}",
                f"--topic={OFFSETS_TOPIC}",
                f"--partition={partition}",
                "--offset=earliest",
                f"--max-messages={end}",
                f"--timeout-ms={PATIENCE_SECONDS * 500:.0f}",
                f"--formatter=org.apache.kafka.tools.consumer.{formatter}",
            )
            assert "ERROR" not in output.stderr
            printed += output.stdout
    # It puts nothing between the objects.
    records = json.loads("[" + printed.replace('}{"key"', '},{"key"') + "]")
    return [(each["key"]["data"], each["value"] and each["value"]["data"]) for each in records]


def dumped(cluster):
    """The type, key and value of each record, by kafka-dump-log, which knows every type."""
    segments = cluster.nodes[0].data.glob(f"{OFFSETS_TOPIC}-*/*.log")
    files = ",".join(str(segment) for segment in segments if segment.stat().st_size)
    for line in TOOLS.run("dump-log", "--offsets-decoder", "--files", files).stdout.splitlines():
        if line.startswith("| offset"):
            key, value = line.split(" key: ")[1].split(" payload: ")
            key = json.loads(key)
            yield (
                int(key["type"]),
                key["data"],
                None if value == "<DELETE>" else json.loads(value)["data"],
            )


def test_kafka_decodes_the_offsets_topic(own_cluster, own_admin, topic, tmp_path):
    tool = GroupTool(own_cluster.bootstrap)
    own_admin.create_topic(topic, 2)
    write(own_cluster, topic, 5)
    for protocol in PROTOCOLS:
        with Members(own_cluster.bootstrap, topic, 2, protocol, tmp_path) as members:
            visit(members, protocol)
        wait_for_state(tool, protocol, "Empty")
        assert "was successful" in tool.says("--delete", "--group", protocol)

    offsets = formatted(own_cluster, own_admin, "OffsetsMessageFormatter")
    for group in PROTOCOLS:
        for partition in (0, 1):
            wanted = {"group": group, "topic": topic, "partition": partition}
            *_, commit, tombstone = [value for key, value in offsets if key == wanted]
            assert (commit["offset"], tombstone) == (5, None)

    groups = formatted(own_cluster, own_admin, "GroupMetadataMessageFormatter")
    *_, joined, left, tombstone = [value for key, value in groups if key == {"group": "Classic"}]
    assert (joined["protocolType"], joined["protocol"]) == ("consumer", "range")
    assert cells(joined["members"], "memberId", "clientId") == [(joined["leader"], "librdkafka-1")]
    assert (left["members"], left["generation"], tombstone) == ([], joined["generation"] + 1, None)

    # No formatter prints the new protocol's records.
    by_type = {}
    for record_type, key, value in dumped(own_cluster):
        if key.get("groupId") == "Consumer":
            by_type.setdefault(record_type, []).append(value)
    metadata, member, target_epoch, target, current = (by_type[n] for n in (3, 5, 6, 7, 8))
    assert all(values[-1] is None for values in (metadata, member, target_epoch, target, current))
    assert (member[0]["clientId"], member[0]["subscribedTopicNames"]) == ("librdkafka-1", [topic])
    assert [sorted(each["partitions"]) for each in target[-2]["topicPartitions"]] == [[0, 1]]
    assert [sorted(each["partitions"]) for each in current[-2]["assignedPartitions"]] == [[0, 1]]
    assert current[-2]["memberEpoch"] in [each["assignmentEpoch"] for each in target_epoch[:-1]]
    assert metadata[-2]["epoch"] > current[-2]["memberEpoch"]
