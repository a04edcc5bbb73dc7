"""A name server that hangs or fails stops nothing between nodes that have resolved each other."""

import contextlib
import os
import time
from pathlib import Path

import pytest

from support.disk import SlowIO, use_host_names
from support.errors import Error
from support.replicas import wait_for_isr
from support.util import wait_until

# A follower's long poll outlasts the test, so a new partition is replicated only if the follower
# interrupts it.
ENDLESS_POLLS = {
    "replica.fetch.wait.max.ms": 600_000,
    "replica.lag.time.max.ms": 1_200_000,
    "replica.socket.timeout.ms": 1_200_000,
}


@pytest.fixture
def named_cluster(new_cluster):
    """Returns a function that starts a cluster, and gives it and each node's SlowIO by id."""
    slow = {}

    def start(*arguments, **options):
        cluster = new_cluster(*arguments, start=False, **options)
        slow.update({node_id: SlowIO(node) for node_id, node in cluster.nodes.items()})
        use_host_names(cluster)
        return cluster.start(), slow

    yield start
    for node in slow.values():
        node.clear_rules()


def connections_to(node, port):
    """The inodes of a node's established connections to a port."""
    links = set()
    for path in Path(f"/proc/{node.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.add(os.readlink(path))
    rows = map(str.split, Path(f"/proc/{node.pid}/net/tcp").read_text().splitlines())
    inodes = {row[9] for row in rows if row[2].endswith(f":{port:04X}") and row[3] == "01"}
    return {inode for inode in inodes if f"socket:[{inode}]" in links}


def assert_replicates(leader, topic):
    with leader.connect() as client:
        assert client.produce(topic, [b"x"]).error_code == Error.NONE
    wait_for_isr(leader, topic, [1, 2])


def wait_for_long_poll(leader):
    def fetch_count():
        return leader.metrics().total("klamm_requests_total", api="Fetch", role="broker")

    def is_quiet():
        count = fetch_count()
        time.sleep(0.2)
        return count == fetch_count()

    wait_until(is_quiet, "the follower to wait in a Fetch")


def test_a_new_topic_costs_the_follower_no_connection(named_cluster):
    cluster, slow = named_cluster(2, ENDLESS_POLLS)
    cluster.create_topic("old", assignment=[[1, 2]])
    assert_replicates(cluster[1], "old")
    wait_for_long_poll(cluster[1])
    before = connections_to(cluster[2], cluster[1].port)

    slow[2].hold("lookup")
    for topic in ("new", "newer"):
        cluster.create_topic(topic, assignment=[[1, 2]])
        assert_replicates(cluster[1], topic)
        assert_replicates(cluster[1], "old")
    assert before
    assert before <= connections_to(cluster[2], cluster[1].port)


@pytest.mark.parametrize("fault", ["hangs", "fails"])
def test_a_follower_reconnects_to_the_last_good_address(named_cluster, fault):
    cluster, slow = named_cluster(2, {"min.insync.replicas": 2}, controllers=1)
    cluster.create_topic("t", assignment=[[1, 2]])
    assert_replicates(cluster[1], "t")

    rule = slow[2].hold("lookup") if fault == "hangs" else slow[2].fail_lookups()
    cluster[1].stop()
    cluster[1].start()
    cluster.create_topic("after", assignment=[[1, 2]])
    assert_replicates(cluster[1], "after")
    assert rule.hits > 0
    assert cluster[2].metrics().total("klamm_dns_stale_answers_total") > 0


def test_a_dead_voter_takes_one_look_up_at_a_time(named_cluster):
    cluster, slow = named_cluster(3, voters=3)
    cluster.create_topic("flushed", assignment=[[1]], config={"flush.messages": 1})
    cluster[3].kill()
    rules = [slow[node_id].hold("lookup", "node3.test") for node_id in (1, 2)]

    def attempts():
        return sum(cluster[n].metrics().total("klamm_dns_stale_answers_total") for n in (1, 2))

    wait_until(lambda: attempts() >= 10, "ten attempts to reach the dead voter")
    assert max(rule.waiting for rule in rules) == 1
    with cluster[1].connect() as client:
        wait_until(lambda: client.produce("flushed", [b"x"]).error_code == Error.NONE, "a write")

    cluster[3].start()
    cluster.create_topic("everywhere", replicas=3)


def test_a_slow_look_up_still_finds_a_host_that_has_moved(named_cluster):
    cluster, slow = named_cluster(2, {"min.insync.replicas": 2}, controllers=1)
    cluster.create_topic("t", assignment=[[1, 2]])
    assert_replicates(cluster[1], "t")

    cluster[1].stop()
    cluster[1].host = "127.0.0.2"
    for node in slow.values():
        node.resolve("node1.test", "127.0.0.2", ms=300)
    cluster[1].start()
    cluster.create_topic("after", assignment=[[1, 2]])
    assert_replicates(cluster[1], "after")
