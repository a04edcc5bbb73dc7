"""The workload. Each worker is a client thread that records its operations in the history."""

import contextlib
import functools
import itertools
import os
import random
import sys
import threading
import time
import traceback

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

from faults.chaos import consumer_health
from faults.chaos import history as h
from faults.chaos.checker import CLIENT_FAILED
from faults.chaos.coordinators import Interrupted, are_serving, call_coordinator
from faults.chaos.deployment import (
    PLAIN,
    SHORT_TIMEOUT,
    TRANSACTIONAL,
    partitions_of,
    rack_of,
    split_partition,
)
from faults.chaos.slowdown import slowed, slowed_config
from faults.chaos.transactional_producers import V1Producer, V2Producer
from support.errors import Error

# WRITERS maps each producer to its max.in.flight. When a batch is rejected and the next is then out
# of sequence, librdkafka bumps its epoch and resends every unacknowledged batch. That cannot happen
# with one request in flight.
PIPELINING_WRITER = "writer-b"
WRITERS = {"writer-a": 1, PIPELINING_WRITER: 5}
TRANSACTIONAL_WRITERS = {"txn-writer-v1": V1Producer, "txn-writer-v2": V2Producer}
GROUP = "readers"
DATA_PARTITIONS = partitions_of(PLAIN, TRANSACTIONAL)

# Each transaction commits its own number as the offset of this partition.
COUNTER_PARTITION = f"{PLAIN}-0"

# A consumer is suspected of being stuck once it has made no progress for this long.
HANG_SECONDS = 10

# Timeouts as short as the brokers' in deployment.CONFIG.
CLIENT_CONFIG = {
    "socket.timeout.ms": 1200,
    "socket.connection.setup.timeout.ms": 1000,
    "api.version.request.timeout.ms": 1000,
    "topic.metadata.refresh.interval.ms": 1000,
    "retry.backoff.ms": 50,
    "retry.backoff.max.ms": 300,
    "reconnect.backoff.ms": 50,
    "reconnect.backoff.max.ms": 300,
    "enable.metrics.push": False,
}
if os.environ.get("KLAMM_CLIENT_DEBUG"):
    CLIENT_CONFIG["debug"] = os.environ["KLAMM_CLIENT_DEBUG"]
PRODUCER_CONFIG = {"enable.idempotence": True, "request.timeout.ms": 1000, "linger.ms": 0}
CONSUMER_CONFIG = {
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 500,
    "fetch.error.backoff.ms": 150,
    "coordinator.query.interval.ms": 1000,
}
GROUP_PROTOCOLS = {
    "classic": {"session.timeout.ms": 2000, "heartbeat.interval.ms": 400},
    "consumer": {"group.protocol": "consumer"},
}


def partition_of(item):
    """Formats a confluent_kafka.TopicPartition as "topic-0"."""
    return f"{item.topic}-{item.partition}"


def partition_of_message(message):
    return f"{message.topic()}-{message.partition()}"


def new_consumer(deployment, group, config=None):
    own = {"bootstrap.servers": deployment.bootstrap, "group.id": group, "client.id": group}
    return Consumer(slowed_config(CLIENT_CONFIG | CONSUMER_CONFIG | own | (config or {})))


def leak_client(client):
    """Keeps a deadlocked client referenced forever. Closing it would hang, and so would garbage
    collecting it when Python exits."""
    threading.Thread(target=lambda _: threading.Event().wait(), args=[client], daemon=True).start()


def fetch_offsets(consumer, group, wanted, history):
    """Fetches the group's committed offsets for the wanted partitions into the history. Returns
    whether all of them could be fetched."""
    since = len(history)
    try:
        found = consumer.committed(
            [TopicPartition(*split_partition(p)) for p in wanted], slowed(0.5)
        )
    except KafkaException:
        return False
    for each in found:
        if not each.error:
            history.add(h.OffsetFetched(group, partition_of(each), max(each.offset, -1), since))
    return not any(each.error for each in found)


class Worker(threading.Thread):
    def __init__(self, name, deployment, history, seed):
        super().__init__(name=name, daemon=True)
        self.deployment = deployment
        self.history = history
        self.rng = random.Random(f"{seed} {name}")
        self.stopping = threading.Event()
        self._values = (f"{name}:{number}" for number in itertools.count())

    def run(self):
        try:
            self.work()
        except Exception:
            self.fail(traceback.format_exc())

    def stack_trace(self):
        """Returns the thread's current stack, or "" once the thread has ended."""
        frame = sys._current_frames().get(self.ident) if self.is_alive() else None
        return f"{self.name} is at\n{''.join(traceback.format_stack(frame, 3))}" if frame else ""

    def fail(self, cause):
        self.history.add(h.Failure(CLIENT_FAILED, f"{self.name}: {cause}"))

    def pause_unless_stopping(self, longest_pause):
        return not self.stopping.wait(slowed(self.rng.uniform(0, longest_pause)))

    def new_producer(self, config):
        own = {"bootstrap.servers": self.deployment.bootstrap, "client.id": self.name}
        return Producer(slowed_config(CLIENT_CONFIG | PRODUCER_CONFIG | own | config))

    def next_value(self, topic_partition, transaction=None):
        value = next(self._values)
        self.history.add(h.Sent(topic_partition, value, transaction))
        return value


