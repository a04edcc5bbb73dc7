"""Requests about topics, settings and the cluster."""

from support.codec import ZERO_UUID
from support.differential.model import request_generator

TIMEOUT = {"timeout_ms": 60000}
TOPIC = 2

# (valid values, invalid values) for each config. No value makes a response depend on timing or on
# the broker's clock.
TOPIC_SETTINGS = {
    "cleanup.policy": (["delete", "compact", "compact,delete", " delete"], ["shred", "DELETE"]),
    "compression.type": (["producer", "uncompressed", "gzip", "lz4", "zstd"], ["none", "GZIP"]),
    "max.message.bytes": (["2000", "100000"], ["-1", "big", "3000000000"]),
    "message.timestamp.before.max.ms": (["86400000"], ["-1"]),
    "min.cleanable.dirty.ratio": (["0.9", "1", "1e-1"], ["1.5", "half"]),
    "min.insync.replicas": (["1", "2"], ["0"]),
    "retention.ms": (["-1", " 999999999 ", "+999999999"], ["-2", "1.5", ""]),
    "segment.bytes": (["1048576"], ["1000"]),
    "unclean.leader.election.enable": (["true", "FALSE"], ["yes"]),
}


def setting(model):
    name = model.one_of(*TOPIC_SETTINGS)
    good, bad = TOPIC_SETTINGS[name]
    value = model.usually(model.one_of(*good), None, *bad)
    return {"name": model.usually(name, name, name, "no.such.setting"), "value": value}


def topic_resource(model):
    return {"resource_type": TOPIC, "resource_name": model.topic_name()}


def changes(model, make):
    resource = topic_resource(model)
    exists = resource["resource_name"] in model.topic_ids
    return resource | {"configs": model.some(make) if exists else []}


def resources(model, make):
    """Never names a resource twice, because Kafka does not respond to some such requests."""
    if model.chance(0.05):
        return [make() | {"resource_type": model.one_of(0, 77)}]
    return model.distinct(make, lambda made: made["resource_name"])


def broker_ids(model):
    return model.usually([1], [], [2], [1, 1], [1, 2], [-1])


@request_generator(3)
def metadata(model, version):
    def topic():
        name = model.topic_name()
        if version >= 10 and model.chance(0.25):
            return {"name": model.usually(None, "", name), "topic_id": model.topic_id(name)}
        return {"name": name, "topic_id": ZERO_UUID}

    return {
        "topics": None if version > 0 and model.chance(0.1) else model.some(topic),
        "allow_auto_topic_creation": model.chance(0.5),
        "include_cluster_authorized_operations": model.chance(0.3),
        "include_topic_authorized_operations": model.chance(0.3),
    }


@request_generator(1)
def describe_topic_partitions(model, _):
    topics = model.some(lambda: {"name": model.topic_name()}) or [{"name": model.topic_name()}]
    start = model.usually(model.one_of(*topics)["name"], model.topic_name())
    return {
        "topics": topics,
        "response_partition_limit": model.usually(model.one_of(2000, 1, 3), 0, -1),
        "cursor": model.one_of(None, {"topic_name": start, "partition_index": model.partition()}),
    }


@request_generator(0.3)
def describe_cluster(model, _):
    return {
        "include_cluster_authorized_operations": model.chance(0.5),
        "endpoint_type": model.one_of(1, 1, 2, 0, 9),
        "include_fenced_brokers": model.chance(0.5),
    }


@request_generator(4)
def create_topics(model, _):
    def topic():
        wanted = {
            "name": model.any_topic_name(),
            "num_partitions": model.usually(model.one_of(2, 3, -1), 0, -2),
            "replication_factor": model.usually(model.one_of(1, -1), 0, 2, -2),
            "configs": model.some(lambda: setting(model)) if model.chance(0.4) else [],
        }
        if model.chance(0.2):
            indexes = model.usually([0, 1], [1, 0], [1], [0, 0], [0, 2], [-1])
            wanted["assignments"] = [
                {"partition_index": index, "broker_ids": broker_ids(model)} for index in indexes
            ]
            wanted["num_partitions"] = model.usually(-1, 2)
            wanted["replication_factor"] = model.usually(-1, 1)
        return wanted

    topics = model.some(topic)
    if {model.prefix + "d.e", model.prefix + "d_e"} <= {made["name"] for made in topics}:
        del topics[1:]  # Kafka does not detect names that collide within one request.
    return TIMEOUT | {"topics": topics, "validate_only": model.chance(0.2)}


@request_generator(1)
def delete_topics(model, _):
    def topic():
        name = model.topic_name()
        by_name, by_id = {"name": name}, {"name": None, "topic_id": model.topic_id(name)}
        return model.usually(model.one_of(by_name, by_id), by_id | by_name, {"name": None})

    return TIMEOUT | {"topics": model.some(topic), "topic_names": model.some(model.topic_name)}


@request_generator(1.5)
def create_partitions(model, _):
    def topic():
        placed = model.some(lambda: {"broker_ids": broker_ids(model)})
        return {
            "name": model.topic_name(),
            "count": model.usually(model.one_of(2, 3, 4), 0, -1),
            "assignments": model.one_of(None, None, placed),
        }

    return TIMEOUT | {"topics": model.some(topic), "validate_only": model.chance(0.2)}


@request_generator(2)
def describe_configs(model, _):
    def resource():
        keys = model.some(lambda: setting(model)["name"])
        return topic_resource(model) | {"configuration_keys": model.one_of(None, keys, keys)}

    return {"resources": resources(model, resource), "include_synonyms": model.chance(0.5)}


@request_generator(1)
def alter_configs(model, _):
    def resource():
        return changes(model, lambda: setting(model))

    return {"resources": resources(model, resource), "validate_only": model.chance(0.2)}


@request_generator(2)
def incremental_alter_configs(model, _):
    def change():
        operation = model.usually(model.one_of(0, 0, 0, 1), 2, 3)
        return setting(model) | {"config_operation": operation}

    def resource():
        return changes(model, change)

    return {"resources": resources(model, resource), "validate_only": model.chance(0.2)}


@request_generator(0.5)
def elect_leaders(model, _):
    topics = model.some(lambda: {"topic": model.topic_name(), "partitions": model.partitions()})
    return TIMEOUT | {"election_type": model.one_of(0, 1), "topic_partitions": topics}


@request_generator(0.5)
def alter_partition_reassignments(model, _):
    def topic():
        moves = [
            {"partition_index": index, "replicas": model.one_of(None, broker_ids(model))}
            for index in model.partitions()
        ]
        return {"name": model.topic_name(), "partitions": moves}

    return TIMEOUT | {"topics": model.some(topic)}


@request_generator(0.2)
def list_partition_reassignments(model, _):
    def topic():
        return {"name": model.topic_name(), "partition_indexes": model.partitions()}

    return TIMEOUT | {"topics": model.one_of(None, model.some(topic))}
