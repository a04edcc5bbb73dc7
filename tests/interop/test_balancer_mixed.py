"""The balancer in a cluster that also has Apache Kafka or an earlier Klamm, and its records when
those take the cluster back."""

import pytest

from support import balancer
from support.balancer import HOLD, UNLIMITED, Kind, Mark, State
from support.errors import Error
from support.migration import kafka_cluster
from support.paths import KLAMM_BINARY
from support.quorum import cluster_id
from support.releases import RELEASES, release_binary
from support.replicas import stored_values
from support.util import wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]


def hold_copy(cluster, shown):
    balancer.start(cluster, shown, HOLD)
    balancer.wait_for_status(cluster, lambda s: s.copied_bytes > 0, "the copy to begin")


def wait_until_refused(broker):
    def refusal():
        reply = balancer.call(broker, "describe_moves")
        return reply.error_code == Error.UNSUPPORTED_VERSION and reply.error_message

    assert "has no balancer" in wait_until(refusal, "the broker to know its controller")


def test_a_kafka_broker_takes_no_replicas_but_can_be_decommissioned(new_cluster, topic):
    cluster = new_cluster(1)
    java = cluster.add(2, kind="kafka")
    java.cluster_id = cluster_id(cluster[1])
    cluster.start()
    cluster.create_topic(topic, assignment=[[2]])
    values = balancer.fill(cluster, topic, 4)

    refused = balancer.try_plan(cluster, Kind.BALANCE)
    assert "Broker 2 runs Apache Kafka or an earlier Klamm" in refused.error_message

    shown = balancer.plan(cluster, Kind.DECOMMISSION, broker_id=2)
    assert [unmet.goal for unmet in shown.unmet] == ["sizes"]
    balancer.start(cluster, shown, HOLD)
    wait_until(lambda: stored_values(cluster[1], topic), "the copy to begin")
    assert balancer.status(cluster).state == State.RUNNING
    balancer.carry_out(cluster, shown, UNLIMITED)
    assert stored_values(cluster[1], topic) == values
    assert "ERROR" not in java.log
    java.stop()
    balancer.wait_for_status(cluster, lambda s: not s.marked_brokers, "the decommission to end")


def test_kafka_takes_the_cluster_back_in_mid_plan(lab, topic):
    cluster = kafka_cluster(lab, 1, controllers=0)
    own = cluster.add(2, kind="klamm")
    cluster.start()
    cluster.create_topic(topic, assignment=[[1]])
    values = balancer.fill(cluster, topic, 4)
    wait_until_refused(own)

    cluster[1].swap()
    cluster.start()
    balancer.status(own)
    balancer.start(cluster, balancer.plan(cluster, Kind.DRAIN, broker_id=1))
    hold_copy(cluster, balancer.plan_reassignment(cluster, topic, [2]))

    cluster[1].swap()
    wait_until_refused(own)
    wait_until(lambda: balancer.replicas(own, topic) == [[2]], "Kafka to finish the reassignment")
    assert stored_values(own, topic) == values
    own.stop()


@pytest.mark.parametrize("release", RELEASES, ids=lambda commit: commit[:7])
def test_a_plan_and_a_drain_outlast_a_controller_of_an_earlier_release(lab, release, topic):
    cluster = lab.cluster(2, controllers=1, start=False)
    (controller,) = cluster.voters
    controller.binary = release_binary(release)  # It chooses feature levels that it can run with.
    cluster.start()
    controller.binary = KLAMM_BINARY
    controller.restart()
    for broker in cluster.brokers:
        balancer.status(broker)
    cluster.create_topic(topic, assignment=[[1], [1]])
    values = balancer.fill(cluster, topic, 4)
    balancer.start(cluster, balancer.plan(cluster, Kind.DRAIN, broker_id=1))
    shown = balancer.plan_reassignment(cluster, topic, [2], [2])
    balancer.start(cluster, shown, HOLD, max_moves_per_broker=1)
    balancer.wait_for_status(cluster, lambda s: s.copied_bytes > 0, "the copy to begin")

    controller.binary = release_binary(release)
    controller.restart()
    wait_until(lambda: balancer.replicas(cluster, topic) == [[2], [1]], "the first move to end")
    for broker in cluster.brokers:
        wait_until_refused(broker)

    controller.binary = KLAMM_BINARY
    controller.restart()
    for broker in cluster.brokers:
        balancer.status(broker)
    assert [broker.mark for broker in balancer.status(cluster).marked_brokers] == [Mark.DRAINED]
    balancer.carry_out(cluster, shown, UNLIMITED)
    assert stored_values(cluster[2], topic, 1) == values
