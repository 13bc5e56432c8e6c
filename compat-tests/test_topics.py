"""kafka-topics, and topics that are created by use."""

import re

import pytest
from confluent_kafka import KafkaError, KafkaException

from support.clients import CLIENTS, ConfluentKafka
from support.records import Record, contents, numbered
from support.tools import TOOLS
from support.waiting import wait_until


@pytest.fixture
def kafka_topics(cluster):
    return lambda *args: TOOLS.run("topics", "--bootstrap-server", cluster.bootstrap, *args).stdout


def describe(kafka_topics, topic):
    """The fields of the topic's line, and those of each partition's."""
    lines = kafka_topics("--describe", "--topic", topic).splitlines()
    summary, *partitions = (dict(re.findall(r"(\w+): ?([^\t]*)", line)) for line in lines)
    return summary, partitions


def test_create_list_and_describe(kafka_topics, admin, topic):
    created = kafka_topics(
        "--create", "--topic", topic, "--partitions", 3, "--config", "retention.ms=86400000"
    )
    assert created == f"Created topic {topic}.\n"
    assert admin.end_offsets(topic) == [0, 0, 0]
    assert topic in kafka_topics("--list").splitlines()

    summary, partitions = describe(kafka_topics, topic)
    assert re.fullmatch(r"[\w-]{22}", summary["TopicId"])
    assert summary["TopicId"] != "A" * 22
    assert (summary["PartitionCount"], summary["ReplicationFactor"]) == ("3", "1")
    assert "retention.ms=86400000" in summary["Configs"].split(",")
    assert [(p["Partition"], p["Leader"], p["Replicas"], p["Isr"]) for p in partitions] == [
        (str(n), "1", "1", "1") for n in range(3)
    ]


def test_describe_pages_through_many_partitions(kafka_topics, admin, topic):
    admin.create_topic(topic, partitions=7)
    described = kafka_topics(
        "--describe", "--topic", topic, "--partition-size-limit-per-response=3"
    )
    assert re.findall(r"\tPartition: (\d+)", described) == [str(n) for n in range(7)]


def test_added_partitions_take_records(kafka_topics, cluster, admin, topic):
    admin.create_topic(topic)
    writer = ConfluentKafka(cluster.bootstrap)
    writer.produce(topic, numbered("before", 5))

    kafka_topics("--alter", "--topic", topic, "--partitions", 3)
    wait_until("there are three partitions", lambda: admin.end_offsets(topic) == [5, 0, 0])
    writer.produce(topic, [Record(f"key-{n}", "after") for n in range(30)])

    assert describe(kafka_topics, topic)[0]["PartitionCount"] == "3"
    assert {each.partition for each in admin.read_log(topic)} == {0, 1, 2}


def test_a_deleted_topic_comes_back_empty(kafka_topics, cluster, admin, topic):
    admin.create_topic(topic)
    writer = ConfluentKafka(cluster.bootstrap)
    writer.produce(topic, numbered("old", 5))
    old_id = describe(kafka_topics, topic)[0]["TopicId"]

    kafka_topics("--delete", "--topic", topic)
    wait_until("the topic is gone", lambda: topic not in kafka_topics("--list").splitlines())
    admin.create_topic(topic)
    writer.produce(topic, numbered("new", 2))

    assert describe(kafka_topics, topic)[0]["TopicId"] != old_id
    assert contents(admin.read_log(topic)) == numbered("new", 2)


@pytest.mark.parametrize(
    ("args", "error"),
    [
        (["--replication-factor", 2], "InvalidReplicationFactorException"),
        (["--replica-assignment", 7], "InvalidReplicaAssignmentException"),
    ],
    ids=["replicas", "assignment"],
)
def test_an_impossible_topic_is_refused(cluster, admin, topic, args, error):
    command = ["--bootstrap-server", cluster.bootstrap, "--create", "--topic", topic, *args]
    refused = TOOLS.attempt("topics", *command)
    assert refused.status == 1
    assert error in refused.stderr
    assert topic not in admin.topics()


@pytest.mark.parametrize(
    ("action", "error"),
    [("--create", "TopicExistsException"), ("--alter", "InvalidPartitionsException")],
    ids=["create", "alter"],
)
def test_a_topic_cannot_lose_partitions(cluster, admin, topic, action, error):
    admin.create_topic(topic, partitions=2)
    command = ["--bootstrap-server", cluster.bootstrap, action, "--topic", topic, "--partitions=1"]
    refused = TOOLS.attempt("topics", *command)
    assert refused.status == 1
    assert error in refused.stderr
    assert admin.topics()[topic] == 2


@pytest.mark.parametrize(
    "client", [c for c in CLIENTS if c.creates_topics], ids=lambda c: c.name, indirect=True
)
def test_producing_creates_a_topic(client, admin, topic):
    records = numbered("first", 3)
    client.produce(topic, records)
    assert admin.topics()[topic] == 1
    assert contents(admin.read_log(topic)) == records


def test_a_consumer_that_does_not_ask_creates_no_topic(cluster, admin, topic, group):
    with pytest.raises(KafkaException) as refused:
        ConfluentKafka(cluster.bootstrap).consume(topic, group, 1)
    assert refused.value.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert topic not in admin.topics()
