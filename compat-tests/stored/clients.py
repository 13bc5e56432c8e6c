"""The clients that both write an archive and check it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from kafka import KafkaAdminClient

from support.clients.confluent import stored
from support.cluster import Cluster
from support.records import Record, Stored, encode
from support.waiting import PATIENCE_SECONDS, wait_until

from .contents import EPOCH_MS, GROUPS, SESSION_MS

_QUICK = {"retry.backoff.ms": 10, "log_level": 3}
_QUICK_FETCHES = {"fetch.wait.max.ms": 10, "enable.auto.commit": False, **_QUICK}


def producer(cluster: Cluster, settings: Mapping[str, Any] | None = None) -> Producer:
    return Producer({"bootstrap.servers": cluster.bootstrap, **_QUICK, **(settings or {})})


def send(
    client: Producer, topic: str, offset: int, records: Sequence[Record], partition: int = 0
) -> None:
    """Fails unless the records land at `offset` and after."""
    outcomes: list[tuple[KafkaError | None, int | None]] = []
    for n, record in enumerate(records, start=offset):
        client.produce(
            topic,
            key=encode(record.key),
            value=encode(record.value),
            headers=list(record.headers),
            partition=partition,
            timestamp=EPOCH_MS + n,
            on_delivery=lambda error, message: outcomes.append((error, message.offset())),
        )
    client.flush(PATIENCE_SECONDS)
    assert outcomes == [(None, offset + n) for n in range(len(records))], outcomes


def read(
    cluster: Cluster,
    topic: str,
    partition: int = 0,
    *,
    start: int = OFFSET_BEGINNING,
    isolation: str = "read_uncommitted",
) -> list[tuple[int, Record]]:
    """Offsets and records up to the partition's present end, with CRCs and timestamps checked."""
    settings = {
        "bootstrap.servers": cluster.bootstrap,
        "group.id": "unused",
        "isolation.level": isolation,
        "auto.offset.reset": "error",
        "enable.partition.eof": True,
        "check.crcs": True,
        **_QUICK_FETCHES,
    }
    found: list[Stored] = []
    with closing(Consumer(settings)) as consumer:
        # Without a known leader, it would wait half a second before it asks for the start.
        consumer.list_topics(topic, PATIENCE_SECONDS)
        consumer.assign([TopicPartition(topic, partition, start)])

        def is_at_end() -> bool:
            while (message := consumer.poll(0.01)) is not None:
                if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
                    return True
                found.append(stored(message))
            return False

        wait_until(f"{topic}-{partition} is read", is_at_end, interval=0)
    assert [each.timestamp - EPOCH_MS for each in found] == [each.offset for each in found]
    return [(each.offset, each.record) for each in found]


def member(cluster: Cluster, protocol: str) -> Consumer:
    """The group's static member, subscribed to `orders`. It stays in the group when closed."""
    session = {"session.timeout.ms": SESSION_MS} if protocol == "classic" else {}
    consumer = Consumer(
        {
            "bootstrap.servers": cluster.bootstrap,
            "group.id": GROUPS[protocol],
            "group.instance.id": "member",
            "group.protocol": protocol,
            "auto.offset.reset": "earliest",
            **session,
            **_QUICK_FETCHES,
        }
    )
    consumer.subscribe(["orders"])
    return consumer


def first_offset(consumer: Consumer) -> int:
    """That of the next record that it gets from partition 0."""

    def next_record() -> Stored | None:
        message = consumer.poll(0.01)
        record = None if message is None else stored(message)
        return record if record and record.partition == 0 else None

    return wait_until("the member gets a record", next_record, interval=0).offset


def acls_of(principal: str | None) -> AclBindingFilter:
    """None is everybody."""
    anything: Any = None
    resource = (ResourceType.ANY, anything, ResourcePatternType.ANY)
    who = principal or anything
    return AclBindingFilter(*resource, who, anything, AclOperation.ANY, AclPermissionType.ANY)


def format_version(cluster: Cluster) -> int:
    """The finalised level of `klamm.version`."""
    with closing(KafkaAdminClient(bootstrap_servers=cluster.bootstrap)) as client:
        return int(client.describe_features()["klamm.version"]["finalized"][1])
