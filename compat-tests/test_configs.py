"""kafka-configs."""

import re

from support.tools import TOOLS
from support.waiting import wait_until

BROKER = ("--entity-type", "brokers", "--entity-name", 1)
ALL_BROKERS = ("--entity-type", "brokers", "--entity-default")
LOGGERS = ("--entity-type", "broker-loggers", "--entity-name", 1)


def test_topics_brokers_and_loggers_are_altered_and_described(own_cluster, own_admin, topic):
    server = ("--bootstrap-server", own_cluster.bootstrap)

    def alter(entity, *args):
        done = TOOLS.run("configs", *server, *entity, "--alter", *args).stdout
        assert done.startswith("Completed updating")

    def describe(entity, *args):
        """Each key's value and synonyms."""
        text = TOOLS.run("configs", *server, *entity, "--describe", *args).stdout
        found = re.findall(r"^  (\S+)=(.*) sensitive=\w+ synonyms=\{(.*)\}$", text, re.MULTILINE)
        return {key: (value, synonyms) for key, value, synonyms in found}

    own_admin.create_topic(topic, config={"segment.ms": 60000})
    the_topic = ("--entity-type", "topics", "--entity-name", topic)
    alter(ALL_BROKERS, "--add-config", "log.retention.bytes=3000,log.roll.ms=70000")
    alter(BROKER, "--add-config", "log.retention.bytes=2000")
    additions = "retention.bytes=1000,cleanup.policy=[compact,delete]"
    alter(the_topic, "--add-config", additions, "--delete-config", "segment.ms")
    wait_until("the last change shows", lambda: "retention.bytes" in describe(the_topic))

    layers = [
        "DYNAMIC_TOPIC_CONFIG:retention.bytes=1000",
        "DYNAMIC_BROKER_CONFIG:log.retention.bytes=2000",
        "DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.bytes=3000",
        "DEFAULT_CONFIG:log.retention.bytes=-1",
    ]
    own = describe(the_topic)
    assert own.keys() == {"cleanup.policy", "retention.bytes"}
    assert own["cleanup.policy"][0] == "compact,delete"
    assert own["retention.bytes"] == ("1000", ", ".join(layers))
    assert describe(the_topic, "--all")["segment.ms"][0] == "70000"
    assert describe(BROKER) == {"log.retention.bytes": ("2000", ", ".join(layers[1:]))}
    assert describe(BROKER, "--all")["log.roll.ms"][0] == "70000"
    assert describe(ALL_BROKERS)["log.retention.bytes"] == ("3000", layers[2])
    assert describe(("--entity-type", "topics")) == own

    alter(LOGGERS, "--add-config", "root=ERROR")
    assert describe(LOGGERS)["root"] == ("ERROR", "")

    refused = TOOLS.attempt("configs", *server, *BROKER, "--alter", "--add-config", "node.id=2")
    assert "Cannot update these configs dynamically" in refused.stderr


def test_a_group_is_altered_and_described(cluster, group):
    groups = ("--bootstrap-server", cluster.bootstrap, "--entity-type", "groups")
    the_group = (*groups, "--entity-name", group)
    session = "consumer.session.timeout.ms"
    own = f"{session}=50000 sensitive=false synonyms={{DYNAMIC_GROUP_CONFIG:{session}=50000,"

    def describe(*args):
        return TOOLS.run("configs", *args, "--describe").stdout

    done = TOOLS.run("configs", *the_group, "--alter", "--add-config", f"{session}=50000").stdout
    assert done.startswith(f"Completed updating config for group {group}")
    wait_until("the change shows", lambda: own in describe(*the_group))
    assert "consumer.heartbeat.interval.ms" not in describe(*the_group)
    assert "  consumer.heartbeat.interval.ms=5000 " in describe(*the_group, "--all")
    assert f"configs for group {group} are:\n  {own}" in describe(*groups)

    refused = TOOLS.attempt("configs", *the_group, "--alter", "--add-config", "session=1")
    assert "Unknown group config name: session" in refused.stderr

    TOOLS.run("configs", *the_group, "--alter", "--delete-config", session)
    wait_until("the deletion shows", lambda: session not in describe(*the_group))
