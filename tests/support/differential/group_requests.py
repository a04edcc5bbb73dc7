"""Requests of the classic group protocol. No group gets a second member, because a join would then
wait for the first, and time would decide the outcome."""

from support import codec
from support.differential.data_requests import topics_of
from support.differential.model import maker


def group_name(world):
    """Mostly that of a group with a member."""
    if world.members and world.chance(0.6):
        return world.one_of(*sorted(world.members))
    return world.group_name()


def identity(world, generation_field="generation_id"):
    """Mostly that of the group's member, or of no member if the group has none."""
    group = group_name(world)
    member = world.members.get(group)
    generation = member.generation if member else -1
    return {
        "group_id": group,
        "member_id": world.mostly(member.member_id if member else "", "", "stranger"),
        "group_instance_id": world.mostly(member and member.instance_id, None, "other"),
        generation_field: world.mostly(generation, -1, 0, generation + 1),
    }


def protocol(world):
    subscription = codec.encode("consumer_subscription", 0, {"topics": [world.topic_name()]})
    return {
        "name": world.one_of("range", "range", "sticky"),
        "metadata": world.mostly(b"\0\0" + subscription, b"", b"\0\0\0"),
    }


@maker(5)
def join_group(world, version):
    group = world.group_name()
    member = world.members.get(group)
    if member:
        may_replace = member.instance_id and version >= 5
        member_id = world.one_of(member.member_id, "" if may_replace else member.member_id)
        instance_id = member.instance_id
    else:
        member_id, instance_id = "", world.one_of(None, None, "static")
    return {
        "group_id": world.mostly(group, group, ""),
        "session_timeout_ms": world.mostly(600_000, 1, 2_000_000),
        "rebalance_timeout_ms": 600_000,
        "member_id": world.mostly(member_id, "stranger"),
        "group_instance_id": instance_id,
        "protocol_type": world.mostly("consumer", "connect", ""),
        "protocols": world.distinct(lambda: protocol(world), lambda made: made["name"]),
    }


@maker(4)
def sync_group(world, _):
    who = identity(world)
    plan = [{"member_id": world.mostly(who["member_id"], "stranger"), "assignment": b"plan"}]
    return who | {
        "protocol_type": world.mostly("consumer", None, "connect"),
        "protocol_name": world.mostly("range", None, "sticky"),
        "assignments": world.mostly(plan, []),
    }


@maker(2)
def heartbeat(world, _):
    return identity(world)


@maker(1.5)
def leave_group(world, _):
    who = identity(world)
    member = {key: who[key] for key in ("member_id", "group_instance_id")}
    members = world.mostly([member], [], [member, {"member_id": "stranger"}])
    return {"group_id": who["group_id"], "member_id": who["member_id"], "members": members}


@maker(5)
def offset_commit(world, _):
    def partition(_, index):
        return {
            "partition_index": index,
            "committed_offset": world.mostly(world.random.randint(0, 99), -1, -7),
            "committed_leader_epoch": world.leader_epoch(),
            "committed_metadata": world.mostly("note", None, "", "é" * 4096, "x" * 4097),
        }

    return identity(world, "generation_id_or_member_epoch") | {
        "retention_time_ms": world.mostly(-1, 86_400_000),
        "topics": topics_of(world, "name", "partitions", partition),
    }


@maker(4)
def offset_fetch(world, version):
    def group():
        topics = topics_of(world, "name", "partition_indexes", lambda _, index: index)
        every = version >= 2 and world.chance(0.4)
        return {"group_id": group_name(world), "topics": None if every else topics}

    if version >= 8:
        return {"groups": [group(), *world.some(group)[1:]], "require_stable": world.chance(0.5)}
    single = group()
    for topic in single["topics"] or ():
        del topic["topic_id"]
    return single | {"require_stable": world.chance(0.5)}


@maker(1.5)
def offset_delete(world, _):
    def topic():
        partitions = [{"partition_index": index} for index in world.partitions()]
        return {"name": world.topic_name(), "partitions": partitions}

    topics = world.distinct(topic, lambda made: made["name"])
    return {"group_id": world.mostly(group_name(world), ""), "topics": topics}


@maker(3)
def describe_groups(world, _):
    return {
        "groups": world.some(lambda: world.mostly(group_name(world), "")),
        "include_authorized_operations": world.chance(0.3),
    }


@maker(1.5)
def list_groups(world, _):
    states = ("Stable", "empty", " CompletingRebalance ", "nonsense")
    return {
        "states_filter": world.one_of([], world.some(lambda: world.one_of(*states))),
        "types_filter": world.one_of([], [world.one_of("classic", "Classic", "consumer", "odd")]),
    }


@maker(1)
def delete_groups(world, _):
    return {"groups_names": world.some(lambda: group_name(world))}


@maker(0.7)
def find_coordinator(world, _):
    keys = world.some(lambda: world.mostly(group_name(world), ""))
    return {"key": group_name(world), "key_type": 0, "coordinator_keys": keys}


@maker(0.3)
def consumer_group_describe(world, _):
    return {"group_ids": world.some(lambda: group_name(world))}
