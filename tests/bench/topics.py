"""Topics for single runs."""

from support.admin import Admin
from support.cluster import Cluster
from support.waiting import wait_until

# Kafka's controller refuses to write more than 10,000 records for one request.
PARTITIONS_AT_ONCE = 5000


class MissingRecordsError(Exception):
    """A run that loses or repeats records has no speed."""


def check_counts(**counts: float) -> None:
    if len(set(counts.values())) > 1:
        raise MissingRecordsError(f"the numbers of records differ: {counts}")


def remove(cluster: Cluster, admin: Admin, topic: str) -> None:
    """Waits for its files to go, so that the next run does not pay for that."""
    admin.delete_topic(topic)
    wait_until(
        f"the files of {topic} are gone",
        lambda: not any(any(node.data.glob(f"{topic}-*")) for node in cluster.nodes),
    )
