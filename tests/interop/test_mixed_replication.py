"""The edges of replication between a Klamm broker and one of Apache Kafka's, each way round."""

import pytest

from support.client import EARLIEST
from support.cluster import FIRST_CONTROLLER_ID
from support.errors import Error
from support.fetching import park, unpark, values
from support.quorum import cluster_id
from support.replicas import (
    freeze,
    frozen,
    move_leader,
    reassign,
    stored_values,
    wait_for_isr,
    wait_identical,
)
from support.util import wait_until

pytestmark = pytest.mark.full

KLAMM, KAFKA = 1, 2
CONFIG = {
    "broker.session.timeout.ms": 600_000,
    "replica.fetch.max.bytes": 1,
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
}


def with_java(cluster):
    java = cluster.add(KAFKA, "broker", config={"broker.rack": "java"}, kind="kafka")
    java.cluster_id = cluster_id(cluster[FIRST_CONTROLLER_ID])
    return cluster.start()


@pytest.fixture(scope="module")
def cluster(module_lab):
    return with_java(module_lab.cluster(1, CONFIG, controllers=1))


@pytest.fixture(params=[[KLAMM, KAFKA], [KAFKA, KLAMM]], ids=["klamm-leads", "kafka-leads"])
def ids(request):
    return request.param


def delete_before(client, topic, offset):
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "offset": offset}]}]
    reply = client.call("delete_records", 2, topics=topics, timeout_ms=30000)
    assert reply.topics[0].partitions[0].low_watermark == offset, reply


def test_a_deposed_leader_cuts_back_to_its_successor(cluster, topic, ids):
    old, new = (cluster[node_id] for node_id in ids)
    cluster.create_topic(topic, assignment=[ids])
    with old.connect() as client:
        assert client.produce(topic, [b"shared"]).error_code == Error.NONE
    with frozen(new), old.connect() as client:
        # The follower's fetch may still be parked, and carry the first of these away.
        for value in (b"in flight", b"orphan", b"orphan"):
            client.produce(topic, [value], acks=1)
        freeze(old)
    with frozen(old), new.connect() as client:
        move_leader(new, topic, ids[::-1])
        wait_until(lambda: client.produce(topic, [b"successor"], acks=1).error_code == Error.NONE)

    wait_identical(cluster.brokers, topic)
    assert b"orphan" not in stored_values(old, topic)
    assert stored_values(old, topic)[-1] == b"successor"


def test_a_new_replica_starts_inside_the_leaders_first_batch(cluster, topic, ids):
    leader, follower = (cluster[node_id] for node_id in ids)
    cluster.create_topic(topic, assignment=[ids[:1]])
    with leader.connect() as client:
        for batch in ([b"0", b"1"], [b"2", b"3"], [b"4"]):
            client.produce(topic, batch)
        delete_before(client, topic, 3)
        reassign(leader, topic, ids)
        wait_for_isr(leader, topic, ids)
        assert stored_values(follower, topic) == [b"2", b"3", b"4"]

        delete_before(client, topic, 4)
    with follower.connect() as client:
        assert client.list_offset(topic, EARLIEST, replica_id=-2).offset == 4


def test_a_java_follower_hears_of_a_commit_before_its_poll_ends(new_cluster, topic):
    endless = ("replica.fetch.wait.max.ms", "replica.socket.timeout.ms", "replica.lag.time.max.ms")
    cluster = with_java(new_cluster(1, CONFIG | dict.fromkeys(endless, 600_000), controllers=1))
    cluster.create_topic(topic, assignment=[[KLAMM, KAFKA]])
    with cluster[KLAMM].connect() as producer, cluster[KAFKA].connect() as consumer:
        producer.produce(topic, [b"first"])
        assert producer.fetch(topic, rack_id="java").preferred_read_replica == KAFKA
        park(consumer, topic, 1)
        producer.produce(topic, [b"second"])
        assert values(unpark(consumer)) == [b"second"]
