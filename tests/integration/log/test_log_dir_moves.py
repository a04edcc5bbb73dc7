"""AlterReplicaLogDirs: a replica moves between a broker's directories while it serves."""

import json
import shutil

import pytest

from support.admin import wait_for_partition
from support.disk.small import SmallDisk
from support.errors import Error
from support.processes import kafka_tool
from support.storage import delete_records, fill, numbers, reconnect
from support.util import wait_until

THROTTLE = "replica.alter.log.dirs.io.max.bytes.per.second"


class Disks:
    """A node with two directories, and a topic of 300 records in `source`."""

    def __init__(self, node, topic, second=None):
        self.node, self.topic = node, topic
        self.name = f"{topic}-0"
        paths = [node.directory / "a", second or node.directory / "b"]
        node.config["log.dirs"] = ",".join(map(str, paths))
        self.client = node.start().connect()
        self.client.create_topic(topic, config={"internal.segment.bytes": 8000})
        fill(self.client, topic, 300)
        self.source, self.target = sorted(paths, key=lambda path: not (path / self.name).exists())

    def move(self, path, partition=0):
        dirs = [{"path": str(path), "topics": [{"name": self.topic, "partitions": [partition]}]}]
        reply = self.client.call("alter_replica_log_dirs", 2, dirs=dirs)
        return reply.results[0].partitions[0].error_code

    def places(self):
        """Of (directory, whether it holds only a copy)."""
        wanted = [{"topic": self.topic, "partitions": [0]}]
        return {
            (result.log_dir, partition.is_future_key)
            for result in self.client.call("describe_log_dirs", 4, topics=wanted).results
            for topic in result.topics
            for partition in topic.partitions
        }

    def wait_until_only_in(self, path):
        wait_until(lambda: self.places() == {(str(path), False)}, f"the replica to be in {path}")

    def copies(self):
        return list(self.target.glob("*-future"))

    def restart_after_crash(self, meanwhile=lambda: None):
        self.node.kill()
        meanwhile()
        self.client = reconnect(self.node.start(), self.topic)


def test_a_replica_moves_under_writes_and_is_there_after_a_crash(new_any_broker, topic):
    disks = Disks(new_any_broker(start=False), topic)
    delete_records(disks.client, topic, 10)
    assert disks.move(disks.target) == Error.NONE
    fill(disks.client, topic, 300, first=300)
    disks.wait_until_only_in(disks.target)
    fill(disks.client, topic, 10, first=600)
    assert not (disks.source / disks.name).exists()

    disks.restart_after_crash()
    assert disks.client.list_offset(topic, -2).offset == 10
    assert numbers(disks.client, topic, offset=10) == list(range(10, 610))
    assert disks.move("/nowhere") == Error.LOG_DIR_NOT_FOUND
    assert disks.move(disks.source, partition=1) == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_a_replica_that_has_not_arrived_cannot_move_yet(new_cluster, topic):
    cluster = new_cluster(2)
    cluster.create_topic(topic, assignment=[[1]])
    wait_for_partition(cluster[2], topic, leader=1)
    dirs = [{"path": str(cluster[2].data_dir), "topics": [{"name": topic, "partitions": [0]}]}]
    with cluster[2].connect() as client:
        (result,) = client.call("alter_replica_log_dirs", 2, dirs=dirs).results
    assert result.partitions[0].error_code == Error.REPLICA_NOT_AVAILABLE


def test_a_slow_move_shows_and_is_cancelled_by_request_or_by_a_crash(new_broker, topic):
    disks = Disks(new_broker({THROTTLE: 1}, start=False), topic)
    for cancel in (lambda: disks.move(disks.source), disks.restart_after_crash):
        assert disks.move(disks.target) == Error.NONE
        assert disks.places() == {(str(disks.source), False), (str(disks.target), True)}
        wait_until(disks.copies, "the copy to begin")
        cancel()
        disks.wait_until_only_in(disks.source)
        wait_until(lambda: not disks.copies(), "the copy to go")
    assert numbers(disks.client, topic) == list(range(300))


@pytest.fixture
def small_disk(tmp_path):
    with SmallDisk(tmp_path / "small") as disk:
        yield disk


@pytest.mark.parametrize(("spare_bytes", "fits"), [(8192, False), (1 << 20, True)])
def test_a_move_does_not_use_the_default_reserved_space(
    small_disk, new_broker, tmp_path, topic, spare_bytes, fits
):
    node = small_disk.attach(new_broker(start=False))
    disks = Disks(node, topic, second=tmp_path / "small")
    assert disks.target == tmp_path / "small"
    assert sum(path.stat().st_size for path in (disks.source / disks.name).glob("*.log")) > 8192
    wait_until((small_disk.host_path / ".reserve").exists, "the reserve file")
    wait_until(lambda: (small_disk.host_path / ".reserve").stat().st_size, "its blocks")
    total, _, free = shutil.disk_usage(small_disk.host_path)
    (small_disk.host_path / "filler").write_bytes(bytes(free - total // 20 - spare_bytes))

    assert disks.move(disks.target) == Error.NONE
    node.wait_for_log(f"(moved|cannot move) {disks.name}")
    assert ("too little free space" in node.log) != fits
    disks.wait_until_only_in(disks.target if fits else disks.source)
    fill(disks.client, topic, 10, first=300)
    assert numbers(disks.client, topic) == list(range(310))


@pytest.mark.parametrize("has_original", [True, False])
def test_a_crash_beside_the_switch_leaves_exactly_one_replica(new_broker, topic, has_original):
    disks = Disks(new_broker(start=False), topic)

    def leave_complete_copy():
        future = disks.target / f"{disks.name}.{'0' * 32}-future"
        (shutil.copytree if has_original else shutil.move)(disks.source / disks.name, future)
        (future / "move-complete").write_text(disks.name)

    disks.restart_after_crash(leave_complete_copy)
    disks.wait_until_only_in(disks.source if has_original else disks.target)
    assert not disks.copies()
    assert numbers(disks.client, topic) == list(range(300))


@pytest.mark.full
def test_kafkas_reassignment_tool_moves_a_replica(new_broker, topic, tmp_path):
    disks = Disks(new_broker(start=False), topic)
    wanted = {"topic": topic, "partition": 0, "replicas": [1], "log_dirs": [str(disks.target)]}
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [wanted]}))
    arguments = ["--bootstrap-server", disks.node.bootstrap, "--reassignment-json-file", plan]
    kafka_tool(
        "reassign-partitions", *arguments, "--execute", "--replica-alter-log-dirs-throttle", 10**6
    )
    disks.wait_until_only_in(disks.target)
    assert (
        "completed successfully" in kafka_tool("reassign-partitions", *arguments, "--verify").stdout
    )
