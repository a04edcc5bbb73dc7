"""Committing, fetching and deleting offsets, request by request."""

import struct

import pytest

from support import codec
from support.errors import Error
from support.groups import ClassicMember, form_group, subscription
from support.processes import kafka_tool
from support.util import unique, wait_until

OFFSETS_TOPIC = "__consumer_offsets"


@pytest.fixture
def topic_id(client, group, topic):
    client.wait_for_group_coordinator(group)
    return client.create_topic(topic, 3)


def commit(client, version, group, topics, **fields):
    """topics maps a name or an id to its partitions. Returns the errors in the same shape."""
    key = "topic_id" if version >= 10 else "name"
    wanted = [{key: topic, "partitions": partitions} for topic, partitions in topics.items()]
    reply = client.call("offset_commit", version, fields, group_id=group, topics=wanted)
    return {t[key]: {p.partition_index: p.error_code for p in t.partitions} for t in reply.topics}


def at(partition, offset, **fields):
    return {"partition_index": partition, "committed_offset": offset, **fields}


def fetch(client, version, group, topics):
    """topics maps a name or an id to partition indexes, or is None for all."""
    key = "topic_id" if version >= 10 else "name"
    wanted = topics and [{key: t, "partition_indexes": p} for t, p in topics.items()]
    if version >= 8:
        groups = [{"group_id": group, "topics": wanted}]
        reply = client.call("offset_fetch", version, groups=groups).groups[0]
    else:
        reply = client.call("offset_fetch", version, group_id=group, topics=wanted)
    assert reply.error_code == Error.NONE
    return {t[key]: {p.partition_index: p for p in t.partitions} for t in reply.topics}


@pytest.mark.parametrize("version", range(2, 11))
def test_commit_at_every_version(client, group, topic, topic_id, version):
    known, unknown = (topic_id, b"\7" * 16) if version >= 10 else (topic, unique("absent"))
    partitions = [
        at(0, 10, committed_metadata="é" * 4096, committed_leader_epoch=3),
        at(1, 11, committed_metadata="x" * 4097),
        at(2, 12, committed_metadata=None),
        at(3, 13),
        at(-1, 14),
    ]
    missing = Error.UNKNOWN_TOPIC_OR_PARTITION
    assert commit(client, version, group, {known: partitions, unknown: [at(0, 1)]}) == {
        known: {0: 0, 1: Error.OFFSET_METADATA_TOO_LARGE, 2: 0, 3: missing, -1: missing},
        unknown: {0: Error.UNKNOWN_TOPIC_ID if version >= 10 else missing},
    }
    stored = fetch(client, 7, group, None)[topic]
    assert {index: (p.committed_offset, p.metadata) for index, p in stored.items()} == {
        0: (10, "é" * 4096),
        2: (12, ""),
    }
    assert stored[0].committed_leader_epoch == (3 if version >= 6 else -1)


@pytest.mark.parametrize("version", range(1, 11))
def test_fetch_at_every_version(client, group, topic, topic_id, version):
    known, unknown = (topic_id, b"\7" * 16) if version >= 10 else (topic, unique("absent"))
    assert fetch(client, version, group, {known: [0]})[known][0].committed_offset == -1
    commit(client, 8, group, {topic: [at(1, 5, committed_metadata="m", committed_leader_epoch=2)]})

    fetched = fetch(client, version, group, {known: [0, 1, 9], unknown: [0]})
    never = {"committed_offset": -1, "committed_leader_epoch": -1, "metadata": "", "error_code": 0}
    stored = never | {"committed_offset": 5, "metadata": "m", "partition_index": 1}
    stored["committed_leader_epoch"] = 2 if version >= 5 else -1
    assert fetched[known] == {
        0: never | {"partition_index": 0},
        1: stored,
        9: never | {"partition_index": 9},
    }
    assert fetched[unknown][0].committed_offset == -1
    assert fetched[unknown][0].error_code == (Error.UNKNOWN_TOPIC_ID if version >= 10 else 0)
    if version >= 2:
        assert fetch(client, version, group, None) == {known: {1: stored}}


@pytest.mark.parametrize(
    ("version", "error"), [(8, Error.ILLEGAL_GENERATION), (9, Error.GROUP_ID_NOT_FOUND)]
)
@pytest.mark.usefixtures("topic_id")
def test_a_member_of_an_unknown_group_cannot_commit(client, group, topic, version, error):
    identity = {"member_id": "m", "generation_id_or_member_epoch": 1}
    assert commit(client, version, group, {topic: [at(0, 1)]}, **identity) == {topic: {0: error}}


