"""The rows of the isolation benchmark.

Each is a generator. It starts its nodes and yields the bystanders, as (node, action) pairs. It then
injects its fault, checks that the fault took effect, and yields again while the fault still holds.
An election has no bystanders, and yields its duration instead."""

import contextlib
import itertools
import socket
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from bench.measure import default_options
from bench.report import KINDS
from support import acls, configs
from support.disk import SlowIO, use_host_names
from support.errors import Error
from support.fetching import wanted
from support.node_manager import NodeManager
from support.quorum import describe_quorum, quorum_leader
from support.records import build_batch
from support.util import unique, wait_until
from support.wire import encode_request, frame

ELECTION_PATIENCE_SECONDS = 30

# Enough bystanders' connections that every network thread has some.
_CONNECTIONS = 8
_ROLLING = {"segment.bytes": 1 << 20}


class Setting(NamedTuple):
    manager: NodeManager
    kind: str
    scale: float

    def scaled(self, count):
        return max(round(count * self.scale), 1)

    def sleep(self, seconds):
        time.sleep(seconds * self.scale)

    def broker(self, config=None, dir_count=1, **options):
        """Starts a node with its metadata apart from its log directories. Returns the node, its
        SlowIO and its last log directory."""
        node = self.manager.broker(start=False, **default_options(self.kind, config), **options)
        dirs = [node.directory / f"data{number}" for number in range(dir_count)]
        node.config["log.dirs"] = ",".join(map(str, dirs))
        node.config["metadata.log.dir"] = node.directory / "metadata"
        slow = SlowIO(node)
        return node.start(), slow, dirs[-1]

    def cluster(self):
        """Starts three combined nodes that know each other by name. Returns the cluster, and each
        node's SlowIO."""
        cluster = self.manager.cluster(3, voters=3, start=False, **default_options(self.kind))
        slow = [SlowIO(node) for node in cluster.brokers]
        use_host_names(cluster)
        return cluster.start(), slow


def producing(topic, index=0, size=100):
    batch = build_batch([bytes(size)])
    return lambda client: client.produce(topic, batch, index).error_code == Error.NONE


def fetching_in_turn(topic, count):
    """Reads the first batch of each partition in turn."""
    successes = 0

    def action(client):
        nonlocal successes
        has_records = bool(client.fetch(topic, 0, successes % count, limit=1).records)
        successes += has_records
        return has_records

    return action


def create_topics(client, names, replicas=1):
    topics = [{"name": name, "num_partitions": 1, "replication_factor": replicas} for name in names]
    reply = client.call("create_topics", 4, topics=topics, timeout_ms=60000)
    return all(topic.error_code == Error.NONE for topic in reply.topics)


def creating_a_topic(client):
    return create_topics(client, [unique()])


def changing_a_config(topic):
    values = itertools.count(10**9)

    def action(client):
        changes = {"retention.ms": next(values)}
        return not configs.try_alter(client, configs.Resource.TOPIC, topic, changes).error_code

    return action


def in_background(node, work):
    """Runs work(connection) on a thread, until it returns or the node goes away."""

    def run():
        with contextlib.suppress(OSError), node.connect() as client:
            work(client)

    threading.Thread(target=run, daemon=True).start()


def spread_over_two_disks(node, slow_dir, topic, config=None):
    """Creates a topic, and returns its 16 partitions on the healthy disk and its 16 in slow_dir."""
    with node.connect() as client:
        client.create_topic(topic, 32, config=config)
    slow = [index for index in range(32) if (slow_dir / f"{topic}-{index}").exists()]
    assert len(slow) == 16, slow
    return [index for index in range(32) if index not in slow], slow


def hung_writes(setting):
    node, slow_io, slow_dir = setting.broker(dir_count=2)
    healthy, slow = spread_over_two_disks(node, slow_dir, "t")
    yield [(node, producing("t", index)) for index in healthy[:_CONNECTIONS]]
    rule = slow_io.hold("write", slow_dir)
    for index in slow[:4]:
        in_background(node, producing("t", index))
    rule.wait_for_callers()
    setting.sleep(15)
    yield


def slow_syncs(setting):
    node, slow_io, slow_dir = setting.broker(dir_count=2)
    healthy, slow = spread_over_two_disks(node, slow_dir, "t", _ROLLING)
    with node.connect() as client:
        client.create_topic("configured")
        for index in slow:
            assert producing("t", index, 600_000)(client)
    rolling = producing("t", healthy[0], 100_000)
    yield [
        (node, action) for action in (rolling, changing_a_config("configured"), creating_a_topic)
    ]
    rule = slow_io.delay("sync", slow_dir, 10_000)
    for index in slow:
        in_background(node, producing("t", index, 600_000))
    rule.wait_for_callers()
    setting.sleep(12)
    yield


def cold_readers(setting):
    node, slow_io, data_dir = setting.broker()
    batches = 20
    with node.connect() as client:
        client.create_topic("live")
        client.create_topic("old", 32)
        for index in range(32):
            write = producing("old", index, 130_000)
            assert all(write(client) for _ in range(batches))
    yield [(node, creating_a_topic), (node, producing("live"))]
    rule = slow_io.delay("read", f"{data_dir.resolve()}/old-*", 500)

    def reading(index):
        return lambda client: [client.fetch("old", n, index, limit=1) for n in range(batches)]

    for index in range(32):
        in_background(node, reading(index))
    rule.wait_for_callers()
    setting.sleep(10)
    yield


