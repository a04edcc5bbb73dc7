"""`klamm txn`, against Klamm and against Kafka."""

import time

import pytest
from confluent_kafka import KafkaException, Producer

from support import delegation_tokens
from support.acls import CLUSTER, Acl, Operation, Pattern, Permission, Type, create_acls, list_acls
from support.cli import DENIED, FAILED, NOT_FOUND, UNHEALTHY, USAGE, Cli
from support.errors import Error
from support.logins import Login
from support.records import TRANSACTIONAL, Record, build_batch
from support.util import wait_until

# Without the verification, a producer can open a transaction that no coordinator knows.
BROKER_CONFIG = {"transaction.partition.verification.enable": "false"}


def test_a_live_transaction_is_shown_and_aborted_only_as_a_whole(any_broker, client, topic):
    cli = Cli(any_broker.bootstrap)
    client.create_topic(topic, 2)
    producer = Producer({"bootstrap.servers": any_broker.bootstrap, "transactional.id": topic})
    producer.init_transactions(60)
    producer.begin_transaction()
    for partition in range(2):
        producer.produce(topic, b"open", partition=partition)
    assert producer.flush(60) == 0

    (listed,) = cli.json("txn", "list", "--state", "Ongoing")["transactions"]
    (described,) = cli.json("txn", "describe", topic)["transactions"]
    assert (listed["transactional_id"], listed["producer_id"]) == (topic, described["producer_id"])
    assert sorted(described["partitions"]) == [f"{topic}:0", f"{topic}:1"]
    assert cli("txn", "hanging", topic, "--idle", "0s").stdout == "No transaction hangs.\n"
    refusal = cli.error(FAILED, "txn", "abort", f"{topic}:0", "--start-offset", 0, "--idle", "0s")
    assert f"use --id {topic}" in refusal

    cli("txn", "abort", "--id", topic)
    with pytest.raises(KafkaException, match=r"(?i)fenced"):
        producer.commit_transaction(60)
    wait_until(lambda: client.list_offset(topic, isolation_level=1).offset == 2)
    assert cli("topic", "consume", topic).stdout == ""
    assert "no transaction to abort" in cli.error(FAILED, "txn", "abort", "--id", topic)
    cli.error(NOT_FOUND, "txn", "describe", "absent")
    cli.error(USAGE, "txn", "list", "--state", "Open")


def test_a_hanging_transaction_is_found_and_aborted(any_broker, client, topic):
    cli = Cli(any_broker.bootstrap)
    client.create_topic(topic)

    def leave_open(producer_id, timestamp):
        fields = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": 0}
        batch = build_batch([Record(b"hangs", None, timestamp)], flags=TRANSACTIONAL, **fields)
        result = client.produce(topic, batch, version=9, transactional_id="unknown")
        assert result.error_code == Error.NONE

    leave_open(900_001, int(time.time() - 3600) * 1000)
    client.produce(topic, [b"blocked"])
    leave_open(900_002, int(time.time()) * 1000)
    assert cli("topic", "consume", topic).stdout == ""

    (found,) = cli.json("txn", "hanging", status=UNHEALTHY)["hanging"]
    assert (found["topic"], found["start_offset"], found["producer_id"]) == (topic, 0, 900_001)
    cli.error(NOT_FOUND, "txn", "abort", f"{topic}:0", "--start-offset", 1)
    assert "--idle" in cli.error(FAILED, "txn", "abort", f"{topic}:0", "--start-offset", 2)
    cli("txn", "abort", f"{topic}:0", "--start-offset", 0)
    cli("txn", "abort", f"{topic}:0", "--start-offset", 2, "--idle", "0s")
    assert cli("topic", "consume", topic).stdout == "blocked\n"
    assert cli.json("txn", "hanging", "--idle", "0s") == {"hanging": []}


def test_a_transaction_that_an_acl_hides_is_not_taken_for_hanging(new_broker, topic, tmp_path):
    config = delegation_tokens.CONFIG | {"transaction.state.log.num.partitions": 1}
    node = new_broker(config, listeners=delegation_tokens.LISTENERS)
    address = f"127.0.0.1:{node.ports['SECURE']}"
    login = Login(address, None, None, "PLAIN", "ann", delegation_tokens.PASSWORD)
    path = tmp_path / "ann.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in login.java_config(None).items()))
    ann, admin = Cli(address, "--command-config", path), node.connect()
    admin.create_topic(topic)

    def allow(*acl):
        create_acls(admin, Acl("User:ann", *acl))

    allow(Operation.ALL, Type.CLUSTER, CLUSTER)
    allow(Operation.READ, Type.TOPIC, topic)
    settings = {"transactional.id": "hidden", "transaction.timeout.ms": 600_000}
    producer = Producer({"bootstrap.servers": node.bootstrap} | settings)
    producer.init_transactions(60)
    producer.begin_transaction()
    # A record's own timestamp can make a transaction that has just begun look idle.
    producer.produce(topic, b"live", timestamp=int(time.time() - 3600) * 1000)
    assert producer.flush(60) == 0

    abort = ("txn", "abort", f"{topic}:0", "--start-offset", 0)
    assert "__transaction_state" in ann.error(DENIED, *abort)
    allow(Operation.DESCRIBE, Type.TOPIC, "__transaction_state")
    assert "every transactional id" in ann.error(DENIED, *abort)
    assert "every transactional id" in ann.error(DENIED, "txn", "hanging", topic)
    allow(Operation.DESCRIBE, Type.TRANSACTIONAL_ID, "*")
    assert "use --id hidden" in ann.error(FAILED, *abort)
    for name, pattern in [("hidden", Pattern.LITERAL), ("hid", Pattern.PREFIXED)]:
        acl = Acl("User:ann", Operation.ALL, Type.TRANSACTIONAL_ID, name, pattern, Permission.DENY)
        create_acls(admin, acl)
        assert "every transactional id" in ann.error(DENIED, *abort)
        assert "every transactional id" in ann.error(DENIED, "txn", "hanging", topic)
        admin.call("delete_acls", 3, filters=[acl.as_filter()])
        wait_until(lambda acl=acl: acl not in list_acls(admin))

    producer.commit_transaction(60)
    wait_until(lambda: admin.list_offset(topic, isolation_level=1).offset == 2)
    assert ann("topic", "consume", topic).stdout == "live\n"
