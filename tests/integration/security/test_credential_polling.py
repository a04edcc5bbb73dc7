"""A node rereads its stores and its JAAS file when they are replaced, with no signal."""

import os
import ssl

import pytest

from support.errors import Error
from support.logins import jaas
from support.pki import new_authority
from support.secret_volume import tls_secret, write_volume
from support.startup import assert_refused
from support.util import wait_until

POLLING = {"klamm.credentials.poll.interval.ms": 20}
REFUSAL = "keeps its old key store"


@pytest.fixture
def root(tmp_path):
    return new_authority(tmp_path)


@pytest.fixture
def secret(tmp_path):
    return tmp_path / "secret"


def from_secret(directory):
    return POLLING | {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "tls.crt",
        "klamm.ssl.key.location": directory / "tls.key",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.crt",
    }


def serves(node, identity):
    with node.connect(tls=identity.client_context(identity)) as client:
        return identity.certificate.signature in client.socket.getpeercert(binary_form=True)


def test_each_renewal_of_a_secret_is_served_and_no_connection_drops(new_broker, root, secret):
    first = root.issue()
    write_volume(secret, tls_secret(first))
    node = new_broker(from_secret(secret), listeners={"TLS": "SSL"})
    assert serves(node, first)
    with node.connect(tls=root.client_context()) as client:
        for _ in range(2):
            renewed = root.issue()
            write_volume(secret, tls_secret(renewed))
            wait_until(lambda: serves(node, renewed))  # noqa: B023 - called within the iteration.
        assert client.call("metadata", 1, topics=[]).brokers
    assert node.log.count("rereading key stores") == 2


def test_a_new_trust_store_admits_new_clients(new_broker, root, secret, tmp_path):
    files = tls_secret(root.issue())
    write_volume(secret, files)
    config = from_secret(secret) | {"ssl.client.auth": "required"}
    node = new_broker(config, listeners={"TLS": "SSL"})
    other = new_authority(tmp_path, "CN=other")
    context = root.client_context(other.issue("CN=ann"))

    def is_admitted():
        try:
            with node.connect(tls=context) as client:
                return client.call("metadata", 1, topics=[]).brokers
        except (ssl.SSLError, ConnectionError):
            return False

    assert not is_admitted()
    write_volume(secret, files | {"ca.crt": files["ca.crt"] + other.chain_pem()})
    wait_until(is_admitted)


def test_a_bad_renewal_is_refused_and_retried_until_a_good_one_comes(new_broker, root, secret):
    first, second = root.issue(), root.issue()
    write_volume(secret, tls_secret(first))
    node = new_broker(from_secret(secret), listeners={"TLS": "SSL"})
    write_volume(secret, tls_secret(second) | {"tls.key": first.key_pem()})
    wait_until(lambda: node.log.count(REFUSAL) >= 2)
    assert "the first certificate is not the key's" in node.log
    assert serves(node, first)
    write_volume(secret, tls_secret(second))
    wait_until(lambda: serves(node, second))


def test_a_store_that_is_overwritten_with_its_old_time_is_reread(new_broker, root):
    first, second = root.issue(), root.issue()
    size = 4096
    first.pem_path.write_text(first.pem_path.read_text().ljust(size, "\n"))
    before = first.pem_path.stat()
    node = new_broker(first.broker_config() | POLLING, listeners={"TLS": "SSL"})
    with first.pem_path.open("r+") as file:
        file.write(second.pem_path.read_text().ljust(size, "\n"))
    os.utime(first.pem_path, ns=(before.st_atime_ns, before.st_mtime_ns))
    wait_until(lambda: serves(node, second))


def test_a_renewed_jaas_file_changes_who_can_log_in(new_broker, secret):
    def write(password):
        module = jaas("PLAIN", username="node", password="n", user_node="n", user_ann=password)
        write_volume(secret, {"jaas.conf": f"KafkaServer {{ {module} }};"})

    def can_log_in(password):
        with node.connect() as client:
            client.call("sasl_handshake", 1, mechanism="PLAIN")
            token = f"\0ann\0{password}".encode()
            return client.call("sasl_authenticate", 1, auth_bytes=token).error_code == Error.NONE

    write("old")
    config = POLLING | {
        "klamm.jaas.file": secret / "jaas.conf",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
    }
    node = new_broker(config, listeners={"LOGIN": "SASL_PLAINTEXT"})
    assert can_log_in("old")
    write("new")
    wait_until(lambda: can_log_in("new"))
    assert not can_log_in("old")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"klamm.ssl.key.location": "/missing.key"}, "/missing.key"),
        ({"ssl.keystore.type": "JKS"}, "klamm.ssl.key.location needs ssl.keystore.type=PEM"),
    ],
)
def test_a_key_file_that_cannot_be_used_stops_the_start(new_broker, root, secret, change, cause):
    write_volume(secret, tls_secret(root.issue()))
    node = new_broker(from_secret(secret) | change, listeners={"TLS": "SSL"}, start=False)
    assert_refused(node, cause)


def test_a_damaged_jaas_file_leaves_the_nodes_with_their_old_login(new_cluster, secret, topic):
    module = jaas("PLAIN", username="node", password="n", user_node="n")
    write_volume(secret, {"jaas.conf": f"KafkaServer {{ {module} }};"})
    cluster = new_cluster(
        2,
        POLLING
        | {
            "klamm.jaas.file": secret / "jaas.conf",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "inter.broker.listener.name": "PEERS",
            "min.insync.replicas": 2,
        },
        listeners={"PLAINTEXT": "PLAINTEXT", "PEERS": "SASL_PLAINTEXT"},
    )
    write_volume(secret, {"jaas.conf": "KafkaServer { oops"})
    for node in cluster.brokers:
        node.wait_for_log("ERROR .*the JAAS file")

    # The follower has had nothing to fetch so far, so this is its first connection to the leader.
    cluster.create_topic(topic, assignment=[[1, 2]])
    with cluster[1].connect() as client:
        assert client.produce(topic, [b"one"]).error_code == Error.NONE
