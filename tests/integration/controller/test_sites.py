"""A cluster stretched over two sites, with its controller at a third."""

import pytest

from support.admin import set_config, wait_for_partition
from support.errors import Error
from support.load import Load, assert_replicas_identical, wait_for_full_isr
from support.util import wait_until

EAST, WEST = {1, 2}, {3, 4}
BOTH_SITES = {"min.insync.replicas": 2, "klamm.min.insync.racks": 2}


@pytest.fixture
def cluster(new_cluster):
    cluster = new_cluster(4, {"offsets.topic.replication.factor": 4}, controllers=1, start=False)
    for node in cluster.brokers:
        node.config["broker.rack"] = "east" if node.node_id in EAST else "west"
    return cluster.start()


def wait_for_leaders(cluster, topic, node_ids):
    def leaders():
        with cluster.connect() as client:
            return {p.leader_id for p in client.describe_topic(topic).partitions}

    wait_until(lambda: leaders() == node_ids, f"{node_ids} to lead")


def test_one_setting_moves_leadership_to_a_site_and_keeps_it_there(cluster, topic):
    cluster.create_topic(topic, 4, 2)
    for index in range(4):
        assert len(EAST.intersection(cluster.partition(topic, index).replica_nodes)) == 1
    with Load(cluster, topic) as load:
        set_config(cluster, "klamm.preferred.leader.rack", "west")
        wait_for_leaders(cluster, topic, WEST)
        load.wait_for_progress()

        cluster[3].restart()
        wait_for_full_isr(cluster, topic)
        wait_for_leaders(cluster, topic, WEST)

        set_config(cluster, "klamm.preferred.leader.rack", "east", topic=topic)
        wait_for_leaders(cluster, topic, EAST)
        load.wait_for_progress()
    assert_replicas_identical(cluster, topic)


def test_losing_the_leading_site_loses_nothing_that_was_acknowledged(cluster, topic):
    """The procedure of docs/guides/span-sites.md."""
    for key, value in (BOTH_SITES | {"klamm.preferred.leader.rack": "east"}).items():
        set_config(cluster, key, value)
    cluster.create_topic(topic, 4, 4)
    with Load(cluster, topic) as load:
        for node_id in EAST:
            cluster[node_id].kill()
        wait_for_partition(cluster, topic, isr=WEST)
        with cluster[cluster.partition(topic).leader_id].connect() as client:
            wait_until(
                lambda: client.produce(topic, [b"refused"]).error_code == Error.NOT_ENOUGH_REPLICAS,
                "the new leader to refuse a write",
            )
        set_config(cluster, "klamm.min.insync.racks", 1)
        set_config(cluster, "klamm.preferred.leader.rack", "west")
        load.wait_for_progress()

        cluster.start()
        wait_for_full_isr(cluster, topic)
        set_config(cluster, "klamm.min.insync.racks", 2)
        load.wait_for_progress()
        wait_for_leaders(cluster, topic, WEST)
        assert cluster.connect().find_coordinator(load.group) in WEST
    assert_replicas_identical(cluster, topic)


def test_a_site_that_fell_out_of_the_isr_can_still_take_over(cluster, topic):
    cluster.create_topic(topic, assignment=[[1, 2, 3, 4]], config=BOTH_SITES)
    with cluster[1].connect() as client:
        assert client.produce(topic, [b"on both sites"]).error_code == Error.NONE
        cluster[3].stop()
        cluster[4].stop()
        wait_for_partition(cluster, topic, isr=EAST, elr={4})
        assert client.produce(topic, [b"refused"]).error_code == Error.NOT_ENOUGH_REPLICAS
        assert client.produce(topic, [b"never shown"], acks=1).error_code == Error.NONE
        assert [record.value for record in client.read_all(topic)] == [b"on both sites"]

    for node_id in EAST:
        cluster[node_id].kill()
    for node_id in WEST:
        cluster[node_id].start()
    wait_for_partition(cluster, topic, leader=4, isr=WEST)
    set_config(cluster, "klamm.min.insync.racks", 1, topic=topic)
    with cluster.leader(topic).connect() as client:
        assert client.produce(topic, [b"in the west"]).error_code == Error.NONE
        assert [r.value for r in client.read_all(topic)] == [b"on both sites", b"in the west"]
    cluster.start()
    assert_replicas_identical(cluster, topic)
