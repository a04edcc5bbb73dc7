"""A broker with 256 MB of memory, and a client that must be served whatever the others do."""

import contextlib
import os
import resource

from support.errors import Error
from support.fetching import values
from support.resource_usage import is_sanitized, status_bytes
from support.wire import ClosedError

CAP_BYTES = 256_000_000

# What the defaults come to under the cap. A sanitizer's shadow memory does not fit under any, so
# such a build is given these instead.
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

# The topic and the group of the client that is served.
CALM = "calm"


class Capped:
    """The cap is RLIMIT_DATA, which counts every private page that the process could write to,
    resident or not. Past it an allocation fails, and the broker aborts. The node has two
    processors, as on a machine of that size, and otherwise the default limits."""

    def __init__(self, lab, config=None, **options):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        config = {"num.network.threads": 2, **(config or {})}
        if is_sanitized():
            config = DERIVED | {"queued.max.request.bytes": BUDGET_BYTES} | config
        else:
            options["wrapper"] = ["prlimit", f"--data={CAP_BYTES}"]
        self.node = lab.broker(config, **options)
        self.connect = self.node.connect
        with self.connect() as client:
            self.topic_id = client.create_topic(CALM)
            client.wait_for_group_coordinator(CALM)
            assert client.commit_offset(CALM, CALM, 0) == Error.NONE

    def metric(self, name, **labels):
        return self.node.metrics().total(name, **labels)

    def buffered_bytes(self):
        return self.metric("klamm_network_buffered_bytes", server="broker")

    def assert_serves(self, listener=None, **options):
        """A new connection writes 100 KB, reads it back and commits; and the peak is in bounds."""
        value = os.urandom(100_000)
        with self.connect(listener, **options) as client:
            written = client.produce(CALM, [value])
            assert written.error_code == Error.NONE
            assert values(client.fetch(CALM, written.base_offset))[0] == value
            assert client.commit_offset(CALM, CALM, written.base_offset) == Error.NONE
        assert is_sanitized() or status_bytes(self.node, "VmHWM") < CAP_BYTES

    def send_on_many(self, count, data, listener=None):
        """Returns that many connections, on each of which as much of data was sent as would go."""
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
