"""Writes logs with exact segment boundaries and transactions, and reads them back from the remote
tier as a client does, retrying what a client retries."""

import contextlib

from confluent_kafka import Consumer, TopicPartition

from support.errors import Error
from support.records import TRANSACTIONAL, build_batch, parse_batches
from support.storage import files, value_of
from support.util import wait_until

# Lets a test write transactional batches and markers without a coordinator.
UNVERIFIED_TRANSACTIONS = {"transaction.partition.verification.enable": False}

# With SMALL_SEGMENTS, a batch of this value fits only in an empty segment, and fills it.
SEGMENT_FILLER = bytes(1900)


def append(client, topic, records, partition=0, **fields):
    """Produces one batch, and returns its offset."""
    batch = build_batch(records, **fields)
    produced = client.produce(topic, batch, partition, version=11, transactional_id="id")
    assert produced.error_code == Error.NONE, produced
    return produced.base_offset


def append_in_transaction(client, topic, producer_id, sequence, value=None):
    fields = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": sequence}
    return append(client, topic, [value or value_of(sequence)], flags=TRANSACTIONAL, **fields)


def end_transaction(client, topic, producer_id, *, commit):
    marker = {
        "producer_id": producer_id,
        "transaction_result": commit,
        "topics": [{"name": topic, "partition_indexes": [0]}],
    }
    reply = client.call("write_txn_markers", 1, markers=[marker])
    assert reply.markers[0].topics[0].partitions[0].error_code == Error.NONE, reply


def wait_for_local_start(node, topic, offset, partition=0):
    """Waits until the node's first segment starts at that offset."""

    def first_base_offset():
        return [int(path.stem) for path in files(node, topic, partition=partition)[:1]]

    wait_until(lambda: first_base_offset() == [offset], f"{topic} to start at {offset} on {node}")


def close_and_tier(node, topic, partition=0):
    """Appends a batch that starts a new segment, waits until all before it are only remote, and
    returns its offset."""
    with node.connect() as client:
        offset = append(client, topic, [SEGMENT_FILLER], partition)
    wait_for_local_start(node, topic, offset, partition)
    return offset


def fetch_records(client, topic, offset, partition=0, **options):
    """Fetches until the partition has records. No error but the retriable one may occur."""

    def fetched():
        result = client.fetch(topic, offset, partition, **options)
        assert result.error_code in {Error.NONE, Error.KAFKA_STORAGE_ERROR}, result
        return result.records and result

    return wait_until(fetched, f"the records of {topic}-{partition} at {offset}")


def read_batches(client, topic, start, end, partition=0, **options):
    """The batches that hold the offsets from start up to end."""
    batches = []
    while start < end:
        batches += parse_batches(fetch_records(client, topic, start, partition, **options).records)
        start = batches[-1].last_offset + 1
    return [batch for batch in batches if batch.base_offset < end]


def list_offset(client, topic, timestamp, **options):
    """Sends ListOffsets until it succeeds. No error but the retriable ones may occur."""
    retriable = {Error.KAFKA_STORAGE_ERROR, Error.OFFSET_NOT_AVAILABLE}

    def listed():
        found = client.list_offset(topic, timestamp, **{"version": 11, **options})
        assert found.error_code in {Error.NONE, *retriable}, found
        return found.error_code == Error.NONE and found

    return wait_until(listed, f"the offset of {topic} for {timestamp}")


@contextlib.contextmanager
def librdkafka_reader(bootstrap, topic, config=None):
    """Yields a function that polls partition 0 from offset 0, and returns the offsets so far. It
    fails on any error that reaches the application."""
    settings = {"bootstrap.servers": bootstrap, "group.id": "reader", "log_level": 0}
    settings |= {"auto.offset.reset": "error", "enable.auto.commit": False}
    consumer = Consumer(settings | (config or {}))
    consumer.assign([TopicPartition(topic, 0, 0)])
    offsets = []

    def poll():
        for message in consumer.consume(1000, 0.05):
            assert not message.error(), message.error()
            offsets.append(message.offset())
        return offsets

    try:
        yield poll
    finally:
        consumer.close()
