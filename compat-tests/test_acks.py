"""Producing with acks 0, 1 and all."""

import pytest

from support.clients import Sending
from support.records import contents, numbered
from support.waiting import wait_until

RECORDS = numbered("record", 200, padding=200)


@pytest.mark.parametrize("acks", [1, -1], ids=["1", "all"])
def test_acknowledged_records_are_in_the_log(client, admin, topic, acks):
    admin.create_topic(topic)
    client.produce(topic, RECORDS, Sending(acks=acks))
    assert contents(admin.read_log(topic)) == RECORDS


def test_unacknowledged_records_arrive(client, admin, topic):
    admin.create_topic(topic)
    client.produce(topic, RECORDS, Sending(acks=0))
    wait_until("the records have arrived", lambda: admin.end_offsets(topic)[0] >= len(RECORDS))
    assert contents(admin.read_log(topic)) == RECORDS
