"""The config APIs, on Klamm and on Kafka."""

import pytest

from support.configs import Op, Resource, Source, alter, describe, entries, resource, try_alter
from support.errors import Error
from support.util import wait_until

BROKER_CONFIG = {"max.connections.per.ip": 5000, "log.segment.bytes": 2097152}


def layers(entry):
    return [(synonym.name, synonym.value, synonym.source) for synonym in entry.synonyms]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_topic_reports_where_each_value_comes_from(client, topic, version):
    client.create_topic(topic, config={"cleanup.policy": "delete", "retention.ms": -1})
    result = describe(client, Resource.TOPIC, topic, version=version, include_synonyms=True)
    found = {entry.name: entry for entry in result.configs}

    assert all(entry.value is not None and not entry.read_only for entry in found.values())
    assert layers(found["cleanup.policy"]) == [
        ("cleanup.policy", "delete", Source.TOPIC),
        ("log.cleanup.policy", "delete", Source.DEFAULT),
    ]
    assert layers(found["segment.bytes"]) == [
        ("log.segment.bytes", "2097152", Source.STATIC),
        ("log.segment.bytes", "1073741824", Source.DEFAULT),
    ]
    assert (found["retention.ms"].value, found["retention.ms"].config_source) == (
        "-1",
        Source.TOPIC,
    )
    assert (found["segment.ms"].value, found["segment.ms"].config_source) == (
        "604800000",
        Source.DEFAULT,
    )


def test_only_the_keys_and_details_asked_for_are_described(client, topic):
    client.create_topic(topic)
    keys = ["flush.ms", "no.such.key"]
    [plain] = describe(client, Resource.TOPIC, topic, keys).configs
    [full] = describe(client, Resource.TOPIC, topic, keys, include_documentation=True).configs
    assert (plain.name, plain.config_type, plain.synonyms) == ("flush.ms", 5, [])
    assert plain.documentation is None
    assert full.documentation


@pytest.mark.parametrize(
    ("kind", "name", "error"),
    [
        (Resource.TOPIC, "absent", Error.UNKNOWN_TOPIC_OR_PARTITION),
        (Resource.TOPIC, "not valid", Error.INVALID_TOPIC_EXCEPTION),
        (Resource.BROKER, "77", Error.INVALID_REQUEST),
        (Resource.BROKER, "one", Error.INVALID_REQUEST),
        (Resource.LOGGERS, "", Error.INVALID_REQUEST),
        (Resource.GROUP, "", Error.INVALID_REQUEST),
        (3, "x", Error.INVALID_REQUEST),
    ],
)
def test_describing_what_is_not_there_fails(client, kind, name, error):
    assert describe(client, kind, name).error_code == error


def test_a_broker_has_the_keys_that_tools_read(client):
    found = entries(client, Resource.BROKER, client.node_id)
    assert found["default.replication.factor"].value == "1"
    assert found["delete.topic.enable"].value == "true"
    assert found["log.retention.hours"].value == "168"
    assert found["log.retention.ms"].value is None
    assert (found["node.id"].read_only, found["node.id"].config_source) == (True, Source.STATIC)
    assert not found["max.connections"].read_only


def test_a_brokers_value_lies_over_the_clusters_and_the_files(client):
    key = "max.connections.per.ip"

    def seen():
        return layers(entries(client, Resource.BROKER, client.node_id)[key])

    alter(client, Resource.BROKER, "", {key: 6000})
    alter(client, Resource.BROKER, client.node_id, {key: 7000})
    all_layers = [
        (key, "7000", Source.BROKER),
        (key, "6000", Source.CLUSTER),
        (key, "5000", Source.STATIC),
        (key, "2147483647", Source.DEFAULT),
    ]
    assert seen() == all_layers
    alter(client, Resource.BROKER, client.node_id, {key: None})
    assert seen() == all_layers[1:]
    alter(client, Resource.BROKER, "", {key: None})
    assert seen() == all_layers[2:]


