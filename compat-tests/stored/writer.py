"""Has real clients fill a real node, and packs its data directory."""

import io
import shutil
import tarfile
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
    ScramCredentialInfo,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)
from kafka.protocol.admin import AlterClientQuotasRequest, AlterClientQuotasResponse

from support import probes
from support.access import exchange
from support.admin import Admin
from support.cluster import Cluster
from support.klamm_command import klamm
from support.records import Record
from support.waiting import PATIENCE_SECONDS, wait_until

from . import contents
from .clients import acls_of, first_offset, format_version, member, producer, read, send

_SNAPSHOT_BYTES = "metadata.log.max.record.bytes.between.snapshots"


def write_archive(directory: Path) -> Path:
    """Raises FileExistsError if `directory` has one for the broker's format."""
    with TemporaryDirectory() as name:
        scratch = Path(name)
        with contents.new_cluster(scratch, {_SNAPSHOT_BYTES: 1}) as cluster:
            [node] = cluster.nodes
            cluster.start()
            archive = directory / f"format-{format_version(cluster)}.tar.xz"
            if archive.exists():
                raise FileExistsError(f"{archive} exists, and an archive is never replaced")

            began = time.monotonic()
            _write_round(cluster, 1)
            wait_until("there is a snapshot", (node.data / "quorum" / "snapshot").exists)
            node.stop()
            shutil.copytree(node.data, scratch / "stopped")

            node.amend({_SNAPSHOT_BYTES: 1 << 30})
            cluster.start()
            _write_round(cluster, 2)
            node.kill()
            shutil.copytree(node.data, scratch / "killed")
            if (time.monotonic() - began) * 1000 >= contents.TRANSACTION_TIMEOUT_MS:
                raise TimeoutError("an open transaction may have timed out; use an idler machine")
        packed = _pack(scratch)
    with archive.open("xb") as file:
        file.write(packed)
    return archive


