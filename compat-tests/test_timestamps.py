"""CreateTime, LogAppendTime, and finding an offset by time."""

import time

import pytest

from support.clients import CLIENTS, ConfluentKafka, Sending
from support.records import contents, numbered
from support.tools import TOOLS


def now():
    return time.time_ns() // 1_000_000


AN_HOUR_AGO = now() - 3_600_000
WRITERS = [client for client in CLIENTS if client.sets_timestamps]
# Uncompressed and compressed, since a broker reaches the timestamps in each by another path.
WRITES = [(writer, codec) for writer in WRITERS for codec in ("none", "gzip")]


def write(cluster, admin, timestamp_type):
    """Makes a topic with two records from each of WRITES. Returns their own timestamps."""
    admin.create_topic(timestamp_type, config={"message.timestamp.type": timestamp_type})
    timestamps = []
    for n, (writer, codec) in enumerate(WRITES):
        sending = Sending(codec=codec, timestamp=AN_HOUR_AGO - n)
        writer(cluster.bootstrap).produce(timestamp_type, numbered("r", 2, padding=200), sending)
        timestamps += [sending.timestamp] * 2
    return timestamps


@pytest.fixture(scope="module")
def create_times(cluster, admin):
    return write(cluster, admin, "CreateTime")


@pytest.fixture(scope="module")
def append_period(cluster, admin):
    start = now()
    write(cluster, admin, "LogAppendTime")
    return range(start, now() + 1)


def test_create_time_is_the_producers(client, create_times, group):
    read = client.consume("CreateTime", group, len(create_times))
    assert [each.timestamp for each in read] == create_times
    assert {each.timestamp_type for each in read} == {"CreateTime"}


def test_log_append_time_is_the_brokers(client, append_period, group):
    read = client.consume("LogAppendTime", group, 2 * len(WRITES))
    assert contents(read) == numbered("r", 2, padding=200) * len(WRITES)
    assert [each for each in read if each.timestamp not in append_period] == []
    assert {each.timestamp_type for each in read} == {"LogAppendTime"}


def test_kafka_get_offsets_finds_offsets_by_time(cluster, admin, topic):
    admin.create_topic(topic)
    for delay in (0, 3000, 1000):
        sending = Sending(timestamp=AN_HOUR_AGO + delay)
        ConfluentKafka(cluster.bootstrap).produce(topic, numbered("r", 2), sending)

    def offset_at(time):
        args = ["--bootstrap-server", cluster.bootstrap, "--topic", topic, f"--time={time}"]
        return TOOLS.run("get-offsets", *args).stdout.strip().removeprefix(f"{topic}:0:")

    expected = {
        "earliest": "0",
        "latest": "6",
        "max-timestamp": "2",
        AN_HOUR_AGO: "0",
        # The first record at or after that time, not the one nearest to it.
        AN_HOUR_AGO + 1000: "2",
        AN_HOUR_AGO + 3001: "",
    }
    assert {time: offset_at(time) for time in expected} == expected
