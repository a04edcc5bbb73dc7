"""The consumer protocol of KIP-848, request by request and with librdkafka."""

import pytest

from support.errors import Error
from support.groups import (
    QUICK_CONSUMER_GROUPS,
    ClassicMember,
    ConsumerMember,
    RunningConsumer,
    describe_group,
    form_group,
    produce_round,
    wait_for_shares,
    wait_for_state,
    wait_for_values,
)
from support.groups import describe_consumer_group as describe
from support.util import unique, wait_until

BROKER_CONFIG = QUICK_CONSUMER_GROUPS
GROUP_RESOURCE, GROUP_SOURCE = 32, 8
NEW = {"group.protocol": "consumer"}


@pytest.fixture
def topic_id(client, group, topic):
    client.wait_for_group_coordinator(group)
    return client.create_topic(topic, 4)


@pytest.fixture
def member(client, group, topic_id):
    return lambda *arguments, **fields: ConsumerMember(client, group, *arguments, **fields)


@pytest.mark.parametrize("version", [0, 1])
def test_a_member_lives_its_life(member, client, group, topic, topic_id, version):
    assert describe(client, group, version).error_code == Error.GROUP_ID_NOT_FOUND
    assert describe(client, "", version).error_code == Error.INVALID_GROUP_ID
    one = member("one" if version else "", version, rack_id="east")
    joined = one.join(topic)
    assert joined.member_id
    assert joined.heartbeat_interval_ms == BROKER_CONFIG["group.consumer.heartbeat.interval.ms"]
    one.wait_for(4)
    assert (one.epoch, one.heartbeat().assignment) == (2, None)

    described = describe(client, group, version)
    assert (described.group_state, described.assignor_name) == ("Stable", "uniform")
    assert (described.group_epoch, described.assignment_epoch) == (2, 2)
    everything = [{"topic_id": topic_id, "topic_name": topic, "partitions": [0, 1, 2, 3]}]
    assert described.members == [
        {
            "member_id": joined.member_id,
            "instance_id": None,
            "rack_id": "east",
            "member_epoch": 2,
            "client_id": "test",
            "client_host": "/127.0.0.1",
            "subscribed_topic_names": [topic],
            "subscribed_topic_regex": "",
            "assignment": {"topic_partitions": everything},
            "target_assignment": {"topic_partitions": everything},
            "member_type": 1 if version else -1,
        }
    ]
    assert describe_group(client, group, 6).error_code == Error.GROUP_ID_NOT_FOUND
    listed = client.call("list_groups", 5, types_filter=["consumer"]).groups
    assert [(g.protocol_type, g.group_state) for g in listed if g.group_id == group] == [
        ("consumer", "Stable")
    ]

    def delete():
        return client.call("delete_groups", 2, groups_names=[group]).results[0].error_code

    assert delete() == Error.NON_EMPTY_GROUP
    assert one.heartbeat(member_epoch=-1).member_epoch == -1
    assert describe(client, group).group_state == "Empty"
    assert delete() == Error.NONE


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"group_id": ""}, Error.INVALID_REQUEST),
        ({"member_id": " "}, Error.INVALID_REQUEST),
        ({"instance_id": ""}, Error.INVALID_REQUEST),
        ({"rack_id": ""}, Error.INVALID_REQUEST),
        ({"member_epoch": -2}, Error.INVALID_REQUEST),
        ({"member_epoch": -3}, Error.INVALID_REQUEST),
        ({"rebalance_timeout_ms": -1}, Error.INVALID_REQUEST),
        ({"topic_partitions": None}, Error.INVALID_REQUEST),
        ({"subscribed_topic_names": None}, Error.INVALID_REQUEST),
        ({"server_assignor": "sticky"}, Error.UNSUPPORTED_ASSIGNOR),
        ({"subscribed_topic_regex": "["}, Error.INVALID_REGULAR_EXPRESSION),
        ({"subscribed_topic_regex": "(a)\\1"}, Error.INVALID_REGULAR_EXPRESSION),
        ({"subscribed_topic_regex": "(?=a)a"}, Error.INVALID_REGULAR_EXPRESSION),
        ({"member_epoch": 1}, Error.GROUP_ID_NOT_FOUND),
        ({"member_epoch": -1}, Error.GROUP_ID_NOT_FOUND),
    ],
)
def test_a_bad_heartbeat_is_refused(member, client, group, topic, fields, error):
    reply = member("one").join(topic, **fields)
    assert reply.error_code == error
    assert reply.error_message
    assert describe(client, group).error_code == Error.GROUP_ID_NOT_FOUND


