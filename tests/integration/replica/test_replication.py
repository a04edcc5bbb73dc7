"""Leaders and followers while every broker stays registered. A frozen broker is neither fenced nor
dropped from an ISR here, so each test decides how far the high watermark can go."""

import os
import time

import pytest

from support.client import EARLIEST
from support.configs import Resource, alter, try_alter
from support.errors import Error
from support.fetching import FOREVER_MS, Session, by_partition, park, unpark, values, wanted
from support.records import build_batch
from support.replicas import (
    described,
    freeze,
    frozen,
    move_leader,
    reassign,
    stored_values,
    wait_for_isr,
    wait_identical,
)
from support.util import wait_until

RACKS = {1: "east", 2: "east", 3: "west"}
ALL = [1, 2, 3]

# With polls this long, anything that had to wait for one to end would fail its test.
CONFIG = {
    "broker.session.timeout.ms": 600_000,
    "replica.lag.time.max.ms": 1_200_000,
    "replica.fetch.wait.max.ms": 300_000,
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "num.replica.fetchers": 2,
}


@pytest.fixture(scope="module")
def cluster(module_lab):
    cluster = module_lab.cluster(3, CONFIG, controllers=1, start=False)
    for node_id, rack in RACKS.items():
        cluster[node_id].config["broker.rack"] = rack
    return cluster.start()


@pytest.fixture
def topic_id(cluster, topic):
    """One partition, led by broker 1, whose followers have both fetched."""
    created = cluster.create_topic(topic, assignment=[ALL])
    with cluster[1].connect() as client:
        assert client.produce(topic, [b"first"]).error_code == Error.NONE
    return created


@pytest.fixture
def long_polls(topic_id):
    """Followers poll briefly for a second after they are given a partition."""
    time.sleep(1.2)
    return topic_id


@pytest.fixture
def leader(cluster):
    with cluster[1].connect() as client:
        yield client


def send_produce(client, topic, batch, **fields):
    data = [{"name": topic, "partition_data": [{"index": 0, "records": batch}]}]
    client.send("produce", 12, {"acks": -1, "timeout_ms": 600_000, **fields}, topic_data=data)


def log_end(client, topic):
    return client.list_offset(topic, replica_id=-2).offset


def sent_west(cluster):
    return cluster[1].metrics().value("klamm_replication_sent_bytes_total", peer_rack="west")


def test_an_acknowledged_record_is_on_every_replica(cluster, topic):
    cluster.create_topic(topic, 6, config={"internal.segment.bytes": 500})
    for index in range(6):
        with cluster.leader(topic, index).connect() as client:
            for count in range(1, 12):
                assert client.produce(topic, [os.urandom(90)], index).error_code == Error.NONE
                sizes = [len(stored_values(node, topic, index)) for node in cluster.brokers]
                assert sizes == [count] * 3
        wait_identical(cluster.brokers, topic, index)


@pytest.mark.usefixtures("long_polls")
def test_a_new_partition_does_not_wait_for_a_long_poll_to_end(cluster, leader, topic):
    cluster.create_topic(topic + "-new", assignment=[ALL, ALL])
    for index in range(2):
        assert leader.produce(topic + "-new", [b"a"], index).error_code == Error.NONE


@pytest.mark.usefixtures("topic_id")
def test_nothing_is_visible_or_acknowledged_until_the_whole_isr_has_it(cluster, leader, topic):
    with cluster[1].connect() as producer, cluster[1].connect() as consumer:
        with frozen(cluster[3]):
            send_produce(producer, topic, build_batch([b"all"]))
            wait_until(lambda: log_end(leader, topic) == 2, "the append")
            assert leader.produce(topic, [b"one"], acks=1).base_offset == 2
            assert leader.list_offset(topic).offset == 1
            assert values(leader.fetch(topic)) == [b"first"]
            assert values(leader.fetch(topic, 2)) == []
            park(consumer, topic, 1)
            assert not producer.is_readable()
        assert producer.receive().responses[0].partition_responses[0].base_offset == 1
        assert values(unpark(consumer))[0] == b"all"


