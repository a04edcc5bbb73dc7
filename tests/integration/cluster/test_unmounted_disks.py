"""A broker that starts with an empty directory in place of one of its disks, which later comes back
or has been replaced."""

import contextlib
import shutil
import tempfile

import pytest

from support.admin import UNCLEAN, elect, set_config, wait_for_partition
from support.errors import Error
from support.quorum import assert_refuses, metadata_dir
from support.replicas import stored_values, wait_for_isr
from support.util import wait_until

PARTITIONS = 4


def give_disks(node, count):
    disks = [node.directory / f"disk-{index}" for index in range(count)]
    node.config["log.dirs"] = ",".join(map(str, disks))
    return disks


@contextlib.contextmanager
def unmounted(*disks):
    """Mounting a disk again hides what was written to its mount point."""
    for disk in disks:
        disk.rename(disk.parent.parent / f"{disk.parent.name}-{disk.name}")
        disk.mkdir()
    yield
    for disk in disks:
        shutil.rmtree(disk)
        (disk.parent.parent / f"{disk.parent.name}-{disk.name}").rename(disk)


def write(cluster, topic, value, partitions=range(PARTITIONS)):
    for index in partitions:
        with cluster.leader(topic, index).connect() as client:
            wait_until(
                lambda c=client, i=index: c.produce(topic, [value], i).error_code == Error.NONE,
                "a write",
            )


def assert_serves(cluster, topic, values, partitions=range(PARTITIONS)):
    for index in partitions:
        with cluster.leader(topic, index).connect() as client:
            wait_until(
                lambda c=client, i=index: (
                    [record.value for record in c.read_all(topic, partition=i)] == values
                ),
                f"{topic}-{index} to serve {values}",
            )


def partitions_in(disk, topic):
    return sorted(int(path.name.rpartition("-")[2]) for path in disk.glob(f"{topic}-?"))


def one_broker(new_cluster, topic, disk_count, controllers):
    """A cluster whose only broker has a record in each partition, and is stopped."""
    cluster = new_cluster(1, controllers=controllers, start=False)
    disks = give_disks(cluster[1], disk_count)
    cluster.start().create_topic(topic, PARTITIONS)
    write(cluster, topic, b"before")
    cluster[1].stop()
    return cluster, disks


@pytest.mark.parametrize(
    ("controllers", "disk_count", "missing"), [(0, 2, 1), (1, 2, 0), (1, 2, 1), (1, 1, 0)]
)
def test_only_replicas_return_with_their_disk(new_cluster, topic, controllers, disk_count, missing):
    cluster, disks = one_broker(new_cluster, topic, disk_count, controllers)
    node = cluster[1]
    away = partitions_in(disks[missing], topic)
    with unmounted(disks[missing]):
        node.start()
        node.restart(kill=True).wait_for_log("Mount that disk")
        assert_serves(cluster, topic, [b"before"], set(range(PARTITIONS)) - set(away))
        assert [cluster.partition(topic, index).leader_id for index in away] == [-1] * len(away)
        if disk_count > 1:
            cluster.create_topic("meanwhile", PARTITIONS)
            write(cluster, "meanwhile", b"new")
        node.stop()

    node.start()
    assert_serves(cluster, topic, [b"before"])
    if disk_count > 1:
        assert_serves(cluster, "meanwhile", [b"new"])


@pytest.mark.parametrize("disk_count", [1, 2])
def test_a_sole_node_returns_with_its_first_disk(new_cluster, topic, disk_count):
    cluster, disks = one_broker(new_cluster, topic, disk_count, controllers=0)
    with unmounted(disks[0]):
        if disk_count > 1:
            assert_refuses(cluster[1], "not mounted")
        else:
            cluster.start().create_topic(topic, PARTITIONS)
            write(cluster, topic, b"in a new cluster")
            cluster.stop()
    assert_serves(cluster.start(), topic, [b"before"])


