"""Real consumers in classic groups."""

import pytest
from confluent_kafka import KafkaError
from kafka import KafkaConsumer, TopicPartition

from support.groups import (
    RunningConsumer,
    describe_group,
    produce_round,
    wait_for_shares,
    wait_for_values,
)
from support.util import WAIT_SECONDS, wait_until

QUICK = {"heartbeat.interval.ms": 100, "session.timeout.ms": 45000}


@pytest.fixture
def consumer(any_broker, client, group, topic):
    client.create_topic(topic, 4)
    return lambda config: RunningConsumer(any_broker.bootstrap, group, [topic], QUICK | config)


@pytest.mark.parametrize(("strategy", "revoked"), [("range", 4), ("cooperative-sticky", 2)])
def test_consumers_share_and_hand_over_partitions(consumer, client, topic, strategy, revoked):
    config = {"partition.assignment.strategy": strategy}
    with consumer(config) as one:
        values = produce_round(client, topic, "alone")
        wait_for_values([one], values)
        with consumer(config) as two:
            wait_for_shares([one, two], [2, 2])
            assert len(one.revoked) == revoked
            values += produce_round(client, topic, "together")
            wait_for_values([one, two], values)
        wait_for_shares([one], [4])
        values += produce_round(client, topic, "again")
        wait_for_values([one, two], values)
    assert one.errors == two.errors == []


def test_a_static_consumer_restarts_unnoticed_and_fences_its_twin(consumer):
    with consumer({"group.instance.id": "one"}) as one:
        with consumer({"group.instance.id": "two"}) as two:
            wait_for_shares([one, two], [2, 2])
            share, revoked = two.owned, list(one.revoked)
        with consumer({"group.instance.id": "two"}) as again:
            wait_until(lambda: again.owned == share, "the same partitions")
            with consumer({"group.instance.id": "two"}) as twin:
                wait_until(lambda: twin.owned == share, "the same partitions")
                wait_until(lambda: again.errors, "the earlier instance to be fenced")
                assert again.errors[0].code() in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID)
        assert one.revoked == revoked


def test_kafka_python_resumes_where_it_committed(any_broker, client, group, topic):
    client.create_topic(topic)
    client.produce(topic, [b"one", b"two", b"three"])

    def consume_one():
        consumer = KafkaConsumer(
            topic,
            bootstrap_servers=any_broker.bootstrap,
            group_id=group,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
        )
        try:
            # One long poll: kafka-python can lose a rejoin that outlasts the poll that began it.
            polled = consumer.poll(WAIT_SECONDS * 1000, max_records=1)
            consumer.commit()
            return polled[TopicPartition(topic, 0)][0].value
        finally:
            consumer.close()

    assert [consume_one(), consume_one()] == [b"one", b"two"]
    assert describe_group(client, group).group_state == "Empty"


def test_a_killed_broker_costs_its_consumers_no_rebalance(new_broker, group, topic):
    broker = new_broker()
    broker.connect().create_topic(topic, 4)
    config = QUICK | {"auto.commit.interval.ms": 100}
    with (
        RunningConsumer(broker.bootstrap, group, [topic], config) as one,
        RunningConsumer(broker.bootstrap, group, [topic], config) as two,
    ):
        wait_for_shares([one, two], [2, 2])
        revoked = one.revoked + two.revoked
        values = produce_round(broker.connect(), topic, "before")

        broker.restart(kill=True)
        client = broker.connect()
        client.wait_for_topic(topic)
        client.wait_for_group_coordinator(group)
        values += produce_round(client, topic, "after")
        wait_for_values([one, two], values)
        wait_until(
            lambda: all(
                client.committed_offset(group, topic, p).committed_offset == 2 for p in range(4)
            ),
            "both consumers to commit",
        )
        assert one.revoked + two.revoked == revoked
