"""Apache Kafka's brokers under Klamm's controller, which proves its records and its answers, and
what Klamm's brokers must do without under Kafka's."""

import pytest

from support.admin import PREFERRED, elect, reassign, wait_for_partition
from support.cluster import FIRST_CONTROLLER_ID
from support.configs import Resource, try_alter
from support.errors import Error
from support.load import Load, assert_replicas_identical, wait_for_full_isr
from support.quorum import assert_refuses, cluster_id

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


def test_the_rack_settings_are_refused_under_kafkas_controller(new_cluster, topic):
    cluster = new_cluster(0, controllers=1, kind="kafka", start=False)
    off = ["group", "transaction", "share", "streams"]
    cluster[FIRST_CONTROLLER_ID].format_arguments = [
        "--release-version=4.2",
        *(f"--feature={name}.version=0" for name in off),
    ]
    cluster[FIRST_CONTROLLER_ID].config["offsets.topic.replication.factor"] = 1
    broker = cluster.add(1, config={"offsets.topic.replication.factor": 1}, kind="klamm")
    cluster.start()
    cluster.create_topic(topic)
    settings = {"klamm.min.insync.racks": 2, "klamm.preferred.leader.rack": "east"}
    with broker.connect() as client:
        for key, value in settings.items():
            refusal = try_alter(client, Resource.BROKER, "", {key: value})
            assert "needs Klamm's controller" in refusal.error_message
            refusal = try_alter(client, Resource.TOPIC, topic, {key: value})
            assert refusal.error_code == Error.INVALID_CONFIG
    broker.stop()
    broker.config["klamm.min.insync.racks"] = 2
    assert_refuses(broker, "klamm.min.insync.racks needs Klamm's controller")
