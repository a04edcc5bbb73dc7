"""ListOffsets, OffsetForLeaderEpoch, DeleteRecords and DescribeLogDirs on one broker."""

import pytest

from support.client import EARLIEST, LATEST
from support.errors import Error
from support.fetching import values
from support.records import Record, build_batch

MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING_UPLOAD = -3, -4, -5, -6
KEEP = {"retention.ms": -1}


def timed(*timestamps, codec="none"):
    return build_batch([Record(b"v", timestamp=t) for t in timestamps], codec)


def listed(client, topic, timestamp, version=11, **fields):
    reply = client.list_offset(topic, timestamp, version=version, **fields)
    assert reply.error_code == Error.NONE, reply
    return reply.offset, reply.timestamp


def delete_before(client, topic, offset, partition=0):
    topics = [{"name": topic, "partitions": [{"partition_index": partition, "offset": offset}]}]
    reply = client.call("delete_records", 2, topics=topics, timeout_ms=30000)
    return reply.topics[0].partitions[0].error_code, reply.topics[0].partitions[0].low_watermark


def epoch_end(client, topic, epoch, current=-1, version=4):
    asked = {"partition": 0, "leader_epoch": epoch, "current_leader_epoch": current}
    topics = [{"topic": topic, "partitions": [asked]}]
    reply = client.call("offset_for_leader_epoch", version, topics=topics).topics[0].partitions[0]
    return reply.error_code, reply.leader_epoch, reply.end_offset


def test_every_version_lists_both_ends(client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"a", b"b"])
    for version in range(1, 12):
        assert listed(client, topic, EARLIEST, version) == (0, -1)
        assert listed(client, topic, LATEST, version) == (2, -1)
    assert listed(client, topic, LATEST, isolation_level=1) == (2, -1)
    assert [client.list_offset(topic, end).leader_epoch for end in (EARLIEST, LATEST)] == [0, 0]


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_time_finds_the_first_record_at_or_after_it(client, topic, codec):
    client.create_topic(topic, config=KEEP)
    client.produce(topic, timed(2, 4, 6, 8, codec=codec))
    assert [listed(client, topic, t) for t in (0, 3, 8, 9)] == [(0, 2), (1, 4), (3, 8), (-1, -1)]


def test_the_largest_timestamp_is_found_in_any_segment(client, topic):
    client.create_topic(topic, config=KEEP | {"internal.segment.bytes": 100})
    for batch in (timed(1, 2), timed(5, 9, 9), timed(3)):
        client.produce(topic, batch)
    assert listed(client, topic, MAX_TIMESTAMP) == (3, 9)


def test_an_empty_partition_has_ends_but_no_times(client, topic):
    client.create_topic(topic)
    queries = (EARLIEST, LATEST, EARLIEST_LOCAL, MAX_TIMESTAMP, 0)
    assert [listed(client, topic, query)[0] for query in queries] == [0, 0, 0, -1, -1]


@pytest.mark.parametrize(
    ("query", "first_version", "offset"),
    [
        (MAX_TIMESTAMP, 7, 0),
        (EARLIEST_LOCAL, 8, 0),
        (LATEST_TIERED, 9, -1),
        (EARLIEST_PENDING_UPLOAD, 11, -1),
    ],
)
def test_a_special_query_needs_its_version(client, topic, query, first_version, offset):
    client.create_topic(topic)
    client.produce(topic, [b"a"])
    too_old = client.list_offset(topic, query, version=first_version - 1)
    assert too_old.error_code == Error.UNSUPPORTED_VERSION
    assert listed(client, topic, query, first_version)[0] == offset


def test_queries_that_make_no_sense_get_errors(client, topic):
    client.create_topic(topic, 2)
    assert client.list_offset(topic, -7, version=11).error_code == Error.UNSUPPORTED_VERSION
    assert client.list_offset(topic, -(2**63), version=11).error_code == Error.UNSUPPORTED_VERSION
    assert client.list_offset(topic, partition=2).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION

    asked = [{"partition_index": i, "timestamp": t} for i, t in [(0, 5), (1, LATEST), (0, LATEST)]]
    reply = client.call(
        "list_offsets", 7, replica_id=-1, topics=[{"name": topic, "partitions": asked}]
    )
    assert {(p.partition_index, p.error_code, p.offset) for p in reply.topics[0].partitions} == {
        (0, Error.INVALID_REQUEST, -1),
        (1, Error.NONE, 0),
    }


