"""The streams protocol of KIP-1071, request by request."""

import pytest

from support import configs, streams
from support.acls import AUTHORIZER, Acl, Operation, Permission, Type, create_acls
from support.cli import Cli
from support.errors import Error
from support.groups import ClassicMember, ConsumerMember, describe_group, form_group
from support.streams import StreamsMember, converge, counting_topology, topology_of
from support.streams import describe_streams_group as describe
from support.util import unique, wait_until

BROKER_CONFIG = (
    streams.QUICK_STREAMS_GROUPS
    | AUTHORIZER
    | {"allow.everyone.if.no.acl.found": True, "group.initial.rebalance.delay.ms": 0}
)
ALL_TASKS = {(name, index) for name in "01" for index in range(4)}
STATEFUL_TASKS = {("1", index) for index in range(4)}


def member_factory(client, group, topic):
    client.wait_for_group_coordinator(group)
    client.create_topic(topic, 4)

    def member(member_id, topology=None, **fields):
        topology = topology or counting_topology(topic, group)
        return StreamsMember(client, group, member_id, topology, **fields)

    return member


@pytest.fixture
def member(client, group, topic):
    return member_factory(client, group, topic)


@pytest.fixture
def klamm_member(broker, group, topic):
    return member_factory(broker.connect(), group, topic)


def configure(client, group, **values):
    changes = {f"streams.{key.replace('_', '.')}": str(value) for key, value in values.items()}
    configs.alter(client, configs.Resource.GROUP, group, changes)


def deny(client, operation, kind, name):
    create_acls(client, Acl("User:*", operation, kind, name, permission=Permission.DENY))


def commit(member, group, topic, partition=0, **fields):
    who = {"member_id": member.id, "generation_id_or_member_epoch": member.epoch}
    topics = [{"name": topic, "partitions": [{"partition_index": partition}]}]
    reply = member.client.call("offset_commit", 9, who | fields, group_id=group, topics=topics)
    return reply.topics[0].partitions[0].error_code


@pytest.mark.parametrize("version", [0, 1])
def test_a_member_gets_internal_topics_and_tasks(member, client, group, topic, version):
    assert describe(client, group, version).error_code == Error.GROUP_ID_NOT_FOUND
    one = member("one", version=version, rack_id="east")
    joined = one.join()
    assert (joined.member_epoch, joined.heartbeat_interval_ms) == (2, 500)
    assert (list(one.statuses), one.active) == ([streams.MISSING_INTERNAL_TOPICS], set())
    assert describe(client, group, version).group_state == "NotReady"

    described = converge(group, one)
    assert (one.active, one.statuses, one.heartbeat().active_tasks) == (ALL_TASKS, {}, None)
    changelog = described.topology.subtopologies[1].state_changelog_topics[0]
    assert (changelog.name, changelog.partitions) == (f"{group}-changelog", 4)
    assert len(client.describe_topic(f"{group}-repartition").partitions) == 4
    policy = configs.entries(client, configs.Resource.TOPIC, changelog.name)["cleanup.policy"]
    assert policy.value == "compact"
    (shown,) = described.members
    assert (shown.rack_id, shown.process_id, shown.client_host) == ("east", "one", "/127.0.0.1")
    assert streams.tasks_in(shown.assignment.active_tasks) == ALL_TASKS
    assert describe(client, group, include_topology_description=True).topology_description_status
    listed = client.call("list_groups", 5, types_filter=["streams"]).groups
    assert [(g.protocol_type, g.group_state) for g in listed if g.group_id == group] == [
        ("streams", "Stable")
    ]

    def delete():
        return client.call("delete_groups", 2, groups_names=[group]).results[0].error_code

    assert delete() == Error.NON_EMPTY_GROUP
    assert one.heartbeat(member_epoch=-1).member_epoch == -1
    assert describe(client, group).group_state == "Empty"
    assert delete() == Error.NONE
    assert describe(client, group).error_code == Error.GROUP_ID_NOT_FOUND


