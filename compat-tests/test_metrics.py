"""Prometheus and its tools against the HTTP listener."""

import pytest
from confluent_kafka import KafkaException

from support import prometheus
from support.clients import ConfluentKafka
from support.network import http_get
from support.process import run
from support.records import numbered
from support.waiting import wait_until

pytestmark = pytest.mark.klamm_only

RECORDS = numbered("record", 100, padding=100)
PAYLOAD_BYTES = sum(len(record.value) for record in RECORDS)


@pytest.fixture
def traffic(cluster, admin, topic, group):
    """Records in and out, and one error."""
    admin.create_topic(topic)
    with pytest.raises(KafkaException):
        admin.create_topic(topic)
    client = ConfluentKafka(cluster.bootstrap)
    client.produce(topic, RECORDS)
    client.consume(topic, group, len(RECORDS))


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_a_serving_broker_passes_its_probes(cluster, path):
    assert http_get(cluster.nodes[0].http_port, path) is not None


@pytest.mark.usefixtures("traffic")
def test_promtool_accepts_the_page(cluster):
    page = http_get(cluster.nodes[0].http_port, "/metrics")
    assert "klamm_request_duration_seconds_bucket" in page
    assert "kafka_consumergroup_lag_sum" in page
    output = run(["promtool", "check", "metrics"], stdin=page)
    assert output.stdout + output.stderr == ""


@pytest.mark.usefixtures("traffic")
def test_prometheus_scrapes_the_broker(cluster, topic, group, tmp_path):
    with prometheus.scraping(cluster.nodes[0].http_port, tmp_path) as server:
        assert wait_until("the first scrape", lambda: server.query("up")) == [1]

        def value(expression):
            found = server.query(expression)
            assert len(found) == 1, expression
            return found[0]

        def of_topic(name):
            return value(f'kafka_server_brokertopicmetrics_{name}_total{{topic="{topic}"}}')

        assert of_topic("messagesin") == len(RECORDS)
        assert PAYLOAD_BYTES < of_topic("bytesin") < 2 * PAYLOAD_BYTES
        assert of_topic("bytesout") == of_topic("bytesin")

        of_group = f'consumergroup="{group}",topic="{topic}"'
        assert value(f"kafka_consumergroup_current_offset_sum{{{of_group}}}") == len(RECORDS)
        assert value(f"kafka_consumergroup_lag_sum{{{of_group}}}") == 0
        assert value(f"max(kafka_consumergroup_lag_seconds{{{of_group}}})") == 0

        network = "kafka_network_requestmetrics"
        refused = 'request="CreateTopics",error="TOPIC_ALREADY_EXISTS"'
        assert value(f"{network}_errors_total{{{refused}}}") >= 1

        produces = value(f'sum({network}_requests_total{{request="Produce",version=~"[0-9]+"}})')
        assert produces >= 1
        duration = "klamm_request_duration_seconds"
        assert value(f'{duration}_count{{request="Produce"}}') == produces
        assert value(f'histogram_quantile(0.5, {duration}_bucket{{request="Produce"}})') > 0
