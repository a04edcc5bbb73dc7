"""A share-partition through restarts, changes of leader and failed writes of its state."""

import os

import pytest

from support.disk import SlowIO
from support.errors import Error
from support.replicas import frozen, move_leader
from support.share_fetching import (
    ONE_NODE,
    Ack,
    Queue,
    ShareSession,
    acquired_values,
    deliveries,
)
from support.share_groups import alter_offsets
from support.share_state import ACKNOWLEDGED, ShareState, find_share_coordinator
from support.storage import files, reconnect
from support.util import wait_until


def test_a_crash_forgets_only_the_locks(new_broker):
    node = new_broker(ONE_NODE)
    queue = Queue(node)
    member = queue.member()
    queue.produce(5)
    member.poll()
    member.settle(0, 3, Ack.ACCEPT, Ack.RELEASE, Ack.REJECT, Ack.ACCEPT)
    node.restart(kill=True)
    reconnect(node, queue.topic)
    assert deliveries(queue.member().poll()) == {1: 2, 4: 1}


def test_a_group_that_started_at_the_end_loses_nothing_in_a_crash(new_broker):
    """The start offset must be stored before the first acknowledgement, or the next leader would
    start at the end again."""
    node = new_broker(ONE_NODE)
    queue = Queue(node, start_offset=-1)
    queue.produce([b"before the group"])
    member = queue.member()
    member.fetch()
    queue.wait_for_start_offset(1)
    queue.produce([b"delivered, but not acknowledged"])
    member.poll()
    node.restart(kill=True)
    reconnect(node, queue.topic)
    assert acquired_values(queue.member().poll()) == [b"delivered, but not acknowledged"]


def crash(queue, lose_from=None):
    """As in a power cut, the log may lose its end while the share state does not."""
    queue.node.kill()
    if lose_from is not None:
        (segment,) = files(queue.node, queue.topic)
        os.truncate(segment, lose_from)
    queue.node.start()
    queue.client = reconnect(queue.node, queue.topic)


def log_size(queue):
    (segment,) = files(queue.node, queue.topic)
    return segment.stat().st_size


@pytest.mark.parametrize(
    ("crashes_before", "first_finished", "new_count", "crashes_after"),
    [(0, 0, 2, 0), (0, 0, 9, 0), (1, 0, 9, 0), (0, 0, 9, 1), (1, 0, 9, 1), (0, 1, 9, 0)],
    ids=[
        "a shorter log",
        "grown back after the first leader epoch",
        "grown back after a later one",
        "a loss in the first of three epochs",
        "a loss in the second of four",
        "finished records above the start",
    ],
)
def test_new_records_at_the_offsets_of_lost_ones_are_delivered(
    new_broker, crashes_before, first_finished, new_count, crashes_after
):
    queue = Queue(new_broker(ONE_NODE))
    for _ in range(crashes_before):
        crash(queue)
    queue.produce(2)
    size = log_size(queue)
    queue.produce(4)
    member = queue.member()
    member.poll()
    member.settle(first_finished, 5, Ack.ACCEPT)
    crash(queue, lose_from=size)
    queue.produce([b"new"] * new_count)
    for _ in range(crashes_after):
        crash(queue)
    expected = [b"0"] * first_finished + [b"new"] * new_count
    assert acquired_values(queue.member().poll()) == expected
    queue.node.wait_for_log("has lost its records from offset 2")
    if first_finished:
        wait_until(lambda: (1, 1, ACKNOWLEDGED, 1) in stored_batches(queue), "the kept batch")


def stored_batches(queue):
    state = queue.state()
    return state.batches(state.summary().leader_epoch)


def test_a_reset_to_an_offset_of_a_later_leader_epoch_is_not_taken_for_a_loss(new_broker):
    queue = Queue(new_broker(ONE_NODE))
    queue.produce(2)
    crash(queue)
    queue.produce(4)
    assert queue.state().initialize(2, 4).error_code == Error.NONE
    crash(queue)
    member = queue.member()
    assert deliveries(member.poll()) == {4: 1, 5: 1}
    member.settle(4, 4, Ack.ACCEPT)
    crash(queue)
    assert deliveries(queue.member().poll()) == {5: 1}


@pytest.mark.parametrize(("crashes_before", "crashes_after"), [(0, 0), (1, 1)])
def test_new_records_below_an_offset_that_was_reset_are_delivered(
    new_broker, crashes_before, crashes_after
):
    queue = Queue(new_broker(ONE_NODE))
    for _ in range(crashes_before):
        crash(queue)
    queue.produce(2)
    size = log_size(queue)
    queue.produce(4)
    reset(queue, 6)
    crash(queue, lose_from=size)
    queue.produce([b"new"] * 9)
    for _ in range(crashes_after):
        crash(queue)
    assert acquired_values(queue.member().poll()) == [b"new"] * 9


def test_a_reset_holds_through_changes_of_leader(new_broker):
    queue = Queue(new_broker(ONE_NODE))
    queue.produce(2)
    crash(queue)
    queue.produce(4)
    reset(queue, 4)
    for _ in range(2):
        crash(queue)
        queue.produce(1)
    assert deliveries(queue.member().poll()) == {4: 1, 5: 1, 6: 1, 7: 1}


