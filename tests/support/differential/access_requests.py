"""Requests about ACLs, client quotas and SCRAM users."""

from support.differential.model import maker

ANY = 1
CLUSTER = 4
QUOTA_KEYS = ("producer_byte_rate", "consumer_byte_rate", "request_percentage")


def name(world):
    return world.prefix + world.one_of("a", "ab", "b")


def acl(world):
    resource_type = world.mostly(world.one_of(2, 2, 3, 5), CLUSTER, 6, 7)
    return {
        "resource_type": resource_type,
        "resource_name": "kafka-cluster" if resource_type == CLUSTER else name(world),
        "resource_pattern_type": world.one_of(3, 3, 4),
        "principal": "User:" + world.one_of("x", "y", "*"),
        "host": world.one_of("*", "127.0.0.9"),
        "operation": world.one_of(2, 3, 3, 4, 8),
        "permission_type": world.one_of(2, 3, 3),
    }


def acl_filter(world):
    like = acl(world)
    return {
        "resource_type_filter": world.one_of(ANY, like["resource_type"]),
        "resource_name_filter": world.one_of(None, like["resource_name"]),
        "pattern_type_filter": world.one_of(ANY, 2, 3, 4),
        "principal_filter": world.one_of(None, None, like["principal"]),
        "host_filter": world.one_of(None, None, like["host"]),
        "operation": world.one_of(ANY, ANY, like["operation"]),
        "permission_type": world.one_of(ANY, ANY, like["permission_type"]),
    }


@maker(6)
def create_acls(world, _):
    odd = world.one_of(
        {"resource_name": "*"},
        {"resource_name": ""},
        {"resource_type": CLUSTER, "resource_name": "other"},
        {"principal": "nobody"},
    )
    return {"creations": world.some(lambda: acl(world) | world.mostly({}, odd))}


@maker(5)
def describe_acls(world, _):
    return acl_filter(world)


@maker(2)
def delete_acls(world, _):
    return {"filters": world.some(lambda: acl_filter(world))}


@maker(6)
def alter_client_quotas(world, _):
    def entry():
        user, client = (
            {"entity_type": t, "entity_name": name(world)} for t in ("user", "client-id")
        )
        default_client = client | {"entity_name": None}
        usual = world.one_of([user], [client], [user, client], [default_client, user])
        odd = (
            [user | {"entity_type": "pet"}],
            [user, client | {"entity_type": "ip"}],
        )
        return {"entity": world.mostly(usual, *odd), "ops": world.some(change)}

    def change():
        return {
            "key": world.mostly(world.one_of(*QUOTA_KEYS), "connection_creation_rate", "speed"),
            "value": world.mostly(world.one_of(1e6, 2048.0), 0.0, -1.0, 1.5, 1e30),
            "remove": world.chance(0.25),
        }

    entries = world.distinct(entry, lambda made: repr(sorted(map(repr, made["entity"]))))
    return {"entries": entries, "validate_only": world.chance(0.2)}


@maker(5)
def describe_client_quotas(world, _):
    def component():
        match_type = world.mostly(world.one_of(0, 1, 2), 9)
        right, wrong = (name(world), None) if match_type == 0 else (None, name(world))
        return {
            "entity_type": world.mostly(world.one_of("user", "client-id"), "ip", "pet", ""),
            "match_type": match_type,
            "match": world.mostly(right, right, wrong),
        }

    components = world.some(component)
    return {
        "components": components[:1] if world.chance(0.5) else components,
        "strict": world.chance(0.5),
    }


@maker(4)
def alter_user_scram_credentials(world, _):
    def credential():
        return {
            "name": world.mostly(name(world), ""),
            "mechanism": world.mostly(world.one_of(1, 2), 0, 9),
        }

    def upsertion():
        iterations = world.mostly(world.one_of(4096, 8192), 1, 100_000)
        return credential() | {
            "iterations": iterations,
            "salt": b"salt",
            "salted_password": b"x" * 32,
        }

    if world.chance(0.3):
        return {"deletions": world.distinct(credential, lambda made: made["name"])}
    return {"upsertions": world.distinct(upsertion, lambda made: made["name"])}


@maker(3)
def describe_user_scram_credentials(world, _):
    return {"users": world.one_of(None, world.some(lambda: {"name": name(world)}))}
