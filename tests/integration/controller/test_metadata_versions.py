"""What the levels of metadata.version add: from 30 on Klamm and on Kafka, and 17 on Klamm."""

import contextlib

import pytest

from support.acls import AUTHORIZER, Acl, Operation, Permission, Type, create_acls, try_create_acls
from support.admin import reassign
from support.configs import Resource, alter, try_alter
from support.errors import Error
from support.node import KINDS
from support.quorum import assert_refuses, force_feature, quorum_leader
from support.replicas import described
from support.util import unique, wait_until

DIRECTORIES = 17
NEWEST = 33
SMALL_SEGMENTS = {"internal.segment.bytes": 100}
CONFIG = AUTHORIZER | {"allow.everyone.if.no.acl.found": True}


def set_level(client, level, upgrade_type=1):
    update = {"feature": "metadata.version", "max_version_level": level}
    updates = [update | {"upgrade_type": upgrade_type}]
    return client.call("update_features", 2, feature_updates=updates, timeout_ms=60000).error_code


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(module_lab, kind):
    """Broker 1 is a Klamm with two directories, under a controller of either kind."""
    cluster = module_lab.cluster(0, CONFIG, controllers=1, kind=kind, start=False)
    cluster[101].config["offsets.topic.replication.factor"] = 1
    for node_id, node_kind in ((1, "klamm"), (2, kind)):
        node = cluster.add(node_id, config={"offsets.topic.replication.factor": 1}, kind=node_kind)
        node.config["log.dirs"] = f"{node.directory}/a,{node.directory}/b"
    with cluster.start().connect() as client:
        assert set_level(client, NEWEST) == Error.NONE
    return cluster


def cordon(node, value):
    with node.connect() as client:
        alter(client, Resource.BROKER, str(node.node_id), {"cordoned.log.dirs": value})


def creation_error(node, *, replicas=-1, assignment=None):
    topic = {"name": unique(), "num_partitions": -1, "replication_factor": replicas}
    if assignment:
        topic["assignments"] = [{"partition_index": 0, "broker_ids": assignment}]
    with node.connect() as client:
        return (
            client.call("create_topics", 7, topics=[topic], validate_only=True).topics[0].error_code
        )


def test_a_new_cluster_refuses_each_until_it_is_upgraded(new_broker):
    with new_broker(CONFIG).connect() as client:
        refusal = try_alter(client, Resource.BROKER, "1", {"cordoned.log.dirs": "*"})
        assert "needs metadata.version 30" in refusal.error_message
        assert set_level(client, 31) == Error.NONE
        acl = Acl("User:a", Operation.READ, Type.TOPIC, "t", host="10.0.0.0/8")
        assert try_create_acls(client, acl) == [Error.UNSUPPORTED_VERSION]
        assert set_level(client, 32) == Error.NONE
        assert try_create_acls(client, acl) == [Error.NONE]
        reply = client.call("unregister_controller", 0, controller_id=7)
        assert reply.error_code == Error.UNSUPPORTED_VERSION
        assert set_level(client, 31, upgrade_type=2) == Error.INVALID_UPDATE_VERSION
        assert set_level(client, NEWEST + 1) == Error.INVALID_UPDATE_VERSION


def test_a_cordoned_directory_gets_no_new_partitions(cluster, topic):
    node = cluster[1]
    with node.connect() as client:
        refusal = try_alter(client, Resource.BROKER, "1", {"cordoned.log.dirs": "/elsewhere"})
        assert "some of log.dirs" in refusal.error_message
        cordon(node, f"{node.directory}/a")

        def cordons():
            reply = client.call("describe_log_dirs", 5, topics=None)
            return [result.is_cordoned for result in reply.results]

        wait_until(lambda: cordons() == [True, False])
        client.create_topic(topic, assignment=[[1]] * 4)
        back = {"path": f"{node.directory}/a", "topics": [{"name": topic, "partitions": [0]}]}
        reply = client.call("alter_replica_log_dirs", 2, dirs=[back])
        assert reply.results[0].partitions[0].error_code == Error.INVALID_REPLICA_ASSIGNMENT
    assert [path.parent.name for path in node.directory.glob(f"*/{topic}-*")] == ["b"] * 4
    cordon(node, None)


@pytest.mark.parametrize(("cordoned", "other"), [(1, 2), (2, 1)])
def test_a_cordoned_broker_gets_no_new_partitions(cluster, topic, cordoned, other):
    node = cluster[cordoned]
    cordon(node, "*")
    wait_until(lambda: creation_error(node, replicas=2) == Error.INVALID_REPLICATION_FACTOR)
    assert creation_error(node, assignment=[cordoned]) == Error.INVALID_REPLICA_ASSIGNMENT
    cluster.create_topic(topic, partitions=4, replicas=1)
    assert [cluster.partition(topic, index).replica_nodes for index in range(4)] == [[other]] * 4
    assert reassign(cluster, topic, [cordoned]) == Error.INVALID_REPLICA_ASSIGNMENT

    cordon(node, None)
    wait_until(lambda: creation_error(node, replicas=2) == Error.NONE)