def hung_dns(setting):
    cluster, slow = setting.cluster()
    cluster.create_topic("old", assignment=[[1, 2, 3], [2, 3, 1], [3, 1, 2]])
    yield [(cluster[index + 1], producing("old", index)) for index in range(3)]
    for slow_io in slow:
        slow_io.hold("lookup")
    # With these, each follower has a new partition on each leader.
    in_background(cluster[1], lambda client: create_topics(client, "abcdef", 3))
    with cluster.connect() as client:
        wait_until(lambda: client.describe_topic("f").partitions, "the new topics")
    setting.sleep(10)
    yield


def hung_dns_and_dead_voter(setting):
    cluster, slow = setting.cluster()
    leader = quorum_leader(cluster.voters)
    dead, other = (node for node in cluster.voters if node is not leader)
    assignment = [[leader.node_id], [other.node_id]]
    cluster.create_topic("flushed", config={"flush.messages": 1}, assignment=assignment)
    yield [(leader, producing("flushed", 0)), (other, producing("flushed", 1))]
    for slow_io in slow:
        slow_io.hold("lookup")
    dead.kill()
    setting.sleep(15)
    yield


def paused_consumer(setting):
    node, _, _ = setting.broker(wrapper=["prlimit", "--nofile=1024"])
    with node.connect() as client:
        for topic, count, size in (("other", 50, 100), ("wide", 300, 100_000)):
            client.create_topic(topic, count)
            assert all(producing(topic, index, size)(client) for index in range(count))
    yield [(node, fetching_in_turn("other", 50)), (node, producing("other"))]
    with node.connect() as paused:
        paused.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        paused.send("fetch", 12, topics=wanted("wide", dict.fromkeys(range(300), 0)))
        wait_until(paused.is_readable, "the start of the response")
        setting.sleep(5)
        yield


def scrape(setting):
    node, _, _ = setting.broker({"offsets.topic.num.partitions": 50})
    groups = [b"group-%06d" % number for number in range(setting.scaled(3000))]
    topics = [{"name": "wide", "partitions": [{"partition_index": i} for i in range(1000)]}]
    commit = {"group_id": groups[0].decode(), "topics": topics}
    request = frame(encode_request("offset_commit", 8, commit))
    with node.connect() as client:
        client.create_topic("wide", 1000)
        client.wait_for_group_coordinator("any")
        for group in groups:
            client.send_bytes(request.replace(groups[0], group))
            client.receive_frame()
        assert client.committed_offset(groups[-1].decode(), "wide", 999).committed_offset == 0
    yield [(node, producing("wide", index)) for index in range(_CONNECTIONS)]
    for _ in range(2):
        assert node.http("/metrics")[0] == 200
    yield


def many_acls(setting):
    node, _, _ = setting.broker(acls.AUTHORIZER | {"allow.everyone.if.no.acl.found": True})
    users = ["ANONYMOUS", *range(setting.scaled(10_000) - 1)]
    grants = [acls.Acl(f"User:{user}", acls.Operation.ALL, acls.Type.TOPIC, "*") for user in users]
    names = [f"topic-{number}" for number in range(setting.scaled(3000))]
    with node.connect() as client:
        assert create_topics(client, names)
        client.create_topic("live", _CONNECTIONS)
        for first in range(0, len(grants), 1000):
            assert not any(acls.try_create_acls(client, *grants[first : first + 1000]))
        wait_until(lambda: len(acls.list_acls(client)) == len(grants), "the ACLs")
    yield [(node, producing("live", index)) for index in range(_CONNECTIONS)]
    with node.connect() as client:
        for _ in range(5):
            assert len(client.metadata().topics) > len(names)
    yield


def slow_election(setting):
    cluster, slow = setting.cluster()
    yield []
    rules = [slow_io.delay("sync", "*", 400) for slow_io in slow]
    quorum_leader(cluster.voters).kill()
    began = time.monotonic()

    def leads(node):
        """A leader knows its high watermark once a majority has synced its first record."""
        with contextlib.suppress(OSError), node.connect("CONTROLLER", timeout=1) as client:
            described = describe_quorum(client)
            return described.error_code == Error.NONE and described.high_watermark >= 0
        return False

    while not any(map(leads, cluster.running_brokers)):
        if time.monotonic() - began > ELECTION_PATIENCE_SECONDS:
            break
        time.sleep(0.05)
    assert any(rule.hits for rule in rules)
    yield time.monotonic() - began


class Row(NamedTuple):
    set_up: Callable
    title: str
    kinds: tuple = KINDS
    is_election: bool = False


ROWS = {
    row.set_up.__name__: row
    for row in (
        Row(hung_writes, "Writes to one of two `log.dirs` hang for 15 s"),
        Row(slow_syncs, "Syncs on one disk take 10 s while 16 partitions roll"),
        Row(cold_readers, "32 cold readers at 500 ms a read"),
        Row(hung_dns, "DNS hangs, and topics are created"),
        Row(hung_dns_and_dead_voter, "DNS hangs while one voter is dead"),
        Row(paused_consumer, "With 1,024 descriptors, a consumer of 300 partitions stops reading"),
        # Kafka has no metrics of committed offsets.
        Row(scrape, "A scrape with 3 million committed offsets", kinds=("klamm",)),
        Row(many_acls, "Metadata for 3,000 topics with 10,000 ACLs on `*`"),
        Row(
            slow_election,
            "The election after a controller dies, with 400 ms syncs",
            is_election=True,
        ),
    )
}