def only(**subtopology):
    return {"topology": topology_of({"source_topics": ["in"]} | subtopology)}


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"group_id": ""}, Error.INVALID_REQUEST),
        ({"member_id": " "}, Error.INVALID_REQUEST),
        ({"instance_id": ""}, Error.INVALID_REQUEST),
        ({"member_epoch": -2, "topology": None}, Error.INVALID_REQUEST),
        ({"member_epoch": 1}, Error.INVALID_REQUEST),
        ({"rebalance_timeout_ms": -1}, Error.INVALID_REQUEST),
        ({"topology": None}, Error.INVALID_REQUEST),
        ({"standby_tasks": None}, Error.INVALID_REQUEST),
        ({"active_tasks": streams.runs_of({("0", 0)})}, Error.INVALID_REQUEST),
        (only(source_topic_regex=["in.*"]), Error.INVALID_REQUEST),
        (only(source_topics=["__consumer_offsets"]), Error.STREAMS_INVALID_TOPOLOGY),
        (only(repartition_sink_topics=["a b"]), Error.STREAMS_INVALID_TOPOLOGY),
        (
            only(state_changelog_topics=[{"name": "log", "partitions": 2}]),
            Error.STREAMS_INVALID_TOPOLOGY,
        ),
        ({"member_epoch": 1, "topology": None}, Error.GROUP_ID_NOT_FOUND),
        ({"member_epoch": -1, "topology": None}, Error.GROUP_ID_NOT_FOUND),
    ],
)
def test_a_bad_heartbeat_is_refused(member, client, group, fields, error):
    reply = member("one").join(**fields)
    assert (reply.error_code, bool(reply.error_message)) == (error, True)
    assert describe(client, group).error_code == Error.GROUP_ID_NOT_FOUND


def test_the_status_says_which_topics_are_wrong(member, client, group, topic):
    other = f"{topic}-other"
    join = {"source_topics": [topic, other], "copartition_groups": [{"source_topics": [0, 1]}]}
    one = member("one", topology_of(join))
    one.join()
    assert other in one.statuses[streams.MISSING_SOURCE_TOPICS]

    client.create_topic(other, 3)
    wait_until(lambda: one.heartbeat() and streams.INCORRECTLY_PARTITIONED_TOPICS in one.statuses)
    assert other in one.statuses[streams.INCORRECTLY_PARTITIONED_TOPICS]
    assert one.active == set()

    grown = [{"name": other, "count": 4, "assignments": None}]
    client.call("create_partitions", 3, topics=grown, timeout_ms=60_000)
    converge(group, one)
    assert one.active == {("0", index) for index in range(4)}


def test_tasks_move_once_revoked_and_commits_follow_them(member, client, group, topic):
    one, two = member("one"), member("two")
    converge(group, one)
    old_epoch = one.epoch
    two.join()
    one.heartbeat()
    two.heartbeat()
    assert (len(one.active), one.epoch, two.active) == (4, old_epoch, set())
    assert all(commit(one, group, topic, index) == Error.NONE for index in range(4))

    converge(group, one, two)
    assert (len(two.active), one.active | two.active) == (4, ALL_TASKS)
    for index in range(4):
        expected = Error.NONE if ("0", index) in one.active else Error.STALE_MEMBER_EPOCH
        assert commit(one, group, topic, index, generation_id_or_member_epoch=old_epoch) == expected
    assert commit(one, group, topic, member_id="nobody") == Error.UNKNOWN_MEMBER_ID
    assert one.heartbeat(member_epoch=one.epoch + 1).error_code == Error.FENCED_MEMBER_EPOCH
    unknown_task = streams.runs_of({("0", 4)})
    assert one.heartbeat(active_tasks=unknown_task).error_code == Error.INVALID_REQUEST
    topics = [{"name": topic, "partitions": [{"partition_index": 0}]}]
    deleted = client.call("offset_delete", 0, group_id=group, topics=topics)
    assert deleted.topics[0].partitions[0].error_code == Error.GROUP_SUBSCRIBED_TO_TOPIC


