"""Produce and InitProducerId on one broker."""

import random
import time

import pytest

from support.errors import Error
from support.fetching import by_partition, wanted
from support.records import CODECS, CONTROL, TRANSACTIONAL, Record, build_batch, parse_batches
from support.util import wait_until

MAX_SEQUENCE = 2**31 - 1


def stored(client, topic, partition=0):
    return [record.value for record in client.read_all(topic, partition)]


def send_produce(client, topic, batches, acks=-1):
    """batches is {partition: batch}."""
    data = [{"index": index, "records": batch} for index, batch in batches.items()]
    topics = [{"name": topic, "partition_data": data}]
    client.send("produce", 12, acks=acks, timeout_ms=30000, topic_data=topics)


def new_producer_id(client):
    def granted():
        reply = client.call("init_producer_id", 4, transactional_id=None)
        return reply.error_code == Error.NONE and reply

    reply = wait_until(granted, "a producer id")
    assert reply.producer_epoch == 0
    return reply.producer_id


def sequenced(producer_id, sequence, count=1, epoch=0):
    return build_batch(
        [b"%d" % (sequence + i) for i in range(count)],
        producer_id=producer_id,
        producer_epoch=epoch,
        base_sequence=sequence,
    )


def test_every_version_appends_at_the_next_offset(client, topic):
    topic_id = client.create_topic(topic)
    for number, version in enumerate(range(3, 14)):
        reply = client.produce(topic_id if version >= 13 else topic, [b"a", b"b"], version=version)
        assert (reply.error_code, reply.base_offset) == (Error.NONE, 2 * number)
        assert reply.log_append_time_ms == -1
        assert version < 5 or reply.log_start_offset == 0
    assert stored(client, topic) == [b"a", b"b"] * 11


def test_a_failed_write_reports_no_offset_and_no_leader(client, topic):
    client.create_topic(topic)
    for reply, error in [
        (client.produce(topic + "x", [b"a"]), Error.UNKNOWN_TOPIC_OR_PARTITION),
        (client.produce(topic, [b"a"], 1), Error.UNKNOWN_TOPIC_OR_PARTITION),
        (client.produce(topic, [b"a"], -1), Error.UNKNOWN_TOPIC_OR_PARTITION),
        (client.produce(b"\x55" * 16, [b"a"], version=13), Error.UNKNOWN_TOPIC_ID),
        (client.produce(topic, [b"a"], acks=2), Error.INVALID_REQUIRED_ACKS),
    ]:
        assert (reply.error_code, reply.base_offset, reply.log_start_offset) == (error, -1, -1)
        assert reply.current_leader == {"leader_id": -1, "leader_epoch": -1}
    assert stored(client, topic) == []


def test_acks_0_gets_no_reply_and_a_failure_closes_the_connection(any_broker, client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"quiet"], acks=0)
    assert client.produce(topic, [b"loud"]).base_offset == 1

    with any_broker.connect() as doomed:
        doomed.produce(topic + "x", [b"lost"], acks=0)
        doomed.wait_closed()


def test_acks_0_is_stored_though_the_client_leaves_at_once(broker, topic):
    with broker.connect() as client:
        client.create_topic(topic, config={"internal.segment.bytes": 100})
        with broker.connect() as hasty:
            for i in range(20):
                hasty.produce(topic, [b"%d" % i], acks=0)
        wait_until(lambda: client.list_offset(topic).offset == 20, "all the records")
        assert stored(client, topic) == [b"%d" % i for i in range(20)]


def test_pipelined_writes_keep_their_order_across_segment_rolls(client, topic):
    client.create_topic(topic, config={"internal.segment.bytes": 200})
    for i in range(60):
        send_produce(client, topic, {0: build_batch([b"%d" % i])})
    offsets = [client.receive().responses[0].partition_responses[0].base_offset for _ in range(60)]
    assert offsets == list(range(60))
    assert stored(client, topic) == [b"%d" % i for i in range(60)]


def test_one_bad_batch_does_not_spoil_the_other_partitions(client, topic):
    client.create_topic(topic, 3)
    good = build_batch([b"good"])
    send_produce(client, topic, {0: good, 1: build_batch([b"bad"], crc=1), 2: good})
    replies = {p.index: p.error_code for p in client.receive().responses[0].partition_responses}
    assert replies == {0: Error.NONE, 1: Error.CORRUPT_MESSAGE, 2: Error.NONE}
    assert [stored(client, topic, index) for index in range(3)] == [[b"good"], [], [b"good"]]


