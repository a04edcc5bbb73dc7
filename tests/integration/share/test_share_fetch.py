"""ShareFetch and ShareAcknowledge on a partition leader: sessions, locks and acknowledgements."""

import time

import pytest
from confluent_kafka import Producer

from support.errors import Error
from support.records import Record
from support.share_fetching import (
    FINAL_EPOCH,
    ONE_NODE,
    RECORD_LIMIT,
    Ack,
    Queue,
    ShareSession,
    acquired_values,
    batch,
    deliveries,
)
from support.storage import delete_records
from support.util import unique, wait_until

BROKER_CONFIG = ONE_NODE | {"log.cleaner.backoff.ms": 100, "num.network.threads": 3}
LONG_WAIT_MS = 600_000


def each(offsets, count=1):
    return dict.fromkeys(offsets, count)


@pytest.fixture
def queue(any_broker):
    return Queue(any_broker)


@pytest.mark.parametrize("version", [1, 2])
def test_members_share_the_records_of_one_partition(queue, version):
    ann, bob = queue.member(version=version), queue.member(version=version)
    queue.produce([b"a", b"b", b"c"])
    queue.produce([b"d", b"e"])
    first = ann.poll(max_records=2)
    assert (deliveries(first), acquired_values(first)) == (each(range(3)), [b"a", b"b", b"c"])
    assert b"d" not in first.records[61:]
    second = bob.poll()
    assert (deliveries(second), acquired_values(second)) == (each([3, 4]), [b"d", b"e"])

    bob.settle(3, 4, Ack.ACCEPT)
    summary = queue.state().summary()
    assert (summary.start_offset, summary.delivery_complete_count) == (0, 2)
    assert ann.fetch(batch(0, 2, Ack.ACCEPT)).acknowledge_error_code == Error.NONE
    assert deliveries(bob.fetch()) == {}


def test_only_released_records_come_back(queue):
    ann, bob = queue.member(), queue.member()
    queue.produce(4)
    ann.poll()
    ann.settle(0, 3, Ack.ACCEPT, Ack.RELEASE, Ack.REJECT, Ack.GAP)
    assert deliveries(bob.poll()) == {1: 2}


def test_the_record_limit_mode_splits_a_batch(queue):
    ann, bob = queue.member(), queue.member()
    queue.produce(10)
    assert deliveries(ann.poll(max_records=4, **RECORD_LIMIT)) == each(range(4))
    assert deliveries(bob.poll(max_records=4, **RECORD_LIMIT)) == each(range(4, 8))


def test_max_bytes_limits_a_response_but_not_its_first_batch(queue):
    for _ in range(4):
        queue.produce([bytes(1000)])
    member = queue.member()
    assert deliveries(member.poll(max_bytes=10)) == {0: 1}
    assert deliveries(member.poll(max_bytes=2500)) == each([1, 2])


def test_a_waiting_fetch_gets_new_and_released_records(broker):
    queue = Queue(broker)
    ann, bob = queue.member(), queue.member()
    ann.send_fetch(max_wait_ms=LONG_WAIT_MS)
    assert not ann.client.is_readable(within=0.2)
    queue.produce(2)
    assert deliveries(ann.result_of(ann.receive())) == each([0, 1])
    bob.send_fetch(max_wait_ms=LONG_WAIT_MS)
    assert not bob.client.is_readable(within=0.2)
    ann.settle(1, 1, Ack.RELEASE)
    assert deliveries(bob.result_of(bob.receive())) == {1: 2}


def test_a_fetch_waits_for_min_bytes_without_holding_records(queue):
    ann, bob = queue.member(), queue.member()
    queue.produce(1)
    ann.send_fetch(max_wait_ms=LONG_WAIT_MS, min_bytes=1000)
    assert not ann.client.is_readable(within=0.3)
    assert deliveries(bob.poll()) == {0: 1}
    queue.produce([bytes(1000)])
    assert deliveries(ann.result_of(ann.receive())) == {1: 1}


