"""The share coordinator's APIs, its topic, and what it keeps across restarts and failovers."""

import pytest

from support import configs
from support.client import EARLIEST
from support.configs import Resource
from support.errors import Error
from support.records import CODECS, parse_batches
from support.share_state import (
    ACKNOWLEDGED,
    ARCHIVED,
    AVAILABLE,
    SHARE_KEY,
    STATE_TOPIC,
    ShareState,
    find_share_coordinator,
)
from support.util import wait_until

ONE_PARTITION = {"share.coordinator.state.topic.num.partitions": 1}
PRUNING = ONE_PARTITION | {
    "share.coordinator.state.topic.prune.interval.ms": 50,
    "share.coordinator.cold.partition.snapshot.interval.ms": 50,
}


@pytest.fixture
def state(client, group, topic):
    return ShareState(client, group, client.create_topic(topic))


def test_state_must_be_initialized_first(state):
    assert state.read().error_code == Error.INVALID_REQUEST
    assert state.write().error_code == Error.INVALID_REQUEST
    assert (state.summary().error_code, state.summary().start_offset) == (Error.NONE, -1)
    assert state.delete().error_code == Error.NONE

    assert state.initialize(state_epoch=3, start_offset=7).error_code == Error.NONE
    read = state.read()
    assert (read.state_epoch, read.start_offset, read.state_batches) == (3, 7, [])
    assert state.summary().delivery_complete_count == 0


def test_the_higher_delivery_count_wins_and_then_the_higher_state(state):
    state.initialize(start_offset=0)
    state.write((0, 9, AVAILABLE, 2))
    state.write((3, 4, ACKNOWLEDGED, 1), (6, 7, ARCHIVED, 2), (9, 12, AVAILABLE, 3))
    assert state.batches() == [
        (0, 5, AVAILABLE, 2),
        (6, 7, ARCHIVED, 2),
        (8, 8, AVAILABLE, 2),
        (9, 12, AVAILABLE, 3),
    ]
    state.write(start_offset=10, delivery_complete_count=4)
    assert state.batches() == [(10, 12, AVAILABLE, 3)]
    assert (state.summary().start_offset, state.summary().delivery_complete_count) == (10, 4)


def test_older_epochs_are_fenced(state):
    state.initialize(state_epoch=2, start_offset=0)
    assert state.read(leader_epoch=5).error_code == Error.NONE
    assert state.summary().leader_epoch == 5
    assert state.read(leader_epoch=4).error_code == Error.FENCED_LEADER_EPOCH
    assert state.write(leader_epoch=4).error_code == Error.FENCED_LEADER_EPOCH
    assert state.write(state_epoch=1).error_code == Error.FENCED_STATE_EPOCH
    assert state.initialize(state_epoch=1).error_code == Error.FENCED_STATE_EPOCH
    assert state.write(state_epoch=2, leader_epoch=5).error_code == Error.NONE


def test_an_unknown_partition_is_refused(state):
    state.partition = 1
    assert state.initialize().error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert state.summary().error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    state.partition = -1
    assert state.initialize().error_code == Error.INVALID_REQUEST


def test_deleting_the_state_or_the_topic_removes_the_state(state, client, topic):
    state.initialize(start_offset=0)
    assert state.delete().error_code == Error.NONE
    assert state.read().error_code == Error.INVALID_REQUEST

    state.initialize(start_offset=0)
    client.delete_topic(topic)
    wait_until(lambda: state.read().error_code == Error.INVALID_REQUEST)


@pytest.mark.parametrize("key", ["", "g", "g:0", ":AAAAAAAAAAAAAAAAAAAAAQ:0", "g:no id:0"])
def test_a_malformed_coordinator_key_is_refused(client, key):
    reply = client.call("find_coordinator", 6, key_type=SHARE_KEY, coordinator_keys=[key])
    assert reply.coordinators[0].error_code == Error.INVALID_REQUEST


def test_late_retries_lose_no_progress(broker, group, topic):
    client = broker.connect()
    state = ShareState(client, group, client.create_topic(topic))
    state.initialize(state_epoch=1)
    state.write((12, 12, ACKNOWLEDGED, 1), start_offset=10)

    assert state.initialize(state_epoch=1).error_code == Error.NONE
    assert state.write((5, 9, AVAILABLE, 1), start_offset=5).error_code == Error.NONE

    assert (state.read().start_offset, state.batches()) == (10, [(12, 12, ACKNOWLEDGED, 1)])


