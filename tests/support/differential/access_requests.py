"""Requests about ACLs, client quotas, SCRAM users and delegation tokens."""

from support.differential.model import request_generator

ANY = 1
CLUSTER = 4
QUOTA_KEYS = ("producer_byte_rate", "consumer_byte_rate", "request_percentage")


def name(model):
    return model.prefix + model.one_of("a", "ab", "b")


def acl(model):
    resource_type = model.usually(model.one_of(2, 2, 3, 5), CLUSTER, 6, 7)
    return {
        "resource_type": resource_type,
        "resource_name": "kafka-cluster" if resource_type == CLUSTER else name(model),
        "resource_pattern_type": model.one_of(3, 3, 4),
        "principal": "User:" + model.one_of("x", "y", "*"),
        "host": model.one_of("*", "127.0.0.9"),
        "operation": model.one_of(2, 3, 3, 4, 8),
        "permission_type": model.one_of(2, 3, 3),
    }


def acl_filter(model):
    like = acl(model)
    return {
        "resource_type_filter": model.one_of(ANY, like["resource_type"]),
        "resource_name_filter": model.one_of(None, like["resource_name"]),
        "pattern_type_filter": model.one_of(ANY, 2, 3, 4),
        "principal_filter": model.one_of(None, None, like["principal"]),
        "host_filter": model.one_of(None, None, like["host"]),
        "operation": model.one_of(ANY, ANY, like["operation"]),
        "permission_type": model.one_of(ANY, ANY, like["permission_type"]),
    }


@request_generator(6)
def create_acls(model, _):
    odd = model.one_of(
        {"resource_name": "*"},
        {"resource_name": ""},
        {"resource_type": CLUSTER, "resource_name": "other"},
        {"principal": "nobody"},
    )
    return {"creations": model.some(lambda: acl(model) | model.usually({}, odd))}


@request_generator(5)
def describe_acls(model, _):
    return acl_filter(model)


@request_generator(2)
def delete_acls(model, _):
    return {"filters": model.some(lambda: acl_filter(model))}


@request_generator(6)
def alter_client_quotas(model, _):
    def entry():
        user, client = (
            {"entity_type": t, "entity_name": name(model)} for t in ("user", "client-id")
        )
        default_client = client | {"entity_name": None}
        usual = model.one_of([user], [client], [user, client], [default_client, user])
        odd = (
            [user | {"entity_type": "pet"}],
            [user, client | {"entity_type": "ip"}],
        )
        return {"entity": model.usually(usual, *odd), "ops": model.some(change)}

    def change():
        return {
            "key": model.usually(model.one_of(*QUOTA_KEYS), "connection_creation_rate", "speed"),
            "value": model.usually(model.one_of(1e6, 2048.0), 0.0, -1.0, 1.5, 1e30),
            "remove": model.chance(0.25),
        }

    entries = model.distinct(entry, lambda made: repr(sorted(map(repr, made["entity"]))))
    return {"entries": entries, "validate_only": model.chance(0.2)}


@request_generator(5)
def describe_client_quotas(model, _):
    def component():
        match_type = model.usually(model.one_of(0, 1, 2), 9)
        right, wrong = (name(model), None) if match_type == 0 else (None, name(model))
        return {
            "entity_type": model.usually(model.one_of("user", "client-id"), "ip", "pet", ""),
            "match_type": match_type,
            "match": model.usually(right, right, wrong),
        }

    components = model.some(component)
    return {
        "components": components[:1] if model.chance(0.5) else components,
        "strict": model.chance(0.5),
    }


@request_generator(4)
def alter_user_scram_credentials(model, _):
    def credential():
        return {
            "name": model.usually(name(model), ""),
            "mechanism": model.usually(model.one_of(1, 2), 0, 9),
        }

    def upsertion():
        iterations = model.usually(model.one_of(4096, 8192), 1, 100_000)
        return credential() | {
            "iterations": iterations,
            "salt": b"salt",
            "salted_password": b"x" * 32,
        }

    if model.chance(0.3):
        return {"deletions": model.distinct(credential, lambda made: made["name"])}
    return {"upsertions": model.distinct(upsertion, lambda made: made["name"])}


@request_generator(3)
def describe_user_scram_credentials(model, _):
    return {"users": model.one_of(None, model.some(lambda: {"name": name(model)}))}


# The runs use a PLAINTEXT listener, so these four compare the refusals. The tests in
# tests/integration/security/test_delegation_tokens.py cover the rest on both brokers.


def principal(model):
    return {"principal_type": model.usually("User", "Group"), "principal_name": name(model)}


@request_generator(1)
def create_delegation_token(model, version):
    owner = principal(model) if version >= 3 and model.chance(0.5) else {}
    return {f"owner_{key}": value for key, value in owner.items()} | {
        "renewers": model.some(lambda: principal(model)),
        "max_lifetime_ms": model.one_of(-1, 1000),
    }


@request_generator(1)
def renew_delegation_token(model, _):
    return {"hmac": bytes(model.one_of(0, 64)), "renew_period_ms": model.one_of(-1, 1000)}


@request_generator(1)
def expire_delegation_token(model, _):
    return {"hmac": bytes(model.one_of(0, 64)), "expiry_time_period_ms": model.one_of(-1, 1000)}


@request_generator(1)
def describe_delegation_token(model, _):
    return {"owners": model.one_of(None, model.some(lambda: principal(model)))}
