"""Fencing and elections in a cluster. The controller is a node of its own, so that any broker can
be taken away."""

import shutil

import pytest

from support.admin import PREFERRED, UNCLEAN, elect, reassign, set_config, wait_for_partition
from support.cluster import FIRST_CONTROLLER_ID
from support.errors import Error
from support.load import Load, assert_replicas_identical, wait_for_full_isr
from support.processes import kafka_tool
from support.replicas import frozen
from support.util import wait_until

# With this, only evidence of a crash can fence a broker while a test runs.
ENDLESS_SESSION = {"broker.session.timeout.ms": 3_600_000}


def controller_metric(cluster, name, **labels):
    return cluster[FIRST_CONTROLLER_ID].metrics().value(f"klamm_controller_{name}", **labels)


def write(cluster, topic, value):
    with cluster.leader(topic).connect() as client:
        assert client.produce(topic, [value]).error_code == Error.NONE


def read(cluster, topic):
    with cluster.leader(topic).connect() as client:
        return [record.value for record in client.read_all(topic)]


def test_a_crashed_leader_is_replaced_without_waiting_for_its_session(new_cluster, topic):
    cluster = new_cluster(3, ENDLESS_SESSION, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 3, 2]], config={"min.insync.replicas": 2})
    with Load(cluster, topic) as load:
        cluster[1].kill()
        wait_for_partition(cluster, topic, leader=3, isr={2, 3})
        load.wait_for_progress()
        assert controller_metric(cluster, "fencings_total", cause="crashed") == 1
        assert controller_metric(cluster, "brokers", state="fenced") == 1
        assert elect(cluster, topic, PREFERRED) == Error.PREFERRED_LEADER_NOT_AVAILABLE

        cluster[1].start()
        wait_for_partition(cluster, topic, leader=3, isr={1, 2, 3})
        assert elect(cluster, topic, PREFERRED) == Error.NONE
        assert cluster.leader(topic).node_id == 1
        assert elect(cluster, topic, PREFERRED) == Error.ELECTION_NOT_NEEDED
        load.wait_for_progress()
    assert_replicas_identical(cluster, topic)


def test_a_new_controller_finds_out_who_crashed_while_it_was_away(new_cluster, topic):
    cluster = new_cluster(2, ENDLESS_SESSION, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    cluster[FIRST_CONTROLLER_ID].kill()
    write(cluster, topic, b"written with no controller")
    cluster[1].kill()
    cluster[FIRST_CONTROLLER_ID].start()
    wait_for_partition(cluster, topic, leader=2, isr={2})
    assert read(cluster, topic) == [b"written with no controller"]
    assert controller_metric(cluster, "fencings_total", cause="crashed") == 1


@pytest.mark.full
def test_a_frozen_leader_is_fenced_when_its_session_ends_and_rejoins(new_cluster, topic):
    cluster = new_cluster(3, controllers=1)
    cluster.create_topic(topic, assignment=[[3, 2, 1]], config={"min.insync.replicas": 2})
    with Load(cluster, topic) as load:
        with frozen(cluster[3]):
            wait_for_partition(cluster, topic, leader=2, isr={1, 2})
        assert controller_metric(cluster, "fencings_total", cause="crashed") == 0
        load.wait_for_progress()
    assert_replicas_identical(cluster, topic)


@pytest.mark.full
def test_a_controller_that_was_frozen_blames_no_broker(new_cluster, topic):
    cluster = new_cluster(2, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    controller = cluster[FIRST_CONTROLLER_ID]
    with cluster.connect() as client:
        with frozen(controller):
            client.send("list_partition_reassignments", 0, topics=None)
            assert not client.is_readable(within=5)
        assert client.receive().error_code == Error.NONE
    cluster.create_topic(f"{topic}-after")
    assert controller.metrics().total("klamm_controller_fencings_total") == 0
    assert cluster.partition(topic).leader_epoch == 0


def test_a_replica_that_stopped_cleanly_is_preferred_to_a_later_one_that_crashed(
    new_cluster, topic
):
    cluster = new_cluster(3, ENDLESS_SESSION, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]], config={"min.insync.replicas": 2})
    write(cluster, topic, b"acknowledged")
    cluster[2].stop()
    wait_for_partition(cluster, topic, leader=1, isr={1}, elr={2})

    # A power cut: the last member of the ISR loses what it had not synced.
    cluster[1].kill()
    [segment] = cluster[1].data_dir.glob(f"{topic}-0/*.log")
    segment.write_bytes(b"")
    cluster[1].start()
    wait_for_partition(cluster, topic, leader=-1, isr=set(), elr={2})
    assert controller_metric(cluster, "offline_partitions") == 1

    cluster[2].start()
    wait_for_partition(cluster, topic, leader=2, isr={1, 2}, elr=set())
    assert read(cluster, topic) == [b"acknowledged"]
    assert_replicas_identical(cluster, topic)
    assert controller_metric(cluster, "elections_total", kind="unclean") == 0