class Writer(Worker):
    """An idempotent producer that retries forever, so any delivery error is the cluster's fault."""

    def work(self):
        producer = self.new_producer(
            {"message.timeout.ms": 0, "batch.num.messages": 5, "max.in.flight": WRITERS[self.name]}
        )
        turns = itertools.cycle(partitions_of(PLAIN))
        while self.pause_unless_stopping(0.25):
            topic_partition = next(turns)
            topic, index = split_partition(topic_partition)
            for _ in range(self.rng.randint(1, 4) if len(producer) < 500 else 0):
                producer.produce(
                    topic, self.next_value(topic_partition), None, index, self._on_delivery
                )
            producer.poll(0)
        producer.flush(5)

    def _on_delivery(self, error, message):
        if error:
            self.fail(error)
        else:
            value = message.value().decode()
            self.history.add(h.Acknowledged(partition_of_message(message), message.offset(), value))


class TransactionalWriter(Worker):
    """Runs transactions with records, an offset, both or neither. Half start immediately after the
    previous one. It commits most, aborts some, and leaves a few open for its next producer instance
    to fence."""

    def __init__(self, name, deployment, history, seed, producer_class):
        super().__init__(name, deployment, history, seed)
        self._producer_class = producer_class
        self._numbers = itertools.count()

    def work(self):
        with contextlib.closing(new_consumer(self.deployment, self.name)) as consumer:
            while not self.stopping.is_set():
                try:
                    with contextlib.closing(self._producer_class(self, consumer)) as producer:
                        self._use(producer, consumer)
                except Interrupted as cause:
                    self.history.note(f"{self.name} starts again: {cause}")

    def _use(self, producer, consumer):
        producer.open()
        while self.pause_unless_stopping(self.rng.choice([0, 0.6])):
            self._transact(producer)
            if self.rng.random() < 0.2:
                fetch_offsets(consumer, self.name, [COUNTER_PARTITION], self.history)

    def _transact(self, producer):
        number = next(self._numbers)
        transaction, outcome = f"{self.name}#{number}", h.ABORTED
        action = self.rng.choices(["commit", "abort", "abandon"], [75, 23, 2])[0]
        try:
            producer.begin()
            count = self.rng.choice([0, 0, 1, 2, 3, 4])
            for topic_partition in self.rng.sample(partitions_of(TRANSACTIONAL) * 2, count):
                producer.send(topic_partition, self.next_value(topic_partition, transaction))
            if self.rng.random() < 0.75:
                self.history.add(h.OffsetSent(self.name, COUNTER_PARTITION, number, transaction))
                producer.send_offset(COUNTER_PARTITION, number)
            if action == "abandon":
                raise Interrupted("it has left a transaction open")
            outcome = h.UNKNOWN if action == "commit" else h.ABORTED
            producer.end(action == "commit")
            outcome = h.COMMITTED if action == "commit" else h.ABORTED
        finally:
            self.history.add(h.Ended(transaction, outcome))


class Reader(Worker):
    group = None
    wants_committed = True
    same_rack_broker = None
    _health = None

    def use_consumers(self, group, config, use):
        """Calls `use` with a new consumer, again and again, until the worker is stopped."""
        while not self.stopping.is_set():
            self._health = consumer_health.ConsumerHealth(
                time.monotonic(), slowed(HANG_SECONDS), self.same_rack_broker
            )
            own = {"statistics.interval.ms": 2000, "stats_cb": self._on_statistics}
            consumer = new_consumer(self.deployment, group, config | own)
            try:
                use(consumer)
                self.call_coordinator(consumer.close)
            except Interrupted as cause:
                self.history.note(f"{self.name} starts again: {cause}")

    def call_coordinator(self, call):
        group = self.group or self.name
        return call_coordinator(self, HANG_SECONDS, call, lambda: are_serving(self, group))

    def _on_statistics(self, statistics):
        self._health.update(statistics, time.monotonic())

    def _check_health(self, consumer):
        symptom = self._health.symptom(time.monotonic())
        if not symptom:
            return
        self.history.add(h.Stuck(self.name, symptom))
        if symptom == consumer_health.DEADLOCKED:
            leak_client(consumer)
        else:
            self.call_coordinator(consumer.close)
        raise Interrupted(f"librdkafka is {symptom}")

    def read(self, consumer, count, timeout):
        """Consumes up to `count` records. Returns {topic_partition: the next offset}."""
        positions = {}
        for message in consumer.consume(count, timeout):
            if not message.error():
                topic_partition, value = partition_of_message(message), message.value().decode()
                seen = (topic_partition, message.offset(), value, self.wants_committed, self.group)
                self.history.add(h.Read(self.name, *seen))
                positions[topic_partition] = message.offset() + 1
            elif message.error().fatal():
                raise KafkaException(message.error())
        self._check_health(consumer)
        return positions


