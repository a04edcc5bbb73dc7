"""TLS and the token of the HTTP listener."""

import base64
import contextlib
import http.client
import signal
import socket
import ssl

import pytest

from support.configs import Resource, entries
from support.pki import new_authority
from support.util import WAIT_SECONDS, wait_until

TOKEN = "0123456789:abcdef-token"
BEARER = f"Bearer {TOKEN}"
GUARDED = ["/", "/page.js", "/metrics", "/cluster", "/connections", "/overview", "/absent"]


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


def get(node, path, context=None, authorization=None):
    """Returns the response, with its text as body."""
    address = (node.host, node.http_port)
    connection = (
        http.client.HTTPSConnection(*address, timeout=WAIT_SECONDS, context=context)
        if context
        else http.client.HTTPConnection(*address, timeout=WAIT_SECONDS)
    )
    with contextlib.closing(connection):
        connection.request("GET", path, headers={"Authorization": authorization or ""})
        response = connection.getresponse()
        response.body = response.read().decode()
        return response


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return new_authority(tmp_path_factory.mktemp("pki")).issue()


@pytest.fixture(scope="module")
def secured(module_lab, identity):
    """ssl.client.auth is for the Kafka listeners, and must not lock out browsers."""
    config = {"klamm.http.tls": True, "klamm.http.token": TOKEN, "ssl.client.auth": "required"}
    return module_lab.broker(identity.broker_config() | config)


@pytest.mark.parametrize("path", GUARDED)
def test_a_page_needs_both_tls_and_the_token(secured, identity, path):
    tls = identity.client_context()
    assert get(secured, path, tls, BEARER).status == (404 if path == "/absent" else 200)
    challenge = get(secured, path, tls)
    assert (challenge.status, challenge.headers["WWW-Authenticate"]) == (401, 'Basic realm="Klamm"')
    in_clear = get(secured, path, None, BEARER)
    assert (in_clear.status, in_clear.headers["WWW-Authenticate"]) == (403, None)
    assert "https://" in in_clear.body


@pytest.mark.parametrize(
    ("authorization", "status"),
    [
        (f"bearer  {TOKEN}", 200),
        (basic(f"anybody:{TOKEN}"), 200),
        (basic(f":{TOKEN}"), 200),
        (BEARER[:-1], 401),
        (BEARER + "x", 401),
        (TOKEN, 401),
        ("Bearer", 401),
        ("Basic !", 401),
        (basic("nobody"), 401),
        (basic(f"{TOKEN}:"), 401),
    ],
)
def test_only_the_whole_token_is_accepted(secured, identity, authorization, status):
    assert get(secured, "/cluster", identity.client_context(), authorization).status == status


def test_the_health_checks_need_neither(secured, identity):
    for context in (None, identity.client_context()):
        assert get(secured, "/healthz", context).body == "ok\n"
        assert get(secured, "/readyz?serving", context).body == "ready\n"


def test_only_the_token_gets_the_reason_for_being_unready(new_cluster):
    cluster = new_cluster(1, {"klamm.http.token": TOKEN}, controllers=1, start=False)
    node = cluster[1].start(wait=False)
    node.wait_for_log("serving HTTP")
    assert node.http("/readyz") == (503, "not ready\n")
    assert get(node, "/readyz", None, BEARER).body == "waiting for the controller\n"
    assert node.http("/metrics")[0] == 401


def test_the_token_is_shown_nowhere(secured, identity):
    with secured.connect() as client:
        entry = entries(client, Resource.BROKER, str(secured.node_id))["klamm.http.token"]
    assert (entry.is_sensitive, entry.value) == (True, None)
    pages = [get(secured, path, identity.client_context(), BEARER).body for path in GUARDED]
    assert not any(TOKEN in text for text in (secured.log, *pages))


def test_large_responses_arrive_whole_on_one_connection(secured, identity):
    with secured.connect() as client:
        for number in range(200):
            client.create_topic(f"{number}-{'long' * 55}")
    connection = http.client.HTTPSConnection(
        secured.host, secured.http_port, timeout=WAIT_SECONDS, context=identity.client_context()
    )
    with contextlib.closing(connection):
        for header in ("keep-alive", "keep-alive", "close"):
            connection.request(
                "GET", "/metrics", None, {"Authorization": BEARER, "Connection": header}
            )
            text = connection.getresponse().read().decode()
            assert len(text) > 250_000
            assert text.splitlines()[-1].startswith("process_virtual_memory_bytes ")
    assert 'klamm_tls_certificate_expiry_timestamp_seconds{listener="HTTP"}' in text


def test_unfinished_handshakes_cannot_shut_out_other_addresses(secured, identity):
    address = (secured.host, secured.http_port)
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            last = stack.enter_context(socket.create_connection(address, 60, ("127.0.0.8", 0)))
            last.sendall(b"\x16")
        assert get(secured, "/healthz", identity.client_context()).status == 200
        with contextlib.suppress(ConnectionResetError):
            assert last.recv(1) == b""


def presented(node, context):
    address = (node.host, node.http_port)
    with context.wrap_socket(socket.create_connection(address), server_hostname=node.host) as tls:
        return int(tls.getpeercert()["serialNumber"], 16)


def test_the_listeners_own_certificate_is_reloaded(new_broker, tmp_path):
    authority = new_authority(tmp_path)
    first, second = authority.issue(), authority.issue()
    store = tmp_path / "http.pem"
    store.write_bytes(first.pem_path.read_bytes())
    node = new_broker(
        {
            "klamm.http.tls": True,
            "listener.name.http.ssl.keystore.type": "PEM",
            "listener.name.http.ssl.keystore.location": store,
            "klamm.credentials.poll.interval.ms": 100,
        }
    )
    context = first.client_context()
    assert presented(node, context) == first.certificate.serial_number

    store.write_bytes(second.pem_path.read_bytes())
    wait_until(lambda: presented(node, context) == second.certificate.serial_number)

    store.write_text("damaged")
    node.signal(signal.SIGHUP)
    node.wait_for_log("keeps its old key store")
    assert presented(node, context) == second.certificate.serial_number


def test_client_certificates_can_be_required(new_broker, identity):
    config = {"klamm.http.tls": True, "listener.name.http.ssl.client.auth": "required"}
    node = new_broker(identity.broker_config() | config)
    assert get(node, "/metrics", identity.client_context(identity)).status == 200
    with pytest.raises((ssl.SSLError, ConnectionError)):
        get(node, "/metrics", identity.client_context())
    assert node.http("/metrics")[0] == 403


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"klamm.http.token": "hunter2"}, "klamm.http.token: must be at least 16 ASCII characters"),
        ({"klamm.http.token": ""}, "klamm.http.token: must be at least 16 ASCII characters"),
        ({"klamm.http.token": "hunter2 with some spaces"}, "without spaces"),
        ({"klamm.http.tls": True}, "listener HTTP: TLS needs ssl.keystore.location"),
    ],
)
def test_a_setting_that_would_protect_nothing_stops_the_node(new_broker, config, message):
    node = new_broker(config, start=False).start(wait=False)
    assert node.wait_exit() != 0
    assert message in node.log
    assert "hunter2" not in node.log