@pytest.mark.parametrize("node_id", [1, 2])
@pytest.mark.parametrize(
    ("hosts", "denied"),
    [
        ("127.0.0.4/30", [4, 7]),
        ("127.0.0.6/30", [4, 7]),
        ("127.0.0.8/32", [8]),
        ("0.0.0.0/0", [3, 4, 7, 8]),
        ("::/0", []),
    ],
)
def test_an_acl_covers_a_range_of_hosts(cluster, topic, node_id, hosts, denied):
    node = cluster[node_id]
    allowed = Acl("User:*", Operation.ALL, Type.TOPIC, topic)
    with node.connect() as client:
        create_acls(client, allowed, allowed._replace(permission=Permission.DENY, host=hosts))

    def is_denied(number):
        with node.connect(source=f"127.0.0.{number}") as client:
            return client.describe_topic(topic).error_code == Error.TOPIC_AUTHORIZATION_FAILED

    assert list(filter(is_denied, [3, 4, 7, 8])) == denied


@pytest.mark.parametrize("hosts", ["10.0.0.0/33", "10.0.0/8", "10.0.0.0/", "/8", "::/129"])
def test_a_malformed_range_is_refused(cluster, hosts):
    with cluster.connect() as client:
        acl = Acl("User:a", Operation.READ, Type.TOPIC, "t", host=hosts)
        assert try_create_acls(client, acl) == [Error.INVALID_REQUEST]


def test_a_controller_that_has_left_can_be_unregistered(cluster):
    features = [
        {"name": "metadata.version", "min_supported_version": 7, "max_supported_version": 33}
    ]
    listeners = [{"name": "CONTROLLER", "host": "127.0.0.1", "port": cluster[101].spare_port()}]
    with cluster[101].connect() as client:
        reply = client.call(
            "controller_registration", 0, controller_id=7, features=features, listeners=listeners
        )
        assert reply.error_code == Error.NONE
    with cluster.connect() as client:
        replies = [client.call("unregister_controller", 0, controller_id=n) for n in (7, 7, 101)]
    assert [reply.error_code for reply in replies] == [
        Error.NONE,
        Error.CONTROLLER_ID_NOT_REGISTERED,
        Error.INVALID_REQUEST,
    ]
    cluster.create_topic(unique())  # Every broker has followed the log past that record.


@pytest.fixture
def old_cluster(new_cluster, topic):
    """From before replicas had directories. Broker 2 has two, and leads a partition in each."""
    cluster = new_cluster(2, controllers=1, start=False)
    controller = quorum_leader([cluster[101].start()])
    wait_until(lambda: controller.metrics().value("klamm_quorum_high_watermark") > 1)
    controller.stop()
    force_feature(controller, "eligible.leader.replicas.version", 0)
    force_feature(controller, "metadata.version", DIRECTORIES - 1)
    cluster[2].config["log.dirs"] = f"{cluster[2].data_dir},{cluster[2].directory}/second"
    cluster.start().create_topic(topic, assignment=[[2, 1]] * 2, config=SMALL_SEGMENTS)
    return cluster


def fail_second_directory(node, topic):
    """Returns the index of the partition that was in it."""
    second = node.directory / "second"
    (path,) = wait_until(lambda: list(second.glob(f"{topic}-*")), "the placement")
    index = int(path.name.rpartition("-")[2])
    with node.connect() as client, contextlib.suppress(ConnectionError):
        assert client.produce(topic, [b"fills a segment"], index).error_code == Error.NONE
        second.rename(node.directory / "elsewhere")
        second.touch()
        assert client.produce(topic, [b"needs another"], index).error_code != Error.NONE
    return index


def test_a_broker_names_its_directories_once_the_cluster_is_upgraded(old_cluster, topic):
    with old_cluster[2].connect() as client:
        assert set_level(client, DIRECTORIES) == Error.NONE
    old_cluster.create_topic(unique(), assignment=[[1]])  # Every broker has now seen the upgrade.
    doomed = fail_second_directory(old_cluster[2], topic)
    wait_until(lambda: described(old_cluster[1], topic, doomed).leader_id == 1, "the failover")
    assert described(old_cluster[1], topic, 1 - doomed).leader_id == 2


def test_a_failed_directory_stops_a_broker_whose_controller_cannot_be_told(old_cluster, topic):
    cause = "/second has failed, and below metadata.version 17"
    doomed = fail_second_directory(old_cluster[2], topic)
    assert old_cluster[2].wait_exit() != 0
    assert cause in old_cluster[2].log
    wait_until(lambda: described(old_cluster[1], topic, doomed).leader_id == 1, "the failover")
    assert_refuses(old_cluster[2], cause)
