"""The steps of docs/backup.md, with only its hosts, ports and paths replaced."""

import os
import re
import select
import shutil
import signal
import socket
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from support import health, probes
from support.admin import QUICK_RECONNECT, Admin
from support.brokers import broker_under_test
from support.cluster import Cluster
from support.guarded import GuardedCluster, Listener
from support.logins import DeniedError, Login, RefusedError, librdkafka
from support.manual import blocks, replaced, shell
from support.process import ProcessError
from support.tools import TOOLS
from support.transactions import read_committed
from support.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.klamm_only

ARCHIVE, UNPACK, RESTORE, SERVE = blocks("docs/backup.md", "sh")
[NEW_SETTINGS] = blocks("docs/backup.md", "properties")
ORDERS_SETTINGS = {"retention.ms": "123456789", "compression.type": "zstd"}
PARTITIONS = range(3)


def new_cluster(directory):
    scram = Listener("SASL_PLAINTEXT", {"sasl.enabled.mechanisms": "SCRAM-SHA-256"})
    few = {"offsets.topic.num.partitions": 3, "transaction.state.log.num.partitions": 3}
    return GuardedCluster(directory, {"USERS": scram}, size=3, settings=few)


def follow(step, node, backup=""):
    places = {
        "/backup/node1.tar": f"{backup}/node{node.id}.tar",
        "/var/lib/klamm": node.data,
        "server.properties": node.properties,
    }
    return shell(replaced(step, places)).stdout


def parsed(properties):
    return dict(re.findall(r"^(\S+?)=(.*)$", properties, re.M))


def prepare(node, original, backup):
    """Steps 1 and 2. The node has the original's settings, but for the keys that the page names."""
    follow(UNPACK, node, backup)
    own, changed = parsed(node.properties.read_text()), parsed(NEW_SETTINGS)
    shutil.copy(original.node(node.id).properties, node.properties)
    node.amend(changed | {key: own[key] for key in [*changed, "log.dirs"] if key in own})


def restore(copy, original, backup):
    for node in copy.nodes:
        prepare(node, original, backup)
        follow(RESTORE, node)


def start(cluster):
    assert SERVE == "klamm serve server.properties\n"
    cluster.start()
    health.wait_until_whole(cluster, check_disks=False)


def stop(cluster):
    running = [node for node in cluster.nodes if node.running]
    for node in running:
        node.server.send(signal.SIGTERM)
    for node in running:
        node.wait_for_exit()


def put_back(node, backup):
    shutil.rmtree(node.data)
    follow(UNPACK, node, backup)


def send(producer, topic, value, partitions=PARTITIONS):
    errors = []
    for n in partitions:
        producer.produce(topic, value, partition=n, on_delivery=lambda it, _: errors.append(it))
    assert producer.flush(PATIENCE_SECONDS) == 0
    assert not any(errors)


def producer_for(cluster, settings=None):
    quick = {"linger.ms": 0, "retry.backoff.ms": 10, **QUICK_RECONNECT}
    return Producer({"bootstrap.servers": cluster.bootstrap, **quick, **(settings or {})})


def write(cluster, topic, value, partitions=PARTITIONS):
    with producer_for(cluster) as producer:
        send(producer, topic, value, partitions)


def pay(cluster, value, *, leave_open=None):
    """The producer is dropped rather than closed, which would abort what is open."""
    till = producer_for(cluster, {"transactional.id": "till", "transaction.timeout.ms": 900_000})
    till.init_transactions(PATIENCE_SECONDS)
    till.begin_transaction()
    send(till, "payments", value)
    till.commit_transaction(PATIENCE_SECONDS)
    if leave_open:
        till.begin_transaction()
        send(till, "payments", leave_open)


def values(cluster, topic):
    """The committed ones, which must be the same in every partition."""
    with Admin(cluster.bootstrap) as admin:
        log = read_committed(cluster.bootstrap, admin, topic)
        count = admin.topics()[topic]
    first, *others = ([it.record.value for it in log if it.partition == n] for n in range(count))
    assert all(other == first for other in others)
    return first


def cluster_id(cluster):
    with AdminClient({"bootstrap.servers": cluster.bootstrap}) as client:
        return client.list_topics(timeout=PATIENCE_SECONDS).cluster_id


def fill(cluster):
    with Admin(cluster.bootstrap) as admin:
        admin.create_placed_topic("orders", health.rotations(cluster), ORDERS_SETTINGS)
        admin.create_placed_topic("payments", health.rotations(cluster))
    write(cluster, "orders", "first")
    member = {"bootstrap.servers": cluster.bootstrap, "group.id": "billing"}
    with closing(Consumer(member)) as consumer:
        consumer.commit(offsets=[TopicPartition("orders", 2, 1)], asynchronous=False)
    pay(cluster, "finished", leave_open="open")
    with AdminClient({"bootstrap.servers": cluster.bootstrap}) as client:
        hashing = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
        user = UserScramCredentialUpsertion("shop", hashing, b"shop-secret")
        client.alter_user_scram_credentials([user])["shop"].result()
    cluster.reserve("baskets", "shop")


