"""kafka-dump-log reads the broker's files."""

import json
import random

from support.clients import CODECS, KafkaPython, Sending
from support.dump_log import dump, entries
from support.records import Record, numbered


def test_segments_and_indexes_after_a_roll_and_a_clean_stop(own_cluster, own_admin, topic):
    [node] = own_cluster.nodes
    own_admin.create_topic(topic, config={"segment.bytes": 1 << 20})
    written = []
    # Hexadecimal noise, which no codec shrinks by more than half.
    noise = random.Random(1)
    for codec in CODECS:
        records = [Record(f"{codec}-{n}", noise.randbytes(500).hex()) for n in range(700)]
        KafkaPython(own_cluster.bootstrap).produce(topic, records, Sending(codec=codec))
        written += records
    node.stop()

    segments = node.segments(topic)
    assert len(segments) >= 3
    dumped = []
    for segment in segments:
        lines = dump(segment, "--deep-iteration", "--print-data-log")
        batches, records = entries(lines, "baseOffset"), entries(lines, "| offset")
        assert {(batch["magic"], batch["isvalid"]) for batch in batches} == {("2", "true")}
        assert int(segment.stem) == int(batches[0]["baseOffset"])
        dumped += records
        check_offset_index(segment.with_suffix(".index"), batches)
        check_time_index(segment.with_suffix(".timeindex"), batches)

    assert [Record(each["key"], each["payload"]) for each in dumped] == written
    assert [int(each["offset"]) for each in dumped] == list(range(len(written)))


def check_offset_index(index, batches):
    assert f"{index} passed sanity check." in dump(index, "--index-sanity-check")
    dump(index, "--verify-index-only")
    indexed = [(entry["offset"], entry["position"]) for entry in entries(dump(index), "offset")]
    assert indexed
    assert set(indexed) <= {(batch["lastOffset"], batch["position"]) for batch in batches}


def check_time_index(index, batches):
    assert f"{index} passed sanity check." in dump(index, "--index-sanity-check")
    dump(index, "--verify-index-only")
    indexed = [(entry["timestamp"], entry["offset"]) for entry in entries(dump(index), "timestamp")]
    assert set(indexed) <= {(batch["CreateTime"], batch["lastOffset"]) for batch in batches}
    # A closed segment's last entry is its newest timestamp, which retention goes by.
    assert int(indexed[-1][0]) == max(int(batch["CreateTime"]) for batch in batches)


def test_the_offsets_decoder_reads_groups_and_commits(own_cluster, own_admin, topic, group):
    [node] = own_cluster.nodes
    own_admin.create_topic(topic)
    client = KafkaPython(own_cluster.bootstrap)
    client.produce(topic, numbered("record", 7))
    client.consume(topic, group, 7)
    node.stop()

    [segment] = [
        segment
        for segment in node.data.glob("__consumer_offsets-*/*.log")
        if segment.stat().st_size > 0
    ]
    decoded = [
        [json.loads(part)["data"] for part in line.split(" key: ")[1].split(" payload: ")]
        for line in dump(segment, "--offsets-decoder")
        if line.startswith("| offset")
    ]
    commits = [v for k, v in decoded if k == {"group": group, "topic": topic, "partition": 0}]
    generations = [v for k, v in decoded if k == {"group": group}]
    assert commits[-1]["offset"] == 7
    joined, left = generations[-2:]
    assert (joined["protocolType"], joined["protocol"]) == ("consumer", "range")
    assert [member["memberId"] for member in joined["members"]] == [joined["leader"]]
    assert left["members"] == []
