"""Requests about topics, settings and the cluster."""

from support.codec import ZERO_UUID
from support.differential.model import maker

TIMEOUT = {"timeout_ms": 60000}
TOPIC = 2

# Good and bad values. None lets time or the broker's clock decide what a reply holds.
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


def setting(world):
    name = world.one_of(*TOPIC_SETTINGS)
    good, bad = TOPIC_SETTINGS[name]
    value = world.mostly(world.one_of(*good), None, *bad)
    return {"name": world.mostly(name, name, name, "no.such.setting"), "value": value}


def topic_resource(world):
    return {"resource_type": TOPIC, "resource_name": world.topic_name()}


def changes(world, make):
    resource = topic_resource(world)
    exists = resource["resource_name"] in world.topic_ids
    return resource | {"configs": world.some(make) if exists else []}


def resources(world, make):
    """Kafka never answers some requests that name a resource twice, so none does."""
    if world.chance(0.05):
        return [make() | {"resource_type": world.one_of(0, 77)}]
    return world.distinct(make, lambda made: made["resource_name"])


def broker_ids(world):
    return world.mostly([1], [], [2], [1, 1], [1, 2], [-1])


@maker(3)
def metadata(world, version):
    def topic():
        name = world.topic_name()
        if version >= 10 and world.chance(0.25):
            return {"name": world.mostly(None, "", name), "topic_id": world.topic_id(name)}
        return {"name": name, "topic_id": ZERO_UUID}

    return {
        "topics": None if version > 0 and world.chance(0.1) else world.some(topic),
        "allow_auto_topic_creation": world.chance(0.5),
        "include_cluster_authorized_operations": world.chance(0.3),
        "include_topic_authorized_operations": world.chance(0.3),
    }


@maker(1)
def describe_topic_partitions(world, _):
    topics = world.some(lambda: {"name": world.topic_name()}) or [{"name": world.topic_name()}]
    start = world.mostly(world.one_of(*topics)["name"], world.topic_name())
    return {
        "topics": topics,
        "response_partition_limit": world.mostly(world.one_of(2000, 1, 3), 0, -1),
        "cursor": world.one_of(None, {"topic_name": start, "partition_index": world.partition()}),
    }


@maker(0.3)
def describe_cluster(world, _):
    return {
        "include_cluster_authorized_operations": world.chance(0.5),
        "endpoint_type": world.one_of(1, 1, 2, 0, 9),
        "include_fenced_brokers": world.chance(0.5),
    }


@maker(4)
def create_topics(world, _):
    def topic():
        wanted = {
            "name": world.any_topic_name(),
            "num_partitions": world.mostly(world.one_of(2, 3, -1), 0, -2),
            "replication_factor": world.mostly(world.one_of(1, -1), 0, 2, -2),
            "configs": world.some(lambda: setting(world)) if world.chance(0.4) else [],
        }
        if world.chance(0.2):
            indexes = world.mostly([0, 1], [1, 0], [1], [0, 0], [0, 2], [-1])
            wanted["assignments"] = [
                {"partition_index": index, "broker_ids": broker_ids(world)} for index in indexes
            ]
            wanted["num_partitions"] = world.mostly(-1, 2)
            wanted["replication_factor"] = world.mostly(-1, 1)
        return wanted

    topics = world.some(topic)
    if {world.prefix + "d.e", world.prefix + "d_e"} <= {made["name"] for made in topics}:
        del topics[1:]  # Kafka misses a collision of names within one request.
    return TIMEOUT | {"topics": topics, "validate_only": world.chance(0.2)}


@maker(1)
def delete_topics(world, _):
    def topic():
        name = world.topic_name()
        by_name, by_id = {"name": name}, {"name": None, "topic_id": world.topic_id(name)}
        return world.mostly(world.one_of(by_name, by_id), by_id | by_name, {"name": None})

    return TIMEOUT | {"topics": world.some(topic), "topic_names": world.some(world.topic_name)}


@maker(1.5)
def create_partitions(world, _):
    def topic():
        placed = world.some(lambda: {"broker_ids": broker_ids(world)})
        return {
            "name": world.topic_name(),
            "count": world.mostly(world.one_of(2, 3, 4), 0, -1),
            "assignments": world.one_of(None, None, placed),
        }

    return TIMEOUT | {"topics": world.some(topic), "validate_only": world.chance(0.2)}


@maker(2)
def describe_configs(world, _):
    def resource():
        keys = world.some(lambda: setting(world)["name"])
        return topic_resource(world) | {"configuration_keys": world.one_of(None, keys, keys)}

    return {"resources": resources(world, resource), "include_synonyms": world.chance(0.5)}


@maker(1)
def alter_configs(world, _):
    def resource():
        return changes(world, lambda: setting(world))

    return {"resources": resources(world, resource), "validate_only": world.chance(0.2)}


@maker(2)
def incremental_alter_configs(world, _):
    def change():
        operation = world.mostly(world.one_of(0, 0, 0, 1), 2, 3)
        return setting(world) | {"config_operation": operation}

    def resource():
        return changes(world, change)

    return {"resources": resources(world, resource), "validate_only": world.chance(0.2)}


@maker(0.5)
def elect_leaders(world, _):
    topics = world.some(lambda: {"topic": world.topic_name(), "partitions": world.partitions()})
    return TIMEOUT | {"election_type": world.one_of(0, 1), "topic_partitions": topics}


@maker(0.5)
def alter_partition_reassignments(world, _):
    def topic():
        moves = [
            {"partition_index": index, "replicas": world.one_of(None, broker_ids(world))}
            for index in world.partitions()
        ]
        return {"name": world.topic_name(), "partitions": moves}

    return TIMEOUT | {"topics": world.some(topic)}


@maker(0.2)
def list_partition_reassignments(world, _):
    def topic():
        return {"name": world.topic_name(), "partition_indexes": world.partitions()}

    return TIMEOUT | {"topics": world.one_of(None, world.some(topic))}
