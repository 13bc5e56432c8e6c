"""What an archive holds. Since archives never change, nothing here may either; only add.

Everything is written in two rounds. The directory `stopped` is the node after the first and a
clean stop. `killed` is the same node after a start, the second round and `kill -9`. So that one
has each kind of thing both under a checkpoint or snapshot, and in the log that follows it.
"""

from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramMechanism,
)

from support.brokers import QUICK_HEARTBEATS, Settings
from support.guarded import GuardedCluster, Listener
from support.records import Record, numbered

ARCHIVES = Path(__file__).parent
ROUNDS = {"stopped": [1], "killed": [1, 2]}

_INT_MAX = 2**31 - 1
_MILLENNIUM_MS = str(1000 * 365 * 24 * 3600 * 1000)

# A record's timestamp is this, plus its offset.
EPOCH_MS = 1_700_000_000_000
SESSION_MS = 300_000
# Longer than the writer takes, and shorter than a test waits.
TRANSACTION_TIMEOUT_MS = 30_000

# The number of partitions, and the topic's own settings.
TOPICS: dict[str, tuple[int, dict[str, str]]] = {
    # Partition 2 is never written.
    "orders": (3, {"max.message.bytes": "123456"}),
    "segmented": (1, {"internal.segment.bytes": "1024", "index.interval.bytes": "128"}),
    "compacted": (
        1,
        {
            "cleanup.policy": "compact",
            "max.compaction.lag.ms": "1",
            "delete.retention.ms": _MILLENNIUM_MS,
        },
    ),
    "compressed": (1, {"compression.type": "producer"}),
    "payments": (1, {"min.insync.replicas": "1"}),
}
DELETED_SETTINGS = {"retention.bytes": "7654321"}
CODECS = ["gzip", "snappy", "lz4", "zstd"]
# Each round adds so many records to `segmented`, and moves its start by so many.
SEGMENTED_WRITTEN, SEGMENTED_DELETED = 30, 13

# By protocol. Each has one static member, which commits 1 more than the round in `orders-0`.
GROUPS = {"classic": "billing", "consumer": "shipping"}
GROUP_SETTINGS = {"consumer.session.timeout.ms": str(SESSION_MS)}
MECHANISMS = {
    "SCRAM-SHA-256": (ScramMechanism.SCRAM_SHA_256, 4096),
    "SCRAM-SHA-512": (ScramMechanism.SCRAM_SHA_512, 4097),
}
# Without these, the records and the deleted topics would go with time.
CLUSTER_SETTINGS = {"log.retention.ms": "-1", "deleted.topic.retention.ms": _MILLENNIUM_MS}


def broker_settings(round_: int) -> dict[str, str]:
    return {"message.max.bytes": str(2_000_000 + round_)}


def quota(round_: int) -> dict[str, float]:
    """That of the round's user."""
    return {"producer_byte_rate": 1_000_000.0 * round_}


def password(user: str) -> str:
    return f"{user}-secret"


def acls(round_: int) -> list[AclBinding]:
    """The round's user may use the topics that begin with its name, but for one."""
    user = f"user-{round_}"

    def rule(
        topic: str, pattern: ResourcePatternType, what: AclOperation, verdict: AclPermissionType
    ) -> AclBinding:
        return AclBinding(ResourceType.TOPIC, topic, pattern, f"User:{user}", "*", what, verdict)

    return [
        rule(f"{user}.", ResourcePatternType.PREFIXED, AclOperation.ALL, AclPermissionType.ALLOW),
        rule(
            f"{user}.shut", ResourcePatternType.LITERAL, AclOperation.WRITE, AclPermissionType.DENY
        ),
    ]


def orders(round_: int, partition: int) -> list[Record]:
    name = f"order-{round_}-{partition}"
    return [
        Record(name, "größer", (("source", "shop"), ("source", "till"))),
        Record(None, name),
        Record(name, ""),
        Record(name, None),
    ]


def segmented(round_: int) -> list[Record]:
    return numbered(f"segmented-{round_}", SEGMENTED_WRITTEN, padding=20)


def compacted(round_: int) -> list[Record]:
    return [
        Record(f"kept-{round_}", "only"),
        Record("replaced", f"early-{round_}"),
        Record(f"removed-{round_}", "gone"),
        Record("replaced", f"late-{round_}"),
        Record(f"removed-{round_}", None),
    ]


def compressed(round_: int, codec: str) -> list[Record]:
    return numbered(f"{codec}-{round_}", 3, padding=200)


def new_cluster(directory: Path, settings: Settings | None = None) -> GuardedCluster:
    """One node, with the settings that the writer and the tests have in common."""
    scram = Listener("SASL_PLAINTEXT", {"sasl.enabled.mechanisms": ",".join(MECHANISMS)})
    common: Settings = {
        "auto.create.topics.enable": "false",
        "offsets.topic.num.partitions": 2,
        "transaction.state.log.num.partitions": 2,
        "offsets.retention.minutes": _INT_MAX,
        # No checkpoint covers the second round. Idempotent producers expire on the same timer,
        # and their own setting cannot exceed 25 days.
        "log.flush.offset.checkpoint.interval.ms": _INT_MAX,
        "log.cleaner.backoff.ms": 50,
        "group.consumer.max.session.timeout.ms": SESSION_MS,
        **QUICK_HEARTBEATS,
    }
    return GuardedCluster(directory, {"USERS": scram}, settings={**common, **(settings or {})})
