"""Bytes that are not requests, and requests that arrive in awkward ways."""

import contextlib
import re
import ssl
import struct

import pytest

from support.errors import Error
from support.records import build_batch
from support.util import wait_until
from support.wire import frame

BROKER_CONFIG = {"socket.request.max.bytes": 2_000_000}


def client_hello():
    outgoing = ssl.MemoryBIO()
    session = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, False, "localhost")
    with contextlib.suppress(ssl.SSLWantReadError):
        session.do_handshake()
    return outgoing.read()


BAD_BYTES = {
    "tls": (client_hello(), "a TLS handshake"),
    "http": (b"GET /metrics HTTP/1.1\r\nHost: broker\r\n\r\n", "an HTTP request"),
    "proxy": (b"PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n", "a PROXY protocol header"),
    "negative": (struct.pack(">i", -2), "a frame of -2 bytes"),
    "empty": (frame(b""), "a frame of 0 bytes"),
    "oversized": (struct.pack(">i", 2_000_001), "2000001 bytes exceeds socket.request.max.bytes"),
    "unknown api": (frame(struct.pack(">hhih", 999, 0, 1, -1)), "API key 999"),
}


@pytest.mark.parametrize("name", BAD_BYTES)
def test_a_malformed_frame_closes_that_connection_alone(any_broker, client, name):
    data, cause = BAD_BYTES[name]
    with any_broker.connect(source="127.0.0.6") as offender:
        port = offender.socket.getsockname()[1]
        offender.send_bytes(offender.prepare("api_versions", 0) + data)
        assert offender.receive().error_code == Error.NONE
        offender.wait_closed()
    assert client.call("api_versions", 0).error_code == Error.NONE
    if not any_broker.is_kafka:
        any_broker.wait_for_log(rf"connection from 127.0.0.6:{port} .*{re.escape(cause)}")


def test_a_flood_of_malformed_frames_is_counted_but_does_not_flood_the_log(new_broker):
    node = new_broker()
    for _ in range(500):
        with node.connect() as offender:
            offender.send_bytes(b"GET ")
            offender.wait_closed()
    assert node.metrics().total("klamm_connections_closed_total", reason="malformed") == 500
    assert 0 < node.log.count("an HTTP request") < 250


def test_a_request_may_arrive_a_byte_at_a_time(client):
    for byte in client.prepare("metadata", 12, topics=[]):
        client.send_bytes(bytes([byte]))
    assert len(client.receive().brokers) == 1


def test_a_quick_request_behind_a_parked_one_is_answered_after_it(client, topic):
    client.create_topic(topic)
    wanted = [{"topic": topic, "partitions": [{"partition": 0, "partition_max_bytes": 1000}]}]
    client.send("fetch", 12, max_wait_ms=200, min_bytes=1, topics=wanted)
    client.send("api_versions", 0)
    assert client.receive().responses[0].topic == topic
    assert client.receive().api_keys


def test_records_sent_with_acks_0_survive_an_immediate_close(any_broker, client, topic):
    client.create_topic(topic)
    batch = build_batch([b"x" * 3000])
    with any_broker.connect() as producer:
        for _ in range(200):
            producer.produce(topic, batch, acks=0)
    wait_until(lambda: client.list_offset(topic).offset == 200, "every record")


def test_huge_frames_that_stall_hold_no_memory_and_are_closed(new_broker, topic):
    node = new_broker({"klamm.socket.stall.timeout.ms": 1000})
    stalled = [node.connect() for _ in range(200)]
    for connection in stalled:
        connection.send_bytes(struct.pack(">i", 100_000_000) + b"\0" * 100)
    with node.connect() as client:
        client.create_topic(topic)
        assert client.produce(topic, [b"x" * 500_000]).error_code == Error.NONE
    assert node.metrics().value("klamm_network_buffered_bytes", server="broker") < 1_000_000
    for connection in stalled:
        connection.wait_closed()
    node.wait_for_log("did not arrive within klamm.socket.stall.timeout.ms")


def test_what_parked_requests_decode_to_is_charged_and_bounded(new_broker, topic):
    budget = 8_000_000
    node = new_broker({"queued.max.request.bytes": budget})
    watcher = node.connect()
    watcher.create_topic(topic)
    fetch = {
        "max_wait_ms": 600_000,
        "min_bytes": 1,
        "topics": [{"topic": topic, "partitions": [{"partition_max_bytes": 1000}]}],
        # Three bytes each in the frame, which stays small enough never to be paused.
        "forgotten_topics_data": [{"topic": "", "partitions": []}] * 5000,
    }

    def held():
        return node.metrics().value("klamm_network_buffered_bytes", server="broker")

    clients = [node.connect() for _ in range(30)]
    clients[0].send("fetch", 12, **fetch)
    wait_until(lambda: held() > 100_000, "the decoded request to be charged")
    for client in clients[1:]:
        client.send("fetch", 12, **fetch)
    wait_until(lambda: all(c.is_readable() for c in clients[1:]), "early replies or refusals")
    wait_until(lambda: held() < budget / 2, "the excess to be dropped")
    assert watcher.produce(topic, [b"still served"]).error_code == Error.NONE
    assert clients[0].receive().responses[0].partitions[0].records
    wait_until(lambda: held() == 0, "everything to be given back")
