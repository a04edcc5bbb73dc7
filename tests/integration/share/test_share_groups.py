"""The group coordinator's part of share groups: membership, assignment and the admin APIs."""

from collections import Counter

import pytest

from support import configs
from support.configs import Resource
from support.errors import Error
from support.groups import ClassicMember, ConsumerMember
from support.share_groups import (
    FAST_HEARTBEATS,
    ShareMember,
    alter_offsets,
    delete_group,
    delete_offsets,
    describe_share_group,
    offsets_and_lags,
)
from support.share_state import ACKNOWLEDGED, AVAILABLE, STATE_TOPIC, ShareState
from support.util import unique, wait_until

BROKER_CONFIG = FAST_HEARTBEATS | {
    "group.share.max.size": 5,
    "offsets.topic.num.partitions": 2,
    "share.coordinator.state.topic.num.partitions": 2,
}


@pytest.fixture
def member(client, group):
    return lambda member_id: ShareMember(client, group, member_id)


def partition_errors(reply):
    assert reply.error_code == Error.NONE, reply
    return [p.error_code for topic in reply.responses for p in topic.partitions]


def test_a_partition_is_initialized_before_it_is_assigned(member, client, group, topic):
    topic_id = client.create_topic(topic, 2)
    one = member("one").join(topic, rack_id="east")
    assert one.assigned == set()

    one.wait_for(2)

    assert ShareState(client, group, topic_id, 1).read().error_code == Error.NONE
    described = describe_share_group(client, group)
    assert (described.group_state, described.assignor_name) == ("Stable", "simple")
    (only,) = described.members
    assert (only.member_id, only.rack_id, only.member_epoch) == ("one", "east", one.epoch)
    assert only.subscribed_topic_names == [topic]
    assert [t.topic_name for t in only.assignment.topic_partitions] == [topic]
    listed = client.call("list_groups", 5, types_filter=["share"]).groups
    assert (group, "share", "Stable") in [
        (g.group_id, g.protocol_type, g.group_state) for g in listed
    ]


@pytest.mark.parametrize(("members", "partitions", "sharing"), [(2, 4, 1), (3, 2, 2), (4, 1, 4)])
def test_members_share_partitions_evenly(member, client, topic, members, partitions, sharing):
    topic_id = client.create_topic(topic, partitions)
    everyone = [member(f"m{number}").join(topic) for number in range(members)]

    def is_even():
        assert all(one.heartbeat().error_code == Error.NONE for one in everyone)
        holders = Counter(partition for one in everyone for partition in one.assigned)
        expected = {(topic_id, index): sharing for index in range(partitions)}
        return holders == expected and all(one.assigned for one in everyone)

    wait_until(is_even)


def test_the_assignment_follows_topics_and_subscriptions(member, client, group, topic):
    one = member("one").join(topic)
    client.create_topic(topic)
    one.wait_for(1)
    wider = [{"name": topic, "count": 3, "assignments": None}]
    reply = client.call("create_partitions", 3, topics=wider, timeout_ms=30000)
    assert reply.results[0].error_code == Error.NONE
    one.wait_for(3)
    starts = [start for _, (start, _) in sorted(offsets_and_lags(client, group).items())]
    assert starts == [-1, 0, 0], "added partitions skip no records"

    other = unique()
    other_id = client.create_topic(other)
    one.heartbeat(subscribed_topic_names=[other])
    assert one.wait_for(1).assigned == {(other_id, 0)}
    client.delete_topic(other)
    one.wait_for(0)


def test_bad_heartbeats_are_refused(member, client, group, topic):
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    assert member("one").heartbeat(member_epoch=3).error_code == Error.GROUP_ID_NOT_FOUND
    one = member("one").join(topic).wait_for(1)
    for fields, error in [
        ({"member_id": ""}, Error.INVALID_REQUEST),
        ({"member_id": "x" * 37}, Error.INVALID_REQUEST),
        ({"rack_id": ""}, Error.INVALID_REQUEST),
        ({"member_epoch": -2}, Error.INVALID_REQUEST),
        ({"member_epoch": 0, "subscribed_topic_names": []}, Error.INVALID_REQUEST),
        ({"member_id": "stranger"}, Error.UNKNOWN_MEMBER_ID),
        ({"member_epoch": one.epoch + 1}, Error.FENCED_MEMBER_EPOCH),
    ]:
        assert one.heartbeat(**fields).error_code == error, fields

    for number in range(4):
        member(f"m{number}").join(topic)
    refused = member("sixth").heartbeat(subscribed_topic_names=[topic])
    assert refused.error_code == Error.GROUP_MAX_SIZE_REACHED


