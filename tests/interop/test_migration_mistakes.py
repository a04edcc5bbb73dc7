"""Starting the wrong kind of node, or the wrong file, during a migration does no harm."""

import contextlib
import json

import pytest

from support.cli import UNHEALTHY, Cli, klamm
from support.migration import combined_kafka_cluster
from support.migration_steps import quota_users, set_quota, start_as
from support.quorum import (
    describe_quorum,
    metadata_dir,
    quorum_leader,
    stored_batches,
    topic_names,
    wait_for_vote,
)
from support.replicas import frozen
from support.util import wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]


def describe(voters):
    with quorum_leader(voters).connect("CONTROLLER") as client:
        return describe_quorum(client)


def assert_kafka_refuses(node, cause):
    start_as(node, "kafka", wait=False)
    wait_until(lambda: not node.is_running, "Kafka to exit", 180)
    assert node.wait_exit() != 0
    assert cause in node.log


def test_klamm_in_the_place_of_one_of_kafkas_voters_is_not_counted(lab):
    cluster = combined_kafka_cluster(lab)
    leader = quorum_leader(cluster.voters)
    mistaken, other = (node for node in cluster.voters if node is not leader)
    mistaken.stop()
    start_as(mistaken, "klamm")
    observer = cluster.add(4, kind="klamm").start()
    wait_until(lambda: [o.replica_id for o in describe([leader, other]).observers] == [4], "node 4")
    said = Cli(observer.bootstrap)("migrate", "status", status=UNHEALTHY).stdout
    assert f"Node {mistaken.node_id} runs Klamm as a combined node, and cannot vote" in said

    # The leader's disk is now the only one that can store a change.
    leader = quorum_leader([leader, other])
    (other,) = set(cluster.voters) - {leader, mistaken}
    with leader.connect("CONTROLLER", timeout=20) as client, frozen(other):
        acknowledged = None
        with contextlib.suppress(TimeoutError):
            acknowledged = set_quota(client)
        assert not acknowledged

    # Kafka takes the directory back, unless the node has been split.
    mistaken.kill()
    klamm("migrate", "split", mistaken.config_path)
    assert_kafka_refuses(mistaken, "__cluster_metadata-0")
    klamm("migrate", "merge", mistaken.config_path)
    with start_as(mistaken, "kafka").connect() as client:
        user = wait_until(lambda: set_quota(client), "a metadata change")
    wait_until(lambda: user in quota_users(observer), "the change to reach Klamm")
    observer.stop()
    for node in cluster.voters:
        node.kill()


def test_kafka_in_the_place_of_one_of_klamms_voters_disturbs_nobody(lab):
    cluster = lab.cluster(1, controllers=3, kind="swappable", start=False)
    for node in cluster.nodes.values():
        node.kind = "klamm"
    cluster.start().create_topic("before")
    broker, mistaken, others = cluster[1], cluster[101], cluster.voters[1:]
    for node in cluster.voters:
        wait_for_vote(node)
    mistaken.kill()
    batches = stored_batches(mistaken)
    assert_kafka_refuses(mistaken, "Run klamm migrate hand-back")
    assert stored_batches(mistaken) == batches

    klamm("migrate", "hand-back", mistaken.config_path)
    start_as(mistaken, "kafka")
    leader = quorum_leader(others)
    (follower,) = set(others) - {leader}
    leader.kill()
    wait_until(
        lambda: follower.metrics().total("klamm_requests_total", api="Vote") >= 5,
        "Kafka to stand for election again and again",
    )
    kafkas_epoch = json.loads((metadata_dir(mistaken) / "quorum-state").read_text())["leaderEpoch"]
    assert kafkas_epoch <= follower.metrics().value("klamm_quorum_epoch")

    start_as(leader, "klamm")
    cluster.create_topic("afterwards")
    mistaken.stop()
    wait_for_vote(start_as(mistaken, "klamm"))
    assert topic_names(broker) == {"before", "afterwards"}
    assert "fenced" not in broker.log
