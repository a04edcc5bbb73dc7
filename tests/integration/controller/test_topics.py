"""Creating, extending and deleting topics. Most of these also run against Kafka."""

import uuid

import pytest

from support.errors import Error
from support.processes import kafka_tool
from support.util import unique, wait_until

TOPIC_SOURCE, DEFAULT_SOURCE = 1, 5


def wanted(name, partitions=1, replicas=1, *, assignment=None, config=None):
    return {
        "name": name,
        "num_partitions": partitions,
        "replication_factor": replicas,
        "assignments": [
            {"partition_index": index, "broker_ids": ids} for index, ids in assignment or ()
        ],
        "configs": [{"name": key, "value": value} for key, value in (config or {}).items()],
    }


def create(client, *topics, version=7, **fields):
    """The results by name."""
    reply = client.call("create_topics", version, topics=list(topics), **fields)
    return {result.name: result for result in reply.topics}


def grow(client, topic, count, assignment=None, *, version=3, **fields):
    assignments = assignment and [{"broker_ids": ids} for ids in assignment]
    topics = [{"name": topic, "count": count, "assignments": assignments}]
    reply = client.call("create_partitions", version, topics=topics, timeout_ms=60000, **fields)
    return reply.results[0].error_code


def delete(client, *topics):
    return client.call("delete_topics", 6, topics=list(topics), timeout_ms=60000).responses


def settle(client):
    """Returns once the broker has applied every earlier change."""
    client.create_topic(unique("marker"))


def exists(client, topic):
    return client.describe_topic(topic).error_code == Error.NONE


@pytest.mark.parametrize("version", range(2, 8))
def test_a_topic_is_created_at_every_version(client, topic, version):
    result = create(client, wanted(topic, 3), version=version)[topic]
    assert (result.error_code, result.error_message) == (Error.NONE, None)
    client.wait_for_topic(topic)
    described = client.describe_topic(topic)
    assert [(p.leader_id, p.leader_epoch, p.isr_nodes) for p in described.partitions] == [
        (1, 0, [1])
    ] * 3
    if version >= 5:
        assert (result.num_partitions, result.replication_factor) == (3, 1)
    if version >= 7:
        assert result.topic_id == described.topic_id


def test_the_reply_lists_each_config_with_its_source(client, topic):
    config = {"cleanup.policy": "compact,delete", "retention.bytes": "-1"}
    result = create(client, wanted(topic, -1, -1, config=config))[topic]
    assert (result.num_partitions, result.replication_factor) == (1, 1)
    configs = {c.name: (c.value, c.config_source) for c in result.configs}
    assert configs["cleanup.policy"] == ("compact,delete", TOPIC_SOURCE)
    assert configs["retention.bytes"] == ("-1", TOPIC_SOURCE)
    assert configs["max.message.bytes"] == ("1048588", DEFAULT_SOURCE)


def manual(*assignment):
    return {"partitions": -1, "replicas": -1, "assignment": assignment}


REFUSED = {
    "no partitions": ({"partitions": 0}, Error.INVALID_PARTITIONS),
    "negative partitions": ({"partitions": -2}, Error.INVALID_PARTITIONS),
    "too many partitions": ({"partitions": 2**31 - 1}, Error.POLICY_VIOLATION),
    "no replicas": ({"replicas": 0}, Error.INVALID_REPLICATION_FACTOR),
    "more replicas than brokers": ({"replicas": 2}, Error.INVALID_REPLICATION_FACTOR),
    "unknown config": ({"config": {"retension.ms": "1"}}, Error.INVALID_CONFIG),
    "bad config": ({"config": {"retention.ms": "soon"}}, Error.INVALID_CONFIG),
    "null config": ({"config": {"retention.ms": None}}, Error.INVALID_CONFIG),
    "counts with an assignment": ({"assignment": [(0, [1])]}, Error.INVALID_REQUEST),
    "gap": (manual((0, [1]), (2, [1])), Error.INVALID_REPLICA_ASSIGNMENT),
    "negative index": (manual((-1, [1])), Error.INVALID_REPLICA_ASSIGNMENT),
    "index twice": (manual((0, [1]), (0, [1])), Error.INVALID_REPLICA_ASSIGNMENT),
    "broker twice": (manual((0, [1, 1])), Error.INVALID_REPLICA_ASSIGNMENT),
    "unknown broker": (manual((0, [7])), Error.INVALID_REPLICA_ASSIGNMENT),
    "empty replica list": (manual((0, [])), Error.INVALID_REPLICA_ASSIGNMENT),
}


