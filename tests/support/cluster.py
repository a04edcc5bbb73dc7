"""A cluster of several nodes that share one controller quorum."""

import functools

import pytest

from support.errors import Error
from support.node import NODE_KINDS, new_cluster_id
from support.paths import KLAMM_BINARY
from support.util import wait_until

FIRST_CONTROLLER_ID = 101


@functools.cache
def has_libraft():
    return b"this build has no libraft" not in KLAMM_BINARY.read_bytes()


class Cluster:
    """Brokers have the ids 1, 2 and so on, and the first `voters` of them are also controllers.
    With `controllers`, the voters are instead that many controller-only nodes, with ids from 101.

    kind is a key of NODE_KINDS, or a function from a node id to such a key. options are passed to
    each Node."""

    def __init__(
        self, directory, brokers=3, config=None, *, voters=1, controllers=0, kind="klamm", **options
    ):
        self.directory = directory
        self.nodes = {}
        self.voters = []
        self._kind_of = kind if callable(kind) else lambda _: kind
        self._options = options
        self._config = {"offsets.topic.replication.factor": min(brokers, 3), **(config or {})}
        if controllers and brokers >= 3:
            # Keeps Kafka's defaults, of one replica and a minimum ISR of 1, on Klamm too.
            self._config.setdefault("default.replication.factor", 1)
        self._cluster_id = new_cluster_id()
        for node_id in range(FIRST_CONTROLLER_ID, FIRST_CONTROLLER_ID + controllers):
            self.add(node_id, "controller")
        for node_id in range(1, brokers + 1):
            is_voter = not controllers and node_id <= voters
            self.add(node_id, "broker,controller" if is_voter else "broker")

    def add(self, node_id, roles="broker", config=None, kind=None):
        """Returns a new node, not yet started."""
        kind = kind or self._kind_of(node_id)
        options = self._options | ({"cluster_id": self._cluster_id} if kind != "klamm" else {})
        directory = self.directory / f"node-{node_id}"
        config = self._config | (config or {})
        node = NODE_KINDS[kind](directory, config, node_id=node_id, roles=roles, **options)
        node.voters = self.voters
        if "controller" in roles:
            self.voters.append(node)
            if kind == "klamm" and len(self.voters) > 1 and not has_libraft():
                pytest.skip("this build has no libraft")
        self.nodes[node_id] = node
        return node

    def __getitem__(self, node_id):
        return self.nodes[node_id]

    @property
    def brokers(self):
        return [node for node in self.nodes.values() if "broker" in node.roles]

    @property
    def running_brokers(self):
        return [node for node in self.brokers if node.is_running]

    @property
    def bootstrap(self):
        return ",".join(node.bootstrap for node in self.brokers)

    def connect(self, **options):
        """Connects to the first running broker."""
        return self.running_brokers[0].connect(**options)

    def start(self):
        """Starts the stopped nodes, and waits until every broker lists every broker."""
        stopped = [node for node in self.nodes.values() if not node.is_running]
        for node in stopped:
            node.start(wait=False)
        for node in stopped:
            node.wait_ready()
        for node in self.brokers:
            with node.connect() as client:
                wait_until(
                    lambda c=client: len(c.metadata().brokers) == len(self.brokers),
                    f"{node} to list every broker",
                )
        return self

    def stopping_order(self):
        """Voters stop last, because a broker needs the quorum for its controlled shutdown."""
        return sorted(self.nodes.values(), key=lambda node: node in self.voters)

    def stop(self):
        for node in self.stopping_order():
            if node.is_running:
                node.stop()

    def create_topic(self, topic, partitions=1, replicas=None, config=None, *, assignment=None):
        """Returns the topic id once every running broker serves the topic."""
        replicas = replicas or min(len(self.brokers), 3)
        with self.connect() as client:
            created = client.create_topic(
                topic, partitions, replicas, config, assignment=assignment
            )
        for node in self.running_brokers:
            with node.connect() as client:
                client.wait_for_topic(topic)
        return created

    def partition(self, topic, index=0):
        """Returns the partition's leader_id, leader_epoch, replica_nodes and isr_nodes, from one
        broker's metadata."""
        with self.connect() as client:
            return client.describe_topic(topic).partitions[index]

    def leader(self, topic, index=0):
        """Waits until a running broker answers as the partition's leader, and returns it."""

        def serving():
            node = self.nodes.get(self.partition(topic, index).leader_id)
            if not node or not node.is_running:
                return None
            with node.connect() as client:
                return client.list_offset(topic, partition=index).error_code == Error.NONE and node

        return wait_until(serving, f"a leader for {topic}-{index}")
