"""Creates and lists ACLs through a raw connection."""

import enum
from typing import NamedTuple

from support.errors import Error
from support.util import wait_until

AUTHORIZER = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}

Type = enum.IntEnum("Type", "ANY TOPIC GROUP CLUSTER TRANSACTIONAL_ID DELEGATION_TOKEN USER")
Pattern = enum.IntEnum("Pattern", "ANY MATCH LITERAL PREFIXED")
Permission = enum.IntEnum("Permission", "ANY DENY ALLOW")
Operation = enum.IntEnum(
    "Operation",
    "ANY ALL READ WRITE CREATE DELETE ALTER DESCRIBE CLUSTER_ACTION DESCRIBE_CONFIGS "
    "ALTER_CONFIGS IDEMPOTENT_WRITE CREATE_TOKENS DESCRIBE_TOKENS",
)
CLUSTER = "kafka-cluster"


class Acl(NamedTuple):
    """An ACL binding, or a filter for ACL bindings."""

    principal: str | None
    operation: int
    type: int
    name: str | None
    pattern: int = Pattern.LITERAL
    permission: int = Permission.ALLOW
    host: str | None = "*"

    def as_creation(self):
        return {
            "resource_type": self.type,
            "resource_name": self.name,
            "resource_pattern_type": self.pattern,
            "principal": self.principal,
            "host": self.host,
            "operation": self.operation,
            "permission_type": self.permission,
        }

    def as_filter(self):
        return {
            "resource_type_filter": self.type,
            "resource_name_filter": self.name,
            "pattern_type_filter": self.pattern,
            "principal_filter": self.principal,
            "host_filter": self.host,
            "operation": self.operation,
            "permission_type": self.permission,
        }


ANY_ACL = Acl(None, Operation.ANY, Type.ANY, None, Pattern.ANY, Permission.ANY, None)


def list_acls(client, wanted=ANY_ACL, version=3):
    reply = client.call("describe_acls", version, wanted.as_filter())
    assert reply.error_code == Error.NONE, reply
    return sorted(
        Acl(
            acl.principal,
            acl.operation,
            on.resource_type,
            on.resource_name,
            on.pattern_type,
            acl.permission_type,
            acl.host,
        )
        for on in reply.resources
        for acl in on.acls
    )


def try_create_acls(client, *acls, version=3):
    """Returns one error code per ACL."""
    reply = client.call("create_acls", version, creations=[acl.as_creation() for acl in acls])
    return [result.error_code for result in reply.results]


def create_acls(client, *acls):
    """Creates the ACLs, and waits until the client's broker lists them."""
    assert try_create_acls(client, *acls) == [Error.NONE] * len(acls)
    wait_until(lambda: set(acls) <= set(list_acls(client)), "the ACLs to apply")