@pytest.mark.parametrize("by_config", [False, True])
@pytest.mark.parametrize("controllers", [0, 1])
def test_a_replaced_disk_serves_after_an_unclean_election(
    new_cluster, topic, controllers, by_config
):
    cluster, disks = one_broker(new_cluster, topic, 2, controllers)
    lost = partitions_in(disks[1], topic)
    shutil.rmtree(disks[1])
    cluster[1].start().wait_for_log("Mount that disk")

    if by_config:
        set_config(cluster, "unclean.leader.election.enable", True, topic=topic)
    else:
        assert [elect(cluster, topic, UNCLEAN, index) for index in lost] == [Error.NONE] * len(lost)
    write(cluster, topic, b"afresh", lost)
    assert partitions_in(disks[1], topic) == lost
    cluster[1].restart()
    assert_serves(cluster, topic, [b"afresh"], lost)


@pytest.mark.parametrize("how", ["unmounted", "out of log.dirs"])
def test_replicas_that_were_copied_again_do_not_clash_with_the_returning_disk(
    new_cluster, topic, how
):
    cluster = new_cluster(2, controllers=1, start=False)
    node = cluster[1]
    disks = give_disks(node, 2)
    cluster.start().create_topic(topic, assignment=[[1, 2]] * PARTITIONS)
    write(cluster, topic, b"before")
    node.stop()
    with unmounted(disks[1]):
        give_disks(node, 2 if how == "unmounted" else 1)
        node.start()
        for index in range(PARTITIONS):
            wait_for_isr(cluster[2], topic, [1, 2], index)
        write(cluster, topic, b"meanwhile")
        node.stop()

    give_disks(node, 2)
    node.start()
    for index in range(PARTITIONS):
        wait_for_isr(cluster[2], topic, [1, 2], index)
        assert stored_values(node, topic, index) == [b"before", b"meanwhile"]
    assert len(list(disks[1].glob("*-stray"))) == (0 if how == "unmounted" else PARTITIONS // 2)


def test_an_old_replica_on_the_mount_point_does_not_displace_the_real_one(
    new_cluster, topic, tmp_path
):
    cluster = new_cluster(2, controllers=1, start=False)
    node = cluster[1]
    (disk,) = give_disks(node, 1)
    cluster.start().create_topic(topic, assignment=[[1, 2]])
    write(cluster, topic, b"before", [0])
    node.stop()
    with unmounted(disk):
        node.start()
        wait_for_isr(cluster[2], topic, [1, 2])
        node.stop()
        shutil.copytree(disk, tmp_path / "hidden")
    node.start()
    wait_for_isr(cluster[2], topic, [1, 2])
    cluster[2].stop()
    write(cluster, topic, b"only here", [0])
    node.stop()

    with unmounted(disk):
        shutil.copytree(tmp_path / "hidden", disk, dirs_exist_ok=True)
        node.start().wait_for_log("Mount that disk")
        node.stop()
    assert_serves(cluster.start(), topic, [b"before", b"only here"], [0])


@pytest.mark.parametrize("disk_count", [1, 2])
@pytest.mark.parametrize("kill", [False, True])
def test_a_cluster_returns_with_the_disks_that_every_broker_lacked(
    new_cluster, topic, disk_count, kill
):
    # A broker that still has its first disk need not wait for its old session to end.
    long_session = {"broker.heartbeat.interval.ms": 20_000, "broker.session.timeout.ms": 60_000}
    config = {"klamm.unclean.recovery.wait.ms": 0} | (long_session if disk_count > 1 else {})
    cluster = new_cluster(3, config, controllers=1, start=False)
    last_disks = [give_disks(node, disk_count)[-1] for node in cluster.brokers]
    config = {"min.insync.replicas": 2}
    cluster.start().create_topic(topic, assignment=[[1, 2, 3]] * PARTITIONS, config=config)
    write(cluster, topic, b"before")
    for node in [cluster[101], *cluster.brokers] if kill else cluster.brokers:
        node.kill() if kill else node.stop()
    with unmounted(*last_disks):
        if kill:
            # They return while the metadata still names a leader that is down.
            for node_id in (101, 3, 2):
                cluster[node_id].start()
        cluster.start()
        wait_for_partition(cluster, topic, PARTITIONS - 1, leader=-1)
        for node in cluster.brokers:
            node.stop()

    assert_serves(cluster.start(), topic, [b"before"])
    assert cluster[101].metrics().value("klamm_controller_offline_partitions") == 0


@pytest.mark.parametrize("victim", [1, 3])
def test_one_lost_disk_does_not_keep_a_crashed_cluster_offline(new_cluster, topic, victim):
    cluster = new_cluster(3, {"klamm.unclean.recovery.wait.ms": 500}, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2, 3]], config={"min.insync.replicas": 2})
    write(cluster, topic, b"before", [0])
    for node_id in (101, 1, 2, 3):
        cluster[node_id].kill()
    shutil.rmtree(cluster[victim].data_dir)

    assert_serves(cluster.start(), topic, [b"before"], [0])
    wait_for_isr(cluster[2], topic, [1, 2, 3])
    assert stored_values(cluster[victim], topic) == [b"before"]