def test_every_partition_of_a_session_gets_its_turn(any_broker):
    queue = Queue(any_broker, partitions=3)
    for index in (0, 1, 2) * 6:
        queue.produce(1, index)
    member, served = queue.member((0, 1, 2)), []
    while len(served) < 6:
        reply = member.call_fetch(max_records=1, max_wait_ms=500)
        results = [result for topic in reply.responses for result in topic.partitions]
        served += [result.partition_index for result in results if result.acquired_records]
    assert set(served) == {0, 1, 2}


def test_a_forgotten_partition_is_no_longer_fetched(queue):
    member = queue.member()
    queue.produce(1)
    member.poll()
    forgotten = [{"topic_id": queue.topic_id, "partitions": [0]}]
    assert member.call_fetch(forgotten_topics_data=forgotten).error_code == Error.NONE
    queue.produce(1)
    assert member.call_fetch(max_wait_ms=100).responses == []
    member.settle(0, 0, Ack.ACCEPT)


def test_a_lock_expires_unless_it_is_renewed(any_broker):
    queue = Queue(any_broker, {"share.record.lock.duration.ms": 3000})
    ann, bob = queue.member(), queue.member()
    queue.produce(2)
    ann.poll()

    def taken_over():
        ann.settle(1, 1, Ack.RENEW)
        reply = bob.call_fetch(max_wait_ms=100)
        assert reply.acquisition_lock_timeout_ms == 3000
        return deliveries(bob.result_of(reply))

    assert wait_until(taken_over, "the lock to expire") == {0: 2}
    assert ann.acknowledge(0, 0, Ack.ACCEPT) == Error.INVALID_RECORD_STATE
    ann.settle(1, 1, Ack.ACCEPT)


def test_renewal_can_be_turned_off(any_broker):
    queue = Queue(any_broker, {"share.renew.acknowledge.enable": False})
    member = queue.member()
    queue.produce(1)
    member.poll()
    assert member.acknowledge(0, 0, Ack.RENEW) == Error.INVALID_RECORD_STATE


@pytest.mark.parametrize("how", ["fetch", "acknowledge", "disconnect", "disconnect while waiting"])
def test_the_end_of_a_session_releases_its_records(queue, how):
    ann, bob = queue.member(), queue.member()
    queue.produce(3)
    ann.poll()
    bob.fetch()
    acks = {0: [batch(0, 0, Ack.ACCEPT)]}
    if how.startswith("disconnect"):
        ann.settle(0, 0, Ack.ACCEPT)
        if how.endswith("waiting"):
            ann.send_fetch(max_wait_ms=2000 if queue.node.is_kafka else LONG_WAIT_MS)
        ann.client.close()
    else:
        close = ann.call_fetch if how == "fetch" else ann.call_acknowledge
        assert close(acks, share_session_epoch=FINAL_EPOCH).error_code == Error.NONE
        wait_until(
            lambda: ann.call_acknowledge({}).error_code == Error.SHARE_SESSION_NOT_FOUND,
            "the session to end",
        )
    assert deliveries(bob.poll()) == each([1, 2], 2)


def test_a_record_that_keeps_failing_is_isolated_and_then_archived(queue):
    member = queue.member()
    queue.produce(8)
    for count, size in enumerate([8, 8, 8, 4, 1], start=1):
        assert deliveries(member.poll()) == each(range(size), count)
        member.settle(0, size - 1, Ack.RELEASE)
    assert deliveries(member.poll()) == {1: 5}


def test_the_records_in_flight_are_limited(any_broker):
    queue = Queue(any_broker, {"share.partition.max.record.locks": 100})
    ann, bob = queue.member(), queue.member()
    for _ in range(3):
        queue.produce(60)
    assert deliveries(ann.poll()) == each(range(120))
    ann.settle(1, 119, Ack.ACCEPT)
    assert deliveries(bob.fetch(max_wait_ms=100)) == {}
    ann.settle(0, 0, Ack.ACCEPT)
    assert deliveries(bob.poll()) == each(range(120, 180))


