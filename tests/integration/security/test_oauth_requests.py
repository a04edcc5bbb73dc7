"""A node's own requests to its identity provider: token renewal, proxies and failures."""

import pytest

from support.errors import Error
from support.logins import jaas
from support.oauth import Provider, SigningKey
from support.startup import assert_accepted, assert_refused
from support.util import wait_until

LISTENERS = {"INSIDE": "PLAINTEXT", "TOKENS": "SASL_PLAINTEXT"}


@pytest.fixture
def provider():
    with Provider([SigningKey("key")]) as provider:
        yield provider


def token_requests(provider):
    return sum(path == "/token" for _, path in provider.asked)


def oauth_cluster(new_cluster, provider, token_url):
    """Broker 2 logs in to the controller in broker 1 with a token."""
    config = provider.broker_config() | {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "sasl.mechanism.controller.protocol": "OAUTHBEARER",
        "sasl.jaas.config": jaas("OAUTHBEARER", clientId="node", clientSecret="secret"),
        "sasl.oauthbearer.token.endpoint.url": token_url,
    }
    return new_cluster(2, config)


def assert_reconnects(cluster):
    cluster[1].restart(kill=True)
    cluster[2].connect().create_topic("after", assignment=[[2]])
    assert cluster[2].connect().produce("after", [b"one"]).error_code == Error.NONE


def test_a_failed_renewal_keeps_the_token_and_is_retried(new_cluster, provider):
    provider.token_lifetime = 24
    cluster = oauth_cluster(new_cluster, provider, f"{provider.url}/token")
    provider.refuses_tokens = True
    before = token_requests(provider)
    cluster[2].wait_for_log("cannot renew this node's token.*HTTP status 500")
    assert_reconnects(cluster)
    wait_until(lambda: token_requests(provider) >= before + 3)

    provider.token_lifetime, provider.refuses_tokens = 3600, False
    granted = provider.granted_count
    wait_until(lambda: provider.granted_count > granted)


def test_all_of_a_nodes_connections_share_one_token(new_cluster, provider):
    cluster = oauth_cluster(new_cluster, provider, f"{provider.url}/token")
    provider.refuses_tokens = True
    assert_reconnects(cluster)
    assert token_requests(provider) == 1


def test_a_token_file_that_is_being_rewritten_keeps_its_token(new_cluster, provider, tmp_path):
    path = tmp_path / "token"
    path.write_text(provider.keys[0].token("node") + "\n")
    cluster = oauth_cluster(new_cluster, provider, f"file://{path}")
    path.write_text("")
    assert_reconnects(cluster)
    assert "the token's file is empty" in cluster[2].log


def test_the_jvms_options_choose_a_proxy(new_broker, provider):
    """A proxy gets the whole URL as the path of its request."""
    with Provider(provider.keys) as proxy:
        host, port = proxy.authority.split(":")
        options = f"-Dhttp.proxyHost={host} -Dhttp.proxyPort={port}"
        env = {"KAFKA_OPTS": options, "http_proxy": proxy.url}
        node = new_broker(provider.broker_config(), listeners=LISTENERS, env=env)
        assert provider.asked
        assert not proxy.asked  # Loopback bypasses the proxy by default.

        provider.asked.clear()
        node.env["KAFKA_OPTS"] += " -Dhttp.nonProxyHosts="
        node.stop()
        assert_accepted(node)
        assert set(proxy.asked) == {(provider.authority, f"{provider.url}/keys")}
        assert not provider.asked


def test_a_failed_request_names_the_status(new_broker, provider):
    provider.is_broken = True
    node = new_broker(provider.broker_config(), listeners=LISTENERS, start=False)
    assert_refused(node, "HTTP status 500")