def _pack(scratch: Path) -> bytes:
    """With no owners, times or paths of the machine."""

    def neutral(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        if entry.isfile() and scratch.name.encode() in (scratch / entry.name).read_bytes():
            raise ValueError(f"{entry.name} holds the path of its data directory")
        entry.uid = entry.gid = entry.mtime = 0
        entry.uname = entry.gname = ""
        entry.mode = 0o755 if entry.isdir() else 0o644
        return entry

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz", preset=9) as tar:
        for state in contents.ROUNDS:
            tar.add(scratch / state, state, filter=neutral)
    return packed.getvalue()


def _write_round(cluster: Cluster, round_: int) -> None:
    bootstrap: dict[str, Any] = {"bootstrap.servers": cluster.bootstrap}
    with Admin(cluster.bootstrap) as admin, AdminClient(bootstrap) as client:
        _change_settings(cluster, client, round_)
        _add_user(cluster, client, round_)
        if round_ == 1:
            for topic, (partitions, settings) in contents.TOPICS.items():
                admin.create_topic(topic, partitions, settings)
        _delete_topics(cluster, admin, round_)
        _write_records(cluster, admin, round_)
        _join_groups(cluster, round_)
        _write_transactions(cluster, admin, round_)


def _wait_for(replies: Mapping[Any, Future[Any]]) -> None:
    for reply in replies.values():
        reply.result()


def _change_settings(cluster: Cluster, client: AdminClient, round_: int) -> None:
    for key, value in contents.CLUSTER_SETTINGS.items():
        assert probes.set_for_all_brokers(cluster.node(1), cluster.access, key, value) == 0
    for kind, name, settings in [
        (ResourceType.BROKER, "1", contents.broker_settings(round_)),
        (ResourceType.GROUP, contents.GROUPS["consumer"], contents.GROUP_SETTINGS),
    ]:
        changes = [
            ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
            for key, value in settings.items()
        ]
        resource = ConfigResource(kind, name, incremental_configs=changes)
        _wait_for(client.incremental_alter_configs([resource]))


def _add_user(cluster: Cluster, client: AdminClient, round_: int) -> None:
    """Another user and its ACLs come and go, which leaves removals in the metadata."""
    user = f"user-{round_}"
    for mechanism, iterations in contents.MECHANISMS.values():
        hashing = ScramCredentialInfo(mechanism, iterations)
        for name in user, "user-0":
            login = UserScramCredentialUpsertion(name, hashing, contents.password(name).encode())
            _wait_for(client.alter_user_scram_credentials([login]))
        removal = UserScramCredentialDeletion("user-0", mechanism)
        _wait_for(client.alter_user_scram_credentials([removal]))

    _wait_for(client.create_acls([*contents.acls(round_), *contents.acls(0)]))
    _wait_for(client.delete_acls([acls_of("User:user-0")]))

    # Neither Python client has a method for quotas.
    entry = AlterClientQuotasRequest.EntryData
    limits = [
        entry.OpData(key=key, value=value, remove=False)
        for key, value in contents.quota(round_).items()
    ]
    entity = [entry.EntityData(entity_type="user", entity_name=user)]
    request = AlterClientQuotasRequest(entries=[entry(entity=entity, ops=limits)])
    with cluster.node(1).connect(PATIENCE_SECONDS) as peer:
        reply = exchange(peer, request, AlterClientQuotasResponse, version=0)
    assert not reply.entries[0].error_code, reply


def _delete_topics(cluster: Cluster, admin: Admin, round_: int) -> None:
    for topic in f"deleted-{round_}", "purged":
        admin.create_topic(topic, 1, contents.DELETED_SETTINGS)
        with producer(cluster) as client:
            send(client, topic, 0, [Record(None, topic)])
        with closing(Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": topic})) as it:
            it.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)
        admin.delete_topic(topic)
    klamm(cluster, "topic", "purge", "purged")


def _write_records(cluster: Cluster, admin: Admin, round_: int) -> None:
    def append(client: Producer, topic: str, records: list[Record], partition: int = 0) -> None:
        send(client, topic, admin.end_offsets(topic)[partition], records, partition)

    with producer(cluster, {"enable.idempotence": True, "batch.num.messages": 1}) as client:
        for partition in 0, 1:
            append(client, "orders", contents.orders(round_, partition), partition)

    for codec in contents.CODECS:
        with producer(cluster, {"compression.type": codec, "linger.ms": 1000}) as client:
            append(client, "compressed", contents.compressed(round_, codec))

    with producer(cluster, {"batch.num.messages": 1}) as client:
        append(client, "segmented", contents.segmented(round_))
        append(client, "compacted", contents.compacted(round_))
    admin.delete_records("segmented", round_ * contents.SEGMENTED_DELETED)

    def is_compacted() -> bool:
        keys = [record.key for _, record in read(cluster, "compacted")]
        return len(keys) == len(set(keys))

    wait_until("each key has one record", is_compacted)


def _join_groups(cluster: Cluster, round_: int) -> None:
    for protocol in contents.GROUPS:
        with closing(member(cluster, protocol)) as consumer:
            first_offset(consumer)
            position = TopicPartition("orders", 0, round_ + 1, metadata=f"note-{round_}")
            consumer.commit(offsets=[position], asynchronous=False)


def _write_transactions(cluster: Cluster, admin: Admin, round_: int) -> None:
    """Six offsets: a commit and an abort with their markers, an open one, and a plain record."""
    [start] = admin.end_offsets("payments")
    with closing(Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": "ledger"})) as it:
        ledger = it.consumer_group_metadata()

    def begin(name: str, offset: int) -> Producer:
        timeout = {"transaction.timeout.ms": contents.TRANSACTION_TIMEOUT_MS}
        client = producer(cluster, {"transactional.id": f"{name}-{round_}", **timeout})
        client.init_transactions(PATIENCE_SECONDS)
        client.begin_transaction()
        wait_until("the marker is written", lambda: admin.end_offsets("payments") == [offset])
        send(client, "payments", offset, [Record(None, f"{name}-{round_}")])
        position = TopicPartition("payments", 0, offset + 1)
        client.send_offsets_to_transaction([position], ledger, PATIENCE_SECONDS)
        return client

    begin("committed", start).commit_transaction(PATIENCE_SECONDS)
    begin("aborted", start + 2).abort_transaction(PATIENCE_SECONDS)
    # The producer is dropped rather than closed, which would abort.
    begin("open", start + 4)
    with producer(cluster) as client:
        send(client, "payments", start + 5, [Record(None, f"plain-{round_}")])
