"""TLS and SASL as a connection goes through them: framing, order, deadlines, sessions and
reloads. The mechanisms and the key store formats have tests of their own."""

import contextlib
import signal
import socket
import ssl
import struct
import time

import pytest

from support import configs
from support.errors import Error
from support.pki import new_authority
from support.util import WAIT_SECONDS, unique, wait_until
from support.wire import ClosedError, frame

PLAIN_LOGIN = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    'username="node" password="{}" user_node="node-secret" user_ann="a" user_bob="b";'
)
LISTENERS = {
    "OPEN": "PLAINTEXT",
    "LOGIN": "SASL_PLAINTEXT",
    "BRIEF": "SASL_PLAINTEXT",
    "TLS": "SSL",
}
SESSION_MS = 2000
DELAY_MS = 300


def plain_settings(*listeners, password="node-secret"):
    login = PLAIN_LOGIN.format(password)
    logins = {f"listener.name.{name.lower()}.plain.sasl.jaas.config": login for name in listeners}
    return {"sasl.enabled.mechanisms": "PLAIN", **logins}


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return new_authority(tmp_path_factory.mktemp("identity")).issue()


@pytest.fixture(scope="module")
def nodes(module_lab, identity):
    config = identity.broker_config() | plain_settings("LOGIN", "BRIEF")
    config["listener.name.brief.plain.connections.max.reauth.ms"] = SESSION_MS
    config["connection.failed.authentication.delay.ms"] = DELAY_MS
    config["num.network.threads"] = 2
    started = {}

    def node_of(kind):
        if kind not in started:
            started[kind] = module_lab.broker(config, kind=kind, listeners=LISTENERS)
        return started[kind]

    return node_of


@pytest.fixture
def node(nodes, kind):
    return nodes(kind)


@pytest.fixture
def klamm(nodes):
    return nodes("klamm")


def token(user, password):
    return f"\0{user}\0{password}".encode()


def log_in(client, user="ann", password="a", version=2):
    assert client.call("sasl_handshake", 1, mechanism="PLAIN").error_code == Error.NONE
    return client.call("sasl_authenticate", version, auth_bytes=token(user, password))


def is_served(client):
    try:
        return len(client.metadata("absent").brokers) > 0
    except ClosedError:
        return False


@pytest.mark.parametrize("version", [0, 1, 2])
def test_a_login_opens_the_connection(node, version):
    client = node.connect("LOGIN")
    assert client.call("api_versions", 0).error_code == Error.NONE
    reply = log_in(client, version=version)
    assert (reply.error_code, reply.auth_bytes) == (Error.NONE, b"")
    assert is_served(client)
    for _ in range(2):
        assert client.call("api_versions", 0).error_code == Error.NONE
    again = client.call("sasl_authenticate", version, auth_bytes=token("bob", "b"))
    assert again.error_code == Error.ILLEGAL_SASL_STATE


@pytest.mark.parametrize("password", ["a", "wrong"])
def test_after_handshake_v0_tokens_are_bare_frames(node, password):
    client = node.connect("LOGIN")
    assert client.call("sasl_handshake", 0, mechanism="PLAIN").error_code == Error.NONE
    client.send_bytes(frame(token("ann", password)))
    if password == "a":
        assert client.receive_frame() == b""
        assert is_served(client)
    else:
        client.wait_closed()


def test_an_empty_bare_token_logs_nobody_in(klamm):
    client = klamm.connect("LOGIN")
    client.call("sasl_handshake", 0, mechanism="PLAIN")
    client.send_bytes(frame(b"") * 3)
    with contextlib.suppress(ClosedError):
        while True:
            assert client.receive_frame() == b""


@pytest.mark.parametrize("stage", ["at once", "after versions", "after handshake"])
def test_a_request_before_the_login_closes_the_connection(node, stage):
    client = node.connect("LOGIN")
    if stage != "at once":
        client.call("api_versions", 0)
    if stage == "after handshake":
        client.call("sasl_handshake", 1, mechanism="PLAIN")
    assert not is_served(client)


