"""Power cuts under real clients. KLAMM_SEED repeats the choices."""

import errno

import pytest

from support.admin import wait_for_partition
from support.disk import FaultyDisk, seeded_random
from support.errors import Error
from support.load import Load, assert_replicas_identical, wait_for_full_isr
from support.quorum import topic_names
from support.records import build_batch
from support.replicas import stored_values
from support.storage import files, fill, numbers, reconnect_synced, value_of
from support.util import wait_until

# Each cut rewrites every file, so several short lives cost less than one long one.
LENGTHS = [1, *[pytest.param(5, marks=pytest.mark.full)] * 4]

FLUSHED = {"flush.messages": 1}
SMALL = {"internal.segment.bytes": 2000}
CLUSTER = {
    "min.insync.replicas": 2,
    "controller.quorum.election.timeout.ms": 300,
    "klamm.quorum.snapshot.entries": 16,
    "replica.high.watermark.checkpoint.interval.ms": 100,
}
EAGER_CLIENTS = {
    "batch.size": 1000,
    "reconnect.backoff.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 300,
}


@pytest.fixture
def disk(new_broker):
    disk = FaultyDisk(new_broker(start=False))
    disk.node.start()
    yield disk
    disk.clear_rules()


def faulty_cluster(new_cluster, config, **options):
    cluster = new_cluster(3, config, start=False, **options)
    disks = {node.node_id: FaultyDisk(node) for node in cluster.nodes.values()}
    return cluster.start(), disks


@pytest.mark.parametrize(("config", "kept"), [(FLUSHED, 5), ({"flush.ms": 0}, 5), ({}, 0)])
def test_a_lone_node_keeps_exactly_what_it_was_told_to_sync(disk, topic, config, kept):
    client = disk.node.connect()
    client.create_topic(topic, config=config)
    fill(client, topic, 5)
    disk.cut_power()
    assert numbers(reconnect_synced(disk.node.start(), topic), topic) == list(range(kept))


@pytest.mark.parametrize("acks", [1, -1])
def test_producers_wait_for_an_fsync_and_share_the_next(disk, topic, acks):
    clients = [disk.node.connect() for _ in range(20)]
    clients[0].create_topic(topic, config=FLUSHED)
    fill(clients[0], topic, 1)
    syncs = disk.node.metrics().value("klamm_log_sync_seconds_count")
    disk.hold("sync", f"*/{topic}-0/*.log")
    data = [{"name": topic, "partition_data": [{"index": 0, "records": build_batch([b"1"])}]}]
    for client in clients:
        client.send("produce", 12, {"timeout_ms": 60000}, acks=acks, topic_data=data)
    wait_until(lambda: len(stored_values(disk.node, topic)) == 21, "the appends")
    assert numbers(disk.node.connect(), topic) == [0]

    disk.clear_rules()
    for client in clients:
        assert client.receive().responses[0].partition_responses[0].error_code == Error.NONE
    # The metadata log may be synced meanwhile too.
    assert disk.node.metrics().value("klamm_log_sync_seconds_count") - syncs <= 4
    disk.cut_power()
    assert len(reconnect_synced(disk.node.start(), topic).read_all(topic)) == 21


@pytest.mark.parametrize("acks", [1, -1])
def test_a_retry_of_what_a_killed_process_never_synced_is_synced(disk, topic, acks):
    client = disk.node.connect()
    client.create_topic(topic, config=FLUSHED)
    identity = {"producer_id": client.new_producer_id(), "producer_epoch": 0, "base_sequence": 0}
    batch = build_batch([value_of(0)], **identity)
    disk.kill_before("sync", f"*/{topic}-0/*.log")
    with pytest.raises(ConnectionError):
        client.produce(topic, batch)
    disk.wait_for_death()

    assert (
        reconnect_synced(disk.node.start(), topic).produce(topic, batch, acks=acks).base_offset == 0
    )
    disk.cut_power()
    assert numbers(reconnect_synced(disk.node.start(), topic), topic) == [0]


