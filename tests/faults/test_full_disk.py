"""A real file system that fills up, with records or with another program's file."""

import contextlib

import pytest

from support.client import EARLIEST
from support.configs import Resource, alter
from support.disk import SmallDisk
from support.errors import Error
from support.load import assert_replicas_identical
from support.quorum import quorum_leader, topic_names
from support.records import build_batch
from support.replicas import wait_for_isr
from support.storage import (
    SMALL_SEGMENTS,
    delete_records,
    fill,
    numbers,
    produce_when_possible,
    reconnect,
)
from support.util import wait_until

MEGABYTE_SEGMENTS = {"segment.bytes": 1 << 20}


@pytest.fixture
def disk(tmp_path):
    with SmallDisk(tmp_path / "disk") as disk:
        yield disk


@pytest.fixture
def broker(disk, new_broker):
    return disk.attach(new_broker(start=False)).start()


def produce_until_refused(client, topic, size):
    """Returns how many batches were taken."""
    batch = build_batch([b"0" * size])
    for count in range(200):
        error = client.produce(topic, batch).error_code
        if error != Error.NONE:
            assert error == Error.KAFKA_STORAGE_ERROR
            return count
    raise AssertionError("the disk never filled")


def test_writes_are_refused_early_and_the_rest_goes_on(broker, topic, group):
    client = broker.connect()
    client.create_topic(topic, config=MEGABYTE_SEGMENTS)
    count = produce_until_refused(client, topic, 100_000)
    assert broker.metrics().value("klamm_log_dir_usable_bytes") > 500_000
    client.wait_for_group_coordinator(group)
    assert client.commit_offset(group, topic, 3) == Error.NONE

    broker.restart(kill=True)
    client = reconnect(broker, topic)
    assert client.produce(topic, [b"0"]).error_code == Error.KAFKA_STORAGE_ERROR
    assert len(client.read_all(topic, offset=count - 15)) == 15
    delete_records(client, topic, 50)
    produce_when_possible(client, topic, b"0")
    assert client.list_offset(topic).offset == count + 1


def test_the_reserve_file_does_not_use_up_the_reserved_space(broker, topic):
    client = broker.connect()
    client.create_topic(topic)
    wait_until((broker.data_dir / ".reserve").exists, "the reserve")
    produce_until_refused(client, topic, 100_000)
    assert broker.metrics().value("klamm_log_dir_usable_bytes") > 500_000


@pytest.mark.parametrize("remedy", ["retention", "deleting a topic"])
def test_writes_resume_once_there_is_room(broker, topic, remedy):
    client = broker.connect()
    client.create_topic("other")
    client.create_topic(topic, config=MEGABYTE_SEGMENTS)
    produce_until_refused(client, topic, 100_000)
    assert client.produce("other", [b"0"]).error_code == Error.KAFKA_STORAGE_ERROR
    if remedy == "retention":
        alter(client, Resource.TOPIC, topic, {"retention.bytes": 2 << 20})
    else:
        client.delete_topic(topic)
    produce_when_possible(client, "other", b"1")
    assert numbers(client, "other") == [1]


def test_a_disk_that_something_else_fills_costs_nothing(disk, broker, topic):
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    fill(client, topic, 40)
    disk.fill()
    count = produce_until_refused(client, topic, 1000)
    taken = [*range(40), *[0] * count]
    assert numbers(client, topic) == taken

    disk.free()
    produce_when_possible(client, topic, b"1000")
    broker.restart(kill=True)
    assert numbers(reconnect(broker, topic), topic) == [*taken, 1000]


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_node_starts_and_deletes_on_a_disk_without_one_free_block(
    disk, broker, topic, is_stopped
):
    client = broker.connect()
    client.create_topic(topic, config=MEGABYTE_SEGMENTS)
    for _ in range(30):
        client.produce(topic, [b"0" * 100_000])
    wait_until((broker.data_dir / ".reserve").exists, "the reserve")
    if is_stopped:
        broker.kill()
    disk.fill()
    client = reconnect(broker.start() if is_stopped else broker, topic)
    assert len(client.read_all(topic)) == 30

    # More than the last block of the metadata log can take.
    for number in range(100):
        alter(client, Resource.TOPIC, topic, {"retention.ms": 10**9 + number})
    alter(client, Resource.TOPIC, topic, {"retention.bytes": 1})
    wait_until(lambda: client.list_offset(topic, EARLIEST).offset >= 20, "retention")
    produce_when_possible(client, topic, b"0")


@pytest.mark.parametrize("has_reserve", [False, True])
def test_a_node_stops_on_a_disk_without_one_free_block(disk, broker, topic, has_reserve):
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS)
    fill(client, topic, 40)
    reserve = broker.data_dir / ".reserve"
    wait_until(lambda: reserve.exists() and reserve.stat().st_size > 0, "the reserve")
    if not has_reserve:
        reserve.unlink()
    disk.fill()
    broker.stop()
    assert "the next start will check" in broker.log
    assert not (broker.data_dir / ".kafka_cleanshutdown").exists()

    if not has_reserve:
        disk.free()
    assert numbers(reconnect(broker.start(), topic), topic) == list(range(40))


@pytest.mark.full
def test_a_full_follower_drops_out_and_returns(disk, new_cluster, topic):
    cluster = new_cluster(2, {"replica.lag.time.max.ms": 1000}, start=False)
    disk.attach(cluster[2])
    cluster.start().create_topic(topic, assignment=[[1, 2]])
    disk.fill()
    fill(cluster[1].connect(), topic, 100)
    wait_for_isr(cluster[1], topic, [1])
    disk.free()
    assert_replicas_identical(cluster, topic)


@pytest.fixture
def disks(tmp_path):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(SmallDisk(tmp_path / f"disk{n}")) for n in range(3)]


def test_the_quorum_goes_on_when_its_leader_has_no_room(disks, new_cluster):
    cluster = new_cluster(1, {"klamm.quorum.snapshot.entries": 16}, controllers=3, start=False)
    disk_of = {disk.attach(node): disk for disk, node in zip(disks, cluster.voters, strict=True)}
    victim = quorum_leader(cluster.start().voters)
    disk = disk_of[victim]
    disk.fill()
    client = cluster.connect()
    names = {f"t{number}" for number in range(30)}
    for name in names:
        wanted = {"name": name, "num_partitions": 5, "replication_factor": 1}
        wait_until(
            lambda w=wanted: (
                client.call("create_topics", 7, topics=[w]).topics[0].error_code
                in (Error.NONE, Error.TOPIC_ALREADY_EXISTS)
            )
        )
    victim.wait_for_log("metadata changes wait")

    # Once it has room again, it can take another voter's place in the majority.
    disk.free()
    quorum_leader([node for node in cluster.voters if node is not victim]).kill()
    client.create_topic("last")
    assert topic_names(cluster[1]) == names | {"last"}
