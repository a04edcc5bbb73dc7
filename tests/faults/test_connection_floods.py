"""Under a memory cap, connections that hold memory get refusals or back-pressure, and a client
beside them is served."""

import contextlib
import re
import socket
import ssl
import struct

import pytest

from support.fetching import wanted
from support.long_arrays import LongArrayRequest
from support.memory_limit import BUDGET_BYTES, CANARY, CAP_BYTES, MemoryLimitedBroker, push
from support.pki import new_authority
from support.util import wait_until
from support.wire import encode_request, frame

ANNOUNCEMENT = struct.pack(">i", 100_000_000)


def test_the_default_limits_follow_the_cap(lab):
    capped = MemoryLimitedBroker(lab)
    assert capped.limit("klamm.memory.bytes") == CAP_BYTES
    assert capped.limit("socket.request.max.bytes") == 32 << 20
    assert capped.limit("klamm.max.partitions") == 7000
    assert capped.metric("klamm_network_max_buffered_bytes", server="broker") == BUDGET_BYTES


def test_frames_of_100_mb_are_refused_at_once(lab):
    capped = MemoryLimitedBroker(lab)
    for client in capped.send_on_many(200, ANNOUNCEMENT):
        client.socket.settimeout(60)
        client.wait_closed()
    capped.node.wait_for_log("a request of 100000000 bytes exceeds socket.request.max.bytes")
    capped.assert_serves()


@pytest.mark.full
def test_where_such_frames_are_allowed_they_meet_back_pressure(lab):
    capped = MemoryLimitedBroker(lab, {"socket.request.max.bytes": 100 << 20})
    stalled = capped.send_on_many(200, ANNOUNCEMENT)
    capped.assert_serves()
    assert capped.buffered_bytes() < 1_000_000

    # One frame may pass the budget, and gets all but its end.
    push(stalled, bytes(1 << 20), 99_000_000, lambda sent: max(sent) == 99_000_000)
    assert capped.buffered_bytes() < 100_000_000 + BUDGET_BYTES
    capped.assert_serves()


def test_clients_that_never_read_are_sent_no_more(lab):
    capped = MemoryLimitedBroker(lab)
    with capped.connect() as client:
        client.create_topic("wide", 100)
        client.produce("wide", [bytes(900_000)])
    asks = [("metadata", 12, {"topics": None}), ("fetch", 12, {"topics": wanted("wide", {0: 0})})]
    requests = b"".join(frame(encode_request(*ask)) for ask in asks) * 1000
    deaf = capped.send_on_many(20, requests)
    wait_until(lambda: all(client.is_readable() for client in deaf), "the first replies")
    wait_until(lambda: capped.buffered_bytes() > 0, "replies to be held back")
    capped.assert_serves()
    assert capped.metric("klamm_requests_total", api="Fetch") < 20 * 100


@pytest.mark.full
def test_large_replies_that_are_never_read_are_bounded(lab):
    capped = MemoryLimitedBroker(lab)
    keys = LongArrayRequest("find_coordinator", 4, ("coordinator_keys",), "k" * 150, b"", {})
    request = keys.frame(45_000)
    deaf = capped.send_on_many(60, b"")
    closing = re.compile("did not read its replies|twice queued.max.request.bytes")
    push(deaf, request, len(request), lambda _: closing.search(capped.node.log))
    # What the node's memory is divided on: three times the budget, and one request beyond it.
    assert capped.buffered_bytes() < 3 * BUDGET_BYTES + capped.limit("socket.request.max.bytes")
    capped.assert_serves()


def test_large_fetches_do_not_stay_parked_while_memory_is_short(lab):
    capped = MemoryLimitedBroker(lab)
    fetch = {"max_wait_ms": 600_000, "min_bytes": 1 << 20, "topics": wanted(CANARY, {0: 0})}
    fetch["topics"][0]["partitions"] *= 5000
    request = frame(encode_request("fetch", 4, fetch))
    parked = capped.send_on_many(150, b"")
    push(parked, request, len(request), lambda _: sum(c.is_readable() for c in parked) > 135)
    capped.assert_serves()
    for client in parked:
        client.close()
    wait_until(lambda: capped.buffered_bytes() == 0, "everything to be given back")


@pytest.mark.full
def test_halves_of_small_frames_are_bounded(lab):
    capped = MemoryLimitedBroker(lab, {"klamm.socket.stall.timeout.ms": 600_000})
    stalled = []
    while len(stalled) < 7000:
        stalled += capped.send_on_many(500, struct.pack(">i", 16_384) + bytes(16_000))
    capped.node.wait_for_log("three times queued.max.request.bytes is in use")
    assert capped.buffered_bytes() < 3.1 * BUDGET_BYTES
    capped.assert_serves()


def client_hello():
    outgoing = ssl.MemoryBIO()
    session = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, False, "localhost")
    with contextlib.suppress(ssl.SSLWantReadError):
        session.do_handshake()
    return outgoing.read()


# One record of a hello that announces 128 KiB, for which OpenSSL makes room at once.
HUGE_HELLO = b"\x16\x03\x01\x01\x00" + b"\x01\x02\x00\x00" + bytes(252)


@pytest.mark.parametrize(
    ("hello", "count"),
    [
        pytest.param(client_hello(), 400, id="ordinary", marks=pytest.mark.full),
        pytest.param(HUGE_HELLO, 100, id="huge"),
        pytest.param(HUGE_HELLO, 1800, id="huge-and-many", marks=pytest.mark.full),
    ],
)
def test_unfinished_tls_handshakes_are_charged_and_make_room(lab, tmp_path, hello, count):
    identity = new_authority(tmp_path).issue()
    config = identity.broker_config() | {"klamm.authentication.timeout.ms": 600_000}
    capped = MemoryLimitedBroker(lab, config, listeners={"PLAINTEXT": "PLAINTEXT", "SECURE": "SSL"})
    stalled = capped.send_on_many(count, hello, "SECURE")
    capped.node.wait_for_log("its TLS handshake was the oldest")
    assert BUDGET_BYTES / 8 < capped.buffered_bytes() < BUDGET_BYTES / 2
    capped.assert_serves("SECURE", tls=identity.client_context())
    for client in stalled:
        client.close()
    wait_until(lambda: capped.buffered_bytes() == 0, "everything to be given back")


def test_an_address_that_uses_up_the_budget_pauses_only_itself(lab):
    capped = MemoryLimitedBroker(lab, {"klamm.socket.stall.timeout.ms": 6_000_000})
    unfinished = frame(bytes(2_000_000))[:-1]
    hoarding = capped.send_on_many(20, b"")
    # One more request than the budget holds is exempt from it.
    most = BUDGET_BYTES + 2_000_000
    push(hoarding, unfinished, len(unfinished), lambda _: capped.buffered_bytes() >= most)
    with capped.connect() as same_address:
        same_address.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        same_address.send("metadata", 12, topics=[{"name": "x" * 30_000}] * 2)
        capped.assert_serves(source="127.0.0.2")
        assert not same_address.is_readable()
