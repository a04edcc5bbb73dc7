"""Describe on the cluster shows plans, and only Alter starts or cancels them."""

from support import balancer
from support.acls import AUTHORIZER, CLUSTER, Acl, Operation, Type, create_acls
from support.balancer import Kind, Mark
from support.errors import Error

BROKER_CONFIG = AUTHORIZER | {"allow.everyone.if.no.acl.found": True}
ADMIN, GUEST = "127.0.0.1", "127.0.0.2"


class Guest:
    def __init__(self, node):
        self.node = node

    def connect(self):
        return self.node.connect(source=GUEST)


def grant(node, operation, host):
    with node.connect() as client:
        create_acls(client, Acl("User:*", operation, Type.CLUSTER, CLUSTER, host=host))


def test_a_client_that_may_describe_sees_a_plan_but_cannot_start_or_cancel_it(broker):
    guest = Guest(broker)
    grant(broker, Operation.ALL, ADMIN)
    grant(broker, Operation.DESCRIBE, GUEST)
    shown = balancer.plan(guest, Kind.DECOMMISSION, broker_id=broker.node_id)
    refused = balancer.call(guest, "start_moves", plan_id=shown.plan_id)
    assert refused.error_code == Error.CLUSTER_AUTHORIZATION_FAILED
    assert balancer.status(guest).marked_brokers == []

    balancer.start(broker, shown)
    assert balancer.cancel(guest, broker.node_id) == Error.CLUSTER_AUTHORIZATION_FAILED
    assert [marked.mark for marked in balancer.status(guest).marked_brokers] == [
        Mark.DECOMMISSIONING
    ]
    grant(broker, Operation.ALTER, GUEST)
    assert balancer.cancel(guest, broker.node_id) == Error.NONE
