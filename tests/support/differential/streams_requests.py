"""Requests of the streams group protocol (KIP-1071). The two brokers' assignors place tasks
differently, so each group has one member at a time. Kafka creates internal topics in the
background, so a topology's internal topics are chosen from those that exist."""

from support.differential import consumer_requests, group_requests
from support.differential.consumer_requests import LEAVE, LEAVE_STATIC
from support.differential.model import request_generator
from support.streams import ROLES, topology_of

NO_TASKS = {role: [] for role in ROLES}


def group_name(model):
    return model.prefix + model.one_of("n", "o", "p", "static")


def new_topology(model):
    existing = model.prefix + "a"
    first, second = (model.prefix + name for name in model.random.sample("bcd", 2))
    log = [{"name": existing, "topic_configs": [{"key": "cleanup.policy", "value": "compact"}]}]
    join = [{"source_topics": [0, 1]}]
    return model.one_of(
        topology_of({"source_topics": [existing]}),
        topology_of({"source_topics": [existing]}, {"source_topics": [first]}),
        topology_of({"source_topics": [existing, first], "copartition_groups": join}),
        topology_of({"source_topics": [first, second], "state_changelog_topics": log}),
        topology_of(
            {"source_topics": [first], "repartition_sink_topics": [existing]},
            {"repartition_source_topics": [{"name": existing, "partitions": model.one_of(0, 2)}]},
        ),
    )


def joining(model, group):
    # Only Klamm lets an empty group change its topology.
    topology = model.topologies.setdefault(group, new_topology(model))
    # Kafka fails the heartbeat of a member with an endpoint while a source topic is missing.
    is_ready = topology == topology_of({"source_topics": [model.prefix + "a"]})
    fields = NO_TASKS | {
        "rebalance_timeout_ms": 600_000,
        "topology": topology,
        "process_id": model.usually("p", "q"),
        "user_endpoint": {"host": "host", "port": 40_000}
        if is_ready and model.chance(0.7)
        else None,
        "client_tags": [{"key": "zone", "value": model.one_of("a", "b")}],
    }
    fault = model.one_of(
        {"group_id": ""},
        {"member_id": ""},
        {"rack_id": ""},
        {"rebalance_timeout_ms": -1},
        {"topology": None},
        {"topology": topology_of({"source_topics": ["bad name"]})},
        {"topology": topology_of({"source_topics": ["a"], "source_topic_regex": ["a.*"]})},
        {"warmup_tasks": None},
    )
    return fields | model.usually({}, fault)


@request_generator(40)
def streams_group_heartbeat(model, _):
    group = group_name(model)
    member = model.consumers.get((group, "m"))
    who = {"group_id": group, "member_id": "m", "endpoint_information_epoch": -1}
    who["instance_id"] = "instance" if group.endswith("static") else None
    if not member:
        return who | joining(model, group)
    owned = NO_TASKS | {"active_tasks": member.assigned}
    offsets = [{"subtopology_id": "0", "partition": 0, "offset": model.one_of(5, 7)}]
    return (
        who
        | model.one_of({}, owned, owned)
        | {
            "member_epoch": model.usually(member.epoch, LEAVE, LEAVE_STATIC, -3, member.epoch + 1),
            "task_offsets": model.usually(None, offsets),
            "shutdown_application": model.chance(0.02),
        }
        | model.usually({}, {"process_id": "r"}, {"member_id": "x", "shutdown_application": False})
    )


@request_generator(8)
def streams_group_describe(model, _):
    return {
        "group_ids": [group_name(model)],
        "include_authorized_operations": model.chance(0.3),
        "include_topology_description": model.chance(0.3),
    }


def as_member(model, epoch_field):
    group = group_name(model)
    member = model.consumers.get((group, "m"))
    epoch = member.epoch if member else 1
    identity = {"member_id": "m", epoch_field: model.usually(epoch, epoch - 1, epoch + 1)}
    return {"group_id": group} | model.usually(identity, {epoch_field: -1})


@request_generator(6)
def offset_commit(model, version):
    topics = group_requests.offset_commit(model, version)["topics"]
    return as_member(model, "generation_id_or_member_epoch") | {"topics": topics}


@request_generator(3)
def offset_fetch(model, version):
    if version < 8:
        return {"group_id": group_name(model), "topics": None if version >= 2 else []}
    return {"groups": [as_member(model, "member_epoch") | {"topics": None}]}


@request_generator(1)
def offset_delete(model, version):
    return group_requests.offset_delete(model, version) | {"group_id": group_name(model)}


@request_generator(1)
def consumer_group_describe(model, version):
    request = consumer_requests.consumer_group_describe(model, version)
    return request | {"group_ids": [group_name(model)]}


@request_generator(2)
def list_groups(model, _):
    return {"states_filter": model.one_of([], ["Stable"], ["Empty"])}


@request_generator(1)
def delete_groups(model, _):
    return {"groups_names": [group_name(model)]}
