"""Runs transactions with no pause between them, with records, offsets, both or neither.

DifferentialRun waits for a transaction's markers before its next request, so it never tests a
request that arrives while markers are being written. Here each broker runs the whole sequence on
its own, and the results are compared afterwards."""

import random
from collections import Counter

from support.errors import RETRIABLE, Error
from support.records import TRANSACTIONAL, build_batch
from support.util import wait_until

TRANSACTIONS = 40
PARTITIONS = (0, 1)

_VERSIONS = {
    1: {"produce": 11, "txn_offset_commit": 4, "end_txn": 4},
    2: {"produce": 12, "txn_offset_commit": 5, "end_txn": 5},
}


class _Producer:
    """name is the transactional id, the group id and the topic. results collects the outcome of
    each request after retries."""

    def __init__(self, client, name, transaction_version):
        self.results = []
        self._client, self._name = client, name
        self._bumps_epoch = transaction_version == 2
        self._versions = _VERSIONS[transaction_version]
        self._sequences = Counter()
        self._awaits_end = False
        self._id = {"transactional_id": name}
        reply = self._ask("init_producer_id", self._id | {"transaction_timeout_ms": 600_000})
        self._producer = {key: reply[key] for key in ("producer_id", "producer_epoch")}

    def _ask(self, api, request, result_of=lambda reply: reply):
        def final_result():
            self._client.send(api, self._versions.get(api, 3), request)
            self.receive_end()
            result = result_of(self._client.receive())
            error = Error(result.error_code)
            return error not in RETRIABLE and error != Error.CONCURRENT_TRANSACTIONS and result

        result = wait_until(final_result, f"a final answer to {api}")
        self.results.append((api, Error(result.error_code), result.get("base_offset")))
        return result

    def write(self, index, value):
        if not self._bumps_epoch:
            fields = self._id | self._producer
            fields["topics"] = [{"name": self._name, "partitions": [index]}]
            self._ask(
                "add_partitions_to_txn",
                {f"v3_and_below_{key}": each for key, each in fields.items()},
                lambda reply: _only_partition(reply.results_by_topic_v3_and_below),
            )
        key = index, self._producer["producer_epoch"]
        batch = build_batch(
            [value], flags=TRANSACTIONAL, base_sequence=self._sequences[key], **self._producer
        )
        self._sequences[key] += 1
        data = [{"name": self._name, "partition_data": [{"index": index, "records": batch}]}]
        request = self._id | {"acks": -1, "timeout_ms": 60000, "topic_data": data}
        self._ask("produce", request, lambda reply: reply.responses[0].partition_responses[0])

    def commit_offset(self, offset):
        request = self._id | self._producer | {"group_id": self._name}
        if not self._bumps_epoch:
            self._ask("add_offsets_to_txn", request)
        partitions = [{"partition_index": 0, "committed_offset": offset}]
        request["topics"] = [{"name": self._name, "partitions": partitions}]
        self._ask("txn_offset_commit", request, lambda reply: reply.topics[0].partitions[0])

    def end(self, committed, *, is_empty):
        """With transaction version 2, a non-empty transaction's EndTxn is pipelined: the next
        request is sent without waiting for the response."""
        request = self._id | self._producer | {"committed": committed}
        if self._bumps_epoch and not is_empty:
            self._client.send("end_txn", 5, request)
            self._awaits_end = True
            self._producer["producer_epoch"] += 1
            return
        reply = self._ask("end_txn", request)
        if self._bumps_epoch and reply.error_code == Error.NONE:
            self._producer["producer_epoch"] = reply.producer_epoch

    def receive_end(self):
        if self._awaits_end:
            self._awaits_end = False
            reply = self._client.receive()
            self.results.append(("end_txn", Error(reply.error_code), reply.producer_epoch))


def _only_partition(topics):
    result = topics[0].results_by_partition[0]
    result["error_code"] = result.partition_error_code
    return result


def run(broker_client, name, transaction_version, seed):
    """Returns each request's outcome, followed by what a read_committed consumer would see."""
    rng, client = random.Random(seed), broker_client.client
    client.create_topic(name, len(PARTITIONS))
    producer = _Producer(client, name, transaction_version)
    for number in range(TRANSACTIONS):
        written = rng.choices(PARTITIONS, k=rng.choice([0, 0, 1, 3]))
        has_offset = rng.random() < 0.6
        for index in written:
            producer.write(index, b"%d" % number)
        if has_offset:
            producer.commit_offset(number)
        producer.end(rng.random() < 0.7, is_empty=not written and not has_offset)
    producer.receive_end()

    state = broker_client.settle_transaction(name)
    fetched = [client.fetch(name, 0, index, isolation_level=1) for index in PARTITIONS]
    topics = [{"name": name, "partition_indexes": [0]}]
    offsets = client.call("offset_fetch", 7, group_id=name, topics=topics, require_stable=True)
    return [
        *producer.results,
        (state.transaction_state, state.producer_epoch),
        *((each.last_stable_offset, each.high_watermark) for each in fetched),
        *(sorted(txn.first_offset for txn in each.aborted_transactions) for each in fetched),
        offsets.topics[0].partitions,
    ]
