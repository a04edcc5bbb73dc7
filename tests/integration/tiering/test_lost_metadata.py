"""The controllers, or __remote_log_metadata, lose their latest records."""

import shutil

import pytest

from support import admin
from support.client import EARLIEST
from support.configs import Resource, alter
from support.errors import Error
from support.replicas import frozen, reassign, wait_for_isr
from support.storage import delete_records, files, fill, numbers, reconnect
from support.tiering import (
    METADATA_TOPIC,
    TIERED,
    roll_metadata_back,
    set_max_metadata_batch,
    special_offset,
    stored_files,
    stored_starts,
    wait_until_remote,
)
from support.util import wait_until

EARLIEST_PENDING_UPLOAD = -6


def wait_for_start(client, topic, offset):
    wait_until(lambda: special_offset(client, topic, EARLIEST) == offset, f"the start {offset}")


def test_the_segments_of_a_topic_that_the_metadata_lost_are_kept(
    new_tiered_broker, store, tmp_path, topic
):
    node = new_tiered_broker()
    node.connect().create_topic(f"{topic}.older", config=TIERED)
    node.connect().wait_for_topic(METADATA_TOPIC)
    node.stop()
    backup = shutil.copytree(node.data_dir, tmp_path / "backup")

    client = node.start().connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    wait_until_remote(node, topic)
    stored = stored_files(store, topic)
    node.stop()
    roll_metadata_back(node, backup)

    node.start().wait_for_log(f"keeping the remote segments of {topic}-0")
    wait_until(lambda: node.metrics().value("klamm_tiered_index_segments") == 0, "the sweep")
    assert stored_files(store, topic) == stored != []


def make_leader(cluster, topic, ids):
    reassign(cluster[1], topic, ids)

    def leads():
        admin.elect(cluster[1], topic, admin.PREFERRED)
        return cluster.leader(topic) is cluster[ids[0]]

    wait_until(leads, f"node {ids[0]} to lead")
    return reconnect(cluster[ids[0]], topic)


@pytest.mark.parametrize("follower_is", ["old", "new", "new and restarted"])
def test_remote_records_return_if_the_metadata_lost_only_that_the_topic_is_tiered(
    new_tiered_cluster, store, tmp_path, topic, follower_is
):
    """The follower must not give up the records below the leader's local start either."""
    cluster = new_tiered_cluster(2, {"min.insync.replicas": 1})
    leader, follower = cluster[1], cluster[2]
    cluster.create_topic(METADATA_TOPIC, assignment=[[2]])
    cluster.create_topic(
        topic, config=TIERED | {"remote.storage.enable": False}, assignment=[[1, 2]]
    )
    fill(leader.connect(), topic, 30)
    follower.stop()
    leader.stop()
    backups = {n: shutil.copytree(n.data_dir, tmp_path / f"b{n.node_id}") for n in cluster.brokers}

    follower.config["log.retention.check.interval.ms"] = 3600000
    cluster.start()
    alter(leader.connect(), Resource.TOPIC, topic, {"remote.storage.enable": True})
    local_start = wait_until_remote(leader, topic)
    stored = stored_files(store, topic)
    follower.stop()
    leader.stop()
    for node, backup in backups.items():
        roll_metadata_back(node, backup)

    cluster.start()
    wait_for_isr(cluster, topic, [1, 2])
    client = make_leader(cluster, topic, [1, 2])
    wait_for_start(client, topic, local_start)
    if follower_is != "old":
        reassign(leader, topic, [1])
        wait_until(lambda: not (follower.data_dir / f"{topic}-0").exists(), "the replica to go")
        reassign(leader, topic, [1, 2])
        wait_until(lambda: (follower.data_dir / f"{topic}-0").exists(), "the new replica")
        wait_for_isr(cluster, topic, [1, 2])
    if follower_is == "new and restarted":
        follower.restart()
        wait_for_isr(cluster, topic, [1, 2])
    delete_records(client, topic, 3)
    fill(client, topic, 1, first=30)

    alter(client, Resource.TOPIC, topic, {"remote.storage.enable": True})
    for ids in ([1, 2], [2, 1]):
        client = make_leader(cluster, topic, ids)
        wait_for_start(client, topic, 3)
        wait_until(lambda client=client: client.fetch(topic, 3).records, "the remote records")
        assert numbers(client, topic, offset=3) == list(range(3, 31))
    assert set(stored) <= set(stored_files(store, topic))