def test_a_listeners_value_is_described_under_its_full_name(client):
    key = "listener.name.plaintext.max.connections"
    alter(client, Resource.BROKER, client.node_id, {key: 900})
    assert layers(entries(client, Resource.BROKER, client.node_id)[key]) == [
        (key, "900", Source.BROKER),
        ("max.connections", "2147483647", Source.DEFAULT),
    ]
    alter(client, Resource.BROKER, client.node_id, {key: None})


def test_a_topic_follows_the_clusters_default_until_it_has_its_own(client, topic):
    def outcome():
        return client.produce(topic, [bytes(5000)]).error_code

    client.create_topic(topic)
    alter(client, Resource.BROKER, "", {"message.max.bytes": 4000})
    wait_until(lambda: outcome() == Error.MESSAGE_TOO_LARGE)
    assert entries(client, Resource.TOPIC, topic)["max.message.bytes"].config_source == 3
    alter(client, Resource.TOPIC, topic, {"max.message.bytes": 6000})
    wait_until(lambda: outcome() == Error.NONE)
    alter(client, Resource.BROKER, "", {"message.max.bytes": None})


def test_a_list_is_appended_to_and_subtracted_from(client, topic):
    client.create_topic(topic)
    for change, expected in [
        ((Op.APPEND, "compact"), "delete,compact"),
        ((Op.SUBTRACT, "delete"), "compact"),
    ]:
        assert not try_alter(client, Resource.TOPIC, topic, {"cleanup.policy": change}).error_code
        wait_until(
            lambda: entries(client, Resource.TOPIC, topic)["cleanup.policy"].value == expected  # noqa: B023
        )


@pytest.mark.parametrize(
    ("name", "changes", "error"),
    [
        (1, {"node.id": 2}, Error.INVALID_REQUEST),
        (1, {"metrics.num.samples": 3}, Error.INVALID_REQUEST),
        (1, {"max.connections": "many"}, Error.INVALID_REQUEST),
        (1, {"log.segment.bytes": 5}, Error.INVALID_REQUEST),
        (1, {"max.connections.per.ip": 0}, Error.INVALID_REQUEST),
        (1, {"listener.name.plaintext.max.connections": 0}, Error.INVALID_REQUEST),
        (1, {"ssl.keystore.location": "/nowhere"}, Error.INVALID_REQUEST),
        (1, {"max.connections": (Op.SET, None)}, Error.INVALID_REQUEST),
        (1, {"max.connections": (9, "5")}, Error.INVALID_REQUEST),
        (1, {"max.connections": (Op.APPEND, "5")}, Error.INVALID_CONFIG),
        ("", {"listeners": "PLAINTEXT://127.0.0.1:1"}, Error.INVALID_REQUEST),
        (2, {}, Error.INVALID_REQUEST),
        ("one", {}, Error.INVALID_REQUEST),
    ],
)
def test_a_refused_broker_change_alters_nothing(client, name, changes, error):
    bystander = "log.index.interval.bytes"
    result = try_alter(client, Resource.BROKER, name, {bystander: 1234} | changes)
    assert result.error_code == error
    assert result.error_message
    alter(client, Resource.BROKER, "", {"log.roll.jitter.ms": 1})  # Follows it through the log.
    assert entries(client, Resource.BROKER, client.node_id)[bystander].value == "4096"
    alter(client, Resource.BROKER, "", {"log.roll.jitter.ms": None})