@pytest.mark.parametrize("codec", [*CODECS, "snappy-xerial"])
def test_a_batch_is_served_as_it_came_but_for_offset_and_epoch(client, topic, codec):
    client.create_topic(topic)
    client.produce(topic, [b"first"])
    batch = build_batch([b"x" * 50_000, b"y" * 50_000], codec, leader_epoch=7)
    assert client.produce(topic, batch).base_offset == 1
    (served,) = parse_batches(client.fetch(topic, 1).records)
    assert (served.base_offset, served.leader_epoch) == (1, 0)
    assert served.raw[16:] == batch[16:]


@pytest.mark.parametrize("codec", [*CODECS[1:], "uncompressed"])
def test_a_topic_can_force_its_compression(client, topic, codec):
    client.create_topic(topic, config={"compression.type": codec})
    sent = [Record(b"v%d" % i * 5000, b"k", headers=(("h", b"1"),)) for i in range(10)]
    client.produce(topic, build_batch(sent, "lz4" if codec == "gzip" else "gzip"))
    (served,) = parse_batches(client.fetch(topic).records)
    assert served.codec == codec.replace("uncompressed", "none")
    assert [(r.key, r.value, r.headers) for r in served.records] == [
        (r.key, r.value, r.headers) for r in sent
    ]


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_a_missing_max_timestamp_is_computed(client, topic, codec):
    client.create_topic(topic, config={"retention.ms": -1})
    records = [Record(b"a", timestamp=t) for t in (10, 30, 20)]
    client.produce(topic, build_batch(records, codec, max_timestamp=-1))
    assert parse_batches(client.fetch(topic).records)[0].max_timestamp == 30
    assert client.list_offset(topic, 25).offset == 1


def test_log_append_time_replaces_the_producers(client, topic):
    client.create_topic(topic, config={"message.timestamp.type": "LogAppendTime"})
    before = int(time.time() * 1000)
    reply = client.produce(topic, [Record(b"a", timestamp=5)])
    assert before <= reply.log_append_time_ms <= time.time() * 1000
    assert client.read_all(topic)[0].timestamp == reply.log_append_time_ms


