"""TLS: store formats, client certificates, and reloading."""

import contextlib
import signal
import ssl
import time

import pytest

from support.errors import Error
from support.logins import AUTHORIZER, CLIENTS, Login, RefusedError, through_librdkafka
from support.pki import new_authority
from support.processes import require_program, run
from support.util import wait_until
from support.wire import ClosedError

LISTENERS = {"INSIDE": "PLAINTEXT", "SECURE": "SSL"}
PASSWORD = "st0re-pässword"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return new_authority(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def server(root):
    """Its chain has an intermediate, which clients can learn only from the broker."""
    return root.issue("CN=intermediate", is_authority=True).issue()


def address_of(node):
    return f"{node.host}:{node.ports['SECURE']}"


def served_serial(node, root):
    with node.connect("SECURE", tls=root.client_context()) as client:
        return int(client.socket.getpeercert()["serialNumber"], 16)


def keytool(*arguments):
    require_program("keytool", "default-jdk-headless")
    run(["keytool", "-J-XX:TieredStopAtLevel=1", "-noprompt", *arguments])


def pem_with_encrypted_key(server, directory):
    (directory / "store.pem").write_text(server.chain_pem() + server.key_pem("key-password"))
    return server.broker_config() | {
        "ssl.keystore.location": directory / "store.pem",
        "ssl.key.password": "key-password",
    }


def inline_pem(server, _directory):
    """Written as in Kafka's documentation, where the line breaks do not survive."""
    return {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": server.key_pem().replace("\n", " \\\n"),
        "ssl.keystore.certificate.chain": server.chain_pem().replace("\n", "\\\n"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.certificates": server.ca_path.read_text().replace("\n", " "),
    }


def pkcs12_from_openssl(server, directory, *options):
    export = ["openssl", "pkcs12", "-export", "-passout", f"pass:{PASSWORD}", *options]
    run([*export, "-in", server.pem_path, "-out", directory / "keys.p12"])
    run([*export, "-nokeys", "-in", server.ca_path, "-out", directory / "trust.p12"])
    return {
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.location": directory / "keys.p12",
        "ssl.keystore.password": PASSWORD,
        "ssl.truststore.location": directory / "trust.p12",  # Its type is left at JKS.
        "ssl.truststore.password": PASSWORD,
    }


def legacy_pkcs12(server, directory):
    return pkcs12_from_openssl(server, directory, "-legacy")


def jks_from_keytool(server, directory):
    keys, trust = directory / "keys.jks", directory / "trust.jks"
    source = [
        "-srckeystore",
        server.pkcs12("source"),
        "-srcstorepass",
        "source",
        "-srcalias",
        "key",
    ]
    target = ["-destkeystore", keys, "-deststoretype", "JKS", "-deststorepass", "store-password"]
    keytool("-importkeystore", *source, *target, "-destkeypass", "key-password")
    trusted = ["-keystore", trust, "-storetype", "JKS", "-storepass", "trust-password"]
    keytool("-importcert", "-file", server.ca_path, *trusted)
    return {
        "ssl.keystore.location": keys,
        "ssl.keystore.password": "store-password",
        "ssl.key.password": "key-password",
        "ssl.truststore.location": trust,  # A JKS trust store opens without its password.
    }


STORES = [pem_with_encrypted_key, inline_pem, pkcs12_from_openssl, legacy_pkcs12, jks_from_keytool]


@pytest.mark.parametrize("make_stores", STORES)
def test_each_kind_of_store_serves_and_a_wrong_password_is_named(
    new_broker, root, server, tmp_path, make_stores
):
    config = make_stores(server, tmp_path) | {"ssl.client.auth": "required"}
    node = new_broker(config, listeners=LISTENERS)
    through_librdkafka(Login(address_of(node), trusted=root, client_identity=root.issue("CN=ann")))
    node.stop()

    for key in config.keys() & {"ssl.keystore.password", "ssl.key.password"}:
        node.config = config | {key: "not-the-password"}
        assert node.start(wait=False).wait_exit() == 1
        assert "ssl.keystore.location=" in node.log
        assert "password" in node.log
        assert "not-the-password" not in node.log


@pytest.fixture(scope="module")
def mutual(module_lab, server):
    rules = "RULE:^CN=(.*?),OU=Services.*$/$1/L,DEFAULT"
    users = rf"User:billing;User:1.2.840.113549.1.9.1=#1606{b'a@test'.hex()},CN=Ann\\, B,O=Acme"
    config = {"ssl.client.auth": "required", "ssl.principal.mapping.rules": rules}
    return module_lab.broker(
        server.broker_config() | config | AUTHORIZER | {"super.users": users}, listeners=LISTENERS
    )


@pytest.mark.parametrize("produce", CLIENTS)
def test_a_client_is_known_by_its_certificate(mutual, root, produce, tmp_path):
    produce(Login(address_of(mutual), root, root.issue("CN=Billing,OU=Services,O=Acme")), tmp_path)


@pytest.mark.parametrize("produce", CLIENTS)
def test_a_certificate_from_another_authority_is_refused(mutual, root, produce, tmp_path):
    forged = new_authority(tmp_path).issue("CN=Billing,OU=Services,O=Acme")
    with pytest.raises(RefusedError):
        produce(Login(address_of(mutual), root, forged), tmp_path)


@pytest.mark.parametrize(
    ("subject", "error"),
    [
        ("E=a@test,CN=Ann\\, B,O=Acme", Error.NONE),
        ("CN=billing,OU=Guests", Error.CLUSTER_AUTHORIZATION_FAILED),
    ],
)
def test_an_unmapped_subject_is_spelled_as_java_spells_it(mutual, root, subject, error):
    with mutual.connect("SECURE", tls=root.client_context(root.issue(subject))) as client:
        assert client.call("describe_log_dirs", 4, topics=None).error_code == error


@pytest.mark.parametrize("shows", [None, -1], ids=["none", "expired"])
def test_a_required_certificate_must_be_there_and_valid(mutual, root, shows):
    context = root.client_context(shows and root.issue("CN=x,OU=Services", days=shows))
    with (
        pytest.raises(ssl.SSLError, match="ALERT"),
        mutual.connect("SECURE", tls=context) as client,
    ):
        client.socket.recv(1)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_session_resumes_on_any_processor_and_keeps_its_user(mutual, root, version):
    context = root.client_context(root.issue("CN=billing,OU=Services"))
    context.maximum_version = version
    with mutual.connect("SECURE", tls=context) as first:
        first.api_versions()
        session = first.socket.session

    # Connections that stay open spread the later ones over the processors.
    clients = [mutual.connect("SECURE") for _ in range(24)]
    for client in clients:
        client.socket = context.wrap_socket(
            client.socket, server_hostname=mutual.host, session=session
        )
        assert client.socket.session_reused
        assert client.call("describe_log_dirs", 4, topics=None).error_code == Error.NONE
    mutual.close_clients()


def test_a_session_does_not_outlast_its_certificate(mutual, root):
    def lasting(seconds, version):
        """None if the certificate was over before the first handshake."""
        identity = root.issue("CN=billing,OU=Services", days=seconds / 86400)
        context = root.client_context(identity)
        context.maximum_version = version
        with contextlib.suppress(ssl.SSLError, ClosedError):
            client = mutual.connect("SECURE", tls=context)
            client.api_versions()
            return context, client.socket.session, identity.certificate.not_valid_after_utc
        return None

    sessions = [
        lasting(2, version) or lasting(20, version)
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3)
    ]
    for context, session, expiry in sessions:
        time.sleep(max(expiry.timestamp() + 1 - time.time(), 0))
        plain = mutual.connect("SECURE").socket
        with (
            pytest.raises(ssl.SSLError, match="EXPIRED"),
            context.wrap_socket(plain, server_hostname=mutual.host, session=session) as resumed,
        ):
            resumed.recv(1)


def test_a_session_does_not_outlast_its_ticket_key(new_broker, root, server):
    config = server.broker_config() | {"klamm.ssl.ticket.key.rotation.ms": 100}
    node = new_broker(config, listeners=LISTENERS)
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = root.client_context()
        context.maximum_version = version
        with node.connect("SECURE", tls=context) as first:
            first.api_versions()
            session = first.socket.session
        assert session.has_ticket

        time.sleep(0.25)
        with node.connect("SECURE") as later:
            later.socket = context.wrap_socket(
                later.socket, server_hostname=node.host, session=session
            )
            assert not later.socket.session_reused
            assert later.api_versions()


@pytest.mark.parametrize(
    ("version", "suite"),
    [
        ("TLSv1.2", "TLS_AES_128_GCM_SHA256"),
        ("TLSv1.3", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    ],
)
def test_ciphers_that_no_enabled_version_has_stop_the_start(new_broker, server, version, suite):
    config = {"ssl.enabled.protocols": version, "ssl.cipher.suites": suite}
    node = new_broker(server.broker_config() | config, listeners=LISTENERS, start=False)
    assert node.start(wait=False).wait_exit() == 1
    assert f"ssl.cipher.suites has none for {version}" in node.log


def test_versions_and_ciphers_can_be_narrowed(new_broker, root, server):
    config = {
        "listener.name.secure.ssl.enabled.protocols": "TLSv1.2",
        "ssl.cipher.suites": "TLS_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    }
    node = new_broker(server.broker_config() | config, listeners=LISTENERS)
    with node.connect("SECURE", tls=root.client_context()) as client:
        assert client.socket.version() == "TLSv1.2"
        assert client.socket.cipher()[0] == "ECDHE-ECDSA-CHACHA20-POLY1305"


def set_keystore(node, path):
    setting = {"name": "listener.name.secure.ssl.keystore.location", "value": str(path)}
    resource = {"resource_type": 4, "resource_name": str(node.node_id), "configs": [setting]}
    with node.connect() as admin:
        return admin.call("incremental_alter_configs", 1, resources=[resource]).responses[0]


@pytest.mark.parametrize("trigger", ["SIGHUP", "the same path", "another path"])
def test_a_renewed_certificate_is_served_and_nobody_is_dropped(new_broker, root, trigger):
    old, new = root.issue(), root.issue(days=90)
    node = new_broker(old.broker_config(), listeners=LISTENERS)
    if trigger == "the same path":
        assert set_keystore(node, old.pem_path).error_code == Error.NONE
    established = node.connect("SECURE", tls=root.client_context())

    if trigger != "another path":
        old.pem_path.write_bytes(new.pem_path.read_bytes())
    if trigger == "SIGHUP":
        node.signal(signal.SIGHUP)
    else:
        path = old.pem_path if trigger == "the same path" else new.pem_path
        assert set_keystore(node, path).error_code == Error.NONE

    wait_until(lambda: served_serial(node, root) == new.certificate.serial_number, "the renewal")
    assert established.metadata().brokers


def test_a_session_survives_a_renewal(new_broker, root):
    old, new = root.issue(), root.issue(days=90)
    node = new_broker(old.broker_config(), listeners=LISTENERS)
    context = root.client_context()
    with node.connect("SECURE", tls=context) as first:
        first.api_versions()
        session = first.socket.session

    assert set_keystore(node, new.pem_path).error_code == Error.NONE
    wait_until(lambda: served_serial(node, root) == new.certificate.serial_number)
    with node.connect("SECURE") as later:
        later.socket = context.wrap_socket(later.socket, server_hostname=node.host, session=session)
        assert later.socket.session_reused


def test_a_bad_replacement_is_refused_and_the_old_one_serves_on(new_broker, root, tmp_path):
    good = root.issue()
    node = new_broker(good.broker_config(), listeners=LISTENERS)
    mismatched = tmp_path / "mismatched.pem"
    mismatched.write_text(root.issue().key_pem() + good.chain_pem())
    replacements = {
        "No such file": tmp_path / "missing.pem",
        "not the key's": mismatched,
        "has expired": root.issue(days=-1).pem_path,
        "another subject": root.issue("CN=other").pem_path,
        "lacks a name": root.issue(hosts=["localhost"]).pem_path,
    }
    for cause, path in replacements.items():
        refusal = set_keystore(node, path)
        assert refusal.error_code != Error.NONE
        assert cause in refusal.error_message

    good.pem_path.write_text("half a file")
    node.signal(signal.SIGHUP)
    node.wait_for_log("there is no private key")
    assert served_serial(node, root) == good.certificate.serial_number