def test_a_silent_member_is_removed(member, client, group, topic):
    short = {"share.session.timeout.ms": 300}
    configs.alter(client, Resource.GROUP, group, short)
    member("one").join(topic)
    wait_until(lambda: describe_share_group(client, group).group_state == "Empty")


@pytest.mark.parametrize(
    "config",
    [
        {"share.auto.offset.reset": "oldest"},
        {"share.auto.offset.reset": "by_duration:5m"},
        {"share.auto.offset.reset": "by_duration:PT-1H"},
        {"share.isolation.level": "committed"},
        {"share.delivery.count.limit": 11},
        {"share.record.lock.duration.ms": 61000},
        {"share.renew.acknowledge.enable": "yes"},
        {"errors.deadletterqueue.topic.name": "__consumer_offsets"},
    ],
    ids=str,
)
def test_a_bad_group_config_is_refused(client, group, config):
    refusal = configs.try_alter(client, Resource.GROUP, group, config)
    assert refusal.error_code == Error.INVALID_CONFIG


def test_a_group_id_has_one_type(member, any_broker, client, group, topic):
    client.create_topic(topic)
    member("one").join(topic).leave()
    assert client.commit_offset(group, topic, 1) == Error.GROUP_ID_NOT_FOUND
    assert ClassicMember(any_broker, group).try_join().error_code == (
        Error.INCONSISTENT_GROUP_PROTOCOL
    )
    joining = {"rebalance_timeout_ms": 1000, "topic_partitions": []}
    consumer = ConsumerMember(client, group, "c").heartbeat(
        subscribed_topic_names=[topic], **joining
    )
    assert consumer.error_code == Error.GROUP_ID_NOT_FOUND

    other = unique("g")
    client.wait_for_group_coordinator(other)
    assert client.commit_offset(other, topic, 1) == Error.NONE
    refused = ShareMember(client, other, "one").heartbeat(subscribed_topic_names=[topic])
    assert refused.error_code == Error.GROUP_ID_NOT_FOUND
    assert alter_offsets(client, other, topic, [(0, 0)]).error_code == Error.GROUP_ID_NOT_FOUND
    assert client.committed_offset(other, topic).committed_offset == 1


def test_offsets_are_set_described_and_deleted(member, any_broker, client, group, topic):
    topic_id = client.create_topic(topic, 2)
    client.produce(topic, [b"job"] * 10)
    altered = alter_offsets(client, group, topic, [(0, 3), (7, 0)])
    assert partition_errors(altered) == [Error.NONE, Error.UNKNOWN_TOPIC_OR_PARTITION]
    assert offsets_and_lags(client, group) == {(topic, 0): (3, 7)}

    one = member("one").join(topic).wait_for(2)
    state = ShareState(client, group, topic_id)
    state.write((5, 6, ACKNOWLEDGED, 1), start_offset=3, delivery_complete_count=2)
    assert offsets_and_lags(client, group) == {(topic, 0): (3, 5), (topic, 1): (0, 0)}
    assert alter_offsets(client, group, topic, [(0, 0)]).error_code == Error.NON_EMPTY_GROUP
    assert delete_offsets(client, group, topic).error_code == Error.NON_EMPTY_GROUP
    assert delete_group(client, group).error_code == Error.NON_EMPTY_GROUP

    one.leave()
    old_epoch = state.read().state_epoch
    assert partition_errors(alter_offsets(client, group, topic, [(0, 1)])) == [Error.NONE]
    end_marker = [(1, 1, AVAILABLE, 0)] if any_broker.kind == "klamm" else []
    assert (state.read().start_offset, state.batches()) == (1, end_marker)
    assert state.write(state_epoch=old_epoch).error_code == Error.FENCED_STATE_EPOCH

    assert delete_offsets(client, group, topic).responses[0].error_code == Error.NONE
    assert offsets_and_lags(client, group) == {}
    assert state.read().error_code == Error.INVALID_REQUEST
    again = delete_offsets(client, group, topic)
    assert again.responses[0].error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_deleting_a_group_deletes_its_state(member, client, group, topic):
    state = ShareState(client, group, client.create_topic(topic))
    member("one").join(topic).wait_for(1).leave()

    assert delete_group(client, group).error_code == Error.NONE

    assert state.read().error_code == Error.INVALID_REQUEST
    assert describe_share_group(client, group).error_code == Error.GROUP_ID_NOT_FOUND
    assert delete_offsets(client, group, topic).error_code == Error.GROUP_ID_NOT_FOUND
    member("two").join(topic).wait_for(1)


