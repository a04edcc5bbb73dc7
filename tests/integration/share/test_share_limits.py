"""What bounds and protects a partition leader's share state: limits, ACLs and quotas."""

from support.acls import AUTHORIZER, Acl, Operation, Permission, Type, create_acls
from support.configs import Resource, alter, set_quotas
from support.errors import Error
from support.share_fetching import (
    FINAL_EPOCH,
    ONE_NODE,
    Ack,
    Queue,
    ShareSession,
    deliveries,
)
from support.util import wait_until

BROKER_CONFIG = ONE_NODE | AUTHORIZER | {"allow.everyone.if.no.acl.found": True}
MEMORY = "klamm.share.leader.max.memory.bytes"


def wait_for_metric(node, name, value):
    wait_until(lambda: node.metrics().total(name) == value, f"{name} to be {value}")


def deny_reading(client, kind, name):
    anyone = "User:*"
    create_acls(client, Acl(anyone, Operation.READ, kind, name, permission=Permission.DENY))


def test_a_member_needs_to_read_both_the_group_and_the_topic(any_broker):
    queue = Queue(any_broker)
    member = queue.member()
    queue.produce(1)
    member.poll()
    queue.produce(1)
    deny_reading(queue.client, Type.TOPIC, queue.topic)
    refused = member.fetch()
    assert (refused.error_code, refused.records) == (Error.TOPIC_AUTHORIZATION_FAILED, b"")
    assert member.acknowledge(0, 0, Ack.ACCEPT) == Error.TOPIC_AUTHORIZATION_FAILED
    deny_reading(queue.client, Type.GROUP, queue.group)
    assert member.call_fetch().error_code == Error.GROUP_AUTHORIZATION_FAILED
    assert member.call_acknowledge({}).error_code == Error.GROUP_AUTHORIZATION_FAILED


def test_a_throttled_member_still_gets_the_records_that_it_acquired(broker):
    queue = Queue(broker)
    set_quotas(queue.client, {"client-id": "slow"}, {"consumer_byte_rate": 1000})
    queue.produce([bytes(50_000)])
    queue.produce([bytes(50_000)])
    member = ShareSession(broker.connect(client_id="slow"), queue.group, queue.topic_id)
    reply = member.call_fetch(max_wait_ms=60000)
    assert reply.throttle_time_ms > 0
    assert deliveries(member.result_of(reply)) == {0: 1}


def test_the_number_of_sessions_is_limited(new_broker):
    node = new_broker(ONE_NODE | {"group.share.max.share.sessions": 2})
    queue = Queue(node)
    ann, bob, eve = queue.member(), queue.member(), queue.member()
    ann.fetch()
    bob.fetch()
    refused = eve.call_fetch()
    assert refused.error_code == Error.SHARE_SESSION_LIMIT_REACHED
    assert "group.share.max.share.sessions" in refused.error_message
    assert node.metrics().value("klamm_share_session_refusals_total") == 1
    assert ann.call_fetch(share_session_epoch=0).error_code == Error.NONE
    assert bob.call_fetch(share_session_epoch=FINAL_EPOCH).error_code == Error.NONE
    assert eve.call_fetch().error_code == Error.NONE


def test_memory_is_limited_and_given_back(new_broker):
    node = new_broker(ONE_NODE | {MEMORY: 100_000})
    queue = Queue(node)
    member = queue.member()
    queue.produce(5000)
    assert len(deliveries(member.poll())) == 5000

    refused = queue.member(range(1000)).call_fetch()
    assert refused.error_code == Error.SHARE_SESSION_LIMIT_REACHED
    assert MEMORY in refused.error_message
    assert node.metrics().value("klamm_share_sessions") == 1

    # Each change of type starts a range of its own.
    member.settle(0, 3999, *[Ack.RENEW, Ack.ACCEPT] * 2000)
    assert member.acknowledge(4500, 4500, Ack.ACCEPT) == Error.THROTTLING_QUOTA_EXCEEDED
    member.settle(4000, 4999, Ack.ACCEPT)
    alter(queue.client, Resource.BROKER, "", {MEMORY: 10_000_000})
    metrics = node.metrics()
    assert metrics.value("klamm_share_leader_memory_bytes") > 100_000
    assert metrics.value("klamm_share_records_acquired_total") == 5000
    assert metrics.value("klamm_share_records_acknowledged_total", type="accept") == 3000
    assert queue.member(range(1000)).call_fetch().error_code == Error.NONE

    node.close_clients()
    wait_for_metric(node, "klamm_share_leader_memory_bytes", 0)
    assert node.metrics().value("klamm_share_partitions") == 0