def test_only_one_api_versions_may_succeed_before_the_login(node):
    client = node.connect("LOGIN")
    client.send("api_versions", 99, b"\0")
    assert client.receive(as_version=0).error_code == Error.UNSUPPORTED_VERSION
    assert client.call("api_versions", 0).error_code == Error.NONE
    client.send("api_versions", 0)
    client.wait_closed()


def test_a_stranger_cannot_spend_the_quota_of_the_client_id_that_it_claims(klamm):
    name = unique("client")
    configs.set_quotas(klamm.connect(), {"client-id": name}, {"request_percentage": 1e-6})
    software = {"client_software_name": "test", "client_software_version": "1"}
    client = klamm.connect("LOGIN", client_id=name)
    assert client.call("api_versions", 3, **software).throttle_time_ms == 0
    log_in(client)
    assert client.call("api_versions", 3, **software).throttle_time_ms > 0


def test_an_unknown_mechanism_gets_the_enabled_ones(node):
    client = node.connect("LOGIN")
    reply = client.call("sasl_handshake", 1, mechanism="SCRAM-SHA-256")
    assert (reply.error_code, reply.mechanisms) == (Error.UNSUPPORTED_SASL_MECHANISM, ["PLAIN"])
    client.wait_closed()


def test_a_wrong_password_is_refused_late_and_nothing_behind_it_runs(node, topic):
    client = node.connect("LOGIN")
    client.call("sasl_handshake", 1, mechanism="PLAIN")
    began = time.monotonic()
    client.send_bytes(
        client.prepare("sasl_authenticate", 2, auth_bytes=token("ann", "not-her-password"))
        + client.prepare("sasl_authenticate", 2, auth_bytes=token("ann", "a"))
        + client.prepare("create_topics", 7, topics=[{"name": topic, "num_partitions": 1}])
    )
    assert client.receive().error_code == Error.SASL_AUTHENTICATION_FAILED
    assert time.monotonic() - began >= DELAY_MS / 1000 * 0.5
    client.wait_closed()
    assert node.connect().describe_topic(topic).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert "not-her-password" not in node.log


def test_a_frame_before_the_login_must_be_small(node, topic):
    stranger = node.connect("LOGIN")
    stranger.send_bytes(struct.pack(">i", 600_000))
    stranger.wait_closed()
    member = node.connect("LOGIN")
    log_in(member)
    member.create_topic(topic)
    assert member.produce(topic, [b"x" * 600_000]).error_code == Error.NONE


def test_a_session_ends_unless_it_is_renewed(node):
    lapsing, renewing = node.connect("BRIEF"), node.connect("BRIEF")
    assert log_in(lapsing).session_lifetime_ms == SESSION_MS
    log_in(renewing)
    time.sleep(SESSION_MS / 1000 + 0.1)
    assert not is_served(lapsing)
    assert log_in(renewing).session_lifetime_ms == SESSION_MS
    assert is_served(renewing)
    assert log_in(node.connect("LOGIN")).session_lifetime_ms == 0


def test_renewing_cannot_change_the_user(node):
    client = node.connect("BRIEF")
    log_in(client)
    assert log_in(client, "bob", "b").error_code == Error.SASL_AUTHENTICATION_FAILED
    client.wait_closed()


def test_a_listener_without_sasl_says_so(node):
    client = node.connect("OPEN")
    reply = client.call("sasl_handshake", 1, mechanism="PLAIN")
    assert reply.error_code == Error.ILLEGAL_SASL_STATE
    assert is_served(client)