def test_bad_start_offsets_are_refused(broker, group, topic):
    client = broker.connect()
    client.create_topic(topic, 2)
    errors = partition_errors(alter_offsets(client, group, topic, [(0, 2), (0, 3), (1, -1)]))
    assert errors == [Error.NONE, Error.INVALID_REQUEST, Error.INVALID_REQUEST]
    assert list(offsets_and_lags(client, group)) == [(topic, 0)]


def test_a_new_member_is_told_to_come_back_soon(new_broker, group, topic):
    client = new_broker().connect()
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    one = ShareMember(client, group, "one")
    assert one.heartbeat(subscribed_topic_names=[topic]).heartbeat_interval_ms == 100
    assert one.wait_for(1).heartbeat().heartbeat_interval_ms == 5000


def test_a_group_survives_a_crash_and_replaces_lost_state(new_broker, group, topic):
    node = new_broker(BROKER_CONFIG)
    client = node.connect()
    topic_id = client.create_topic(topic, 2)
    one = ShareMember(client, group, "one").join(topic).wait_for(2)
    kept, lost = (ShareState(client, group, topic_id, index) for index in (0, 1))
    kept.write(start_offset=4)
    lost.delete()

    node.restart(kill=True)

    one.client = kept.client = lost.client = node.connect()
    wait_until(lambda: one.heartbeat() and lost.read().error_code == Error.NONE)
    one.wait_for(2)
    assert kept.read().start_offset == 4


def test_only_an_empty_group_without_offsets_expires(new_broker, group, topic):
    node = new_broker(BROKER_CONFIG | {"offsets.retention.check.interval.ms": 20})
    client = node.connect()
    client.create_topic(topic)
    ShareMember(client, group, "one").join(topic).wait_for(1).leave()
    idle = unique("g")
    ShareMember(client, idle, "one").join("missing").leave()

    wait_until(lambda: describe_share_group(client, idle).error_code == Error.GROUP_ID_NOT_FOUND)
    assert describe_share_group(client, group).group_state == "Empty"

    client.delete_topic(topic)
    wait_until(lambda: describe_share_group(client, group).error_code == Error.GROUP_ID_NOT_FOUND)


def test_a_member_learns_that_the_share_coordinator_is_full(new_broker, group, topic):
    client = new_broker(BROKER_CONFIG | {"klamm.share.state.max.memory.bytes": 1}).connect()
    client.create_topic(topic)
    ShareMember(client, unique("g"), "first").join(topic).wait_for(1)
    one = ShareMember(client, group, "one").join(topic)

    refusal = wait_until(lambda: (reply := one.heartbeat()).error_code and reply)

    assert refusal.error_code == Error.GROUP_MAX_SIZE_REACHED
    assert "klamm.share.state.max.memory.bytes" in refusal.error_message


def test_share_groups_follow_the_feature(new_broker, group, topic):
    client = new_broker(BROKER_CONFIG).connect()
    client.create_topic(topic)
    one = ShareMember(client, group, "one").join(topic)

    def set_level(level, upgrade_type):
        update = {"feature": "share.version", "max_version_level": level}
        updates = [update | {"upgrade_type": upgrade_type}]
        reply = client.call("update_features", 1, feature_updates=updates)
        assert reply.error_code == Error.NONE, reply

    set_level(0, upgrade_type=2)
    refusal = wait_until(lambda: (reply := one.heartbeat()).error_code and reply)
    assert refusal.error_code == Error.UNSUPPORTED_VERSION
    assert "share.version" in refusal.error_message
    set_level(1, upgrade_type=1)
    wait_until(lambda: one.heartbeat().error_code == Error.NONE)


def test_the_three_roles_work_on_different_brokers(new_cluster, group, topic):
    cluster = new_cluster(3, BROKER_CONFIG | {"share.coordinator.state.topic.num.partitions": 6})
    cluster.create_topic(topic, 12, replicas=1)
    for index in range(12):
        cluster.leader(topic, index).connect().produce(topic, [b"job"] * (index + 1), index)
    client = cluster[cluster.connect().find_coordinator(group)].connect()

    ShareMember(client, group, "one").join(topic).wait_for(12).leave()
    altered = alter_offsets(client, group, topic, [(index, 1) for index in range(12)])

    assert partition_errors(altered) == [Error.NONE] * 12
    assert len({cluster.partition(STATE_TOPIC, index).leader_id for index in range(6)}) == 3
    assert offsets_and_lags(client, group) == {(topic, index): (1, index) for index in range(12)}

    def lags():
        nodes = cluster.brokers
        return sum(node.metrics().total("klamm_share_group_lag", group=group) for node in nodes)

    wait_until(lambda: lags() == sum(range(12)))
    assert delete_group(client, group).error_code == Error.NONE
    assert set(offsets_and_lags(client, group, {topic: range(12)}).values()) == {(-1, -1)}
