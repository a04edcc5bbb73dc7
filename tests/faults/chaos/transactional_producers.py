"""One transactional producer for each transaction version (KIP-890).

An instance lasts from one InitProducerId to the next. Any method may raise Interrupted."""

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
from faults.chaos.deployment import split_partition
from faults.chaos.slowdown import slowed
from support.client import Client
from support.errors import RETRIABLE, Error
from support.records import TRANSACTIONAL, build_batch

TIMEOUT_MS = 2500


class V1Producer:
    """A librdkafka producer, which uses transaction version 1.

    Any error retires the instance. After an abort that drops a batch with an unknown outcome,
    librdkafka would reuse that batch's sequence numbers."""

    def __init__(self, worker, consumer):
        self._worker = worker
        self._group = consumer.consumer_group_metadata()
        own = {"transactional.id": worker.name, "transaction.timeout.ms": TIMEOUT_MS}
        self._producer = worker.new_producer(own)
        self._delivery_error = None

    def close(self):
        self._producer.purge()
        self._producer = None

    def open(self):
        self._call(self._producer.init_transactions, 1)

    def begin(self):
        self._call(self._producer.begin_transaction)

    def send(self, topic_partition, value):
        topic, index = split_partition(topic_partition)
        self._call(self._producer.produce, topic, value, None, index, self._on_delivery)

    def send_offset(self, topic_partition, offset):
        offsets = [TopicPartition(*split_partition(topic_partition), offset)]
        send = self._producer.send_offsets_to_transaction
        worker = self._worker
        call_coordinator(
            worker,
            TIMEOUT_MS / 1000,
            lambda: self._call(send, offsets, self._group, 1),
            lambda: are_serving(worker, worker.name, worker.name),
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
            topic_partition, value = (
                f"{message.topic()}-{message.partition()}",
                message.value().decode(),
            )
            self._worker.history.add(h.Acknowledged(topic_partition, message.offset(), value))

    def _call(self, function, *arguments):
        deadline = time.monotonic() + slowed(TIMEOUT_MS / 1000)
        while True:
            try:
                return function(*arguments)
            except (KafkaException, SystemError) as failure:
                # A fatal error raised during a delivery callback arrives as the cause of a
                # SystemError.
                error = (failure.__cause__ or failure).args[0]
                if error.code() == Error.OUT_OF_ORDER_SEQUENCE_NUMBER:
                    raise
                if not error.retriable() or time.monotonic() > deadline:
                    raise Interrupted(str(error)) from None


class V2Producer:
    """Sends raw requests in transaction version 2 (KIP-890), which only the Java client implements.
    A write adds its partition to the transaction, and each EndTxn bumps the epoch. A request is
    retried until it succeeds or gets a non-retriable error."""

    def __init__(self, worker, _):
        self._worker = worker
        self._id = {"transactional_id": worker.name}
        self._producer = {}
        self._sequences = Counter()
        self._has_written = False
        self._routes = {}
        self._connections = {}

    def close(self):
        while self._connections:
            self._connections.popitem()[1].close()

    def open(self):
        self._call_coordinator("init_producer_id", transaction_timeout_ms=int(slowed(TIMEOUT_MS)))

    def begin(self):
        self._sequences.clear()
        self._has_written = False

    def send(self, topic_partition, value):
        topic, index = split_partition(topic_partition)
        sequence = self._sequences[topic_partition]
        self._sequences[topic_partition] += 1
        batch = build_batch(
            [value.encode()], flags=TRANSACTIONAL, base_sequence=sequence, **self._producer
        )
        reply = self._write(
            topic_partition, lambda client: client.produce(topic, batch, index, **self._id)
        )
        self._worker.history.add(h.Acknowledged(topic_partition, reply.base_offset, value))

    def send_offset(self, topic_partition, offset):
        topic, index = split_partition(topic_partition)
        partitions = [{"partition_index": index, "committed_offset": offset}]
        topics = [{"name": topic, "partitions": partitions}]
        body = self._id | self._producer | {"group_id": self._worker.name, "topics": topics}
        self._write(
            GROUP_KEY,
            lambda client: client.call("txn_offset_commit", 5, body).topics[0].partitions[0],
        )

    def end(self, is_commit):
        """Like the Java client, it sends no commit for a transaction that has written nothing."""
        if self._has_written or not is_commit:
            self._call_coordinator("end_txn", committed=is_commit, **self._producer)

    def _write(self, subject, request):
        """A write starts its transaction implicitly, so it may fail only if the producer is fenced.
        Sequence and transaction state errors fail the run."""
        self._has_written = True
        wrong = (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, Error.INVALID_TXN_STATE)
        return self._request(subject, request, wrong)

    def _call_coordinator(self, api, **fields):
        reply = self._request(
            TRANSACTION_KEY, lambda client: client.call(api, 5, self._id | fields)
        )
        self._producer = {key: reply[key] for key in ("producer_id", "producer_epoch")}

    def _request(self, subject, request, wrong_errors=()):
        """Sends the request to a partition's leader or to a coordinator, with retries. subject is a
        topic_partition, GROUP_KEY or TRANSACTION_KEY."""
        while not self._worker.stopping.is_set():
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
        client = self._connect(self._worker.rng.choice(list(self._worker.deployment.addresses)))
        if subject in (GROUP_KEY, TRANSACTION_KEY):
            return client.call(
                "find_coordinator", 3, key=self._worker.name, key_type=subject
            ).node_id
        topic, index = split_partition(subject)
        partitions = client.describe_topic(topic).partitions
        return partitions[index].leader_id if partitions else -1

    def _connect(self, node_id):
        if node_id not in self._connections:
            address = self._worker.deployment.addresses[node_id]
            self._connections[node_id] = Client(
                *address, timeout=slowed(1.2), client_id=self._worker.name
            )
        return self._connections[node_id]
