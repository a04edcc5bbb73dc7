"""Measures what a storm of connections at a limited listener costs everyone else.

A producer with an established connection runs first in quiet and then in the storm, while new
connections keep arriving on the inter-broker listener, each of which must evict a client. The
targets: the producer's p99 stays within 2x of quiet, and a peer is served within 50 ms.
"""

import argparse
import collections
import contextlib
import multiprocessing
import os
import resource
import select
import socket
import statistics
import struct
import sys
import time

from bench.measure import new_lab, verdict
from support.errors import Error
from support.records import build_batch
from support.wire import encode_request, frame

LISTENERS = {"PEERS": "PLAINTEXT", "STEADY": "PLAINTEXT", "STORMED": "PLAINTEXT"}
API_VERSIONS = frame(encode_request("api_versions", 0, {}))
MAX_P99_RATIO = 2
MAX_PEER_SECONDS = 0.05
PRODUCE_INTERVAL = 0.001
PEER_INTERVAL = 0.05


class Storm:
    """Clients that connect, ask once, stay for a while if they are answered, and start over."""

    def __init__(self, port, size, stay_seconds):
        self._port = port
        self._size = size
        self._stay_seconds = stay_seconds
        self._poller = select.epoll()
        self._sockets = {}
        self._staying = collections.deque()
        self._dialed = 0

    def _dial(self):
        self._dialed += 1
        client = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        # A reset leaves no TIME_WAIT behind, which would use up the ports.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.bind((f"127.0.1.{1 + self._dialed % 250}", 0))
        client.connect_ex(("127.0.0.1", self._port))
        self._sockets[client.fileno()] = client
        self._poller.register(client, select.EPOLLOUT)

    def run(self, is_full, must_stop, answered):
        os.nice(19)  # It stands for other machines, so it gives way to the broker and producer.
        while not must_stop.is_set():
            while len(self._sockets) < self._size:
                self._dial()
            is_full.set()
            for fd, events in self._poller.poll(0.005):
                if events == select.EPOLLOUT:
                    with contextlib.suppress(ConnectionError):
                        self._sockets[fd].send(API_VERSIONS)
                    self._poller.modify(fd, select.EPOLLIN)
                else:
                    answered.value += events == select.EPOLLIN
                    self._poller.unregister(fd)
                    self._staying.append((time.monotonic() + self._stay_seconds, fd))
            while self._staying and self._staying[0][0] <= time.monotonic():
                self._sockets.pop(self._staying.popleft()[1]).close()


@contextlib.contextmanager
def storm(port, size, stay_seconds):
    """Gives a count of the storm's connections that were answered."""
    context = multiprocessing.get_context("fork")
    is_full, must_stop, answered = context.Event(), context.Event(), context.RawValue("q")
    process = context.Process(
        target=lambda: Storm(port, size, stay_seconds).run(is_full, must_stop, answered)
    )
    process.start()
    try:
        assert is_full.wait(120), "the storm never reached its size"
        yield answered
    finally:
        must_stop.set()
        process.join()
    assert process.exitcode == 0, "the storm ended early"


def time_new_peer(node):
    began = time.perf_counter()
    with node.connect("PEERS") as peer:
        peer.send_bytes(API_VERSIONS)
        peer.receive_frame()
        return time.perf_counter() - began


def measure(node, producer, seconds):
    """Returns the latencies of the producer's requests, and those of new peers."""
    data = [{"name": "steady", "partition_data": [{"records": build_batch([b"x" * 100])}]}]
    body = {"acks": 1, "timeout_ms": 30000, "topic_data": data}
    request = frame(encode_request("produce", 9, body))
    produces, peers = [], []
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        sent = time.perf_counter()
        producer.send_bytes(request)
        producer.receive_frame()
        produces.append(time.perf_counter() - sent)
        if elapsed > len(peers) * PEER_INTERVAL:
            peers.append(time_new_peer(node))
        time.sleep(PRODUCE_INTERVAL)
    return produces, peers


def p99(latencies):
    return statistics.quantiles(latencies, n=100)[-1]


def run(node, options):
    """Prints a line for each round, and returns whether the targets are met."""
    producer = node.connect("STEADY")
    producer.create_topic("steady")
    produced = len(measure(node, producer, options.seconds)[0])
    ratios, worst_peer = [], 0
    for _ in range(options.rounds):
        quiet, _ = measure(node, producer, options.seconds)
        with storm(node.ports["STORMED"], options.connections, options.stay) as answered:
            before = answered.value
            stormy, peers = measure(node, producer, options.seconds)
            rate = (answered.value - before) / options.seconds
        produced += len(quiet) + len(stormy)
        ratios.append(p99(stormy) / p99(quiet))
        worst_peer = max(worst_peer, *peers)
        print(
            f"{node.kind}: producer p99 {p99(quiet) * 1e6:.0f} us quiet, "
            f"{p99(stormy) * 1e6:.0f} us in the storm ({ratios[-1]:.2f}x); new peer median "
            f"{statistics.median(peers) * 1e3:.2f} ms, worst {max(peers) * 1e3:.2f} ms; "
            f"{rate:.0f} of the storm served a second"
        )
    end = producer.list_offset("steady")
    assert (end.error_code, end.offset) == (Error.NONE, produced), "some records were refused"
    ratio = statistics.median(ratios)
    print(f"{node.kind}: median ratio {ratio:.2f}x, worst new peer {worst_peer * 1e3:.2f} ms")
    return ratio <= MAX_P99_RATIO and worst_peer <= MAX_PEER_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--connections", type=int, default=10_000, help="the storm's size")
    parser.add_argument("--limit", type=int, default=1000, help="max.connections")
    parser.add_argument("--stay", type=float, default=0.5, help="seconds that a client stays")
    parser.add_argument("--seconds", type=float, default=5, help="the length of each phase")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--kind", choices=["klamm", "kafka"], default="klamm")
    options = parser.parse_args()

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < options.connections + 100:
        parser.error(f"the descriptor limit, {most}, is too low for that many connections")
    with new_lab() as (lab, _):
        config = {"max.connections": options.limit}
        is_met = run(lab.broker(config, kind=options.kind, listeners=LISTENERS), options)
    return verdict(is_met)


if __name__ == "__main__":
    sys.exit(main())
