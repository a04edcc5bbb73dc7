"""The clients. Each is a thread that writes what it does and sees into the history."""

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
from faults.chaos.deployment import PLAIN, QUICK, TRANSACTIONAL, places, rack_of, split_place
from faults.chaos.slowdown import slowed, slowed_config
from faults.chaos.transactional_producers import BumpingSession, LibrarySession
from support.errors import Error

# By requests in flight. When a batch is refused and the next is then out of sequence, librdkafka
# raises its epoch and sends again all that is in doubt. With one in flight that cannot happen.
PIPELINING_WRITER = "writer-b"
WRITERS = {"writer-a": 1, PIPELINING_WRITER: 5}
TRANSACTORS = {"transactor-v1": LibrarySession, "transactor-v2": BumpingSession}
GROUP = "readers"
PLACES = places(PLAIN, TRANSACTIONAL)

# Where the transactions commit their own number as an offset.
COUNTER_PLACE = f"{PLAIN}-0"

# A consumer is suspected of being stuck once it has made no progress for this long.
HANG_SECONDS = 10

# As impatient as the brokers are.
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


def place_of(item):
    """Of a TopicPartition."""
    return f"{item.topic}-{item.partition}"


def place_of_message(message):
    return f"{message.topic()}-{message.partition()}"


def new_consumer(stage, group, config=None):
    own = {"bootstrap.servers": stage.bootstrap, "group.id": group, "client.id": group}
    return Consumer(slowed_config(CLIENT_CONFIG | CONSUMER_CONFIG | own | (config or {})))


def keep_for_ever(client):
    """Closing it would never return, nor would letting go of it, as Python does at exit."""
    threading.Thread(target=lambda _: threading.Event().wait(), args=[client], daemon=True).start()


def fetch_offsets(consumer, group, wanted, history):
    """Whether the group's offsets for those places could be had."""
    since = len(history)
    try:
        found = consumer.committed([TopicPartition(*split_place(p)) for p in wanted], slowed(0.5))
    except KafkaException:
        return False
    for each in found:
        if not each.error:
            history.add(h.OffsetFetched(group, place_of(each), max(each.offset, -1), since))
    return not any(each.error for each in found)


class Actor(threading.Thread):
    def __init__(self, name, stage, history, seed):
        super().__init__(name=name, daemon=True)
        self.stage = stage
        self.history = history
        self.chance = random.Random(f"{seed} {name}")
        self.stopping = threading.Event()
        self._values = (f"{name}:{number}" for number in itertools.count())

    def run(self):
        try:
            self.act()
        except Exception:
            self.fail(traceback.format_exc())

    def whereabouts(self):
        """Empty once it has ended."""
        frame = sys._current_frames().get(self.ident) if self.is_alive() else None
        return f"{self.name} is at\n{''.join(traceback.format_stack(frame, 3))}" if frame else ""

    def fail(self, cause):
        self.history.add(h.Failure(CLIENT_FAILED, f"{self.name}: {cause}"))

    def goes_on_after(self, longest_pause):
        return not self.stopping.wait(slowed(self.chance.uniform(0, longest_pause)))

    def new_producer(self, config):
        own = {"bootstrap.servers": self.stage.bootstrap, "client.id": self.name}
        return Producer(slowed_config(CLIENT_CONFIG | PRODUCER_CONFIG | own | config))

    def next_value(self, place, transaction=None):
        value = next(self._values)
        self.history.add(h.Sent(place, value, transaction))
        return value


class Writer(Actor):
    """An idempotent producer that never gives up, so that any error is the cluster's fault."""

    def act(self):
        producer = self.new_producer(
            {"message.timeout.ms": 0, "batch.num.messages": 5, "max.in.flight": WRITERS[self.name]}
        )
        turns = itertools.cycle(places(PLAIN))
        while self.goes_on_after(0.25):
            place = next(turns)
            topic, index = split_place(place)
            for _ in range(self.chance.randint(1, 4) if len(producer) < 500 else 0):
                producer.produce(topic, self.next_value(place), None, index, self._on_delivery)
            producer.poll(0)
        producer.flush(5)

    def _on_delivery(self, error, message):
        if error:
            self.fail(error)
        else:
            value = message.value().decode()
            self.history.add(h.Acknowledged(place_of_message(message), message.offset(), value))


