"""Finding a coordinator and the classic protocol, request by request."""

import pytest

from support.errors import Error
from support.groups import ClassicMember, describe_group, form_group, wait_for_state
from support.util import unique, wait_until


@pytest.fixture
def member(any_broker, client, group):
    """Makes members of the test's group."""
    client.wait_for_group_coordinator(group)
    return lambda **options: ClassicMember(any_broker, group, **options)


@pytest.mark.parametrize("version", range(7))
def test_find_coordinator_names_this_broker(any_broker, client, group, version):
    client.find_coordinator(group)
    reply = client.call("find_coordinator", version, key=group, coordinator_keys=[group, ""])
    answers = reply.coordinators if version >= 4 else [reply]
    assert len(answers) == (2 if version >= 4 else 1)
    for answer in answers:
        assert answer.error_code == Error.NONE
        assert (answer.node_id, answer.port) == (any_broker.node_id, any_broker.port)


@pytest.mark.parametrize(("version", "key_type"), [(3, 2), (5, 2), (3, 9), (6, 9), (6, -1)])
def test_find_coordinator_refuses_a_type_of_key_that_it_lacks(client, version, key_type):
    reply = client.call(
        "find_coordinator", version, key="k", coordinator_keys=["k"], key_type=key_type
    )
    answer = reply.coordinators[0] if version >= 4 else reply
    assert (answer.error_code, answer.node_id) == (Error.INVALID_REQUEST, -1)


def test_the_first_client_is_not_sent_away_while_the_offsets_topic_is_made(new_broker, group):
    client = new_broker({"offsets.topic.num.partitions": 2}).connect()
    assert client.call("offset_fetch", 7, group_id=group).error_code == Error.NOT_COORDINATOR
    assert client.call("list_groups", 5).groups == []

    assert client.call("find_coordinator", 3, key=group).error_code == Error.NONE
    assert client.call("offset_fetch", 7, group_id=group).error_code == Error.NONE
    described = client.describe_topic("__consumer_offsets")
    assert described.is_internal
    assert len(described.partitions) == 2


def test_too_few_brokers_for_the_offsets_topic_is_explained(new_broker, group):
    broker = new_broker({"offsets.topic.replication.factor": 3})
    reply = broker.connect().call("find_coordinator", 3, key=group)
    assert (reply.error_code, reply.node_id) == (Error.COORDINATOR_NOT_AVAILABLE, -1)
    broker.wait_for_log("__consumer_offsets")


@pytest.mark.parametrize("version", range(10))
def test_a_member_lives_its_life_at_every_version(member, client, group, version):
    one = member(version=version)
    joined = one.join()
    assert (joined.generation_id, joined.protocol_name, joined.leader) == (1, "range", one.id)
    assert joined.protocol_type == ("consumer" if version >= 7 else None)
    assert [(m.member_id, m.metadata) for m in joined.members] == [(one.id, b"metadata")]
    assert one.id.startswith("test-")

    synced = one.sync(version=min(version, 5))
    assert (synced.error_code, synced.assignment) == (Error.NONE, one.id.encode())
    assert one.heartbeat(min(version, 4)) == Error.NONE

    def leave():
        members = [{"member_id": one.id}]
        reply = client.call(
            "leave_group", min(version, 5), group_id=group, member_id=one.id, members=members
        )
        return reply.error_code, [m.error_code for m in reply.members]

    unknown = Error.UNKNOWN_MEMBER_ID
    assert leave() == (Error.NONE, [Error.NONE] if version >= 3 else [])
    assert leave() == ((Error.NONE, [unknown]) if version >= 3 else (unknown, []))
    assert describe_group(client, group).group_state == "Empty"


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"group_id": ""}, Error.INVALID_GROUP_ID),
        ({"session_timeout_ms": 1}, Error.INVALID_SESSION_TIMEOUT),
        ({"session_timeout_ms": 2**31 - 1}, Error.INVALID_SESSION_TIMEOUT),
        ({"member_id": "nobody"}, Error.UNKNOWN_MEMBER_ID),
        ({"protocol_type": ""}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocols": []}, Error.INCONSISTENT_GROUP_PROTOCOL),
    ],
)
def test_a_bad_join_is_refused(member, fields, error):
    reply = member(**fields).try_join()
    assert (reply.error_code, reply.generation_id, reply.members) == (error, -1, [])


def test_bad_heartbeats_and_syncs_are_refused(member):
    one = member()
    assert one.heartbeat(member_id="nobody") == Error.UNKNOWN_MEMBER_ID
    form_group(one)
    for fields, error in [
        ({"group_id": ""}, Error.INVALID_GROUP_ID),
        ({"member_id": "nobody"}, Error.UNKNOWN_MEMBER_ID),
        ({"group_instance_id": "nobody"}, Error.UNKNOWN_MEMBER_ID),
        ({"generation_id": 2}, Error.ILLEGAL_GENERATION),
    ]:
        assert one.heartbeat(**fields) == error
        assert one.sync(**fields).error_code == error
    for fields in [{"protocol_type": "connect"}, {"protocol_name": "x"}, {"protocol_name": None}]:
        assert one.sync(**fields).error_code == Error.INCONSISTENT_GROUP_PROTOCOL


