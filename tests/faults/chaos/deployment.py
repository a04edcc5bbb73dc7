"""The cluster under test: its nodes, each behind a proxy, and its topics."""

import collections
import contextlib
import shutil
import threading

from faults.chaos import store
from faults.chaos.slowdown import slowed, slowed_config
from support import admin
from support.cluster import Cluster
from support.configs import Resource, alter
from support.disk import SlowIO, SmallDisk
from support.errors import Error
from support.node import Klamm
from support.quorum import describe_quorum, voter_ids
from support.share_fetching import configure_group
from support.share_state import find_share_coordinator
from support.tiering import METADATA_TOPIC

PLAIN, TRANSACTIONAL = "plain", "transactional"
OFFSETS, TRANSACTION_STATE = "__consumer_offsets", "__transaction_state"
SHARE_STATE, DEAD_LETTERS = "__share_group_state", "dlq.shared"
PARTITIONS = {
    PLAIN: 3,
    TRANSACTIONAL: 2,
    OFFSETS: 2,
    TRANSACTION_STATE: 2,
    SHARE_STATE: 2,
    DEAD_LETTERS: 1,
}
REPLICAS = 3

SHARE_GROUP = "sharers"
SHARE_LOCK_MS = 1500
SHARE_GROUP_CONFIG = {
    "share.auto.offset.reset": "earliest",
    "share.isolation.level": "read_committed",
    "errors.deadletterqueue.topic.name": DEAD_LETTERS,
    "errors.deadletterqueue.copy.record.enable": True,
}

# Each layout has more brokers than REPLICAS, so that partitions can be reassigned.
LAYOUTS = {
    "3 of 4 brokers vote": {"brokers": 4, "voters": 3},
    "4 brokers, 3 controllers": {"brokers": 4, "controllers": 3},
    "5 brokers that vote": {"brokers": 5, "voters": 5},
    "4 brokers, 1 controller": {"brokers": 4, "controllers": 1},
}

# Timeouts short enough for a fault of a second to cause a failover, and files small enough for
# segments, snapshots and compaction to happen all the time.
CONFIG = {
    "num.network.threads": 2,
    "klamm.log.max.open.files": 24,
    "min.insync.replicas": 2,
    "auto.create.topics.enable": False,
    "broker.heartbeat.interval.ms": 200,
    "broker.session.timeout.ms": 700,
    "controller.quorum.election.timeout.ms": 400,
    "controller.quorum.request.timeout.ms": 1000,
    "klamm.quorum.snapshot.entries": 32,
    "klamm.unclean.recovery.wait.ms": 1000,
    "metadata.log.max.record.bytes.between.snapshots": 20000,
    "replica.lag.time.max.ms": 800,
    "replica.fetch.wait.max.ms": 350,
    "replica.fetch.backoff.ms": 100,
    "replica.socket.timeout.ms": 1500,
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "leader.imbalance.check.interval.seconds": 5,
    "log.cleaner.backoff.ms": 2000,
    "log.segment.delete.delay.ms": 100,
    "offsets.commit.timeout.ms": 1000,
    "offsets.topic.num.partitions": PARTITIONS[OFFSETS],
    "transaction.state.log.num.partitions": PARTITIONS[TRANSACTION_STATE],
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.session.timeout.ms": 2000,
    "group.consumer.session.timeout.ms": 2000,
    "group.share.assignment.interval.ms": 0,
    "group.share.min.record.lock.duration.ms": SHARE_LOCK_MS,
    "group.share.record.lock.duration.ms": SHARE_LOCK_MS,
    "share.coordinator.state.topic.num.partitions": PARTITIONS[SHARE_STATE],
    "share.coordinator.write.timeout.ms": 1000,
    "share.coordinator.snapshot.update.records.per.snapshot": 20,
    "share.coordinator.state.topic.prune.interval.ms": 3000,
}
SMALL_SEGMENTS = {"internal.segment.bytes": 20000}
SMALL_DISK_MEGABYTES = 96

# Connection options for requests that are simply retried or skipped if they time out.
SHORT_TIMEOUT = {"timeout": slowed(2)}


