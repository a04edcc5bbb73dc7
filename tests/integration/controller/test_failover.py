"""Brokers and controllers stop, die and freeze under librdkafka's producer and group consumer.
Leaving a Load checks that nothing was lost, repeated or reordered."""

import contextlib
import os
import socket
import sys
import time

import pytest

from support.admin import PREFERRED, elect, reassign
from support.errors import Error
from support.load import Load, assert_replicas_identical, wait_for_full_isr
from support.logins import Login, jaas
from support.pki import new_authority
from support.processes import spawn
from support.quorum import quorum_leader
from support.replicas import frozen
from support.util import wait_until

PARTITIONS = 6
TOPIC_CONFIG = {"min.insync.replicas": 2, "internal.segment.bytes": 4000}
SMALL_BATCHES = {"batch.size": 2000}  # So that a backlog still fits those segments.


def wait_until_gone(cluster, topic, victim):
    """Until the others have taken over all that it did."""
    if victim in cluster.voters:
        quorum_leader([node for node in cluster.voters if node is not victim])
    with next(node for node in cluster.brokers if node is not victim).connect() as client:
        wait_until(
            lambda: all(
                victim.node_id not in p.isr_nodes for p in client.describe_topic(topic).partitions
            ),
            f"{victim} to leave every ISR",
        )


def restart(cluster, load, victim):
    victim.stop()
    wait_until_gone(cluster, load.topic, victim)
    load.wait_for_progress()
    victim.start()


def crash(cluster, load, victim):
    victim.kill()
    wait_until_gone(cluster, load.topic, victim)
    load.wait_for_progress()
    victim.start()


def crash_and_return_at_once(_cluster, _load, victim):
    victim.restart(kill=True)


def freeze(cluster, load, victim):
    with frozen(victim):
        wait_until_gone(cluster, load.topic, victim)


def full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


def recover(cluster, load):
    wait_for_full_isr(cluster, load.topic)
    load.wait_for_progress()


@pytest.mark.parametrize("fault", [restart, *full(crash, crash_and_return_at_once, freeze)])
def test_each_of_three_combined_nodes_fails_in_turn(new_cluster, topic, fault):
    cluster = new_cluster(3, voters=3)
    cluster.create_topic(topic, PARTITIONS, 3, TOPIC_CONFIG)
    with Load(cluster, topic, SMALL_BATCHES) as load:
        for victim in cluster.brokers:
            fault(cluster, load, victim)
            recover(cluster, load)
    assert load.assignments == 1
    assert_replicas_identical(cluster, topic)


@pytest.mark.full
@pytest.mark.parametrize("fault", [restart, crash, crash_and_return_at_once, freeze])
def test_separate_controllers_and_brokers_fail_in_turn(new_cluster, topic, fault):
    cluster = new_cluster(3, controllers=3)
    cluster.create_topic(topic, PARTITIONS, 3, TOPIC_CONFIG)
    with Load(cluster, topic, SMALL_BATCHES) as load:
        for broker in cluster.brokers:
            fault(cluster, load, quorum_leader(cluster.voters))
            fault(cluster, load, broker)
            recover(cluster, load)
    assert load.assignments == 1
    assert_replicas_identical(cluster, topic)


def lead_with(cluster, node, topic, index):
    others = [other.node_id for other in cluster.brokers if other is not node]
    assert reassign(cluster, topic, [node.node_id, *others], index) == Error.NONE
    assert elect(cluster, topic, PREFERRED, index) in (Error.NONE, Error.ELECTION_NOT_NEEDED)


def test_one_crash_takes_the_controller_the_coordinator_and_the_leader(new_cluster, topic):
    config = {"offsets.topic.num.partitions": 1, "broker.session.timeout.ms": 3_600_000}
    cluster = new_cluster(3, config, voters=3)
    cluster.create_topic(topic, 1, 3, TOPIC_CONFIG)
    with Load(cluster, topic, SMALL_BATCHES) as load:
        victim = quorum_leader(cluster.voters)
        lead_with(cluster, victim, topic, 0)
        lead_with(cluster, victim, "__consumer_offsets", 0)
        load.wait_for_progress()
        crash(cluster, load, victim)
        recover(cluster, load)
    assert load.assignments == 1
    assert_replicas_identical(cluster, topic)


@pytest.mark.full
@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_the_whole_cluster_goes_down_and_comes_back(new_cluster, topic, kill):
    cluster = new_cluster(3, voters=3)
    cluster.create_topic(topic, PARTITIONS, 3, TOPIC_CONFIG)
    with Load(cluster, topic, SMALL_BATCHES) as load:
        for node in cluster.brokers:
            node.kill() if kill else node.stop()
        cluster.start()
        recover(cluster, load)
    assert_replicas_identical(cluster, topic)


@pytest.mark.full
def test_a_cluster_over_sasl_ssl_fails_over(new_cluster, topic, tmp_path):
    authority = new_authority(tmp_path)
    users = jaas("PLAIN", username="node", password="one", user_node="one", user_client="two")
    config = authority.issue().broker_config() | {
        "listener.security.protocol.map": "OPEN:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:SASL_SSL",
        "inter.broker.listener.name": "SECURE",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": users,
        "listener.name.controller.plain.sasl.jaas.config": users,
        "broker.session.timeout.ms": 3_600_000,
    }
    # OPEN is only for the test's own checks.
    listeners = {"OPEN": "PLAINTEXT", "SECURE": "SASL_SSL"}
    cluster = new_cluster(3, config, voters=3, listeners=listeners)
    cluster.create_topic(topic, PARTITIONS, 3, TOPIC_CONFIG)
    addresses = ",".join(f"{node.host}:{node.ports['SECURE']}" for node in cluster.brokers)
    login = Login(addresses, authority, mechanism="PLAIN", user="client", secret="two")
    with Load(cluster, topic, SMALL_BATCHES | login.librdkafka_config()) as load:
        for victim in cluster.brokers:
            victim.kill()
            load.wait_for_progress()
            victim.start()
            recover(cluster, load)
    assert_replicas_identical(cluster, topic)


def test_replication_recovers_while_clients_hold_every_connection(new_cluster, topic):
    limit = 20
    listeners = {"PEERS": "PLAINTEXT", "CLIENTS": "PLAINTEXT"}
    cluster = new_cluster(2, {"max.connections": limit}, controllers=1, listeners=listeners)
    cluster.create_topic(topic, assignment=[[1, 2]])
    cluster[2].kill()
    with cluster[1].connect() as client:
        assert client.produce(topic, [b"missed"]).error_code == Error.NONE

    with contextlib.ExitStack() as stack:
        address = (cluster[1].host, cluster[1].ports["CLIENTS"])
        for _ in range(2 * limit):
            stack.enter_context(socket.create_connection(address))
        wait_until(
            lambda: cluster[1].metrics().total("klamm_connections", listener="CLIENTS") == limit,
            "the clients to fill the limit",
        )
        cluster[2].start()
        assert_replicas_identical(cluster, topic)


@pytest.mark.full
def test_no_broker_is_fenced_while_every_processor_is_busy(new_cluster, topic):
    cluster = new_cluster(3, voters=3)
    cluster.create_topic(topic, PARTITIONS, 3, TOPIC_CONFIG)
    with Load(cluster, topic, SMALL_BATCHES) as load, contextlib.ExitStack() as stack:
        for _ in range(4 * len(os.sched_getaffinity(0))):
            spinner = stack.enter_context(spawn([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        for _ in range(10):
            time.sleep(1)
            load.wait_for_progress()
    assert [n.metrics().total("klamm_controller_fencings_total") for n in cluster.voters] == [0] * 3