@pytest.mark.parametrize(("fields", "error"), REFUSED.values(), ids=REFUSED)
def test_a_bad_topic_is_refused_with_a_reason(client, topic, fields, error):
    result = create(client, wanted(topic, **fields))[topic]
    assert result.error_code == error
    assert result.error_message
    assert create(client, wanted(topic))[topic].error_code == Error.NONE


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a b", "é", "x" * 250])
def test_an_illegal_name_is_refused(client, name):
    assert create(client, wanted(name))[name].error_code == Error.INVALID_TOPIC_EXCEPTION


def test_the_longest_name_can_be_created_used_and_deleted(client, topic):
    name = topic.ljust(249, "x")
    client.create_topic(name)
    assert client.produce(name, [b"one"]).error_code == Error.NONE
    client.delete_topic(name)
    client.create_topic(name)
    assert client.read_all(name) == []


def test_each_topic_of_a_request_is_judged_alone(client, topic):
    client.create_topic(f"{topic}.old")
    expected = {
        f"{topic}-new": Error.NONE,
        f"{topic}.old": Error.TOPIC_ALREADY_EXISTS,
        f"{topic}_old": Error.INVALID_TOPIC_EXCEPTION,
        f"{topic}-twice": Error.INVALID_REQUEST,
        "__cluster_metadata": Error.INVALID_REQUEST,
    }
    topics = [wanted(name) for name in [*expected, f"{topic}-twice"]]
    reply = client.call("create_topics", 7, topics=topics)
    assert sorted((t.name, t.error_code) for t in reply.topics) == sorted(expected.items())
    client.wait_for_topic(f"{topic}-new")
    assert not exists(client, f"{topic}-twice")


def test_validating_changes_nothing(client, topic):
    other = f"{topic}-other"
    client.create_topic(other)
    result = create(client, wanted(topic, 2), validate_only=True)[topic]
    assert (result.error_code, result.num_partitions) == (Error.NONE, 2)
    assert grow(client, other, 5, validate_only=True) == Error.NONE
    settle(client)
    assert not exists(client, topic)
    assert len(client.describe_topic(other).partitions) == 1


@pytest.mark.parametrize("version", range(4))
def test_partitions_are_added_beside_the_data(client, topic, version):
    client.create_topic(topic)
    client.produce(topic, [b"old"])
    assert grow(client, topic, 2, version=version) == Error.NONE
    assert grow(client, topic, 4, [[1], [1]], version=version) == Error.NONE
    wait_until(lambda: len(client.describe_topic(topic).partitions) == 4, "the new partitions")
    client.wait_for_topic(topic)
    assert client.produce(topic, [b"new"], 3).base_offset == 0
    assert [record.value for record in client.read_all(topic)] == [b"old"]


def test_partitions_can_only_be_added_and_only_on_known_brokers(client, topic):
    assert grow(client, topic, 3) == Error.UNKNOWN_TOPIC_OR_PARTITION
    client.create_topic(topic, 2)
    assert grow(client, topic, 2) == Error.INVALID_PARTITIONS
    assert grow(client, topic, -1) == Error.INVALID_PARTITIONS
    assert grow(client, topic, 4, [[1]]) == Error.INVALID_REPLICA_ASSIGNMENT
    assert grow(client, topic, 3, [[7]]) == Error.INVALID_REPLICA_ASSIGNMENT
    twice = [{"name": topic, "count": 3, "assignments": None}] * 2
    results = client.call("create_partitions", 3, topics=twice, timeout_ms=60000).results
    assert [result.error_code for result in results] == [Error.INVALID_REQUEST]


@pytest.mark.parametrize(
    ("key_type", "name"), [(0, "__consumer_offsets"), (1, "__transaction_state")]
)
def test_a_coordinators_topic_cannot_grow(broker, key_type, name):
    with broker.connect() as client:
        client.find_coordinator("id", key_type)
        assert grow(client, name, 100) == Error.INVALID_PARTITIONS


