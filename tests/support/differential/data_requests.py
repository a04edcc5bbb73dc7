"""Requests that write and read records."""

from support.differential.model import maker
from support.records import CODECS, CONTROL, Record, build_batch

DAY_MS = 86_400_000


def topics_of(world, name_field, list_field, make):
    """Topics with distinct partitions. make takes a topic's name and a partition's index."""

    def topic():
        named = world.topic(name_field)
        return named | {list_field: [make(named[name_field], i) for i in world.partitions()]}

    return world.distinct(topic, lambda made: made[name_field])


def record(world):
    # Sizes stay far from any max.message.bytes, since brokers compress to different sizes.
    large = world.random.randbytes(5000)
    return Record(
        value=world.mostly(b"value" * world.random.randint(0, 5), None, large),
        key=world.mostly(world.one_of(b"a", b"b"), None, b""),
        timestamp=world.timestamp(),
        headers=world.mostly((), (("h", b"v"), ("", None))),
    )


def producer_fields(world, topic, partition):
    producer_id, epoch = world.one_of(7, 8), world.mostly(1, 0, 2)
    expected = world.sequences.get((topic, partition, producer_id, epoch), 0)
    return {
        "producer_id": producer_id,
        "producer_epoch": epoch,
        "base_sequence": world.one_of(expected, expected, expected, 0, max(expected - 1, 0), 50),
    }


def bad_batch(world, records):
    good = build_batch(records)
    late, early = (Record(b"v", b"k", world.now_ms + days * DAY_MS) for days in (2, -2))
    return world.one_of(
        b"",
        good[:-1],
        good[:30],
        good + good,
        build_batch([], base_timestamp=world.now_ms, max_timestamp=world.now_ms),
        build_batch([*records, late]),
        build_batch([late, Record(b"no key", None, world.now_ms), late]),
        build_batch([*records, early], "gzip"),
        build_batch(records, crc=1),
        build_batch(records, magic=3),
        build_batch(records, length=5),
        build_batch(records, base_offset=5),
        build_batch(records, count=len(records) + 1),
        build_batch(records, last_offset_delta=9),
        build_batch(records, leader_epoch=9),
        build_batch(records, "lz4", max_timestamp=-1),
        build_batch(records, flags=CONTROL),
        build_batch(records, producer_id=7, producer_epoch=1),
    )


@maker(12)
def produce(world, _):
    def records():
        return [record(world) for _ in range(world.random.randint(1, 4))]

    def partition(topic, index):
        fields = producer_fields(world, topic, index) if world.chance(0.4) else {}
        return {"index": index, "records": build_batch(records(), world.one_of(*CODECS), **fields)}

    request = {"acks": world.one_of(1, -1), "timeout_ms": 60000}
    if not (world.chance(0.25) and (target := world.existing_partition())):
        return request | {"topic_data": topics_of(world, "name", "partition_data", partition)}
    if world.chance(0.1):
        request["acks"], batch = world.one_of(2, -2), build_batch(records())
    else:
        batch = bad_batch(world, records())
    name, index = target
    data = {"partition_data": [{"index": index, "records": batch}]}
    return request | {"topic_data": [{"name": name, "topic_id": world.topic_id(name), **data}]}


def session_fields(world, version):
    session = world.session
    if session and (session.version >= 13) == (version >= 13) and world.chance(0.6):
        return {
            "session_id": world.mostly(session.session_id, 12345),
            "session_epoch": world.mostly(session.next_epoch, -1, 0, 99),
            "forgotten_topics_data": [
                world.topic("topic") | {"partitions": world.partitions()}
                for _ in range(world.chance(0.3))
            ],
        }
    return {"session_epoch": world.one_of(-1, 0)}


@maker(10)
def fetch(world, version):
    session = session_fields(world, version)
    # Which partition of a session gets the bytes under a tight limit is the broker's choice.
    limits = (1, 0) if session["session_epoch"] == -1 else (1 << 22,)

    def partition(topic, index):
        return {
            "partition": index,
            "current_leader_epoch": world.leader_epoch(),
            "fetch_offset": world.offset(topic, index),
            "last_fetched_epoch": world.mostly(-1, 0, 0, 3),
            "partition_max_bytes": world.mostly(1 << 20, *limits),
        }

    return session | {
        "max_bytes": world.mostly(1 << 24, *limits),
        "isolation_level": world.one_of(0, 1),
        "topics": topics_of(world, "topic", "partitions", partition),
    }


@maker(5)
def list_offsets(world, version):
    def partition(topic, index, *odd_times):
        usual = (-1, -2, 0, world.timestamp(), world.timestamp(), -3 if version >= 7 else -1)
        # For the largest timestamp, Kafka may name a deleted record.
        times = [time for time in usual + odd_times if time != -3 or topic not in world.trimmed]
        return {
            "partition_index": index,
            "current_leader_epoch": world.leader_epoch(),
            "timestamp": world.one_of(*times),
        }

    topics = _by_name(topics_of(world, "name", "partitions", partition))
    if world.chance(0.3) and (target := world.existing_partition()):
        queries = [partition(*target, -3, -4, -5, -6, -99) for _ in range(world.mostly(1, 2))]
        topics = [{"name": target[0], "partitions": queries}]
    return {
        "replica_id": world.mostly(-1, -2),
        "isolation_level": world.one_of(0, 1),
        "topics": topics,
        "timeout_ms": 60000,
    }


def _by_name(topics):
    return [{key: value for key, value in t.items() if key != "topic_id"} for t in topics]


@maker(1.5)
def offset_for_leader_epoch(world, _):
    def partition(_, index):
        return {
            "partition": index,
            "current_leader_epoch": world.leader_epoch(),
            "leader_epoch": world.one_of(0, 0, 1, -1),
        }

    topics = _by_name(topics_of(world, "topic", "partitions", partition))
    return {"replica_id": -1, "topics": topics}


@maker(1.5)
def delete_records(world, _):
    def partition(topic, index):
        world.trimmed.add(topic)
        return {"partition_index": index, "offset": world.offset(topic, index)}

    topics = _by_name(topics_of(world, "name", "partitions", partition))
    return {"topics": topics, "timeout_ms": 60000}


@maker(0.7)
def describe_producers(world, _):
    return {"topics": _by_name(topics_of(world, "name", "partition_indexes", lambda _, i: i))}


@maker(0.4)
def init_producer_id(world, _):
    return {
        "transactional_id": world.mostly(None, ""),
        "producer_id": world.mostly(-1, 5),
        "producer_epoch": world.mostly(-1, 0),
    }
