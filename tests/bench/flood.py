"""Records in and then out again, as fast as the broker goes, beside the machine's floor."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from support.admin import Admin
from support.brokers import Klamm, Settings
from support.certificates import Authority
from support.cluster import Cluster
from support.network import LOOPBACK, free_port
from support.waiting import wait_until

from . import generator
from .generator import Report, Shape, Target
from .machine import settle
from .throughput import CPU_IN, CPU_OUT, LOADED_MEMORY, RATE_IN, RATE_OUT
from .topics import PARTITIONS_AT_ONCE, check_counts, remove
from .usage import PeakMemory, cpu_seconds, open_files
from .workload import DEFAULT_RUNS, GIB, MIB, Metric, Options, Sample, Trial, warm_up

FLOOR_IN = Metric("Floor, CPU-seconds per GiB in", decimals=2)
FLOOR_OUT = Metric("Floor, CPU-seconds per GiB out", decimals=2)
SPREAD_FLOOR_IN = Metric("Floor with a file for each partition, in", decimals=2)
SPREAD_FLOOR_OUT = Metric("Floor with a file for each partition, out", decimals=2)

_FLOOR_BYTES = 256 * MIB
_FLOOR_FRAMES_MAX = 20_000
# What a run may leave open beside its connections.
_NEW_FILES_MAX = 100


@dataclass(frozen=True)
class Flood:
    name: str
    shape: Shape = field(default_factory=Shape)
    partitions: int = 12
    replicas: int = 1
    consumers: int = 1
    tls: bool = False
    topic_settings: Settings = field(default_factory=dict)
    # Of record values, in a run. With their framing, the default fits in one segment.
    bytes_max: int = 1000 * MIB
    seconds_max: int = 3
    # Where making a topic takes long, each run adds to the same one and reads all that it holds.
    keeps_topic: bool = False

    def describe(self, options: Options) -> str:
        shape = self.shape
        notes = [f"`{key}={value}`" for key, value in self.topic_settings.items()]
        notes += [shape.codec] * (shape.codec != "none") + ["TLS"] * self.tls
        return (
            f"{options.runs or DEFAULT_RUNS} runs of the light generator, each for"
            f" {self.seconds_max} s or {self.bytes_max // MIB} MiB. Records of"
            f" {shape.record_bytes:,} bytes, {shape.batch_records} in a batch. Partitions:"
            f" {self.partitions:,}; replicas: {self.replicas}; connections to each broker:"
            f" {shape.producers * shape.connections:,};"
            f" consumers: {self.consumers}{''.join(f'; {note}' for note in notes)}."
        )

    def run(self, trial: Trial) -> Iterator[Sample]:
        with self._cluster(trial) as (cluster, door), Admin(cluster.bootstrap) as admin:
            runs = _Runs(self, cluster, admin, door, trial.options.records)
            warm_up(cluster, runs.measure)
            if self.keeps_topic:
                # However long the warm-up was, both brokers begin with one run's records.
                runs.remove_topic()
                runs.measure()
            for _ in range(trial.options.runs or DEFAULT_RUNS):
                sample, sent = runs.measure()
                is_klamm = isinstance(trial.broker, Klamm)
                yield {**sample, **self._floors(cluster, sent)} if is_klamm else sample
            runs.remove_topic()

    @contextmanager
    def _cluster(self, trial: Trial) -> Iterator[tuple[Cluster, Target]]:
        if self.tls:
            with trial.new_cluster() as cluster:
                door = _add_tls(cluster)
                cluster.start()
                yield cluster, door
        else:
            with trial.running_cluster(self.replicas) as cluster:
                yield cluster, Target(cluster.nodes[0].address, "")

    def _floors(self, cluster: Cluster, sent: Report) -> Sample:
        """Only where the broker's work is no more than the floor's."""
        if self.replicas > 1 or self.tls or self.shape.codec != "none" or self.topic_settings:
            return {}
        frame_bytes, records = int(sent["request_bytes"]), int(sent["request_records"])
        frames = min(_FLOOR_BYTES // frame_bytes, _FLOOR_FRAMES_MAX)
        gibibytes = frames * records * self.shape.record_bytes / GIB

        def floor(files: int, batches: int) -> list[float]:
            cost = generator.floor(
                cluster.directory,
                frame_bytes=frame_bytes,
                frames=frames,
                files=files,
                batches=batches,
            )
            return [cost["in"] / gibibytes, cost["out"] / gibibytes]

        costs = floor(1, 1) + floor(self.partitions, records // self.shape.batch_records)
        metrics = (FLOOR_IN, FLOOR_OUT, SPREAD_FLOOR_IN, SPREAD_FLOOR_OUT)
        return dict(zip(metrics, costs, strict=True))


class _Runs:
    """A flood's runs on one cluster."""

    def __init__(
        self, flood: Flood, cluster: Cluster, admin: Admin, door: Target, records: int | None
    ) -> None:
        self._flood = flood
        self._cluster = cluster
        self._admin = admin
        self._target = door
        self._records = records or flood.bytes_max // flood.shape.record_bytes
        self._topics_made = 0
        # Records in the present topic.
        self._held = 0

    def measure(self) -> tuple[Sample, Report]:
        """Also gives the producers' report."""
        flood, cluster = self._flood, self._cluster
        if not (flood.keeps_topic and self._target.topic):
            self.remove_topic()
            self._create_topic()
        settle(flood.replicas * flood.bytes_max * 5 // 4)
        files_max = open_files(cluster) + _NEW_FILES_MAX
        with PeakMemory(cluster) as memory:
            cpu_at_start = cpu_seconds(cluster)
            sent = generator.produce(
                self._target, flood.shape, records=self._records, seconds=flood.seconds_max
            )
            if flood.shape.connections > 1:
                # Closing them is part of the writes' cost.
                wait_until("they are closed", lambda: open_files(cluster) < files_max, interval=0.1)
            cpu_between = cpu_seconds(cluster)
            read = generator.consume(self._target, flood.consumers)
            cpu_at_end = cpu_seconds(cluster)
        check_counts(sent=sent["sent"], acknowledged=sent["records"])
        self._held += int(sent["records"])
        stored = sum(self._admin.end_offsets(self._target.topic))
        check_counts(held=self._held, stored=stored, read=read["records"] / flood.consumers)

        record_gib = flood.shape.record_bytes / GIB
        sample = {
            RATE_IN: sent["records"] / sent["seconds"],
            RATE_OUT: read["records"] / read["seconds"],
            CPU_IN: (cpu_between - cpu_at_start) / (sent["records"] * record_gib),
            CPU_OUT: (cpu_at_end - cpu_between) / (read["records"] * record_gib),
            LOADED_MEMORY: memory.bytes / MIB,
        }
        return sample, sent

    def remove_topic(self) -> None:
        if self._target.topic:
            remove(self._cluster, self._admin, self._target.topic)
            self._target, self._held = replace(self._target, topic=""), 0

    def _create_topic(self) -> None:
        flood, self._topics_made = self._flood, self._topics_made + 1
        self._target = replace(self._target, topic=f"{flood.name}.{self._topics_made}")
        settings = {"min.insync.replicas": min(2, flood.replicas), **flood.topic_settings}
        at_first = min(flood.partitions, PARTITIONS_AT_ONCE)
        self._admin.create_topic(self._target.topic, at_first, settings, flood.replicas)
        if at_first < flood.partitions:
            self._admin.grow_topic(self._target.topic, flood.partitions)


def _add_tls(cluster: Cluster) -> Target:
    [node], address = cluster.nodes, f"{LOOPBACK}:{free_port()}"
    authority = Authority.create(cluster.directory / "certificates")
    listeners = f"PLAINTEXT://{node.address},SSL://{address}"
    node.amend(
        {
            "listeners": f"{listeners},CONTROLLER://{node.controller_address}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
            **authority.issue("/CN=broker").settings(),
        }
    )
    return Target(address, "", authority.certificate)


_ONE_RECORD = Shape(record_bytes=200, batch_bytes=0, request_batches=1)
ON_ONE_NODE = [
    Flood("100b", Shape(record_bytes=100)),
    Flood("200b", Shape(record_bytes=200)),
    Flood("1kib"),
    Flood("100kib", Shape(record_bytes=100 << 10)),
    Flood("unbatched", _ONE_RECORD),
    Flood("1-partition", partitions=1),
    Flood("100-partitions", Shape(batch_bytes=16 << 10), partitions=100),
    Flood("lz4", Shape(codec="lz4")),
    Flood("zstd", Shape(codec="zstd")),
    Flood(
        "flush",
        Shape(batch_bytes=16 << 10, request_batches=1),
        topic_settings={"flush.messages": 1},
    ),
    # Long enough for the kernel to make writers wait for the device, and for segments to roll.
    Flood("sustained", partitions=3, bytes_max=8 * GIB, seconds_max=60),
    Flood("10-consumers", consumers=10, bytes_max=512 * MIB),
    Flood("10000-connections", replace(_ONE_RECORD, connections=2500, in_flight=25)),
]
WIDE = Flood(
    "10000-partitions",
    Shape(batch_bytes=4 << 10),
    partitions=10_000,
    bytes_max=256 * MIB,
    keeps_topic=True,
)
TLS = Flood("tls", tls=True)
ON_THREE_NODES = [
    Flood("replicated-unbatched", _ONE_RECORD, replicas=3),
    Flood("replicated", replicas=3, bytes_max=512 * MIB),
]