REFUSED = {
    "bad crc": (lambda: build_batch([b"a"], crc=1), Error.CORRUPT_MESSAGE),
    "two batches": (lambda: build_batch([b"a"]) * 2, Error.INVALID_RECORD),
    "no batch": (bytes, Error.INVALID_RECORD),
    "old magic": (lambda: build_batch([b"a"], magic=1), Error.INVALID_RECORD),
    "wrong count": (lambda: build_batch([b"a", b"b"], count=3), Error.INVALID_RECORD),
    "control": (lambda: build_batch([Record(b"a", b"k")], flags=CONTROL), Error.INVALID_RECORD),
    "too large": (lambda: build_batch([bytes(10 << 20)]), Error.MESSAGE_TOO_LARGE),
    "far future": (
        lambda: build_batch([Record(b"a", timestamp=int(time.time() * 1000) + 7_200_000)]),
        Error.INVALID_TIMESTAMP,
    ),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_bad_batch_gets_kafkas_error_and_stores_nothing(client, topic, fault):
    client.create_topic(topic, config={"max.message.bytes": 51200})
    build, error = REFUSED[fault]
    reply = client.produce(topic, build())
    assert (reply.error_code, reply.base_offset) == (error, -1)
    assert client.produce(topic, [b"next"]).base_offset == 0


def test_linked_lz4_blocks_are_refused(client, topic):
    client.create_topic(topic)
    value = random.Random(1).randbytes(1000) * 300
    assert client.produce(topic, build_batch([value], "lz4-linked")).error_code != Error.NONE
    assert stored(client, topic) == []


def test_zstd_needs_version_7(client, topic):
    client.create_topic(topic)
    batch = build_batch([b"a"], "zstd")
    assert client.produce(topic, batch, version=6).error_code == Error.UNSUPPORTED_COMPRESSION_TYPE
    assert client.produce(topic, batch, version=7).base_offset == 0


def test_a_compacted_topic_names_the_record_without_a_key(client, topic):
    client.create_topic(topic, config={"cleanup.policy": "compact"})
    reply = client.produce(topic, [Record(b"a", b"key"), Record(b"b")])
    assert reply.error_code == Error.INVALID_RECORD
    assert [error.batch_index for error in reply.record_errors] == [1]
    assert stored(client, topic) == []


def test_clients_cannot_write_to_the_offsets_topic(client, group):
    client.wait_for_group_coordinator(group)
    reply = client.produce("__consumer_offsets", [Record(b"a", b"k")])
    assert reply.error_code == Error.INVALID_TOPIC_EXCEPTION


def test_a_transactional_batch_needs_a_transactional_id(client, topic):
    client.create_topic(topic)
    batch = build_batch(
        [b"a"], flags=TRANSACTIONAL, producer_id=5, producer_epoch=0, base_sequence=0
    )
    assert client.produce(topic, batch).error_code == Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    assert stored(client, topic) == []


def test_producer_ids_are_never_repeated(new_broker):
    broker = new_broker()
    with broker.connect() as client:
        ids = [new_producer_id(client) for _ in range(1100)]
    broker.restart(kill=True)
    with broker.connect() as client:
        ids.append(new_producer_id(client))
    assert len(set(ids)) == len(ids)


def test_half_a_producer_identity_is_refused(client):
    reply = client.call("init_producer_id", 4, transactional_id=None, producer_id=3)
    assert (reply.error_code, reply.producer_id) == (Error.INVALID_REQUEST, -1)


def test_each_of_the_last_five_batches_may_be_repeated(client, topic):
    client.create_topic(topic)
    producer = new_producer_id(client)
    batches = [sequenced(producer, 2 * i, 2) for i in range(6)]
    assert [client.produce(topic, batch).base_offset for batch in batches] == [0, 2, 4, 6, 8, 10]
    assert [client.produce(topic, batch).base_offset for batch in batches[1:]] == [2, 4, 6, 8, 10]
    assert client.produce(topic, batches[0]).error_code == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert client.list_offset(topic).offset == 12


def test_sequences_start_anywhere_wrap_and_may_not_skip(client, topic):
    client.create_topic(topic)
    client.produce(topic, [b"the log is not empty"])
    producer = new_producer_id(client)
    assert client.produce(topic, sequenced(producer, MAX_SEQUENCE - 1, 3)).base_offset == 1
    gap = client.produce(topic, sequenced(producer, 2))
    assert (gap.error_code, gap.log_start_offset) == (Error.OUT_OF_ORDER_SEQUENCE_NUMBER, 0)
    assert client.produce(topic, sequenced(producer, 1)).base_offset == 4


def test_a_new_epoch_starts_at_zero_and_fences_the_old(client, topic):
    client.create_topic(topic)
    producer = new_producer_id(client)
    for sequence, epoch, error in [
        (0, 0, Error.NONE),
        (1, 1, Error.OUT_OF_ORDER_SEQUENCE_NUMBER),
        (0, 1, Error.NONE),
        (1, 0, Error.INVALID_PRODUCER_EPOCH),
    ]:
        assert client.produce(topic, sequenced(producer, sequence, epoch=epoch)).error_code == error


@pytest.mark.parametrize("kill", [False, True])
def test_a_retry_after_a_restart_is_not_written_twice(new_broker, topic, kill):
    broker = new_broker()
    with broker.connect() as client:
        client.create_topic(topic)
        producer = new_producer_id(client)
        client.produce(topic, sequenced(producer, 0))
        client.produce(topic, sequenced(producer, 1))
    broker.restart(kill=kill)
    with broker.connect() as client:
        client.wait_for_topic(topic)
        assert client.list_offset(topic).offset == 2
        assert client.produce(topic, sequenced(producer, 1)).base_offset == 1
        assert stored(client, topic) == [b"0", b"1"]


def test_describe_producers_shows_the_last_write(client, topic):
    client.create_topic(topic)
    producer = new_producer_id(client)
    client.produce(topic, sequenced(producer, 0, 3))
    asked = [
        {"name": topic, "partition_indexes": [0, 1]},
        {"name": "a b", "partition_indexes": [0]},
    ]
    known, invalid = client.call("describe_producers", 0, topics=asked).topics
    (active,) = known.partitions[0].active_producers
    assert active == {
        "producer_id": producer,
        "producer_epoch": 0,
        "last_sequence": 2,
        "last_timestamp": client.read_all(topic)[-1].timestamp,
        "coordinator_epoch": -1,
        "current_txn_start_offset": -1,
    }
    assert known.partitions[1].error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert invalid.partitions[0].error_code == Error.INVALID_TOPIC_EXCEPTION


@pytest.mark.parametrize("acks", [1, -1])
def test_writes_that_wait_for_a_sync_are_all_acknowledged_in_order(client, topic, acks):
    client.create_topic(topic, config={"flush.messages": 1})
    for i in range(20):
        send_produce(client, topic, {0: build_batch([b"%d" % i])}, acks)
    offsets = [client.receive().responses[0].partition_responses[0].base_offset for _ in range(20)]
    assert offsets == list(range(20))
    assert client.list_offset(topic).offset == 20


@pytest.mark.parametrize("acks", [1, -1])
def test_with_flush_messages_1_no_write_is_acknowledged_without_a_sync(broker, topic, acks):
    def syncs():
        return broker.metrics().value("klamm_log_sync_seconds_count")

    with broker.connect() as client:
        client.create_topic(topic, config={"flush.messages": 1})
        before = syncs()
        for _ in range(30):
            assert client.produce(topic, [b"a"], acks=acks).error_code == Error.NONE
        assert syncs() >= before + 30


def test_a_topic_serves_the_moment_that_it_is_created(broker, topic):
    count = 300
    with broker.connect() as client:
        topics = [{"name": topic, "num_partitions": count, "replication_factor": 1}]
        client.send("create_topics", 7, topics=topics)
        send_produce(client, topic, {count - 1: build_batch([b"early"])})
        client.send("fetch", 12, topics=wanted(topic, dict.fromkeys(range(count), 0)))
        assert client.receive().topics[0].error_code == Error.NONE
        assert client.receive().responses[0].partition_responses[0].base_offset == 0
        fetched = by_partition(client.receive()).values()
        assert [(p.error_code, p.high_watermark) for p in fetched] == [(0, 0)] * 299 + [(0, 1)]


def test_a_topic_created_again_starts_empty(broker, topic):
    with broker.connect() as client:
        for round_number in range(5):
            old_id = client.create_topic(topic)
            assert client.produce(topic, [b"%d" % round_number]).base_offset == 0
            client.delete_topic(topic)
            assert client.produce(old_id, [b"x"], version=13).error_code == Error.UNKNOWN_TOPIC_ID
    wait_until(lambda: not list(broker.data_dir.glob(f"{topic}-*")), "the directories to go")


def test_bytes_and_sizes_are_counted_by_topic(broker, topic):
    batch = build_batch([b"a", b"b", b"c"])
    with broker.connect() as client:
        client.create_topic(topic, 2)
        client.produce(topic, batch, 0)
        client.produce(topic, batch, 1)
        client.fetch(topic)
    metrics = broker.metrics()
    assert metrics.value("klamm_topic_bytes_in_total", topic=topic) == 2 * len(batch)
    assert metrics.value("klamm_topic_records_in_total", topic=topic) == 6
    assert metrics.value("klamm_topic_bytes_out_total", topic=topic) == len(batch)
    assert metrics.value("klamm_topic_log_size_bytes", topic=topic) == 2 * len(batch)


def test_a_deleted_topic_leaves_the_metrics_and_starts_again_from_zero(broker, topic):
    with broker.connect() as client, broker.connect() as idle:
        client.create_topic(topic)
        client.produce(topic, [b"a", b"b", b"c"])
        # A fetch session keeps its partitions for as long as its client says nothing.
        wanted = [{"topic": topic, "partitions": [{"partition": 0, "partition_max_bytes": 1000}]}]
        assert idle.call("fetch", 12, replica_id=-1, session_epoch=0, topics=wanted).session_id
        client.delete_topic(topic)
        wait_until(lambda: f'topic="{topic}"' not in broker.http("/metrics")[1], "no series")

        client.create_topic(topic)
        client.produce(topic, [b"d"])
        assert broker.metrics().value("klamm_topic_records_in_total", topic=topic) == 1


def test_one_request_cannot_have_the_broker_expand_without_end(broker, topic):
    client = broker.connect()
    client.create_topic(topic, 4)
    dense = build_batch([bytes(1 << 20)] * 140, "zstd")
    plain = build_batch([b"plain"])
    send_produce(client, topic, {0: dense, 1: dense, 2: dense, 3: plain})
    replies = client.receive().responses[0].partition_responses
    assert [reply.error_code for reply in replies] == [0, 0, Error.REQUEST_TIMED_OUT, 0]
    assert "send it again" in replies[2].error_message
    assert client.list_offset(topic, 2).offset == 0

    send_produce(client, topic, {2: dense})
    assert client.receive().responses[0].partition_responses[0].error_code == Error.NONE
