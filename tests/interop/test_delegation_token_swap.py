"""Delegation tokens work through Kafka's tools, pass between Kafka and Klamm, and do not trouble a
node of an earlier release."""

import base64
import contextlib
import re
from types import SimpleNamespace

import pytest

from support.acls import Acl, Operation, Pattern, Type, create_acls
from support.delegation_tokens import (
    CONFIG,
    LISTENERS,
    PASSWORD,
    can_log_in,
    connect_as,
    connect_with,
    create,
    describe,
    expire,
    principal,
    renew,
)
from support.errors import Error
from support.logins import Login, jaas, run_java_admin
from support.migration import kafka_cluster
from support.paths import KLAMM_BINARY
from support.processes import kafka_tool
from support.releases import RELEASES, release_binary
from support.util import wait_until

pytestmark = pytest.mark.full

SNAPSHOTS = {"metadata.log.max.record.bytes.between.snapshots": 1}


def test_kafkas_tool_manages_a_token_and_a_java_client_logs_in_with_it(new_broker, tmp_path):
    node = new_broker(CONFIG, listeners=LISTENERS)
    address = f"{node.host}:{node.ports['SECURE']}"
    login = Login(address, mechanism="PLAIN", user="ann", secret=PASSWORD).java_config(tmp_path)
    properties = tmp_path / "ann.properties"
    properties.write_text("".join(f"{key}={value}\n" for key, value in login.items()))

    def tool(*arguments):
        options = ["--bootstrap-server", address, "--command-config", properties]
        return kafka_tool("delegation-tokens", *options, *arguments).stdout

    created = tool("--create", "--max-life-time-period", "-1", "--renewer-principal", "User:bob")
    token_id, password = re.search(r"([\w-]{22}) +(\S{88}) +User:ann", created).groups()
    assert password in tool("--describe", "--owner-principal", "User:ann")
    assert "Completed renew" in tool("--renew", "--hmac", password, "--renew-time-period", "-1")

    create_acls(
        node.connect(), Acl("User:ann", Operation.ALL, Type.TOPIC, "topic", Pattern.PREFIXED)
    )
    by_token = {
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.jaas.config": jaas("SCRAM", username=token_id, password=password, tokenauth="true"),
    }
    run_java_admin(address, login | by_token, tmp_path)

    tool("--expire", "--hmac", password, "--expiry-time-period", "-1")
    assert not can_log_in(node, SimpleNamespace(token_id=token_id, hmac=base64.b64decode(password)))


def is_in_a_snapshot(node, token):
    with contextlib.suppress(FileNotFoundError):  # A newer snapshot has replaced one.
        snapshots = node.data_dir.glob("__cluster_metadata-0/*.checkpoint")
        return any(token.token_id.encode() in path.read_bytes() for path in snapshots)
    return False


def test_each_broker_accepts_and_renews_the_tokens_that_the_other_made(lab):
    node = kafka_cluster(lab, 1, CONFIG | SNAPSHOTS, controllers=0, listeners=LISTENERS)[1]
    tokens = []
    for _ in range(2):
        ann = connect_as(node, "ann")
        tokens.append(create(ann, renewers=[principal("bob")]))
        before = describe(ann)
        wait_until(lambda: is_in_a_snapshot(node, tokens[-1]), "a snapshot with the token")

        node.swap()
        bob = connect_as(node, "bob")
        assert describe(bob) == before
        for token in tokens:
            assert can_log_in(node, token)
            expiry_ms = renew(bob, token).expiry_timestamp_ms
            assert expiry_ms > token.expiry_timestamp_ms


@pytest.mark.parametrize("controller_kind", ["kafka", "klamm"])
def test_a_broker_manages_tokens_through_the_other_kind_of_controller(lab, controller_kind):
    cluster = kafka_cluster(lab, 1, CONFIG, listeners=LISTENERS)
    broker = cluster[1]
    if controller_kind == "klamm":
        broker.stop()
        cluster.voters[0].swap()
        broker.start()
    else:
        broker.swap()

    ann = connect_as(broker, "ann")
    token = create(ann)
    assert token.principal_name == "ann"
    connect_with(broker, token).metadata()
    # Kafka's controller finds a token by its HMAC only some time after it has created it.
    wait_until(lambda: renew(ann, token).error_code == Error.NONE, "the token's renewal")
    assert expire(ann, token).error_code == Error.NONE
    wait_until(lambda: not can_log_in(broker, token), "the broker to refuse the token")


@pytest.mark.parametrize("release", RELEASES, ids=lambda commit: commit[:7])
def test_a_node_of_an_earlier_release_is_not_stopped_by_token_records(lab, release, topic):
    without_key = {"delegation.token.secret.key": None}
    cluster = lab.cluster(2, CONFIG | SNAPSHOTS | without_key, start=False, listeners=LISTENERS)
    new, old = cluster.brokers
    new.binary = old.binary = release_binary(release)
    cluster.start()
    new.binary = KLAMM_BINARY
    ann = connect_as(new.restart(CONFIG), "ann")

    kept, revoked = create(ann, renewers=[principal("bob")]), create(ann)
    assert renew(ann, kept).error_code == expire(ann, revoked).error_code == Error.NONE
    cluster.create_topic(topic, replicas=2)
    old.connect().wait_for_topic(topic)
    old.restart().connect().wait_for_topic(topic)

    old.binary = KLAMM_BINARY
    old.restart(CONFIG)
    assert can_log_in(old, kept)
    assert not can_log_in(old, revoked)
