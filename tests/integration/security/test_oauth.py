"""OAUTHBEARER: signed tokens, checked against an identity provider's keys."""

import json
import shutil
import time

import pytest

from support.errors import Error
from support.logins import AUTHORIZER, CLIENTS, Login, RefusedError, jaas
from support.oauth import Provider, SigningKey, encode
from support.pki import new_authority
from support.ports import has_ipv6
from support.processes import run

LISTENERS = {"INSIDE": "PLAINTEXT", "TOKENS": "SASL_PLAINTEXT"}
ALGORITHMS = ["RS256", "PS384", "ES256", "ES384", "ES512"]


@pytest.fixture(scope="module")
def keys():
    return {algorithm: SigningKey(f"key-{algorithm}", algorithm) for algorithm in ALGORITHMS}


@pytest.fixture(scope="module")
def node(module_lab, keys, tmp_path_factory):
    path = tmp_path_factory.mktemp("oauth") / "jwks.json"
    with Provider(keys.values()) as provider:
        path.write_text(json.dumps(provider.jwks()))
    config = {"sasl.oauthbearer.jwks.endpoint.url": path.as_uri(), "super.users": "User:ann"}
    return module_lab.broker(provider.broker_config() | AUTHORIZER | config, listeners=LISTENERS)


def login(node, token):
    return Login(f"{node.host}:{node.ports['TOKENS']}", mechanism="OAUTHBEARER", secret=token)


def is_accepted(node, token, header="n,,"):
    with node.connect("TOKENS") as client:
        client.call("sasl_handshake", 1, mechanism="OAUTHBEARER")
        message = f"{header}\x01auth=Bearer {token}\x01\x01".encode()
        reply = client.call("sasl_authenticate", 2, auth_bytes=message)
        if reply.auth_bytes:
            assert json.loads(reply.auth_bytes) == {"status": "invalid_token"}
            reply = client.call("sasl_authenticate", 2, auth_bytes=b"\x01")
            assert reply.error_code == Error.SASL_AUTHENTICATION_FAILED
        return reply.error_code == Error.NONE and bool(client.metadata().brokers)


@pytest.mark.parametrize("produce", CLIENTS)
def test_a_signed_token_logs_in_as_its_subject(node, keys, produce, tmp_path):
    produce(login(node, keys["RS256"].token("ann")), tmp_path)


@pytest.mark.parametrize("produce", CLIENTS)
def test_a_token_from_an_unknown_key_is_refused(node, produce, tmp_path):
    with pytest.raises(RefusedError):
        produce(login(node, SigningKey("key-ES256").token("ann")), tmp_path)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_signature_covers_the_claims(node, keys, algorithm):
    header, _, signature = keys[algorithm].token("bob").split(".")
    genuine = keys[algorithm].token("ann", aud=["unknown", "kafka"])
    assert is_accepted(node, genuine)
    assert not is_accepted(node, f"{header}.{genuine.split('.')[1]}.{signature}")


@pytest.mark.parametrize(
    "change",
    [
        {"exp": time.time() - 60},
        {"exp": None},
        {"nbf": time.time() + 3600},
        {"iss": "https://elsewhere.test"},
        {"iss": None},
        {"aud": ["unknown"]},
        {"aud": None},
        {"sub": None},
        {"header": {"alg": "HS256"}},
        {"header": {"kid": "key-RS256"}},
        {"header": {"crit": ["b64"]}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_token_with_one_fault_is_refused(node, keys, change):
    assert not is_accepted(node, keys["ES256"].token(**change))


def test_an_unsigned_token_or_another_identity_is_refused(node, keys):
    token = keys["ES256"].token("ann")
    unsigned_header = encode(json.dumps({"alg": "none"}).encode())
    assert not is_accepted(node, f"{unsigned_header}.{token.split('.')[1]}.")
    assert not is_accepted(node, token, "n,a=bob,")
    assert is_accepted(node, token, "n,a=ann,")
    assert token.split(".")[2] not in node.log


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_provider_is_addressed_as_its_url_says(new_broker, tmp_path, host):
    """A provider may choose its realm, and name the issuer, by the Host header."""
    if ":" in host and not has_ipv6():
        pytest.skip("this host has no IPv6 loopback")
    root = new_authority(tmp_path)
    trust = {"ssl.truststore.location": root.ca_path, "ssl.truststore.type": "PEM"}
    with Provider([SigningKey("key")], root.issue(hosts=[host]), host) as provider:
        config = {
            "sasl.oauthbearer.jwks.endpoint.url": f"{provider.url}/keys?app=7",
            "sasl.jaas.config": jaas("OAUTHBEARER", **trust),
        }
        node = new_broker(provider.broker_config() | config, listeners=LISTENERS)
        assert is_accepted(node, provider.keys[0].token())
        assert set(provider.asked) == {(provider.authority, "/keys?app=7")}


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_openssls_variables_name_the_roots_for_the_provider(new_broker, tmp_path, variable):
    root, key = new_authority(tmp_path), SigningKey("key")
    roots = tmp_path / "roots"
    roots.mkdir()
    shutil.copy(root.ca_path, roots / "root.pem")
    run(["openssl", "rehash", roots])
    env = {variable: str(roots if variable == "SSL_CERT_DIR" else roots / "root.pem")}
    with Provider([key], root.issue()) as provider:
        node = new_broker(provider.broker_config(), listeners=LISTENERS, env=env)
        assert is_accepted(node, key.token())

        # A trust store replaces those roots.
        node.stop()
        other = new_authority(tmp_path, "CN=other")
        trust = {"ssl.truststore.location": other.ca_path, "ssl.truststore.type": "PEM"}
        node.config["sasl.jaas.config"] = jaas("OAUTHBEARER", **trust)
        assert node.start(wait=False).wait_exit() == 1
        assert "unable to get local issuer certificate" in node.log


def test_keys_follow_the_provider_over_https_and_outlast_its_outage(new_broker, tmp_path):
    root = new_authority(tmp_path)
    old, new = SigningKey("old"), SigningKey("new")
    with Provider([old], root.issue()) as provider:
        config = provider.broker_config() | {"sasl.oauthbearer.jwks.endpoint.refresh.ms": 0}
        node = new_broker(config, listeners=LISTENERS, start=False)
        assert node.start(wait=False).wait_exit() == 1
        assert "unable to get local issuer certificate" in node.log

        trust = {"ssl.truststore.location": root.ca_path, "ssl.truststore.type": "PEM"}
        node.config["sasl.jaas.config"] = jaas("OAUTHBEARER", **trust)
        node.start()
        assert is_accepted(node, old.token())
        provider.keys = [new]
        assert is_accepted(node, new.token())
        assert not is_accepted(node, old.token())
        provider.is_broken = True
        assert is_accepted(node, new.token())