class Transactor(Actor):
    """Its transactions have records, an offset, both or neither, and half follow the one before
    at once. It commits most, aborts some, and leaves a few open for its next session to fence."""

    def __init__(self, name, stage, history, seed, session_kind):
        super().__init__(name, stage, history, seed)
        self._session_kind = session_kind
        self._numbers = itertools.count()

    def act(self):
        with contextlib.closing(new_consumer(self.stage, self.name)) as consumer:
            while not self.stopping.is_set():
                try:
                    with contextlib.closing(self._session_kind(self, consumer)) as session:
                        self._use(session, consumer)
                except Interrupted as cause:
                    self.history.note(f"{self.name} starts again: {cause}")

    def _use(self, session, consumer):
        session.open()
        while self.goes_on_after(self.chance.choice([0, 0.6])):
            self._transact(session)
            if self.chance.random() < 0.2:
                fetch_offsets(consumer, self.name, [COUNTER_PLACE], self.history)

    def _transact(self, session):
        number = next(self._numbers)
        transaction, outcome = f"{self.name}#{number}", h.ABORTED
        fate = self.chance.choices(["commit", "abort", "abandon"], [75, 23, 2])[0]
        try:
            session.begin()
            count = self.chance.choice([0, 0, 1, 2, 3, 4])
            for place in self.chance.sample(places(TRANSACTIONAL) * 2, count):
                session.send(place, self.next_value(place, transaction))
            if self.chance.random() < 0.75:
                self.history.add(h.OffsetSent(self.name, COUNTER_PLACE, number, transaction))
                session.send_offset(COUNTER_PLACE, number)
            if fate == "abandon":
                raise Interrupted("it has left a transaction open")
            outcome = h.UNKNOWN if fate == "commit" else h.ABORTED
            session.end(fate == "commit")
            outcome = h.COMMITTED if fate == "commit" else h.ABORTED
        finally:
            self.history.add(h.Ended(transaction, outcome))


class Reader(Actor):
    group = None
    wants_committed = True
    nearby_broker = None
    _vitals = None

    def use_consumers(self, group, config, use):
        """One after another, until it is time to stop."""
        while not self.stopping.is_set():
            self._vitals = consumer_health.Vitals(
                time.monotonic(), slowed(HANG_SECONDS), self.nearby_broker
            )
            own = {"statistics.interval.ms": 2000, "stats_cb": self._on_statistics}
            consumer = new_consumer(self.stage, group, config | own)
            try:
                use(consumer)
                self.call_coordinator(consumer.close)
            except Interrupted as cause:
                self.history.note(f"{self.name} starts again: {cause}")

    def call_coordinator(self, call):
        group = self.group or self.name
        return call_coordinator(self, HANG_SECONDS, call, lambda: are_serving(self, group))

    def _on_statistics(self, statistics):
        self._vitals.hear(statistics, time.monotonic())

    def _check_vitals(self, consumer):
        ailment = self._vitals.ailment(time.monotonic())
        if not ailment:
            return
        self.history.add(h.Stuck(self.name, ailment))
        if ailment == consumer_health.DEADLOCKED:
            keep_for_ever(consumer)
        else:
            self.call_coordinator(consumer.close)
        raise Interrupted(f"librdkafka is {ailment}")

    def read(self, consumer, count, timeout):
        """Returns {place: the next offset} for what has come."""
        positions = {}
        for message in consumer.consume(count, timeout):
            if not message.error():
                place, value = place_of_message(message), message.value().decode()
                seen = (place, message.offset(), value, self.wants_committed, self.group)
                self.history.add(h.Read(self.name, *seen))
                positions[place] = message.offset() + 1
            elif message.error().fatal():
                raise KafkaException(message.error())
        self._check_vitals(consumer)
        return positions


