"""How the controller carries out a plan: gently, to the end, and exactly as it was shown."""

import pytest

from support import balancer
from support.admin import reassign, reassignments, set_config
from support.balancer import HOLD, UNLIMITED, Kind, State
from support.configs import Resource, alter, entries
from support.disk import SmallDisk
from support.errors import Error
from support.replicas import stored_values
from support.util import wait_until


@pytest.fixture(scope="module")
def shared_cluster(module_lab):
    return module_lab.cluster(3)


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.start()
    balancer.cancel(shared_cluster)


def hold_copy(cluster, topic, partitions=1, **limits):
    """Starts to move the partitions of a new topic from broker 1 to broker 2, and returns the plan
    and a partition's values once the throttle holds the copy."""
    cluster.create_topic(topic, assignment=[[1]] * partitions)
    values = balancer.fill(cluster, topic, 4)
    shown = balancer.plan_reassignment(cluster, topic, *[[2]] * partitions)
    balancer.start(cluster, shown, HOLD, **limits)
    balancer.wait_for_status(cluster, lambda s: s.copied_bytes > 0, "the copy to begin")
    return shown, values


def wait_for_replicas(cluster, topic, expected):
    wait_until(lambda: balancer.replicas(cluster, topic) == expected, f"replicas {expected}")


def test_a_few_throttled_moves_run_at_a_time_and_show_their_progress(cluster, topic):
    shown, values = hold_copy(cluster, topic, 3, max_moves_per_broker=2)
    assert [(move.old_replicas, move.new_replicas) for move in shown.moves] == [([1], [2])] * 3
    assert 3 * 2_400_000 < shown.copy_bytes < 3 * 2_410_000

    held = balancer.wait_for_status(cluster, lambda s: s.remaining_ms > 0, "an estimate")
    assert (held.state, held.total_moves, held.done_moves) == (State.RUNNING, 3, 0)
    assert held.total_bytes == shown.copy_bytes
    assert held.copied_bytes < 1_300_000
    assert sorted(move.partition_index for move in held.running) == [0, 1]
    assert set(reassignments(cluster)) == {(topic, 0), (topic, 1)}
    assert cluster[1].metrics().value("klamm_balancer_moves", state="queued") == 1

    ended = balancer.carry_out(cluster, shown, UNLIMITED)
    assert ended.copied_bytes == shown.copy_bytes
    wait_for_replicas(cluster, topic, [[2]] * 3)
    assert stored_values(cluster[2], topic, 2) == values


def test_the_limit_on_moves_also_holds_for_the_leader_that_they_copy_from(cluster, topic):
    cluster.create_topic(topic, assignment=[[1], [1]])
    balancer.fill(cluster, topic, 4)
    shown = balancer.plan_reassignment(cluster, topic, [2], [3])
    balancer.start(cluster, shown, HOLD, max_moves_per_broker=1)
    held = balancer.wait_for_status(cluster, lambda s: s.copied_bytes > 0, "the copy to begin")
    assert len(held.running) == 1

    balancer.carry_out(cluster, shown, UNLIMITED)
    wait_for_replicas(cluster, topic, [[2], [3]])


def test_a_cancel_restores_the_replicas_and_leaves_no_throttle(cluster, topic):
    shown, values = hold_copy(cluster, topic, 2, max_moves_per_broker=1)
    assert balancer.cancel(cluster) == Error.NONE
    assert balancer.wait_for_end(cluster, shown).state == State.CANCELLED
    assert reassignments(cluster) == {}
    wait_for_replicas(cluster, topic, [[1], [1]])
    assert balancer.cancel(cluster) == Error.NO_REASSIGNMENT_IN_PROGRESS

    assert reassign(cluster, topic, [2]) == Error.NONE
    wait_for_replicas(cluster, topic, [[2], [1]])
    assert stored_values(cluster[2], topic) == values


def test_the_throttle_holds_only_the_plans_moves_and_keeps_an_operators_settings(cluster, topic):
    other = f"{topic}-other"
    cluster.create_topic(other, assignment=[[1]])
    balancer.fill(cluster, other, 4)
    rate, replicas = "follower.replication.throttled.rate", "leader.replication.throttled.replicas"
    with cluster[2].connect() as client:
        alter(client, Resource.BROKER, "2", {rate: "123456789"})
    shown, _ = hold_copy(cluster, topic)
    set_config(cluster, replicas, "0:3", topic=topic)

    assert reassign(cluster, other, [2]) == Error.NONE
    wait_for_replicas(cluster, other, [[2]])
    assert set(reassignments(cluster)) == {(topic, 0)}

    balancer.carry_out(cluster, shown, UNLIMITED)
    with cluster[2].connect() as client:
        assert entries(client, Resource.BROKER, "2")[rate].value == "123456789"
        assert entries(client, Resource.TOPIC, topic)[replicas].value == "0:3"


def test_deleting_the_topic_ends_its_moves(cluster, topic):
    shown, _ = hold_copy(cluster, topic, 2, max_moves_per_broker=1)
    with cluster.connect() as client:
        client.delete_topic(topic)
    assert balancer.wait_for_end(cluster, shown).state == State.DONE


