"""Under a memory cap, whatever clients can make the broker remember stops growing, with an error
that says so, and a client that was there before is still served."""

import itertools
import struct

import crc32c
import pytest

from support import acls, admin, configs
from support.configs import Resource
from support.errors import Error
from support.fetching import Session, wanted
from support.groups import ClassicMember
from support.memory_limit import BUDGET_BYTES, CANARY, MemoryLimitedBroker, push
from support.records import build_batch
from support.resource_usage import is_sanitized
from support.share_state import ShareState
from support.util import wait_until
from support.wire import ClosedError, encode_request, frame

CONFIG = acls.AUTHORIZER | {"super.users": "User:ANONYMOUS"}
LONG = "x" * 30_000

# Long names reach a limit soonest; short ones show whether small objects are charged enough.
PADDINGS = [pytest.param(LONG, id="long"), pytest.param("", id="short", marks=pytest.mark.full)]


@pytest.fixture
def capped(lab):
    return MemoryLimitedBroker(lab, CONFIG)


def flood(capped, ask, is_refused):
    """Pipelines ask(0), ask(1) and so on until a reply is a refusal, and returns that reply."""
    with capped.connect() as client:
        for first in range(0, 1_000_000, 50):
            for number in range(first, first + 50):
                client.send(*ask(number))
            for number, reply in enumerate([client.receive() for _ in range(50)], first):
                if is_refused(reply):
                    # The smallest limit has room for about 45 of the longest names.
                    assert number >= 40, reply
                    return reply
    raise AssertionError("a million were accepted")


def joining(group):
    protocols = [{"name": "range", "metadata": b""}]
    times = {"session_timeout_ms": 600_000, "rebalance_timeout_ms": 600_000}
    return {"group_id": group, "protocol_type": "p", "protocols": protocols, **times}


def is_full(reply):
    assert reply.error_code in (Error.NONE, Error.GROUP_MAX_SIZE_REACHED), reply
    return reply.error_code


def flood_groups(capped, padding):
    flood(capped, lambda n: ("join_group", 3, joining(f"{n}{padding}")), is_full)


def flood_members(capped, padding):
    def ask(number):
        member = {"group_id": f"crowd-{number // 500}", "member_id": f"{number}{padding}"}
        topics = {"subscribed_topic_names": [CANARY], "topic_partitions": []}
        return "consumer_group_heartbeat", 1, member | topics | {"rebalance_timeout_ms": 1000}

    flood(capped, ask, is_full)


def flood_offsets(capped, padding):
    def ask(number):
        partitions = [{"committed_metadata": padding[:4000]}]
        topics = [{"name": CANARY, "partitions": partitions}]
        return "offset_commit", 8, {"group_id": f"offsets-{number}", "topics": topics}

    refusal = flood(capped, ask, lambda reply: reply.topics[0].partitions[0].error_code)
    assert refusal.topics[0].partitions[0].error_code == Error.INVALID_COMMIT_OFFSET_SIZE


def flood_transactional_ids(capped, padding):
    def ask(number):
        fields = {"transactional_id": f"{number}{padding}", "transaction_timeout_ms": 1000}
        return "init_producer_id", 4, fields

    with capped.connect() as client:
        client.find_coordinator("any", 1)
        wait_until(lambda: not any(client.call(*ask(n)).error_code for n in range(50)), "shards")
    flood(capped, ask, lambda reply: reply.error_code == Error.COORDINATOR_NOT_AVAILABLE)
    capped.node.wait_for_log("refusing new transactional ids at klamm.transaction.max.memory")


def flood_sessions(capped, padding):
    topics = wanted(padding, {0: 0}) if padding else wanted(CANARY, dict.fromkeys(range(1, 20), 0))
    ask = ("fetch", 12, {"session_epoch": 0, "topics": topics})
    assert flood(capped, lambda _: ask, lambda reply: reply.session_id == 0).responses
    limit = capped.limit("klamm.fetch.session.cache.bytes")
    assert 0.99 * limit < capped.metric("klamm_fetch_session_bytes") <= limit


def flood_share_state(capped, padding):
    def ask(number):
        partitions = [{"partition": 0, "state_epoch": 1, "start_offset": 0}]
        topics = [{"topic_id": capped.topic_id, "partitions": partitions}]
        return (
            "initialize_share_group_state",
            0,
            {"group_id": f"{number}{padding}", "topics": topics},
        )

    def result_of(reply):
        return reply.results[0].partitions[0]

    with capped.connect() as client:
        assert ShareState(client, CANARY, capped.topic_id).initialize().error_code == Error.NONE
    refusal = flood(capped, ask, lambda r: result_of(r).error_code == Error.POLICY_VIOLATION)
    assert "klamm.share.state.max.memory.bytes" in result_of(refusal).error_message


def stored_flood(ask, results_field):
    def run(capped, padding):
        refusal = flood(
            capped, lambda n: ask(f"{n}{padding}"), lambda r: r[results_field][0].error_code
        )
        (result,) = refusal[results_field]
        assert result.error_code == Error.POLICY_VIOLATION
        assert "klamm.max.metadata.bytes" in result.error_message

    return run


