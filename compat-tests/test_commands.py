"""`klamm cluster` gets into a secured cluster with the properties that Kafka's tools take."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

from support.brokers import Klamm
from support.certificates import Authority, StoreType
from support.guarded import GuardedCluster, Listener
from support.logins import OAUTH_MODULE, Login
from support.process import ProcessError, run
from support.token_issuer import TokenIssuer

pytestmark = pytest.mark.klamm_only


@pytest.fixture(scope="module")
def broker(
    tmp_path_factory: pytest.TempPathFactory, authority: Authority, issuer: TokenIssuer
) -> Iterator[GuardedCluster]:
    stores = {**authority.issue("/CN=broker").settings(), **authority.settings()}
    tokens = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "oauthbearer.sasl.jaas.config": f"{OAUTH_MODULE} required;",
    }
    listeners = {
        "MUTUAL": Listener("SSL", {**stores, "ssl.client.auth": "required"}),
        "TOKENS": Listener("SASL_SSL", {**stores, **tokens}),
    }
    directory = tmp_path_factory.mktemp("commands")
    users = "User:ANONYMOUS;User:CN=operator;User:operator"
    settings = {**issuer.broker_settings(), "super.users": users}
    with GuardedCluster(directory, listeners, settings=settings) as cluster:
        cluster.start()
        yield cluster


def planned_brokers(directory: Path, settings: Mapping[str, str]) -> list[int]:
    file = directory / "client.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    klamm = Klamm.built_with("debug").binary
    output = run([klamm, "cluster", "plan", "--json", "--command-config", file])
    assert output.stderr == ""
    return [broker["id"] for broker in json.loads(output.stdout)["brokers"]]


@pytest.mark.parametrize("kind", StoreType)
def test_a_certificate_lets_it_in(
    broker: GuardedCluster, authority: Authority, kind: StoreType, tmp_path: Path
) -> None:
    stores = authority.issue("/CN=operator").settings(kind) | authority.settings(kind)
    assert planned_brokers(
        tmp_path, {**Login.at(broker.address("MUTUAL"), "SSL").java, **stores}
    ) == [1]


def test_a_token_lets_it_in(
    broker: GuardedCluster, authority: Authority, issuer: TokenIssuer, tmp_path: Path
) -> None:
    login = Login.at(broker.address("TOKENS"), "SASL_SSL") | Login.by_issuer(issuer, "operator")
    assert planned_brokers(tmp_path, {**login.java, **authority.settings()}) == [1]


def test_a_mismatch_is_explained(
    broker: GuardedCluster, authority: Authority, tmp_path: Path
) -> None:
    for listener, protocol, stores, words in [
        ("MUTUAL", "PLAINTEXT", {}, "it may want TLS"),
        ("MUTUAL", "SSL", {}, "invalid peer certificate"),
        ("MUTUAL", "SSL", authority.settings(), "CertificateRequired"),
        ("TOKENS", "SSL", authority.settings(), "it may want a login"),
        ("PLAINTEXT", "SSL", authority.settings(), "may have no TLS"),
    ]:
        settings = {**Login.at(broker.address(listener), protocol).java, **stores}
        with pytest.raises(
            ProcessError, match=f"ended with 3:\n\nklamm: cannot use .*{words}.*\n$"
        ):
            planned_brokers(tmp_path, settings)
