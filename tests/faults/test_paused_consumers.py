"""Consumers that stop reading their responses keep no file from other clients."""

import socket

from support.errors import Error
from support.fetching import Session, by_partition, values, wanted
from support.share_fetching import Queue, acquired_values
from support.util import wait_until

PARTITIONS = 60
OPEN_FILES = 40
VALUE = bytes(400_000)


def pause_in_a_fetch(node, topic, indexes):
    """Returns a connection with an unread response that is too large for the socket buffers."""
    client = node.connect()
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    client.send("fetch", 12, topics=wanted(topic, dict.fromkeys(indexes, 0)))
    wait_until(client.is_readable, "the start of the response")
    return client


def test_other_clients_read_and_write_every_partition(new_broker):
    node = new_broker({"klamm.log.max.open.files": OPEN_FILES, "socket.send.buffer.bytes": 1 << 16})
    client = node.connect()
    for topic in ("wide", "other"):
        client.create_topic(topic, PARTITIONS)
    for index in range(PARTITIONS):
        client.produce("wide", [VALUE, str(index).encode()], index)
        client.produce("other", [b"before"], index)

    paused = [pause_in_a_fetch(node, "wide", range(first, PARTITIONS)) for first in (0, 20, 40)]

    for index in range(PARTITIONS):
        assert client.produce("other", [b"after"], index).error_code == Error.NONE
    for index in range(PARTITIONS):
        assert values(client.fetch("other", 0, index)) == [b"before", b"after"]
    assert node.metrics().total("klamm_log_open_files") <= OPEN_FILES + 2
    assert node.metrics().total("klamm_network_buffered_bytes") < 3 << 20

    # A session gets every partition in turn, although each response is cut short.
    session = Session(client, "wide", dict.fromkeys(range(PARTITIONS), 0))
    reply, received = session.first, {}
    for _ in range(PARTITIONS):
        new = {index: values(p) for index, p in by_partition(reply).items() if p.records}
        received |= new
        reply = session.fetch(dict.fromkeys(new, 2))
    assert received == {index: [VALUE, str(index).encode()] for index in range(PARTITIONS)}

    for consumer in paused:
        returned = {i: values(p) for i, p in by_partition(consumer.receive()).items() if p.records}
        assert returned
        assert returned == {index: received[index] for index in returned}


def test_share_consumers_leave_files_for_other_clients_too(new_broker):
    node = new_broker({"klamm.log.max.open.files": OPEN_FILES, "socket.send.buffer.bytes": 1 << 16})
    queue = Queue(node, partitions=PARTITIONS)
    client = queue.client
    client.create_topic("other", PARTITIONS)
    for index in range(PARTITIONS):
        client.produce("other", [b"before"], index)
    members = [queue.member((index,)) for index in range(PARTITIONS)]
    for index, member in enumerate(members):
        member.client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        queue.produce([VALUE, str(index).encode()], index)
        member.send_fetch(max_wait_ms=600_000)
        wait_until(member.client.is_readable, "the start of the response")

    for index in range(PARTITIONS):
        assert values(client.fetch("other", 0, index)) == [b"before"]
    for index, member in enumerate(members):
        assert acquired_values(member.result_of(member.receive())) == [VALUE, str(index).encode()]