@pytest.mark.usefixtures("topic_id")
def test_a_write_that_waits_lets_the_next_ones_start(cluster, leader, topic):
    with cluster[1].connect() as producer:
        with frozen(cluster[2]):
            for i in range(5):
                send_produce(producer, topic, build_batch([b"%d" % i]))
            wait_until(lambda: log_end(leader, topic) == 6, "all five appends")
            assert not producer.is_readable()
        replies = [producer.receive().responses[0].partition_responses[0] for _ in range(5)]
    assert [(r.error_code, r.base_offset) for r in replies] == [(0, i) for i in range(1, 6)]


@pytest.mark.usefixtures("topic_id")
def test_a_retry_of_a_write_that_timed_out_waits_for_the_original(cluster, leader, topic):
    batch = build_batch([b"once"], producer_id=77, producer_epoch=0, base_sequence=0)
    with frozen(cluster[2]):
        assert leader.produce(topic, batch, timeout_ms=50).error_code == Error.REQUEST_TIMED_OUT
        send_produce(leader, topic, batch)
        assert not leader.is_readable(within=0.15)
    assert leader.receive().responses[0].partition_responses[0].base_offset == 1
    assert stored_values(cluster[2], topic) == [b"first", b"once"]


@pytest.mark.usefixtures("topic_id")
def test_a_followers_overtaken_fetch_does_not_hold_the_commit_back(cluster, leader, topic):
    with frozen(cluster[2], cluster[3]), cluster[1].connect() as follower:
        leader.produce(topic, [b"second"], acks=1)
        leader.fetch(topic, 1, replica_id=3)
        session = Session(follower, topic, {0: 2}, replica_id=2)
        session.send(replica_id=2, max_wait_ms=FOREVER_MS, min_bytes=1)
        assert not follower.is_readable(within=0.15)
        assert values(leader.fetch(topic, 1, replica_id=2)) == [b"second"]

        def is_committed():
            return leader.fetch(topic, 2, replica_id=3).high_watermark == 2

        wait_until(is_committed, "the commit")


def test_a_follower_points_clients_to_the_leader(cluster, topic, topic_id):
    with cluster[2].connect() as client:
        send_produce(client, topic, build_batch([b"x"]))
        reply = client.receive()
        assert client.fetch(topic, version=10).error_code == Error.NOT_LEADER_OR_FOLLOWER
        assert client.list_offset(topic).error_code == Error.NOT_LEADER_OR_FOLLOWER
        assert client.fetch(topic_id, version=16).error_code == Error.NONE
    refusal = reply.responses[0].partition_responses[0]
    assert refusal.error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert refusal.current_leader == {"leader_id": 1, "leader_epoch": 0}
    assert [(n.node_id, n.port, n.rack) for n in reply.node_endpoints] == [
        (1, cluster[1].port, "east")
    ]


def test_losing_the_lead_answers_parked_requests_with_the_new_leader(cluster, topic, topic_id):
    with cluster[1].connect() as producer, cluster[1].connect() as consumer, frozen(cluster[3]):
        topics = wanted(topic_id, {0: 1}, current_leader_epoch=0)
        consumer.send("fetch", 16, max_wait_ms=600_000, min_bytes=1, topics=topics)
        send_produce(producer, topic, build_batch([b"in doubt"]))
        assert not producer.is_readable(within=0.15)
        move_leader(cluster[2], topic, [2, 1, 3])

        produced = producer.receive().responses[0].partition_responses[0]
        fetched = consumer.receive()
    assert produced.error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert by_partition(fetched)[0].error_code == Error.FENCED_LEADER_EPOCH
    hint = {"leader_id": 2, "leader_epoch": 1}
    assert produced.current_leader == by_partition(fetched)[0].current_leader == hint
    assert [node.port for node in fetched.node_endpoints] == [cluster[2].port]


