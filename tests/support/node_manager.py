"""Creates and stops the nodes of a test or a module, and starts the Kafka that a run shares."""

import contextlib
import json
import socket
import tempfile
from pathlib import Path

from support.cluster import Cluster
from support.node import NODE_KINDS, Address, Kafka
from support.util import file_lock


class NodeManager:
    active = []  # noqa: RUF012 - class-wide, so that failure reports can show every node's log.

    def __init__(self, directory):
        self._directory = directory
        self._singles = []
        self._clusters = []

    def __enter__(self):
        NodeManager.active.append(self)
        return self

    def __exit__(self, *_):
        NodeManager.active.remove(self)
        with contextlib.ExitStack() as stack:
            for node in reversed(self.nodes):
                stack.callback(node.close)

    @property
    def nodes(self):
        return self._singles + [node for c in self._clusters for node in c.stopping_order()]

    def _new_directory(self, kind):
        return self._directory / f"{kind}-{len(self._singles) + len(self._clusters) + 1}"

    def broker(self, config=None, *, kind="klamm", start=True, **options):
        """Creates a single node. options are passed to node.Node."""
        node = NODE_KINDS[kind](self._new_directory(kind), config, **options)
        self._singles.append(node)
        return node.start() if start else node

    def cluster(self, brokers=3, config=None, *, start=True, **options):
        """Creates a cluster. options are passed to cluster.Cluster."""
        cluster = Cluster(self._new_directory("cluster"), brokers, config, **options)
        self._clusters.append(cluster)
        return cluster.start() if start else cluster


def shared_kafka(run_directory):
    """Returns the Kafka broker that all pytest workers share. The first worker to call this starts
    it. It dies with that worker's process, which xdist keeps alive until all workers finish."""
    state = run_directory / "kafka.json"
    with file_lock(run_directory / "kafka.lock"):
        with contextlib.suppress(FileNotFoundError, ConnectionError):
            address = Address("kafka", 1, json.loads(state.read_text()))
            socket.create_connection((address.host, address.port)).close()
            return address
        node = Kafka(Path(tempfile.mkdtemp(prefix="kafka-", dir=run_directory))).start()
        state.write_text(json.dumps(node.ports))
        return node
