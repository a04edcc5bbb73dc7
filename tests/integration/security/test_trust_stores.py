"""Which certificates a trust store admits."""

import ssl

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from support.cli import Cli
from support.pki import new_authority
from support.processes import require_program, run
from support.startup import assert_accepted, assert_refused
from support.wire import ClosedError

LISTENERS = {"INSIDE": "PLAINTEXT", "SECURE": "SSL"}
PASSWORD = "st0re-password"


@pytest.fixture
def root(tmp_path):
    return new_authority(tmp_path)


def is_admitted(node, root, identity):
    with node.connect("SECURE", tls=root.client_context(identity)) as client:
        try:
            client.send("api_versions", 0)
            return bool(client.socket.recv(1))
        except (ssl.SSLError, ConnectionError, ClosedError):
            return False


def one_store_for_both(path):
    config = {"ssl.client.auth": "required"}
    for store in ("keystore", "truststore"):
        config |= {
            f"ssl.{store}.type": "PKCS12",
            f"ssl.{store}.location": path,
            f"ssl.{store}.password": PASSWORD,
        }
    return config


def write_pkcs12(path, identity, issuers):
    encryption = serialization.BestAvailableEncryption(PASSWORD.encode())
    path.write_bytes(
        pkcs12.serialize_key_and_certificates(
            b"key", identity.key, identity.certificate, issuers, encryption
        )
    )
    return path


def test_a_pkcs12_key_entry_is_trusted_but_its_issuers_are_not(new_broker, root, tmp_path):
    intermediate = root.issue("CN=intermediate", is_authority=True)
    server = intermediate.issue()
    path = write_pkcs12(tmp_path / "both.p12", server, [intermediate.certificate, root.certificate])
    node = new_broker(one_store_for_both(path), listeners=LISTENERS)
    assert is_admitted(node, root, server)
    assert not is_admitted(node, root, intermediate.issue("CN=ann"))
    assert not is_admitted(node, root, root.issue("CN=ann"))


def test_a_pkcs12_trusted_certificate_entry_counts_beside_a_key(new_broker, root, tmp_path):
    require_program("keytool", "default-jdk-headless")
    clients = new_authority(tmp_path, "CN=clients")
    path = write_pkcs12(tmp_path / "both.p12", root.issue(), [root.certificate])
    store = ["-keystore", path, "-storepass", PASSWORD, "-noprompt"]
    run(["keytool", "-J-XX:TieredStopAtLevel=1", "-importcert", "-file", clients.ca_path, *store])
    node = new_broker(one_store_for_both(path), listeners=LISTENERS)
    assert is_admitted(node, root, clients.issue("CN=ann"))
    assert not is_admitted(node, root, root.issue("CN=ann"))


def test_a_pem_key_store_does_not_admit_clients_by_its_issuer(new_broker, root):
    server = root.issue("CN=intermediate", is_authority=True).issue()
    config = server.broker_config() | {
        "ssl.truststore.location": server.pem_path,
        "ssl.client.auth": "required",
    }
    node = new_broker(config, listeners=LISTENERS, start=False)
    assert_refused(node, "listener SECURE: the PEM trust store holds a private key with its issuer")
    node.config["ssl.client.auth"] = "none"
    assert is_admitted(assert_accepted(node), root, None)


def test_a_pem_trust_store_may_hold_an_authoritys_own_key(new_broker, root):
    config = root.issue().broker_config() | {
        "ssl.truststore.location": root.pem_path,
        "ssl.client.auth": "required",
    }
    assert is_admitted(new_broker(config, listeners=LISTENERS), root, root.issue("CN=ann"))


def without_trust_store(root):
    return root.issue().broker_config() | {"ssl.truststore.location": None}


@pytest.mark.parametrize(
    ("protocol", "key", "value"),
    [
        ("SSL", "ssl.client.auth", "required"),
        ("SSL", "ssl.client.auth", "requested"),
        ("SASL_SSL", "listener.name.secure.ssl.client.auth", "required"),
    ],
)
def test_client_certificates_need_a_trust_store(new_broker, root, protocol, key, value):
    config = without_trust_store(root) | {key: value, "sasl.enabled.mechanisms": "SCRAM-SHA-256"}
    node = new_broker(config, listeners=LISTENERS | {"SECURE": protocol}, start=False)
    assert_refused(node, "listener SECURE: ssl.client.auth needs ssl.truststore.location")


def test_client_certificates_cannot_be_turned_on_without_a_trust_store(new_broker, root):
    node = new_broker(without_trust_store(root), listeners=LISTENERS)
    change = ("config", "set", "--broker", 1, "listener.name.secure.ssl.client.auth=required")
    assert "ssl.client.auth needs" in Cli(node.bootstrap).error(1, *change)


def test_the_systems_roots_admit_clients_only_when_named(new_broker, root, tmp_path):
    public = new_authority(tmp_path, "CN=public")
    config = root.issue().broker_config() | {"ssl.client.auth": "required"}
    env = {"SSL_CERT_FILE": str(public.ca_path)}
    node = new_broker(config, listeners=LISTENERS, env=env, start=False)
    assert not is_admitted(assert_accepted(node), root, public.issue("CN=ann"))
    node.restart({"ssl.truststore.location": public.ca_path})
    assert is_admitted(node, root, public.issue("CN=ann"))