def test_commits_follow_the_phases_of_a_rebalance(member, client, group, topic):
    client.create_topic(topic)
    one, two = member(), member()
    form_group(one)
    assert client.commit_offset(group, topic, 1) == Error.UNKNOWN_MEMBER_ID

    two.start_join()
    wait_until(lambda: one.heartbeat() == Error.REBALANCE_IN_PROGRESS)
    assert one.sync().error_code == Error.REBALANCE_IN_PROGRESS
    assert one.commit(topic, 2) == Error.NONE

    assert len(one.join().members) == 2
    assert two.receive_join().members == []
    assert one.heartbeat() == Error.NONE
    assert one.commit(topic, 3) == Error.REBALANCE_IN_PROGRESS
    assert one.commit(topic, 4, generation_id_or_member_epoch=1) == Error.ILLEGAL_GENERATION
    assert client.committed_offset(group, topic).committed_offset == 2

    two.send_sync()
    assert one.sync({one.id: b"mine"}).assignment == b"mine"
    assert two.connection.receive().assignment == b""


def test_an_unused_member_id_holds_a_rebalance_up_only_for_its_session(member):
    one, deserter = member(), member(session_timeout_ms=300)
    form_group(one)
    assert deserter.try_join().error_code == Error.MEMBER_ID_REQUIRED
    assert len(one.join().members) == 1
    assert deserter.try_join().error_code == Error.UNKNOWN_MEMBER_ID


def test_a_leave_releases_those_who_wait(member, client, group):
    hour = {"rebalance_timeout_ms": 3600000, "session_timeout_ms": 1800000}
    one, two = member(**hour), member(**hour)
    form_group(one, two)
    one.send_join()
    wait_for_state(client, group, "PreparingRebalance")
    assert two.leave() == Error.NONE
    assert len(one.receive_join().members) == 1


def test_a_member_that_never_syncs_is_removed(member, client, group):
    one = member(rebalance_timeout_ms=300, session_timeout_ms=1800000)
    one.join()
    wait_for_state(client, group, "Empty")
    assert one.heartbeat() == Error.UNKNOWN_MEMBER_ID


def test_a_silent_member_is_removed(member, client, group):
    member(session_timeout_ms=300, rebalance_timeout_ms=3600000).join()
    wait_for_state(client, group, "Empty")


def test_the_members_vote_on_their_protocol(member):
    def offering(*names):
        protocols = [{"name": name, "metadata": name.encode()} for name in names]
        return member(protocol_type="connect", protocols=protocols)

    one = offering("own", "eager", "sessioned")
    form_group(one, offering("sessioned", "eager"), offering("sessioned", "eager"))
    assert one.joined.protocol_name == "sessioned"
    assert {m.metadata for m in one.joined.members} == {b"sessioned"}
    assert offering("own").try_join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL
    assert member().try_join().error_code == Error.INCONSISTENT_GROUP_PROTOCOL


@pytest.mark.parametrize("version", [5, 9])
def test_a_restarted_static_leader_causes_no_rebalance(member, version):
    old, other = member(instance="one"), member()
    form_group(old, other)
    new = member(instance="one", version=version)
    joined = new.join()
    assert joined.generation_id == old.generation
    assert joined.leader == (new.id if version >= 9 else old.id)
    assert (joined.skip_assignment, len(joined.members)) == ((True, 2) if version >= 9 else (0, 0))
    assert new.sync({}).assignment == old.id.encode()
    assert other.heartbeat() == Error.NONE
    assert old.heartbeat() == Error.FENCED_INSTANCE_ID
    assert old.try_join().error_code == Error.FENCED_INSTANCE_ID


def test_a_static_restart_before_the_assignment_starts_a_rebalance(member, client, group):
    old = member(instance="one")
    old.join()
    assert member(instance="one").join().generation_id == old.generation + 1
    assert old.sync().error_code == Error.FENCED_INSTANCE_ID

    leaving = [{"group_instance_id": "one"}, {"group_instance_id": "two"}]
    left = client.call("leave_group", 3, group_id=group, members=leaving).members
    assert [m.error_code for m in left] == [Error.NONE, Error.UNKNOWN_MEMBER_ID]


@pytest.mark.parametrize("version", range(7))
def test_describe_groups(member, client, group, version):
    unknown = describe_group(client, group, version)
    assert unknown.group_state == "Dead"
    assert unknown.error_code == (Error.GROUP_ID_NOT_FOUND if version >= 6 else Error.NONE)

    one = member(instance="one")
    one.join()
    early = describe_group(client, group, version)
    assert (early.group_state, early.protocol_data) == ("CompletingRebalance", "")
    assert (early.members[0].member_metadata, early.members[0].member_assignment) == (b"", b"")

    one.sync({one.id: b"share"})
    reply = client.call(
        "describe_groups", version, groups=[group], include_authorized_operations=True
    )
    stable = reply.groups[0]
    assert (stable.group_state, stable.protocol_type) == ("Stable", "consumer")
    assert stable.protocol_data == "range"
    assert stable.members == [
        {
            "member_id": one.id,
            "group_instance_id": "one" if version >= 4 else None,
            "client_id": "test",
            "client_host": "/127.0.0.1",
            "member_metadata": b"metadata",
            "member_assignment": b"share",
        }
    ]
    read, delete, describe, describe_configs, alter_configs = (1 << n for n in (3, 6, 8, 10, 11))
    everything = read | delete | describe | describe_configs | alter_configs
    assert stable.authorized_operations == (everything if version >= 3 else -(2**31))


