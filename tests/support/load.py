"""Runs librdkafka clients while a test injects faults, and verifies every record afterwards."""

import itertools
import threading
import time
from collections import defaultdict

from confluent_kafka import Consumer, Producer

from support.replicas import partitions_unless_cut_off, stored_batches, wait_identical
from support.util import WAIT_SECONDS, unique, wait_until

_MAX_UNACKNOWLEDGED = 2000


def first_mismatch(reported, found):
    """Compares a producer's delivery reports with the records found, both as (offset, value).
    Describes the first difference, or returns None.

    A report may lack its offset: when a request fails and the next succeeds, librdkafka infers from
    the sequence numbers that the first was stored too, but does not learn at which offset."""
    for report, record in itertools.zip_longest(reported, found):
        if not record or report not in (record, (None, record[1])):
            return f"the producer was told {report}, for {record}"
    return None


class Load:
    """An idempotent producer that numbers the records of each partition, and a consumer in a
    group. Both have librdkafka's default timeouts, and take further settings from client_config.

        with Load(cluster, topic) as load:
            cluster[1].kill()
            load.wait_for_progress()

    Leaving the block fails unless every record was acknowledged, stored once and in order at the
    offset that the producer was told, and consumed at that offset.
    """

    def __init__(self, cluster, topic, client_config=None, group=None, pause=0.01):
        self.cluster = cluster
        self.topic = topic
        self._pause = pause  # In seconds, between two records of one partition.
        self.group = group or unique("load")
        self.longest_stall = 0  # In seconds, between two consumed records of one partition.
        self._consumed_at = {}
        self.assignments = 0  # One more than the group's rebalances.
        with cluster.connect() as client:
            self.partitions = range(len(client.describe_topic(topic).partitions))
        self._config = {"bootstrap.servers": cluster.bootstrap, **(client_config or {})}
        self._sent = dict.fromkeys(self.partitions, 0)
        self._acknowledged = defaultdict(list)  # Of (offset, number), like _consumed.
        self._consumed = defaultdict(list)
        self._faults = []
        self._stop_producing = threading.Event()
        self._stop_consuming = threading.Event()
        self._producer = threading.Thread(target=self._produce, daemon=True)
        self._consumer = threading.Thread(target=self._consume, daemon=True)

    def __enter__(self):
        self._producer.start()
        self._consumer.start()
        try:
            self.wait_for_progress()
        except BaseException:
            self._abandon()
            raise
        return self

    def __exit__(self, error_type, *_):
        try:
            if not error_type:
                self._finish()
        finally:
            self._abandon()

    def wait_for_progress(self):
        """Waits until, on every partition, a record sent after this call has been consumed."""
        self._wait_for_consumer({partition: sent + 1 for partition, sent in self._sent.items()})

    def _wait_for_consumer(self, counts):
        def behind():
            assert not self._faults, self._faults
            seen = {p: records[-1][1] + 1 for p, records in list(self._consumed.items()) if records}
            return [p for p, count in counts.items() if seen.get(p, 0) < count]

        try:
            wait_until(lambda: not behind(), "the consumer")
        except TimeoutError:
            acknowledged = {p: len(self._acknowledged[p]) for p in self.partitions}
            raise TimeoutError(f"{behind()} stalled: {self._sent=}, {acknowledged=}") from None

    def _abandon(self):
        self._stop_producing.set()
        self._stop_consuming.set()
        self._consumer.join(WAIT_SECONDS)

    def _finish(self):
        self._stop_producing.set()
        self._producer.join()
        self._wait_for_consumer(self._sent)
        for partition in self.partitions:
            acknowledged = [(number, number) for number in range(self._sent[partition])]
            mismatch = first_mismatch(self._acknowledged[partition], acknowledged)
            assert not mismatch, f"{self.topic}-{partition}: {mismatch}"
            with self.cluster.leader(self.topic, partition).connect() as client:
                stored = client.read_all(self.topic, partition)
            assert [(record.offset, int(record.value)) for record in stored] == acknowledged
            # After a rebalance the consumer may read again what it had not committed.
            consumed = self._consumed[partition]
            assert (sorted(set(consumed)) if self.assignments > 1 else consumed) == acknowledged

    def _on_delivery(self, error, message):
        if error:
            self._faults.append(error)
        else:
            self._acknowledged[message.partition()].append((message.offset(), int(message.value())))

    def _produce(self):
        producer = Producer({"enable.idempotence": True, "log_level": 2, **self._config})
        while not self._stop_producing.wait(self._pause):
            for partition in self.partitions if len(producer) < _MAX_UNACKNOWLEDGED else ():
                value = str(self._sent[partition])
                producer.produce(self.topic, value, None, partition, self._on_delivery)
                self._sent[partition] += 1
            producer.poll(0)
        if producer.flush(WAIT_SECONDS):
            self._faults.append("some records were never acknowledged")

    def _on_assign(self, *_):
        self.assignments += 1

    def _note_arrival(self, partition):
        now = time.monotonic()
        self.longest_stall = max(self.longest_stall, now - self._consumed_at.get(partition, now))
        self._consumed_at[partition] = now

    def _consume(self):
        own = {"group.id": self.group, "auto.offset.reset": "earliest", "log_level": 2}
        consumer = Consumer(own | self._config)
        consumer.subscribe([self.topic], on_assign=self._on_assign)
        while not self._stop_consuming.is_set():
            for message in consumer.consume(500, 0.05):
                if not message.error():
                    self._note_arrival(message.partition())
                    record = (message.offset(), int(message.value()))
                    self._consumed[message.partition()].append(record)
                elif message.error().fatal():
                    self._faults.append(message.error())
        consumer.close()


def wait_for_full_isr(cluster, topic):
    """Waits until every running broker's metadata shows all of the topic's replicas in the ISR."""

    def is_whole(node):
        partitions = partitions_unless_cut_off(node, topic)
        return partitions and all(set(p.isr_nodes) == set(p.replica_nodes) for p in partitions)

    wait_until(
        lambda: all(map(is_whole, cluster.running_brokers)),
        f"every replica of {topic} to be in sync",
    )


def assert_replicas_identical(cluster, topic):
    """Checks that the replicas are byte-identical and not empty. The topic must be idle."""
    wait_for_full_isr(cluster, topic)
    with cluster.connect() as client:
        partitions = client.describe_topic(topic).partitions
    for partition in partitions:
        replicas = [cluster[node_id] for node_id in partition.replica_nodes]
        wait_identical(replicas, topic, partition.partition_index)
        assert stored_batches(replicas[0], topic, partition.partition_index)