def partitions_of(*topics):
    return [f"{topic}-{index}" for topic in topics for index in range(PARTITIONS[topic])]


def split_partition(topic_partition):
    topic, _, index = topic_partition.rpartition("-")
    return topic, int(index)


def rack_of(node_id):
    return f"rack-{node_id}"


class Deployment:
    """A context manager. node.connect() bypasses the proxies, so network faults do not affect
    it."""

    def __init__(self, directory, layout, network):
        self.network = network
        self.is_open = False
        self.topic_ids = {}  # By name.
        self.small_disks = {}  # By node.
        self.store = None  # Unless the topics are tiered.
        self._resources = contextlib.ExitStack()
        self._ending = collections.defaultdict(threading.Lock)  # By node id.
        self.cluster = Cluster(directory, config=slowed_config(CONFIG), **LAYOUTS[layout])
        self.nodes = list(self.cluster.nodes.values())
        self.brokers = self.cluster.brokers
        self.voters = self.cluster.voters
        self._public = {n: {name: n.spare_port() for name in n.ports} for n in self.nodes}
        self.slow_io = {node: SlowIO(node) for node in self.nodes}
        self._write_addresses()
        for node in self.nodes:
            node.config["broker.rack"] = rack_of(node.node_id)
        self.addresses = {n.node_id: (n.host, self._public[n]["PLAINTEXT"]) for n in self.brokers}
        self.bootstrap = ",".join(self._address(node, "PLAINTEXT") for node in self.brokers)

    def _address(self, node, listener):
        """Controllers are reached by name, and brokers by address, because the clients use the
        brokers' addresses too and cannot resolve these names."""
        host = f"node{node.node_id}.test" if listener == "CONTROLLER" else node.host
        return f"{host}:{self._public[node][listener]}"

    def _advertise(self, node):
        advertised = (f"{name}://{self._address(node, name)}" for name in node.ports)
        node.config["advertised.listeners"] = ",".join(advertised)

    def _write_addresses(self):
        voters = ",".join(f"{v.node_id}@{self._address(v, 'CONTROLLER')}" for v in self.voters)
        for node in self.nodes:
            node.config["controller.quorum.voters"] = voters
            self._advertise(node)

    def controller_endpoint(self, node):
        """The host and the port at which the other nodes reach that controller."""
        host, _, port = self._address(node, "CONTROLLER").partition(":")
        return host, int(port)

    def move_controller(self, node):
        """Gives a stopped controller another address. The other nodes' files have it from their
        next start."""
        self._public[node]["CONTROLLER"] = node.spare_port()
        self._write_addresses()

    @contextlib.contextmanager
    def spare_controller(self, node_id):
        """Runs an empty controller that no other node's file names."""
        known = ",".join(self._address(voter, "CONTROLLER") for voter in self.voters)
        config = {"controller.quorum.voters": None, "controller.quorum.bootstrap.servers": known}
        directory = self.cluster.directory / f"spare-{node_id}"
        node = Klamm(directory, slowed_config(CONFIG) | config, node_id=node_id, roles="controller")
        SlowIO(node)  # Resolves the controllers' names.
        self._public[node] = {"CONTROLLER": node.spare_port()}
        self._advertise(node)
        try:
            self.start(node)
            yield node
        finally:
            self.network.stop_listening(node_id)
            node.close()
            del self._public[node]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            if node.process:
                node.process.kill()
                node.process.wait()
                node.process = None
            node.close()
        with self._resources:
            for node, disk in self.small_disks.items():
                node.data_dir.unlink()
                shutil.copytree(disk.host_path, node.data_dir)

    def use_small_disks(self):
        """Puts one voter and one other broker on a SmallDisk. The other nodes stay on the real
        disk, where fsync takes real time."""
        for node in (self.voters[0], self.brokers[-1]):
            disk = SmallDisk(node.directory / "mount", SMALL_DISK_MEGABYTES)
            self.small_disks[node] = self._resources.enter_context(disk)
            disk.attach(node)

    def use_store(self):
        """Makes the topics of the clients tiered."""
        self.store = store.Store(self.cluster.directory / "s3", self._resources)
        for node in self.brokers:
            node.config |= self.store.broker_config

    def open(self):
        for node in self.nodes:
            self.start(node)
        for node in self.nodes:
            node.wait_ready()
        self.cluster.start()
        config = SMALL_SEGMENTS | (store.TOPIC_CONFIG if self.store else {})
        for topic in (PLAIN, TRANSACTIONAL):
            self.cluster.create_topic(topic, PARTITIONS[topic], REPLICAS, config)
        with self.cluster.connect() as client:
            for key_type, topic in enumerate((OFFSETS, TRANSACTION_STATE)):
                client.find_coordinator("any", key_type)
                alter(client, Resource.TOPIC, topic, SMALL_SEGMENTS)
        self._prepare_share_group()
        self.is_open = True

    def _prepare_share_group(self):
        config = {"errors.deadletterqueue.group.enable": True}
        self.cluster.create_topic(DEAD_LETTERS, PARTITIONS[DEAD_LETTERS], REPLICAS, config)
        with self.cluster.connect() as client:
            self.topic_ids = {t.name: t.topic_id for t in client.metadata().topics}
            find_share_coordinator(client, SHARE_GROUP, self.topic_ids[PLAIN])
            alter(client, Resource.TOPIC, SHARE_STATE, SMALL_SEGMENTS)
        for node in self.brokers:
            with node.connect() as client:
                configure_group(client, SHARE_GROUP, SHARE_GROUP_CONFIG)

    def start(self, node):
        ports = {self._public[node][name]: own for name, own in node.ports.items()}
        self.network.listen(node.node_id, ports)
        node.start(wait=False)

    def end(self, node, *, kill):
        with self._ending[node.node_id]:
            node.kill() if kill else node.stop()
        self.network.stop_listening(node.node_id)

    def partitions(self, node):
        """Returns {topic_partition: the partition in that broker's Metadata response}."""
        with node.connect(**SHORT_TIMEOUT) as client:
            topics = client.metadata().topics
        return {f"{t.name}-{p.partition_index}": p for t in topics for p in t.partitions}

    def controller(self):
        """Returns the voter that reports itself as the quorum leader, or None."""
        for node in self.voters:
            with (
                contextlib.suppress(OSError),
                node.connect("CONTROLLER", **SHORT_TIMEOUT) as client,
            ):
                if describe_quorum(client).error_code == Error.NONE:
                    return node
        return None

    def check_processes(self):
        """Fails if a node has died, unless another fault is ending it."""
        for node in self.nodes:
            ending = self._ending[node.node_id]
            if ending.acquire(blocking=False):
                try:
                    if not node.is_running:
                        node.check()
                finally:
                    ending.release()

    def problem(self):
        """Returns the first reason why the cluster is not fully healthy, or None."""
        self.check_processes()
        try:
            return next(self._problems(), None)
        except (OSError, AssertionError) as error:
            return f"a node does not answer: {error}"

    def _problems(self):
        expected = partitions_of(*PARTITIONS)
        if self.store:
            expected += [f"{METADATA_TOPIC}-{i}" for i in range(store.METADATA_PARTITIONS)]
        for node in self.nodes:
            if node.http("/readyz")[0] != 200:
                yield f"node {node.node_id} is not ready"
        for node in self.brokers:
            partitions = self.partitions(node)
            for topic_partition in expected:
                found = partitions.get(topic_partition)
                if not found or found.leader_id < 0 or {*found.isr_nodes} != {*found.replica_nodes}:
                    yield f"node {node.node_id} has {topic_partition} as {found}"
        if moving := admin.reassignments(self.cluster):
            yield f"these are still moving: {moving}"
        if (ids := voter_ids(self.brokers[0])) != [node.node_id for node in self.voters]:
            yield f"the voters are {ids}"
        for node in self.voters if len(self.voters) > 1 else ():
            if "\nklamm_quorum_has_vote 1\n" not in node.http("/metrics")[1]:
                yield f"node {node.node_id} has no vote"
