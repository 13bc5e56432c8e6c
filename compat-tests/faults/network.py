"""A network of our own, with a namespace for each node, whose links can be cut.

The whole run lives in new user, mount, process and network namespaces. So it needs no root, has no
route to anywhere else, and leaves nothing behind however it ends.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count

from support.cluster import Host
from support.process import ProcessError, run

# Reserved for documentation, so that no real host has these addresses.
_SUBNET = "192.0.2"
# This process, and so every client.
CLIENTS = Host(f"{_SUBNET}.100")

_UNSHARE = ["unshare", "--map-root-user", "--net", "--mount-proc", "--pid", "--kill-child"]
_INSIDE = "KLAMM_FAULTS_UNSHARED"
_table_numbers = count()


def enter_namespaces() -> None:
    """Starts this program again inside them, and returns only there."""
    if _INSIDE in os.environ:
        return
    # Debian keeps ip and nft off an ordinary user's PATH.
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    trial = "ip link add name a type veth peer name b && nft add table ip trial"
    try:
        run([*_UNSHARE, "sh", "-c", trial])
    except (OSError, ProcessError) as error:
        sys.exit(
            "The fault test needs Linux, with unshare, ip, nft and the right to make user and"
            f" network namespaces. See docs/testing.md.\n{error}"
        )
    # Neither unshare nor a namespace's first process heeds SIGTERM. So this process stays to take
    # it, and its end kills them.
    again = ["setpriv", "--pdeathsig=KILL", *_UNSHARE, sys.executable, *sys.orig_argv[1:]]
    sys.exit(subprocess.run(again, env=os.environ | {_INSIDE: "1"}).returncode)


def make_hosts(number: int) -> list[Host]:
    """Hosts on one bridge with `CLIENTS`. Call `enter_namespaces` first."""
    assert _INSIDE in os.environ
    # `ip netns` keeps its names there.
    run(["mount", "-t", "tmpfs", "tmpfs", "/run"])
    _ip(
        CLIENTS,
        "link set dev lo up",
        "link add name switch up type bridge",
        f"address add {CLIENTS.address}/24 dev switch",
    )
    hosts = []
    for n in range(1, number + 1):
        host = Host(f"{_SUBNET}.{n}", ["nsenter", f"--net=/run/netns/host{n}"])
        _ip(
            CLIENTS,
            f"netns add host{n}",
            f"link add name port{n} up master switch type veth peer name uplink netns host{n}",
        )
        _ip(
            host,
            "link set dev lo up",
            "link set dev uplink up",
            f"address add {host.address}/24 dev uplink",
        )
        hosts.append(host)
    return hosts


@dataclass(frozen=True)
class Cut:
    """Packets that do not arrive, in one direction."""

    sender: Host
    receiver: Host
    # Only those to these ports, which spares the connections that the receiver opens.
    ports: Sequence[int] = ()
    # Answers with a reset, as the host of a dead process would.
    reset: bool = False

    def rule(self) -> str:
        ports = f"tcp dport {{ {', '.join(map(str, self.ports))} }}" if self.ports else ""
        # The other side's resets must pass, or a cut in both directions would be silent.
        verdict = "tcp flags & rst == 0 reject with tcp reset" if self.reset else "drop"
        return f"ip saddr {self.sender.address} {ports} {verdict}"


@contextmanager
def cutting(cuts: Sequence[Cut]) -> Iterator[None]:
    """Filters at the receiver, so that the sender's kernel knows no more than on a real network."""
    with ExitStack() as repairs:
        for cut in cuts:
            table = f"table ip cut{next(_table_numbers)}"
            chain = f"chain arriving {{ type filter hook input priority 0; {cut.rule()}; }}"
            _nft(cut.receiver, f"{table} {{ {chain}; }}")
            repairs.callback(_nft, cut.receiver, f"delete {table}")
        yield


def _ip(host: Host, *commands: str) -> None:
    run([*host.launcher, "ip", "-batch", "-"], stdin="\n".join(commands) + "\n")


def _nft(host: Host, command: str) -> None:
    run([*host.launcher, "nft", command])
