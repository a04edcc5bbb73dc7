"""A Kafka follower starts after the remote records of a Klamm leader, and the reverse, across
leader epochs and a raised log start. Both then give the same special offsets."""

import pytest

from support.admin import set_config
from support.errors import Error
from support.remote_reads import SEGMENT_FILLER, append, read_batches
from support.replicas import reassign, stored_batches, wait_for_isr
from support.storage import delete_records, fill
from support.tiered_plugin import plugin_config
from support.tiering import QUICK_TASKS, TIERED
from support.util import unique, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

KAFKA, KLAMM = 1, 2
EARLIEST, EARLIEST_LOCAL, LATEST_TIERED, PENDING_UPLOAD = -2, -4, -5, -6


@pytest.fixture(scope="module")
def cluster(module_lab, tmp_path_factory):
    config = plugin_config(tmp_path_factory.mktemp("plugin")) | QUICK_TASKS
    config |= {"log.initial.task.delay.ms": 0, "min.insync.replicas": 1}
    return module_lab.cluster(2, config, kind=lambda node_id: "kafka" if node_id == 1 else "klamm")


def special_offset(client, topic, query):
    """(offset, leader epoch), or None after an error."""
    found = client.list_offset(topic, query, version=11)
    return (found.offset, found.leader_epoch) if found.error_code == Error.NONE else None


def assign(cluster, topic, ids):
    """Returns a connection to the first of ids, once it leads."""
    reassign(cluster[KLAMM], topic, ids)
    wait_for_isr(cluster[KLAMM], topic, ids)
    wait_until(lambda: cluster.leader(topic) is cluster[ids[0]], f"node {ids[0]} to lead")
    return cluster[ids[0]].connect()


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize(("leader", "follower"), [(KLAMM, KAFKA), (KAFKA, KLAMM)])
def test_a_follower_starts_after_the_other_brokers_remote_records(cluster, leader, follower, skips):
    set_config(cluster[follower], "follower.fetch.last.tiered.offset.enable", skips)
    topic = unique()
    # The leader keeps the last two segments, of which it has copied the first.
    cluster.create_topic(
        topic, config=TIERED | {"local.retention.bytes": 3000}, assignment=[[follower]]
    )
    fill(cluster[follower].connect(), topic, 5)
    client = assign(cluster, topic, [leader])
    wait_until(lambda: not stored_batches(cluster[follower], topic), "the old replica to go")
    fill(client, topic, 30, first=5)
    local_start, end = (append(client, topic, [SEGMENT_FILLER]) for _ in range(2))
    delete_records(client, topic, 3)
    epoch = cluster.partition(topic).leader_epoch
    expected = {
        EARLIEST: (3, 0),
        EARLIEST_LOCAL: (local_start, epoch),
        LATEST_TIERED: (end - 1, epoch),
        PENDING_UPLOAD: (end, epoch),
    }

    def has_expected_offsets():
        return {query: special_offset(client, topic, query) for query in expected} == expected

    wait_until(has_expected_offsets, f"the leader to list {expected}")
    assign(cluster, topic, [leader, follower])
    follower_start = end if skips else local_start
    assert stored_batches(cluster[follower], topic)[0].base_offset == follower_start

    client = assign(cluster, topic, [follower])
    expected[EARLIEST_LOCAL] = (follower_start, epoch)
    wait_until(has_expected_offsets, f"the former follower to list {expected}")
    batches = read_batches(client, topic, 3, local_start)
    assert [int(batch.records[0].value) for batch in batches] == list(range(3, 35))
