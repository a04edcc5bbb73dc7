"""A follower starts after the records in the remote tier, with their epochs and producer state, and
serves only the records of its leader's history."""

import pytest

from support import admin
from support.errors import Error
from support.records import build_batch, parse_batches
from support.remote_reads import (
    SEGMENT_FILLER,
    UNVERIFIED_TRANSACTIONS,
    append,
    append_in_transaction,
    close_and_tier,
    end_transaction,
    fetch_records,
    list_offset,
    read_batches,
    wait_for_local_start,
)
from support.replicas import move_leader, reassign, stored_batches, wait_for_isr
from support.storage import delete_records, fill, reconnect, value_of
from support.tiering import TIERED, store_config
from support.util import wait_until

EARLIEST, MAX_TIMESTAMP, LATEST_TIERED = -2, -3, -5
TIERING = "remote.storage.enable"
SKIP_COPIED = "follower.fetch.last.tiered.offset.enable"

# Node 1 is the controller, and alone keeps __remote_log_metadata writable.
CONFIG = UNVERIFIED_TRANSACTIONS | {
    "min.insync.replicas": 1,
    "rlmm.config.remote.log.metadata.topic.min.isr": 1,
    "replica.fetch.backoff.ms": 100,
    "auto.leader.rebalance.enable": False,
}


@pytest.fixture(scope="module")
def shared_cluster(module_lab, tmp_path_factory):
    return module_lab.cluster(3, store_config(tmp_path_factory.mktemp("store")) | CONFIG)


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster.start()


def hand_over(cluster, topic, ids):
    """Makes ids the replicas and the first of them the leader, and returns a connection to it."""
    reassign(cluster[1], topic, ids)
    wait_for_isr(cluster[1], topic, ids)
    if cluster.partition(topic).leader_id != ids[0]:
        move_leader(cluster[1], topic, ids)
    wait_until(lambda: cluster.leader(topic) is cluster[ids[0]], f"node {ids[0]} to lead")
    return cluster[ids[0]].connect()


def replace_uncleanly(cluster, topic, old, new):
    """Stops the leader, elects a stopped replica, and returns a connection to that."""
    cluster[old].stop()
    cluster[new].start()
    wait_until(lambda: admin.elect(cluster[1], topic, admin.UNCLEAN) == Error.NONE, "the election")
    wait_until(lambda: cluster.leader(topic) is cluster[new], f"node {new} to lead")
    return reconnect(cluster[new], topic)


def contents(node, topic, start, end):
    """The batches that the node serves to a consumer, as leader or as follower."""
    with node.connect() as client:

        def has_committed_all():
            return client.fetch(topic, end).high_watermark >= end

        wait_until(has_committed_all, f"{node} to have {topic} up to {end}")
        return [batch.raw for batch in read_batches(client, topic, start, end)]


def open_transactions(client, topic):
    reply = client.call("describe_producers", 0, topics=[{"name": topic, "partition_indexes": [0]}])
    producers = reply.topics[0].partitions[0].active_producers
    return {p.producer_id: p.current_txn_start_offset for p in producers}


def test_a_new_replica_starts_after_the_remote_records_with_their_state(cluster, topic):
    cluster.create_topic(topic, config=TIERED, assignment=[[2]])
    client = cluster[2].connect()
    idempotent = build_batch([b"once"], producer_id=9, producer_epoch=0, base_sequence=0)
    fill(client, topic, 14)
    assert client.produce(topic, idempotent).base_offset == 14
    client = hand_over(cluster, topic, [3, 2])
    fill(client, topic, 14, first=15)
    end = close_and_tier(cluster[3], topic)
    wait_for_local_start(cluster[2], topic, end)
    delete_records(client, topic, 3)
    expected = contents(cluster[3], topic, 3, end + 1)
    first_epoch, last_epoch = (parse_batches(expected[i])[0].leader_epoch for i in (0, -1))

    reassign(cluster[1], topic, [3, 2, 1])
    wait_for_isr(cluster[1], topic, [1, 2, 3])
    assert [batch.base_offset for batch in stored_batches(cluster[1], topic)] == [end]
    assert contents(cluster[1], topic, 3, end + 1) == expected

    client = hand_over(cluster, topic, [1])
    earliest = list_offset(client, topic, EARLIEST)
    assert (earliest.offset, earliest.leader_epoch) == (3, first_epoch)
    asked = [{"topic": topic, "partitions": [{"partition": 0, "leader_epoch": last_epoch - 1}]}]
    ended = client.call("offset_for_leader_epoch", 4, topics=asked).topics[0].partitions[0]
    assert (ended.leader_epoch, ended.end_offset) == (first_epoch, 15)
    assert client.produce(topic, idempotent).base_offset == 14