def test_a_move_yields_to_a_reassignment_by_hand(cluster, topic):
    shown, _ = hold_copy(cluster, topic, 2, max_moves_per_broker=1)
    assert reassign(cluster, topic, [3], 1) == Error.NONE
    assert reassign(cluster, topic, None, 0) == Error.NONE
    ended = balancer.wait_for_end(cluster, shown)
    assert ended.state == State.FAILED
    assert ended.failures == [
        f"{topic}-0: another request cancelled or replaced its reassignment",
        f"{topic}-1: its replicas have changed since the plan was made",
    ]
    wait_for_replicas(cluster, topic, [[1], [3]])


def test_a_move_to_a_stopped_broker_says_so_and_is_given_up(cluster, topic):
    cluster.create_topic(topic, assignment=[[1], [1]])
    shown = balancer.plan_reassignment(cluster, topic, [3], [2])
    cluster[3].stop()
    balancer.start(cluster, shown)
    waiting = balancer.wait_for_status(cluster, lambda s: s.done_moves == 1, "the other move")
    assert [move.waiting_for for move in waiting.running] == ["broker 3 to come back"]

    set_config(cluster, "klamm.balancer.move.timeout.ms", "1000")
    ended = balancer.wait_for_end(cluster, shown)
    set_config(cluster, "klamm.balancer.move.timeout.ms", None)
    assert ended.state == State.FAILED
    assert ended.failures == [f"{topic}-0: gave up waiting for broker 3 to come back"]
    wait_for_replicas(cluster, topic, [[1], [2]])


def test_a_copy_that_does_not_advance_is_given_up(cluster, topic):
    shown, _ = hold_copy(cluster, topic)
    set_config(cluster, "klamm.balancer.move.timeout.ms", "1000")
    ended = balancer.wait_for_end(cluster, shown)
    set_config(cluster, "klamm.balancer.move.timeout.ms", None)
    assert ended.state == State.FAILED
    assert "the throttle may be below the partition's write rate" in ended.failures[0]
    wait_for_replicas(cluster, topic, [[1]])


@pytest.fixture
def disk(tmp_path):
    with SmallDisk(tmp_path / "small", 4) as disk:
        yield disk


def test_a_move_is_undone_before_it_fills_a_disk(disk, new_cluster, topic):
    cluster = new_cluster(1)
    disk.attach(cluster.add(2))
    cluster.start()
    cluster.create_topic(topic, assignment=[[1]])
    balancer.fill(cluster, topic, 8)
    shown = balancer.start(cluster, balancer.plan_reassignment(cluster, topic, [2]), HOLD)
    ended = balancer.wait_for_end(cluster, shown)
    assert ended.failures == [f"{topic}-0: broker 2 has no room for it"]
    wait_for_replicas(cluster, topic, [[1]])


def test_an_unclean_election_does_not_replace_the_only_replica_with_a_partial_copy(cluster, topic):
    cluster.create_topic(topic, config={"unclean.leader.election.enable": "true"}, assignment=[[3]])
    values = balancer.fill(cluster, topic, 4)
    shown = balancer.start(cluster, balancer.plan_reassignment(cluster, topic, [2]), HOLD)
    balancer.wait_for_status(cluster, lambda s: s.copied_bytes > 0, "the copy to begin")
    cluster[3].stop()
    assert balancer.wait_for_end(cluster, shown).state == State.FAILED
    cluster.start()
    with cluster.leader(topic).connect() as client:
        assert [record.value for record in client.read_all(topic)] == values


def test_only_one_plan_runs_and_an_outdated_one_is_refused(cluster, topic):
    other = f"{topic}-other"
    cluster.create_topic(other, assignment=[[1]])
    second = balancer.plan_reassignment(cluster, other, [3])
    first, _ = hold_copy(cluster, topic)

    def refusal(plan_id):
        reply = balancer.call(cluster, "start_moves", plan_id=plan_id)
        return reply.error_code, reply.error_message.split(".")[0]

    assert refusal(second.plan_id) == (
        Error.REASSIGNMENT_IN_PROGRESS,
        "A plan to reassign is running",
    )
    balancer.carry_out(cluster, first, UNLIMITED)
    assert refusal(second.plan_id) == (
        Error.RESOURCE_NOT_FOUND,
        "Another plan has run since this one was made",
    )
    assert refusal(7)[0] == Error.RESOURCE_NOT_FOUND
    assert balancer.replicas(cluster, other) == [[1]]


def test_a_bad_request_for_a_plan_names_the_cause(cluster, topic):
    cluster.create_topic(topic, assignment=[[1]])

    def to(*ids):
        return {"topic": topic, "partition_index": 0, "replicas": ids}

    for kind, fields, cause in [
        (Kind.RESTORE, {}, "no kind of plan"),
        (Kind.DRAIN, {"broker_id": 9}, "no broker 9"),
        (Kind.DECOMMISSION, {}, "no broker -1"),
        (Kind.REPLICATE, {"replication_factor": 2}, "names no topic"),
        (Kind.REPLICATE, {"topics": ["absent"], "replication_factor": 2}, "no topic absent"),
        (Kind.REPLICATE, {"topics": [topic], "replication_factor": 4}, "between 1 and 3"),
        (Kind.REASSIGN, {"assignments": [to(9)]}, "broker 9, which is not registered"),
        (Kind.REASSIGN, {"assignments": [to()]}, "no replicas"),
        (Kind.REASSIGN, {"assignments": [to(2), to(3)]}, "more than once"),
    ]:
        reply = balancer.try_plan(cluster, kind, **fields)
        assert reply.error_code != Error.NONE
        assert cause in reply.error_message
