"""A transactional producer from one InitProducerId to the next, in each of the two protocols.

Any method may raise Interrupted."""

import time
from collections import Counter

from confluent_kafka import KafkaException, TopicPartition

from faults.chaos import history as h
from faults.chaos.coordinators import (
    GROUP_KEY,
    TRANSACTION_KEY,
    Interrupted,
    are_serving,
    call_coordinator,
)
from faults.chaos.deployment import split_place
from faults.chaos.slowdown import slowed
from support.client import Client
from support.errors import RETRIABLE, Error
from support.records import TRANSACTIONAL, build_batch

TIMEOUT_MS = 2500


class LibrarySession:
    """librdkafka, which speaks transaction version 1.

    Any error ends the session. After an abort that drops a batch whose fate it does not know,
    librdkafka would use that batch's sequence numbers again."""

    def __init__(self, actor, consumer):
        self._actor = actor
        self._group = consumer.consumer_group_metadata()
        own = {"transactional.id": actor.name, "transaction.timeout.ms": TIMEOUT_MS}
        self._producer = actor.new_producer(own)
        self._delivery_error = None

    def close(self):
        self._producer.purge()
        self._producer = None

    def open(self):
        self._call(self._producer.init_transactions, 1)

    def begin(self):
        self._call(self._producer.begin_transaction)

    def send(self, place, value):
        topic, index = split_place(place)
        self._call(self._producer.produce, topic, value, None, index, self._on_delivery)

    def send_offset(self, place, offset):
        offsets = [TopicPartition(*split_place(place), offset)]
        send = self._producer.send_offsets_to_transaction
        actor = self._actor
        call_coordinator(
            actor,
            TIMEOUT_MS / 1000,
            lambda: self._call(send, offsets, self._group, 1),
            lambda: are_serving(actor, actor.name, actor.name),
        )

    def end(self, is_commit):
        producer = self._producer
        if self._call(producer.flush, slowed(TIMEOUT_MS / 1000)) or self._delivery_error:
            raise Interrupted(f"a record was not delivered: {self._delivery_error}")
        self._call(producer.commit_transaction if is_commit else producer.abort_transaction, 1)

    def _on_delivery(self, error, message):
        if error:
            self._delivery_error = error
        else:
            place, value = f"{message.topic()}-{message.partition()}", message.value().decode()
            self._actor.history.add(h.Acknowledged(place, message.offset(), value))

    def _call(self, function, *arguments):
        deadline = time.monotonic() + slowed(TIMEOUT_MS / 1000)
        while True:
            try:
                return function(*arguments)
            except (KafkaException, SystemError) as failure:
                # A fatal error that meets a delivery report comes as the cause of a SystemError.
                error = (failure.__cause__ or failure).args[0]
                if error.code() == Error.OUT_OF_ORDER_SEQUENCE_NUMBER:
                    raise
                if not error.retriable() or time.monotonic() > deadline:
                    raise Interrupted(str(error)) from None


class BumpingSession:
    """Transaction version 2 (KIP-890), which only the Java client speaks: a write adds its
    partition, and each end raises the epoch. A request is repeated until its answer is final."""

    def __init__(self, actor, _):
        self._actor = actor
        self._id = {"transactional_id": actor.name}
        self._producer = {}
        self._sequences = Counter()
        self._has_written = False
        self._routes = {}
        self._connections = {}

    def close(self):
        while self._connections:
            self._connections.popitem()[1].close()

    def open(self):
        self._ask_coordinator("init_producer_id", transaction_timeout_ms=int(slowed(TIMEOUT_MS)))

    def begin(self):
        self._sequences.clear()
        self._has_written = False

    def send(self, place, value):
        topic, index = split_place(place)
        sequence = self._sequences[place]
        self._sequences[place] += 1
        batch = build_batch(
            [value.encode()], flags=TRANSACTIONAL, base_sequence=sequence, **self._producer
        )
        reply = self._write(place, lambda client: client.produce(topic, batch, index, **self._id))
        self._actor.history.add(h.Acknowledged(place, reply.base_offset, value))

    def send_offset(self, place, offset):
        topic, index = split_place(place)
        partitions = [{"partition_index": index, "committed_offset": offset}]
        topics = [{"name": topic, "partitions": partitions}]
        body = self._id | self._producer | {"group_id": self._actor.name, "topics": topics}
        self._write(
            GROUP_KEY,
            lambda client: client.call("txn_offset_commit", 5, body).topics[0].partitions[0],
        )

    def end(self, is_commit):
        """Like the Java client, it sends no commit for a transaction that has written nothing."""
        if self._has_written or not is_commit:
            self._ask_coordinator("end_txn", committed=is_commit, **self._producer)

    def _write(self, subject, request):
        """A write opens its own transaction, so only a fenced producer's may be refused."""
        self._has_written = True
        wrong = (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, Error.INVALID_TXN_STATE)
        return self._ask(subject, request, wrong)

    def _ask_coordinator(self, api, **fields):
        reply = self._ask(TRANSACTION_KEY, lambda client: client.call(api, 5, self._id | fields))
        self._producer = {key: reply[key] for key in ("producer_id", "producer_epoch")}

    def _ask(self, subject, request, wrong_errors=()):
        """Sends it to the broker for subject, which is a place or a coordinator's key type."""
        while not self._actor.stopping.is_set():
            try:
                if self._routes.get(subject, -1) < 0:
                    self._routes[subject] = self._look_up(subject)
                if self._routes[subject] >= 0:
                    reply = request(self._connect(self._routes[subject]))
                    if reply.error_code == Error.NONE:
                        return reply
                    error = Error(reply.error_code)
                    assert error not in wrong_errors, f"{error.name} for {subject}: {reply}"
                    if error not in RETRIABLE and error != Error.CONCURRENT_TRANSACTIONS:
                        raise Interrupted(f"{subject}: {error.name}")
            except OSError:
                self.close()
            self._routes.pop(subject, None)
            time.sleep(slowed(0.1))
        raise Interrupted("the run is over")

    def _look_up(self, subject):
        client = self._connect(self._actor.chance.choice(list(self._actor.stage.addresses)))
        if subject in (GROUP_KEY, TRANSACTION_KEY):
            return client.call(
                "find_coordinator", 3, key=self._actor.name, key_type=subject
            ).node_id
        topic, index = split_place(subject)
        partitions = client.describe_topic(topic).partitions
        return partitions[index].leader_id if partitions else -1

    def _connect(self, node_id):
        if node_id not in self._connections:
            address = self._actor.stage.addresses[node_id]
            self._connections[node_id] = Client(
                *address, timeout=slowed(1.2), client_id=self._actor.name
            )
        return self._connections[node_id]