def check_all_but_orders(copy):
    """What `fill` left is there, and works."""
    with Admin(copy.bootstrap) as admin:
        assert admin.own_settings("orders") == ORDERS_SETTINGS
        assert admin.committed("billing") == {("orders", 2): 1}

    # The open transaction still holds readers back, behind one record and its marker.
    with closing(Consumer({"bootstrap.servers": copy.bootstrap, "group.id": "-"})) as reader:
        stable = reader.get_watermark_offsets(TopicPartition("payments", 0), PATIENCE_SECONDS)
    assert stable == (0, 2)
    pay(copy, "restored")
    assert values(copy, "payments") == ["finished", "restored"]

    def shop(password):
        at = Login.at(copy.address("USERS"), "SASL_PLAINTEXT")
        return at | Login.by_password("SCRAM-SHA-256", "shop", password)

    librdkafka(shop("shop-secret"), "baskets")
    with pytest.raises(DeniedError):
        librdkafka(shop("shop-secret"), "orders")
    with pytest.raises(RefusedError):
        librdkafka(shop("guessed"), "baskets")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with new_cluster(tmp_path_factory.mktemp("original")) as cluster:
        start(cluster)
        fill(cluster)
        yield cluster


def take_snapshots(cluster, directory):
    """A frozen process changes no file, so its archive is an atomic snapshot."""
    for node in cluster.nodes:
        health.wait_until_whole(cluster)
        write(cluster, "orders", f"before snapshot {node.id}")
        with node.frozen():
            os.waitpid(node.server.pid, os.WUNTRACED)
            follow(ARCHIVE, node, directory)


def test_a_stopped_clusters_backup_is_restored_beside_the_running_original(original, tmp_path):
    start(original)
    backed_up = values(original, "orders")
    stop(original)
    for node in original.nodes:
        follow(ARCHIVE, node, tmp_path)
    start(original)
    write(original, "orders", "after the backup")

    with new_cluster(tmp_path / "copy") as copy:
        for node in copy.nodes:
            follow(UNPACK, node, tmp_path)
            with pytest.raises(ProcessError, match="is a copy of the node that is running"):
                follow(SERVE, node)
            shutil.rmtree(node.data)

        restore(copy, original, tmp_path)
        start(copy)
        assert cluster_id(copy) == parsed(NEW_SETTINGS)["cluster.id"] != cluster_id(original)
        check_all_but_orders(copy)
        write(copy, "orders", "only in the copy")
        write(original, "orders", "only in the original")
        assert values(copy, "orders") == [*backed_up, "only in the copy"]

    health.wait_until_whole(original)
    assert values(original, "orders") == [*backed_up, "after the backup", "only in the original"]


def test_snapshots_of_different_moments_are_restored_and_no_old_address_is_dialled(
    original, tmp_path
):
    start(original)
    take_snapshots(original, tmp_path)
    backed_up = values(original, "orders")
    for node in original.nodes:
        node.kill()

    with ExitStack() as stack:
        ports = [port for node in original.nodes for port in (node.port, node.controller_port)]
        old = [stack.enter_context(socket.create_server(("127.0.0.1", port))) for port in ports]
        copy = stack.enter_context(new_cluster(tmp_path / "copy"))
        restore(copy, original, tmp_path)
        # Unlike a list of voters, these do not override the addresses that a node remembers.
        servers = ",".join(node.controller_address for node in copy.nodes)
        for node in copy.nodes:
            node.amend(
                {"controller.quorum.voters": "", "controller.quorum.bootstrap.servers": servers}
            )
        start(copy)
        assert values(copy, "orders") == backed_up
        check_all_but_orders(copy)
        assert select.select(old, [], [], 0)[0] == []


@pytest.mark.full
def test_a_copy_whose_settings_name_the_originals_voters_is_refused(original, tmp_path):
    start(original)
    take_snapshots(original, tmp_path)
    before = values(original, "orders")
    with new_cluster(tmp_path / "copy") as copy:
        restore(copy, original, tmp_path)
        for node in copy.nodes:
            voters = [node if each.id == node.id else each for each in original.nodes]
            listed = ",".join(f"{each.id}@{each.controller_address}" for each in voters)
            node.amend({"controller.quorum.voters": listed})
            with pytest.raises(ProcessError, match="but the quorum is that of cluster"):
                follow(SERVE, node)
    health.wait_until_whole(original)
    write(original, "orders", "unharmed")
    assert values(original, "orders") == [*before, "unharmed"]