def test_no_segment_is_deleted_for_a_log_start_that_nobody_asked_for(
    new_tiered_broker, store, topic
):
    """A follower takes such a start from a Kafka leader whose metadata was rolled back."""
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    local_start = wait_until_remote(node, topic)
    starts = stored_starts(store, topic)

    def restart_at(start):
        node.stop()
        (node.data_dir / "log-start-offset-checkpoint").write_text(f"0\n1\n{topic} 0 {start}\n")
        client = reconnect(node.start(), topic)
        wait_for_start(client, topic, start)
        return client

    restart_at(local_start)
    warning = f"keeping {len(starts)} remote segments of {topic}-0 below its log start"
    wait_until(lambda: warning in node.log or stored_starts(store, topic) != starts, "retention")
    assert stored_starts(store, topic) == starts

    client = restart_at(0)
    wait_until(lambda: client.fetch(topic, 0).records, "the remote records")
    assert numbers(client, topic) == list(range(30))

    client = restart_at(local_start)
    delete_records(client, topic, starts[1])
    wait_until(lambda: stored_starts(store, topic) == starts[1:], "the requested deletion")
    alter(client, Resource.TOPIC, topic, {"retention.bytes": 1})
    wait_until(lambda: not stored_starts(store, topic), "the others to expire")


def test_delete_records_succeeds_only_once_the_deletions_are_recorded(
    new_tiered_broker, store, topic
):
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    local_start = wait_until_remote(node, topic)

    set_max_metadata_batch(client, 1)
    wanted = {"name": topic, "partitions": [{"partition_index": 0, "offset": local_start}]}
    reply = client.call("delete_records", 2, topics=[wanted], timeout_ms=300)
    assert reply.topics[0].partitions[0].error_code == Error.REQUEST_TIMED_OUT

    set_max_metadata_batch(client, 1 << 20)
    delete_records(client, topic, local_start)
    node.kill()
    node.start()
    wait_until(lambda: not stored_files(store, topic), "the remote segments to be deleted")


def test_a_log_that_was_never_tiered_keeps_its_start_when_tiering_is_turned_on(
    new_tiered_broker, topic
):
    """As in a directory from Kafka, which checkpoints no start that the first segment implies."""
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED | {"remote.storage.enable": False})
    fill(client, topic, 30)
    start = int(files(node, topic)[-1].stem)
    delete_records(client, topic, start)
    wait_until_remote(node, topic)
    node.stop()
    (node.data_dir / "log-start-offset-checkpoint").write_text("0\n0\n")

    client = reconnect(node.start(), topic)
    alter(
        client,
        Resource.TOPIC,
        topic,
        {
            "remote.storage.enable": True,
            "remote.log.copy.disable": True,
            "local.retention.bytes": -2,
        },
    )
    wait_until(
        lambda: special_offset(client, topic, EARLIEST_PENDING_UPLOAD) not in (None, -1), "tiering"
    )
    assert special_offset(client, topic, EARLIEST) == start


def test_retention_goes_on_without_the_epoch_file_if_no_remote_segment_precedes_the_log(
    new_tiered_broker, store, topic
):
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    local_start = wait_until_remote(node, topic)
    delete_records(client, topic, local_start)
    wait_until(lambda: not stored_files(store, topic), "the remote segments to be deleted")
    node.stop()
    (node.data_dir / f"{topic}-0" / "leader-epoch-checkpoint").unlink()
    (node.data_dir / "log-start-offset-checkpoint").write_text(f"0\n1\n{topic} 0 0\n")

    client = reconnect(node.start(), topic)
    wait_for_start(client, topic, local_start)
    fill(client, topic, 30, first=30)
    delete_records(client, topic, wait_until_remote(node, topic))
    wait_until(lambda: not stored_files(store, topic), "the new segments to be deleted")


def test_segments_are_copied_again_if_their_records_were_replaced_unnoticed(
    new_tiered_cluster, store, topic
):
    """Broker 1 sees __remote_log_metadata only once it is longer than before its truncation."""
    cluster = new_tiered_cluster(2, {"broker.session.timeout.ms": 600000}, controllers=1)
    leader, keeper = cluster[1], cluster[2]
    cluster.create_topic(METADATA_TOPIC, assignment=[[2]])
    cluster.create_topic(topic, config=TIERED | {"local.retention.bytes": -2}, assignment=[[1]])
    fill(leader.connect(), topic, 30)
    starts = [int(path.stem) for path in files(leader, topic)[:-1]]
    copied = "klamm_tiered_copied_segments_total"
    wait_until(lambda: leader.metrics().value(copied) == len(starts), "the copies")

    with frozen(leader):
        keeper.stop()
        shutil.rmtree(keeper.data_dir / f"{METADATA_TOPIC}-0")
        client = reconnect(keeper.start(), METADATA_TOPIC)
        for _ in range(4 * len(starts)):
            assert client.produce(METADATA_TOPIC, [b"junk"]).error_code == Error.NONE
    wait_until(lambda: stored_starts(store, topic) == sorted(2 * starts), "new copies")
    leader.wait_for_log(f"{METADATA_TOPIC}-0 has lost records")
