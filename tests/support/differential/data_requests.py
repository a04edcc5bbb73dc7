"""Requests that write and read records."""

from support.differential.model import request_generator
from support.records import CODECS, CONTROL, Record, build_batch

DAY_MS = 86_400_000


def topics_of(model, name_field, list_field, make):
    """Generates topics with distinct partitions. make(topic, index) builds each partition."""

    def topic():
        named = model.topic(name_field)
        return named | {list_field: [make(named[name_field], i) for i in model.partitions()]}

    return model.distinct(topic, lambda made: made[name_field])


def record(model):
    # Sizes stay far from any max.message.bytes, since brokers compress to different sizes.
    large = model.random.randbytes(5000)
    return Record(
        value=model.usually(b"value" * model.random.randint(0, 5), None, large),
        key=model.usually(model.one_of(b"a", b"b"), None, b""),
        timestamp=model.timestamp(),
        headers=model.usually((), (("h", b"v"), ("", None))),
    )


def producer_fields(model, topic, partition):
    producer_id, epoch = model.one_of(7, 8), model.usually(1, 0, 2)
    expected = model.sequences.get((topic, partition, producer_id, epoch), 0)
    return {
        "producer_id": producer_id,
        "producer_epoch": epoch,
        "base_sequence": model.one_of(expected, expected, expected, 0, max(expected - 1, 0), 50),
    }


def bad_batch(model, records):
    good = build_batch(records)
    late, early = (Record(b"v", b"k", model.now_ms + days * DAY_MS) for days in (2, -2))
    return model.one_of(
        b"",
        good[:-1],
        good[:30],
        good + good,
        build_batch([], base_timestamp=model.now_ms, max_timestamp=model.now_ms),
        build_batch([*records, late]),
        build_batch([late, Record(b"no key", None, model.now_ms), late]),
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


@request_generator(12)
def produce(model, _):
    def records():
        return [record(model) for _ in range(model.random.randint(1, 4))]

    def partition(topic, index):
        fields = producer_fields(model, topic, index) if model.chance(0.4) else {}
        return {"index": index, "records": build_batch(records(), model.one_of(*CODECS), **fields)}

    request = {"acks": model.one_of(1, -1), "timeout_ms": 60000}
    if not (model.chance(0.25) and (target := model.existing_partition())):
        return request | {"topic_data": topics_of(model, "name", "partition_data", partition)}
    if model.chance(0.1):
        request["acks"], batch = model.one_of(2, -2), build_batch(records())
    else:
        batch = bad_batch(model, records())
    name, index = target
    data = {"partition_data": [{"index": index, "records": batch}]}
    return request | {"topic_data": [{"name": name, "topic_id": model.topic_id(name), **data}]}


def session_fields(model, version):
    session = model.session
    if session and (session.version >= 13) == (version >= 13) and model.chance(0.6):
        return {
            "session_id": model.usually(session.session_id, 12345),
            "session_epoch": model.usually(session.next_epoch, -1, 0, 99),
            "forgotten_topics_data": [
                model.topic("topic") | {"partitions": model.partitions()}
                for _ in range(model.chance(0.3))
            ],
        }
    return {"session_epoch": model.one_of(-1, 0)}


@request_generator(10)
def fetch(model, version):
    session = session_fields(model, version)
    # Tight byte limits are used only without a session, because within a session each broker
    # chooses which partition gets the bytes.
    limits = (1, 0) if session["session_epoch"] == -1 else (1 << 22,)

    def partition(topic, index):
        return {
            "partition": index,
            "current_leader_epoch": model.leader_epoch(),
            "fetch_offset": model.offset(topic, index),
            "last_fetched_epoch": model.usually(-1, 0, 0, 3),
            "partition_max_bytes": model.usually(1 << 20, *limits),
        }

    return session | {
        "max_bytes": model.usually(1 << 24, *limits),
        "isolation_level": model.one_of(0, 1),
        "topics": topics_of(model, "topic", "partitions", partition),
    }


@request_generator(5)
def list_offsets(model, version):
    def partition(topic, index, *odd_times):
        usual = (-1, -2, 0, model.timestamp(), model.timestamp(), -3 if version >= 7 else -1)
        # For MAX_TIMESTAMP (-3), Kafka may return a record that DeleteRecords has deleted.
        times = [
            time
            for time in usual + odd_times
            if time != -3 or topic not in model.with_deleted_records
        ]
        return {
            "partition_index": index,
            "current_leader_epoch": model.leader_epoch(),
            "timestamp": model.one_of(*times),
        }

    topics = _by_name(topics_of(model, "name", "partitions", partition))
    if model.chance(0.3) and (target := model.existing_partition()):
        queries = [partition(*target, -3, -4, -5, -6, -99) for _ in range(model.usually(1, 2))]
        topics = [{"name": target[0], "partitions": queries}]
    return {
        "replica_id": model.usually(-1, -2),
        "isolation_level": model.one_of(0, 1),
        "topics": topics,
        "timeout_ms": 60000,
    }


def _by_name(topics):
    return [{key: value for key, value in t.items() if key != "topic_id"} for t in topics]


@request_generator(1.5)
def offset_for_leader_epoch(model, _):
    def partition(_, index):
        return {
            "partition": index,
            "current_leader_epoch": model.leader_epoch(),
            "leader_epoch": model.one_of(0, 0, 1, -1),
        }

    topics = _by_name(topics_of(model, "topic", "partitions", partition))
    return {"replica_id": -1, "topics": topics}


@request_generator(1.5)
def delete_records(model, _):
    def partition(topic, index):
        model.with_deleted_records.add(topic)
        return {"partition_index": index, "offset": model.offset(topic, index)}

    topics = _by_name(topics_of(model, "name", "partitions", partition))
    return {"topics": topics, "timeout_ms": 60000}


@request_generator(0.7)
def describe_producers(model, _):
    return {"topics": _by_name(topics_of(model, "name", "partition_indexes", lambda _, i: i))}


@request_generator(0.4)
def init_producer_id(model, _):
    return {
        "transactional_id": model.usually(None, ""),
        "producer_id": model.usually(-1, 5),
        "producer_epoch": model.usually(-1, 0),
    }
