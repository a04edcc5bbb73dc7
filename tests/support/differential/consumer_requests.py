"""Requests of the consumer group protocol (KIP-848). No heartbeat waits, so a group may have
several members. They ask for the range assignor, which has only one right answer."""

from support.differential import group_requests
from support.differential.model import maker

LEAVE, LEAVE_FOR_NOW = -1, -2


def group_name(world):
    return world.prefix + world.mostly("n", "o")


def identity(world):
    """A group, a member id and that member's state, which is None until it joins."""
    group, member_id = group_name(world), world.one_of("m1", "m2", "m3")
    return group, member_id, world.consumers.get((group, member_id))


def subscription(world):
    return world.distinct(world.topic_name) or [world.topic_name()]


@maker(40)
def consumer_group_heartbeat(world, _):
    group, member_id, consumer = identity(world)
    who = {"group_id": group, "member_id": member_id}
    instance = {"instance_id": world.mostly("static" if member_id == "m3" else None, "static")}
    # Kafka refuses a static member that joins again under its own member id.
    if consumer and not consumer.is_static and world.chance(0.05):
        consumer, instance = None, {"instance_id": None}
    if not consumer and world.chance(0.9):
        joining = {
            "rebalance_timeout_ms": 600_000,
            "subscribed_topic_names": subscription(world),
            "server_assignor": "range",
            "topic_partitions": [],
        }
        fault = world.one_of(
            {"group_id": ""},
            {"instance_id": ""},
            {"rack_id": ""},
            {"rebalance_timeout_ms": -1},
            {"server_assignor": "best"},
            {"subscribed_topic_names": None},
            {"topic_partitions": None},
        )
        return who | instance | joining | world.mostly({}, fault)
    epoch, assigned = (consumer.epoch, consumer.assigned) if consumer else (1, [])
    # The brokers forgive the previous epoch for different lengths of time.
    behind = max(epoch - 1, 1) if consumer and consumer.is_epoch_fresh else 1
    odd_epochs = (LEAVE, LEAVE_FOR_NOW, -3, behind, epoch + 1)
    return who | {
        "instance_id": world.one_of(None, instance["instance_id"]),
        "member_epoch": world.mostly(epoch, *odd_epochs),
        "subscribed_topic_names": subscription(world) if world.chance(0.1) else None,
        "topic_partitions": world.one_of(None, assigned, assigned),
    }


def as_member(world, epoch_field):
    group, member_id, consumer = identity(world)
    epoch = consumer.epoch if consumer else 1
    member = {"member_id": member_id, epoch_field: world.mostly(epoch, epoch - 1, epoch + 1)}
    return {"group_id": group} | world.mostly(member, {epoch_field: -1})


@maker(6)
def offset_commit(world, version):
    topics = group_requests.offset_commit(world, version)["topics"]
    return as_member(world, "generation_id_or_member_epoch") | {"topics": topics}


@maker(4)
def offset_fetch(world, version):
    if version < 8:
        return {"group_id": group_name(world), "topics": None if version >= 2 else []}
    return {"groups": [as_member(world, "member_epoch") | {"topics": None}]}


@maker(1)
def offset_delete(world, version):
    return group_requests.offset_delete(world, version) | {"group_id": group_name(world)}


@maker(6)
def consumer_group_describe(world, _):
    return {"group_ids": [group_name(world)], "include_authorized_operations": world.chance(0.3)}


@maker(1)
def describe_groups(world, _):
    return {"groups": [group_name(world)]}


@maker(2)
def list_groups(world, _):
    return {"states_filter": world.one_of([], ["Stable"], ["reconciling", "assigning"], ["Empty"])}


@maker(1)
def delete_groups(world, _):
    return {"groups_names": [group_name(world)]}