def test_partitions_move_once_released_and_commits_follow_them(
    member, client, group, topic, topic_id
):
    one, two = member("one"), member("two")
    one.join(topic)
    one.wait_for(4)
    two.join(topic)
    wait_until(lambda: one.heartbeat() and len(one.assigned[topic_id]) == 2)
    assert (one.epoch, two.acknowledge_assignment().member_epoch, two.assigned) == (2, 3, {})
    described = describe(client, group)
    assert described.group_state == "Reconciling"
    [holder] = [m for m in described.members if m.member_id == "one"]
    assert sorted(holder.assignment.topic_partitions[0].partitions) == [0, 1, 2, 3]
    one.acknowledge_assignment()
    two.acknowledge_assignment()
    assert sorted(one.assigned[topic_id] + two.assigned[topic_id]) == [0, 1, 2, 3]

    def commit(epoch, partition, version=9):
        topics = [{"name": topic, "partitions": [{"partition_index": partition}]}]
        fields = one.identity | {"generation_id_or_member_epoch": epoch, "topics": topics}
        return client.call("offset_commit", version, fields).topics[0].partitions[0].error_code

    def fetch(epoch):
        groups = [one.identity | {"member_epoch": epoch}]
        return client.call("offset_fetch", 9, groups=groups).groups[0].error_code

    kept, lost = one.assigned[topic_id][0], two.assigned[topic_id][0]
    stale = Error.STALE_MEMBER_EPOCH
    assert [commit(epoch, kept) for epoch in (1, 2, 3, 4)] == [stale, 0, 0, stale]
    assert commit(2, lost) == stale
    assert commit(3, kept, version=8) == Error.UNSUPPORTED_VERSION
    assert [fetch(2), fetch(3)] == [stale, Error.NONE]
    assert one.heartbeat(member_epoch=9).error_code == Error.FENCED_MEMBER_EPOCH
    assert one.heartbeat(member_id="nobody").error_code == Error.UNKNOWN_MEMBER_ID


def test_a_static_member_is_replaced_only_once_it_has_left(member, topic):
    old, new = member("old", instance_id="one"), member("new", instance_id="one")
    old.join(topic)
    old.wait_for(4)
    epoch = old.epoch
    assert new.join(topic).error_code == Error.UNRELEASED_INSTANCE_ID
    assert old.heartbeat(member_epoch=-2).member_epoch == -2
    new.join(topic)
    assert (new.epoch, new.assigned) == (epoch, old.assigned)
    assert old.heartbeat(member_epoch=epoch).error_code == Error.FENCED_INSTANCE_ID


@pytest.mark.parametrize("successor", ["old", "new"])
@pytest.mark.parametrize("by_pattern", [False, True])
def test_a_join_keeps_nothing_of_an_earlier_subscription(
    broker, group, topic, successor, by_pattern
):
    """A join says everything, so what it leaves out is not wanted."""

    def subscription(name, as_pattern):
        if as_pattern:
            return {"subscribed_topic_names": None, "subscribed_topic_regex": name}
        return {"subscribed_topic_names": [name]}

    with broker.connect() as client:
        client.wait_for_group_coordinator(group)
        other = unique("other")
        client.create_topic(topic, 4)
        other_id = client.create_topic(other, 2)
        old = ConsumerMember(client, group, "old", instance_id="one")
        old.join(**subscription(topic, not by_pattern), server_assignor="range", rack_id="east")
        old.wait_for(4)
        old.heartbeat(member_epoch=-2)

        new = ConsumerMember(client, group, successor, instance_id="one")
        assert new.join(**subscription(other, by_pattern)).error_code == Error.NONE
        assert new.assigned == {other_id: [0, 1]}
        described = describe(client, group)
        assert (described.assignor_name, described.members[0].rack_id) == ("uniform", None)


def test_a_group_of_other_workers_is_not_taken_over(any_broker, member, group, topic):
    worker = ClassicMember(any_broker, group, protocol_type="connect")
    form_group(worker)
    assert member("one").join(topic).error_code == Error.GROUP_ID_NOT_FOUND
    assert worker.heartbeat() == Error.NONE