@pytest.mark.usefixtures("topic_id")
def test_a_new_leader_withholds_the_latest_offset_until_it_is_sure(cluster, leader, topic):
    with cluster[2].connect() as successor:
        with frozen(cluster[3]):
            leader.produce(topic, [b"uncommitted"], acks=1)
            wait_until(lambda: log_end(successor, topic) == 2, "the copy")
            move_leader(cluster[2], topic, [2, 1, 3])
            assert successor.list_offset(topic).error_code == Error.OFFSET_NOT_AVAILABLE
            assert successor.list_offset(topic, version=4).error_code == Error.LEADER_NOT_AVAILABLE
            assert successor.list_offset(topic, EARLIEST).offset == 0
            assert values(successor.fetch(topic, 2)) == []
        wait_until(lambda: successor.list_offset(topic).offset == 2, "the high watermark")


@pytest.mark.usefixtures("topic_id")
def test_the_new_leader_recognises_a_retry(cluster, leader, topic):
    batch = build_batch([b"once"], producer_id=78, producer_epoch=0, base_sequence=0)
    assert leader.produce(topic, batch).base_offset == 1
    move_leader(cluster[3], topic, [3, 1, 2])
    with cluster[3].connect() as client:
        assert client.produce(topic, batch).base_offset == 1
        assert client.produce(topic, [b"next"]).base_offset == 2
    wait_identical(cluster.brokers, topic)


@pytest.mark.usefixtures("topic_id")
def test_a_consumer_is_sent_to_the_replica_in_its_rack(leader, topic):
    for rack in ("east", "elsewhere", ""):
        served = leader.fetch(topic, rack_id=rack)
        assert (values(served), served.preferred_read_replica) == ([b"first"], -1)
    sent_on = leader.fetch(topic, 1, rack_id="west", max_wait_ms=600_000, min_bytes=1)
    assert (values(sent_on), sent_on.preferred_read_replica, sent_on.high_watermark) == ([], 3, 1)


@pytest.mark.usefixtures("long_polls")
def test_a_follower_serves_a_record_as_soon_as_it_is_committed(cluster, leader, topic):
    with cluster[3].connect() as consumer:
        with frozen(cluster[2]):
            leader.produce(topic, [b"pending"], acks=1)
            wait_until(lambda: log_end(consumer, topic) == 2, "the copy")
            assert values(consumer.fetch(topic, 2)) == []
            park(consumer, topic, 1, rack_id="west")
        assert values(unpark(consumer)) == [b"pending"]


@pytest.mark.usefixtures("long_polls")
def test_telling_followers_of_a_commit_leaves_their_fetches_parked(cluster, leader, topic):
    """So the next write reaches a follower that has not been able to ask again."""
    with cluster[3].connect() as follower:
        with frozen(cluster[2]):
            leader.produce(topic, [b"a"], acks=1)
            wait_until(lambda: log_end(follower, topic) == 2, "the copy")
            wait_until(lambda: leader.fetch(topic, 2, rack_id="west").preferred_read_replica == 3)
            freeze(cluster[3])
        with frozen(cluster[3]):
            wait_until(lambda: leader.list_offset(topic).offset == 2, "the commit")
            time.sleep(0.1)
            before = sent_west(cluster)
            leader.produce(topic, [b"b"], acks=1)
            wait_until(lambda: sent_west(cluster) > before, "the parked fetch to take the write")


@pytest.mark.usefixtures("long_polls")
def test_deleting_records_waits_for_the_followers(cluster, leader, topic):
    def delete(offset, timeout_ms):
        topics = [{"name": topic, "partitions": [{"partition_index": 0, "offset": offset}]}]
        reply = leader.call("delete_records", 2, topics=topics, timeout_ms=timeout_ms)
        return reply.topics[0].partitions[0].error_code, reply.topics[0].partitions[0].low_watermark

    leader.produce(topic, [b"second"])
    with frozen(cluster[2]):
        assert delete(1, 100) == (Error.REQUEST_TIMED_OUT, 0)
    assert delete(2, 600_000) == (Error.NONE, 2)
    for node in cluster.brokers:
        with node.connect() as client:
            assert client.list_offset(topic, EARLIEST, replica_id=-2).offset == 2


