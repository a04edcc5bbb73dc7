"""A few rounds of what scripts/chaos does at length, and its network by itself."""

import contextlib
import json
import multiprocessing
import os
import random
import threading
import types

import pytest
from confluent_kafka import TopicPartition

from faults.chaos import consumer_health, coordinators, network, planted
from faults.chaos import history as h
from faults.chaos.deployment import PLAIN, Deployment
from faults.chaos.run import run
from faults.chaos.workload import new_consumer
from support.errors import Error
from support.node import Address
from support.paths import ROOT
from support.util import wait_until
from support.wire import ClosedError, Connection

FAULTS = ("kill", "pause", "wipe_disk", "cut_inward", "reassign")
DISK_FAULTS = ("kill_all_and_damage", "restore_disk", "clone_disk")
STORE_FAULTS = ("fail_store", "kill", "wipe_disk", "reassign")
BALANCER_FAULTS = ("balance", "decommission", "drain", "kill", "isolate")
SLOW_FAULTS = ("slow_disk", "hang_disk", "hang_dns", "pause_consumers")


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param(FAULTS, id="common"),
        pytest.param(DISK_FAULTS, id="disks", marks=pytest.mark.full),
        pytest.param(STORE_FAULTS, id="tiered", marks=pytest.mark.full),
        pytest.param(BALANCER_FAULTS, id="balancer", marks=pytest.mark.full),
        pytest.param(SLOW_FAULTS, id="slow", marks=pytest.mark.full),
    ],
)
def test_a_few_rounds_show_no_anomaly(tmp_path, faults):
    """In a process of its own, which takes with it any client that had to be left behind."""
    seed = int(os.environ.get("KLAMM_SEED", random.getrandbits(32)))
    print(f"KLAMM_SEED={seed}")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply(run, (tmp_path, seed, len(faults)), {"fault_names": faults})
    assert not result.anomalies, f"{result.describe_anomalies()}\nSee {tmp_path}"
    assert result.faults.keys() == set(faults)


def test_a_consumer_leaves_a_leader_that_only_clients_can_reach(tmp_path):
    """librdkafka asks for metadata only where it has a connection, which is that leader."""

    def write(value, nodes):
        def is_taken_by(node):
            with node.connect() as client:
                return client.produce(PLAIN, [value]).error_code == Error.NONE

        return wait_until(lambda: next(filter(is_taken_by, nodes), None), "a leader")

    def read(consumer, value):
        wait_until(lambda: value in [each.value() for each in consumer.consume(9, 0.1)], value)

    with (
        network.Network(Address.host) as proxies,
        Deployment(tmp_path, "4 brokers, 1 controller", proxies) as deployment,
    ):
        deployment.open()
        leader = write(b"before", deployment.brokers)
        others = [node for node in deployment.nodes if node is not leader]
        flows = set().union(*(network.both_ways(leader.node_id, n.node_id) for n in others))
        config = {"bootstrap.servers": "{}:{}".format(*deployment.addresses[leader.node_id])}
        with contextlib.closing(new_consumer(deployment, "group", config)) as consumer:
            consumer.assign([TopicPartition(PLAIN, 0, 0)])
            read(consumer, b"before")
            with proxies.cut(flows, resets=True):
                write(b"after", [node for node in deployment.brokers if node is not leader])
                read(consumer, b"after")


@pytest.mark.parametrize(
    ("brokers", "symptom"),
    [
        ([1, 1, 1], None),
        ([2, 2, 2], None),
        ([3, 1, 3], None),
        ([3, 3, 3], consumer_health.WRONG_BROKER),
    ],
)
def test_only_a_consumer_that_shows_its_own_fault_is_replaced(brokers, symptom):
    """Broker 1 leads, and broker 2 is in the consumer's rack."""
    watched = consumer_health.ConsumerHealth(0, timeout=10, same_rack_broker=2)
    for now, broker in zip((0, 6, 12), brokers, strict=True):
        partitions = {"0": {"fetch_state": "active", "broker": broker, "leader": 1}}
        watched.update(json.dumps({"topics": {PLAIN: {"partitions": partitions}}}), now)
    assert watched.symptom(13) == symptom
    assert watched.symptom(23) == consumer_health.DEADLOCKED


def test_a_call_that_hangs_is_given_up_only_if_its_coordinator_serves_others(monkeypatch):
    monkeypatch.setattr(coordinators, "SERVED_SECONDS", 0)
    worker = types.SimpleNamespace(name="worker", history=h.History())
    answered, probes = threading.Event(), []

    def is_down_until_answered():
        probes.append(False)
        if len(probes) == 3:
            answered.set()
        return False

    assert coordinators.call_coordinator(worker, 0, answered.wait, is_down_until_answered)
    assert not worker.history.events

    answered.clear()
    with pytest.raises(coordinators.Interrupted):
        coordinators.call_coordinator(worker, 0, answered.wait, lambda: True)
    answered.set()
    assert worker.history.events == [h.Stuck("worker", consumer_health.NO_COORDINATOR)]


def test_a_coordinator_that_cannot_write_does_not_count_as_serving(new_cluster):
    config = {"min.insync.replicas": 2, "transaction.state.log.replication.factor": 2}
    cluster = new_cluster(2, config, controllers=1)
    cluster.create_topic(PLAIN)
    addresses = {node.node_id: (node.host, node.port) for node in cluster.brokers}
    deployment = types.SimpleNamespace(addresses=addresses)
    worker = types.SimpleNamespace(deployment=deployment, rng=random.Random(0))
    wait_until(lambda: coordinators.are_serving(worker, "group", "producer"), "the coordinators")

    cluster[2].stop()
    del addresses[2]
    with cluster[1].connect() as client:
        client.wait_for_group_coordinator("group")
    assert not coordinators.are_serving(worker, "group")


@pytest.mark.parametrize("name", planted.BUGS)
def test_a_planted_bug_still_fits_the_source(name):
    bug = planted.BUGS[name]
    source = (ROOT / bug.path).read_text()
    assert planted.with_bug(source, bug) != source


@pytest.fixture
def proxied(broker):
    """A network, and a function that connects to the broker through it."""
    port = broker.spare_port()
    with network.Network(broker.host) as proxies:
        proxies.listen(1, {port: broker.port})
        yield proxies, lambda client_id: Connection(broker.host, port, client_id=client_id)


def test_a_cut_holds_back_one_party_until_it_heals(proxied):
    proxies, connect = proxied
    with connect("broker-2-fetcher") as cut_off, connect("voter-3") as other:
        with proxies.cut(network.calls(2, 1), resets=False):
            cut_off.send("api_versions", 0)
            assert other.call("api_versions", 0).error_code == Error.NONE
            assert not cut_off.is_readable(0.2)
        assert cut_off.receive().error_code == Error.NONE


def test_a_request_takes_effect_though_its_reply_is_lost(proxied, broker, topic):
    proxies, connect = proxied
    wanted = {"name": topic, "num_partitions": 1, "replication_factor": 1}
    with connect("anyone") as client, broker.connect() as observer:
        with proxies.cut(network.bytes_from(1, network.CLIENTS), resets=True):
            client.send("create_topics", 7, topics=[wanted])
            observer.wait_for_topic(topic)
        with pytest.raises(ClosedError):
            client.receive()


def test_a_proxy_that_stops_listening_refuses_connections(proxied):
    proxies, connect = proxied
    proxies.stop_listening(1)
    with pytest.raises(ConnectionRefusedError):
        connect("anyone")
