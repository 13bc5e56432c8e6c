"""README.md's quick start and docs/getting-started.md, run as they are written.

Each page gets a network of its own, in which the default ports are free and reach nobody else.
A `text` block is all that the block before it prints.
"""

import re
import signal
import sys

import pytest

from support.manual import ROOT, bash, environment
from support.namespaces import namespace
from support.process import Server, run

pytestmark = pytest.mark.klamm_only

# These would build Klamm, and run this test.
NOT_RUN = {"cargo install --locked --path bin/klamm\n", "tests/run\n"}
CONNECT = "ip link set lo up && ip address add 192.0.2.10 dev lo"
GET = """
import sys, urllib.request
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print(direct.open(sys.argv[1]).read().decode())
"""


class Machine:
    """A reader's terminals, one of which runs a server."""

    def __init__(self, network_pid, home):
        enter = ["nsenter", f"--target={network_pid}", "--user", "--net", "--preserve-credentials"]
        self._launcher = [*enter, "env", f"--chdir={home}"]
        self._log = home / "server.log"
        self._server = None

    def run(self, *command):
        return run([*self._launcher, *command], env=environment()).stdout

    def serve(self, command):
        self.press_control_c()
        self._log.write_text("")
        self._server = Server([*self._launcher, *bash(f"exec {command}")], self._log, environment())
        nodes = int(count[1]) if (count := re.search(r"--nodes (\d+)", command)) else 1
        self._server.wait_until(
            "every node is ready", lambda: self._log.read_text().count("is ready") >= nodes
        )

    def press_control_c(self):
        if server := self._server:
            self._server = None
            server.check_alive()
            server.send(signal.SIGINT)
            assert server.wait("on Ctrl-C") == 0


@pytest.fixture
def machine(tmp_path):
    with namespace("net", CONNECT) as holder_pid:
        machine = Machine(holder_pid, tmp_path)
        yield machine
        machine.press_control_c()


def follow(machine, page):
    """Returns what each command printed, and what each of the page's local URLs served."""
    steps = re.findall(
        r"^```(\w+)\n(.+?)^```|<(http://127\.0\.0\.1:.+?)>", (ROOT / page).read_text(), re.S | re.M
    )
    seen, printed = {}, None
    for language, text, url in steps:
        if url:
            seen[url] = machine.run(sys.executable, "-c", GET, url)
        elif language == "text":
            assert printed == text
        elif language == "python":
            printed = machine.run(sys.executable, "-c", text)
        elif text.startswith(("klamm serve", "klamm dev")):
            machine.serve(text)
        elif text not in NOT_RUN:
            outputs = {line: machine.run(*bash(line)) for line in text.splitlines()}
            seen |= outputs
            printed = "".join(outputs.values())
    return seen


def test_the_readmes_quick_start(machine):
    seen = follow(machine, "README.md")
    assert seen["klamm consume greetings --from-beginning --max-messages 1"] == "hello\n"
    assert "<title>Klamm" in seen["http://127.0.0.1:9404/"]


def test_getting_started(machine):
    seen = follow(machine, "docs/getting-started.md")
    assert 'kafka_topic_partitions{topic="orders"} 3' in seen["http://127.0.0.1:9404/metrics"]
    replicas = re.findall(r"\b[123], ?[123], ?[123]\b", seen["klamm topic describe payments"])
    assert len(replicas) >= 6
