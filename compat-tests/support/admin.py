"""Sets a cluster up for a test, and looks at what the test left there. It uses librdkafka."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, Self, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from .access import PLAINTEXT, Access
from .brokers import Settings
from .clients.confluent import stored
from .records import Stored, by_partition
from .waiting import PATIENCE_SECONDS, wait_until

# Quick to find a broker again after a test has killed it.
QUICK_RECONNECT = {"reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 100}

# What a partition or a coordinator may answer just after its creation, a restart or an election.
_NOT_READY = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
)

T = TypeVar("T")


def _when_ready(what: str, ask: Callable[[], T | None]) -> T:
    """Waits for a truthy answer, through the errors that only mean "not yet"."""

    def attempt() -> T | None:
        try:
            return ask()
        except KafkaException as error:
            if error.args[0].code() in _NOT_READY:
                return None
            raise

    return wait_until(what, attempt)


class Admin:
    def __init__(self, bootstrap: str, access: Access = PLAINTEXT) -> None:
        self.access = access
        self._settings: dict[str, Any] = {
            "bootstrap.servers": bootstrap,
            **access.librdkafka(),
            **QUICK_RECONNECT,
        }
        self._client = AdminClient(self._settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Otherwise the client would go on dialling a port that its broker has left."""
        self._client.__exit__(None, None, None)

    def create_topic(
        self, name: str, partitions: int = 1, config: Settings | None = None, replicas: int = -1
    ) -> None:
        """Returns once every partition is served, so that even acks=0 loses nothing."""
        texts = {key: str(value) for key, value in (config or {}).items()}
        topic = NewTopic(name, partitions, replicas, config=texts)
        self._client.create_topics([topic])[name].result()
        self.end_offsets(name)

    def create_placed_topic(
        self, name: str, replicas: list[list[int]], config: Settings | None = None
    ) -> None:
        """A partition for each list of node ids, whose first is the preferred leader."""
        texts = {key: str(value) for key, value in (config or {}).items()}
        topic = NewTopic(name, len(replicas), replica_assignment=replicas, config=texts)
        self._client.create_topics([topic])[name].result()
        self.end_offsets(name)

    def grow_topic(self, name: str, partitions: int) -> None:
        self._client.create_partitions([NewPartitions(name, partitions)])[name].result()
        wait_until(f"{name} has grown", lambda: len(self.end_offsets(name)) == partitions)

    def delete_topic(self, name: str) -> None:
        self._client.delete_topics([name])[name].result()

    def delete_records(self, topic: str, before: int) -> int:
        """In partition 0. Returns its new start offset."""
        [deletion] = self._client.delete_records([TopicPartition(topic, 0, before)]).values()
        return int(deletion.result().low_watermark)

    def topics(self) -> dict[str, int]:
        """The number of partitions of each topic."""
        listed = self._client.list_topics(timeout=PATIENCE_SECONDS).topics
        return {name: len(topic.partitions) for name, topic in listed.items()}

    def own_settings(self, topic: str) -> dict[str, str]:
        """Those that the topic does not inherit."""
        [reply] = self._client.describe_configs(
            [ConfigResource(ResourceType.TOPIC, topic)]
        ).values()
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {key: entry.value for key, entry in reply.result().items() if entry.source == own}

    def change_setting(self, topic: str, key: str, value: str) -> None:
        change = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[change])
        self._client.incremental_alter_configs([resource])[resource].result()

    def start_offsets(self, topic: str) -> list[int]:
        return self._offsets(topic, OffsetSpec.earliest())

    def end_offsets(self, topic: str) -> list[int]:
        return self._offsets(topic, OffsetSpec.latest())

    def _offsets(self, topic: str, which: OffsetSpec) -> list[int]:
        """By partition. Waits until the topic exists and all of it is served."""

        def ask() -> list[int]:
            partitions = [TopicPartition(topic, n) for n in range(self.topics().get(topic, 0))]
            if not partitions:
                return []
            replies = self._client.list_offsets(dict.fromkeys(partitions, which))
            return [replies[partition].result().offset for partition in partitions]

        return _when_ready(f"every partition of {topic} is served", ask)

    def read_log(self, topic: str) -> list[Stored]:
        """All that the topic holds now, by partition and offset, with the CRCs checked."""
        ends = self.end_offsets(topic)
        read: list[Stored] = []
        # librdkafka demands a group id, but a consumer that assigns itself never joins.
        settings = {"group.id": "unused", "enable.auto.commit": False, "check.crcs": True}
        with closing(Consumer(self._settings | settings | {"fetch.wait.max.ms": 10})) as consumer:
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(len(ends))])

            def complete() -> bool:
                read.extend(map(stored, consumer.consume(10_000, 0.02)))
                return len(read) >= sum(ends)

            wait_until(f"{topic} is read up to {ends}", complete, interval=0)
        return by_partition(read)

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        """The group's offsets, by topic and partition."""
        request = ConsumerGroupTopicPartitions(group)
        reply: ConsumerGroupTopicPartitions = _when_ready(
            f"{group} has a coordinator",
            lambda: self._client.list_consumer_group_offsets([request])[group].result(),
        )
        return {(each.topic, each.partition): each.offset for each in reply.topic_partitions or []}
