"""Under a memory cap, batches that expand far are checked or refused away from the loops."""

import functools

import pytest
import zstandard

from support.errors import Error
from support.memory_limit import MemoryLimitedBroker
from support.records import Record, build_batch, encode_record
from support.util import wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def capped(module_lab):
    return MemoryLimitedBroker(module_lab)


@pytest.fixture
def client(capped):
    with capped.connect() as client:
        yield client


@functools.cache
def zeroes(mebibytes, codec="zstd"):
    return build_batch([Record(bytes(mebibytes * MIB), b"key")], codec)


def send(client, topic, batches):
    """batches is a list of (partition, batch)."""
    data = [{"index": index, "records": batch} for index, batch in batches]
    topics = [{"name": topic, "partition_data": data}]
    client.send("produce", 12, acks=-1, timeout_ms=60000, topic_data=topics)


def outcomes(client):
    return client.receive().responses[0].partition_responses


@pytest.mark.parametrize("codec", ["gzip", "snappy", "snappy-xerial", "lz4", "zstd"])
def test_a_bomb_is_refused_and_the_largest_honest_batch_is_stored(capped, client, topic, codec):
    client.create_topic(topic)
    refused = client.produce(topic, zeroes(20, codec))
    assert refused.error_code == Error.MESSAGE_TOO_LARGE
    assert "expands past the limit" in refused.error_message
    assert client.produce(topic, zeroes(15, codec)).base_offset == 0
    capped.assert_serves()


def test_a_bomb_of_ten_gigabytes_is_refused(capped, client, topic):
    client.create_topic(topic)
    payload = zstandard.compress(encode_record(Record(bytes(10 * MIB)))) * 1000
    bomb = build_batch([b""] * 1000, "zstd", payload=payload)
    assert client.produce(topic, bomb).error_code == Error.MESSAGE_TOO_LARGE
    capped.assert_serves()


@pytest.mark.parametrize(("level", "error"), [(19, Error.NONE), (22, Error.MESSAGE_TOO_LARGE)])
def test_a_small_zstd_frame_cannot_ask_for_a_huge_window(client, topic, level, error):
    client.create_topic(topic)
    window_log = zstandard.ZstdCompressionParameters.from_level(level).window_log
    header = b"\x28\xb5\x2f\xfd\0" + bytes([(window_log - 10) << 3])
    record = encode_record(Record(b"small"))
    payload = header + (len(record) << 3 | 1).to_bytes(3, "little") + record
    reply = client.produce(topic, build_batch([b"small"], "zstd", payload=payload))
    assert reply.error_code == error
    assert not error or "too large a window" in reply.error_message


def test_a_topic_cannot_ask_for_a_huge_compressor(capped, client, topic):
    client.create_topic(topic, config={"compression.type": "zstd", "compression.zstd.level": 22})
    assert client.produce(topic, [bytes(500_000)]).error_code == Error.NONE
    assert client.read_all(topic)[0].value == bytes(500_000)
    capped.assert_serves()


def test_batches_keep_their_order_across_the_other_thread(client, topic):
    client.create_topic(topic, 2, config={"cleanup.policy": "compact"})
    plain = build_batch([Record(b"plain", b"key")])
    keyless = build_batch([Record(b"", b"key"), b"", Record(bytes(3 * MIB), b"key"), b""], "zstd")
    send(client, topic, [(0, plain), (0, zeroes(3)), (1, keyless), (1, zeroes(3)), (0, plain)])
    send(client, topic, [(0, plain)])
    first = outcomes(client)
    assert [reply.base_offset for reply in first + outcomes(client)] == [0, 1, -1, 0, 2, 3]
    assert [fault.batch_index for fault in first[2].record_errors] == [1, 3]


def test_one_request_cannot_carry_bombs_without_end(client, topic):
    client.create_topic(topic)
    send(client, topic, [(0, zeroes(10))] * 1000)
    errors = [reply.error_code for reply in outcomes(client)]
    assert errors == [Error.NONE] * 2 + [Error.REQUEST_TIMED_OUT] * 998


@functools.cache
def slow_bomb():
    """Two million empty records and one more, which is what makes it too large."""
    empty = encode_record(Record(None))
    payload = zstandard.compress(empty * 2_000_000 + encode_record(Record(bytes(3 * MIB))))
    return build_batch([b""], "zstd", payload=payload, count=2_000_001, last_offset_delta=2_000_000)


def test_others_are_served_while_bombs_wait_and_the_node_stops_cleanly(lab, topic):
    capped = MemoryLimitedBroker(lab)
    bombers = [capped.connect() for _ in range(20)]
    bombers[0].create_topic(topic)
    for bomber in bombers:
        for _ in range(200):
            send(bomber, topic, [(0, slow_bomb())])
    wait_until(lambda: capped.metric("klamm_request_errors_total", error="MESSAGE_TOO_LARGE"))
    capped.assert_serves()
    assert capped.metric("klamm_requests_total", api="Produce") < 20 * 200
    for bomber in bombers:
        bomber.close()
    capped.node.stop()
