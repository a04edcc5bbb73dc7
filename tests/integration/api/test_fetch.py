"""Fetch without a session, on one broker."""

import os
import time

import pytest

from support.errors import Error
from support.fetching import by_partition, park, unpark, values, wanted
from support.records import build_batch, parse_batches
from support.util import wait_until


def test_every_version_reads_the_same(client, topic):
    topic_id = client.create_topic(topic)
    client.produce(topic, [b"a", b"b"])
    for version in range(4, 19):
        fetched = client.fetch(topic_id if version >= 13 else topic, version=version)
        assert values(fetched) == [b"a", b"b"]
        assert (fetched.high_watermark, fetched.last_stable_offset) == (2, 2)
        assert version < 5 or fetched.log_start_offset == 0
        assert fetched.preferred_read_replica == -1


def test_a_fetch_inside_a_batch_gets_the_whole_batch(client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"0", b"1"])
    client.produce(topic, [b"2", b"3"])
    assert values(client.fetch(topic, 1)) == [b"0", b"1", b"2", b"3"]
    assert values(client.fetch(topic, 3)) == [b"2", b"3"]


def test_only_offsets_outside_the_log_are_out_of_range(client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"a"])
    assert values(client.fetch(topic, 1)) == []
    for offset in (-1, 2):
        fetched = client.fetch(topic, offset, max_wait_ms=600_000, min_bytes=1)
        assert (fetched.error_code, fetched.high_watermark) == (Error.OFFSET_OUT_OF_RANGE, -1)


def test_unknown_partitions_are_answered_at_once(client, topic):
    client.create_topic(topic)
    waiting = {"max_wait_ms": 600_000, "min_bytes": 1}
    unknown = Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.fetch(topic + "x", **waiting).error_code == unknown
    assert client.fetch(topic, partition=1, **waiting).error_code == unknown
    assert client.fetch(b"\x55" * 16, version=13, **waiting).error_code == Error.UNKNOWN_TOPIC_ID
    assert client.call("fetch", 12, waiting).responses == []


def test_only_the_first_batch_of_a_response_may_exceed_the_limits(client, topic):
    client.create_topic(topic, 3)
    for index in (1, 2):
        client.produce(topic, [b"x" * 1000], index)
        client.produce(topic, [b"y" * 1000], index)
    offsets = dict.fromkeys(range(3), 0)
    for limits, each in [({"max_bytes": 10}, 1 << 20), ({}, 10), ({"max_bytes": 0}, 0)]:
        topics = wanted(topic, offsets, partition_max_bytes=each)
        fetched = by_partition(client.call("fetch", 12, limits, topics=topics))
        assert [values(fetched[index]) for index in range(3)] == [[], [b"x" * 1000], []]
        assert fetched[2].high_watermark == 2


def test_the_response_limit_cuts_from_the_end_in_request_order(client, topic):
    client.create_topic(topic, 2)
    batches = [build_batch([b"%d" % i * 1000]) for i in range(3)]
    for index in range(2):
        for batch in batches:
            client.produce(topic, batch, index)
    limit = 4 * len(batches[0]) + 30
    reply = client.call("fetch", 12, max_bytes=limit, topics=wanted(topic, {1: 0, 0: 0}))
    assert [(p.partition_index, len(values(p))) for p in reply.responses[0].partitions] == [
        (1, 3),
        (0, 1),
    ]


def test_an_empty_fetch_waits_out_its_time(client, topic):
    client.create_topic(topic)
    started = time.monotonic()
    assert values(client.fetch(topic, max_wait_ms=300, min_bytes=1)) == []
    assert time.monotonic() - started >= 0.29


def test_a_write_wakes_every_waiting_consumer(any_broker, client, topic):
    client.create_topic(topic)
    consumers = [any_broker.connect() for _ in range(3)]
    for consumer in consumers:
        park(consumer, topic)
    client.produce(topic, [b"news"])
    assert [values(unpark(consumer)) for consumer in consumers] == [[b"news"]] * 3