def test_the_topic_is_never_shortened_by_retention(new_broker, group, topic):
    client = new_broker(ONE_PARTITION | {"log.retention.bytes": 1}).connect()
    ShareState(client, group, client.create_topic(topic))
    entries = configs.entries(client, Resource.TOPIC, STATE_TOPIC)
    values = [entries[key].value for key in ("cleanup.policy", "retention.ms", "retention.bytes")]
    assert values == ["delete", "-1", "-1"]


def test_pruning_keeps_idle_and_busy_state_across_a_crash(new_broker, group, topic):
    node = new_broker(PRUNING)
    client = node.connect()
    topic_id = client.create_topic(topic, 2)
    idle, busy = (ShareState(client, group, topic_id, index) for index in (0, 1))
    idle.initialize(state_epoch=4, start_offset=3)
    idle.write((5, 5, ARCHIVED, 2))
    busy.initialize(start_offset=0)
    for offset in range(50):
        busy.write((offset + 1, offset + 1, ACKNOWLEDGED, 1), start_offset=offset)

    wait_until(lambda: client.list_offset(STATE_TOPIC, EARLIEST).offset > 48, "pruning")
    node.restart(kill=True)

    idle.client = busy.client = node.connect()
    assert (idle.read().state_epoch, idle.read().start_offset) == (4, 3)
    assert idle.batches() == [(5, 5, ARCHIVED, 2)]
    assert busy.batches() == [(49, 50, ACKNOWLEDGED, 1)]


def test_new_state_is_refused_at_the_memory_limit(new_broker, group, topic):
    node = new_broker(ONE_PARTITION | {"klamm.share.state.max.memory.bytes": 2000})
    client = node.connect()
    topic_id = client.create_topic(topic, 20)
    states = [ShareState(client, group, topic_id, index) for index in range(20)]
    results = [state.initialize(start_offset=0) for state in states]

    assert results[0].error_code == Error.NONE
    assert results[-1].error_code == Error.POLICY_VIOLATION
    assert "klamm.share.state.max.memory.bytes" in results[-1].error_message
    assert states[0].write((1, 1, ACKNOWLEDGED, 1)).error_code == Error.NONE
    assert 2000 <= node.metrics().value("klamm_share_state_memory_bytes") < 2500


def test_state_survives_the_loss_of_its_coordinator(new_cluster, group, topic):
    cluster = new_cluster(3, ONE_PARTITION, controllers=1)
    topic_id = cluster.create_topic(topic)
    first = cluster[find_share_coordinator(cluster.connect(), group, topic_id)]
    assert len(cluster.partition(STATE_TOPIC).replica_nodes) == 3
    state = ShareState(first.connect(), group, topic_id)
    state.initialize(start_offset=0)
    assert state.write((1, 2, ACKNOWLEDGED, 1)).error_code == Error.NONE

    first.kill()

    wait_until(lambda: cluster.partition(STATE_TOPIC).leader_id not in (-1, first.node_id))
    state.client = cluster.leader(STATE_TOPIC).connect()
    assert state.batches() == [(1, 2, ACKNOWLEDGED, 1)]


def test_the_state_is_stored_with_the_configured_codec(new_broker, group, topic):
    node = new_broker(ONE_PARTITION | {"share.coordinator.state.topic.compression.codec": 4})
    client = node.connect()
    topic_id = client.create_topic(topic)
    state = ShareState(client, group, topic_id)
    assert state.initialize(start_offset=0).error_code == Error.NONE
    written = [(n, n, ACKNOWLEDGED, 1) for n in range(1, 200, 2)]
    assert state.write(*written).error_code == Error.NONE

    (segment,) = node.data_dir.glob(f"{STATE_TOPIC}-0/*.log")
    assert {batch.codec for batch in parse_batches(segment.read_bytes())} == {CODECS[4]}
    assert ShareState(node.restart(kill=True).connect(), group, topic_id).batches() == written
