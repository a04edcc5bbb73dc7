"""Defaults that differ from Kafka's: they are safe, and fit the settings that they depend on."""

import pytest

from support import configs
from support.configs import Resource
from support.errors import Error
from support.memory_limit import CAP_BYTES
from support.quorum import quorum_leader
from support.resource_usage import is_sanitized
from support.util import wait_until

OFFSETS_FACTOR = "offsets.topic.replication.factor"


def default_replication(cluster, topic):
    """The replicas and min.insync.replicas of a topic that is created without either."""
    with cluster.connect() as client:
        client.create_topic(topic, replicas=-1)
        minimum = configs.entries(client, Resource.TOPIC, topic)["min.insync.replicas"].value
    return len(cluster.partition(topic).replica_nodes), int(minimum)


def broker_setting(node, key):
    with node.connect() as client:
        return configs.entries(client, Resource.BROKER, node.node_id)[key].value


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, (3, 2)),
        ({"default.replication.factor": 3}, (3, 2)),
        ({"default.replication.factor": 2}, (2, 1)),
        ({"min.insync.replicas": 1}, (3, 1)),
        ({OFFSETS_FACTOR: 2}, (1, 1)),
    ],
)
def test_three_combined_nodes_keep_three_copies_unless_their_files_differ(
    new_cluster, topic, config, expected
):
    assert default_replication(new_cluster(3, config, voters=3), topic) == expected


def test_an_auto_created_topic_has_three_copies(new_cluster, topic):
    cluster = new_cluster(3, voters=3)
    with cluster.connect() as client:
        client.call("metadata", 12, topics=[{"name": topic}], allow_auto_topic_creation=True)
        client.wait_for_topic(topic)
    assert len(cluster.partition(topic).replica_nodes) == 3
    assert broker_setting(cluster[2], "default.replication.factor") == "3"


@pytest.mark.parametrize(
    ("at_first", "later", "expected"),
    [
        ({"default.replication.factor": 1}, {}, (1, 1)),
        ({}, {"default.replication.factor": 2}, (2, 2)),
    ],
)
def test_the_defaults_are_chosen_once_and_a_later_file_still_counts(
    new_cluster, topic, at_first, later, expected
):
    cluster = new_cluster(3, at_first, voters=3)
    cluster.stop()
    for node in cluster.brokers:
        node.config.pop("default.replication.factor", None)
        node.config |= later
    assert default_replication(cluster.start(), topic) == expected


def test_a_sole_voter_with_other_brokers_replicates_the_internal_topics(new_cluster, group):
    cluster = new_cluster(3, start=False)
    for node in cluster.brokers:
        del node.config[OFFSETS_FACTOR]
    with cluster.start()[1].connect() as client:
        client.find_coordinator(group)
        client.find_coordinator(group, key_type=1)
        for name in ("__consumer_offsets", "__transaction_state"):
            assert len(client.describe_topic(name).partitions[0].replica_nodes) == 3
        entries = configs.entries(client, Resource.TOPIC, "__transaction_state")
        assert entries["min.insync.replicas"].value == "2"


def test_a_slow_heartbeat_that_only_the_broker_knows_of_does_not_fence_it(new_cluster):
    cluster = new_cluster(1, controllers=1, start=False)
    cluster[1].config["broker.heartbeat.interval.ms"] = 4000
    cluster.start()

    def heartbeats():
        return cluster[101].metrics().value("klamm_requests_total", api="BrokerHeartbeat")

    before = heartbeats()
    wait_until(lambda: heartbeats() >= before + 2, "two more heartbeats")
    assert "has fenced this broker" not in cluster[1].log


@pytest.mark.parametrize(
    ("given", "key", "expected"),
    [
        ({"broker.heartbeat.interval.ms": 4000}, "broker.session.timeout.ms", "18000"),
        ({"broker.heartbeat.interval.ms": 100}, "broker.session.timeout.ms", "3000"),
        ({"broker.session.timeout.ms": 1000}, "broker.heartbeat.interval.ms", "250"),
        ({"broker.session.timeout.ms": 9000}, "broker.heartbeat.interval.ms", "500"),
    ],
)
def test_the_session_and_the_heartbeat_follow_each_other(new_broker, given, key, expected):
    assert broker_setting(new_broker(given), key) == expected


def test_a_heartbeat_that_outlasts_the_session_stops_the_start(new_broker):
    config = {"broker.heartbeat.interval.ms": 4000, "broker.session.timeout.ms": 4000}
    node = new_broker(config, start=False)
    node.start(wait=False)
    assert node.wait_exit() != 0
    assert "must be below broker.session.timeout.ms, which is 4000" in node.log


def test_voters_wait_as_long_as_the_fetch_timeout_asks(new_cluster):
    cluster = new_cluster(0, {OFFSETS_FACTOR: 1}, controllers=3, start=False)
    cluster[101].config["controller.quorum.election.timeout.ms"] = 1500
    for node in cluster.voters[1:]:
        node.config["controller.quorum.fetch.timeout.ms"] = 60_000
    assert quorum_leader(cluster.start().voters) is cluster[101]


def test_a_small_node_takes_the_largest_batch_that_its_file_allows(new_broker, topic):
    if is_sanitized():
        pytest.skip("a sanitizer's shadow memory does not fit under the limit")
    config = {"message.max.bytes": 40_000_000, "num.network.threads": 2}
    with new_broker(config, wrapper=["prlimit", f"--data={CAP_BYTES}"]).connect() as client:
        client.create_topic(topic)
        assert client.produce(topic, [bytes(39_000_000)]).error_code == Error.NONE


def test_every_advertised_feature_level_can_be_set(broker):
    with broker.connect() as client:
        features = client.call(
            "api_versions", 4, client_software_name="test", client_software_version="1"
        ).supported_features
        assert "metadata.version" in [feature.name for feature in features]
        for feature in features:
            update = {"feature": feature.name, "max_version_level": feature.max_version}
            reply = client.call("update_features", 1, feature_updates=[update], validate_only=True)
            assert reply.error_code == Error.NONE, reply