@pytest.mark.usefixtures("topic_id")
def test_the_empty_group_id_can_hold_offsets(client, topic):
    client.wait_for_group_coordinator("")
    assert client.commit_offset("", topic, 4) == Error.NONE
    assert client.committed_offset("", topic).committed_offset == 4


@pytest.mark.usefixtures("topic_id")
def test_offset_delete(any_broker, client, group, topic):
    other, absent = unique("other"), unique("absent")
    client.create_topic(other)

    def delete(group_id, *names):
        partitions = [{"partition_index": 0}]
        topics = [{"name": name, "partitions": partitions} for name in names]
        reply = client.call("offset_delete", 0, group_id=group_id, topics=topics)
        return reply.error_code or {t.name: t.partitions[0].error_code for t in reply.topics}

    assert delete("", topic) == Error.INVALID_GROUP_ID
    assert delete(group, topic) == Error.GROUP_ID_NOT_FOUND
    client.commit_offset(group, topic, 1)
    client.commit_offset(group, other, 2)
    consumer = ClassicMember(any_broker, group, metadata=subscription(topic))
    form_group(consumer)
    assert delete(group, topic, other, absent) == {
        topic: Error.GROUP_SUBSCRIBED_TO_TOPIC,
        other: Error.NONE,
        absent: Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert set(fetch(client, 7, group, None)) == {topic}

    consumer.leave()
    form_group(ClassicMember(any_broker, group, protocol_type="connect"))
    assert delete(group, topic) == Error.NON_EMPTY_GROUP


@pytest.mark.usefixtures("topic_id")
def test_offsets_go_with_their_topic(client, group, topic):
    client.commit_offset(group, topic, 7)
    client.delete_topic(topic)
    wait_until(lambda: fetch(client, 7, group, None) == {}, "the offsets to go")
    client.create_topic(topic)
    assert client.committed_offset(group, topic).committed_offset == -1


def test_offsets_expire_and_then_their_group(new_broker, group, topic):
    broker = new_broker({"offsets.retention.check.interval.ms": 50})
    client = broker.connect()
    client.create_topic(topic, 2)
    client.wait_for_group_coordinator(group)
    client.commit_offset(group, topic, 1)
    commit(client, 4, group, {topic: [at(1, 2)]}, retention_time_ms=100)
    wait_until(lambda: set(fetch(client, 7, group, None)[topic]) == {0}, "one offset to expire")
    commit(client, 4, group, {topic: [at(0, 2)]}, retention_time_ms=100)
    wait_until(lambda: not client.call("list_groups", 0).groups, "the group to go")
    assert broker.metrics().total("klamm_group_offsets_expired_total") == 2


def java_partition(key, count):
    units = key.encode("utf-16-be")
    value = 0
    for (unit,) in struct.iter_unpack(">H", units):
        value = (31 * value + unit) % 2**32
    return 0 if value == 2**31 else min(value, 2**32 - value) % count


# The hash of the last is the lowest integer.
@pytest.mark.parametrize("name", ["plain", "grüße", "组", "😀😀", "polygenelubricants"])
def test_an_offset_is_stored_where_and_as_kafka_stores_it(client, topic, topic_id, name):
    client.wait_for_group_coordinator(name)
    commit(client, 10, name, {topic_id: [at(2, 9, committed_metadata="m")]})
    count = len(client.describe_topic(OFFSETS_TOPIC).partitions)
    fields = {"group": name, "topic": topic, "partition": 2}
    key = b"\0\1" + codec.encode("offset_commit_key", 0, fields)
    records = client.read_all(OFFSETS_TOPIC, java_partition(name, count))
    [value] = [record.value for record in records if record.key == key]
    assert value[:2] == b"\0\4"
    stored = codec.decode("offset_commit_value", 4, value[2:])
    assert (stored.offset, stored.metadata, stored.topic_id) == (9, "m", topic_id)


def test_every_acknowledged_commit_survives_a_kill(new_broker, topic):
    broker = new_broker()
    client = broker.connect()
    client.create_topic(topic, 400)
    groups = [unique("g") for _ in range(8)]
    metadata = "m" * 4000  # Each commit then spans batches, and each load takes many reads.
    for offset, group in enumerate(groups):
        client.wait_for_group_coordinator(group)
        partitions = [at(p, offset + p, committed_metadata=metadata) for p in range(400)]
        assert set(commit(client, 8, group, {topic: partitions})[topic].values()) == {Error.NONE}
    client.call("delete_groups", 2, groups_names=[groups[0]])

    broker.restart(kill=True)
    client = broker.connect()
    for offset, group in enumerate(groups):
        client.wait_for_group_coordinator(group)
        stored = fetch(client, 7, group, None).get(topic, {})
        expected = {p: (offset + p, metadata) for p in range(400)} if offset else {}
        assert {p: (o.committed_offset, o.metadata) for p, o in stored.items()} == expected


def test_offsets_are_loaded_from_a_compacted_log(new_broker, group, topic):
    broker = new_broker(
        {
            "offsets.topic.num.partitions": 1,
            "offsets.topic.segment.bytes": 1 << 20,
            "log.cleaner.backoff.ms": 50,
        }
    )
    client = broker.connect()
    client.create_topic(topic, 101)
    member = ClassicMember(broker, group)
    form_group(member)
    identity = {"member_id": member.id, "generation_id_or_member_epoch": 1}
    member.commit(topic, 5, partition=100)
    for offset in range(12):
        partitions = [at(p, offset, committed_metadata="m" * 4000) for p in range(100)]
        commit(client, 8, group, {topic: partitions}, **identity)
    wait_until(lambda: len(client.read_all(OFFSETS_TOPIC)) < 700, "the cleaner")

    broker.restart(kill=True)
    member.connection = client = broker.connect()
    client.wait_for_group_coordinator(group)
    stored = fetch(client, 7, group, None)[topic]
    assert [stored[p].committed_offset for p in range(101)] == [11] * 100 + [5]
    assert member.heartbeat() == Error.NONE


def test_a_small_request_cannot_ask_for_a_huge_reply_or_write(broker, group, topic):
    client = broker.connect()
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    client.commit_offset(group, topic, 1, metadata="m" * 4096)
    topics = [{"name": topic, "partition_indexes": [0] * 20000}]
    reply = client.call("offset_fetch", 7, group_id=group, topics=topics)
    assert (reply.error_code, reply.topics) == (Error.INVALID_REQUEST, [])

    groups = client.call("offset_fetch", 8, groups=[{"group_id": group, "topics": None}] * 9).groups
    assert [g.error_code for g in groups] == [Error.NONE] * 4 + [Error.INVALID_REQUEST] * 5

    long_id = "g" * 30000
    client.wait_for_group_coordinator(long_id)
    errors = commit(client, 8, long_id, {topic: [at(0, 1)] * 1000})
    assert errors == {topic: {0: Error.INVALID_COMMIT_OFFSET_SIZE}}


def test_lag_is_reported(broker, topic):
    client = broker.connect()
    group = unique('quoted "group"\n')
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    client.produce(topic, [b"x"] * 10)
    client.commit_offset(group, topic, 3)
    labels = {"group": group, "topic": topic, "partition": 0}
    metrics = broker.metrics()
    assert metrics.value("klamm_group_lag", **labels) == 7
    assert metrics.value("klamm_group_committed_offset", **labels) == 3
    assert metrics.value("klamm_groups", type="classic", state="Empty") >= 1

    client.call("delete_groups", 2, groups_names=[group])
    assert broker.metrics().values("klamm_group_lag", group=group) == []


@pytest.mark.full
def test_kafkas_tools_read_our_groups_and_their_records(new_broker, group, topic):
    broker = new_broker({"offsets.topic.num.partitions": 1})
    client = broker.connect()
    client.create_topic(topic)
    client.produce(topic, [b"x"] * 10)
    member = ClassicMember(broker, group, metadata=subscription(topic))
    form_group(member)
    member.commit(topic, 3)
    member.leave()

    def consumer_groups(*arguments):
        command = ["--bootstrap-server", broker.bootstrap, "--group", group, *arguments]
        return kafka_tool("consumer-groups", *command).stdout

    [row] = [line.split() for line in consumer_groups("--describe").splitlines() if topic in line]
    assert row[:6] == [group, topic, "0", "3", "10", "7"]
    consumer_groups("--reset-offsets", "--to-latest", "--all-topics", "--execute")
    assert client.committed_offset(group, topic).committed_offset == 10

    [segment] = (broker.data_dir / f"{OFFSETS_TOPIC}-0").glob("*.log")
    dump = kafka_tool("dump-log", "--offsets-decoder", "--files", segment).stdout
    assert f'"memberId":"{member.id}"' in dump
    assert '"offset":3' in dump
