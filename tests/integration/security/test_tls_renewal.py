"""A renewal must not lock the nodes out, and reaches every listener or none."""

import contextlib
import signal
import ssl

import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID

from support import configs
from support.errors import Error
from support.pki import new_authority
from support.startup import assert_refused
from support.util import wait_until
from support.wire import ClosedError

SERVER_ONLY = [ExtendedKeyUsageOID.SERVER_AUTH]
CLIENT_ONLY = [ExtendedKeyUsageOID.CLIENT_AUTH]
TLS_LISTENERS = ("PEERS", "APPS", "CONTROLLER")
REFUSED = "every listener keeps its old key store"


class Stores:
    """One key store and one trust store that all nodes share, to be replaced in place."""

    def __init__(self, directory):
        self.root = new_authority(directory)
        self.other_root = new_authority(directory, "CN=other")
        self.keys, self.trust = directory / "keys.pem", directory / "trust.pem"
        self.first = self.write(self.root.issue(), self.root)

    def write(self, identity, *trusted):
        self.keys.write_bytes(identity.pem_path.read_bytes())
        if trusted:
            self.trust.write_text("".join(root.chain_pem() for root in trusted))
        return identity

    def config(self):
        return self.first.broker_config() | {
            "ssl.keystore.location": self.keys,
            "ssl.truststore.location": self.trust,
            "ssl.client.auth": "required",
            "listener.security.protocol.map": "OPEN:PLAINTEXT,PEERS:SSL,APPS:SSL,CONTROLLER:SSL",
            "inter.broker.listener.name": "PEERS",
        }


@pytest.fixture
def stores(tmp_path):
    return Stores(tmp_path)


@pytest.fixture
def tls_cluster(new_cluster, stores):
    def make(brokers=2, config=None, **options):
        listeners = {"OPEN": "PLAINTEXT", "PEERS": "SSL", "APPS": "SSL"}
        return new_cluster(
            brokers, stores.config() | (config or {}), listeners=listeners, **options
        )

    return make


def serves(node, identity, listeners=TLS_LISTENERS):
    """Whether each of those listeners that the node has shows this certificate."""
    context = identity.client_context(identity)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    for listener in node.ports.keys() & set(listeners):
        with node.connect(listener, tls=context) as client:
            if identity.certificate.signature not in client.socket.getpeercert(binary_form=True):
                return False
    return True


def renew(node, identity):
    node.signal(signal.SIGHUP)
    wait_until(lambda: serves(node, identity), f"{node} to serve the new certificate")


def try_set(node, listener, changes):
    prefixed = {f"listener.name.{listener}.{key}": value for key, value in changes.items()}
    return configs.try_alter(node.connect(), configs.Resource.BROKER, node.node_id, prefixed)


def assert_replicates(cluster, topic):
    for leader, follower in ((1, 2), (2, 1)):
        name = f"{topic}-{leader}"
        cluster.create_topic(
            name, config={"min.insync.replicas": 2}, assignment=[[leader, follower]]
        )
        assert cluster[leader].connect().produce(name, [b"x"]).error_code == Error.NONE


BAD_CERTIFICATES = {
    "serverAuth only": (lambda s: s.root.issue(usages=SERVER_ONLY), "as a client's: its key usage"),
    "clientAuth only": (lambda s: s.root.issue(usages=CLIENT_ONLY), "as a server's: its key usage"),
    "untrusted": (lambda s: s.other_root.issue(), "its issuer is not in the trust store"),
    "no intermediate": (lambda s: without_chain(s.root), "its issuer is not in the trust store"),
    "another host": (lambda s: s.root.issue(hosts=["elsewhere.test"]), "IP address mismatch"),
}


def without_chain(root):
    identity = root.issue("CN=intermediate", is_authority=True).issue()
    del identity.chain[1:]
    identity.pem_path.write_text(identity.key_pem() + identity.chain_pem())
    return identity


@pytest.mark.parametrize("kind", BAD_CERTIFICATES)
def test_a_certificate_that_nodes_would_refuse_is_used_nowhere(tls_cluster, stores, kind, topic):
    make, cause = BAD_CERTIFICATES[kind]
    cluster = tls_cluster(config={"ssl.allow.san.changes": "true"})
    bad = stores.write(make(stores))
    for node in cluster.brokers:
        node.signal(signal.SIGHUP)
        node.wait_for_log(f"{REFUSED}.*{cause}")
        assert serves(node, stores.first)

    # The replica fetchers first connect now, while the refused certificate is in the file.
    assert_replicates(cluster, topic)

    stores.write(stores.first)
    for listener in ("peers", "controller"):
        refusal = try_set(cluster[1], listener, {"ssl.keystore.location": bad.pem_path})
        assert f"listener {listener.upper()}: " in refusal.error_message
        assert cause in refusal.error_message


def test_the_controller_listener_alone_is_enough_to_refuse(tls_cluster, stores):
    protocols = "OPEN:PLAINTEXT,PEERS:PLAINTEXT,APPS:SSL,CONTROLLER:SSL"
    cluster = tls_cluster(1, {"listener.security.protocol.map": protocols}, controllers=1)
    stores.write(stores.root.issue(usages=SERVER_ONLY))
    for node in cluster.nodes.values():
        node.signal(signal.SIGHUP)
        node.wait_for_log(f"{REFUSED}.*listener CONTROLLER: .*key usage")
        assert serves(node, stores.first, ["APPS", "CONTROLLER"])