def set_group_config(client, group, name, value):
    configs = [{"name": name, "value": value, "config_operation": int(value is None)}]
    resources = [{"resource_type": GROUP_RESOURCE, "resource_name": group, "configs": configs}]
    return client.call("incremental_alter_configs", 1, resources=resources).responses[0].error_code


def group_config(client, group, name):
    """The value, and whether the group has set it."""
    resources = [{"resource_type": GROUP_RESOURCE, "resource_name": group}]
    configs = client.call("describe_configs", 4, resources=resources).results[0].configs
    return next((c.value, c.config_source == GROUP_SOURCE) for c in configs if c.name == name)


def test_group_configs(member, client, group, topic):
    heartbeat, session = "consumer.heartbeat.interval.ms", "consumer.session.timeout.ms"
    for name, value in [(heartbeat, "1"), (session, "99999999"), (session, "x"), ("nope", "1")]:
        assert set_group_config(client, group, name, value) == Error.INVALID_CONFIG

    one = member("one")
    one.join(topic)
    assert set_group_config(client, group, heartbeat, "250") == Error.NONE
    wait_until(lambda: one.heartbeat().heartbeat_interval_ms == 250)
    assert group_config(client, group, heartbeat) == ("250", True)
    assert set_group_config(client, group, heartbeat, None) == Error.NONE
    wait_until(lambda: group_config(client, group, heartbeat) == ("100", False))


def test_a_member_is_removed_after_its_groups_session_timeout(member, client, group, topic):
    assert set_group_config(client, group, "consumer.session.timeout.ms", "300") == Error.NONE
    wait_until(lambda: group_config(client, group, "consumer.session.timeout.ms")[1])
    member("one").join(topic)
    wait_until(lambda: describe(client, group).group_state == "Empty", timeout=40)


@pytest.fixture
def consumer(any_broker, group, topic, topic_id):
    def start(config=None, topics=None):
        return RunningConsumer(any_broker.bootstrap, group, topics or [topic], config or NEW)

    return start


@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_librdkafka_shares_and_hands_over(consumer, client, group, topic, assignor):
    config = NEW | {"group.remote.assignor": assignor}
    with consumer(config) as one:
        values = produce_round(client, topic, "alone")
        wait_for_values([one], values)
        with consumer(config) as two:
            wait_for_shares([one, two], [2, 2])
            assert len(one.revoked) == 2
            assert describe(client, group).assignor_name == assignor
            values += produce_round(client, topic, "together")
            wait_for_values([one, two], values)
        wait_for_shares([one], [4])
        values += produce_round(client, topic, "again")
        wait_for_values([one, two], values)
    assert one.errors == two.errors == []


def test_librdkafka_follows_a_pattern(consumer, client, topic):
    with consumer(topics=[f"^{topic}.*"]) as one:
        wait_for_shares([one], [4])
        client.create_topic(unique("unrelated"))
        client.create_topic(f"{topic}-more", 2)
        wait_for_shares([one], [6])
        client.delete_topic(topic)
        wait_for_shares([one], [2])


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_librdkafka_migrates_there_and_back(consumer, client, group, topic, strategy):
    classic = {"partition.assignment.strategy": strategy, "heartbeat.interval.ms": 100}
    with consumer(classic) as old:
        values = produce_round(client, topic, "classic")
        wait_for_values([old], values)
        with consumer() as new:
            wait_for_shares([old, new], [2, 2])
            assert sorted(m.member_type for m in describe(client, group).members) == [0, 1]
            values += produce_round(client, topic, "mixed")
            wait_for_values([old, new], values)
        wait_for_state(client, group, "Stable", 1)
        wait_for_shares([old], [4])
        values += produce_round(client, topic, "back")
        wait_for_values([old, new], values)
    assert old.errors == new.errors == []


def test_members_keep_their_partitions_through_a_kill(new_broker, group, topic):
    broker = new_broker(BROKER_CONFIG)
    client = broker.connect()
    client.create_topic(topic, 4)
    client.wait_for_group_coordinator(group)
    one, two = ConsumerMember(client, group, "one"), ConsumerMember(client, group, "two")
    one.join(topic)
    two.join(subscribed_topic_regex=topic)
    one.wait_for(2)
    one.acknowledge_assignment()
    two.wait_for(2)
    before = describe(client, group)

    broker.restart(kill=True)
    one.client = two.client = client = broker.connect()
    client.wait_for_group_coordinator(group)
    assert [one.heartbeat().error_code, two.heartbeat().error_code] == [Error.NONE, Error.NONE]
    assert describe(client, group) == before