def test_min_bytes_adds_up_over_writes_and_partitions(any_broker, client, topic):
    client.create_topic(topic, 2)
    batch = build_batch([bytes(1000)])
    with any_broker.connect() as consumer:
        topics = wanted(topic, {0: 0, 1: 0})
        consumer.send("fetch", 12, max_wait_ms=600_000, min_bytes=3 * len(batch), topics=topics)
        for index in (0, 1):
            client.produce(topic, batch, index)
            assert not consumer.is_readable(within=0.15)
        client.produce(topic, batch, 0)
        assert [len(values(p)) for p in by_partition(consumer.receive()).values()] == [2, 1]


def test_a_reader_behind_the_active_segment_does_not_wait_for_min_bytes(client, topic):
    client.create_topic(topic, config={"internal.segment.bytes": 100})
    for value in (b"a", b"b"):
        client.produce(topic, [value])
    assert values(client.fetch(topic, max_wait_ms=600_000, min_bytes=100_000)) == [b"a"]


def test_a_quick_request_waits_behind_a_parked_fetch(any_broker, client, topic):
    client.create_topic(topic)
    with any_broker.connect() as consumer:
        park(consumer, topic)
        consumer.send("api_versions", 0)
        assert not consumer.is_readable(within=0.15)
        client.produce(topic, [b"a"])
        assert values(unpark(consumer)) == [b"a"]
        assert consumer.receive().api_keys


def test_deleting_the_topic_answers_a_parked_fetch(any_broker, client, topic):
    client.create_topic(topic)
    with any_broker.connect() as consumer:
        park(consumer, topic)
        client.delete_topic(topic)
        gone = (Error.UNKNOWN_TOPIC_OR_PARTITION, Error.NOT_LEADER_OR_FOLLOWER)
        assert unpark(consumer).error_code in gone


def test_a_consumer_that_leaves_while_parked_is_forgotten(new_broker, topic):
    broker = new_broker()
    with broker.connect() as client:
        client.create_topic(topic)
        with broker.connect() as consumer:
            park(consumer, topic)
        wait_until(lambda: broker.metrics().total("klamm_connections_closed_total"), "the close")
        client.produce(topic, [b"a"])
        assert client.list_offset(topic).offset == 1
    assert broker.metrics().value("klamm_topic_bytes_out_total", topic=topic) == 0


def test_stopping_answers_a_parked_fetch(new_broker, topic):
    broker = new_broker()
    with broker.connect() as consumer:
        topic_id = consumer.create_topic(topic)
        park(consumer, topic_id, version=16)
        broker.stop()
        fetched = unpark(consumer)
    assert fetched.error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert fetched.current_leader.leader_id == -1


def test_only_read_committed_gets_a_list_of_aborted_transactions(client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"a"])
    assert client.fetch(topic, isolation_level=0).aborted_transactions is None
    committed = client.fetch(topic, isolation_level=1)
    assert (values(committed), committed.aborted_transactions) == ([b"a"], [])
    assert client.fetch(topic, partition=1).aborted_transactions == []


def test_any_negative_leader_epoch_skips_the_check(client, topic):
    client.create_topic(topic)
    reply = client.call("fetch", 12, topics=wanted(topic, {0: 0}, current_leader_epoch=-2))
    assert by_partition(reply)[0].error_code == Error.NONE


