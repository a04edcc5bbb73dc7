"""Reads and changes configs and client quotas through a raw connection."""

import enum

from support.client import text_of
from support.errors import Error
from support.util import wait_until

Resource = enum.IntEnum(
    "Resource", {"TOPIC": 2, "BROKER": 4, "LOGGERS": 8, "CLIENT_METRICS": 16, "GROUP": 32}
)
Source = enum.IntEnum("Source", "TOPIC BROKER CLUSTER STATIC DEFAULT LOGGER CLIENT_METRICS GROUP")
Op = enum.IntEnum("Op", "SET DELETE APPEND SUBTRACT", start=0)


def describe(client, kind, name, keys=None, version=4, **fields):
    """Returns the DescribeConfigs result for one resource."""
    resource = {"resource_type": kind, "resource_name": str(name), "configuration_keys": keys}
    return client.call("describe_configs", version, fields, resources=[resource]).results[0]


def entries(client, kind, name):
    """{key: entry}, with synonyms."""
    result = describe(client, kind, name, include_synonyms=True)
    assert result.error_code == Error.NONE, result
    return {entry.name: entry for entry in result.configs}


def resource(kind, name, changes):
    """changes maps each key to a value, to None for a deletion, or to (Op, value)."""

    def config(key, change):
        if change is None:
            return {"name": key, "config_operation": Op.DELETE, "value": None}
        operation, value = change if isinstance(change, tuple) else (Op.SET, text_of(change))
        return {"name": key, "config_operation": operation, "value": value}

    configs = [config(key, change) for key, change in changes.items()]
    return {"resource_type": kind, "resource_name": str(name), "configs": configs}


def try_alter(client, kind, name, changes, version=1, **fields):
    """Sends IncrementalAlterConfigs, and returns the resource's result."""
    resources = [resource(kind, name, changes)]
    reply = client.call("incremental_alter_configs", version, fields, resources=resources)
    return reply.responses[0]


def alter(client, kind, name, changes):
    """Sets and deletes values, and waits until the client's broker reports the changes."""
    result = try_alter(client, kind, name, changes)
    assert result.error_code == Error.NONE, result
    sources = {Resource.TOPIC: Source.TOPIC, Resource.GROUP: Source.GROUP}
    own = sources.get(kind, Source.BROKER if name != "" else Source.CLUSTER)

    def shows(entry, value):
        if entry is None or entry.config_source != own:
            return value is None
        return value is not None and (entry.is_sensitive or entry.value == text_of(value))

    def is_applied():
        now = entries(client, kind, name)
        return all(shows(now.get(key), value) for key, value in changes.items())

    wait_until(is_applied, f"{changes} to apply")


def _entity(parts):
    return [{"entity_type": kind, "entity_name": name} for kind, name in parts.items()]


def try_set_quotas(client, entity, values, version=1, **fields):
    """entity is like {"user": "ann", "client-id": None}, with None for the default. A value of
    None removes that quota. Returns the entity's result."""
    ops = [{"key": key, "value": v or 0, "remove": v is None} for key, v in values.items()]
    changes = [{"entity": _entity(entity), "ops": ops}]
    return client.call("alter_client_quotas", version, fields, entries=changes).entries[0]


def quotas_of(client, entity):
    components = [
        {"entity_type": kind, "match_type": int(name is None), "match": name}
        for kind, name in entity.items()
    ]
    reply = client.call("describe_client_quotas", 1, components=components, strict=True)
    assert reply.error_code == Error.NONE, reply
    return {value.key: value.value for entry in reply.entries for value in entry["values"]}


def set_quotas(client, entity, values):
    """Like try_set_quotas, but checks for success and waits until the client's broker reports the
    changes."""
    result = try_set_quotas(client, entity, values)
    assert result.error_code == Error.NONE, result

    def is_applied():
        now = quotas_of(client, entity)
        return all(now.get(key) == value for key, value in values.items())

    wait_until(is_applied, f"the quotas of {entity} to apply")
