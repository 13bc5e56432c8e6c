"""The differences that stand. Each rule names the row of docs/compatibility.md that says why."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from .codec import NO_UUID, api_keys
from .compare import ABSENT, Difference, error_codes
from .search import asked_in, codes_of, has_twins, lone_item, scalars_in, twins_in, values_in
from .wire import Outcome, Request, Silence

_UNKNOWN_SERVER_ERROR, _INVALID_CONFIG, _INVALID_REQUEST, _INVALID_RECORD = -1, 40, 42, 87
_BROKER, _DEFAULT_CONFIG = 4, 5
_ALTER_CONFIGS = ("AlterConfigs", "IncrementalAlterConfigs")
_ACL_APIS = ("CreateAcls", "DeleteAcls", "DescribeAcls")
_DENIALS = {29, 30, 31, 53, 65}
_UNSERVED_APIS = re.compile("Share|Streams|Telemetry|UnregisterController")
# Where Kafka 4.4 has a later one.
_LAST_VERSIONS_OF_KAFKA_4_1 = {
    "AddRaftVoter": 0,
    "ApiVersions": 4,
    "DeleteGroups": 2,
    "DescribeLogDirs": 4,
    "ListOffsets": 10,
    "OffsetCommit": 9,
    "OffsetFetch": 9,
    "TxnOffsetCommit": 5,
    "WriteTxnMarkers": 1,
}
# By Kafka's and then Klamm's code, where a request deserves both.
_EITHER_FAULT = {
    "AlterConfigs": {(40, 3), (40, 17), (40, 42)},
    "AlterReplicaLogDirs": {(17, 3), (17, 57)},
    "AlterUserScramCredentials": {(91, 33), (91, 92), (91, 93), (92, 33), (92, 93)},
    "ConsumerGroupHeartbeat": {(first, 128) for first in (25, 69, 82, 110, 111)},
    "CreateTopics": {
        *((first, second) for first in (17, 36) for second in (37, 38, 39, 40, 42)),
        *((40, 39), (40, 42), (44, 17), (44, 36), (44, 40)),
    },
    "IncrementalAlterConfigs": {(29, 42), (30, 42), (31, 42), (40, 3), (40, 17), (40, 42)},
    "Produce": {
        # Kafka looks at the transaction before the batch, and at the batch's frame before acks.
        *((first, second) for first in (42, 47, 48, 49, 53, 120) for second in (2, 21, 32, 76, 87)),
        *((first, second) for first in (2, 42, 53, 76, 87) for second in (3, 21)),
        *((first, 29) for first in (2, 76, 87)),
    },
    "TxnOffsetCommit": {(3, 24), (3, 47), (3, 48), (3, 49), (3, 120), (47, 12)},
}


@dataclass(frozen=True)
class Rule:
    # The first cell of the row.
    row: str
    # None for all.
    apis: tuple[str, ...] | None
    matches: Callable[[Difference], object]
    # Whether the brokers' states may differ afterwards.
    parts: bool = False
    # An API that the scenario must have used before.
    after: str | None = None


def _is_twins_answer(difference: Difference) -> bool:
    """Whether one reply has an item more, which shares a name with what was asked twice."""
    repeated = scalars_in(list(twins_in(difference.request.body)))
    return bool(repeated & scalars_in(lone_item(difference)))


def _is_hollow(item: Any) -> bool:
    """Whether it is a topic with no partitions and no error, or holds only such topics."""
    if not isinstance(item, dict) or "ErrorCode" in item:
        return False
    return any(
        all(map(_is_hollow, part))
        for name, part in item.items()
        if isinstance(part, list) and re.search("Partition|Topic", name)
    )


def _lacks_hollow_topic(difference: Difference) -> bool:
    if difference.path == "AllowReplicationFactorChange":
        return not difference.request.body["Topics"]
    return _is_hollow(lone_item(difference))


def _is_newer_api(difference: Difference) -> bool:
    names = {key: name for name, key in api_keys().items()}
    if difference.path == "ApiKeys.MaxVersion":
        name = names[difference.within[0]["ApiKey"]]
        return bool(difference.klamm == _LAST_VERSIONS_OF_KAFKA_4_1.get(name))
    is_missing = difference.path == "ApiKeys" and difference.klamm == ABSENT
    return is_missing and bool(_UNSERVED_APIS.search(names[difference.kafka["ApiKey"]]))


def _is_own_feature(difference: Difference) -> bool:
    if difference.path == "FinalizedFeatures":
        return bool(difference.kafka == ABSENT and difference.klamm["Name"] == "klamm.version")
    return difference.path.startswith("SupportedFeatures")


def _has_senseless_acl_number(difference: Difference) -> bool:
    least = 2 if difference.request.api == "CreateAcls" else 1
    ranges = {
        ("ResourceType", "ResourceTypeFilter"): range(least, 8),
        ("ResourcePatternType",): range(3, 5),
        ("PatternTypeFilter",): range(1, 5),
        ("Operation",): range(least, 16),
        ("PermissionType",): range(least, 4),
    }
    return any(
        n not in known for names, known in ranges.items() for n in asked_in(difference, *names)
    )


def _has_vague_topic(difference: Difference) -> bool:
    """Whether a Metadata request has a topic with no name and no id that its version takes."""
    topics = difference.request.body["Topics"] or []
    by_id = {topic.get("TopicId", NO_UUID) != NO_UUID for topic in topics}
    is_nameless = any(t["Name"] is None and t["TopicId"] == NO_UUID for t in topics)
    return is_nameless or len(by_id) > 1 or (True in by_id and difference.request.version < 12)


def _has_senseless_read_limit(difference: Difference) -> bool:
    limits = asked_in(difference, "MaxBytes", "PartitionMaxBytes")
    return min(limits, default=0) < 0 or difference.request.body.get("IsolationLevel", 0) not in (
        0,
        1,
    )


def _lacks_crowded(difference: Difference) -> bool:
    """Whether Kafka left out partitions that Klamm lists with no error and no records."""
    if difference.kafka != ABSENT or difference.request.body.get("SessionEpoch", 0) <= 0:
        return False
    is_empty = not any(values_in(difference.klamm, "ErrorCode", "Records"))
    return is_empty and min(values_in(difference.klamm, "HighWatermark"), default=0) > 0


def _is_aborted_later(difference: Difference) -> bool:
    """Whether Kafka lists a transaction that begins after the last record that it sent."""
    if not difference.path.endswith("AbortedTransactions") or difference.klamm != ABSENT:
        return False
    batches = difference.within[0]["Records"]
    last = max((batch["BaseOffset"] + batch["LastOffsetDelta"] for batch in batches), default=-1)
    return bool(difference.kafka["FirstOffset"] > last)


def _is_newest_deleted(difference: Difference) -> bool:
    """Whether Kafka's newest record has a lower offset than Klamm's, or Klamm has none."""
    if not difference.path.startswith("Topics.Partitions."):
        return False
    partition, topic = difference.within[:2]
    times = [
        asked["Timestamp"]
        for named in difference.request.body["Topics"]
        for asked in named["Partitions"]
        if (named["Name"], asked["PartitionIndex"]) == (topic["Name"], partition["PartitionIndex"])
    ]
    if times != [-3]:
        return False
    if difference.klamm == -1:
        return bool(difference.path.endswith((".Offset", ".Timestamp", ".LeaderEpoch")))
    if difference.path.endswith(".Offset"):
        return bool(0 <= difference.kafka < difference.klamm)
    return difference.path.endswith(".Timestamp") and difference.kafka > difference.klamm


def _has_illegal_name(difference: Difference) -> bool:
    return any(not 0 < len(name) < 250 or " " in name for name in asked_in(difference, "Topic"))


def _is_about(difference: Difference, key: str) -> bool:
    return any(around.get("Name") == key for around in difference.within)


def _alters_brokers(difference: Difference, *names: str) -> bool:
    resource = difference.within[0] if difference.within else {}
    return resource.get("ResourceType") == _BROKER and resource["ResourceName"] in names


def _updates(difference: Difference, *features: str) -> bool:
    return codes_of(difference) == (0, 95) and bool(
        {*features} & {*asked_in(difference, "Feature")}
    )


RULES = [
    Rule("The APIs and versions in ApiVersions", ("ApiVersions",), _is_newer_api),
    Rule("The features in ApiVersions", ("ApiVersions",), _is_own_feature),
    Rule(
        "Lowering `metadata.version` or `eligible.leader.replicas.version`",
        ("UpdateFeatures",),
        lambda d: _updates(d, "metadata.version"),
    ),
    Rule(
        "Setting an unknown feature to level 0",
        ("UpdateFeatures",),
        lambda d: (
            codes_of(d) == (95, 0)
            and any(
                update["MaxVersionLevel"] == 0 and not update["Feature"].endswith(".version")
                for update in d.request.body["FeatureUpdates"]
            )
        ),
    ),
    Rule(
        "A partition, quota entity or feature that a changing request names twice",
        ("Produce", "DeleteRecords", "AlterClientQuotas", "UpdateFeatures"),
        lambda d: has_twins(d.request),
        parts=True,
    ),
    Rule("Anything else that a request names twice", None, _is_twins_answer),
    Rule("A topic that a request names with no partitions", None, _lacks_hollow_topic),
    Rule(
        "A request with two faults",
        tuple(_EITHER_FAULT),
        lambda d: codes_of(d) in _EITHER_FAULT[d.request.api],
        parts=True,
    ),
    Rule(
        "An ACL or filter with a number that means nothing there",
        _ACL_APIS,
        lambda d: (
            _has_senseless_acl_number(d)
            and (d.kafka is Silence.HUNG_UP or codes_of(d) in {(-1, 0), (-1, 42), (0, 42)})
        ),
        parts=True,
    ),
    Rule(
        "An unknown type of resource in DescribeConfigs, or a negative producer in WriteTxnMarkers",
        ("DescribeConfigs", "WriteTxnMarkers"),
        lambda d: (
            codes_of(d)
            and d.kafka in (_INVALID_REQUEST, _UNKNOWN_SERVER_ERROR)
            and (
                {*asked_in(d, "ResourceType")} - {2, 4, 8, 16, 32}
                or min(asked_in(d, "ProducerId"), default=0) < 0
            )
        ),
        parts=True,
    ),
    Rule(
        "An unknown operation in IncrementalAlterConfigs",
        ("IncrementalAlterConfigs",),
        lambda d: codes_of(d) == (-1, 42) and {*asked_in(d, "ConfigOperation")} - {0, 1, 2, 3},
    ),
    Rule(
        "An unknown type of election, for no partitions",
        ("ElectLeaders",),
        lambda d: codes_of(d) == (0, 42) and not any(asked_in(d, "Partitions")),
    ),
    Rule(
        "The end of a negative epoch",
        ("OffsetForLeaderEpoch",),
        lambda d: d.klamm == -1 and d.within[0].get("LeaderEpoch", 0) < -1,
    ),
    Rule(
        "A refused topic beyond the page of DescribeTopicPartitions",
        ("DescribeTopicPartitions",),
        lambda d: (
            d.path == "Topics"
            and d.klamm == ABSENT
            and d.kafka["ErrorCode"] == 29
            and d.within[0]["NextCursor"]
        ),
    ),
    Rule(
        "A refused deletion of a topic by its id",
        ("DeleteTopics",),
        lambda d: d.path == "Responses.Name" and d.klamm is None and d.within[0]["ErrorCode"] == 29,
    ),
    Rule(
        "A cursor within a page of the largest partition number",
        ("DescribeTopicPartitions",),
        lambda d: (
            (d.path.startswith("NextCursor") or (d.path, d.kafka) == ("Topics", ABSENT))
            and asked_in(d, "PartitionIndex") == [2**31 - 1]
        ),
    ),
    Rule("Metadata of a topic that has no usable name or id", ("Metadata",), _has_vague_topic),
    Rule(
        "A negative byte limit, or an unknown isolation level",
        ("Fetch", "ListOffsets"),
        _has_senseless_read_limit,
        parts=True,
    ),
    Rule(
        "A fetch by a node that is no replica",
        ("Fetch",),
        lambda d: {*asked_in(d, "ReplicaId")} != {-1},
        parts=True,
    ),
    Rule(
        "A fetch of the topic id zero",
        ("Fetch",),
        lambda d: codes_of(d) == (-1, 0) and NO_UUID in asked_in(d, "TopicId"),
        parts=True,
    ),
    Rule(
        "A fetch whose last fetched epoch has not begun",
        ("Fetch",),
        lambda d: codes_of(d) == (1, 0) and max(asked_in(d, "LastFetchedEpoch"), default=0) > 0,
        parts=True,
    ),
    Rule(
        "A fetch that empties its session by forgetting what it asks for",
        ("Fetch",),
        lambda d: (
            d.path == "Responses"
            and d.klamm == ABSENT
            and d.request.body.get("ForgottenTopicsData")
            and d.request.body["SessionEpoch"] > 0
            and d.within[0]["SessionId"] == 0
        ),
        parts=True,
    ),
    Rule("A partition of a session that has records, but no room", ("Fetch",), _lacks_crowded),
    Rule(
        "The turns of a session's partitions",
        ("Fetch",),
        lambda d: (
            d.path.endswith(("Responses", "Partitions", "Records"))
            and d.request.body.get("SessionEpoch", 0) > 0
            and d.request.body["MaxBytes"] < 100
        ),
        parts=True,
    ),
    Rule("The aborted transactions of a fetch", ("Fetch",), _is_aborted_later),
    Rule(
        "ListOffsets with a replica's id",
        ("ListOffsets",),
        lambda d: d.request.body["ReplicaId"] >= 0 and not codes_of(d),
    ),
    Rule(
        "The largest timestamp, after DeleteRecords",
        ("ListOffsets",),
        _is_newest_deleted,
        after="DeleteRecords",
    ),
    Rule(
        "A fetch session",
        ("Fetch",),
        lambda d: d.path == "SessionId" and d.klamm == 0 and _has_illegal_name(d),
        parts=True,
    ),
    Rule(
        "The log append time of a retried batch, under `CreateTime`",
        ("Produce",),
        lambda d: d.path.endswith("LogAppendTimeMs") and d.klamm == -1 and isinstance(d.kafka, int),
    ),
    Rule(
        "The log start offset of a refused batch",
        ("Produce",),
        lambda d: (
            d.path.endswith("LogStartOffset")
            and (d.within[0]["ErrorCode"], d.klamm == -1)
            in {(32, True), (47, False), (48, True), (_INVALID_RECORD, True)}
        ),
    ),
    Rule(
        "The heartbeat interval of the consumer protocol",
        ("ConsumerGroupHeartbeat",),
        lambda d: d.path == "HeartbeatIntervalMs" and 0 < d.klamm < d.kafka,
    ),
    Rule(
        "A static member that joins again under its own member id",
        ("ConsumerGroupHeartbeat",),
        lambda d: (
            codes_of(d) == (111, 0)
            and f"owned by {d.request.body['MemberId']} member" in d.within[0]["ErrorMessage"]
        ),
        parts=True,
    ),
    Rule(
        "A new subscription of a member that is giving up partitions",
        ("ConsumerGroupHeartbeat",),
        lambda d: (
            d.path == "Assignment"
            and d.klamm is None
            and d.request.body["SubscribedTopicNames"] is not None
            and 0 < d.request.body["MemberEpoch"] == d.within[0]["MemberEpoch"]
        ),
        parts=True,
    ),
    Rule(
        "OffsetFetch with a member's epoch and no id",
        ("OffsetFetch",),
        lambda d: codes_of(d) == (-1, 25) and None in asked_in(d, "MemberId"),
    ),
    Rule(
        "A committed leader epoch below -1",
        ("OffsetFetch",),
        lambda d: d.path.endswith("CommittedLeaderEpoch") and d.kafka < d.klamm == -1,
    ),
    Rule(
        "A member that begins to ask for the default assignor",
        ("ConsumerGroupHeartbeat",),
        lambda d: (
            d.path == "MemberEpoch"
            and d.klamm == d.kafka + 1
            and d.request.body["ServerAssignor"] == "uniform"
            and d.request.body["MemberEpoch"] in (0, d.kafka)
        ),
        parts=True,
    ),
    Rule(
        "The epoch before, from a member that is giving up partitions",
        ("ConsumerGroupHeartbeat",),
        lambda d: (
            codes_of(d) == (110, 0)
            and d.request.body["TopicPartitions"] == []
            and f"coordinator ({d.request.body['MemberEpoch'] + 1})" in d.within[0]["ErrorMessage"]
        ),
        parts=True,
    ),
    Rule(
        "A join with an empty subscription",
        ("ConsumerGroupHeartbeat",),
        lambda d: (
            d.path == "MemberEpoch"
            and d.klamm == d.kafka + 1
            and asked_in(d, "MemberEpoch", "SubscribedTopicNames") == [0, []]
        ),
        parts=True,
    ),
    Rule(
        "The assignments of a classic group that is rebalancing",
        ("DescribeGroups",),
        lambda d: (
            d.path.endswith("MemberAssignment")
            and not d.klamm
            and d.within[1]["GroupState"].endswith("Rebalance")
        ),
    ),
    Rule(
        "A group that has only an open transaction's offsets",
        ("TxnOffsetCommit",),
        lambda d: codes_of(d) == (25, 22),
    ),
    Rule(
        "The source of a `min.insync.replicas` that nobody set",
        ("CreateTopics", "DescribeConfigs"),
        lambda d: (
            _is_about(d, "min.insync.replicas")
            and ((d.kafka, d.klamm) == (3, _DEFAULT_CONFIG) or ".Synonyms" in d.path)
        ),
    ),
    Rule(
        "The synonyms of a topic's setting",
        ("DescribeConfigs",),
        lambda d: (
            d.path.endswith("Synonyms")
            and d.kafka == ABSENT
            and d.klamm["Source"] == _DEFAULT_CONFIG
        ),
    ),
    Rule(
        "The settings in the reply to CreateTopics",
        ("CreateTopics",),
        lambda d: d.path == "Topics.Configs.Value" and str(d.kafka).lower() == d.klamm,
    ),
    Rule(
        "Deleting the `min.insync.replicas` of all brokers",
        ("AlterConfigs",),
        lambda d: codes_of(d) == (_INVALID_CONFIG, 0) and _alters_brokers(d, ""),
    ),
    Rule(
        "Setting an unknown broker key at run time",
        _ALTER_CONFIGS,
        lambda d: (
            codes_of(d) == (0, _INVALID_REQUEST)
            and _alters_brokers(d, "", "1")
            and any("." not in key for key in asked_in(d, "Name"))
        ),
    ),
    Rule(
        "Removing a quota that such an entity cannot have",
        ("AlterClientQuotas",),
        lambda d: codes_of(d) == (0, _INVALID_REQUEST) and any(asked_in(d, "Remove")),
        parts=True,
    ),
    Rule(
        "A SCRAM credential with an empty salt or salted password",
        ("AlterUserScramCredentials",),
        lambda d: (
            codes_of(d) in {(0, 93), (-1, 93)} and b"" in asked_in(d, "Salt", "SaltedPassword")
        ),
        parts=True,
    ),
    Rule(
        "A refused request about reassignments",
        ("AlterPartitionReassignments", "ListPartitionReassignments"),
        lambda d: (
            (d.path == "AllowReplicationFactorChange" or (d.path, d.klamm) == ("Topics", ABSENT))
            and d.within[0]["ErrorCode"] == 31
        ),
    ),
    Rule(
        "A token for an owner that has a name and no type",
        ("CreateDelegationToken",),
        lambda d: (
            codes_of(d) in {(-1, 64), (-1, 65)} and asked_in(d, "OwnerPrincipalType") == [None]
        ),
    ),
    Rule(
        "Anything else that a request names twice",
        ("AlterReplicaLogDirs",),
        lambda d: len(names := asked_in(d, "Name")) > len({*names}),
    ),
    Rule(
        "Anything else that a request names twice",
        ("OffsetFetch",),
        lambda d: d.path == "Groups" and len(ids := asked_in(d, "GroupId")) > len({*ids}),
    ),
    Rule(
        "A refused DescribeUserScramCredentials",
        ("DescribeUserScramCredentials",),
        lambda d: (
            d.path in ("Results", "Results.User")
            and d.within[-1]["ErrorCode"] == 31
            and not any(values_in(d.klamm, "CredentialInfos"))
        ),
    ),
]


def may_part_unseen(request: Request, kafka: Outcome) -> bool:
    """Whether the brokers may have done different things, though their replies agree."""
    match request.api:
        case "Produce":
            is_enlisting = request.version >= 12 and request.body["TransactionalId"]
            is_malformed = kafka is Silence.HUNG_UP or error_codes(kafka) & {2, 21, 76, 87}
            return has_twins(request) or bool(is_enlisting and is_malformed)
        case "InitProducerId":
            return bool(error_codes(kafka) & {47, 90})
    return False


def _is_inexcusable(difference: Difference) -> bool:
    """Whether Klamm gave no answer, or did what Kafka denied the caller."""
    if isinstance(difference.klamm, Silence):
        return True
    if codes := codes_of(difference):
        return codes[0] in _DENIALS and codes[1] == 0
    return False


def rule_for(difference: Difference, earlier_apis: Collection[str]) -> Rule | None:
    if _is_inexcusable(difference):
        return None
    for rule in RULES:
        applies = rule.apis is None or difference.request.api in rule.apis
        if applies and rule.after in (None, *earlier_apis) and rule.matches(difference):
            return rule
    return None