def test_a_replica_moves_with_its_data_from_the_log_start(cluster, leader, topic):
    cluster.create_topic(topic, assignment=[[1, 2]], config={"internal.segment.bytes": 100})
    for i in range(6):
        leader.produce(topic, [b"%d" % i])
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "offset": 4}]}]
    leader.call("delete_records", 2, topics=topics, timeout_ms=30000)

    reassign(cluster[1], topic, [3, 2])
    wait_until(lambda: described(cluster[3], topic).replica_nodes == [3, 2], "the reassignment")
    with cluster.leader(topic).connect() as client:
        assert [record.value for record in client.read_all(topic, offset=4)] == [b"4", b"5"]
    assert stored_values(cluster[3], topic) == [b"4", b"5"]
    wait_until(lambda: not list(cluster[1].data_dir.glob(f"{topic}-*")), "the old replica to go")


@pytest.mark.parametrize(("side", "node_id"), [("leader", 1), ("follower", 3)])
def test_a_throttle_slows_a_new_replica_but_not_the_isr(cluster, leader, topic, side, node_id):
    rate, replicas = (f"{side}.replication.throttled.{name}" for name in ("rate", "replicas"))
    cluster.create_topic(topic, assignment=[[1, 2]], config={replicas: "*"})
    for _ in range(4):
        leader.produce(topic, [bytes(900_000)])
    admin = cluster[node_id].connect()
    alter(admin, Resource.BROKER, node_id, {rate: 1000})

    reassign(cluster[1], topic, [1, 2, 3])
    wait_until(lambda: stored_values(cluster[3], topic), "the first fetch")
    assert leader.produce(topic, [b"not held back"]).error_code == Error.NONE
    time.sleep(0.3)
    assert len(stored_values(cluster[3], topic)) == 1
    with cluster[3].connect() as client:
        assert client.fetch(topic).error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert cluster[3].metrics().value("klamm_replication_lag_records", topic=topic) >= 3

    alter(admin, Resource.BROKER, node_id, {rate: None})
    wait_for_isr(cluster[1], topic, ALL)
    wait_identical(cluster.brokers, topic)


@pytest.mark.usefixtures("topic_id")
def test_a_throttle_list_must_name_partitions_and_brokers(leader, topic):
    for value, error in [("0:1, 0:2", Error.NONE), ("0", Error.INVALID_CONFIG)]:
        configs = {"leader.replication.throttled.replicas": value}
        assert try_alter(leader, Resource.TOPIC, topic, configs).error_code == error


def test_replicas_in_one_rack_cannot_meet_a_minimum_of_two(cluster, leader, topic):
    cluster.create_topic(topic, assignment=[[1, 2], [1, 3]], config={"klamm.min.insync.racks": 2})
    assert leader.produce(topic, [b"a"], 0).error_code == Error.NOT_ENOUGH_REPLICAS
    assert leader.produce(topic, [b"a"], 1).error_code == Error.NONE


def test_with_flush_messages_1_every_replica_syncs_each_write(cluster, leader, topic):
    def syncs():
        return [node.metrics().value("klamm_log_sync_seconds_count") for node in cluster.brokers]

    cluster.create_topic(topic, assignment=[ALL], config={"flush.messages": 1})
    before = syncs()
    assert [leader.produce(topic, [b"a"]).base_offset for _ in range(30)] == list(range(30))
    assert min(now - then for now, then in zip(syncs(), before, strict=True)) >= 30
    wait_identical(cluster.brokers, topic)


@pytest.mark.usefixtures("topic_id")
def test_replicated_bytes_are_counted_by_the_peers_rack(cluster, leader, topic):
    def counts():
        sent = cluster[1].metrics()
        return [
            sent.value("klamm_replication_sent_bytes_total", peer_rack="east"),
            sent.value("klamm_replication_sent_bytes_total", peer_rack="west"),
            cluster[3].metrics().value("klamm_replication_received_bytes_total", peer_rack="east"),
        ]

    batch, before = build_batch([bytes(5000)]), counts()
    leader.produce(topic, batch)
    expected = [count + len(batch) for count in before]
    wait_until(lambda: counts() == expected, "the counters")
