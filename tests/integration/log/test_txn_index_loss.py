"""A lost .txnindex or producer snapshot shows no aborted or open transaction to a consumer."""

import os

import confluent_kafka
import pytest

from support import configs
from support.configs import Resource
from support.migration import kafka_cluster
from support.storage import files, reconnect
from support.util import WAIT_SECONDS, unique, wait_until

ENTRY_BYTES = 34
ROUNDS = 12
COMMITTED = [b"%d" % number for number in range(0, ROUNDS + 1, 2)]

LOSSES = {
    "removed": lambda path: path.unlink(),
    "emptied": lambda path: os.truncate(path, 0),
    "last entry cut off": lambda path: os.truncate(path, path.stat().st_size - ENTRY_BYTES),
}


def write_transactions(broker, topic):
    """Even rounds commit and odd ones abort, each on a key that the round before committed. The
    rounds span several segments. Returns the producer."""
    broker.connect().create_topic(topic, config={"segment.bytes": 1 << 20})
    config = {"bootstrap.servers": broker.bootstrap, "transactional.id": unique("id")}
    producer = confluent_kafka.Producer(config | {"log_level": 0})
    producer.init_transactions(WAIT_SECONDS)
    for number in range(ROUNDS + 1):
        begin(producer, topic, b"%d" % number, b"key %d" % (number // 2))
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(WAIT_SECONDS)
    client = broker.connect()
    wait_until(lambda: last_stable(client, topic) == 2 * (ROUNDS + 1), "the last marker")
    return producer


def begin(producer, topic, value, key):
    producer.begin_transaction()
    producer.produce(topic, value, key, headers={"padding": bytes(240_000)})
    assert producer.flush(WAIT_SECONDS) == 0


def last_stable(client, topic):
    return client.list_offset(topic, isolation_level=1).offset


def read_committed(broker, topic):
    consumer = confluent_kafka.Consumer({"bootstrap.servers": broker.bootstrap, "group.id": "g"})
    consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
    values = []

    def has_last():
        values.extend(message.value() for message in consumer.consume(100, 0.05))
        return COMMITTED[-1] in values

    wait_until(has_last, "the last committed record")
    consumer.close()
    return values


def lose_indexes(broker, topic, loss):
    """Returns what the files held."""
    contents = {path: path.read_bytes() for path in files(broker, topic, ".txnindex")}
    assert len(contents) >= 3
    for path in contents:
        LOSSES[loss](path)
    return contents


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_index_is_rebuilt(new_broker, topic, loss):
    broker = new_broker()
    write_transactions(broker, topic)
    broker.stop()
    contents = lose_indexes(broker, topic, loss)
    reconnect(broker.start(), topic)
    assert broker.metrics().total("klamm_log_recovery_bytes_total") < 500_000
    assert read_committed(broker, topic) == COMMITTED
    assert {path: path.read_bytes() for path in contents} == contents
    broker.wait_for_log(r"rebuilding \S+\.txnindex")


@pytest.mark.full
def test_an_index_that_kafka_wrote_is_rebuilt(lab, topic):
    broker = kafka_cluster(lab, 1, controllers=0)[1]
    write_transactions(broker, topic)
    broker.stop()
    contents = lose_indexes(broker, topic, "removed")
    broker.swap()
    reconnect(broker, topic)
    assert read_committed(broker, topic) == COMMITTED
    assert {path: path.read_bytes() for path in contents} == contents


@pytest.mark.full
def test_transactions_that_kafka_adds_to_a_partition_without_any_are_checked(lab, topic):
    broker = kafka_cluster(lab, 1, controllers=0)[1]
    client = broker.swap().connect()
    client.create_topic(topic)
    client.produce(topic, [b"plain"])
    broker.swap()
    config = {"bootstrap.servers": broker.bootstrap, "transactional.id": unique("id")}
    producer = confluent_kafka.Producer(config | {"log_level": 0})
    producer.init_transactions(WAIT_SECONDS)
    begin(producer, topic, b"aborted", b"key")
    producer.abort_transaction(WAIT_SECONDS)
    client = broker.connect()
    wait_until(lambda: last_stable(client, topic) == 3, "the marker")
    client.produce(topic, [COMMITTED[-1]])
    broker.stop()
    (index,) = files(broker, topic, ".txnindex")
    index.unlink()
    reconnect(broker.swap(), topic)
    assert read_committed(broker, topic) == [b"plain", COMMITTED[-1]]


@pytest.mark.parametrize("kill", [False, True])
def test_a_partition_without_transactions_is_not_checked(new_broker, topic, kill):
    broker = new_broker()
    client = broker.connect()
    client.create_topic(topic, config={"segment.bytes": 1 << 20})
    values = [bytes(600_000)] * 4 + COMMITTED[-1:]
    for value in values:
        client.produce(topic, [value])
    broker.restart()
    if kill:
        broker.restart(kill=True)
    reconnect(broker, topic)
    assert read_committed(broker, topic) == values
    assert broker.metrics().total("klamm_log_txn_index_checked_bytes_total") == 0


def test_compaction_does_not_take_an_aborted_value_for_the_newest(new_broker, topic):
    broker = new_broker({"log.cleaner.backoff.ms": 20})
    write_transactions(broker, topic)
    broker.stop()
    lose_indexes(broker, topic, "removed")
    client = reconnect(broker.start(), topic)
    configs.alter(client, Resource.TOPIC, topic, {"cleanup.policy": "compact"})
    wait_until(lambda: client.read_all(topic)[1].offset > 2, "compaction")
    assert read_committed(broker, topic) == COMMITTED


def test_an_open_transaction_stays_open_without_its_snapshots(new_broker, topic):
    broker = new_broker()
    producer = write_transactions(broker, topic)
    begin(producer, topic, b"open", b"key")
    client = broker.connect()
    for _ in range(3):
        client.produce(topic, [bytes(600_000)])
    broker.stop()
    snapshots = files(broker, topic, ".snapshot")
    assert len(snapshots) >= 4
    for path in snapshots:
        path.unlink()
    assert last_stable(reconnect(broker.start(), topic), topic) == 2 * (ROUNDS + 1)
