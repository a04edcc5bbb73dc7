"""The procedure of docs/guides/back-up-and-restore.md for a cluster without a store."""

import pytest

from support.backups import committed_offset, destroy
from support.errors import Error
from support.processes import run
from support.replicas import wait_for_isr
from support.storage import fill, numbers, produce_when_possible, value_of


@pytest.mark.parametrize("size", [1, pytest.param(3, marks=pytest.mark.full)])
def test_a_cluster_returns_to_the_archives_of_its_stopped_nodes(new_cluster, tmp_path, size):
    cluster = new_cluster(size, {"offsets.topic.num.partitions": 1}, voters=size)
    cluster.create_topic("orders")
    fill(cluster.leader("orders").connect(), "orders", 20)
    client = cluster[cluster.connect().find_coordinator("group")].connect()
    client.wait_for_group_coordinator("group")
    assert client.commit_offset("group", "orders", 5) == Error.NONE
    cluster.stop()
    for node in cluster.brokers:
        run(["tar", "-czf", tmp_path / f"{node.node_id}.tar.gz", "-C", node.data_dir, "."])

    cluster.start()
    cluster.create_topic("later")
    produce_when_possible(cluster.leader("orders").connect(), "orders", value_of(99))
    destroy(*cluster.brokers)
    for node in cluster.brokers:
        node.data_dir.mkdir()
        run(["tar", "-xzf", tmp_path / f"{node.node_id}.tar.gz", "-C", node.data_dir])

    cluster.start()
    wait_for_isr(cluster, "orders", list(cluster.nodes))
    client = cluster.leader("orders").connect()
    produce_when_possible(client, "orders", value_of(20))
    assert numbers(client, "orders") == list(range(21))
    assert client.describe_topic("later").error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert committed_offset(cluster, "group", "orders") == 5