def test_a_peer_that_does_not_authenticate_in_time_is_closed(new_broker, identity):
    config = identity.broker_config() | plain_settings("LOGIN", "BRIEF")
    node = new_broker(config | {"klamm.authentication.timeout.ms": 2000}, listeners=LISTENERS)
    members = [node.connect("TLS", tls=identity.client_context()), node.connect("LOGIN")]
    log_in(members[1])
    strangers = [node.connect("TLS"), node.connect("LOGIN"), node.connect("LOGIN")]
    strangers[2].call("sasl_handshake", 1, mechanism="PLAIN")
    for stranger in strangers:
        stranger.wait_closed()
    assert all(map(is_served, members))
    assert node.metrics().total("klamm_connections_closed_total", reason="authentication") == 3
    node.wait_for_log("did not finish the TLS handshake within klamm.authentication.timeout.ms")


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
def test_records_of_every_size_cross_tls_intact(node, identity, topic, version):
    context = identity.client_context()
    context.maximum_version = version
    client = node.connect("TLS", tls=context)
    client.create_topic(topic)
    sizes = [1, 16_000, 16_384, 17_000, 100_000, 1_000_000] * 8
    values = [(bytes(range(1 + i, 252)) * 5000)[:size] for i, size in enumerate(sizes)]
    for value in values:
        assert client.produce(topic, [value]).error_code == Error.NONE
    assert [record.value for record in client.read_all(topic)] == values

    # More than the socket holds, so that encrypted bytes must wait for room.
    everything = [{"topic": topic, "partitions": [{"partition_max_bytes": 1 << 24}]}]
    for _ in range(2):
        client.send("fetch", 12, topics=everything)
    time.sleep(0.2)
    first, second = (client.receive().responses[0].partitions[0].records for _ in range(2))
    assert first == second
    assert all(value in first for value in values[-6:])


def test_requests_before_a_close_notify_take_effect(klamm, identity, topic):
    watcher = klamm.connect()
    watcher.create_topic(topic)
    client = klamm.connect("TLS", tls=identity.client_context())
    for _ in range(20):
        client.produce(topic, [b"last words"], acks=0)
    with contextlib.suppress(ssl.SSLEOFError):
        client.socket.unwrap()
    wait_until(lambda: watcher.list_offset(topic).offset == 20, "every record")


def test_plaintext_on_a_tls_listener_is_closed_and_logged(klamm):
    client = klamm.connect("TLS", source="127.0.0.8")
    client.send("api_versions", 0)
    with contextlib.suppress(ClosedError):
        assert client.receive_bytes(1) == b"\x15"  # An alert, if anything.
        client.receive_bytes(100)
    klamm.wait_for_log(r"connection from 127.0.0.8:\d+ on TLS: .*TLS")


def test_handshakes_that_arrive_together_all_get_their_turn(klamm, identity):
    context = identity.client_context()
    sockets = [socket.create_connection((klamm.host, klamm.ports["TLS"])) for _ in range(200)]
    sessions = [context.wrap_socket(s, False, False, True, klamm.host) for s in sockets]
    klamm.signal(signal.SIGSTOP)
    try:
        for session in sessions:
            session.setblocking(False)
            with contextlib.suppress(ssl.SSLWantReadError):
                session.do_handshake()
        for quitter in sessions[::4]:
            quitter.close()
    finally:
        klamm.signal(signal.SIGCONT)
    for session in (s for i, s in enumerate(sessions) if i % 4):
        with session:
            session.settimeout(WAIT_SECONDS)
            session.do_handshake()
            assert session.version() == "TLSv1.3"


def is_trusted(node, identity):
    try:
        with node.connect("TLS", tls=identity.client_context()) as client:
            return is_served(client)
    except ssl.SSLCertVerificationError:
        return False


def days_left(node):
    name = "klamm_tls_certificate_expiry_timestamp_seconds"
    return round((node.metrics().value(name, listener="TLS") - time.time()) / 86400)