def test_faulty_acknowledgements_are_refused_and_change_nothing(queue):
    ann, bob = queue.member(), queue.member()
    queue.produce(3)
    queue.produce(3)
    ann.poll(max_records=1)
    bob.poll()
    for batches, error in [
        ([batch(0, 3, Ack.ACCEPT)], Error.INVALID_RECORD_STATE),
        ([batch(0, 0, Ack.ACCEPT), batch(4, 4, Ack.ACCEPT)], Error.INVALID_RECORD_STATE),
        ([batch(0, 2, Ack.ACCEPT), batch(6, 9, Ack.ACCEPT)], Error.INVALID_REQUEST),
        ([batch(2, 1, Ack.ACCEPT)], Error.INVALID_REQUEST),
        ([batch(2, 2, Ack.ACCEPT), batch(0, 1, Ack.ACCEPT)], Error.INVALID_REQUEST),
        ([batch(0, 2)], Error.INVALID_REQUEST),
        ([batch(0, 2, Ack.ACCEPT, Ack.ACCEPT)], Error.INVALID_REQUEST),
        ([batch(0, 2, 5)], Error.INVALID_REQUEST),
        ([batch(0, 2, Ack.RENEW)], Error.INVALID_REQUEST),
    ]:
        reply = ann.call_acknowledge({0: batches})
        assert reply.responses[0].partitions[0].error_code == error, batches
    ann.settle(0, 2, Ack.RELEASE)
    assert deliveries(bob.poll()) == each(range(3), 2)


def test_faulty_requests_are_refused(queue):
    member, acks = queue.member(), {0: [batch(0, 0, Ack.ACCEPT)]}
    assert member.call_fetch(share_session_epoch=1).error_code == Error.SHARE_SESSION_NOT_FOUND
    assert member.call_fetch(acks).error_code == Error.INVALID_REQUEST
    assert member.call_acknowledge(acks).error_code == Error.INVALID_SHARE_SESSION_EPOCH
    assert member.call_fetch(member_id="").error_code == Error.INVALID_REQUEST
    assert member.call_fetch(member_id="m" * 37).error_code == Error.INVALID_REQUEST
    assert member.call_fetch().error_code == Error.NONE
    assert member.call_fetch(is_renew_ack=True).error_code == Error.INVALID_REQUEST
    assert member.call_fetch(share_session_epoch=5).error_code == Error.INVALID_SHARE_SESSION_EPOCH
    assert member.call_fetch().error_code == Error.NONE


def test_unknown_partitions_get_errors(queue):
    unknown_topic = ShareSession(queue.node.connect(), queue.group, bytes(range(16)))
    assert unknown_topic.fetch().error_code == Error.UNKNOWN_TOPIC_ID
    assert queue.member((7,)).fetch().error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    stranger = ShareSession(queue.node.connect(), unique("group"), queue.topic_id)
    error = wait_until(lambda: stranger.fetch(max_wait_ms=500).error_code, "the state to be read")
    assert error == Error.UNKNOWN_SERVER_ERROR


@pytest.mark.parametrize(("reset", "first"), [(None, 2), ("earliest", 0), ("by_duration:PT1H", 1)])
def test_a_new_group_starts_where_its_config_says(any_broker, reset, first):
    queue = Queue(any_broker, reset and {"share.auto.offset.reset": reset}, start_offset=-1)
    queue.produce([Record(b"old", timestamp=int(time.time() * 1000) - 7_200_000)])
    queue.produce([b"recent"])
    member = queue.member()

    def delivered():
        offsets = deliveries(member.fetch(max_wait_ms=2000))
        queue.produce([b"new"])
        return offsets

    assert min(wait_until(delivered, "records")) == first


def test_records_below_the_log_start_are_skipped(broker):
    queue = Queue(broker)
    ann, bob = queue.member(), queue.member()
    queue.produce(2)
    queue.produce(4)
    ann.poll(max_records=1)
    delete_records(queue.client, queue.topic, 4)
    assert deliveries(bob.poll()) == each([4, 5])
    ann.settle(0, 1, Ack.RELEASE)
    assert deliveries(bob.fetch(max_wait_ms=100)) == {}


