"""Certificate revocation lists, and certificates that are too weak to accept."""

import datetime
import signal
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from support.cli import klamm
from support.pki import new_authority
from support.processes import run
from support.startup import assert_accepted, assert_refused
from support.util import wait_until
from support.wire import ClosedError

LISTENERS = {"INSIDE": "PLAINTEXT", "SECURE": "SSL"}


def revocation_list(issuer, *revoked, days=1, encoding=Encoding.PEM, names_key=False):
    now = datetime.datetime.now(datetime.UTC)
    builder = (
        x509.CertificateRevocationListBuilder()
        .issuer_name(issuer.certificate.subject)
        .last_update(now - datetime.timedelta(days=7))
        .next_update(now + datetime.timedelta(days=days))
    )
    if names_key:
        key = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key())
        builder = builder.add_extension(key, critical=False)
    for identity in revoked:
        entry = x509.RevokedCertificateBuilder(identity.certificate.serial_number, now)
        builder = builder.add_revoked_certificate(entry.build())
    return builder.sign(issuer.key, hashes.SHA256()).public_bytes(encoding)


def is_admitted(node, root, identity):
    try:
        return bool(node.connect("SECURE", tls=root.client_context(identity)).api_versions())
    except (ssl.SSLError, ClosedError, ConnectionError):
        return False


@pytest.fixture
def root(tmp_path):
    return new_authority(tmp_path)


@pytest.fixture
def lists(tmp_path):
    return tmp_path / "revoked.crl"


@pytest.fixture
def node(new_broker, root, lists):
    config = root.issue().broker_config() | {"ssl.client.auth": "required"}
    config["listener.name.secure.klamm.ssl.crl.location"] = lists
    return new_broker(config, listeners=LISTENERS, start=False)


@pytest.mark.parametrize("encoding", [Encoding.PEM, Encoding.DER], ids=["pem", "der"])
def test_a_client_is_refused_once_it_is_revoked(node, root, lists, encoding):
    ann, bob = root.issue("CN=ann"), root.issue("CN=bob")
    lists.write_bytes(revocation_list(root, encoding=encoding))
    assert is_admitted(assert_accepted(node), root, ann)
    lists.write_bytes(revocation_list(root, ann, encoding=encoding))
    node.signal(signal.SIGHUP)
    wait_until(lambda: not is_admitted(node, root, ann))
    assert is_admitted(node, root, bob)
    node.wait_for_log("certificate revoked")


def test_a_revoked_client_cannot_resume_its_session(node, root, lists):
    ann = root.issue("CN=ann")
    lists.write_bytes(revocation_list(root))
    context = root.client_context(ann)
    client = node.start().connect("SECURE", tls=context)
    client.api_versions()

    def resumes():
        with node.connect("SECURE") as plain:
            options = {"server_hostname": node.host, "session": client.socket.session}
            with context.wrap_socket(plain.socket.dup(), **options) as secured:
                return secured.session_reused

    assert resumes()
    lists.write_bytes(revocation_list(root, ann))
    node.signal(signal.SIGHUP)
    wait_until(lambda: not is_admitted(node, root, ann))
    assert not resumes()


def test_every_issuer_below_the_anchor_needs_a_current_list(node, root, lists):
    good, bad, silent, stale = (root.issue(f"CN=ca{i}", is_authority=True) for i in range(4))
    pieces = [revocation_list(root, bad), revocation_list(good), revocation_list(bad)]
    lists.write_bytes(b"".join([*pieces, revocation_list(stale, days=-1)]).replace(b"\n", b"\r\n"))
    assert_accepted(node)
    admitted = [is_admitted(node, root, ca.issue("CN=ann")) for ca in (good, bad, silent, stale)]
    assert admitted == [True, False, False, False]
    assert "the list of CN=ca3 is past its next update" in node.log


def test_an_anchor_that_is_no_root_needs_no_list_from_above(node, root, lists, tmp_path):
    issuer = root.issue("CN=issuer", is_authority=True)
    ann, bob = issuer.issue("CN=ann"), issuer.issue("CN=bob")
    (tmp_path / "trust.pem").write_text(issuer.chain_pem())
    node.config["ssl.truststore.location"] = tmp_path / "trust.pem"
    lists.write_bytes(revocation_list(issuer, bob))
    assert [is_admitted(node.start(), root, ann), is_admitted(node, root, bob)] == [True, False]


@pytest.mark.parametrize("names_key", [True, False])
def test_a_revoked_issuer_is_refused_though_it_is_trusted(node, root, lists, tmp_path, names_key):
    good, bad = (root.issue(f"CN=ca{i}", is_authority=True) for i in range(2))
    below_bad = bad.issue("CN=ca2", is_authority=True)
    issuers = [good, bad, below_bad]
    bundle = b"".join(ca.certificate.public_bytes(Encoding.PEM) for ca in [root, *issuers])
    (tmp_path / "trust.pem").write_bytes(bundle)
    node.config["ssl.truststore.location"] = tmp_path / "trust.pem"
    from_root = revocation_list(root, bad, names_key=names_key)
    lists.write_bytes(b"".join([from_root, *map(revocation_list, issuers)]))
    node.start()
    assert [is_admitted(node, root, ca.issue("CN=ann")) for ca in issuers] == [True, False, False]
    node.wait_for_log("certificate revoked")


def test_a_file_without_a_whole_list_stops_the_start(node, root, lists):
    lists.write_text(root.chain_pem())
    assert_refused(node, "there is no revocation list")
    lists.write_bytes(revocation_list(root) + revocation_list(root)[:-60])
    assert_refused(node, "a revocation list is damaged")


def openssl_certificate(path, subject, *options):
    """The cryptography package no longer makes weak certificates. Returns both PEM texts."""
    files = ["-keyout", path.with_suffix(".key"), "-out", path.with_suffix(".crt")]
    run(["openssl", "req", "-x509", "-nodes", "-subj", subject, *files, *options])
    return path.with_suffix(".key").read_text(), path.with_suffix(".crt").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-newkey", "rsa:1024"], "weak key (RSA-1024)"),
        (["-newkey", "rsa:2048", "-sha1"], "weak signature (SHA1)"),
    ],
)
def test_a_weak_certificate_in_the_key_store_is_named(new_broker, root, tmp_path, options, cause):
    issuer = ["-CA", root.pem_path, "-CAkey", root.pem_path]
    store = tmp_path / "weak.pem"
    store.write_text("".join(openssl_certificate(store, "/CN=old", *issuer, *options)))
    config = root.broker_config() | {"ssl.keystore.location": store}
    assert_refused(new_broker(config, listeners=LISTENERS, start=False), f"CN=old has a {cause}")


def test_weak_and_expired_anchors_are_named(new_broker, root, tmp_path):
    trust = tmp_path / "trust.pem"
    anchors = [
        root.chain_pem(),
        root.issue("CN=past", is_authority=True, days=-1).chain_pem(),
        openssl_certificate(trust, "/CN=short", "-newkey", "rsa:1024")[1],
        openssl_certificate(trust, "/CN=sha1", "-newkey", "rsa:2048", "-sha1")[1],
    ]
    trust.write_text("".join(anchors))
    config = root.issue().broker_config() | {"ssl.truststore.location": trust}
    node = new_broker(config | {"ssl.client.auth": "required"}, listeners=LISTENERS)
    for text in (node.log, klamm("check", node.config_path).stdout):
        assert "CN=past has expired" in text
        assert "CN=short has a weak key (RSA-1024)" in text
        assert "CN=sha1 has a weak signature (SHA1)" in text
        assert "CN=root" not in text
