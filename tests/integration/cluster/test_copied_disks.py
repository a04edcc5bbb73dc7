"""A broker that starts on a copy of another's log directory, or on a backup of its own."""

import contextlib
import os
import shutil

import pytest

from support.admin import wait_for_partition
from support.errors import Error
from support.quorum import assert_refuses
from support.relay import Relay
from support.replicas import frozen, stored_values, wait_for_isr
from support.util import wait_until

SHORT_WAIT = {"initial.broker.registration.timeout.ms": 1500}
SHORT_SESSION = {"broker.session.timeout.ms": 1000, "broker.heartbeat.interval.ms": 100}
NEVER_OVERDUE = {"broker.session.timeout.ms": 3_600_000, "broker.heartbeat.interval.ms": 600_000}
USAGE_FILE = ".klamm_usage"


def write(cluster, topic, value):
    with cluster.leader(topic).connect() as client:
        wait_until(lambda: client.produce(topic, [value]).error_code == Error.NONE, "a write")


def read(cluster, topic):
    with cluster.leader(topic).connect() as client:
        return [record.value for record in client.read_all(topic)]


def copy_files(source, target):
    with frozen(source) if source.is_running else contextlib.nullcontext():
        shutil.copytree(source.data_dir, target)


def copy_blocks(source, target):
    """Like a snapshot of the volume, which also keeps the creation time of meta.properties."""
    copy_files(source, target)
    (target / "meta.properties").unlink()
    os.link(source.data_dir / "meta.properties", target / "meta.properties")


def restore(node, backup):
    shutil.rmtree(node.data_dir)
    backup.rename(node.data_dir)


@pytest.fixture
def clone(new_broker):
    def make(original, copy=copy_files, same_address=False):
        node = new_broker(SHORT_WAIT, node_id=original.node_id, roles="broker", start=False)
        node.voters = original.voters
        if same_address:
            node.config["advertised.listeners"] = f"PLAINTEXT://{original.bootstrap}"
        copy(original, node.data_dir)
        return node

    return make


@pytest.mark.parametrize("same_address", [False, True])
@pytest.mark.parametrize("copy", [copy_files, copy_blocks])
def test_a_copy_does_not_evict_the_running_broker(new_cluster, clone, topic, copy, same_address):
    cluster = new_cluster(1, controllers=1)
    cluster.create_topic(topic)
    write(cluster, topic, b"copied")
    twin = clone(cluster[1], copy, same_address)
    write(cluster, topic, b"later")

    assert_refuses(twin, "is a copy" if copy is copy_files else "another process with this node.id")
    assert read(cluster, topic) == [b"copied", b"later"]


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
@pytest.mark.parametrize("replicas", [[1], [1, 2]])
def test_a_copy_does_not_evict_a_broker_that_has_lost_its_session(
    new_cluster, clone, topic, fault, replicas
):
    cluster = new_cluster(2, SHORT_SESSION, controllers=1, start=False)
    original, controller = cluster[1], cluster[101]
    with Relay((controller.host, controller.ports["CONTROLLER"])) as relay:
        original.config["controller.quorum.voters"] = f"101@{controller.host}:{relay.port}"
        cluster.start()
        cluster.create_topic(topic, assignment=[replicas])
        write(cluster, topic, b"copied")
        twin = clone(original, same_address=fault == "frozen")
        write(cluster, topic, b"later")

        with frozen(original) if fault == "frozen" else relay.cut():
            wait_for_partition(cluster[2], topic, leader=2 if 2 in replicas else -1)
            assert_refuses(twin, "a copy")
        wait_for_isr(cluster[2], topic, replicas)
        assert stored_values(original, topic) == [b"copied", b"later"]
        original.stop()


@pytest.mark.parametrize(
    ("copy", "was_running", "has_restarted"),
    [
        (copy_files, False, True),
        (copy_files, True, False),
        (copy_blocks, False, True),
        (copy_blocks, True, True),
    ],
)
def test_an_old_backup_does_not_pass_for_the_only_replica(
    new_cluster, topic, tmp_path, copy, was_running, has_restarted
):
    cluster = new_cluster(1, controllers=1)
    node = cluster[1]
    cluster.create_topic(topic)
    write(cluster, topic, b"backed up")
    if not was_running:
        node.stop()
    copy(node, tmp_path / "backup")
    if has_restarted:
        node.restart() if was_running else node.start()
    write(cluster, topic, b"later")
    node.stop()
    node.data_dir.rename(tmp_path / "original")
    (tmp_path / "backup").rename(node.data_dir)

    for _ in range(2):
        assert_refuses(node, f"no other replica of {topic}-0 is known to be complete")
    restore(node, tmp_path / "original")
    node.start()
    assert read(cluster, topic) == [b"backed up", b"later"]