def test_the_leader_tells_a_follower_that_its_offset_has_moved(cluster, topic):
    cluster.create_topic(topic, config=TIERED, assignment=[[2, 3]])
    client = cluster[2].connect()
    fill(client, topic, 5)
    delete_records(client, topic, 2)
    cluster[3].stop()
    fill(client, topic, 25, first=5)
    end = close_and_tier(cluster[2], topic)

    moved = client.fetch(topic, 5, replica_id=3)
    assert (moved.error_code, moved.log_start_offset) == (Error.OFFSET_MOVED_TO_TIERED_STORAGE, 2)
    assert client.fetch(topic, 1, replica_id=3).error_code == Error.OFFSET_OUT_OF_RANGE

    cluster[3].start()
    wait_for_isr(cluster[1], topic, [2, 3])
    assert [batch.base_offset for batch in stored_batches(cluster[3], topic)] == [end]
    assert contents(cluster[3], topic, 2, end) == contents(cluster[2], topic, 2, end)


@pytest.mark.parametrize("skips", [False, True])
def test_a_new_replica_may_skip_copied_records_that_the_leader_still_has(cluster, topic, skips):
    config = TIERED | {"local.retention.bytes": -2}
    cluster.create_topic(topic, config=config, assignment=[[2]])
    client = cluster[2].connect()
    fill(client, topic, 30)
    end = append(client, topic, [SEGMENT_FILLER])
    wait_until(lambda: list_offset(client, topic, LATEST_TIERED).offset == end - 1, "the copies")
    admin.set_config(cluster[1], SKIP_COPIED, skips)
    try:
        reassign(cluster[1], topic, [2, 1])
        wait_for_isr(cluster[1], topic, [1, 2])
    finally:
        admin.set_config(cluster[1], SKIP_COPIED, None)
    assert stored_batches(cluster[1], topic)[0].base_offset == (end if skips else 0)
    assert contents(cluster[1], topic, 0, end) == contents(cluster[2], topic, 0, end)


@pytest.mark.parametrize("has_diverged", [False, True])
def test_an_uncleanly_elected_leader_goes_on_after_the_copied_records(cluster, topic, has_diverged):
    cluster.create_topic(topic, config=TIERED, assignment=[[2, 3]])
    client = cluster[2].connect()
    fill(client, topic, 5)
    if has_diverged:
        cluster[3].stop()
        append(client, topic, [b"of an abandoned branch"])
        client = replace_uncleanly(cluster, topic, 2, 3)
    else:
        client = hand_over(cluster, topic, [3, 2])
        cluster[2].stop()
    fill(client, topic, 30, first=5)
    first_in_txn = append_in_transaction(client, topic, 7, 0)
    end_transaction(client, topic, 7, commit=False)
    end = close_and_tier(cluster[3], topic)
    expected = contents(cluster[3], topic, 0, end)

    client = replace_uncleanly(cluster, topic, 3, 2)
    assert append(client, topic, [b"next"]) == end
    assert contents(cluster[2], topic, 0, end) == expected
    aborted = fetch_records(client, topic, first_in_txn, isolation_level=1).aborted_transactions
    assert [txn.first_offset for txn in aborted] == [first_in_txn]
    cluster[3].start()
    wait_for_isr(cluster[1], topic, [2, 3])
    assert contents(cluster[3], topic, 0, end + 1) == contents(cluster[2], topic, 0, end + 1)