@pytest.mark.parametrize("version", range(6))
def test_list_groups(member, client, group, version):
    form_group(member())

    def listed(**filters):
        def answered():
            reply = client.call("list_groups", version, **filters)
            return reply.error_code != Error.COORDINATOR_LOAD_IN_PROGRESS and reply

        return [g for g in wait_until(answered).groups if g.group_id == group]

    [found] = listed()
    assert found.protocol_type == "consumer"
    if version >= 4:
        assert found.group_state == "Stable"
        assert listed(states_filter=["sTABLE", "Dead"])
        assert not listed(states_filter=["Empty", "nonsense"])
    if version >= 5:
        assert found.group_type == "classic"
        assert listed(types_filter=["Classic"])
        assert not listed(types_filter=["consumer"])


@pytest.mark.parametrize("version", range(4))
def test_delete_groups(member, client, group, topic, version):
    client.create_topic(topic)
    idle, unknown = unique("idle"), unique("unknown")
    for name in (idle, unknown):
        client.wait_for_group_coordinator(name)
    client.commit_offset(idle, topic, 5)
    form_group(member())

    names = [group, idle, unknown, idle]
    results = client.call("delete_groups", version, groups_names=names).results
    assert sorted((r.group_id, r.error_code) for r in results) == sorted(
        [(group, Error.NON_EMPTY_GROUP), (idle, Error.NONE), (unknown, Error.GROUP_ID_NOT_FOUND)]
    )
    assert client.committed_offset(idle, topic).committed_offset == -1
    assert describe_group(client, idle).group_state == "Dead"


def test_a_request_may_name_many_groups(broker, topic):
    client = broker.connect()
    client.create_topic(topic)
    names = [unique("many") for _ in range(300)]
    client.find_coordinator(names[0])
    for offset, name in enumerate(names):
        wait_until(lambda n=name, o=offset: client.commit_offset(n, topic, o) == Error.NONE)

    wanted = [{"group_id": name, "topics": None} for name in names]
    fetched = client.call("offset_fetch", 8, groups=wanted).groups
    assert [g.topics[0].partitions[0].committed_offset for g in fetched] == list(range(300))
    described = client.call("describe_groups", 5, groups=names * 3).groups
    assert [(g.group_id, g.group_state) for g in described] == [(n, "Empty") for n in names]
    deleted = client.call("delete_groups", 2, groups_names=names).results
    assert {r.error_code for r in deleted} == {Error.NONE}
    assert not set(names) & {g.group_id for g in client.call("list_groups", 0).groups}


def test_a_group_of_500_members(broker, group):
    leader, *others = [ClassicMember(broker, group) for _ in range(500)]
    form_group(leader, *others)
    assert {member.heartbeat() for member in others} == {Error.NONE}
    assert broker.metrics().value("klamm_group_members", group=group) == 500
    broker.close_clients()


def test_a_flood_of_groups_meets_the_memory_limit(new_broker, group):
    broker = new_broker({"klamm.group.max.memory.bytes": 200000})
    working = ClassicMember(broker, group)
    form_group(working)
    flood = ClassicMember(broker, group)

    def is_refused():
        flood.group, flood.id = unique("flood"), ""
        return flood.try_join().error_code == Error.GROUP_MAX_SIZE_REACHED

    assert any(is_refused() for _ in range(1000))
    broker.wait_for_log("klamm.group.max.memory.bytes")
    assert working.join().generation_id == 2
    assert working.sync().error_code == Error.NONE


def test_stopping_answers_the_joins_that_wait(new_broker, group):
    broker = new_broker()
    one, two = ClassicMember(broker, group), ClassicMember(broker, group)
    form_group(one)
    two.start_join()
    wait_for_state(one.connection, group, "PreparingRebalance")
    broker.signal(15)
    assert two.receive_join().error_code == Error.NOT_COORDINATOR
    assert broker.wait_exit() == 0


@pytest.mark.parametrize("kill", [False, True])
def test_members_outlive_a_restart(new_broker, group, kill):
    broker = new_broker()
    one, two = ClassicMember(broker, group), ClassicMember(broker, group, instance="two")
    form_group(one, two)
    broker.restart(kill=kill)
    for member in (one, two):
        member.connection = broker.connect()
        member.connection.wait_for_group_coordinator(group)
        assert member.heartbeat() == Error.NONE
        assert member.sync({}).assignment == member.id.encode()
