"""Objects that nothing uses: late uploads, and what `klamm store orphans` finds."""

import shutil

import pytest

from support import codec
from support.cli import FAILED, USAGE, Cli
from support.errors import Error
from support.node import new_cluster_id
from support.relay import Relay
from support.replicas import reassign, wait_for_isr
from support.storage import delete_records, fill, numbers, reconnect
from support.tiering import (
    METADATA_TOPIC,
    TIERED,
    State,
    roll_metadata_back,
    stored_files,
    wait_until_remote,
    wait_until_tidy,
)
from support.util import wait_until

ADD, UPDATE = "remote_segment_record", "remote_segment_update_record"


@pytest.fixture
def node(new_tiered_broker, topic):
    node = new_tiered_broker({"rlmm.config.remote.log.metadata.topic.num.partitions": 1})
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    wait_until_remote(node, topic)
    return node


def put(path, contents=b"late"):
    """Retries, because a broker's delete removes the directories that it finds empty."""

    def is_written():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            return path.write_bytes(contents)
        except FileNotFoundError:
            return False

    wait_until(is_written, f"{path} to be written")
    return path


def orphans(node, *options):
    """{(topic, kind): (segments, removed)}"""
    rows = Cli(node.bootstrap).json("store", "orphans", node.config_path, *options)["orphans"]
    return {(row["topic"], row["kind"]): (row["segments"], row["removed"]) for row in rows}


def topic_id_of(path):
    return path.parent.parent.name[-22:]


def test_an_upload_that_arrives_after_its_copy_was_abandoned_is_deleted(node, store, topic):
    client = node.connect()
    used = stored_files(store, topic)
    started, finished = (record.value for record in client.read_all(METADATA_TOPIC)[:2])
    segment = codec.decode(ADD, 0, started[3:])
    segment_id = segment.remote_log_segment_id | {"id": bytes(15) + b"\x40"}
    abandoned = {"remote_log_segment_id": segment_id}
    deleted = abandoned | {"remote_log_segment_state": int(State.DELETE_STARTED)}
    records = [
        started[:3] + codec.encode(ADD, 0, segment | abandoned),
        finished[:3] + codec.encode(UPDATE, 0, codec.decode(UPDATE, 0, finished[3:]) | deleted),
    ]
    assert client.produce(METADATA_TOPIC, records).error_code == Error.NONE
    wait_until_tidy(store, topic, lambda _: node)

    for _ in range(2):  # The second is found by a broker that has only replayed the records.
        late = put(used[0].with_name(f"{0:020}-{'A' * 20}QA.log"))
        wait_until(lambda late=late: not late.exists(), "the late upload to be deleted")
        node.restart()
    assert stored_files(store, topic) == used


def test_orphans_are_listed_and_deleted_only_as_asked(node, store, topic):
    client = node.connect()
    assert orphans(node) == {}
    first, *_ = before = stored_files(store, topic)
    delete_records(client, topic, int(before[3].name[:20]))
    used = before[3:]
    assert wait_until_tidy(store, topic, lambda _: node) == len(used) // 3

    late = put(first)
    unlisted = put(first.with_name(f"{0:020}-{new_cluster_id()}.log"))
    foreign = put(store / f"{topic}-{new_cluster_id()}/0/{0:020}-{new_cluster_id()}.log")
    other_file = put(first.with_name("notes.txt"))
    kinds = {(topic, kind): (1, 0) for kind in ("deleted", "unlisted", "unknown-topic")}
    assert orphans(node) == kinds
    assert late.exists()

    assert orphans(node, "--delete") == kinds | {(topic, "deleted"): (1, 1)}
    assert not late.exists()
    assert orphans(node, "--delete", f"--topic-id={topic_id_of(first)}") == {
        (topic, "unlisted"): (1, 1)
    }
    assert not unlisted.exists()
    assert foreign.exists()
    orphans(node, "--delete", f"--topic-id={topic_id_of(foreign)}")
    assert stored_files(store, topic) == [*used, other_file]
    start = int(used[0].name[:20])
    assert numbers(client, topic, offset=start) == list(range(start, 30))


def test_the_segments_of_a_lost_topic_are_deleted_on_request(node, store, topic, tmp_path):
    node.stop()
    backup = shutil.copytree(node.data_dir, tmp_path / "backup")
    client = reconnect(node.start(), topic)
    client.create_topic("lost", config=TIERED)
    fill(client, "lost", 30)
    wait_until_remote(node, "lost")
    node.stop()
    roll_metadata_back(node, backup)
    reconnect(node.start(), METADATA_TOPIC)

    stored = stored_files(store, "lost")
    assert orphans(node, "--delete") == {("lost", "missing-topic"): (len(stored) // 3, 0)}
    orphans(node, "--delete", f"--topic-id={topic_id_of(stored[0])}")
    assert stored_files(store, "lost") == []
    assert orphans(node) == {}


def test_nothing_is_deleted_on_incomplete_or_foreign_records(node, new_broker, store, topic):
    used = stored_files(store, topic)
    words = ("store", "orphans", node.config_path, "--delete")
    assert "--topic-id takes" in Cli(node.bootstrap).error(USAGE, *words, "--topic-id", topic)
    words += (f"--topic-id={topic_id_of(used[0])}",)
    assert "belongs to cluster" in Cli(new_broker().bootstrap).error(FAILED, *words)

    delete_records(node.connect(), METADATA_TOPIC, 2)
    assert "no longer has all its records" in Cli(node.bootstrap).error(FAILED, *words)
    assert stored_files(store, topic) == used


def test_keys_under_a_longer_prefix_are_left_alone(node, store, topic):
    """A copy of the store under the plug-in's prefix `copy-` has the same ids."""
    first = stored_files(store, topic)[0]
    directory = first.parent.parent
    copy = shutil.copytree(directory, store / f"copy-{directory.name}")
    copied = sorted(copy.rglob("*"))
    delete_records(node.connect(), topic, wait_until_remote(node, topic))
    assert wait_until_tidy(store, topic, lambda _: node) == 0

    assert orphans(node, "--delete") == {}
    assert orphans(node, "--delete", f"--topic-id={topic_id_of(first)}") == {}
    assert sorted(copy.rglob("*")) == copied


def test_nothing_is_deleted_on_the_records_of_a_replaced_leader(new_tiered_cluster, store, topic):
    """Broker 1 is cut off from the controller, and still takes itself for the leader."""
    config = {"broker.session.timeout.ms": 600000, "min.insync.replicas": 1}
    cluster = new_tiered_cluster(2, config, controllers=1, start=False)
    replaced, leader, controller = cluster[1], cluster[2], cluster[101]
    with Relay((controller.host, controller.ports["CONTROLLER"])) as relay:
        replaced.config["controller.quorum.voters"] = f"101@{controller.host}:{relay.port}"
        cluster.start().create_topic(METADATA_TOPIC, assignment=[[1, 2]])
        cluster.create_topic(topic, config=TIERED, assignment=[[2]])
        wait_for_isr(cluster, METADATA_TOPIC, [1, 2])
        with relay.cut():
            reassign(leader, METADATA_TOPIC, [2])
            reconnect(leader, METADATA_TOPIC)
            fill(leader.connect(), topic, 30)
            wait_until_remote(leader, topic)
            used = stored_files(store, topic)
            words = ("store", "orphans", replaced.config_path, "--delete")
            words += (f"--topic-id={topic_id_of(used[0])}",)
            assert "broker 2 knows a later" in Cli(replaced.bootstrap).error(FAILED, *words)
        assert stored_files(store, topic) == used
        cluster.stop()