class Member(Reader):
    """A read_committed member of a group. It commits what it has read, and fetches the committed
    offsets again."""

    group = GROUP

    def __init__(self, name, deployment, history, seed, protocol):
        super().__init__(name, deployment, history, seed)
        self._protocol = protocol
        self._uncommitted = {}

    def work(self):
        own = {"client.id": self.name, "max.poll.interval.ms": HANG_SECONDS * 1000}
        self.use_consumers(GROUP, GROUP_PROTOCOLS[self._protocol] | own, self._use)

    def _use(self, consumer):
        self._uncommitted.clear()
        consumer.subscribe([PLAIN, TRANSACTIONAL], self._on_assign, self._on_revoke)
        while not self.stopping.is_set():
            self._poll(consumer)
            if self._uncommitted:
                self._commit(consumer)
            if self.rng.random() < 0.2:
                fetch_offsets(consumer, GROUP, DATA_PARTITIONS, self.history)

    def _poll(self, consumer):
        """Reads one message at a time, because a batch of messages could span a rebalance."""
        deadline = time.monotonic() + slowed(0.35)
        while (left := deadline - time.monotonic()) > 0:
            self._uncommitted.update(self.read(consumer, 1, left))

    def _commit(self, consumer):
        offsets = [TopicPartition(*split_partition(p), at) for p, at in self._uncommitted.items()]
        commit = functools.partial(consumer.commit, offsets=offsets, asynchronous=False)
        with contextlib.suppress(KafkaException):
            for each in self.call_coordinator(commit):
                if not each.error:
                    self.history.add(h.OffsetCommitted(GROUP, partition_of(each), each.offset))
                    self._uncommitted.pop(partition_of(each), None)

    def _on_assign(self, _, partitions):
        for each in partitions:
            self.history.add(h.Assigned(self.name, partition_of(each)))

    def _on_revoke(self, _, partitions):
        for each in partitions:
            self._uncommitted.pop(partition_of(each), None)


class UncommittedReader(Reader):
    """A read_uncommitted consumer of every partition. Through client.rack, it fetches from one
    chosen broker wherever that broker has a replica (KIP-392)."""

    wants_committed = False

    def work(self):
        self.same_rack_broker = self.rng.choice(list(self.deployment.addresses))
        rack = rack_of(self.same_rack_broker)
        config = {"isolation.level": "read_uncommitted", "client.rack": rack}
        self.use_consumers(self.name, config, self._use)

    def _use(self, consumer):
        for topic_partition in DATA_PARTITIONS:
            self.history.add(h.Assigned(self.name, topic_partition))
        consumer.assign(
            [TopicPartition(*split_partition(p), OFFSET_BEGINNING) for p in DATA_PARTITIONS]
        )
        while not self.stopping.is_set():
            self.read(consumer, 500, slowed(0.2))


class MetadataWriter(Worker):
    """Keeps changing the cluster metadata, by setting a quota for a new user each time."""

    def work(self):
        while self.pause_unless_stopping(0.5):
            name = next(self._values)
            entry = {
                "entity": [{"entity_type": "user", "entity_name": name}],
                "ops": [{"key": "producer_byte_rate", "value": 1000.0}],
            }
            broker = self.rng.choice(self.deployment.brokers)
            with contextlib.suppress(OSError), broker.connect(**SHORT_TIMEOUT) as client:
                reply = client.call("alter_client_quotas", 1, entries=[entry])
                if reply.entries[0].error_code == Error.NONE:
                    self.history.add(h.MetadataChanged(name))


def new_workers(deployment, history, seed, group_protocol):
    common = (deployment, history, seed)
    return [
        *(Writer(name, *common) for name in WRITERS),
        *(TransactionalWriter(name, *common, kind) for name, kind in TRANSACTIONAL_WRITERS.items()),
        Member("member-a", *common, group_protocol),
        Member("member-b", *common, group_protocol),
        UncommittedReader("uncommitted-reader", *common),
        MetadataWriter("metadata-writer", *common),
    ]