@pytest.mark.full
@pytest.mark.parametrize("min_isr", [1, 2])
def test_a_mere_broker_is_restored_and_a_node_without_a_backup_starts_empty(tmp_path, min_isr):
    with new_cluster(tmp_path / "original") as original, new_cluster(tmp_path / "copy") as copy:
        for cluster in original, copy:
            cluster.add_node()
        start(original)
        with Admin(original.bootstrap) as admin:
            placement = [[2, 4], [2, 3], [2, 1]]
            admin.create_placed_topic("orders", placement, {"min.insync.replicas": min_isr})
        write(original, "orders", "first")
        # It leaves the ISR, as any node may that stops a moment before the others.
        original.node(4).stop()
        stop(original)
        for node in original.nodes:
            follow(ARCHIVE, node, tmp_path)

        restore(copy, original, tmp_path)
        copy.replace_disk(copy.node(2))
        rescued = rescue_what_counts_only_on(copy.node(2), copy)
        assert ("0" in rescued) == (min_isr == 1)
        start(copy)
        assert values(copy, "orders") == ["first"]


def rescue_what_counts_only_on(absent, cluster):
    """The steps of "Losing a disk" in docs/recovery.md. Returns the partitions that needed them."""
    others = [node for node in cluster.nodes if node is not absent]
    for node in others:
        node.spawn()
    wait_until("the others are ready", lambda: all(node.ready for node in others))
    orders = ["--bootstrap-server", others[0].address, "--topic", "orders"]
    listing = TOOLS.run("topics", *orders, "--describe", "--unavailable-partitions").stdout
    rows = re.findall(r"Partition: (\d+).*\tElr: (\S*)\s+LastKnownElr: ?(\S*)", listing)
    needy = [number for number, elr, last in rows if elr + last == str(absent.id)]
    for number in needy:
        TOOLS.run("leader-election", *orders, "--election-type", "unclean", "--partition", number)
    return needy


@pytest.mark.full
@pytest.mark.parametrize("keeps_quorum", [True, False], ids=["whole", "without-its-quorum-folder"])
def test_one_node_that_is_put_back_leads_nothing_with_its_old_records(tmp_path, keeps_quorum):
    with new_cluster(tmp_path / "cluster") as cluster:
        # The other replica is no voter, so that the quorum lasts while both are down.
        restored, other = cluster.node(1), cluster.add_node()
        start(cluster)
        with Admin(cluster.bootstrap) as admin:
            admin.create_placed_topic("orders", [[1, other.id]] * 3, {"min.insync.replicas": 2})
        write(cluster, "orders", "old")
        restored.stop()
        follow(ARCHIVE, restored, tmp_path)
        start(cluster)
        write(cluster, "orders", "new")

        other.stop()
        restored.stop()
        put_back(restored, tmp_path)
        if not keeps_quorum:
            shutil.rmtree(restored.data / "quorum")
        restored.spawn()
        restored.wait_until_serving(3)
        partitions = wait_until("it answers", lambda: probes.partitions(restored, "orders"))
        assert [each.leader for each in partitions] == [-1] * 3

        start(cluster)
        health.restore_preferred_leaders(cluster)
        assert values(cluster, "orders") == ["old", "new"]


def test_a_single_node_is_restored_and_mistakes_change_nothing(own_cluster, own_admin, tmp_path):
    own_admin.create_topic("orders", 3)
    write(own_cluster, "orders", "first")
    take_snapshots(own_cluster, tmp_path)
    backed_up = values(own_cluster, "orders")

    def refused(step, node, why):
        with pytest.raises(ProcessError, match=why):
            follow(step, node)

    [running] = own_cluster.nodes
    refused(RESTORE, running, "set cluster.id to a new name")
    refused(RESTORE.strip() + " --override cluster.id=new", running, "in use by another process")

    with Cluster(broker_under_test(), tmp_path / "copy") as copy:
        [node] = copy.nodes
        refused(RESTORE.strip() + " --override cluster.id=new", node, "has no meta.properties")
        prepare(node, own_cluster, tmp_path)
        refused(SERVE, node, "belongs to cluster.id")
        refused(RESTORE.replace("from 1", "from 2"), node, "do not list as a voter")
        same_id = f" --override cluster.id={cluster_id(own_cluster)}"
        refused(RESTORE.strip() + same_id, node, "needs a new value")
        if os.geteuid() == 0:
            os.chown(node.data / "meta.properties", 1000, -1)
            refused(RESTORE, node, "run this as that user")
            os.chown(node.data / "meta.properties", 0, -1)

        # As if the command had been interrupted before its last write.
        identity = (node.data / "meta.properties").read_text()
        follow(RESTORE, node)
        (node.data / "meta.properties").write_text(identity)
        refused(SERVE, node, "belongs to cluster.id")
        assert "1 topics and 3 partitions" in follow(RESTORE, node)
        refused(RESTORE, node, "it is restored")
        start(copy)
        assert values(copy, "orders") == backed_up

    running.kill()
    with Cluster(broker_under_test(), tmp_path / "plain") as plain:
        follow(UNPACK, plain.node(1), tmp_path)
        start(plain)
        assert values(plain, "orders") == backed_up
