"""A broker limited to 256 MB of memory, and a check that it still serves a well-behaved client
while other clients try to exhaust that memory."""

import contextlib
import os
import resource

from support.configs import Resource, entries
from support.errors import Error
from support.fetching import values
from support.resource_usage import is_sanitized, status_bytes
from support.util import wait_until
from support.wire import ClosedError

CAP_BYTES = 256_000_000

# The budget that Klamm derives from that limit.
BUDGET_BYTES = 16 << 20

# The name of the well-behaved client's topic and group.
CANARY = "canary"


class MemoryLimitedBroker:
    """The limit is RLIMIT_DATA, which counts every private writable page, resident or not. Beyond
    it an allocation fails, and the broker aborts. The node has two network threads, as it would on
    a machine of that size, and otherwise the default limits."""

    def __init__(self, manager, config=None, **options):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        config = {"num.network.threads": 2, **(config or {})}
        if is_sanitized():
            # A sanitizer's shadow memory does not fit under any limit.
            config["klamm.memory.bytes"] = CAP_BYTES
        else:
            options["wrapper"] = ["prlimit", f"--data={CAP_BYTES}"]
        self.node = manager.broker(config, **options)
        self.connect = self.node.connect
        with self.connect() as client:
            self.topic_id = client.create_topic(CANARY)
            client.wait_for_group_coordinator(CANARY)
            assert client.commit_offset(CANARY, CANARY, 0) == Error.NONE

    def limit(self, setting):
        """The value of a numeric setting, such as one whose default depends on the memory."""
        with self.connect() as client:
            return int(entries(client, Resource.BROKER, self.node.node_id)[setting].value)

    def metric(self, name, **labels):
        return self.node.metrics().total(name, **labels)

    def buffered_bytes(self):
        return self.metric("klamm_network_buffered_bytes", server="broker")

    def assert_serves(self, listener=None, **options):
        """Checks that a new connection can produce 100 KB, fetch it and commit an offset, and that
        the broker's peak resident memory is under the limit."""
        value = os.urandom(100_000)
        with self.connect(listener, **options) as client:
            written = client.produce(CANARY, [value])
            assert written.error_code == Error.NONE
            assert values(client.fetch(CANARY, written.base_offset))[0] == value
            assert client.commit_offset(CANARY, CANARY, written.base_offset) == Error.NONE
        assert is_sanitized() or status_bytes(self.node, "VmHWM") < CAP_BYTES

    def send_on_many(self, count, data, listener=None):
        """Opens `count` connections, and sends on each as much of `data` as fits without blocking.
        Returns the connections."""
        clients = [self.connect(listener) for _ in range(count)]
        for client in clients:
            client.socket.setblocking(False)
            with contextlib.suppress(BlockingIOError, ConnectionError):
                client.socket.send(data)
        return clients


def push(clients, data, most, until):
    """Sends data again and again on each, up to that many bytes, until a condition holds."""
    sent = dict.fromkeys(clients, 0)

    def send_what_fits():
        for client in clients:
            with contextlib.suppress(BlockingIOError, ConnectionError):
                while sent[client] < most:
                    at = sent[client] % len(data)
                    sent[client] += client.socket.send(memoryview(data)[at:][: most - sent[client]])
        return until(list(sent.values()))

    wait_until(send_what_fits, "the flood to take effect")


def reply_size(client, request):
    """Sends a frame, and returns the size of its reply; None if the connection is closed."""
    try:
        client.send_bytes(request)
        return len(client.receive_frame())
    except ClosedError:
        return None
