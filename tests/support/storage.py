"""Helpers for tests that look at a broker's files."""

from support.errors import Error
from support.records import Record, build_batch
from support.util import wait_until

SMALL_SEGMENTS = {"internal.segment.bytes": 2000, "index.interval.bytes": 200}


def value_of(number):
    return b"%0100d" % number


def fill(client, topic, count, partition=0, *, first=0, **record_fields):
    """Produces `count` numbered values, one per batch."""
    for number in range(first, first + count):
        records = [Record(value_of(number), **record_fields)]
        assert client.produce(topic, records, partition).error_code == Error.NONE


def numbers(client, topic, partition=0, offset=0):
    return [int(record.value) for record in client.read_all(topic, partition, offset)]


def files(node, topic, suffix=".log", partition=0):
    return sorted((node.data_dir / f"{topic}-{partition}").glob(f"*{suffix}"))


def reconnect(node, topic):
    """Returns a new connection, once the restarted node serves the topic again."""
    client = node.connect()
    client.wait_for_topic(topic)
    return client


def reconnect_synced(node, topic):
    """Like reconnect, but also waits for the high watermark. With flush.messages set, it is held
    back after a crash until the log has been fsynced."""
    client = reconnect(node, topic)
    for index in range(len(client.describe_topic(topic).partitions)):
        wait_until(
            lambda index=index: client.list_offset(topic, partition=index).error_code == Error.NONE,
            f"the high watermark of {topic}-{index}",
        )
    return client


def produce_when_possible(client, topic, value, partition=0):
    batch = build_batch([value])
    wait_until(
        lambda: client.produce(topic, batch, partition).error_code == Error.NONE,
        f"{topic} to take writes",
    )


def delete_records(client, topic, offset, partition=0):
    topics = [{"name": topic, "partitions": [{"partition_index": partition, "offset": offset}]}]
    reply = client.call("delete_records", 2, topics=topics, timeout_ms=30000)
    assert reply.topics[0].partitions[0].error_code == Error.NONE, reply
