"""Real clients log in by password, token and certificate. An ACL shows who they then are."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path

import pytest

from support.certificates import STORE_PASSWORD, Authority, Identity, StoreType, serves
from support.guarded import NODE_USER, GuardedCluster, Listener
from support.logins import (
    OAUTH_LOGIN,
    OAUTH_MODULE,
    PLAIN_MODULE,
    SCRAM_MODULE,
    DeniedError,
    Login,
    RefusedError,
    java,
    librdkafka,
)
from support.network import http_get
from support.paths import COMPAT, INSTALLED
from support.token_issuer import CLIENT_SECRET, TokenIssuer
from support.waiting import PATIENCE_SECONDS, wait_until

RoundTrip = Callable[[Login, str], None]

PASSWORD = "right-password-71c4"
WRONG_PASSWORD = "wrong-password-08d2"
SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
MECHANISMS = ["PLAIN", *SCRAM, "OAUTHBEARER"]
VALIDATOR = "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler"
ALICE = "/O=Acme/OU=Apps/CN=Alice"

each_client = pytest.mark.parametrize("round_trip", [java, librdkafka])


@pytest.fixture(scope="module")
def other_authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    """It has the same name, so clients offer its certificates."""
    return Authority.create(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def other_issuer(tmp_path_factory: pytest.TempPathFactory) -> Iterator[TokenIssuer]:
    with TokenIssuer(tmp_path_factory.mktemp("issuer")) as running:
        yield running


@pytest.fixture(scope="module")
def broker(
    tmp_path_factory: pytest.TempPathFactory, authority: Authority, issuer: TokenIssuer
) -> Iterator[GuardedCluster]:
    directory = tmp_path_factory.mktemp("logins")
    own = authority.issue("/CN=broker", algorithm="RSA")
    sasl = {
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "plain.sasl.jaas.config": f'{PLAIN_MODULE} required user_alice="{PASSWORD}";',
        **{f"{name.lower()}.sasl.jaas.config": f"{SCRAM_MODULE} required;" for name in SCRAM},
        "oauthbearer.sasl.jaas.config": f"{OAUTH_MODULE} required;",
        "oauthbearer.sasl.server.callback.handler.class": VALIDATOR,
    }
    brief = {f"{name.lower()}.connections.max.reauth.ms": 500 for name in MECHANISMS}
    mutual = {
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=([^,]*),OU=Apps,.*$/$1/L,DEFAULT",
    }

    def with_own_stores(name: str, kind: StoreType) -> Listener:
        """Copies, which a test may replace."""
        settings = {**mutual, **own.settings(kind), **authority.settings(kind)}
        for store in ("keystore", "truststore"):
            key = f"ssl.{store}.location"
            settings[key] = str(shutil.copy(settings[key], directory / f"{name}.{store}"))
        return Listener("SSL", settings)

    listeners = {
        "SASL": Listener("SASL_SSL", {**sasl, **own.settings()}),
        "BRIEF": Listener("SASL_PLAINTEXT", {**sasl, **brief}),
        "MUTUAL": with_own_stores("MUTUAL", StoreType.PEM),
        "ALTERED": with_own_stores("ALTERED", StoreType.PKCS12),
        **{kind: with_own_stores(kind, kind) for kind in StoreType},
        **{f"NEW{kind}": with_own_stores(f"NEW{kind}", kind) for kind in StoreType},
    }
    with GuardedCluster(
        directory,
        listeners,
        settings=issuer.broker_settings(),
        java_properties=issuer.java_properties,
    ) as cluster:
        cluster.start()
        for mechanism in SCRAM:
            set_password(cluster, "alice", mechanism, PASSWORD)
        yield cluster


@pytest.fixture(scope="module")
def trust(authority: Authority) -> Login:
    return Login(authority.settings(), authority.librdkafka_settings())


@pytest.fixture
def sasl(broker: GuardedCluster, trust: Login) -> Login:
    return Login.at(broker.address("SASL"), "SASL_SSL") | trust


@pytest.fixture
def mutual(broker: GuardedCluster, trust: Login) -> Login:
    return Login.at(broker.address("MUTUAL"), "SSL") | trust


def set_password(broker: GuardedCluster, user: str, mechanism: str, password: str) -> None:
    credential = f"{mechanism}=[iterations=4096,password={password}]"
    broker.kafka_configs("--alter", "--user", user, "--add-config", credential)
    wait_until("the user is known", lambda: mechanism in describe_user(broker, user))


def describe_user(broker: GuardedCluster, user: str) -> str:
    return broker.kafka_configs("--describe", "--user", user).stdout


def alice(mechanism: str, password: str, issuer: TokenIssuer) -> Login:
    if mechanism == "OAUTHBEARER":
        return Login.by_issuer(issuer, "alice")
    return Login.by_password(mechanism, "alice", password)


def is_let_in(login: Login, topic: str) -> bool:
    try:
        librdkafka(login, topic)
    except RefusedError:
        return False
    return True


@each_client
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_login(
    broker: GuardedCluster,
    sasl: Login,
    issuer: TokenIssuer,
    other_issuer: TokenIssuer,
    round_trip: RoundTrip,
    mechanism: str,
    topic: str,
) -> None:
    broker.reserve(topic, "alice")
    with pytest.raises(RefusedError):
        round_trip(sasl | alice(mechanism, WRONG_PASSWORD, other_issuer), topic)
    round_trip(sasl | alice(mechanism, PASSWORD, issuer), topic)


@each_client
def test_a_login_gives_no_rights_of_another_user(
    broker: GuardedCluster, sasl: Login, round_trip: RoundTrip, topic: str
) -> None:
    broker.reserve(topic, "bob")
    with pytest.raises(DeniedError):
        round_trip(sasl | Login.by_password("PLAIN", "alice", PASSWORD), topic)


def test_faulty_tokens_are_refused(
    broker: GuardedCluster, sasl: Login, issuer: TokenIssuer, other_issuer: TokenIssuer, topic: str
) -> None:
    broker.reserve(topic, "alice")
    now = int(time.time())
    good = issuer.token("alice")
    faulty = {
        "expired": issuer.token("alice", iat=now - 600, exp=now - 300),
        "not yet valid": issuer.token("alice", nbf=now + 600),
        "unsigned": issuer.token("alice", signed=False),
        "signed with another key": other_issuer.token("alice"),
        "with bob's signature": ".".join(good.split(".")[:2] + issuer.token("bob").split(".")[2:]),
        "from another issuer": issuer.token("alice", iss="https://other.test"),
        "for another audience": issuer.token("alice", aud="others"),
    }
    tokens = {**faulty, "good": good}
    # Side by side, since such a client takes a second to start.
    with ThreadPoolExecutor(len(tokens)) as pool:
        verdicts = pool.map(lambda it: is_let_in(sasl | Login.by_token(it), topic), tokens.values())
    assert list(compress(tokens, verdicts)) == ["good"]


@each_client
@pytest.mark.parametrize(
    ("subject", "user"),
    [(ALICE, "alice"), ("/O=Acme, Inc./OU=Staff/CN=Bob", r"CN=Bob,OU=Staff,O=Acme\, Inc.")],
    ids=["by a rule", "by default"],
)
def test_a_certificate_names_its_user(
    broker: GuardedCluster,
    mutual: Login,
    authority: Authority,
    round_trip: RoundTrip,
    subject: str,
    user: str,
    topic: str,
) -> None:
    broker.reserve(topic, user)
    round_trip(mutual | Login.by_certificate(authority.issue(subject)), topic)


@each_client
def test_faulty_certificates_are_refused(
    broker: GuardedCluster,
    mutual: Login,
    authority: Authority,
    other_authority: Authority,
    round_trip: RoundTrip,
    topic: str,
) -> None:
    broker.reserve(topic, "alice")
    expired = authority.issue(ALICE, expired=True)
    wrongly_signed = other_authority.issue(ALICE)
    self_signed = Identity(other_authority.key, other_authority.certificate)
    for faulty in [Login(), *map(Login.by_certificate, [expired, wrongly_signed, self_signed])]:
        with pytest.raises(RefusedError):
            round_trip(mutual | faulty, topic)
    round_trip(mutual | Login.by_certificate(authority.issue(ALICE)), topic)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_java_logs_in_again_without_losing_a_request(
    broker: GuardedCluster, issuer: TokenIssuer, mechanism: str, topic: str
) -> None:
    broker.reserve(topic, "alice")
    brief = Login.at(broker.address("BRIEF"), "SASL_PLAINTEXT")
    java(brief | alice(mechanism, PASSWORD, issuer), topic, relogins=1)


@pytest.mark.parametrize("kind", StoreType)
def test_stores_serve(
    broker: GuardedCluster, authority: Authority, trust: Login, kind: StoreType, topic: str
) -> None:
    broker.reserve(topic, "alice")
    listener = Login.at(broker.address(kind), "SSL") | trust
    java(listener | Login.by_certificate(authority.issue(ALICE)), topic)


@pytest.mark.klamm_only
def test_the_metrics_say_when_a_certificate_expires(broker: GuardedCluster) -> None:
    page = http_get(broker.nodes[0].http_port, "/metrics") or ""
    lines = [line for line in page.splitlines() if line.startswith("klamm_certificate_expiry")]
    assert {round((float(line.split()[1]) - time.time()) / 86_400) for line in lines} == {7}


@pytest.mark.klamm_only
def test_replaced_store_files_are_taken_up(
    broker: GuardedCluster,
    authority: Authority,
    other_authority: Authority,
    trust: Login,
    topic: str,
) -> None:
    renewed = authority.issue("/CN=broker")
    for kind in StoreType:
        shutil.copy(renewed.store(kind), broker.directory / f"NEW{kind}.keystore")
        shutil.copy(other_authority.store(kind), broker.directory / f"NEW{kind}.truststore")
    newcomer = Login.by_certificate(other_authority.issue(ALICE))
    former = Login.by_certificate(authority.issue(ALICE))

    def check(name: str) -> None:
        listener = Login.at(broker.address(name), "SSL") | trust
        broker.reserve(own_topic := f"{topic}-{name}", "alice")
        wait_until("the new key serves", lambda: serves(broker.port(name), authority, renewed))
        wait_until("the new authority counts", lambda: is_let_in(listener | newcomer, own_topic))
        assert not is_let_in(listener | former, own_topic)

    for kind in StoreType:
        check(f"NEW{kind}")


def test_kafka_configs_replaces_stores(
    broker: GuardedCluster,
    authority: Authority,
    other_authority: Authority,
    trust: Login,
    topic: str,
) -> None:
    def replace(store: str, path: Path) -> None:
        change = f"listener.name.altered.ssl.{store}.location={path}"
        broker.kafka_configs("--alter", "--broker", "1", "--add-config", change)

    renewed = authority.issue("/CN=broker")
    replace("keystore", renewed.store(StoreType.PKCS12))
    wait_until("the new key serves", lambda: serves(broker.port("ALTERED"), authority, renewed))

    broker.reserve(topic, "alice")
    listener = Login.at(broker.address("ALTERED"), "SSL") | trust
    newcomer = listener | Login.by_certificate(other_authority.issue(ALICE))
    assert not is_let_in(newcomer, topic)
    replace("truststore", other_authority.store(StoreType.PKCS12))
    wait_until("the new authority counts", lambda: is_let_in(newcomer, topic))


def test_kafka_configs_manages_users(broker: GuardedCluster, sasl: Login, topic: str) -> None:
    def can_log_in(mechanism: str, password: str) -> bool:
        return is_let_in(sasl | Login.by_password(mechanism, "carol", password), topic)

    mechanism, other_mechanism = SCRAM
    broker.reserve(topic, "carol")
    assert not can_log_in(mechanism, "first")

    set_password(broker, "carol", mechanism, "first")
    assert f"{mechanism}=iterations=4096" in describe_user(broker, "carol")
    assert can_log_in(mechanism, "first")
    assert not can_log_in(other_mechanism, "first")

    set_password(broker, "carol", mechanism, "second")
    wait_until("the new password counts", lambda: can_log_in(mechanism, "second"))
    assert not can_log_in(mechanism, "first")

    broker.kafka_configs("--alter", "--user", "carol", "--delete-config", mechanism)
    wait_until("the user is gone", lambda: not can_log_in(mechanism, "second"))
    assert "carol" not in broker.kafka_configs("--describe", "--entity-type", "users").stdout


@pytest.mark.klamm_only
def test_no_secret_is_shown(
    broker: GuardedCluster, sasl: Login, issuer: TokenIssuer, other_issuer: TokenIssuer, topic: str
) -> None:
    """Kafka logs the tokens that it refuses."""
    broker.reserve(topic, "alice")
    for mechanism in MECHANISMS:
        assert is_let_in(sasl | alice(mechanism, PASSWORD, issuer), topic)
        assert not is_let_in(sasl | alice(mechanism, WRONG_PASSWORD, other_issuer), topic)
    change = f"listener.name.altered.ssl.keystore.password={STORE_PASSWORD}"
    broker.kafka_configs("--alter", "--broker", "1", "--add-config", change)

    [node] = broker.nodes
    described = broker.kafka_configs("--describe", "--broker", "1", "--all").stdout
    assert "listener.name.altered.ssl.keystore.password=null sensitive=true" in described
    metrics = http_get(node.http_port, "/metrics")
    assert metrics
    shown = {"log": node.log.read_text(), "DescribeConfigs": described, "metrics": metrics}
    signatures = [token.split(".")[2] for token in issuer.issued + other_issuer.issued]
    secrets = [PASSWORD, WRONG_PASSWORD, STORE_PASSWORD, *filter(None, signatures)]
    assert [(where, it) for where, text in shown.items() for it in secrets if it in text] == []


@pytest.mark.full
@pytest.mark.parametrize("mechanism", ["PLAIN", *SCRAM])
def test_kafka_python_2_logs_in(
    broker: GuardedCluster, authority: Authority, mechanism: str, topic: str
) -> None:
    """After a SaslHandshake v0, it sends its tokens as bare frames."""

    def round_trip(password: str) -> "subprocess.CompletedProcess[str]":
        settings = {
            "bootstrap_servers": broker.address("SASL"),
            "security_protocol": "SASL_SSL",
            "ssl_cafile": str(authority.certificate),
            "sasl_mechanism": mechanism,
            "sasl_plain_username": "alice",
            "sasl_plain_password": password,
        }
        driver = COMPAT / "drivers" / "old-kafka-python" / "round_trip.py"
        return subprocess.run(
            [sys.executable, driver, topic, password, json.dumps(settings)],
            env={**os.environ, "PYTHONPATH": str(INSTALLED / "old-kafka-python")},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    broker.reserve(topic, "alice")
    assert round_trip(WRONG_PASSWORD).returncode != 0
    done = round_trip(PASSWORD)
    assert done.stdout == f"{PASSWORD}\n", done.stderr


@pytest.mark.full
@pytest.mark.klamm_only
def test_nodes_log_in_to_each_other_with_tokens(
    tmp_path: Path, authority: Authority, trust: Login, topic: str
) -> None:
    with TokenIssuer(tmp_path, lifetime=4) as issuer:
        credentials = f'clientId="{NODE_USER}" clientSecret="{CLIENT_SECRET}"'
        listener = Listener(
            "SASL_SSL",
            {
                "sasl.enabled.mechanisms": "OAUTHBEARER",
                "oauthbearer.sasl.jaas.config": f"{OAUTH_MODULE} required {credentials};",
                "oauthbearer.sasl.login.callback.handler.class": OAUTH_LOGIN,
                **authority.issue("/CN=node").settings(),
                **authority.settings(),
            },
        )
        settings = {
            **issuer.broker_settings(),
            "sasl.oauthbearer.token.endpoint.url": issuer.token_url,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "sasl.mechanism.controller.protocol": "OAUTHBEARER",
            "sasl.mechanism.inter.broker.protocol": "OAUTHBEARER",
            "min.insync.replicas": 3,
        }
        listeners = {"CONTROLLER": listener, "NODES": listener}
        with GuardedCluster(tmp_path, listeners, size=3, settings=settings) as cluster:
            cluster.start()
            first_tokens_expire = time.time() + issuer.lifetime + 1
            client = Login.at(cluster.address("NODES"), "SASL_SSL") | trust
            client |= Login.by_token(issuer.token("alice", exp=int(time.time()) + 600))
            cluster.reserve(topic, "alice")

            def outlives_its_tokens() -> bool:
                librdkafka(client, topic)
                return time.time() > first_tokens_expire

            wait_until("records are replicated with new tokens", outlives_its_tokens)
            cluster.reserve(f"{topic}-later", "alice")
        for node in cluster.nodes:
            log = node.log.read_text()
            assert [it for it in [CLIENT_SECRET, *issuer.issued] if it in log] == []