def test_a_compacted_topic_is_consumed_to_its_end(broker):
    config = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    queue = Queue(broker, {"share.partition.max.record.locks": 100}, topic_config=config)
    queue.produce([Record(b"kept", b"first")])
    for _ in range(5):
        queue.produce([Record(b"replaced", b"key")] * 100)
    queue.produce([Record(b"latest", b"key")])

    def is_compacted():
        queue.produce([Record(b"filler", unique().encode())])
        return b"replaced" not in [record.value for record in queue.client.read_all(queue.topic)]

    wait_until(is_compacted, "compaction")
    member, values = queue.member(), []
    while queue.start_offset() < queue.client.list_offset(queue.topic).offset:
        result = member.poll()
        values += acquired_values(result)
        for acquired in result.acquired_records:
            member.settle(acquired.first_offset, acquired.last_offset, Ack.ACCEPT)
    assert values == [record.value for record in queue.client.read_all(queue.topic)]


def test_read_committed_leaves_out_aborted_and_open_transactions(any_broker):
    queue = Queue(any_broker, {"share.isolation.level": "read_committed"})
    producer = Producer({"bootstrap.servers": any_broker.bootstrap, "transactional.id": unique()})
    producer.init_transactions()

    def write(value):
        producer.begin_transaction()
        producer.produce(queue.topic, value)
        producer.flush()

    write(b"aborted")
    producer.abort_transaction()
    write(b"committed")
    member = queue.member()
    assert b"committed" not in acquired_values(member.fetch(max_wait_ms=500))
    producer.commit_transaction()
    values = []
    while b"committed" not in values:
        values += acquired_values(member.poll())
    assert b"aborted" not in values


def test_markers_alone_move_the_start_offset(broker):
    queue = Queue(broker)
    producer = Producer({"bootstrap.servers": broker.bootstrap, "transactional.id": unique()})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(queue.topic, b"value")
    producer.flush()
    member = queue.member()
    assert deliveries(member.poll()) == {0: 1}
    member.send_fetch({0: [batch(0, 0, Ack.ACCEPT)]}, max_wait_ms=LONG_WAIT_MS)
    producer.commit_transaction()
    queue.wait_for_start_offset(2)
    assert not member.client.is_readable()


def test_an_offset_reset_fences_the_old_state(queue):
    member = queue.member()
    queue.produce(5)
    member.poll()
    assert queue.state().initialize(state_epoch=2, start_offset=3).error_code == Error.NONE
    assert member.acknowledge(0, 4, Ack.ACCEPT) == Error.NOT_LEADER_OR_FOLLOWER
    assert deliveries(member.poll()) == each([3, 4])


def test_deleting_the_topic_ends_a_waiting_fetch(broker):
    queue = Queue(broker)
    member = queue.member()
    member.fetch()
    member.send_fetch(max_wait_ms=LONG_WAIT_MS)
    queue.client.delete_topic(queue.topic)
    error = member.result_of(member.receive()).error_code
    assert error in (Error.UNKNOWN_TOPIC_ID, Error.NOT_LEADER_OR_FOLLOWER)


@pytest.mark.parametrize("mode", [{}, RECORD_LIMIT], ids=["whole batches", "record limit"])
def test_a_backlog_is_delivered_once_with_the_right_values(broker, mode):
    """Fetches in quick succession share one scan of the log, and a release goes back into it."""
    queue = Queue(broker)
    values = [b"%d" % n * (1 + n % 50) for n in range(700)]
    for start in range(0, 700, 7):
        queue.produce(values[start : start + 7])
    member, accepted, fetch_count = queue.member(), {}, 0
    while len(accepted) < len(values):
        result = member.poll(max_records=10, **mode)
        counts = deliveries(result)
        assert len(counts) <= (10 if mode else 16)
        assert acquired_values(result) == [values[offset] for offset in counts]
        assert not accepted.keys() & counts.keys()
        fetch_count += 1
        releases = fetch_count % 5 == 0 and set(counts.values()) == {1}
        member.settle(min(counts), max(counts), Ack.RELEASE if releases else Ack.ACCEPT)
        accepted |= {} if releases else counts
    queue.wait_for_start_offset(len(values))
