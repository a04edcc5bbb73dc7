"""The ACLs that the manual lists for share groups are enough, and each of them is needed."""

import pytest

from support.acls import AUTHORIZER, CLUSTER, Acl, Operation, Type, create_acls
from support.errors import Error
from support.share_fetching import ONE_NODE, Ack, Queue, ShareSession, deliveries
from support.share_groups import (
    FAST_HEARTBEATS,
    ShareMember,
    alter_offsets,
    delete_group,
    delete_offsets,
    describe_offsets,
    describe_share_group,
    settled,
)
from support.share_state import ShareState

BROKER_CONFIG = ONE_NODE | FAST_HEARTBEATS | AUTHORIZER | {"allow.everyone.if.no.acl.found": True}
ADMIN, GUEST = "127.0.0.1", "127.0.0.2"


class Guest:
    """A client that has no rights on a group, its topic or the cluster until they are granted."""

    def __init__(self, node):
        self.queue = queue = Queue(node)
        self.group, self.topic = queue.group, queue.topic
        self.names = {Type.GROUP: self.group, Type.TOPIC: self.topic, Type.CLUSTER: CLUSTER}
        for kind in self.names:
            self.grant(Operation.ALL, kind, ADMIN)
        queue.client.wait_for_group_coordinator(self.group)
        queue.produce(2)
        self.client = node.connect(source=GUEST)

    def grant(self, operation, kind, host=GUEST):
        create_acls(self.queue.client, Acl("User:*", operation, kind, self.names[kind], host=host))

    def needs(self, on_group, on_topic, call):
        """call returns an error code."""
        assert call() == Error.GROUP_AUTHORIZATION_FAILED
        self.grant(on_group, Type.GROUP)
        assert call() == Error.TOPIC_AUTHORIZATION_FAILED
        self.grant(on_topic, Type.TOPIC)
        assert call() == Error.NONE

    def add_member(self):
        return ShareMember(self.queue.client, self.group, "other").join(self.topic).wait_for(1)


@pytest.fixture
def guest(broker):
    return Guest(broker)


def test_joining(guest):
    member = ShareMember(guest.client, guest.group, "guest")

    def join():
        return settled(lambda: member.heartbeat(subscribed_topic_names=[guest.topic])).error_code

    guest.needs(Operation.READ, Operation.DESCRIBE, join)
    member.wait_for(1)


def test_fetching_and_acknowledging(guest):
    member = ShareSession(guest.client, guest.group, guest.queue.topic_id)
    guest.grant(Operation.DESCRIBE, Type.GROUP)
    guest.grant(Operation.DESCRIBE, Type.TOPIC)

    def open_without_records():
        reply = member.call_acknowledge({0: []}) if member.epoch else member.call_fetch()
        return reply.error_code or reply.responses[0].partitions[0].error_code

    guest.needs(Operation.READ, Operation.READ, open_without_records)
    assert deliveries(member.poll()) == {0: 1, 1: 1}
    member.settle(0, 1, Ack.ACCEPT)
    assert guest.queue.start_offset() == 2


def test_describing_the_group(guest):
    guest.add_member()

    def describe():
        return describe_share_group(guest.client, guest.group).error_code

    guest.needs(Operation.DESCRIBE, Operation.DESCRIBE, describe)


def test_describing_offsets(guest):
    def describe():
        result = describe_offsets(guest.client, guest.group, {guest.topic: [0]})
        return result.error_code or result.topics[0].partitions[0].error_code

    guest.needs(Operation.DESCRIBE, Operation.DESCRIBE, describe)


def test_altering_offsets(guest):
    guest.grant(Operation.DESCRIBE, Type.GROUP)
    guest.grant(Operation.DESCRIBE, Type.TOPIC)

    def alter():
        assert guest.queue.start_offset() == 0
        reply = alter_offsets(guest.client, guest.group, guest.topic, [(0, 1)])
        return reply.error_code or reply.responses[0].partitions[0].error_code

    guest.needs(Operation.READ, Operation.READ, alter)
    assert guest.queue.start_offset() == 1


def test_deleting_offsets_and_the_group(guest):
    guest.add_member().leave()
    guest.grant(Operation.READ, Type.GROUP)
    guest.grant(Operation.DESCRIBE, Type.TOPIC)
    assert delete_group(guest.client, guest.group).error_code == Error.GROUP_AUTHORIZATION_FAILED

    def delete():
        reply = delete_offsets(guest.client, guest.group, guest.topic)
        return reply.error_code or reply.responses[0].error_code

    guest.needs(Operation.DELETE, Operation.READ, delete)
    assert delete_group(guest.client, guest.group).error_code == Error.NONE


def test_calling_the_share_coordinator(guest):
    state = ShareState(guest.queue.client, guest.group, guest.queue.topic_id)
    state.client = guest.client
    guest.grant(Operation.ALL, Type.GROUP)
    guest.grant(Operation.ALL, Type.TOPIC)
    calls = (state.initialize, state.read, state.summary, state.write, state.delete)
    assert {call().error_code for call in calls} == {Error.CLUSTER_AUTHORIZATION_FAILED}
    guest.grant(Operation.CLUSTER_ACTION, Type.CLUSTER)
    assert {call().error_code for call in calls} == {Error.NONE}