def test_a_server_only_certificate_is_fine_where_nodes_show_none(tls_cluster, stores, topic):
    config = {"ssl.client.auth": "none", "listener.name.apps.ssl.client.auth": "required"}
    cluster = tls_cluster(config=config)
    new = stores.write(stores.root.issue(usages=SERVER_ONLY))
    for node in cluster.brokers:
        node.signal(signal.SIGHUP)
        wait_until(lambda n=node: serves(n, new, ["PEERS", "CONTROLLER"]), "the renewal")
    assert_replicates(cluster, topic)
    refusal = try_set(cluster[1], "peers", {"ssl.client.auth": "required"})
    assert "key usage" in refusal.error_message


def test_a_new_authority_must_be_trusted_before_it_is_used(tls_cluster, stores, topic):
    cluster = tls_cluster()
    new = stores.write(stores.other_root.issue(), stores.root, stores.other_root)
    cluster[1].signal(signal.SIGHUP)
    cluster[1].wait_for_log(f"{REFUSED}.*a node with the old stores could not connect")

    steps = [
        (stores.root.issue(), stores.root, stores.other_root),
        (new, stores.root, stores.other_root),
        (stores.other_root.issue(), stores.other_root),
    ]
    for identity, *trusted in steps:
        stores.write(identity, *trusted)
        for node in cluster.brokers:
            renew(node, identity)
    assert_replicates(cluster, topic)


def test_a_node_that_is_alone_can_change_its_authority_at_once(tls_cluster, stores):
    node = tls_cluster(1)[1]
    renew(node, stores.write(stores.other_root.issue(), stores.other_root))


def test_an_expired_certificate_can_be_renewed_but_not_with_a_bad_one(tls_cluster, stores):
    stores.write(stores.root.issue(days=-1))
    node = tls_cluster(1)[1]
    stores.write(stores.other_root.issue())
    node.signal(signal.SIGHUP)
    node.wait_for_log(REFUSED)
    renew(node, stores.write(stores.root.issue()))


def test_a_restart_goes_back_to_the_stores_that_were_set_last(tls_cluster, stores):
    """The file's stores are two renewals behind by then, and could not talk to those."""
    node = tls_cluster()[1]
    new = stores.other_root.issue()
    both = stores.trust.with_name("both.pem")
    both.write_text(stores.root.chain_pem() + stores.other_root.chain_pem())
    for step in (stores.root.issue(), new):
        changes = {"ssl.truststore.location": both, "ssl.keystore.location": step.pem_path}
        assert try_set(node, "peers", changes).error_code == Error.NONE
        wait_until(lambda s=step: serves(node, s, ["PEERS"]), "the renewal")
    assert serves(node.restart(), new, ["PEERS"])


def test_a_dynamic_store_that_is_gone_stops_the_start(tls_cluster, stores):
    node = tls_cluster(1)[1]
    narrower = stores.other_root.ca_path
    assert try_set(node, "apps", {"ssl.truststore.location": narrower}).error_code == Error.NONE
    node.stop()
    narrower.unlink()
    assert_refused(node, f"listener APPS: ssl.truststore.location={narrower}", "No such file")


def test_a_certificate_that_can_never_work_between_nodes_stops_the_start(tls_cluster, stores):
    stores.write(stores.root.issue(usages=SERVER_ONLY))
    assert_refused(tls_cluster(start=False)[2], "listener PEERS: nodes could not", "key usage")


def test_a_voter_enforces_its_dynamic_settings_before_it_has_a_quorum(tls_cluster, stores, topic):
    cluster = tls_cluster(3, {"ssl.client.auth": "none"}, voters=3)
    node = cluster[1]

    def is_listening():
        with contextlib.suppress(ConnectionRefusedError), node.connect("CONTROLLER"):
            return True
        return False

    def wants_certificate():
        with node.connect("CONTROLLER", tls=stores.root.client_context()) as client:
            try:
                client.send("api_versions", 0)
                return not client.socket.recv(1)
            except (ssl.SSLError, ConnectionError, ClosedError):
                return True

    assert not wants_certificate()
    assert try_set(node, "controller", {"ssl.client.auth": "required"}).error_code == Error.NONE
    wait_until(wants_certificate, "the change")
    node.stop()
    cluster[2].kill()
    cluster[3].kill()

    node.start(wait=False)
    wait_until(is_listening, "the controller listener")
    assert wants_certificate()
    cluster[2].start(wait=False)
    cluster[3].start()
    for started in (node, cluster[2]):
        started.wait_ready()
    assert_replicates(cluster, topic)


def test_a_plain_broker_never_serves_clients_with_the_files_settings(tls_cluster, stores):
    """It keeps no metadata, and learns its dynamic settings from a controller at each start."""
    node = tls_cluster(2, {"listener.name.apps.ssl.client.auth": "none"})[2]
    assert try_set(node, "apps", {"ssl.client.auth": "required"}).error_code == Error.NONE
    node.stop()
    node.start(wait=False)

    def first_connection():
        with contextlib.suppress(ConnectionRefusedError):
            return node.connect("APPS", tls=stores.root.client_context())
        return None

    client = wait_until(first_connection, "the listener")
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        client.socket.recv(1)
