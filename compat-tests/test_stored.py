"""The data directories that earlier versions wrote still open, with all that is in them."""

import json
import shutil
import tarfile
from contextlib import closing

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, ResourceType
from kafka import KafkaAdminClient
from kafka import TopicPartition as Place
from kafka.protocol.admin import DescribeClientQuotasRequest, DescribeClientQuotasResponse
from kafka.record.default_records import DefaultRecordBatchBuilder

from stored import contents
from stored.clients import acls_of, first_offset, format_version, member, producer, read, send
from stored.writer import write_archive
from support import probes
from support.access import exchange
from support.admin import Admin
from support.klamm_command import klamm
from support.logins import DeniedError, Login, RefusedError, librdkafka
from support.records import Record
from support.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.klamm_only

ARCHIVES = sorted(contents.ARCHIVES.glob("format-*.tar.xz"))
NEW = Record("replaced", "new")


@pytest.fixture
def opened(tmp_path):
    with contents.new_cluster(tmp_path) as cluster:
        yield cluster


def unpack(archive, state, cluster):
    with tarfile.open(archive) as tar:
        # Python 3.11.3 and older have no filters, and 3.12 warns without one.
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(cluster.directory / "unpacked")
    return (cluster.directory / "unpacked" / state).rename(cluster.node(1).data)


def plain_logs(rounds):
    """The offsets and records of each partition that has no transactions."""
    segmented = [record for n in rounds for record in contents.segmented(n)]
    compressed = [
        record
        for n in rounds
        for codec in contents.CODECS
        for record in contents.compressed(n, codec)
    ]
    keyed = enumerate(record for n in rounds for record in contents.compacted(n))
    latest = {record.key: (offset, record) for offset, record in keyed}
    return {
        ("orders", 0): list(enumerate(it for n in rounds for it in contents.orders(n, 0))),
        ("orders", 1): list(enumerate(it for n in rounds for it in contents.orders(n, 1))),
        ("orders", 2): [],
        ("segmented", 0): list(enumerate(segmented))[len(rounds) * contents.SEGMENTED_DELETED :],
        ("compressed", 0): list(enumerate(compressed)),
        ("compacted", 0): sorted(latest.values()),
    }


def payments(rounds, *names):
    places = {"committed": 0, "aborted": 2, "open": 4, "plain": 5}
    return [
        (6 * (n - 1) + places[name], Record(None, f"{name}-{n}")) for n in rounds for name in names
    ]


def end_of(log):
    return log[-1][0] + 1 if log else 0


def committed(cluster, *place):
    return read(cluster, *place, isolation="read_committed")


def settings(client, kind, name, source):
    [reply] = client.describe_configs([ConfigResource(kind, name)]).values()
    return {key: it.value for key, it in reply.result().items() if it.source == source.value}


def check_metadata(cluster, admin, client, rounds):
    partitions = {topic: count for topic, (count, _) in contents.TOPICS.items()}
    assert admin.topics() == partitions | {"__consumer_offsets": 2, "__transaction_state": 2}
    for topic, (_, own) in contents.TOPICS.items():
        assert admin.own_settings(topic) == own

    broker, group = (ResourceType.BROKER, "1"), (ResourceType.GROUP, contents.GROUPS["consumer"])
    of_broker = contents.broker_settings(rounds[-1])
    assert settings(client, *broker, ConfigSource.DYNAMIC_BROKER_CONFIG) == of_broker
    of_all = settings(client, *broker, ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG)
    assert of_all == contents.CLUSTER_SETTINGS
    assert settings(client, *group, ConfigSource.GROUP_CONFIG) == contents.GROUP_SETTINGS

    acls = client.describe_acls(acls_of(None)).result()
    assert sorted(acls) == sorted(acl for n in rounds for acl in contents.acls(n))

    users = client.describe_user_scram_credentials().result()
    assert {
        name: {(it.mechanism, it.iterations) for it in user.scram_credential_infos}
        for name, user in users.items()
    } == {f"user-{n}": set(contents.MECHANISMS.values()) for n in rounds}

    with cluster.node(1).connect(PATIENCE_SECONDS) as peer:
        request = DescribeClientQuotasRequest(components=[], strict=False)
        quotas = exchange(peer, request, DescribeClientQuotasResponse, version=0).entries
    assert {
        tuple((it.entity_type, it.entity_name) for it in entry.entity): {
            it.key: it.value for it in entry.values
        }
        for entry in quotas
    } == {(("user", f"user-{n}"),): contents.quota(n) for n in rounds}