def test_after_an_unclean_election_the_lost_records_of_a_remote_segment_stay_hidden(cluster, topic):
    """Node 2 copies a segment whose second half node 3 has replaced in a later epoch. Node 3 then
    leads again, and keeps only that copy of the first half."""
    cluster.create_topic(topic, config=TIERED | {TIERING: False}, assignment=[[2, 3]])
    client = cluster[2].connect()
    fill(client, topic, 13)
    first_in_txn = append_in_transaction(client, topic, 7, 0)
    fork = append(client, topic, [value_of(14)]) + 1
    common = contents(cluster[2], topic, 0, fork)
    cluster[3].stop()
    append_in_transaction(client, topic, 8, 0, b"lost")
    end_transaction(client, topic, 7, commit=False)
    end_transaction(client, topic, 8, commit=False)
    future_ms = parse_batches(common[-1])[0].max_timestamp + 600_000
    fill(client, topic, 20, first=1000, timestamp=future_ms)
    lost_end = append(client, topic, [SEGMENT_FILLER])
    client = replace_uncleanly(cluster, topic, 2, 3)
    assert append(client, topic, [bytes(1800)]) == fork

    replace_uncleanly(cluster, topic, 3, 2)
    admin.set_config(cluster[1], TIERING, True, topic=topic)
    wait_for_local_start(cluster[2], topic, lost_end)
    replace_uncleanly(cluster, topic, 2, 3)
    wait_for_local_start(cluster[3], topic, fork)

    # Neither the old leader nor a new replica may take the state at the end of that segment.
    cluster[2].start()
    reassign(cluster[1], topic, [3, 2, 1])
    wait_for_isr(cluster[1], topic, [1, 2, 3])
    for node_id in (1, 2):
        assert [batch.base_offset for batch in stored_batches(cluster[node_id], topic)] == [fork]
    client = hand_over(cluster, topic, [1, 2, 3])
    assert open_transactions(client, topic) == {7: first_in_txn}
    end_transaction(client, topic, 7, commit=True)
    fill(client, topic, 30, first=2000)
    end = close_and_tier(cluster[1], topic)
    assert end > lost_end

    for node in cluster.brokers:
        batches = contents(node, topic, 0, end)
        assert batches[:fork] == common
        later = [parse_batches(raw)[0].records[0].value for raw in batches[fork + 2 :]]
        assert later == [value_of(number) for number in range(2000, 2030)]
        with node.connect() as reader:
            fetched = fetch_records(reader, topic, first_in_txn, isolation_level=1)
        assert fetched.aborted_transactions == []
    assert list_offset(client, topic, future_ms).offset == -1
    assert list_offset(client, topic, MAX_TIMESTAMP).timestamp < future_ms


def test_replicas_that_roll_at_different_offsets_leave_one_history(cluster, topic):
    """Node 3 starts in the middle of node 2's segments, so the copies of the two overlap."""
    config = TIERED | {"local.retention.bytes": -2}
    cluster.create_topic(topic, config=config, assignment=[[2]])
    client = cluster[2].connect()
    fill(client, topic, 8)
    delete_records(client, topic, 5)
    client = hand_over(cluster, topic, [2, 3])
    count = 8
    for leader in (2, 3, 2):
        client = hand_over(cluster, topic, [leader, 5 - leader])
        fill(client, topic, 20, first=count)
        count += 20
        wait_until(
            lambda c=client, n=count: list_offset(c, topic, LATEST_TIERED).offset >= n - 12,
            "the copies",
        )
    base_offsets = [
        sorted(int(path.stem) for path in cluster[i].data_dir.glob(f"{topic}-0/*.log"))
        for i in (2, 3)
    ]
    assert not set(base_offsets[0]) & set(base_offsets[1])
    admin.set_config(cluster, "local.retention.bytes", 1, topic=topic)
    close_and_tier(cluster[2], topic)
    reassign(cluster[1], topic, [2, 3, 1])
    wait_for_isr(cluster[1], topic, [1, 2, 3])
    wait_for_local_start(cluster[3], topic, count)
    for node in cluster.brokers:
        batches = [parse_batches(raw)[0] for raw in contents(node, topic, 5, count)]
        assert [int(batch.records[0].value) for batch in batches] == list(range(5, count))
