"""What a broker does when its disk answers with an error."""

import errno

import pytest

from support.admin import wait_for_partition
from support.client import EARLIEST
from support.disk import FaultyDisk
from support.errors import Error
from support.load import Load, assert_replicas_identical
from support.quorum import topic_names
from support.storage import (
    SMALL_SEGMENTS,
    delete_records,
    fill,
    numbers,
    reconnect_synced,
    value_of,
)
from support.util import wait_until

FLUSHED = SMALL_SEGMENTS | {"flush.messages": 1}


def is_online(node, path):
    return node.metrics().value("klamm_log_dir_online", dir=path) == 1


def index_in(path, topic):
    (found,) = wait_until(lambda: list(path.glob(f"{topic}-*")), "the placement")
    return int(found.name.rpartition("-")[2])


@pytest.fixture
def disk(new_broker, topic):
    """A lone node, whose topic has 30 records in each of two directories."""
    disk = FaultyDisk(new_broker({"log.segment.delete.delay.ms": 0}, start=False), dir_count=2)
    client = disk.node.start().connect()
    client.create_topic(topic, 2, config=FLUSHED)
    for partition in range(2):
        fill(client, topic, 30, partition)
    return disk


def append_until_refused(client, topic, partition):
    """Returns how many records the partition has acknowledged in all."""
    for count in range(30, 10_000):
        if client.produce(topic, [value_of(count)], partition).error_code != Error.NONE:
            return count
    raise AssertionError("no write was refused")


def assert_only_the_second_failed(disk, topic, acknowledged=30):
    node, doomed = disk.node, index_in(disk.dirs[1], topic)
    node.wait_for_log(f"{disk.dirs[1]} is offline")
    assert is_online(node, disk.dirs[0])
    disk.clear_rules()
    client = node.connect()
    assert client.produce(topic, [b"0"], doomed).error_code == Error.KAFKA_STORAGE_ERROR
    fill(client, topic, 1, 1 - doomed, first=30)

    node.stop()
    disk.cut_power()
    client = reconnect_synced(node.start(), topic)
    assert numbers(client, topic, 1 - doomed) == list(range(31))
    assert numbers(client, topic, doomed, 20)[: acknowledged - 20] == list(range(20, acknowledged))


@pytest.mark.parametrize(
    ("step", "files", "code"),
    [
        ("write", "*.log", errno.EIO),
        ("sync", "*.log", errno.EIO),
        ("sync", "*.log", errno.ENOSPC),
        ("sync", "*-[01]", errno.EIO),
        ("sync", "*.snapshot", errno.EIO),
        ("create", "*.log", errno.EROFS),
    ],
)
def test_one_error_on_the_way_of_a_write_fails_that_directory(disk, topic, step, files, code):
    disk.fail(step, f"{disk.dirs[1]}/{files}", code, once=True)
    acknowledged = append_until_refused(disk.node.connect(), topic, index_in(disk.dirs[1], topic))
    assert_only_the_second_failed(disk, topic, acknowledged)


def test_a_failed_read_fails_that_directory(disk, topic):
    disk.fail("read", f"{disk.dirs[1]}/*.log", errno.EIO, once=True)
    fetched = disk.node.connect().fetch(topic, 3, index_in(disk.dirs[1], topic))
    assert fetched.error_code == Error.KAFKA_STORAGE_ERROR
    assert_only_the_second_failed(disk, topic)


def test_a_failed_removal_fails_that_directory(disk, topic):
    disk.fail("remove", f"{disk.dirs[1]}/*.log.deleted", errno.EIO, once=True)
    partition = {"partition_index": index_in(disk.dirs[1], topic), "offset": 20}
    topics = [{"name": topic, "partitions": [partition]}]
    disk.node.connect().call("delete_records", 2, topics=topics, timeout_ms=30000)
    assert_only_the_second_failed(disk, topic)


def test_delete_records_raises_every_start_before_it_waits_for_a_checkpoint(new_broker, topic):
    disk = FaultyDisk(new_broker(start=False))
    client, indexes = disk.node.start().connect(), range(20)
    client.create_topic(topic, len(indexes))
    for index in indexes:
        assert client.produce(topic, [b"old", b"new"], index).error_code == Error.NONE

    def starts():
        with disk.node.connect() as other:
            return {other.list_offset(topic, EARLIEST, index).offset for index in indexes}

    disk.hold("rename", "*log-start-offset-checkpoint*")
    partitions = [{"partition_index": index, "offset": 2} for index in indexes]
    topics = [{"name": topic, "partitions": partitions}]
    client.send("delete_records", 2, topics=topics, timeout_ms=60000)
    wait_until(lambda: starts() == {2}, "the log start offsets to rise")
    assert not client.is_readable()
    disk.clear_rules()
    results = client.receive().topics[0].partitions
    assert {(result.error_code, result.low_watermark) for result in results} == {(Error.NONE, 2)}
    # The segments are tiny, so they are left for retention.
    assert all((disk.dirs[0] / f"{topic}-{i}" / f"{0:020}.log").exists() for i in indexes)
    disk.node.restart(kill=True).connect().wait_for_topic(topic)
    assert starts() == {2}