def check_records(cluster, admin, inspector, rounds):
    logs = plain_logs(rounds)
    for place, log in logs.items():
        assert admin.end_offsets(place[0])[place[1]] == end_of(log)
        assert read(cluster, *place) == log

    # These go through both indexes.
    log = logs["segmented", 0]
    assert admin.start_offsets("segmented") == [log[0][0]]
    assert read(cluster, "segmented", start=log[-12][0]) == log[-12:]
    place = Place("segmented", 0)
    for offset, _ in log:
        found = inspector.list_partition_offsets({place: contents.EPOCH_MS + offset})
        assert found[place].offset == offset


def check_transactions(cluster, admin, inspector, rounds):
    """The open ones are overdue, so a coordinator that knows of them aborts them at once.

    The ids of the others expire after a week, so nothing may depend on those.
    """
    end = 7 * len(rounds)
    wait_until("they are aborted", lambda: admin.end_offsets("payments") == [end])
    ids = [f"open-{n}" for n in rounds]
    wait_until(
        "their coordinator says so",
        lambda: all(
            it.state == "CompleteAbort" for it in inspector.describe_transactions(ids).values()
        ),
    )
    assert read(cluster, "payments") == payments(rounds, "committed", "aborted", "open", "plain")
    assert committed(cluster, "payments") == payments(rounds, "committed", "plain")
    assert admin.committed("ledger") == {("payments", 0): 6 * rounds[-1] - 5}


def check_groups(admin, client, rounds):
    for protocol, group in contents.GROUPS.items():
        assert admin.committed(group) == {("orders", 0): rounds[-1] + 1}
        [reply] = client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]).values()
        assert [it.metadata for it in reply.result().topic_partitions] == [f"note-{rounds[-1]}"]

        described = client.describe_consumer_groups([group])[group].result()
        assert described.type.name == protocol.upper()
        [static] = described.members
        assert static.group_instance_id == "member"
        owned = [(it.topic, it.partition) for it in static.assignment.topic_partitions]
        assert sorted(owned) == [("orders", n) for n in range(3)]


def retry_as_each_idempotent_producer(cluster, admin, inspector, rounds):
    """Each wrote four batches of one record."""
    place, ends = Place("orders", 0), admin.end_offsets("orders")
    known = inspector.describe_producers([place])[place].active_producers
    assert [it.last_sequence for it in known] == [3] * len(rounds)

    def resend(state, sequence):
        batch = DefaultRecordBatchBuilder(
            magic=2,
            compression_type=0,
            is_transactional=False,
            producer_id=state.producer_id,
            producer_epoch=state.producer_epoch,
            base_sequence=sequence,
            batch_size=1000,
        )
        batch.append(0, timestamp=contents.EPOCH_MS, key=None, value=b"again", headers=[])
        return probes.produce(cluster.node(1), "orders", bytes(batch.build()))

    for state in known:
        assert resend(state, 1) == 0
        assert resend(state, 5) == KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert admin.end_offsets("orders") == ends


def log_in(cluster, admin, rounds):
    def login(mechanism, user, password=None):
        at = Login.at(cluster.address("USERS"), "SASL_PLAINTEXT")
        return at | Login.by_password(mechanism, user, password or contents.password(user))

    for user in (f"user-{n}" for n in rounds):
        admin.create_topic(f"{user}.open")
        admin.create_topic(f"{user}.shut")
        librdkafka(login("SCRAM-SHA-256", user), f"{user}.open")
        for topic in f"{user}.shut", "orders":
            with pytest.raises(DeniedError):
                librdkafka(login("SCRAM-SHA-512", user), topic)
    for refused in login("SCRAM-SHA-256", "user-1", "wrong"), login("SCRAM-SHA-256", "user-0"):
        with pytest.raises(RefusedError):
            librdkafka(refused, "orders")


