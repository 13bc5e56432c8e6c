"""Clusters of real broker processes on loopback."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from .brokers import Broker, Settings
from .network import LOOPBACK, count_brokers, free_port
from .process import ProcessError, Server


class Node:
    """One node. Its ports, data and log outlive its processes."""

    def __init__(self, broker: Broker, node_id: int, directory: Path) -> None:
        directory.mkdir(parents=True)
        self.id = node_id
        self.port = free_port()
        self.controller_port = free_port()
        self.http_port = free_port()
        self.properties = directory / "server.properties"
        self.data = directory / "data"
        self.log = directory / "output.log"
        self._broker = broker
        self._server: Server | None = None

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def running(self) -> bool:
        return self._server is not None

    @property
    def server(self) -> Server:
        if self._server is None:
            raise ProcessError(f"node {self.id} is not running")
        return self._server

    def configure(self, settings: Settings) -> None:
        own: Settings = {
            "node.id": self.id,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{LOOPBACK}:{self.controller_port}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": str(self.data),
        }
        lines = (f"{key}={value}\n" for key, value in {**own, **settings}.items())
        self.properties.write_text("".join(lines))

    def spawn(self) -> None:
        """Starts the process without waiting, since it may need the others to form a quorum."""
        command = self._broker.command(self.properties)
        self._server = Server(command, self.log, self._broker.environment())

    def wait_until_serving(self, brokers: int) -> None:
        """Polls tightly, since the benchmark times start-up with this."""
        self.server.wait_until(
            f"Metadata lists {brokers} broker(s)",
            lambda: count_brokers(self.port) >= brokers,
            interval=0.002,
        )

    def stop(self) -> None:
        """SIGTERM, which must end the process cleanly."""
        server, self._server = self.server, None
        if (status := server.terminate()) != self._broker.clean_exit_status:
            raise server.failure(f"ended with {status} on SIGTERM")

    def kill(self) -> None:
        """kill -9."""
        self.server.kill()
        self._server = None

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """SIGSTOP, and SIGCONT at the end of the block."""
        self.server.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.server.send(signal.SIGCONT)

    def segments(self, topic: str, partition: int = 0) -> list[Path]:
        """The partition's .log files, oldest first."""
        return sorted((self.data / f"{topic}-{partition}").glob("*.log"))


class Cluster:
    """Nodes that are each a broker and a voter. Leaving its `with` block ends them."""

    def __init__(
        self, broker: Broker, directory: Path, *, size: int = 1, settings: Settings | None = None
    ) -> None:
        self.nodes = [Node(broker, n, directory / f"node-{n}") for n in range(1, size + 1)]
        voters = ",".join(f"{node.id}@{LOOPBACK}:{node.controller_port}" for node in self.nodes)
        for node in self.nodes:
            node.configure(
                {
                    "controller.quorum.voters": voters,
                    **broker.settings(size, node.http_port),
                    **(settings or {}),
                }
            )
        broker.format([node.properties for node in self.nodes])

    @property
    def bootstrap(self) -> str:
        return ",".join(node.address for node in self.nodes)

    def start(self) -> None:
        """Starts every node that is down, and waits until each knows of all the others."""
        for node in self.nodes:
            if not node.running:
                node.spawn()
        for node in self.nodes:
            node.wait_until_serving(len(self.nodes))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with ExitStack() as endings:
            for node in self.nodes:
                if node.running:
                    endings.callback(node.kill if error else node.stop)
