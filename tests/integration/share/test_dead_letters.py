"""Dead-letter topics (KIP-1191): where rejected records and those over the delivery limit go."""

import os

import pytest

from support.configs import Resource, alter, entries
from support.errors import Error
from support.records import Record, build_batch
from support.share_fetching import FINAL_EPOCH, ONE_NODE, Ack, Queue, configure_group, deliveries
from support.storage import delete_records, reconnect
from support.util import unique, wait_until

AUTO_CREATE = "errors.deadletterqueue.auto.create.topics.enable"
ENABLE = "errors.deadletterqueue.group.enable"
NAME = "errors.deadletterqueue.topic.name"
COPY = "errors.deadletterqueue.copy.record.enable"
FAILURES = "klamm_share_dead_letter_failures_total"
BROKER_CONFIG = ONE_NODE


def new_topic(node, partitions=1, config=None, prefix="dlq."):
    name = unique(prefix + "topic")
    node.connect().create_topic(name, partitions, config={ENABLE: True, **(config or {})})
    return name


def letters(queue, topic, count, partition=0):
    def read():
        records = queue.client.read_all(topic, partition)
        return len(records) >= count and records

    return wait_until(read, f"{count} dead letters")


def source_offsets(records):
    return [int(dict(record.headers)["__dlq.errors.offset"]) for record in records]


def reject_all(queue):
    member = queue.member()
    offsets = deliveries(member.poll())
    member.settle(min(offsets), max(offsets), Ack.REJECT)
    return member


def wait_for_failure(node):
    before = node.metrics().value(FAILURES)
    wait_until(lambda: node.metrics().value(FAILURES) > before, "a failed write")


@pytest.mark.parametrize("copies", [False, True])
def test_a_dead_letter_says_where_it_came_from_and_why(any_broker, copies):
    dead = new_topic(any_broker, partitions=2)
    settings = {NAME: dead, COPY: copies, "share.delivery.count.limit": 2}
    queue = Queue(any_broker, settings, partitions=4)
    queue.produce([Record(b"rejected", b"key"), b"released", b"accepted", b"gap"], 3)
    member = queue.member((3,))
    member.poll()
    member.settle(0, 3, Ack.REJECT, Ack.RELEASE, Ack.ACCEPT, Ack.GAP)
    letters(queue, dead, 1, partition=1)
    assert deliveries(member.poll()) == {1: 2}
    member.settle(1, 1, Ack.RELEASE)

    def headers(offset, count, message):
        values = {"topic": queue.topic, "partition": 3, "offset": offset, "group": queue.group}
        values |= {"delivery.count": count, "message": message}
        return tuple((f"__dlq.errors.{key}", str(value).encode()) for key, value in values.items())

    rejected, released = letters(queue, dead, 2, partition=1)
    assert rejected.headers == headers(0, 1, "Offset rejected by client.")
    assert released.headers == headers(1, 2, "Offset delivery count exceeded the threshold.")
    contents = [(letter.key, letter.value) for letter in (rejected, released)]
    assert contents == (
        [(b"key", b"rejected"), (None, b"released")] if copies else [(None,) * 2] * 2
    )


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_copy_keeps_the_original_headers(broker, codec):
    dead = new_topic(broker)
    queue = Queue(broker, {NAME: dead, COPY: True})
    own = tuple((f"header {n}", None if n % 2 else b"\xff\0") for n in range(70))
    queue.produce(build_batch([b"accepted", Record(None, b"key", headers=own)], codec))
    member = queue.member()
    member.poll()
    member.settle(0, 1, Ack.ACCEPT, Ack.REJECT)
    (letter,) = letters(queue, dead, 1)
    assert (letter.key, letter.value, letter.headers[:-6]) == (b"key", None, own)
    queue.wait_for_start_offset(2)


def test_many_letters_are_written_once_and_in_order_in_batches_that_fit(broker):
    dead = new_topic(broker, config={"max.message.bytes": 20_000})
    queue = Queue(broker, {NAME: dead, COPY: True})
    values = [b"%0500d" % n for n in range(1500)]
    for start in range(0, 1500, 100):
        queue.produce(values[start : start + 100])
    member = queue.member()
    assert len(deliveries(member.poll(max_records=1500))) == 1500
    member.settle(0, 1499, *[Ack.REJECT, Ack.REJECT, Ack.ACCEPT] * 500)
    queue.wait_for_start_offset(1500)
    written = letters(queue, dead, 1000)
    assert source_offsets(written) == [n for n in range(1500) if n % 3 < 2]
    assert [letter.value for letter in written] == [values[n] for n in source_offsets(written)]