def reset(queue, offset):
    response = alter_offsets(queue.client, queue.group, queue.topic, [(0, offset)])
    assert response.responses[0].partitions[0].error_code == Error.NONE


def test_a_late_repeat_of_a_reset_is_not_taken_for_a_loss(new_broker):
    queue = Queue(new_broker(ONE_NODE))
    crash(queue)
    queue.produce(3)
    member = queue.member()
    member.poll()
    assert queue.state().initialize(1, 0).error_code == Error.NONE
    member.settle(0, 1, Ack.ACCEPT)
    crash(queue)
    assert deliveries(queue.member().poll()) == {2: 1}


def test_a_node_stops_cleanly_while_members_hold_records_and_wait(new_broker):
    node = new_broker(ONE_NODE)
    queue = Queue(node)
    ann, bob = queue.member(), queue.member()
    queue.produce(2)
    ann.poll()
    bob.fetch()
    bob.send_fetch(max_wait_ms=600_000)
    node.restart()
    reconnect(node, queue.topic)
    assert deliveries(queue.member().poll()).keys() == {0, 1}


def test_records_outside_the_page_cache_delay_no_other_partition(new_broker):
    node = new_broker(ONE_NODE, start=False)
    slow = SlowIO(node)
    node.start()
    cold, warm = Queue(node), Queue(node)
    for _ in range(3):
        cold.produce([bytes(5000)])
    members = [cold.member() for _ in range(3)]
    with slow.hold("read", node.data_dir / f"{cold.topic}-0") as rule:
        for member in members:
            member.send_fetch(max_records=1, max_wait_ms=600_000)
        rule.wait_for_callers()
        warm.produce(1)
        assert deliveries(warm.member().poll()) == {0: 1}
    offsets = [list(deliveries(member.result_of(member.receive()))) for member in members]
    assert sorted(offsets) == [[0], [1], [2]]


class Replicated:
    """A cluster in which brokers 1 and 2 hold the topic, and broker 3 alone its share state."""

    def __init__(self, new_cluster, topic, group):
        self.cluster = new_cluster(3, ONE_NODE, controllers=1)
        self.topic, self.group = topic, group
        self.first, self.second, self.coordinator = self.cluster.brokers
        client = self.first.connect()
        ids = [self.first.node_id, self.second.node_id]
        client.create_topic("__share_group_state", assignment=[[self.coordinator.node_id]])
        self.topic_id = client.create_topic(topic, assignment=[ids])
        assert find_share_coordinator(client, group, self.topic_id) == self.coordinator.node_id
        self.coordinator.connect().wait_for_topic(topic)
        state = ShareState(self.coordinator.connect(), group, self.topic_id)
        assert state.initialize(start_offset=0).error_code == Error.NONE
        assert client.produce(topic, [b"a", b"b", b"c"]).error_code == Error.NONE

    def member(self, node):
        return ShareSession(node.connect(), self.group, self.topic_id)


@pytest.fixture
def replicated(new_cluster, topic, group):
    return Replicated(new_cluster, topic, group)


def test_a_new_leader_carries_on_and_the_old_one_points_to_it(replicated):
    first, second = replicated.first, replicated.second
    ann, waiting = replicated.member(first), replicated.member(first)
    ann.poll()
    ann.settle(0, 1, Ack.ACCEPT, Ack.REJECT)
    waiting.send_fetch(max_wait_ms=600_000)
    move_leader(first, replicated.topic, [second.node_id, first.node_id])
    reply = waiting.receive()
    result = waiting.result_of(reply)
    assert result.error_code == Error.NOT_LEADER_OR_FOLLOWER
    assert result.current_leader.leader_id == second.node_id
    assert [(node.node_id, node.port) for node in reply.node_endpoints] == [
        (second.node_id, second.port)
    ]
    assert ann.acknowledge(2, 2, Ack.ACCEPT) == Error.NOT_LEADER_OR_FOLLOWER
    second.connect().wait_for_topic(replicated.topic)
    assert deliveries(replicated.member(second).poll()) == {2: 1}


def test_a_leader_delivers_nothing_while_a_silent_follower_may_have_replaced_it(replicated):
    first, second = replicated.first, replicated.second
    member = replicated.member(first)
    member.poll()
    member.settle(0, 2, Ack.RELEASE)
    # With the controller frozen too, the follower stays in the ISR.
    with frozen(replicated.cluster.stopping_order()[-1], second):
        assert deliveries(member.fetch()) == {}

    def delivered():
        return deliveries(member.fetch(max_wait_ms=500))

    assert wait_until(delivered, "the leadership to be confirmed").keys() == {0, 1, 2}


@pytest.mark.full
def test_an_acknowledgement_that_cannot_be_stored_is_rolled_back(replicated):
    ann, bob = replicated.member(replicated.first), replicated.member(replicated.first)
    ann.poll()
    replicated.coordinator.kill()
    assert ann.acknowledge(0, 2, Ack.ACCEPT) == Error.COORDINATOR_NOT_AVAILABLE
    assert deliveries(bob.fetch()) == {}
    assert replicated.first.metrics().value("klamm_share_partition_write_failures_total") >= 1
    replicated.coordinator.start()
    ann.client.close()
    assert deliveries(bob.poll()) == {0: 2, 1: 2, 2: 2}
    bob.settle(0, 2, Ack.ACCEPT)