def test_standbys_are_promoted_when_a_session_expires(member, client, group):
    configure(client, group, num_standby_replicas=1, session_timeout_ms=3000)
    one, two = member("one"), member("two")
    converge(group, one, two)
    assert (one.standby, two.standby) == (two.active & STATEFUL_TASKS, one.active & STATEFUL_TASKS)

    def has_everything():
        one.heartbeat()
        assert one.active | one.standby >= STATEFUL_TASKS, "a store was closed on the way"
        return one.active == ALL_TASKS

    wait_until(has_everything, "the silent member's tasks")
    assert one.standby == set()
    assert two.heartbeat().error_code == Error.UNKNOWN_MEMBER_ID


def test_a_static_member_restarts_without_a_rebalance(member, group):
    one, two = member("one", instance_id="a", process_id="p"), member("two")
    epoch = converge(group, one, two).group_epoch
    again = member("again", instance_id="a", process_id="p")
    assert again.join().error_code == Error.UNRELEASED_INSTANCE_ID
    assert one.heartbeat(member_epoch=-2).member_epoch == -2

    assert converge(group, again, two).group_epoch == epoch
    assert again.active == one.active
    assert one.heartbeat(member_epoch=epoch).error_code == Error.FENCED_INSTANCE_ID


def test_members_learn_where_each_partition_can_be_queried(member, group, topic):
    one = member("one", user_endpoint={"host": "first", "port": 1})
    two = member("two", user_endpoint={"host": "second", "port": 65535})
    converge(group, one, two)
    one.heartbeat()

    names = {topic: "0", f"{group}-repartition": "1"}
    found = {
        (*host.user_endpoint.values(),): {
            (names[t.topic], index) for t in host.active_partitions for index in t.partitions
        }
        for host in one.endpoints
    }
    assert found == {("first", 1): one.active, ("second", 65535): two.active}
    assert one.heartbeat().partitions_by_user_endpoint is None


def test_a_shutdown_request_lasts_until_the_group_is_empty(member, group):
    one, two = member("one"), member("two")
    converge(group, one, two)
    one.heartbeat(member_epoch=-1, shutdown_application=True)
    two.heartbeat()
    assert "one" in two.statuses[streams.SHUTDOWN_APPLICATION]
    two.heartbeat(member_epoch=-1)
    one.join()
    assert streams.SHUTDOWN_APPLICATION not in one.statuses


@pytest.mark.parametrize("next_member_id", ["one", "again"])
def test_a_shutdown_request_ends_when_the_only_static_member_restarts(
    klamm_member, group, next_member_id
):
    one = klamm_member("one", instance_id="a")
    converge(group, one)
    one.heartbeat(shutdown_application=True)
    assert streams.SHUTDOWN_APPLICATION in one.statuses
    one.heartbeat(member_epoch=-2)

    restarted = klamm_member(next_member_id, instance_id="a")
    assert restarted.join().error_code == Error.NONE
    assert streams.SHUTDOWN_APPLICATION not in restarted.statuses


def test_the_first_assignment_waits_and_missing_tags_are_reported(member, client, group, topic):
    configure(client, group, initial_rebalance_delay_ms=600_000, rack_aware_assignment_tags="zone")
    plain = topology_of({"source_topics": [topic]})
    one, old = member("one", plain), member("old", plain, version=0)
    tagged = member("tagged", plain, client_tags=[{"key": "zone", "value": "a"}])
    assert [each.join().member_epoch for each in (one, old, tagged)] == [1, 1, 1]
    assert "zone" in one.statuses[streams.MISSING_CLIENT_TAGS]
    assert list(old.statuses) == list(tagged.statuses) == [streams.ASSIGNMENT_DELAYED]
    assert (one.active, describe(client, group).group_state) == (set(), "Assigning")


def test_a_stopped_group_changes_protocol(member, any_broker, client, group, topic):
    assert client.commit_offset(group, topic, 7) == Error.NONE
    one = member("one")
    converge(group, one)
    assert ConsumerMember(client, group, "other").join(topic).error_code == Error.GROUP_ID_NOT_FOUND
    refused = ClassicMember(any_broker, group).try_join()
    assert refused.error_code == Error.INCONSISTENT_GROUP_PROTOCOL

    one.heartbeat(member_epoch=-1)
    form_group(ClassicMember(any_broker, group))
    assert describe_group(client, group).group_state == "Stable"
    assert one.join().error_code == Error.GROUP_ID_NOT_FOUND
    assert client.committed_offset(group, topic).committed_offset == 7


