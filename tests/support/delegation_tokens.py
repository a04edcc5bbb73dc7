"""Manages delegation tokens and logs in with them, through raw connections."""

import base64

from support import scram
from support.errors import Error
from support.logins import AUTHORIZER, jaas
from support.util import wait_until

SECRET = "the-cluster's-secret-key"
PASSWORD = "password"
LISTENERS = {"OPEN": "PLAINTEXT", "SECURE": "SASL_PLAINTEXT"}

# The users log in with PLAIN. Only clients of the OPEN listener are super users.
CONFIG = AUTHORIZER | {
    "delegation.token.secret.key": SECRET,
    "super.users": "User:ANONYMOUS",
    "listener.name.secure.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    "listener.name.secure.plain.sasl.jaas.config": jaas(
        "PLAIN", **{f"user_{name}": PASSWORD for name in ("ann", "bob", "eve", "scheduler")}
    ),
    "listener.name.secure.scram-sha-256.sasl.jaas.config": jaas("SCRAM"),
    "listener.name.secure.scram-sha-512.sasl.jaas.config": jaas("SCRAM"),
}


def principal(name, kind="User"):
    return {"principal_type": kind, "principal_name": name}


def password_of(token):
    return base64.b64encode(token.hmac).decode()


def connect_as(node, user):
    client = node.connect("SECURE")
    client.call("sasl_handshake", 1, mechanism="PLAIN")
    reply = client.call("sasl_authenticate", 2, auth_bytes=f"\0{user}\0{PASSWORD}".encode())
    assert reply.error_code == Error.NONE
    return client


def log_in(client, token_id, password, *, digest="sha256", extensions=",tokenauth=true"):
    return scram.log_in(client, token_id, password, digest=digest, extensions=extensions)


def can_log_in(node, token):
    with node.connect("SECURE") as client:
        return log_in(client, token.token_id, password_of(token)).error_code == Error.NONE


def connect_with(node, token):
    """Waits until the node accepts the token, and returns a connection that has logged in."""
    wait_until(lambda: can_log_in(node, token), "the node to accept the token")
    client = node.connect("SECURE")
    assert log_in(client, token.token_id, password_of(token)).error_code == Error.NONE
    return client


def try_create(client, *, owner=None, renewers=(), lifetime_ms=-1, version=3):
    """owner and renewers are the results of principal()."""
    fields = {f"owner_{key}": value for key, value in (owner or {}).items()}
    return client.call(
        "create_delegation_token", version, fields, renewers=renewers, max_lifetime_ms=lifetime_ms
    )


def create(client, **options):
    """Creates a token, and waits until the client's broker lists it."""
    token = try_create(client, **options)
    assert token.error_code == Error.NONE, Error(token.error_code)
    wait_until(lambda: token.token_id in describe(client), "the token to be listed")
    return token


def renew(client, token, period_ms=-1, version=2):
    return client.call(
        "renew_delegation_token", version, hmac=token.hmac, renew_period_ms=period_ms
    )


def expire(client, token, period_ms=-1, version=2):
    return client.call(
        "expire_delegation_token", version, hmac=token.hmac, expiry_time_period_ms=period_ms
    )


def describe(client, owners=None, version=3):
    """Returns the tokens that the client may see, by id."""
    reply = client.call("describe_delegation_token", version, owners=owners)
    assert reply.error_code == Error.NONE, Error(reply.error_code)
    return {token.token_id: token for token in reply.tokens}