@pytest.mark.parametrize(("step", "source"), [("sync", 0), ("read", 1)])
def test_an_error_in_a_move_fails_the_directory_that_gave_it(disk, topic, step, source):
    disk.fail(step, f"{disk.dirs[1]}/*.log", errno.EIO, once=True)
    moved = [{"name": topic, "partitions": [index_in(disk.dirs[source], topic)]}]
    dirs = [{"path": str(disk.dirs[1 - source]), "topics": moved}]
    disk.node.connect().call("alter_replica_log_dirs", 2, dirs=dirs)
    disk.node.wait_for_log(f"{disk.dirs[1]} is offline")
    assert is_online(disk.node, disk.dirs[0])
    disk.node.restart()
    client = reconnect_synced(disk.node, topic)
    assert [numbers(client, topic, index) for index in range(2)] == [list(range(30))] * 2


def test_a_new_partition_goes_to_the_directory_that_works(disk):
    disk.fail("create", f"{disk.dirs[1]}/*", errno.EIO)
    client = disk.node.connect()
    client.create_topic("later", 4)
    assert not is_online(disk.node, disk.dirs[1])
    for partition in range(4):
        fill(client, "later", 1, partition)


def test_a_sync_that_lacked_a_descriptor_is_tried_again(disk, topic):
    client = disk.node.connect()
    fill(client, topic, 3, first=30)
    disk.fail("open", f"*/{topic}-0", errno.EMFILE)
    assert client.produce(topic, [value_of(33)]).error_code == Error.KAFKA_STORAGE_ERROR
    disk.clear_rules()
    wait_until(lambda: client.list_offset(topic).offset == 34, "the high watermark")
    delete_records(client, topic, 30)
    assert all(is_online(disk.node, path) for path in disk.dirs)


@pytest.mark.parametrize("files", ["*.log", "*.checkpoint.tmp"])
def test_a_failed_sync_of_the_metadata_stops_the_node(new_broker, files):
    config = {"metadata.log.max.record.bytes.between.snapshots": 2000}
    disk = FaultyDisk(new_broker(config, start=False))
    disk.node.start().connect().create_topic("first")
    disk.fail("sync", f"*/__cluster_metadata-0/{files}", errno.EIO, once=True)
    wanted = {"name": "second", "num_partitions": 40, "replication_factor": 1}
    disk.node.connect().send("create_topics", 7, topics=[wanted])
    assert disk.node.wait_exit() != 0
    assert "Input/output error" in disk.node.log
    disk.cut_power()
    assert "first" in topic_names(disk.node.start())


@pytest.mark.parametrize("step", [pytest.param("write", marks=pytest.mark.full), "sync"])
def test_a_failed_directory_hands_its_leaders_over_under_load(new_cluster, topic, step):
    cluster = new_cluster(2, start=False)
    disk = FaultyDisk(cluster[2], dir_count=2)
    cluster.start().create_topic(topic, assignment=[[2, 1]] * 2, config=FLUSHED)
    doomed = index_in(disk.dirs[1], topic)
    with Load(cluster, topic, {"batch.size": 1000}) as load:
        disk.fail(step, f"{disk.dirs[1]}/{topic}-*.log", errno.EIO, once=True)
        wait_for_partition(cluster, topic, doomed, leader=1, isr={1})
        load.wait_for_progress()
        wait_for_partition(cluster, topic, 1 - doomed, leader=2, isr={1, 2})
        cluster[2].restart()
    assert_replicas_identical(cluster, topic)


@pytest.mark.parametrize("code", [errno.ENOSPC, pytest.param(errno.EMFILE, marks=pytest.mark.full)])
def test_a_replica_that_cannot_be_created_gives_way_until_it_can(new_cluster, topic, code):
    cluster = new_cluster(2, {"replica.lag.time.max.ms": 600_000}, start=False)
    disk = FaultyDisk(cluster[2])
    cluster.start()
    disk.fail("create", f"*/{topic}-*", code)
    cluster[1].connect().create_topic(topic, assignment=[[2, 1], [1, 2]])
    for partition in range(2):
        wait_for_partition(cluster, topic, partition, leader=1, isr={1})
        fill(cluster.leader(topic, partition).connect(), topic, 3, partition)
    disk.clear_rules()
    assert_replicas_identical(cluster, topic)


def test_a_partition_that_no_replica_can_create_starts_once_they_can(new_cluster, topic):
    cluster = new_cluster(2, start=False)
    disks = [FaultyDisk(node) for node in cluster.brokers]
    cluster.start()
    for disk in disks:
        disk.fail("create", f"*/{topic}-*", errno.ENOSPC)
    wanted = {"name": topic, "num_partitions": 1, "replication_factor": 2}
    cluster.connect().call("create_topics", 7, topics=[wanted])
    client = cluster.connect()
    wait_until(lambda: [len(p.isr_nodes) for p in client.describe_topic(topic).partitions] == [1])
    for disk in disks:
        disk.clear_rules()
    fill(cluster.leader(topic).connect(), topic, 3)
    assert_replicas_identical(cluster, topic)
