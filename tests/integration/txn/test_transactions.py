"""Transactions through librdkafka."""

import confluent_kafka
import pytest

from support.util import WAIT_SECONDS, unique, wait_until


def new_producer(bootstrap, transactional_id, **config):
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": bootstrap, "transactional.id": transactional_id, **config}
    )
    producer.init_transactions(WAIT_SECONDS)
    return producer


def write(producer, topic, value, partitions=1):
    producer.begin_transaction()
    for partition in range(partitions):
        producer.produce(topic, value, partition=partition)
    assert producer.flush(WAIT_SECONDS) == 0


def read_committed(bootstrap, topic, last, partition=0):
    """The values up to and including last."""
    consumer = confluent_kafka.Consumer({"bootstrap.servers": bootstrap, "group.id": "unused"})
    consumer.assign([confluent_kafka.TopicPartition(topic, partition, 0)])
    values = []

    def has_last():
        values.extend(message.value() for message in consumer.consume(100, 0.05))
        return last in values

    wait_until(has_last, f"{last} to be committed")
    consumer.close()
    return values


def test_only_committed_records_are_read_on_every_broker(new_cluster, topic):
    cluster = new_cluster(3, {"transaction.state.log.num.partitions": 3})
    cluster.create_topic(topic, 3)
    producer = new_producer(cluster.bootstrap, unique("id"))
    for number in range(21):
        write(producer, topic, b"%d" % number, partitions=3)
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(WAIT_SECONDS)
    for partition in range(3):
        values = read_committed(cluster.bootstrap, topic, b"20", partition)
        assert values == [b"%d" % number for number in range(0, 21, 2)]


def test_a_new_producer_fences_the_old_and_aborts_its_work(any_broker, client, topic):
    client.create_topic(topic)
    name = unique("id")
    old = new_producer(any_broker.bootstrap, name)
    write(old, topic, b"old")
    new = new_producer(any_broker.bootstrap, name)
    write(new, topic, b"new")
    new.commit_transaction(WAIT_SECONDS)

    with pytest.raises(confluent_kafka.KafkaException, match="fenced"):
        old.commit_transaction(WAIT_SECONDS)
    assert read_committed(any_broker.bootstrap, topic, b"new") == [b"new"]


def test_an_open_transaction_outlives_a_crash_and_then_its_timeout(new_broker, topic):
    node = new_broker()
    node.connect().create_topic(topic)
    abandoned = new_producer(node.bootstrap, "abandoned", **{"transaction.timeout.ms": 1000})
    patient = new_producer(node.bootstrap, "patient")
    write(abandoned, topic, b"abandoned")
    write(patient, topic, b"patient")
    node.restart(kill=True)

    patient.commit_transaction(WAIT_SECONDS)
    assert read_committed(node.bootstrap, topic, b"patient") == [b"patient"]
    with pytest.raises(confluent_kafka.KafkaException):
        abandoned.commit_transaction(WAIT_SECONDS)
