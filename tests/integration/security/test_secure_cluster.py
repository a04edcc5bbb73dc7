"""Nodes that reach each other, and their controllers, over TLS and SASL."""

import pytest

from support.errors import Error
from support.logins import AUTHORIZER, jaas
from support.oauth import Provider, SigningKey
from support.pki import new_authority


def secure_cluster(new_cluster, protocol, config, **options):
    """Tests come in through OPEN; peers and controllers use the protocol."""
    shared = {
        "listener.security.protocol.map": f"OPEN:PLAINTEXT,PEERS:{protocol},CONTROLLER:{protocol}",
        "inter.broker.listener.name": "PEERS",
        "super.users": "User:node;User:CN=node;User:ANONYMOUS",
    }
    listeners = {"OPEN": "PLAINTEXT", "PEERS": protocol}
    return new_cluster(3, shared | AUTHORIZER | config, listeners=listeners, **options)


def assert_replicates(cluster, topic):
    cluster.create_topic(topic, config={"min.insync.replicas": 3})
    leader = cluster.leader(topic)
    values = [bytes([i]) * 200_000 for i in range(4)]
    assert leader.connect().produce(topic, values).error_code == Error.NONE
    leader.stop()
    with cluster.leader(topic).connect() as client:
        assert [record.value for record in client.read_all(topic)] == values


def sasl_config(mechanism, **options):
    return {
        "sasl.enabled.mechanisms": mechanism,
        "sasl.mechanism.inter.broker.protocol": mechanism,
        "sasl.mechanism.controller.protocol": mechanism,
        "sasl.jaas.config": jaas(mechanism, **options),
    }


@pytest.fixture
def tls(tmp_path):
    return new_authority(tmp_path).issue("CN=node").broker_config()


def test_mutual_tls(new_cluster, tls, topic):
    config = tls | {"ssl.client.auth": "required"}
    assert_replicates(secure_cluster(new_cluster, "SSL", config, voters=3), topic)


def test_plain(new_cluster, topic):
    config = sasl_config("PLAIN", username="node", password="secret", user_node="secret")
    assert_replicates(secure_cluster(new_cluster, "SASL_PLAINTEXT", config, voters=3), topic)


def test_scram_from_the_first_election(new_cluster, tls, topic):
    config = tls | sasl_config("SCRAM-SHA-512", username="node", password="secret")
    config["klamm.scram.initial.credentials"] = "SCRAM-SHA-512=[name=node,password=secret]"
    cluster = secure_cluster(new_cluster, "SASL_SSL", config, voters=3)
    assert_replicates(cluster, topic)
    cluster.stop()
    cluster.start()


def test_tokens_from_a_client_credentials_grant(new_cluster, tls, topic):
    with Provider([SigningKey("key")]) as provider:
        config = tls | provider.broker_config()
        config |= sasl_config("OAUTHBEARER", clientId="node", clientSecret="secret")
        config["sasl.oauthbearer.token.endpoint.url"] = f"{provider.url}/token"
        assert_replicates(secure_cluster(new_cluster, "SASL_SSL", config, voters=3), topic)


def test_a_peer_must_be_the_host_that_its_certificate_names(new_cluster, tmp_path):
    config = new_authority(tmp_path).issue("CN=node", hosts=["elsewhere.test"]).broker_config()
    cluster = secure_cluster(new_cluster, "SSL", config, start=False)
    cluster[1].start()
    cluster[2].start(wait=False).wait_for_log("IP address mismatch")
    assert cluster[2].http("/readyz")[0] != 200
    cluster[2].restart({"ssl.endpoint.identification.algorithm": ""})