class Member(Reader):
    """Of a read_committed group. It commits what it has read, and reads its offsets back."""

    group = GROUP

    def __init__(self, name, stage, history, seed, protocol):
        super().__init__(name, stage, history, seed)
        self._protocol = protocol
        self._uncommitted = {}

    def act(self):
        own = {"client.id": self.name, "max.poll.interval.ms": HANG_SECONDS * 1000}
        self.use_consumers(GROUP, GROUP_PROTOCOLS[self._protocol] | own, self._use)

    def _use(self, consumer):
        self._uncommitted.clear()
        consumer.subscribe([PLAIN, TRANSACTIONAL], self._on_assign, self._on_revoke)
        while not self.stopping.is_set():
            self._poll(consumer)
            if self._uncommitted:
                self._commit(consumer)
            if self.chance.random() < 0.2:
                fetch_offsets(consumer, GROUP, PLACES, self.history)

    def _poll(self, consumer):
        """One message at a time, since a batch of them may span a rebalance."""
        deadline = time.monotonic() + slowed(0.35)
        while (left := deadline - time.monotonic()) > 0:
            self._uncommitted.update(self.read(consumer, 1, left))

    def _commit(self, consumer):
        offsets = [TopicPartition(*split_place(p), at) for p, at in self._uncommitted.items()]
        commit = functools.partial(consumer.commit, offsets=offsets, asynchronous=False)
        with contextlib.suppress(KafkaException):
            for each in self.call_coordinator(commit):
                if not each.error:
                    self.history.add(h.OffsetCommitted(GROUP, place_of(each), each.offset))
                    self._uncommitted.pop(place_of(each), None)

    def _on_assign(self, _, partitions):
        for each in partitions:
            self.history.add(h.Assigned(self.name, place_of(each)))

    def _on_revoke(self, _, partitions):
        for each in partitions:
            self._uncommitted.pop(place_of(each), None)


class Tailer(Reader):
    """Reads everything as soon as it can, aborted or not, from one broker if that has a replica."""

    wants_committed = False

    def act(self):
        self.nearby_broker = self.chance.choice(list(self.stage.addresses))
        rack = rack_of(self.nearby_broker)
        config = {"isolation.level": "read_uncommitted", "client.rack": rack}
        self.use_consumers(self.name, config, self._use)

    def _use(self, consumer):
        for place in PLACES:
            self.history.add(h.Assigned(self.name, place))
        consumer.assign([TopicPartition(*split_place(p), OFFSET_BEGINNING) for p in PLACES])
        while not self.stopping.is_set():
            self.read(consumer, 500, slowed(0.2))


class Operator(Actor):
    """Changes the metadata, by giving one new user after another a quota."""

    def act(self):
        while self.goes_on_after(0.5):
            name = next(self._values)
            entry = {
                "entity": [{"entity_type": "user", "entity_name": name}],
                "ops": [{"key": "producer_byte_rate", "value": 1000.0}],
            }
            broker = self.chance.choice(self.stage.brokers)
            with contextlib.suppress(OSError), broker.connect(**QUICK) as client:
                reply = client.call("alter_client_quotas", 1, entries=[entry])
                if reply.entries[0].error_code == Error.NONE:
                    self.history.add(h.MetadataChanged(name))


def cast(stage, history, seed, group_protocol):
    common = (stage, history, seed)
    return [
        *(Writer(name, *common) for name in WRITERS),
        *(Transactor(name, *common, kind) for name, kind in TRANSACTORS.items()),
        Member("member-a", *common, group_protocol),
        Member("member-b", *common, group_protocol),
        Tailer("tailer", *common),
        Operator("operator", *common),
    ]
