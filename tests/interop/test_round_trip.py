"""The basics, on both brokers. On Kafka they also prove the wire client and the batch builder."""

import pytest

from support.errors import Error
from support.records import CODECS, Record, build_batch, parse_batches

pytestmark = pytest.mark.smoke


@pytest.mark.parametrize("codec", [*CODECS, "snappy-xerial"])
def test_a_batch_comes_back_as_it_was_sent(client, topic, codec):
    client.create_topic(topic)
    records = [
        Record(b"x" * 100_000, b"key", 1000, (("a", b"1"), ("b", None)), offset=0),
        Record(None, b"", 999, offset=1),
    ]

    produced = client.produce(topic, build_batch(records, codec))

    assert (produced.error_code, produced.base_offset) == (Error.NONE, 0)
    [batch] = parse_batches(client.fetch(topic).records)
    assert batch.codec == codec.partition("-")[0]
    assert batch.records == records
    assert client.read_all(topic, offset=1) == records[1:]
    assert client.list_offset(topic).offset == 2


def test_a_committed_offset_comes_back(client, topic, group):
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)

    assert client.commit_offset(group, topic, 7, metadata="note") == Error.NONE

    committed = client.committed_offset(group, topic)
    assert (committed.committed_offset, committed.metadata) == (7, "note")


def test_a_deleted_topic_is_unknown(client, topic):
    client.create_topic(topic, partitions=3)

    client.delete_topic(topic)

    assert client.describe_topic(topic).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