def new_acl(name):
    acl = acls.Acl("User:ann", acls.Operation.READ, acls.Type.GROUP, name)
    return "create_acls", 3, {"creations": [acl.as_creation()]}


def new_config(name):
    resource = configs.resource(Resource.GROUP, name, {"consumer.session.timeout.ms": 50_000})
    return "incremental_alter_configs", 1, {"resources": [resource]}


def new_quota(name):
    entity = [{"entity_type": "user", "entity_name": name}]
    entry = {"entity": entity, "ops": [{"key": "producer_byte_rate", "value": 1}]}
    return "alter_client_quotas", 1, {"entries": [entry]}


def new_credential(name):
    secret = {"mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": bytes(32)}
    return "alter_user_scram_credentials", 0, {"upsertions": [{"name": name, **secret}]}


SLOW = {"groups", "offsets", "configs", "credentials"}
FLOODS = {
    "groups": flood_groups,
    "members": flood_members,
    "offsets": flood_offsets,
    "transactional ids": flood_transactional_ids,
    "sessions": flood_sessions,
    "share state": flood_share_state,
    "acls": stored_flood(new_acl, "results"),
    "configs": stored_flood(new_config, "responses"),
    "quotas": stored_flood(new_quota, "entries"),
    "credentials": stored_flood(new_credential, "results"),
}


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    "what", [pytest.param(what, marks=pytest.mark.full if what in SLOW else ()) for what in FLOODS]
)
def test_a_flood_meets_its_limit(capped, what, padding):
    FLOODS[what](capped, padding)
    assert len(capped.node.http("/metrics")[1]) < 10_000_000
    capped.assert_serves()


@pytest.mark.full
def test_without_its_limit_a_flood_runs_into_the_cap(lab):
    if is_sanitized():
        pytest.skip("a sanitized build runs without the cap")
    capped = MemoryLimitedBroker(lab, {"klamm.group.max.memory.bytes": 1 << 40})
    with pytest.raises(ClosedError):
        flood_groups(capped, LONG)
    assert capped.node.wait_exit() != 0
    assert "out of memory" in capped.node.log


def flood_producer_ids(capped, count):
    """Each id writes once. Ids need not have been handed out."""
    batch = bytearray(build_batch([b""], producer_id=0, producer_epoch=0, base_sequence=0))

    def written_by(producer_id):
        batch[43:51] = struct.pack(">q", producer_id)
        batch[17:21] = struct.pack(">I", crc32c.crc32c(batch[21:]))
        return struct.pack(">ii", 0, len(batch)) + batch

    head = struct.pack(">hhiih4si", -1, 1, 30000, 1, 4, b"many", 1000)
    with capped.connect() as client:
        client.create_topic("many")
        for first in range(0, count, 1000):
            body = head + b"".join(map(written_by, range(first, first + 1000)))
            client.send_bytes(frame(encode_request("produce", 7, body)))
            client.receive_frame()
        assert client.list_offset("many").offset == capped.limit("klamm.max.producer.states")


@pytest.mark.parametrize("count", [30_000, pytest.param(1_000_000, marks=pytest.mark.full)])
def test_only_so_many_producer_ids_are_remembered(capped, count):
    flood_producer_ids(capped, count)
    assert capped.metric("klamm_log_producer_states") == capped.limit("klamm.max.producer.states")
    with capped.connect() as client:
        repeated = [{"name": "many", "partition_indexes": [0] * 100}]
        client.send("describe_producers", 0, topics=repeated)
        assert b"would list too many producers" in client.receive_frame()
    capped.assert_serves()


@pytest.mark.full
def test_a_million_producer_ids_are_handed_out(capped):
    request = frame(encode_request("init_producer_id", 1, {"transactional_id": None}))
    ids = set()
    with capped.connect() as client:
        while len(ids) <= 1_000_000:
            client.send_bytes(request * 1000)
            replies = struct.iter_unpack(">iiihqh", client.receive_bytes(24 * 1000))
            ids.update(reply[4] for reply in replies)
    capped.assert_serves()


def ask_at_once(capped, *ask, times=1):
    """On many connections that never read."""
    clients = capped.send_on_many(50, frame(encode_request(*ask)) * times)
    wait_until(lambda: all(client.is_readable() for client in clients), "replies or refusals")
    capped.node.wait_for_log("twice queued.max.request.bytes is in use")
    capped.assert_serves()


def test_many_listings_of_many_groups_are_bounded(capped):
    flood_groups(capped, LONG)
    ask_at_once(capped, "list_groups", 4, {})