def test_the_leader_epoch_is_checked_unless_it_is_minus_one(new_broker, topic):
    broker = new_broker()
    with broker.connect() as client:
        topic_id = client.create_topic(topic)
    broker.restart()
    with broker.connect() as client:
        client.wait_for_topic(topic)
        epoch = client.describe_topic(topic).partitions[0].leader_epoch
        replies = [
            client.call("fetch", 16, topics=wanted(topic_id, {0: 0}, current_leader_epoch=given))
            for given in (-1, epoch, epoch + 1, epoch - 1)
        ]
    assert [by_partition(reply)[0].error_code for reply in replies] == [
        Error.NONE,
        Error.NONE,
        Error.UNKNOWN_LEADER_EPOCH,
        Error.FENCED_LEADER_EPOCH,
    ]
    assert by_partition(replies[3])[0].current_leader == {"leader_id": 1, "leader_epoch": epoch}
    assert [(n.node_id, n.port) for n in replies[3].node_endpoints] == [(1, broker.port)]


def test_a_fetcher_ahead_of_its_epoch_is_told_where_it_diverged(client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"a", b"b"])
    reply = client.call("fetch", 12, topics=wanted(topic, {0: 5}, last_fetched_epoch=0))
    fetched = by_partition(reply)[0]
    assert (values(fetched), fetched.diverging_epoch) == ([], {"epoch": 0, "end_offset": 2})


def test_a_broker_that_is_no_replica_cannot_fetch_as_one(client, topic):
    client.create_topic(topic)
    assert client.fetch(topic, replica_id=9).error_code == Error.NOT_LEADER_OR_FOLLOWER


def test_records_that_left_the_page_cache_are_served(new_broker, topic):
    broker = new_broker()
    sent = [os.urandom(100_000) for _ in range(12)]
    with broker.connect() as client:
        client.create_topic(topic, 2, config={"internal.segment.bytes": 350_000})
        for number, value in enumerate(sent):
            client.produce(topic, [value], number % 2)
        # Other files come and go while the rolled segments are synced.
        paths = broker.data_dir.glob(f"{topic}-*/*")
        for path in (path for path in paths if path.suffix in {".log", ".index", ".timeindex"}):
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        fetched = by_partition(client.call("fetch", 12, topics=wanted(topic, {0: 1, 1: 3})))
        assert (values(fetched[0]), values(fetched[1])) == (sent[2:6:2], sent[7::2])
        assert [record.value for record in client.read_all(topic, 1)] == sent[1::2]


def test_a_slow_reader_gets_its_reply_whole_after_the_topic_is_deleted(broker, topic):
    sent = [os.urandom(1_000_000) for _ in range(12)]
    with broker.connect() as client, broker.connect() as slow:
        client.create_topic(topic)
        for value in sent:
            client.produce(topic, [value])
        slow.send("fetch", 12, topics=wanted(topic, {0: 0}, partition_max_bytes=50 << 20))
        assert slow.is_readable(within=60)
        client.delete_topic(topic)
        wait_until(lambda: not list(broker.data_dir.glob(f"{topic}-*")), "the directory to go")
        assert [b.records[0].value for b in parse_batches(unpark(slow).records)] == sent


# For each request: the field with its topics, a topic's name and partitions, and one partition.
LISTS = {
    ("fetch", 12): ("topics", "topic", "partitions", {}),
    ("produce", 12): ("topic_data", "name", "partition_data", {"records": bytes(20)}),
    ("list_offsets", 7): ("topics", "name", "partitions", {}),
    ("offset_for_leader_epoch", 4): ("topics", "topic", "partitions", {}),
    ("delete_records", 2): ("topics", "name", "partitions", {}),
    ("describe_log_dirs", 4): ("topics", "topic", "partitions", 0),
    ("describe_producers", 0): ("topics", "name", "partition_indexes", 0),
}


@pytest.mark.parametrize(("api", "version"), LISTS)
def test_a_flood_of_partitions_closes_the_connection(broker, topic, api, version):
    topics, name, partitions, partition = LISTS[api, version]
    fields = {topics: [{name: topic, partitions: [partition] * 55_000}]}
    with broker.connect() as client:
        client.send(api, version, fields | ({"acks": 1} if api == "produce" else {}))
        client.wait_closed()
    broker.wait_for_log("lists 55000 partitions")
