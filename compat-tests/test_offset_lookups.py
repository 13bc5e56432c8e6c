"""Clients whose coordinator fails just before they ask it for stable offsets.

On Apache Kafka, librdkafka's classic consumer then reads nothing until the next rebalance.
"""

import logging
import re
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer

from support import health, probes
from support.admin import Admin
from support.brokers import broker_under_test
from support.clients import ConfluentKafka
from support.clients.matrix import LIBRARIES
from support.cluster import THREE_ON_LOOPBACK, Cluster
from support.records import numbered
from support.waiting import wait_until

pytestmark = pytest.mark.klamm_only

SETTINGS = {
    "auto.leader.rebalance.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "offsets.commit.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
}
COMMITTED = 7


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trio")
    with Cluster(
        broker_under_test(), directory, hosts=THREE_ON_LOOPBACK, settings=SETTINGS
    ) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def coordinator(trio, topic, group):
    """The preferred one, of a group that has read part of the topic."""
    health.wait_until_whole(trio)
    with Admin(trio.bootstrap) as admin:
        admin.create_placed_topic(topic, [[1, 2, 3]])
    ConfluentKafka(trio.bootstrap).produce(topic, numbered("record", 10))
    wait_until("it has a coordinator", lambda: probes.coordinator(trio.nodes[0], group))
    health.wait_until_whole(trio)
    health.restore_preferred_leaders(trio)
    node = trio.node(probes.coordinator(trio.nodes[0], group))
    wait_until("it commits", lambda: probes.commit(node, group, topic, 0, COMMITTED))
    return node


def replace_until_next_election(trio, coordinator):
    coordinator.stop()
    trio.start()
    health.wait_until_whole(trio)


def librdkafka(trio, group):
    settings = {"bootstrap.servers": trio.bootstrap, "group.id": group}
    settings |= {"enable.auto.commit": False, "debug": "topic"}
    logger = logging.getLogger("librdkafka")
    logger.setLevel(logging.DEBUG)
    return closing(Consumer(settings, logger=logger))


def was_refused(caplog, reason):
    return re.search(f"OffsetFetch for .* {reason}", caplog.text)


def next_offset(consumer):
    [message] = wait_until("it reads", lambda: consumer.consume(1, 0.05))
    assert message.error() is None
    return message.offset()


def test_librdkafka_follows_a_coordinator_that_moves(trio, coordinator, topic, group, caplog):
    def has_asked_the_old_one():
        replace_until_next_election(trio, coordinator)
        with librdkafka(trio, group) as consumer:
            consumer.subscribe([topic], on_assign=lambda *_: health.restore_preferred_leaders(trio))
            assert next_offset(consumer) == COMMITTED
        return was_refused(caplog, "Not coordinator")

    # Now and then it hears of the move before it asks.
    wait_until("it is refused", has_asked_the_old_one)


@pytest.mark.full
def test_sarama_follows_a_coordinator_that_moves(trio, coordinator, topic, group):
    replace_until_next_election(trio, coordinator)
    [sarama] = [library for library in LIBRARIES if library.name == "sarama"]
    assert sarama.call(trio.bootstrap, "elect-and-look-up", topic=topic, group=group) == COMMITTED


def test_librdkafka_outlasts_a_coordinator_that_is_cut_off(trio, coordinator, topic, group, caplog):
    def cut_off(*_):
        for node in trio.nodes:
            if node is not coordinator:
                fault.enter_context(node.frozen())

    def is_refused():
        assert consumer.poll(0) is None
        return was_refused(caplog, "Coordinator not available")

    with librdkafka(trio, group) as consumer:
        with ExitStack() as fault:
            consumer.subscribe([topic], on_assign=cut_off)
            wait_until("it is refused", is_refused)
        assert next_offset(consumer) == COMMITTED
