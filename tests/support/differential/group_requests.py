"""Requests of the classic group protocol. No group gets a second member, because its JoinGroup
would wait for the first member, and the outcome would depend on timing."""

from support import codec
from support.differential.data_requests import topics_of
from support.differential.model import request_generator


def group_name(model):
    """Usually returns the name of a group that has a member."""
    if model.members and model.chance(0.6):
        return model.one_of(*sorted(model.members))
    return model.group_name()


def identity(model, generation_field="generation_id"):
    """Returns a request's group and member fields. They usually match the group's member, or name
    no member if the group is empty."""
    group = group_name(model)
    member = model.members.get(group)
    generation = member.generation if member else -1
    return {
        "group_id": group,
        "member_id": model.usually(member.member_id if member else "", "", "stranger"),
        "group_instance_id": model.usually(member and member.instance_id, None, "other"),
        generation_field: model.usually(generation, -1, 0, generation + 1),
    }


def protocol(model):
    subscription = codec.encode("consumer_subscription", 0, {"topics": [model.topic_name()]})
    return {
        "name": model.one_of("range", "range", "sticky"),
        "metadata": model.usually(b"\0\0" + subscription, b"", b"\0\0\0"),
    }


@request_generator(5)
def join_group(model, version):
    group = model.group_name()
    member = model.members.get(group)
    if member:
        may_replace = member.instance_id and version >= 5
        member_id = model.one_of(member.member_id, "" if may_replace else member.member_id)
        instance_id = member.instance_id
    else:
        member_id, instance_id = "", model.one_of(None, None, "static")
    return {
        "group_id": model.usually(group, group, ""),
        "session_timeout_ms": model.usually(600_000, 1, 2_000_000),
        "rebalance_timeout_ms": 600_000,
        "member_id": model.usually(member_id, "stranger"),
        "group_instance_id": instance_id,
        "protocol_type": model.usually("consumer", "connect", ""),
        "protocols": model.distinct(lambda: protocol(model), lambda made: made["name"]),
    }


@request_generator(4)
def sync_group(model, _):
    who = identity(model)
    plan = [{"member_id": model.usually(who["member_id"], "stranger"), "assignment": b"plan"}]
    return who | {
        "protocol_type": model.usually("consumer", None, "connect"),
        "protocol_name": model.usually("range", None, "sticky"),
        "assignments": model.usually(plan, []),
    }


@request_generator(2)
def heartbeat(model, _):
    return identity(model)


@request_generator(1.5)
def leave_group(model, _):
    who = identity(model)
    member = {key: who[key] for key in ("member_id", "group_instance_id")}
    members = model.usually([member], [], [member, {"member_id": "stranger"}])
    return {"group_id": who["group_id"], "member_id": who["member_id"], "members": members}


@request_generator(5)
def offset_commit(model, _):
    def partition(_, index):
        return {
            "partition_index": index,
            "committed_offset": model.usually(model.random.randint(0, 99), -1, -7),
            "committed_leader_epoch": model.leader_epoch(),
            "committed_metadata": model.usually("note", None, "", "é" * 4096, "x" * 4097),
        }

    return identity(model, "generation_id_or_member_epoch") | {
        "retention_time_ms": model.usually(-1, 86_400_000),
        "topics": topics_of(model, "name", "partitions", partition),
    }


@request_generator(4)
def offset_fetch(model, version):
    def group():
        topics = topics_of(model, "name", "partition_indexes", lambda _, index: index)
        every = version >= 2 and model.chance(0.4)
        return {"group_id": group_name(model), "topics": None if every else topics}

    if version >= 8:
        return {"groups": [group(), *model.some(group)[1:]], "require_stable": model.chance(0.5)}
    single = group()
    for topic in single["topics"] or ():
        del topic["topic_id"]
    return single | {"require_stable": model.chance(0.5)}


@request_generator(1.5)
def offset_delete(model, _):
    def topic():
        partitions = [{"partition_index": index} for index in model.partitions()]
        return {"name": model.topic_name(), "partitions": partitions}

    topics = model.distinct(topic, lambda made: made["name"])
    return {"group_id": model.usually(group_name(model), ""), "topics": topics}


@request_generator(3)
def describe_groups(model, _):
    return {
        "groups": model.some(lambda: model.usually(group_name(model), "")),
        "include_authorized_operations": model.chance(0.3),
    }


@request_generator(1.5)
def list_groups(model, _):
    states = ("Stable", "empty", " CompletingRebalance ", "nonsense")
    return {
        "states_filter": model.one_of([], model.some(lambda: model.one_of(*states))),
        "types_filter": model.one_of([], [model.one_of("classic", "Classic", "consumer", "odd")]),
    }


@request_generator(1)
def delete_groups(model, _):
    return {"groups_names": model.some(lambda: group_name(model))}


@request_generator(0.7)
def find_coordinator(model, _):
    keys = model.some(lambda: model.usually(group_name(model), ""))
    return {"key": group_name(model), "key_type": 0, "coordinator_keys": keys}


@request_generator(0.3)
def consumer_group_describe(model, _):
    return {"group_ids": model.some(lambda: group_name(model))}
