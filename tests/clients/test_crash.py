"""kill -9 while a real client is at work loses nothing that was acknowledged."""

import contextlib
import itertools

from confluent_kafka import Consumer, Producer, TopicPartition

from support.util import WAIT_SECONDS, wait_until

PARTITIONS = 3
QUICK_RETRIES = {"reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 100, "log_level": 0}


def test_an_idempotent_producer_rides_through_crashes(new_any_broker, topic):
    broker = new_any_broker()
    # Small segments, so that some of the crashes come near a roll.
    broker.connect().create_topic(topic, PARTITIONS, config={"segment.bytes": 1 << 20})
    config = {"bootstrap.servers": broker.bootstrap, "enable.idempotence": True, "linger.ms": 0}
    producer = Producer(config | QUICK_RETRIES | {"batch.num.messages": 10})
    producer.list_topics(topic, WAIT_SECONDS)
    numbers = itertools.count()
    outcomes = []

    def on_delivery(error, message):
        outcomes.append((error, message.partition(), message.offset(), int(message.key())))

    for crash in range(3):
        for i in itertools.islice(numbers, 3000):
            producer.produce(topic, b"x" * 1000, b"%d" % i, i % PARTITIONS, on_delivery=on_delivery)
        while len(outcomes) < crash * 3000 + 500:
            producer.poll(0.001)
        broker.restart(kill=True)
    assert producer.flush(WAIT_SECONDS) == 0

    client = broker.connect()
    client.wait_for_topic(topic)
    stored = [
        (None, partition, record.offset, int(record.key))
        for partition in range(PARTITIONS)
        for record in client.read_all(topic, partition)
    ]
    assert stored == sorted(outcomes, key=lambda outcome: outcome[1:])
    assert [key for *_, key in stored] == sorted(range(9000), key=lambda i: i % PARTITIONS)


def test_a_consumer_resumes_from_the_offset_committed_just_before_a_crash(
    new_any_broker, topic, group
):
    broker = new_any_broker()
    client = broker.connect()
    client.create_topic(topic)
    client.produce(topic, [b"%d" % i for i in range(10)])
    client.wait_for_group_coordinator(group)
    config = QUICK_RETRIES | {
        "bootstrap.servers": broker.bootstrap,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "fetch.wait.max.ms": 50,
    }

    for expected in (b"0", b"1", b"2"):
        with contextlib.closing(Consumer(config)) as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            message = wait_until(lambda c=consumer: c.poll(0.1), "a record")
            assert message.value() == expected
            consumer.commit(message, asynchronous=False)
            broker.restart(kill=True)