def test_a_leader_cannot_ask_for_its_members_without_end(capped):
    leader = ClassicMember(capped.node, "large", metadata=b"")
    leader.connection.wait_for_group_coordinator(leader.group)
    other = ClassicMember(capped.node, leader.group, metadata=bytes(BUDGET_BYTES * 7 // 32))
    leader.join()
    other.start_join()
    wait_until(lambda: leader.heartbeat() == Error.REBALANCE_IN_PROGRESS, "the rebalance")
    assert len(leader.join().members) == 2
    ask_at_once(capped, "join_group", 9, leader.identity | leader.fields, times=5)


@pytest.mark.full
def test_a_group_is_charged_for_the_tombstones_of_its_offsets(capped):
    with capped.connect() as client:
        client.create_topic("wide", 2000)
        client.wait_for_group_coordinator(LONG)
        errors = set()
        for first in range(0, 2000, 400):
            partitions = [{"partition_index": index} for index in range(first, first + 400)]
            topics = [{"name": "wide", "partitions": partitions}]
            reply = client.call("offset_commit", 8, group_id=LONG, topics=topics)
            errors |= {partition.error_code for partition in reply.topics[0].partitions}
        assert errors == {Error.NONE, Error.INVALID_COMMIT_OFFSET_SIZE}
        assert client.call("delete_groups", 2, groups_names=[LONG]).results[0].error_code == 0
    capped.assert_serves()


def create(client, sizes, **fields):
    topics = [{"name": n, "num_partitions": p, "replication_factor": 1} for n, p in sizes.items()]
    return client.call("create_topics", 4, fields, topics=topics, timeout_ms=60000).topics


def test_partitions_stop_at_a_limit_that_changes_live(new_broker, group):
    node = new_broker({"klamm.max.partitions": 10})
    client = node.connect()
    results = create(client, {"six": 6, "five": 5, "three": 3})
    assert [r.error_code for r in results] == [Error.NONE, Error.POLICY_VIOLATION, Error.NONE]
    assert (
        results[1].error_message == "The cluster has 6 partitions, and klamm.max.partitions is 10."
    )
    growth = [{"name": "six", "count": 7}, {"name": "three", "count": 4}]
    results = client.call(
        "create_partitions", 3, topics=[g | {"assignments": None} for g in growth]
    )
    assert [r.error_code for r in results.results] == [Error.NONE, Error.POLICY_VIOLATION]
    asked = {"topics": [{"name": "auto"}], "allow_auto_topic_creation": True}
    wait_until(
        lambda: client.call("metadata", 12, asked).topics[0].error_code == Error.POLICY_VIOLATION
    )

    client.wait_for_group_coordinator(group)
    admin.set_config(node, "klamm.max.partitions", 100)
    client.create_topic("five", 5)


def test_stored_metadata_makes_room_and_its_limit_can_be_raised(new_broker):
    node = new_broker({"klamm.max.metadata.bytes": 3000})
    client = node.connect()
    config = {"klamm.preferred.leader.rack": "r" * 2000}
    for _ in range(3):
        client.create_topic("heavy", config=config)
        client.delete_topic("heavy")
    client.create_topic("heavy", config=config)
    client.create_topic("light")
    node.restart()
    client = node.connect()
    refusal = configs.try_alter(client, Resource.TOPIC, "light", config)
    assert refusal.error_code == Error.POLICY_VIOLATION
    admin.set_config(node, "klamm.max.metadata.bytes", 0)
    admin.set_config(node, "klamm.preferred.leader.rack", "shorter", topic="heavy")
    admin.set_config(node, "klamm.max.metadata.bytes", 10_000)
    configs.alter(client, Resource.TOPIC, "light", config)


def flood_topics(capped):
    with capped.connect() as client:
        for first in itertools.count(0, 1000):
            names = (f"{n:0249}" for n in range(first, first + 1000))
            if create(client, dict.fromkeys(names, 1))[-1].error_code == Error.POLICY_VIOLATION:
                break
        partition_count = sum(len(topic.partitions) for topic in client.metadata().topics)
        assert partition_count == capped.limit("klamm.max.partitions") >= 7000


@pytest.mark.full
@pytest.mark.timeout(900)
def test_all_the_floods_together_fit_in_the_memory(capped):
    flood_producer_ids(capped, 30_000)
    for what in ("members", "transactional ids", "sessions", "share state", "acls"):
        FLOODS[what](capped, LONG)
    flood_topics(capped)
    ask_at_once(capped, "metadata", 12, {"topics": None}, times=10)
    large = frame(bytes(capped.limit("socket.request.max.bytes")))
    unfinished = capped.send_on_many(20, b"")
    push(unfinished, large, len(large) - 1, lambda sent: max(sent) == len(large) - 1)
    assert capped.metric("klamm_log_producer_states") == capped.limit("klamm.max.producer.states")
    for client in unfinished:
        client.close()
    capped.assert_serves()


def test_an_address_keeps_only_half_of_the_fetch_sessions_from_others(new_broker):
    node = new_broker({"max.incremental.fetch.session.cache.slots": 10})
    greedy, other = node.connect(), node.connect(source="127.0.0.2")
    greedy.create_topic("t")

    def opened(client):
        return sum(Session(client, "t", {0: 0}).id != 0 for _ in range(12))

    assert [opened(greedy), opened(other), opened(greedy), opened(other)] == [10, 5, 0, 0]
