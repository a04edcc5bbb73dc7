"""A broker limited to 256 MB of memory, and a check that it still serves a well-behaved client
while other clients try to exhaust that memory."""

import contextlib
import os
import resource

from support.errors import Error
from support.fetching import values
from support.resource_usage import is_sanitized, status_bytes
from support.wire import ClosedError

CAP_BYTES = 256_000_000

# The defaults that Klamm derives from the memory limit. A sanitizer's shadow memory does not fit
# under any limit, so a sanitized build runs without one and is given these settings explicitly.
DERIVED = {
    "socket.request.max.bytes": 32 << 20,
    "klamm.fetch.session.cache.bytes": 16_000_000,
    "klamm.group.max.memory.bytes": 32_000_000,
    "klamm.transaction.max.memory.bytes": 16_000_000,
    "klamm.max.producer.states": 62_500,
    "klamm.max.partitions": 21_000,
    "klamm.max.metadata.bytes": 4_000_000,
    "log.cleaner.dedupe.buffer.size": 16_000_000,
}
BUDGET_BYTES = 32_000_000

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
            config = DERIVED | {"queued.max.request.bytes": BUDGET_BYTES} | config
        else:
            options["wrapper"] = ["prlimit", f"--data={CAP_BYTES}"]
        self.node = manager.broker(config, **options)
        self.connect = self.node.connect
        with self.connect() as client:
            self.topic_id = client.create_topic(CANARY)
            client.wait_for_group_coordinator(CANARY)
            assert client.commit_offset(CANARY, CANARY, 0) == Error.NONE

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


def reply_size(client, request):
    """Sends a frame, and returns the size of its reply; None if the connection is closed."""
    try:
        client.send_bytes(request)
        return len(client.receive_frame())
    except ClosedError:
        return None