def test_the_current_epoch_ends_at_the_log_end(client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"a", b"b"])
    for version in (2, 3, 4):
        assert epoch_end(client, topic, 0, version=version) == (Error.NONE, 0, 2)
    assert epoch_end(client, topic, 1) == epoch_end(client, topic, -1) == (Error.NONE, -1, -1)
    assert epoch_end(client, topic, 0, current=1) == (Error.UNKNOWN_LEADER_EPOCH, -1, -1)
    assert epoch_end(client, topic + "x", 0) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1, -1)


def test_an_earlier_epoch_ends_where_the_next_began(new_broker, topic):
    broker = new_broker()
    with broker.connect() as client:
        client.create_topic(topic)
        client.produce(topic, [b"a", b"b"])
    broker.restart(kill=True)
    with broker.connect() as client:
        client.wait_for_topic(topic)
        client.produce(topic, [b"c"])
        epoch = client.list_offset(topic).leader_epoch
        assert epoch > 0
        assert epoch_end(client, topic, epoch - 1) == (Error.NONE, 0, 2)
        assert epoch_end(client, topic, epoch) == (Error.NONE, epoch, 3)
        assert epoch_end(client, topic, 0, current=0)[0] == Error.FENCED_LEADER_EPOCH


def test_deleted_records_are_gone_for_every_kind_of_read(client, topic):
    client.create_topic(topic, config=KEEP)
    for timestamp in (10, 20, 30):
        client.produce(topic, timed(timestamp))
    assert delete_before(client, topic, 2) == (Error.NONE, 2)
    assert client.fetch(topic, 1).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.fetch(topic, 2).log_start_offset == 2
    assert listed(client, topic, EARLIEST) == (2, -1)
    assert listed(client, topic, 0) == (2, 30)
    assert delete_before(client, topic, 1) == (Error.NONE, 2)
    assert delete_before(client, topic, -1) == (Error.NONE, 3)
    assert values(client.fetch(topic, 3)) == []


def test_records_that_may_not_be_deleted_stay(client, topic, group):
    client.create_topic(topic)
    client.create_topic(topic + "c", config={"cleanup.policy": "compact"})
    client.wait_for_group_coordinator(group)
    client.produce(topic, [b"a"])
    assert delete_before(client, topic, 2) == (Error.OFFSET_OUT_OF_RANGE, -1)
    assert delete_before(client, topic, -2) == (Error.OFFSET_OUT_OF_RANGE, -1)
    assert delete_before(client, topic, 0, 1) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)
    assert delete_before(client, topic + "c", 0) == (Error.POLICY_VIOLATION, -1)
    assert delete_before(client, "__consumer_offsets", 0) == (Error.INVALID_TOPIC_EXCEPTION, -1)
    assert values(client.fetch(topic)) == [b"a"]


def test_deleted_records_do_not_come_back_after_a_crash(new_broker, topic):
    broker = new_broker()
    with broker.connect() as client:
        client.create_topic(topic)
        client.produce(topic, [b"a", b"b", b"c"])
        assert delete_before(client, topic, 2) == (Error.NONE, 2)
    broker.restart(kill=True)
    with broker.connect() as client:
        client.wait_for_topic(topic)
        assert listed(client, topic, EARLIEST) == (2, -1)


def test_log_dirs_show_the_sizes_that_were_asked_for(client, topic):
    client.create_topic(topic, 2)
    batch = build_batch([b"a"])
    client.produce(topic, batch, 1)

    def sizes(version, topics):
        (result,) = client.call("describe_log_dirs", version, topics=topics).results
        assert result.error_code == Error.NONE
        assert result.log_dir.startswith("/")
        assert version < 4 or 0 < result.usable_bytes <= result.total_bytes
        ours = [p for t in result.topics if t.name == topic for p in t.partitions]
        return {p.partition_index: p.partition_size for p in ours}

    for version in range(1, 6):
        assert sizes(version, None) == {0: 0, 1: len(batch)}
    assert sizes(4, [{"topic": topic, "partitions": [1, 7]}]) == {1: len(batch)}
    assert sizes(4, []) == {}