@pytest.mark.parametrize("by_config", [False, True], ids=["on request", "by config"])
def test_a_replica_that_is_behind_leads_only_if_told_to(new_cluster, topic, by_config):
    cluster = new_cluster(2, ENDLESS_SESSION, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    write(cluster, topic, b"on both")
    cluster[2].stop()
    write(cluster, topic, b"on the first only")
    cluster[1].stop()
    cluster[2].start()
    wait_for_partition(cluster, topic, leader=-1)

    if by_config:
        set_config(cluster, "unclean.leader.election.enable", True, topic=topic)
    else:
        assert elect(cluster, topic, UNCLEAN) == Error.NONE
    write(cluster, topic, b"in its place")
    cluster[1].start()
    assert_replicas_identical(cluster, topic)
    assert read(cluster, topic) == [b"on both", b"in its place"]
    assert controller_metric(cluster, "elections_total", kind="unclean") == 1


def test_a_broker_on_an_empty_disk_refills_its_replicas_and_leads_none_of_its_own(
    new_cluster, topic
):
    cluster = new_cluster(2, ENDLESS_SESSION, controllers=1)
    alone = f"{topic}-alone"
    cluster.create_topic(topic, assignment=[[1, 2]])
    cluster.create_topic(alone, assignment=[[1]])
    write(cluster, topic, b"kept")
    cluster[1].kill()
    shutil.rmtree(cluster[1].data_dir)
    cluster[1].start()

    assert_replicas_identical(cluster, topic)
    assert read(cluster, topic) == [b"kept"]
    wait_for_partition(cluster, alone, leader=-1)
    cluster[1].wait_for_log("which is missing")
    assert elect(cluster, alone, UNCLEAN) == Error.NONE
    assert "lost the only complete replica" in cluster[FIRST_CONTROLLER_ID].log
    write(cluster, alone, b"afresh")


def test_leadership_returns_to_the_first_replica_by_itself(new_cluster, topic):
    cluster = new_cluster(2, {"leader.imbalance.check.interval.seconds": 1}, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    cluster[1].stop()
    wait_for_partition(cluster, topic, leader=2)
    cluster[1].start()
    wait_for_partition(cluster, topic, leader=1)
    assert controller_metric(cluster, "imbalanced_partitions") == 0


@pytest.mark.parametrize("version", range(3))
def test_every_partition_can_be_elected_at_once(new_cluster, topic, version):
    cluster = new_cluster(2)
    cluster.create_topic(topic, assignment=[[1, 2], [1, 2]])
    assert reassign(cluster, topic, [2, 1], 1) == Error.NONE
    with cluster.connect() as client:
        reply = client.call("elect_leaders", version, topic_partitions=None)
    [results] = reply.replica_election_results
    assert [(p.partition_id, p.error_code) for p in results.partition_result] == [(1, Error.NONE)]
    assert [cluster.leader(topic, index).node_id for index in (0, 1)] == [1, 2]


@pytest.mark.full
def test_kafkas_tools_elect_leaders_unregister_brokers_and_change_features(new_cluster, topic):
    cluster = new_cluster(3)
    server = ["--bootstrap-server", cluster[1].bootstrap]
    cluster.create_topic(topic, assignment=[[2, 1]])
    cluster[2].restart()
    wait_for_full_isr(cluster, topic)
    kafka_tool("leader-election", *server, "--election-type", "preferred", "--all-topic-partitions")
    assert cluster.leader(topic).node_id == 2

    cluster[3].stop()
    kafka_tool("cluster", "unregister", *server, "--id", 3)
    with cluster.connect() as client:
        reply = client.call("unregister_broker", 0, broker_id=3)
        assert reply.error_code == Error.BROKER_ID_NOT_REGISTERED

        def levels():
            features = client.call(
                "api_versions", 4, client_software_name="a", client_software_version="1"
            ).finalized_features
            return {feature.name: feature.max_version_level for feature in features}

        elr = "eligible.leader.replicas.version"
        assert levels()[elr] == 1
        kafka_tool("features", *server, "disable", "--feature", elr)
        wait_until(lambda: elr not in levels(), "the feature to go")
        refused = kafka_tool("features", *server, "downgrade", "--metadata", "3.9", check=False)
        assert "the metadata records changed" in refused.stdout
