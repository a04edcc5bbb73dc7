"""Requests of the consumer group protocol (KIP-848). A heartbeat never blocks, so a group can have
several members. They use the range assignor, whose result is deterministic."""

from support.differential import group_requests
from support.differential.model import request_generator

LEAVE, LEAVE_STATIC = -1, -2


def group_name(model):
    return model.prefix + model.usually("n", "o")


def identity(model):
    """A group, a member id and that member's state, which is None until it joins."""
    group, member_id = group_name(model), model.one_of("m1", "m2", "m3")
    return group, member_id, model.consumers.get((group, member_id))


def subscription(model):
    return model.distinct(model.topic_name) or [model.topic_name()]


@request_generator(40)
def consumer_group_heartbeat(model, _):
    group, member_id, consumer = identity(model)
    who = {"group_id": group, "member_id": member_id}
    instance = {"instance_id": model.usually("static" if member_id == "m3" else None, "static")}
    # Kafka refuses a static member that joins again under its own member id.
    if consumer and not consumer.is_static and model.chance(0.05):
        consumer, instance = None, {"instance_id": None}
    if not consumer and model.chance(0.9):
        joining = {
            "rebalance_timeout_ms": 600_000,
            "subscribed_topic_names": subscription(model),
            "server_assignor": "range",
            "topic_partitions": [],
        }
        fault = model.one_of(
            {"group_id": ""},
            {"instance_id": ""},
            {"rack_id": ""},
            {"rebalance_timeout_ms": -1},
            {"server_assignor": "best"},
            {"subscribed_topic_names": None},
            {"topic_partitions": None},
        )
        return who | instance | joining | model.usually({}, fault)
    epoch, assigned = (consumer.epoch, consumer.assigned) if consumer else (1, [])
    # Kafka and Klamm accept the previous member epoch for different lengths of time.
    behind = max(epoch - 1, 1) if consumer and consumer.is_epoch_fresh else 1
    odd_epochs = (LEAVE, LEAVE_STATIC, -3, behind, epoch + 1)
    return who | {
        "instance_id": model.one_of(None, instance["instance_id"]),
        "member_epoch": model.usually(epoch, *odd_epochs),
        "subscribed_topic_names": subscription(model) if model.chance(0.1) else None,
        "topic_partitions": model.one_of(None, assigned, assigned),
    }


def as_member(model, epoch_field):
    group, member_id, consumer = identity(model)
    epoch = consumer.epoch if consumer else 1
    member = {"member_id": member_id, epoch_field: model.usually(epoch, epoch - 1, epoch + 1)}
    return {"group_id": group} | model.usually(member, {epoch_field: -1})


@request_generator(6)
def offset_commit(model, version):
    topics = group_requests.offset_commit(model, version)["topics"]
    return as_member(model, "generation_id_or_member_epoch") | {"topics": topics}


@request_generator(4)
def offset_fetch(model, version):
    if version < 8:
        return {"group_id": group_name(model), "topics": None if version >= 2 else []}
    return {"groups": [as_member(model, "member_epoch") | {"topics": None}]}


@request_generator(1)
def offset_delete(model, version):
    return group_requests.offset_delete(model, version) | {"group_id": group_name(model)}


@request_generator(6)
def consumer_group_describe(model, _):
    return {"group_ids": [group_name(model)], "include_authorized_operations": model.chance(0.3)}


@request_generator(1)
def describe_groups(model, _):
    return {"groups": [group_name(model)]}


@request_generator(2)
def list_groups(model, _):
    return {"states_filter": model.one_of([], ["Stable"], ["reconciling", "assigning"], ["Empty"])}


@request_generator(1)
def delete_groups(model, _):
    return {"groups_names": [group_name(model)]}
