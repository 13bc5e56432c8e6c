"""Every codec, from every client that has it to every client that has it."""

from functools import cache

import pytest

from support import dump_log
from support.clients import CLIENTS, CODECS, Sending
from support.records import contents, numbered

each_client_and_codec = pytest.mark.parametrize(
    ("client", "codec"),
    [
        pytest.param(client, codec, id=f"{client.name}-{codec}")
        for client in CLIENTS
        for codec in client.codecs
    ],
    indirect=["client"],
)


@pytest.fixture(scope="module")
def written_with(cluster, admin):
    """Gives a topic that every client with the codec wrote to, and the records in it."""

    @cache
    def write(codec):
        topic, written = f"codec-{codec}", []
        admin.create_topic(topic)
        for writer in (client for client in CLIENTS if codec in client.codecs):
            # Each record shrinks by itself, since some clients compress only when that pays, and
            # together they span several blocks of snappy and lz4.
            records = numbered(writer.name, 100, padding=2000)
            writer(cluster.bootstrap).produce(topic, records, Sending(codec=codec))
            written += records
        return topic, written

    return write


@pytest.mark.parametrize("codec", CODECS)
def test_batches_are_stored_compressed(cluster, written_with, codec):
    """librdkafka quietly stops compressing if ApiVersions lacks certain old versions."""
    topic, written = written_with(codec)
    [segment] = cluster.nodes[0].segments(topic)
    batches = dump_log.batches(segment)
    assert {(batch["compresscodec"], batch["isvalid"]) for batch in batches} == {(codec, "true")}
    assert sum(int(batch["count"]) for batch in batches) == len(written)


@each_client_and_codec
def test_reads_every_writer(client, codec, written_with, group):
    topic, written = written_with(codec)
    read = client.consume(topic, group, len(written))
    assert contents(read) == written
    assert [each.offset for each in read] == list(range(len(written)))