def test_a_follower_syncs_what_it_has_before_it_says_so(new_cluster, topic):
    cluster = new_cluster(2, {"min.insync.replicas": 2}, start=False)
    disk = FaultyDisk(cluster[2])
    cluster.start().create_topic(topic, assignment=[[1, 2]], config=FLUSHED | SMALL)
    client = cluster[1].connect()
    fill(client, topic, 11)
    wait_until(lambda: len(stored_values(cluster[2], topic)) == 11)
    # The next record starts a segment, whose name cannot be synced for want of a descriptor.
    disk.fail("open", f"*/{topic}-0", errno.EMFILE)
    reply = client.produce(topic, [value_of(11)], timeout_ms=300)
    assert reply.error_code == Error.REQUEST_TIMED_OUT
    disk.clear_rules()
    wait_until(lambda: client.list_offset(topic).offset == 12, "the commit")
    disk.cut_power()
    assert len(stored_values(cluster[2], topic)) == 12


def test_a_torn_metadata_write_does_not_stop_a_lone_node(disk):
    disk.node.connect().create_topic("first")
    disk.kill_before("sync", "*/__cluster_metadata-0/*.log")
    (segment,) = files(disk.node, "__cluster_metadata")
    synced = segment.stat().st_size
    with pytest.raises(ConnectionError):
        disk.node.connect().create_topic("second", partitions=40)
    disk.wait_for_death()
    with segment.open("r+b") as file:
        file.seek(synced + 600)
        file.write(bytes(512))
    assert topic_names(disk.node.start()) == {"first"}


def test_the_last_replica_in_sync_does_not_lead_after_a_power_cut(new_cluster, topic):
    cluster, disks = faulty_cluster(new_cluster, CLUSTER, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    fill(cluster[1].connect(), topic, 10)
    cluster[2].stop()
    disks[1].cut_power()
    assert stored_values(cluster[1], topic) == []

    cluster[1].start()
    wait_for_partition(cluster[1], topic, leader=-1, elr={2})
    cluster[2].start()
    wait_for_partition(cluster[1], topic, isr={1, 2})
    assert numbers(cluster.leader(topic).connect(), topic) == list(range(10))


@pytest.mark.parametrize("rounds", LENGTHS)
def test_a_cut_on_one_replica_loses_nothing_at_acks_all(new_cluster, topic, rounds):
    rng = seeded_random()
    cluster, disks = faulty_cluster(new_cluster, CLUSTER, voters=3)
    cluster.create_topic(topic, 3, config={"internal.segment.bytes": 10_000})
    with Load(cluster, topic, EAGER_CLIENTS, pause=0.02) as load:
        for _ in range(rounds):
            disk = disks[cluster.leader(topic, rng.randrange(3)).node_id]
            disk.kill_before(one_in=rng.choice([3, 30]))
            disk.wait_for_death()
            disk.cut_power(rng)
            if rng.random() < 0.5:
                load.wait_for_progress()
            disk.node.start()
            wait_for_full_isr(cluster, topic)
            load.wait_for_progress()
    assert_replicas_identical(cluster, topic)


@pytest.mark.parametrize("rounds", LENGTHS)
def test_a_cut_on_every_replica_loses_nothing_with_flush_messages(new_cluster, topic, rounds):
    rng = seeded_random()
    config = CLUSTER | {"log.flush.interval.messages": 1, "broker.session.timeout.ms": 3000}
    cluster, disks = faulty_cluster(new_cluster, config, voters=3)
    cluster.create_topic(topic, 3, config={"internal.segment.bytes": 10_000})
    with Load(cluster, topic, EAGER_CLIENTS, pause=0.02) as load:
        for _ in range(rounds):
            for disk in rng.sample(list(disks.values()), 3):
                disk.kill()
            for disk in disks.values():
                disk.cut_power(rng)
            cluster.start()
            load.wait_for_progress()
    assert_replicas_identical(cluster, topic)
