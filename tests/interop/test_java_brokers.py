"""Apache Kafka's brokers under Klamm's controller, which proves its records and its answers."""

import pytest

from support.admin import PREFERRED, elect, reassign, wait_for_partition
from support.cluster import FIRST_CONTROLLER_ID
from support.errors import Error
from support.load import Load, assert_replicas_identical, wait_for_full_isr
from support.quorum import cluster_id

pytestmark = pytest.mark.full


def test_a_java_broker_joins_leads_follows_and_leaves(new_cluster, topic):
    snapshots_often = {"metadata.log.max.record.bytes.between.snapshots": 500}
    cluster = new_cluster(1, snapshots_often, controllers=1)
    cluster.create_topic(topic, assignment=[[1]], config={"retention.ms": -1})
    java = cluster.add(2, kind="kafka")
    java.cluster_id = cluster_id(cluster[FIRST_CONTROLLER_ID])
    cluster.start()

    with java.connect() as client:
        client.create_topic(f"{topic}-forwarded", 2, 2)
        assert client.new_producer_id() >= 0

    with Load(cluster, topic) as load:
        assert reassign(java, topic, [2, 1]) == Error.NONE
        wait_for_full_isr(cluster, topic)
        assert elect(java, topic, PREFERRED) == Error.NONE
        wait_for_partition(cluster, topic, leader=2)
        load.wait_for_progress()

        java.restart()
        wait_for_partition(cluster, topic, leader=1, isr={1, 2})
        assert "after a clean shutdown" in cluster[FIRST_CONTROLLER_ID].log
        assert elect(cluster, topic, PREFERRED) == Error.NONE
        load.wait_for_progress()

        java.kill()
        wait_for_partition(cluster, topic, leader=1, isr={1})
        load.wait_for_progress()
        java.start()
    assert_replicas_identical(cluster, topic)