@pytest.mark.parametrize("version", range(1, 6))
def test_a_topic_is_deleted_by_name_at_every_version(client, topic, version):
    client.create_topic(topic)
    names = [topic, f"{topic}-absent"]
    reply = client.call("delete_topics", version, topic_names=names, timeout_ms=60000)
    assert {result.name: result.error_code for result in reply.responses} == {
        topic: Error.NONE,
        f"{topic}-absent": Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    wait_until(lambda: not exists(client, topic), "the topic to go")


def test_a_deletion_must_name_its_topic_once_and_in_one_way(client, topic):
    by_id = {"topic_id": client.create_topic(topic)}
    by_name = {"name": topic}
    repeats = [[by_id] * 2, [by_name] * 2, [by_id, by_name], [by_id, by_id, by_name]]
    for topics in ([{}], [by_id | by_name], *repeats):
        assert {result.error_code for result in delete(client, *topics)} == {Error.INVALID_REQUEST}
    assert delete(client, {"topic_id": uuid.uuid4().bytes})[0].error_code == Error.UNKNOWN_TOPIC_ID
    [result] = delete(client, by_id)
    assert (result.error_code, result.name) == (Error.NONE, topic)


def test_a_topic_that_is_created_again_inherits_nothing(client, topic):
    old_id = client.create_topic(topic, 2, config={"max.message.bytes": 100})
    assert client.produce(topic, [b"old"]).error_code == Error.NONE
    assert delete(client, {"name": topic})[0].error_code == Error.NONE
    new_id = create(client, wanted(topic))[topic].topic_id
    wait_until(lambda: client.describe_topic(topic).topic_id == new_id, "the new topic")
    client.wait_for_topic(topic)
    assert new_id != old_id
    assert client.produce(topic, [b"x" * 200]).base_offset == 0


def test_a_change_shows_on_the_broker_as_soon_as_it_is_acknowledged(broker, topic):
    with broker.connect() as client:
        for _ in range(20):
            assert create(client, wanted(topic))[topic].error_code == Error.NONE
            assert client.produce(topic, [b"one"]).base_offset == 0
            assert delete(client, {"name": topic})[0].error_code == Error.NONE
            assert not exists(client, topic)


def test_the_limit_on_new_partitions_covers_the_whole_request(broker, topic):
    with broker.connect() as client:
        halves = [wanted(f"{topic}-a", 5000), wanted(f"{topic}-b", 5000)]
        within = create(client, *halves, validate_only=True)
        assert {result.error_code for result in within.values()} == {Error.NONE}
        beyond = create(client, *halves, wanted(topic))
        assert {result.error_code for result in beyond.values()} == {Error.POLICY_VIOLATION}
        client.create_topic(topic)
        assert grow(client, topic, 2**31 - 1) == Error.POLICY_VIOLATION


def test_the_controllers_settings_give_the_defaults_and_can_forbid_deletion(new_any_broker, topic):
    node = new_any_broker({"num.partitions": 3, "delete.topic.enable": False})
    with node.connect() as client:
        assert create(client, wanted(topic, -1, -1))[topic].num_partitions == 3
        for version, error in [(2, Error.INVALID_REQUEST), (3, Error.TOPIC_DELETION_DISABLED)]:
            reply = client.call("delete_topics", version, topic_names=[topic], timeout_ms=60000)
            assert reply.responses[0].error_code == error


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_a_restarted_node_leads_its_topics_without_waiting_for_its_old_session(
    new_broker, topic, kill
):
    node = new_broker({"broker.session.timeout.ms": 3_600_000})
    with node.connect() as client:
        topic_id = client.create_topic(topic, 2)
        client.produce(topic, [b"one"])
        client.create_topic("gone")
        client.delete_topic("gone")
    with node.restart(kill=kill).connect() as client:
        described = client.describe_topic(topic)
        assert described.topic_id == topic_id
        assert [p.leader_id for p in described.partitions] == [1, 1]
        assert client.produce(topic, [b"two"]).base_offset == 1
        assert not exists(client, "gone")
    assert node.metrics().value("klamm_controller_elections_total", kind="unclean") == 0


@pytest.mark.full
def test_kafkas_tool_manages_topics(broker, topic):
    def tool(*arguments):
        options = ["--bootstrap-server", broker.bootstrap, "--topic", topic]
        return kafka_tool("topics", *options, *arguments).stdout

    tool("--create", "--partitions", 2, "--config", "retention.ms=5000")
    tool("--alter", "--partitions", 3)
    described = tool("--describe")
    assert "PartitionCount: 3" in described
    assert "retention.ms=5000" in described
    tool("--delete")
    with broker.connect() as client:
        assert not exists(client, topic)
