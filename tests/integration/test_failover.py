"""Brokers stop, die and freeze under an idempotent producer and a consumer, both librdkafka's."""

import collections
import threading

import confluent_kafka
import pytest

from support.replicas import described, frozen, stored_values, wait_for_isr, wait_identical
from support.util import PATIENCE, wait_until

PARTITIONS = 6
ALL = [1, 2, 3]


class Load:
    """Numbers the records of each partition 0, 1, 2 and so on, and reads them back meanwhile."""

    def __init__(self, cluster, topic):
        self.topic = topic
        self.sent = [0] * PARTITIONS
        self.acknowledged = collections.defaultdict(list)  # Of (offset, number), by partition.
        self.consumed = collections.defaultdict(list)
        self.failures = []
        self._is_producing = self._is_consuming = True
        common = {"bootstrap.servers": cluster.bootstrap, "log_level": 0}
        self._producer = confluent_kafka.Producer(
            common | {"enable.idempotence": True, "linger.ms": 1}
        )
        self._consumer = confluent_kafka.Consumer(
            common | {"group.id": topic, "enable.auto.commit": False, "auto.offset.reset": "error"}
        )
        self._threads = [threading.Thread(target=run) for run in (self._produce, self._consume)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._is_producing = self._is_consuming = False
        for thread in self._threads:
            thread.join()

    def _on_delivery(self, error, message):
        if error:
            self.failures.append(error)
        else:
            self.acknowledged[message.partition()].append((message.offset(), int(message.value())))

    def _produce(self):
        while self._is_producing:
            if len(self._producer) < 500:
                for index, number in enumerate(self.sent):
                    self._producer.produce(
                        self.topic, b"%d" % number, partition=index, on_delivery=self._on_delivery
                    )
                    self.sent[index] += 1
            self._producer.poll(0.005)
        self._producer.flush(PATIENCE)

    def _consume(self):
        self._consumer.assign(
            [confluent_kafka.TopicPartition(self.topic, index, 0) for index in range(PARTITIONS)]
        )
        while self._is_consuming:
            for message in self._consumer.consume(1000, 0.05):
                if message.error():
                    self.failures.append(message.error())
                else:
                    record = (message.offset(), int(message.value()))
                    self.consumed[message.partition()].append(record)
        self._consumer.close()

    def wait_for_progress(self):
        """Until records sent from now on have been consumed from every partition."""
        self._wait_for_consumed([count + 5 for count in self.sent])

    def _wait_for_consumed(self, counts):
        def is_consumed():
            assert not self.failures
            return all(len(self.consumed[index]) >= count for index, count in enumerate(counts))

        wait_until(is_consumed, "the consumer to get ahead")

    def finish(self):
        self._is_producing = False
        self._threads[0].join()
        self._wait_for_consumed(self.sent)


def wait_until_whole(cluster, topic):
    for node in cluster.brokers:
        for index in range(PARTITIONS):
            wait_for_isr(node, topic, ALL, index)


def wait_until_dropped(cluster, topic, victim):
    witness = next(node for node in cluster.brokers if node is not victim)
    wait_until(
        lambda: all(
            victim.node_id not in described(witness, topic, index).isr_nodes
            for index in range(PARTITIONS)
        ),
        f"{victim} to leave every ISR",
    )


def restart(cluster, topic, load, victim):
    victim.stop()
    wait_until_dropped(cluster, topic, victim)
    load.wait_for_progress()
    victim.start()


def crash(cluster, topic, load, victim):
    victim.kill()
    wait_until_dropped(cluster, topic, victim)
    load.wait_for_progress()
    victim.start()


def crash_and_return_at_once(_cluster, _topic, _load, victim):
    victim.restart(kill=True)


def freeze(cluster, topic, _load, victim):
    with frozen(victim):
        wait_until_dropped(cluster, topic, victim)


def run(cluster, topic, fault, victims):
    config = {"min.insync.replicas": 2, "internal.segment.bytes": 4000}
    cluster.create_topic(topic, PARTITIONS, 3, config)
    with Load(cluster, topic) as load:
        load.wait_for_progress()
        for victim in victims:
            fault(cluster, topic, load, victim)
            wait_until_whole(cluster, topic)
            load.wait_for_progress()
        load.finish()

    for index, count in enumerate(load.sent):
        each_once_in_order = [(number, number) for number in range(count)]
        assert load.acknowledged[index] == each_once_in_order
        assert load.consumed[index] == each_once_in_order
        wait_identical(cluster.brokers, topic, index)
        assert stored_values(cluster[1], topic, index) == [b"%d" % n for n in range(count)]


FAULTS = [restart, crash, crash_and_return_at_once, freeze]


@pytest.mark.parametrize(
    "fault", [restart, crash, *(pytest.param(f, marks=pytest.mark.full) for f in FAULTS[2:])]
)
def test_nothing_is_lost_repeated_or_reordered_as_each_broker_fails(new_cluster, topic, fault):
    cluster = new_cluster(3, controllers=1)
    run(cluster, topic, fault, cluster.brokers)