def interrupt_a_start(node, disks):
    """The node registers, and then exits before it has loaded its logs."""
    for disk in disks:
        (disk / "duplicate-0").mkdir()
    assert_refuses(node, "remove the stale one")
    assert "registered as broker" in node.log
    for disk in disks:
        shutil.rmtree(disk / "duplicate-0")


def test_a_returning_disk_is_not_taken_for_a_copy_after_an_interrupted_start(new_cluster, topic):
    cluster, disks = one_broker(new_cluster, topic, 2, controllers=0)
    with unmounted(disks[1]):
        cluster[1].start().stop()
    interrupt_a_start(cluster[1], disks)
    assert_serves(cluster.start(), topic, [b"before"])


def test_a_restored_sole_node_is_not_taken_for_a_copy_after_an_interrupted_start(
    new_cluster, topic, tmp_path
):
    cluster, disks = one_broker(new_cluster, topic, 2, controllers=0)
    cluster[1].start().kill()
    for disk in disks:
        shutil.copytree(disk.rename(tmp_path / f"old-{disk.name}"), disk)
    interrupt_a_start(cluster[1], disks)
    assert_serves(cluster.start(), topic, [b"before"])


@pytest.mark.parametrize("restart", [False, True])
def test_new_partitions_avoid_a_mount_point_that_no_partition_waits_for(
    new_cluster, topic, restart
):
    cluster = new_cluster(1, controllers=0, start=False)
    node = cluster[1]
    disks = give_disks(node, 2)
    node.start().stop()
    with unmounted(disks[1]):
        node.start()
        if restart:
            node.restart(kill=True)
        cluster.create_topic(topic, PARTITIONS)
        write(cluster, topic, b"meanwhile")
        assert partitions_in(disks[1], topic) == []
        node.stop()

    assert_serves(cluster.start(), topic, [b"meanwhile"])
    cluster.create_topic("afterwards", PARTITIONS)
    write(cluster, "afterwards", b"new")
    assert partitions_in(disks[1], "afterwards") == list(range(PARTITIONS))


@pytest.mark.parametrize("how", ["added", "confirmed", "on its own file system"])
def test_new_partitions_use_a_directory_that_is_no_mount_point(new_cluster, topic, how):
    cluster, disks = one_broker(new_cluster, topic, 2, controllers=0)
    node = cluster[1]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_file_system:
        if how == "added":
            disks = give_disks(node, 3)
        else:
            shutil.rmtree(disks[1])
        if how == "confirmed":
            node.start().wait_for_log("new partitions avoid it")
            node.stop()
            (disks[1] / ".klamm_usage").unlink()
        elif how == "on its own file system":
            disks[1].symlink_to(other_file_system)
        cluster.start().create_topic("new", 2)
        write(cluster, "new", b"new", [0, 1])
        assert partitions_in(disks[-1], "new") == [0, 1]
        node.stop()


def test_a_broker_keeps_its_partitions_if_the_controller_has_lost_its_log(new_cluster):
    """The controller still has meta.properties, so the new cluster has the old id."""
    cluster = new_cluster(1, controllers=1)
    broker, controller = cluster[1], cluster[101]
    cluster.create_topic("kept")
    with broker.connect() as client:
        assert client.produce("kept", [b"one"]).error_code == Error.NONE
    broker.stop()
    controller.stop()
    saved = metadata_dir(controller).rename(controller.directory / "saved")
    controller.start()

    for _ in range(2):
        assert_refuses(broker, "the controllers may have started without their data")

    controller.stop()
    shutil.rmtree(metadata_dir(controller))
    saved.rename(metadata_dir(controller))
    cluster.start()
    assert stored_values(broker, "kept") == [b"one"]
