"""The metadata log of a sole voter: what survives, what is refused, and how it is served."""

import shutil

import pytest

from support.errors import Error
from support.node import new_cluster_id
from support.quorum import (
    METADATA_TOPIC,
    METADATA_TOPIC_ID,
    assert_refuses,
    cluster_id,
    describe_quorum,
    files_under,
    metadata_dir,
    snapshots,
    topic_names,
)
from support.records import build_batch, parse_batches
from support.util import wait_until

OFTEN = {"metadata.log.max.record.bytes.between.snapshots": 600}
PRUNED = OFTEN | {"metadata.max.retention.bytes": 0}


def create_topics(node, count, prefix="t"):
    """Returns {name: id}."""
    with node.connect() as client:
        return {f"{prefix}{n}": client.create_topic(f"{prefix}{n}") for n in range(count)}


def topic_ids(node):
    with node.connect() as client:
        return {topic.name: topic.topic_id for topic in client.metadata().topics}


def first_segment(node):
    return min(metadata_dir(node).glob("*.log"))


def flip_byte(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0x55
    path.write_bytes(data)


def fetch_request(offset, last_epoch, epoch, **fields):
    partition = {
        "partition": 0,
        "current_leader_epoch": epoch,
        "fetch_offset": offset,
        "last_fetched_epoch": last_epoch,
    }
    topic = {"topic_id": METADATA_TOPIC_ID, "partitions": [partition]}
    return {"topics": [topic], **fields}


def fetch(client, *position, version=17, **fields):
    reply = client.call("fetch", version, fetch_request(*position, **fields))
    assert reply.error_code == Error.NONE
    return reply.responses[0].partitions[0]


def fetch_snapshot(client, epoch, snapshot_id, position, max_bytes=1 << 20):
    wanted = {"current_leader_epoch": epoch, "snapshot_id": snapshot_id, "position": position}
    topics = [{"name": METADATA_TOPIC, "partitions": [wanted]}]
    reply = client.call("fetch_snapshot", 1, max_bytes=max_bytes, topics=topics)
    return reply.topics[0].partitions[0]


@pytest.fixture
def controller(any_broker):
    with any_broker.connect("CONTROLLER") as client:
        yield client


@pytest.fixture
def epoch(controller):
    return describe_quorum(controller).leader_epoch


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
@pytest.mark.parametrize("config", [{}, PRUNED], ids=["log", "snapshot"])
def test_metadata_survives_a_restart(new_broker, config, kill):
    node = new_broker(config)
    created = create_topics(node, 12)
    if config:
        wait_until(lambda: int(first_segment(node).stem) > 0, "the log to be pruned")
    with node.connect() as client:
        before = client.metadata().cluster_id, describe_quorum(client).leader_epoch

    node.restart(kill=kill)

    assert topic_ids(node) == created
    with node.connect() as client:
        assert client.metadata().cluster_id == before[0] == cluster_id(node)
        assert describe_quorum(client).leader_epoch == before[1] + 1


def test_a_snapshot_is_taken_by_time(new_broker):
    node = new_broker({"metadata.log.max.snapshot.interval.ms": 50})
    batches = parse_batches(wait_until(lambda: snapshots(node))[0].read_bytes())
    assert [batch.is_control for batch in batches] == [True, False, True]


def test_a_torn_tail_is_cut(new_broker):
    node = new_broker()
    created = create_topics(node, 2)
    node.kill()
    data = first_segment(node).read_bytes()
    torn = build_batch([bytes(100)], base_offset=parse_batches(data)[-1].last_offset + 1)[:-5]
    first_segment(node).write_bytes(data + torn)
    assert topic_ids(node.start()) == created


def test_the_log_stands_in_for_a_damaged_snapshot(new_broker):
    node = new_broker(OFTEN)
    created = create_topics(node, 8)
    wait_until(lambda: snapshots(node))
    node.stop()
    flip_byte(snapshots(node)[-1], 200)

    assert topic_ids(node.start()) == created
    assert "replaying the log in its place" in node.log


def test_a_damaged_snapshot_with_no_log_before_it_is_refused(new_broker):
    node = new_broker(PRUNED)
    create_topics(node, 12)
    wait_until(lambda: int(first_segment(node).stem) > 0, "the log to be pruned")
    node.stop()
    for path in snapshots(node):
        flip_byte(path, 200)
    assert_refuses(node, "cannot load the snapshot")


def test_lost_records_are_refused_until_the_operator_accepts_that(new_broker):
    node = new_broker()
    create_topics(node, 3)
    node.stop()
    flip_byte(first_segment(node), first_segment(node).read_bytes().index(b"\3t2"))

    assert_refuses(node, "has lost committed records")
    assert_refuses(node, "has lost committed records")
    for path in metadata_dir(node).glob("*.damaged"):
        path.unlink()
    assert topic_names(node.start()) == {"t0", "t1"}


def test_partitions_without_their_metadata_are_refused_untouched(new_broker):
    node = new_broker()
    create_topics(node, 1)
    node.stop()
    shutil.rmtree(metadata_dir(node))
    before = files_under(node.data_dir)

    assert_refuses(node, "has no metadata log for them")
    assert files_under(node.data_dir) == before


def test_an_unmounted_metadata_disk_is_refused(new_broker, tmp_path):
    node = new_broker({"metadata.log.dir": tmp_path / "disk"})
    created = create_topics(node, 1)
    node.stop()
    (tmp_path / "disk").rename(tmp_path / "unmounted")

    assert_refuses(node, "not mounted")
    shutil.rmtree(tmp_path / "disk")
    (tmp_path / "unmounted").rename(tmp_path / "disk")
    assert topic_ids(node.start()) == created


def test_a_log_of_an_unknown_cluster_is_refused(new_broker):
    node = new_broker()
    node.stop()
    (node.data_dir / "meta.properties").unlink()
    assert_refuses(node, "meta.properties")


@pytest.mark.parametrize("version", range(13, 19))
def test_the_log_begins_with_a_leader_change(controller, epoch, version):
    fetched = fetch(controller, 0, 0, epoch, version=version)
    first = parse_batches(fetched.records)[0]
    assert (first.base_offset, first.is_control, first.leader_epoch) == (0, True, 1)
    assert first.records[0].key == b"\0\0\0\2"
    assert fetched.high_watermark > 0


def test_a_refused_fetch_names_the_leader(any_broker, controller, epoch):
    reply = controller.call("fetch", 17, fetch_request(0, 0, epoch - 1))
    fenced = reply.responses[0].partitions[0]
    assert fenced.error_code == Error.FENCED_LEADER_EPOCH
    assert fenced.current_leader == {"leader_id": 1, "leader_epoch": epoch}
    assert [(n.node_id, n.port) for n in reply.node_endpoints] == [
        (1, any_broker.ports["CONTROLLER"])
    ]
    assert fetch(controller, 0, 0, epoch + 1).error_code == Error.UNKNOWN_LEADER_EPOCH


def test_senseless_fetches_are_refused(controller, epoch):
    for position in [(-1, 0), (0, -1), (1, epoch + 1)]:
        assert fetch(controller, *position, epoch).error_code == Error.INVALID_REQUEST
    foreign = fetch_request(0, 0, epoch, cluster_id=new_cluster_id())
    assert controller.call("fetch", 17, foreign).error_code == Error.INCONSISTENT_CLUSTER_ID
    assert controller.call("fetch", 17, topics=[]).error_code == Error.INVALID_REQUEST


def test_an_observer_that_is_ahead_is_told_to_truncate(controller, epoch):
    fetched = fetch(controller, 1 << 40, epoch, epoch)
    assert fetched.diverging_epoch.epoch == epoch
    assert fetched.high_watermark <= fetched.diverging_epoch.end_offset < 1 << 40


def test_a_fetch_waits_for_the_next_commit(new_broker):
    node = new_broker()
    create_topics(node, 1, "settle")
    with node.connect("CONTROLLER") as observer:
        state = describe_quorum(observer)
        position = state.high_watermark, state.leader_epoch, state.leader_epoch
        waiting = fetch_request(*position, max_wait_ms=600000, replica_state={"replica_id": 77})
        observer.send("fetch", 17, waiting)
        assert not observer.is_readable(within=0.2)

        create_topics(node, 1, "awaited")
        assert b"awaited0" in observer.receive().responses[0].partitions[0].records
        observers = describe_quorum(observer).observers
        assert [(o.replica_id, o.log_end_offset) for o in observers] == [(77, position[0])]


def test_a_new_observer_is_given_the_snapshot_in_pieces(new_broker):
    node = new_broker(OFTEN)
    create_topics(node, 4)
    wait_until(lambda: snapshots(node))
    with node.connect("CONTROLLER") as observer:
        epoch = describe_quorum(observer).leader_epoch
        wanted = wait_until(lambda: (s := fetch(observer, 0, 0, epoch).snapshot_id).epoch > 0 and s)
        path = metadata_dir(node) / f"{wanted.end_offset:020}-{wanted.epoch:010}.checkpoint"
        size = path.stat().st_size

        pieces = [fetch_snapshot(observer, epoch, wanted, at, 100) for at in range(0, size, 100)]
        assert b"".join(piece.unaligned_records for piece in pieces) == path.read_bytes()
        assert {piece.size for piece in pieces} == {size}

        for position in (-1, size):
            refused = fetch_snapshot(observer, epoch, wanted, position)
            assert refused.error_code == Error.POSITION_OUT_OF_RANGE
        missing = fetch_snapshot(observer, epoch, wanted | {"epoch": 9}, 0)
        assert missing.error_code == Error.SNAPSHOT_NOT_FOUND
        assert fetch_snapshot(observer, 0, wanted, 0).error_code == Error.FENCED_LEADER_EPOCH


@pytest.mark.parametrize("version", range(3))
def test_a_broker_forwards_describe_quorum(client, version):
    state = describe_quorum(client, version)
    assert (state.error_code, state.leader_id) == (Error.NONE, 1)
    assert [voter.replica_id for voter in state.current_voters] == [1]
    assert state.current_voters[0].log_end_offset >= state.high_watermark > 0


def test_describe_quorum_knows_only_the_metadata_log(client):
    topics = [{"topic_name": "other", "partitions": [{"partition_index": 0}]}]
    refused = client.call("describe_quorum", 2, topics=topics).topics[0].partitions[0]
    assert refused.error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
