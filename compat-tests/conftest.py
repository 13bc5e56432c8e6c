"""Fixtures, and the switch between Klamm and Apache Kafka."""

import re
import uuid
from collections.abc import Generator, Iterator

import pytest

from support.admin import Admin
from support.brokers import Klamm, broker_under_test
from support.certificates import Authority
from support.clients import CLIENTS, Client
from support.cluster import Cluster
from support.process import tail
from support.token_issuer import TokenIssuer

BROKER = broker_under_test()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """The broker that most tests share. Each of them keeps to its own topics and groups."""
    with Cluster(BROKER, tmp_path_factory.mktemp("shared")) as shared:
        shared.start()
        yield shared


@pytest.fixture
def own_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """A broker that the test may stop or kill."""
    with Cluster(BROKER, tmp_path_factory.mktemp("own")) as own:
        own.start()
        yield own


@pytest.fixture(scope="session")
def admin(cluster: Cluster) -> Iterator[Admin]:
    with Admin(cluster.bootstrap) as connected:
        yield connected


@pytest.fixture
def own_admin(own_cluster: Cluster) -> Iterator[Admin]:
    with Admin(own_cluster.bootstrap) as connected:
        yield connected


@pytest.fixture(params=CLIENTS, ids=lambda client: client.name)
def client(request: pytest.FixtureRequest, cluster: Cluster) -> Client:
    """Runs the test once with each client."""
    client_class: type[Client] = request.param
    return client_class(cluster.bootstrap)


@pytest.fixture
def topic(request: pytest.FixtureRequest) -> str:
    """A name that no topic has yet, and that shows in a broker's log which test it was."""
    words = re.findall(r"[a-z0-9]+", request.node.name.removeprefix("test_").lower())
    return "-".join([*words, uuid.uuid4().hex[:6]])


@pytest.fixture
def group(topic: str) -> str:
    return f"group-{topic}"


@pytest.fixture(scope="module")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority.create(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def issuer(tmp_path_factory: pytest.TempPathFactory) -> Iterator[TokenIssuer]:
    with TokenIssuer(tmp_path_factory.mktemp("issuer")) as running:
        yield running


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true", help="also run the tests that are marked full")


def pytest_report_header() -> str:
    return f"broker: {BROKER.name}"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def deselect(mark: str, reason: str) -> None:
        deselected = [item for item in items if item.get_closest_marker(mark)]
        items[:] = [item for item in items if item not in deselected]
        config.hook.pytest_deselected(items=deselected)
        if terminal := config.pluginmanager.get_plugin("terminalreporter"):
            for item in deselected:
                terminal.write_line(f"deselected, since {reason}: {item.nodeid}")

    if not isinstance(BROKER, Klamm):
        deselect("klamm_only", "it is only for Klamm")
    if not config.getoption("full"):
        deselect("full", "it needs `tests/run --full compat`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Shows the end of each broker's log with a failure."""
    report = yield
    if report.failed and isinstance(item, pytest.Function):
        for fixture in (item.funcargs or {}).values():
            if isinstance(fixture, Cluster):
                report.sections += [(str(node.log), tail(node.log)) for node in fixture.nodes]
    return report