def test_an_expired_lock_at_the_delivery_limit_makes_a_letter(broker):
    dead = new_topic(broker)
    limits = {"share.delivery.count.limit": 2, "share.record.lock.duration.ms": 1000}
    queue = Queue(broker, {NAME: dead} | limits)
    queue.produce(1)
    member = queue.member()
    assert [deliveries(member.poll()) for _ in range(2)] == [{0: 1}, {0: 2}]
    assert source_offsets(letters(queue, dead, 1)) == [0]


@pytest.mark.parametrize("fault", ["missing", "not enabled", "wrong prefix", "too small"])
def test_letters_are_kept_until_the_topic_takes_them(broker, fault):
    name, cause = {
        "missing": lambda: (unique("dlq.missing"), "the topic does not exist"),
        "not enabled": lambda: (new_topic(broker, config={ENABLE: False}), f"lacks {ENABLE}"),
        "wrong prefix": lambda: (new_topic(broker, prefix=""), "name.prefix"),
        "too small": lambda: (
            new_topic(broker, config={"max.message.bytes": 1000}),
            "MESSAGE_TOO_LARGE",
        ),
    }[fault]()
    queue = Queue(broker, {NAME: name, COPY: True})
    value = os.urandom(2000)
    queue.produce([value])
    reject_all(queue).client.close()
    broker.wait_for_log(f"{name}: .*{cause}")
    wait_for_failure(broker)
    assert queue.start_offset() == 0
    assert fault == "missing" or queue.client.read_all(name) == []

    dead = new_topic(broker)
    configure_group(queue.client, queue.group, {NAME: dead})
    assert [letter.value for letter in letters(queue, dead, 1)] == [value]
    queue.wait_for_start_offset(1)


def test_removing_the_topic_from_the_group_gives_the_letters_up(broker):
    queue = Queue(broker, {NAME: unique("dlq.missing")})
    queue.produce(3)
    reject_all(queue)
    wait_for_failure(broker)
    configure_group(queue.client, queue.group, {NAME: None})
    queue.wait_for_start_offset(3)


def test_a_letter_names_a_record_that_was_deleted_meanwhile(broker):
    dead = new_topic(broker)
    queue = Queue(broker, {NAME: dead, COPY: True})
    queue.produce([b"deleted", b"kept"])
    member = queue.member()
    member.poll()
    delete_records(queue.client, queue.topic, 1)
    member.settle(0, 1, Ack.REJECT)
    written = letters(queue, dead, 2)
    assert (source_offsets(written), [r.value for r in written]) == ([0, 1], [None, b"kept"])


def test_the_next_leader_writes_the_letters_that_a_crash_left_without_any_member(new_broker):
    node = new_broker(ONE_NODE)
    dead = unique("dlq.later")
    queue = Queue(node, {NAME: dead, COPY: True})
    queue.produce([b"rejected"])
    reject_all(queue)
    node.restart(kill=True)
    queue.client = reconnect(node, queue.topic)

    alter(queue.client, Resource.BROKER, "", {AUTO_CREATE: True})
    wait_until(lambda: queue.client.describe_topic(dead).error_code == Error.NONE, "the topic")
    queue.client.wait_for_topic(dead)
    assert [letter.value for letter in letters(queue, dead, 1)] == [b"rejected"]
    assert entries(queue.client, Resource.TOPIC, dead)[ENABLE].value == "true"
    queue.wait_for_start_offset(1)
    wait_until(lambda: node.metrics().value("klamm_share_partitions") == 0, "it to be unloaded")


def test_an_offset_reset_takes_effect_while_letters_are_pending(broker):
    queue = Queue(broker, {NAME: unique("dlq.missing")})
    queue.produce(2)
    assert reject_all(queue).call_fetch(share_session_epoch=FINAL_EPOCH).error_code == Error.NONE
    assert queue.state().initialize(2, 1).error_code == Error.NONE
    member = queue.member()
    assert wait_until(lambda: deliveries(member.fetch(max_wait_ms=500)), "records") == {1: 1}
