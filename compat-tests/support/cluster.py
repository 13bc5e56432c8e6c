"""Clusters of real broker processes."""

import base64
import shutil
import signal
import socket
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .access import PLAINTEXT, Access
from .brokers import Broker, Settings
from .network import LOOPBACK, count_brokers, free_port
from .process import Command, ProcessError, Server


@dataclass(frozen=True)
class Host:
    """Where a node runs."""

    address: str = LOOPBACK
    # Put before a command, this runs it there, as the same process.
    launcher: Command = ()


THIS_HOST = Host()
THREE_ON_LOOPBACK = (THIS_HOST,) * 3


class Node:
    """One node. Its ports, data and log outlive its processes."""

    def __init__(
        self, broker: Broker, node_id: int, directory: Path, host: Host, access: Access = PLAINTEXT
    ) -> None:
        directory.mkdir(parents=True)
        self.id = node_id
        self.is_controller = True
        self.host = host
        self.rack = f"rack-{node_id}"
        self.port = free_port()
        # Where other brokers reach it.
        self.peer_port = self.port
        self.controller_port = free_port()
        self.http_port = free_port()
        self.properties = directory / "server.properties"
        self.data = directory / "data"
        self.log = directory / "output.log"
        self._broker = broker
        self._access = access
        self._server: Server | None = None

    @property
    def address(self) -> str:
        return f"{self.host.address}:{self.port}"

    @property
    def controller_address(self) -> str:
        return f"{self.host.address}:{self.controller_port}"

    @property
    def ready(self) -> bool:
        return self._broker.is_ready(self.host.address, self.http_port)

    @property
    def running(self) -> bool:
        return self._server is not None

    @property
    def server(self) -> Server:
        if self._server is None:
            raise ProcessError(f"node {self.id} is not running")
        return self._server

    def configure(self, settings: Settings) -> None:
        for_quorum = f",CONTROLLER://{self.controller_address}" if self.is_controller else ""
        own: Settings = {
            "node.id": self.id,
            "process.roles": "broker,controller" if self.is_controller else "broker",
            "listeners": f"PLAINTEXT://{self.address}{for_quorum}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": str(self.data),
            "broker.rack": self.rack,
        }
        lines = (f"{key}={value}\n" for key, value in {**own, **settings}.items())
        self.properties.write_text("".join(lines))

    def amend(self, settings: Settings) -> None:
        """Of two lines with one key, the later counts."""
        with self.properties.open("a") as properties:
            properties.writelines(f"{key}={value}\n" for key, value in settings.items())

    def connect(self, timeout: float) -> socket.socket:
        return self._access.connect(self.host.address, self.port, timeout)

    def spawn(self) -> None:
        """Starts the process without waiting, since it may need the others to form a quorum."""
        command = [*self.host.launcher, *self._broker.command(self.properties)]
        self._server = Server(command, self.log, self._broker.environment())

    def wait_until_serving(self, brokers: int) -> None:
        """Polls tightly, since the benchmark times start-up with this."""
        self.server.wait_until(
            f"Metadata lists {brokers} broker(s)",
            lambda: count_brokers(self.connect) >= brokers,
            interval=0.002,
        )

    def stop(self) -> None:
        """SIGTERM, which must end the process cleanly."""
        server, self._server = self.server, None
        if (status := server.terminate()) != self._broker.clean_exit_status:
            raise server.failure(f"ended with {status} on SIGTERM")

    def kill(self) -> None:
        """kill -9."""
        server, self._server = self.server, None
        server.check_alive()
        server.kill()

    def wait_for_exit(self) -> None:
        """A node that has been removed from its cluster must end by itself, and cleanly."""
        server, self._server = self.server, None
        if (status := server.wait("after its removal")) != 0:
            raise server.failure(f"ended with {status} after its removal")

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """SIGSTOP, and SIGCONT at the end of the block."""
        self.server.freeze()
        try:
            yield
        finally:
            self.server.send(signal.SIGCONT)

    def segments(self, topic: str, partition: int = 0) -> list[Path]:
        """The partition's .log files, oldest first."""
        return sorted((self.data / f"{topic}-{partition}").glob("*.log"))


class Cluster:
    """Founders that are each a broker and a voter. Leaving its `with` block ends its nodes."""

    def __init__(
        self,
        broker: Broker,
        directory: Path,
        *,
        hosts: Sequence[Host] = (THIS_HOST,),
        settings: Settings | None = None,
        access: Access = PLAINTEXT,
    ) -> None:
        self.directory = directory
        self.access = access
        # That of somebody who may do anything.
        self.operator = access
        self._broker = broker
        self._settings_of_all = settings or {}
        self._founder_count = len(hosts)
        self._id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.nodes = [
            Node(broker, n, directory / f"node-{n}", host, access)
            for n, host in enumerate(hosts, start=1)
        ]
        voters = ",".join(f"{node.id}@{node.controller_address}" for node in self.nodes)
        self._founders: Settings = {"controller.quorum.voters": voters}
        for node in self.nodes:
            self._prepare(node, self._founders)
        # With those that have left.
        self._all_nodes = list(self.nodes)

    @property
    def bootstrap(self) -> str:
        return ",".join(node.address for node in self.nodes)

    @property
    def controllers(self) -> list[Node]:
        return [node for node in self.nodes if node.is_controller]

    def node(self, node_id: int) -> Node:
        return self._all_nodes[node_id - 1]

    def add_node(
        self, host: Host = THIS_HOST, *, controller: bool = False, quorum: Settings | None = None
    ) -> Node:
        """One with a new id, not yet started. `quorum` replaces the list of the founders."""
        node_id = len(self._all_nodes) + 1
        node = Node(self._broker, node_id, self.directory / f"node-{node_id}", host, self.access)
        node.is_controller = controller
        self._prepare(node, quorum or self._founders)
        self._all_nodes.append(node)
        self.nodes.append(node)
        return node

    def forget(self, node: Node) -> None:
        """For a node that is down for good."""
        assert not node.running
        self.nodes.remove(node)

    def check_alive(self) -> None:
        """Fails if a node's process has ended by itself."""
        for node in self.nodes:
            if node.running:
                node.server.check_alive()

    def replace_disk(self, node: Node) -> None:
        """Gives a node that is down an empty data directory."""
        shutil.rmtree(node.data)
        self._broker.format(node.properties, self._id)

    def start(self) -> None:
        """Starts every node that is down, and waits until each knows of all the others."""
        for node in self.nodes:
            if not node.running:
                node.spawn()
        for node in self.nodes:
            node.wait_until_serving(len(self.nodes))

    def _prepare(self, node: Node, settings: Settings) -> None:
        http_address = f"{node.host.address}:{node.http_port}"
        of_program = self._broker.settings(self._founder_count, http_address)
        node.configure({**settings, **of_program, **self._settings_of_all})
        self._broker.format(node.properties, self._id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with ExitStack() as endings:
            for node in filter(lambda node: node.running, self.nodes):
                if error:
                    endings.callback(node.server.kill)
                else:
                    # On SIGTERM, the last of Kafka's nodes would wait minutes for a quorum.
                    endings.callback(node.stop if len(self.nodes) == 1 else node.kill)