@pytest.mark.parametrize("trigger", ["SIGHUP", "the same value"])
def test_a_certificate_is_replaced_without_dropping_a_connection(new_broker, tmp_path, trigger):
    old, new = new_authority(tmp_path).issue(days=10), new_authority(tmp_path).issue(days=20)
    node = new_broker(old.broker_config(), listeners={"OPEN": "PLAINTEXT", "TLS": "SSL"})
    admin, established = node.connect(), node.connect("TLS", tls=old.client_context())
    location = {"listener.name.tls.ssl.keystore.location": old.pem_path}
    configs.alter(admin, configs.Resource.BROKER, 1, location)
    assert days_left(node) == 10

    old.pem_path.write_text("not a key store")
    if trigger == "SIGHUP":
        node.signal(signal.SIGHUP)
        node.wait_for_log("every listener keeps its old key store.*listener TLS")
    else:
        refusal = configs.try_alter(admin, configs.Resource.BROKER, 1, location)
        assert refusal.error_code == Error.INVALID_REQUEST
    configs.alter(admin, configs.Resource.BROKER, 1, {"listener.name.tls.max.connections": 50})
    wait_until(lambda: 50 in node.metrics().values("klamm_listener_max_connections"))
    assert is_trusted(node, old)

    old.pem_path.write_text(new.pem_path.read_text())
    if trigger == "SIGHUP":
        node.signal(signal.SIGHUP)
    else:
        configs.alter(admin, configs.Resource.BROKER, 1, location)
    wait_until(lambda: is_trusted(node, new), "the new certificate")
    assert days_left(node) == 20
    assert is_served(established)


def secure_settings(identity, **options):
    return {
        **identity.broker_config(),
        **plain_settings("PEERS", "CONTROLLER", **options),
        "listener.security.protocol.map": "PEERS:SASL_SSL,OPEN:PLAINTEXT,CONTROLLER:SASL_SSL",
        "inter.broker.listener.name": "PEERS",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
    }


SECURE_LISTENERS = {"OPEN": "PLAINTEXT", "PEERS": "SASL_SSL"}


def test_nodes_renew_their_sessions_with_each_other_in_place(new_cluster, identity, topic):
    config = secure_settings(identity) | {"connections.max.reauth.ms": 2000}
    cluster = new_cluster(2, config, listeners=SECURE_LISTENERS)
    cluster.create_topic(topic, assignment=[[1, 2]], config={"min.insync.replicas": 2})
    leader = cluster.leader(topic)
    producer = leader.connect()

    def renewals(listener):
        metrics = leader.metrics()
        logins = metrics.value("klamm_authentications_total", listener=listener)
        return logins - metrics.value("klamm_connections_accepted_total", listener=listener)

    def produce_and_count():
        assert producer.produce(topic, [b"x" * 200_000]).error_code == Error.NONE
        return min(renewals("PEERS"), renewals("CONTROLLER")) >= 2

    wait_until(produce_and_count, "both links to renew twice")


@pytest.mark.parametrize("fault", ["password", "host name"])
def test_a_node_that_cannot_authenticate_its_link_says_why(new_cluster, identity, tmp_path, fault):
    if fault == "host name":
        identity = new_authority(tmp_path).issue(hosts=["127.0.0.99"])
    password = "stale-secret" if fault == "password" else "node-secret"
    config = secure_settings(identity, password=password)
    cluster = new_cluster(1, config, controllers=1, listeners=SECURE_LISTENERS, start=False)
    cluster[101].start()
    broker = cluster[1].start(wait=False)
    broker.wait_for_log("refused our PLAIN credentials" if fault == "password" else "mismatch")
    assert broker.http("/readyz")[0] != 200
    assert "secret" not in broker.log + cluster[101].log


def test_a_mechanism_that_no_peer_would_take_stops_the_start(new_cluster, identity):
    config = secure_settings(identity) | {"sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-256"}
    broker = new_cluster(1, config, controllers=1, listeners=SECURE_LISTENERS, start=False)[1]
    assert broker.start(wait=False).wait_exit() != 0
    assert "is SCRAM-SHA-256, which is not among the sasl.enabled.mechanisms" in broker.log
