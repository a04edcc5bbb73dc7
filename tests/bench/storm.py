"""Measures how a connection storm on a listener at max.connections affects other clients.

A producer with an established connection to that listener runs first without the storm and then
during it. Meanwhile new connections keep arriving on the inter-broker listener, and each must evict
a client. The broker has half of the CPUs and the clients the other half, and a Produce is timed
until its response reaches the producer's socket. So time spent waiting for the storm's process to
yield a CPU is not counted against the broker. The targets: the producer's p99 stays within 2x of
its value without the storm, and a new inter-broker connection is served within 50 ms."""

import collections
import contextlib
import multiprocessing
import resource
import select
import socket
import struct
import sys
import time

from bench import generator
from bench.measure import (
    alternate,
    default_options,
    divide_cpus,
    new_node_manager,
    percentile,
    use_idle_priority,
)
from bench.report import Comparison, new_parser
from bench.traffic import API_VERSIONS, SMALL, produce_frame, stored
from support.records import build_batch

LISTENERS = {"PEERS": "PLAINTEXT", "CLIENTS": "PLAINTEXT"}
MAX_P99_RATIO = 2
MAX_PEER_MS = 50
PRODUCE_INTERVAL = 0.001
PRODUCES_PER_PEER = 50


class Storm:
    """Clients that connect, send one request, stay connected briefly, and reconnect."""

    def __init__(self, port, size, stay_seconds):
        self._port = port
        self._size = size
        self._stay_seconds = stay_seconds
        self._poller = select.epoll()
        self._sockets = {}
        self._staying = collections.deque()
        self._connect_count = 0

    def _connect(self):
        self._connect_count += 1
        client = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        # A reset leaves no TIME_WAIT behind, which would use up the ports.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.bind((f"127.0.1.{1 + self._connect_count % 250}", 0))
        client.connect_ex(("127.0.0.1", self._port))
        self._sockets[client.fileno()] = client
        self._poller.register(client, select.EPOLLOUT)

    def run(self, is_full, must_stop, answered):
        use_idle_priority()
        while not must_stop.is_set():
            while len(self._sockets) < self._size:
                self._connect()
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
    """Runs the storm in a child process. Yields a shared count of the answered connections."""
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


def measure(node, script, seconds):
    """Returns the latencies of the Produce requests, and of new inter-broker connections."""
    produces, peers = [], []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        produces += generator.probe_arrival(script, PRODUCES_PER_PEER, PRODUCE_INTERVAL)
        peers.append(time_new_peer(node))
    return produces, peers


def prepare(node, options):
    producer = node.connect("CLIENTS")
    producer.create_topic("steady")
    generator.stamp_arrivals(producer)
    script = producer, produce_frame("steady", 0, build_batch(SMALL))
    generator.saturate([script], 50_000)

    def one_round():
        stored_before = stored(producer, "steady")
        quiet, _ = measure(node, script, options.seconds)
        with storm(node.ports["CLIENTS"], options.connections, options.stay) as answered:
            before = answered.value
            stormy, peers = measure(node, script, options.seconds)
            rate = (answered.value - before) / options.seconds
        assert stored(producer, "steady") == stored_before + len(quiet) + len(stormy)
        assert rate > 0, "none of the storm was served"
        time.sleep(1)  # Lets the broker drain the storm's remaining connections.
        quiet_p99, stormy_p99 = percentile(quiet, 99), percentile(stormy, 99)
        return quiet_p99, stormy_p99, stormy_p99 / quiet_p99, max(peers), rate

    return one_round


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--connections", type=int, default=10_000, help="the storm's size")
    parser.add_argument("--limit", type=int, default=1000, help="max.connections")
    parser.add_argument("--stay", type=float, default=0.5, help="seconds that a client stays")
    parser.add_argument("--seconds", type=float, default=6, help="the length of each phase")
    options = parser.parse_args()

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < options.connections + 100:
        parser.error(f"the descriptor limit, {most}, is too low for that many connections")
    with new_node_manager() as (manager, _):
        config = {"max.connections": options.limit}
        layout = {"listeners": LISTENERS, "wrapper": divide_cpus()}
        contenders = {
            kind: prepare(manager.broker(**layout, **default_options(kind, config)), options)
            for kind in options.kinds
        }
        quiet, stormy, ratios, peers, rates = alternate(contenders, options.rounds)
    table = Comparison()
    table.compare("Producer's p99 without the storm, µs", quiet, 1e6)
    table.compare("Producer's p99 in the storm, µs", stormy, 1e6)
    table.compare("Slowdown: the second row divided by the first", ratios, below=MAX_P99_RATIO)
    table.compare("Slowest new inter-broker connection, ms", peers, 1e3, below=MAX_PEER_MS)
    table.compare("Connections of the storm served a second", rates, is_rate=True)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