def test_each_resource_of_a_request_has_its_own_outcome(client, topic):
    client.create_topic(topic)
    twice = resource(Resource.BROKER, "", {"log.roll.ms": 5})
    repeated_key = resource(Resource.BROKER, client.node_id, {"log.roll.ms": 5})
    repeated_key["configs"] *= 2
    resources = [
        twice,
        resource(Resource.TOPIC, "absent", {"retention.ms": 5}),
        resource(Resource.TOPIC, topic, {"retention.ms": 5000}),
        repeated_key,
        resource(3, "x", {}),
    ]
    reply = client.call("incremental_alter_configs", 1, resources=resources)
    assert [result.error_code for result in reply.responses] == [
        Error.NONE,
        Error.UNKNOWN_TOPIC_OR_PARTITION,
        Error.NONE,
        Error.INVALID_REQUEST,
        Error.INVALID_REQUEST,
    ]
    reply = client.call("incremental_alter_configs", 0, resources=[twice, twice])
    assert {result.error_code for result in reply.responses} == {Error.INVALID_REQUEST}
    alter(client, Resource.BROKER, "", {"log.roll.ms": None})


def test_validate_only_stores_nothing(client, topic):
    client.create_topic(topic)
    for kind, name, key in [
        (Resource.TOPIC, topic, "retention.bytes"),
        (Resource.BROKER, client.node_id, "log.retention.bytes"),
    ]:
        assert not try_alter(client, kind, name, {key: 5}, validate_only=True).error_code
        assert try_alter(client, kind, name, {key: "x"}, validate_only=True).error_code
    alter(client, Resource.TOPIC, topic, {"retention.ms": 5000})
    assert entries(client, Resource.TOPIC, topic)["retention.bytes"].value == "-1"


@pytest.mark.parametrize("version", [0, 1, 2])
def test_the_legacy_api_replaces_the_whole_set(client, version):
    def replace(configs):
        given = [{"name": key, "value": value} for key, value in configs.items()]
        resources = [{"resource_type": Resource.BROKER, "resource_name": "1", "configs": given}]
        return client.call("alter_configs", version, resources=resources).responses[0].error_code

    def dynamic():
        found = entries(client, Resource.BROKER, 1).values()
        own = (s for entry in found for s in entry.synonyms if s.source == Source.BROKER)
        return {synonym.name: synonym.value for synonym in own}

    alter(client, Resource.BROKER, 1, {"log.retention.bytes": 9})
    assert replace({"max.connections": "x"}) == Error.INVALID_REQUEST
    assert replace({"max.connections": "800"}) == Error.NONE
    wait_until(lambda: dynamic() == {"max.connections": "800"})
    assert replace({}) == Error.NONE
    wait_until(lambda: dynamic() == {})


def test_an_unknown_broker_key_is_kept_but_not_shown(client, any_broker):
    alter(client, Resource.BROKER, "", {"plugin.token": "hunter2"})
    entry = entries(client, Resource.BROKER, "")["plugin.token"]
    assert (entry.is_sensitive, entry.value, entry.synonyms[0].value) == (True, None, None)
    alter(client, Resource.BROKER, "", {"plugin.token": None})
    assert any_broker.is_kafka or "hunter2" not in any_broker.log


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"root": "LOUD"}, Error.INVALID_CONFIG),
        ({"no.such.logger": "DEBUG"}, Error.INVALID_CONFIG),
        ({"root": None}, Error.INVALID_REQUEST),
        ({"root": (Op.APPEND, "DEBUG")}, Error.INVALID_REQUEST),
    ],
)
def test_a_bad_log_level_is_refused(client, changes, error):
    assert try_alter(client, Resource.LOGGERS, client.node_id, changes).error_code == error


def test_config_resources_are_listed_by_type(client, topic):
    def listed(version, *types):
        reply = client.call("list_config_resources", version, resource_types=types)
        found = {(item.resource_type, item.resource_name) for item in reply.config_resources}
        return reply.error_code or found

    client.create_topic(topic)
    assert listed(1, Resource.BROKER) == {(Resource.BROKER, "1")}
    assert listed(1) >= {(Resource.TOPIC, topic), (Resource.LOGGERS, "1")}
    assert listed(1, 6) == Error.UNSUPPORTED_VERSION
    assert listed(0) == set()
