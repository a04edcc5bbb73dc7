"""Draining and decommissioning a broker."""

from support import balancer
from support.admin import PREFERRED, elect, reassign, set_config, wait_for_partition
from support.balancer import HOLD, Kind, Mark
from support.errors import Error
from support.load import assert_replicas_identical, wait_for_full_isr
from support.util import wait_until


def marks(cluster):
    return {broker.broker_id: broker.mark for broker in balancer.status(cluster).marked_brokers}


def registered(cluster):
    with cluster.connect() as client:
        reply = client.call("describe_cluster", 2, endpoint_type=1, include_fenced_brokers=True)
    return {broker.broker_id for broker in reply.brokers}


def wait_until_decommissioned(cluster, broker_id):
    balancer.wait_for_status(cluster, lambda s: not s.marked_brokers, "the decommission to end")
    wait_until(lambda: broker_id not in registered(cluster), "the broker to be unregistered")


def test_a_drained_broker_leads_only_what_no_other_can(new_cluster, topic):
    cluster = new_cluster(3, {"min.insync.replicas": 1})
    cluster.create_topic(topic, assignment=[[3, 2], [3, 1], [1, 3]])
    alone = f"{topic}-alone"
    cluster.create_topic(alone, assignment=[[3]])
    shown = balancer.start(cluster, balancer.plan(cluster, Kind.DRAIN, broker_id=3))
    assert [(move.old_leader, move.new_leader) for move in shown.moves] == [(3, 2), (3, 1)]
    wait_until(lambda: balancer.leaders(cluster, topic) == [2, 1, 1], "the leaders to move")
    assert cluster.leader(alone).node_id == 3

    cluster.stop()
    cluster.start()
    wait_for_full_isr(cluster, topic)
    assert marks(cluster) == {3: Mark.DRAINED}
    assert elect(cluster, topic, PREFERRED) == Error.PREFERRED_LEADER_NOT_AVAILABLE
    assert balancer.leaders(cluster, topic) == [2, 1, 1]
    placed, by_hand = f"{topic}-placed", f"{topic}-by-hand"
    cluster.create_topic(placed, 6, 2)
    cluster.create_topic(by_hand, assignment=[[3, 1]])
    assert set(balancer.leaders(cluster, placed) + balancer.leaders(cluster, by_hand)) == {1, 2}

    cluster[2].stop()
    wait_for_partition(cluster, topic, leader=3)
    cluster.start()
    wait_for_partition(cluster, topic, leader=2, isr={2, 3})

    def usage():
        (drained,) = balancer.status(cluster).marked_brokers
        return drained.replicas, drained.leaders

    # Each partition that broker 3 took over is handed back when broker 2 has caught up in it.
    replicas = 5 + balancer.replica_counts(cluster, placed)[3]
    wait_until(lambda: usage() == (replicas, 1), "broker 3 to lead only what no other can")
    with cluster.connect() as client:
        client.delete_topic(placed)
        client.delete_topic(alone)
    assert usage() == (4, 0)

    balancer.start(cluster, balancer.plan(cluster, Kind.UNDRAIN, broker_id=3))
    assert marks(cluster) == {}
    wait_until(lambda: balancer.leaders(cluster, topic)[:2] == [3, 3], "the leaders to return")
    assert balancer.replicas(cluster, topic) == [[3, 2], [3, 1], [1, 3]]


def test_cancelling_a_decommission_leaves_a_drained_broker_drained(new_cluster, topic):
    cluster = new_cluster(2, controllers=1)
    cluster.create_topic(topic, assignment=[[2]])
    balancer.fill(cluster, topic, 4)
    balancer.start(cluster, balancer.plan(cluster, Kind.DRAIN, broker_id=2))
    balancer.start(cluster, balancer.plan(cluster, Kind.DECOMMISSION, broker_id=2), HOLD)
    assert marks(cluster) == {2: Mark.DECOMMISSIONING}

    assert balancer.cancel(cluster, 2) == Error.NONE
    assert marks(cluster) == {2: Mark.DRAINED}
    balancer.start(cluster, balancer.plan(cluster, Kind.UNDRAIN, broker_id=2))
    assert marks(cluster) == {}


def test_a_decommissioned_broker_empties_and_is_unregistered_once_stopped(new_cluster, topic):
    cluster = new_cluster(3, {"klamm.balancer.interval.ms": 200})
    cluster.create_topic(topic, assignment=[[3, 1], [2, 3]])
    balancer.fill(cluster, topic, 4)

    balancer.start(cluster, balancer.plan(cluster, Kind.DECOMMISSION, broker_id=3), HOLD)
    assert marks(cluster) == {3: Mark.DECOMMISSIONING}
    assert balancer.cancel(cluster, 3) == Error.NONE
    assert marks(cluster) == {}
    wait_until(lambda: balancer.replicas(cluster, topic) == [[3, 1], [2, 3]], "the old replicas")

    shown = balancer.plan(cluster, Kind.DECOMMISSION, broker_id=3)
    missed, later = f"{topic}-missed", f"{topic}-later"
    cluster.create_topic(missed, assignment=[[3]])
    balancer.start(cluster, shown, 50_000_000, max_moves_per_broker=7)
    cluster.create_topic(later, 6, 2)
    assert balancer.replica_counts(cluster, later) == {1: 6, 2: 6}
    assert reassign(cluster, later, [3]) == Error.INVALID_REPLICA_ASSIGNMENT

    emptied = balancer.wait_for_status(
        cluster, lambda s: s.marked_brokers[0].replicas == 0, "the broker to be empty"
    )
    assert emptied.is_automatic  # The second plan, for the topic that the first had missed.
    assert (emptied.throttle_bytes_per_s, emptied.max_moves_per_broker) == (50_000_000, 7)
    assert registered(cluster) == {1, 2, 3}
    cluster[3].stop()
    wait_until_decommissioned(cluster, 3)
    assert_replicas_identical(cluster, topic)


def test_a_dead_broker_is_rebuilt_but_its_only_copies_are_kept(new_cluster, topic):
    cluster = new_cluster(3, {"min.insync.replicas": 1})
    alone = f"{topic}-alone"
    cluster.create_topic(topic, assignment=[[3, 1], [2, 3]])
    cluster.create_topic(alone, config={"unclean.leader.election.enable": "true"}, assignment=[[3]])
    balancer.fill(cluster, topic, 2, 100)
    cluster[3].kill()
    wait_for_partition(cluster, alone, leader=-1)

    shown = balancer.plan(cluster, Kind.DECOMMISSION, broker_id=3)
    assert [move.topic for move in shown.moves] == [topic, topic]
    assert [unmet.goal for unmet in shown.unmet] == ["evacuate"]
    ended = balancer.carry_out(cluster, shown)
    wait_until(lambda: balancer.replica_counts(cluster, topic) == {1: 2, 2: 2}, "the new replicas")
    assert_replicas_identical(cluster, topic)
    assert [(broker.is_live, broker.replicas) for broker in ended.marked_brokers] == [(False, 1)]

    set_config(cluster, "klamm.balancer.interval.ms", "100")
    cluster[1].wait_for_log("cannot finish decommissioning broker 3")
    assert balancer.replicas(cluster, alone) == [[3]]
    assert 3 in registered(cluster)

    with cluster.connect() as client:
        client.delete_topic(alone)
    wait_until_decommissioned(cluster, 3)