def restore_topics(cluster, admin, rounds):
    topics = [f"deleted-{n}" for n in rounds]
    listed = json.loads(klamm(cluster, "topic", "deleted", "--json"))["deleted"]
    assert sorted(it["name"] for it in listed) == topics
    for topic in topics:
        klamm(cluster, "topic", "restore", topic)
        assert admin.end_offsets(topic) == [1]
        assert read(cluster, topic) == [(0, Record(None, topic))]
        assert admin.own_settings(topic) == contents.DELETED_SETTINGS
        assert admin.committed(topic) == {(topic, 0): 1}


def write_more(cluster, rounds):
    """Returns what each partition must then hold."""
    for protocol in contents.GROUPS:
        with closing(member(cluster, protocol)) as consumer:
            assert first_offset(consumer) == rounds[-1] + 1
            consumer.commit(offsets=[TopicPartition("orders", 0, 4)], asynchronous=False)

    # If it got an id that was handed out before, its records would pass for duplicates.
    logs = plain_logs(rounds)
    with producer(cluster, {"enable.idempotence": True}) as client:
        for (topic, partition), log in logs.items():
            end = end_of(log)
            send(client, topic, end, [NEW], partition)
            log.append((end, NEW))
    compacted = [it for it in logs["compacted", 0] if it[1].key != NEW.key or it[1] == NEW]
    wait_until("it is compacted", lambda: read(cluster, "compacted") == compacted)

    end = 7 * len(rounds)
    with producer(cluster, {"transactional.id": "open-1"}) as client:
        client.init_transactions(PATIENCE_SECONDS)
        client.begin_transaction()
        send(client, "payments", end, [NEW])
        client.commit_transaction(PATIENCE_SECONDS)
    paid = [*payments(rounds, "committed", "plain"), (end, NEW)]
    wait_until("it is stable", lambda: committed(cluster, "payments") == paid)
    return logs | {("compacted", 0): compacted, ("payments", 0): paid}


def check_and_use(cluster, rounds):
    cluster.start()
    with (
        Admin(cluster.bootstrap) as admin,
        AdminClient({"bootstrap.servers": cluster.bootstrap}) as client,
        closing(KafkaAdminClient(bootstrap_servers=cluster.bootstrap)) as inspector,
    ):
        check_metadata(cluster, admin, client, rounds)
        check_records(cluster, admin, inspector, rounds)
        check_transactions(cluster, admin, inspector, rounds)
        check_groups(admin, client, rounds)
        retry_as_each_idempotent_producer(cluster, admin, inspector, rounds)
        log_in(cluster, admin, rounds)
        restore_topics(cluster, admin, rounds)
    logs = write_more(cluster, rounds)

    # Old files and new ones now lie side by side.
    cluster.node(1).stop()
    cluster.start()
    with Admin(cluster.bootstrap) as admin:
        for place, log in logs.items():
            # This waits until it is served.
            admin.end_offsets(place[0])
            assert committed(cluster, *place) == log
        for group in contents.GROUPS.values():
            assert admin.committed(group) == {("orders", 0): 4}


@pytest.mark.parametrize("state", contents.ROUNDS)
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def test_a_stored_directory_opens_with_all_that_it_holds(opened, archive, state):
    unpack(archive, state, opened)
    check_and_use(opened, contents.ROUNDS[state])
    assert archive.name == f"format-{format_version(opened)}.tar.xz"


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def test_the_snapshot_and_the_log_give_the_metadata_without_sleds_cache(opened, archive):
    shutil.rmtree(unpack(archive, "killed", opened) / "quorum" / "state")
    opened.start()
    with (
        Admin(opened.bootstrap) as admin,
        AdminClient({"bootstrap.servers": opened.bootstrap}) as client,
    ):
        check_metadata(opened, admin, client, contents.ROUNDS["killed"])


def test_the_present_format_has_an_archive_that_the_writer_does_not_replace(tmp_path):
    for archive in ARCHIVES:
        (tmp_path / archive.name).touch()
    with pytest.raises(FileExistsError, match="never replaced"):
        write_archive(tmp_path)
    assert not any(path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.full
def test_what_the_writer_writes_today_passes_too(opened, tmp_path):
    """This waits until the open transactions are overdue."""
    unpack(write_archive(tmp_path), "killed", opened)
    check_and_use(opened, contents.ROUNDS["killed"])
