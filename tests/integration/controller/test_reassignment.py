"""Moving partitions between brokers."""

import json

import pytest

from support.admin import PREFERRED, elect, reassign, reassignments, wait_for_partition
from support.errors import Error
from support.load import Load, assert_replicas_identical
from support.processes import kafka_tool
from support.replicas import stored_batches
from support.util import wait_until


@pytest.fixture(scope="module")
def cluster(module_lab):
    return module_lab.cluster(4, {"offsets.topic.replication.factor": 1})


def wait_for_replicas(cluster, topic, replicas, partition=0):
    wait_until(
        lambda: cluster.partition(topic, partition).replica_nodes == replicas,
        f"a move to {replicas}",
    )


def test_a_partition_moves_to_other_brokers_under_load(cluster, topic):
    cluster.create_topic(topic, assignment=[[1, 2]])
    with Load(cluster, topic) as load:
        for replicas in ([3, 4], [4, 2, 1], [1]):
            assert reassign(cluster, topic, replicas) == Error.NONE
            wait_for_replicas(cluster, topic, replicas)
            load.wait_for_progress()
        assert reassign(cluster, topic, [1, 3], version=0) == Error.NONE
    assert_replicas_identical(cluster, topic)
    assert reassignments(cluster) == {}
    for node_id in (2, 4):
        directory = cluster[node_id].data_dir / f"{topic}-0"
        wait_until(lambda path=directory: not path.exists(), "the old replica to be deleted")


def test_reordering_replicas_moves_no_leader_until_an_election(cluster, topic):
    cluster.create_topic(topic, assignment=[[1, 2]])
    assert reassign(cluster, topic, [2, 1]) == Error.NONE
    partition = cluster.partition(topic)
    assert (partition.replica_nodes, partition.leader_id, partition.leader_epoch) == ([2, 1], 1, 0)
    assert elect(cluster, topic, PREFERRED) == Error.NONE
    assert cluster.leader(topic).node_id == 2


def test_a_move_that_cannot_finish_is_listed_and_can_be_cancelled(cluster, topic):
    cluster.create_topic(topic, assignment=[[1, 2]])
    with cluster[1].connect() as client:
        client.produce(topic, [b"one"])
    cluster[4].stop()
    try:
        assert reassign(cluster, topic, [3, 4]) == Error.NONE
        wait_for_partition(cluster, topic, isr={1, 2, 3})
        assert reassignments(cluster) == {(topic, 0): ([3, 4, 1, 2], [3, 4], [1, 2])}
        assert reassign(cluster, topic, None) == Error.NONE
        assert cluster.partition(topic).replica_nodes == [1, 2]
        assert reassignments(cluster) == {}
    finally:
        cluster.start()
    assert_replicas_identical(cluster, topic)
    wait_until(lambda: not stored_batches(cluster[3], topic), "the added replica to be deleted")


def test_a_single_replica_takes_writes_until_a_new_one_has_caught_up(cluster, topic):
    cluster.create_topic(topic, config={"min.insync.replicas": 2}, assignment=[[1]])
    try:
        for node_id in (3, 4):
            cluster[node_id].stop()
        assert reassign(cluster, topic, [1, 3, 4]) == Error.NONE
        with cluster[1].connect() as client:
            wait_until(lambda: len(client.describe_topic(topic).partitions[0].replica_nodes) == 3)
            assert client.produce(topic, [b"copying"]).error_code == Error.NONE

            cluster[3].start()
            wait_for_partition(cluster, topic, isr={1, 3})
            cluster[3].stop()
            wait_until(lambda: client.describe_topic(topic).partitions[0].isr_nodes == [1])
            assert client.produce(topic, [b"alone"]).error_code == Error.NOT_ENOUGH_REPLICAS
    finally:
        cluster.start()
    wait_until(lambda: reassignments(cluster) == {})


def test_a_bad_move_is_refused(cluster, topic):
    cluster.create_topic(topic, assignment=[[1, 2]])
    for replicas in ([], [1, 1], [1, 9]):
        assert reassign(cluster, topic, replicas) == Error.INVALID_REPLICA_ASSIGNMENT
    assert reassign(cluster, topic, None) == Error.NO_REASSIGNMENT_IN_PROGRESS
    assert reassign(cluster, topic, [1], 1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    fixed = {"allow_replication_factor_change": False}
    assert reassign(cluster, topic, [1], **fixed) == Error.INVALID_REPLICATION_FACTOR
    assert cluster.partition(topic).replica_nodes == [1, 2]


@pytest.mark.full
def test_kafkas_tool_moves_a_partition_with_a_throttle(cluster, topic, tmp_path):
    cluster.create_topic(topic, assignment=[[1, 2]])
    with cluster[1].connect() as client:
        client.produce(topic, [b"one"])
    plan = tmp_path / "plan.json"
    moves = [{"topic": topic, "partition": 0, "replicas": [3, 4]}]
    plan.write_text(json.dumps({"version": 1, "partitions": moves}))
    options = ["--bootstrap-server", cluster.bootstrap, "--reassignment-json-file", plan]

    kafka_tool("reassign-partitions", *options, "--execute", "--throttle", 1_000_000)
    wait_for_replicas(cluster, topic, [3, 4])
    assert "is completed" in kafka_tool("reassign-partitions", *options, "--verify").stdout
    assert_replicas_identical(cluster, topic)