def test_an_old_backup_serves_once_the_operator_accepts_the_loss(new_cluster, topic, tmp_path):
    cluster = new_cluster(1, controllers=1)
    node = cluster[1]
    cluster.create_topic(topic)
    write(cluster, topic, b"backed up")
    copy_files(node, tmp_path / "backup")
    write(cluster, topic, b"lost")
    node.kill()
    restore(node, tmp_path / "backup")
    assert_refuses(node, f"remove {node.data_dir / USAGE_FILE}")

    (node.data_dir / USAGE_FILE).unlink()
    node.start()
    node.restart(kill=True)
    assert read(cluster, topic) == [b"backed up"]


def test_an_old_backup_catches_up_from_a_complete_replica(new_cluster, topic, tmp_path):
    cluster = new_cluster(2, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]], config={"min.insync.replicas": 2})
    write(cluster, topic, b"backed up")
    cluster[1].stop()
    copy_files(cluster[1], tmp_path / "backup")
    cluster[1].start()
    write(cluster, topic, b"later")
    cluster[2].stop()
    cluster[1].stop()
    restore(cluster[1], tmp_path / "backup")

    cluster[1].start()
    wait_for_partition(cluster[1], topic, leader=-1, elr={2})
    cluster[2].start()
    wait_for_partition(cluster[1], topic, leader=2, isr={1, 2})
    assert stored_values(cluster[1], topic) == [b"backed up", b"later"]

    # It no longer counts as a copy, even when a partition depends on it.
    cluster.create_topic(f"{topic}-alone", assignment=[[1]])
    cluster[1].restart(kill=True)
    wait_for_partition(cluster[1], f"{topic}-alone", leader=1)


def test_a_directory_that_was_copied_after_a_clean_stop_replaces_the_original(
    new_cluster, clone, topic
):
    cluster = new_cluster(1, controllers=1)
    cluster.create_topic(topic)
    write(cluster, topic, b"moved")
    cluster[1].stop()
    moved = clone(cluster[1]).start()
    with moved.restart(kill=True).connect() as client:
        client.wait_for_topic(topic)
        assert [record.value for record in client.read_all(topic)] == [b"moved"]
    moved.stop()
    assert_refuses(cluster[1], "from before this broker's last start")


def test_a_proxy_in_front_of_a_dead_broker_does_not_hold_up_its_successor(
    new_cluster, topic, tmp_path
):
    cluster = new_cluster(2, SHORT_SESSION, controllers=1, start=False)
    node = cluster[1]
    with Relay((node.host, node.port)) as proxy:
        node.config["advertised.listeners"] = f"PLAINTEXT://{node.host}:{proxy.port}"
        cluster.start().create_topic(topic, assignment=[[2, 1]])
        copy_files(node, tmp_path / "backup")
        write(cluster, topic, b"later")
        node.kill()
        restore(node, tmp_path / "backup")
        assert "still listens" not in node.start().log
        wait_for_isr(cluster[2], topic, [1, 2])
        assert stored_values(node, topic) == [b"later"]


def test_a_copy_can_be_stopped_while_it_waits(new_cluster, clone):
    cluster = new_cluster(1, controllers=1)
    twin = clone(cluster[1])
    twin.config["initial.broker.registration.timeout.ms"] = None
    with frozen(cluster[1]):
        twin.start(wait=False).wait_for_log("still listens")
        twin.stop()


def test_a_sole_node_starts_on_a_backup_that_was_made_while_it_ran(new_broker, topic, tmp_path):
    node = new_broker()
    with node.connect() as client:
        client.create_topic(topic)
        client.produce(topic, [b"backed up"])
    copy_files(node, tmp_path / "backup")
    node.stop()
    restore(node, tmp_path / "backup")
    with node.start().connect() as client:
        client.wait_for_topic(topic)
        assert [record.value for record in client.read_all(topic)] == [b"backed up"]


@pytest.mark.parametrize("kill", [False, True])
def test_a_restart_on_the_same_disk_does_not_wait_for_the_old_session(new_cluster, topic, kill):
    cluster = new_cluster(1, NEVER_OVERDUE, controllers=1)
    cluster.create_topic(topic)
    write(cluster, topic, b"kept")
    assert "waiting to register" not in cluster[1].restart(kill=kill).log
    assert read(cluster, topic) == [b"kept"]


def test_a_sole_node_does_not_wait_for_its_own_old_session_after_a_reboot(new_broker, topic):
    node = new_broker(NEVER_OVERDUE | SHORT_WAIT)
    with node.connect() as client:
        client.create_topic(topic)
        client.produce(topic, [b"kept"])
    node.kill()
    # A reboot changes the identity of the file lock, and so does a new lock file.
    (node.data_dir / ".lock").rename(node.directory / "old-lock")
    assert "waiting to register" not in node.start().log
    with node.connect() as client:
        client.wait_for_topic(topic)
        assert [record.value for record in client.read_all(topic)] == [b"kept"]