def test_topics_and_groups_need_permissions(member, client, group, topic):
    changelog = f"{group}-changelog"
    create_acls(client, Acl("User:*", Operation.DESCRIBE, Type.TOPIC, changelog))
    cluster = (Type.CLUSTER, "kafka-cluster")
    create_acls(client, Acl("User:*", Operation.ALL, *cluster))
    deny(client, Operation.CREATE, *cluster)
    one = member("one")
    one.join()
    detail = one.statuses[streams.MISSING_INTERNAL_TOPICS]
    assert "create" in detail.lower().partition(changelog)[2]
    assert "being created" not in detail
    create_acls(client, Acl("User:*", Operation.CREATE, Type.TOPIC, changelog))
    converge(group, one)

    deny(client, Operation.ALL, Type.TOPIC, changelog)
    assert member("two").join().error_code == Error.TOPIC_AUTHORIZATION_FAILED
    described = describe(client, group)
    assert (described.error_code, described.topology) == (Error.TOPIC_AUTHORIZATION_FAILED, None)
    deny(client, Operation.ALL, Type.GROUP, group)
    assert one.heartbeat().error_code == Error.GROUP_AUTHORIZATION_FAILED
    assert describe(client, group).error_code == Error.GROUP_AUTHORIZATION_FAILED


def test_a_topology_changes_only_while_the_group_is_empty(klamm_member, group, topic):
    one, changed = klamm_member("one"), klamm_member("new", topology_of({"source_topics": [topic]}))
    converge(group, one)
    assert commit(one, group, topic) == Error.NONE
    refused = changed.join()
    assert refused.error_code == Error.INVALID_REQUEST
    assert "different topology" in refused.error_message

    one.heartbeat(member_epoch=-1)
    converge(group, changed)
    assert changed.active == ALL_TASKS - STATEFUL_TASKS
    assert one.client.committed_offset(group, topic).committed_offset == 0


def test_a_failed_creation_is_explained(klamm_member, topic):
    changelog = {"name": unique("changelog"), "replication_factor": 3}
    one = klamm_member(
        "one", topology_of({"source_topics": [topic], "state_changelog_topics": [changelog]})
    )
    one.join()
    detail = one.statuses[streams.MISSING_INTERNAL_TOPICS]
    assert f"Creating {changelog['name']} failed" in detail
    assert "replica" in detail


def test_a_group_survives_a_restart_and_follows_the_feature(new_broker, group, topic):
    node = new_broker(streams.QUICK_STREAMS_GROUPS)
    one = member_factory(node.connect(), group, topic)("one")
    before = converge(group, one)
    assert node.metrics().value("klamm_groups", type="streams", state="Stable") == 1
    assert node.metrics().value("klamm_group_streams_assignments_total") == 2

    one.client = client = node.restart().connect()
    client.wait_for_group_coordinator(group)
    assert converge(group, one) == before

    for level, error in ((0, Error.UNSUPPORTED_VERSION), (1, Error.NONE)):
        change = {"feature": "streams.version", "max_version_level": level}
        change["upgrade_type"] = 1 if level else 2
        assert client.call("update_features", 2, feature_updates=[change]).error_code == Error.NONE
        wait_until(lambda error=error: one.heartbeat().error_code == error)
        assert describe(client, group).error_code == error


def test_the_command_line_shows_members_and_lag(new_broker, group, topic):
    broker = new_broker(streams.QUICK_STREAMS_GROUPS)
    one = member_factory(broker.connect(), group, topic)("one")
    converge(group, one)
    one.client.produce(topic, [b"a", b"b"])
    assert commit(one, group, topic) == Error.NONE

    def run(*arguments):
        return Cli(broker.bootstrap).json("group", *arguments)

    described = run("describe", group)
    assert (described["type"], described["state"]) == ("streams", "Stable")
    assert described["members"][0]["partitions"] == [
        f"{topic}:0,1,2,3",
        f"{group}-repartition:0,1,2,3",
    ]
    assert run("lag", group)["total_lag"] == 2
    assert any(row["group"] == group and row["lag"] == 2 for row in run("lag")["partitions"])
