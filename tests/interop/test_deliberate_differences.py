"""Requests that Klamm means to treat otherwise than Kafka (docs/reference/compatibility.md)."""

from support.client import MAX_TIMESTAMP
from support.errors import Error
from support.records import LOG_APPEND_TIME, Record, build_batch


def test_bytes_behind_the_batch(client, kind, topic):
    client.create_topic(topic)

    produced = client.produce(topic, build_batch([b"value"]) + b"\0\0\0")

    assert produced.error_code == {"klamm": Error.INVALID_RECORD, "kafka": Error.NONE}[kind]


def test_a_batch_that_claims_the_brokers_timestamp(client, kind, topic):
    client.create_topic(topic)

    produced = client.produce(topic, build_batch([b"value"], flags=LOG_APPEND_TIME))

    assert produced.error_code == {"klamm": Error.INVALID_TIMESTAMP, "kafka": Error.NONE}[kind]


def test_a_compressed_batch_with_a_repeated_offset(client, kind, topic):
    client.create_topic(topic)
    records = [Record(b"value", offset=offset) for offset in (0, 0, 2)]

    produced = client.produce(topic, build_batch(records, "gzip"))

    offsets = [record.offset for record in client.read_all(topic)]
    expected = {"klamm": (Error.NONE, [0, 1, 2]), "kafka": (Error.UNKNOWN_SERVER_ERROR, [])}
    assert (produced.error_code, offsets) == expected[kind]


def test_a_batch_of_impossible_length_beside_a_good_one(client, kind, topic):
    client.create_topic(topic, 2)
    batches = [build_batch([b"value"], length=5), build_batch([b"value"])]
    data = [{"index": index, "records": batch} for index, batch in enumerate(batches)]

    reply = client.call("produce", 9, acks=1, topic_data=[{"name": topic, "partition_data": data}])

    errors = {p.index: p.error_code for p in reply.responses[0].partition_responses}
    good = {"klamm": Error.NONE, "kafka": Error.CORRUPT_MESSAGE}[kind]
    assert errors == {0: Error.CORRUPT_MESSAGE, 1: good}


def test_two_colliding_topic_names_in_one_request(client, kind, topic):
    size = {"num_partitions": 1, "replication_factor": 1}
    topics = [{"name": topic + suffix, **size} for suffix in (".a", "_a")]

    reply = client.call("create_topics", 7, topics=topics, validate_only=True)

    second = {"klamm": Error.INVALID_TOPIC_EXCEPTION, "kafka": Error.NONE}[kind]
    assert sorted(result.error_code for result in reply.topics) == [Error.NONE, second]


def test_a_fetch_session_that_holds_a_deleted_topic(client, kind, topic):
    wanted = [{"topic_id": client.create_topic(topic), "partitions": [{}]}]
    session_id = client.call("fetch", 13, session_epoch=0, topics=wanted).session_id
    client.delete_topic(topic)

    reply = client.call("fetch", 13, session_id=session_id, session_epoch=1)

    expected = {"klamm": Error.UNKNOWN_TOPIC_ID, "kafka": Error.UNKNOWN_TOPIC_OR_PARTITION}
    assert reply.responses[0].partitions[0].error_code == expected[kind]


def test_the_largest_timestamp_after_its_record_is_deleted(client, kind, topic):
    client.create_topic(topic, config={"retention.ms": -1})
    client.produce(topic, [Record(b"deleted", timestamp=9), Record(b"kept", timestamp=5)])
    cut = [{"name": topic, "partitions": [{"offset": 1}]}]
    client.call("delete_records", 2, topics=cut, timeout_ms=60000)

    found = client.list_offset(topic, MAX_TIMESTAMP)

    assert (found.offset, found.timestamp) == {"klamm": (1, 5), "kafka": (0, 9)}[kind]
