"""Offsets that are committed as part of a transaction."""

import confluent_kafka
import pytest

from support.errors import Error
from support.groups import ClassicMember, form_group
from support.util import WAIT_SECONDS, unique, wait_until

BROKER_CONFIG = {"transaction.state.log.num.partitions": 2}
RETRIABLE = (
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
    Error.CONCURRENT_TRANSACTIONS,
)


def settled(attempt, error_of=lambda reply: reply.error_code):
    """The first outcome that is no reason to try again."""

    def outcome():
        reply = attempt()
        return error_of(reply) not in RETRIABLE and [reply]

    return wait_until(outcome)[0]


class Producer:
    """From version 5 of TxnOffsetCommit it follows version 2 of the transaction protocol."""

    def __init__(self, client, group, topic, version, name=None):
        self.client, self.group, self.version = client, group, version
        self.topic = {"name": topic, "topic_id": client.describe_topic(topic).topic_id}
        self.name = name or unique("producer")
        client.find_coordinator(self.name, key_type=1)
        fields = {"transactional_id": self.name, "transaction_timeout_ms": 60000}
        self._take_id(settled(lambda: client.call("init_producer_id", 4, fields)))

    def _take_id(self, reply):
        assert reply.error_code == Error.NONE
        self.identity = {
            "transactional_id": self.name,
            "producer_id": reply.producer_id,
            "producer_epoch": reply.producer_epoch,
        }

    def request(self, offset, partition=0, **fields):
        partitions = [{"partition_index": partition, "committed_offset": offset}]
        topics = [self.topic | {"partitions": partitions}]
        return self.identity | {"group_id": self.group, "topics": topics} | fields

    def try_commit(self, offset, partition=0, **fields):
        request = self.request(offset, partition, **fields)

        def attempt():
            reply = self.client.call("txn_offset_commit", self.version, request)
            return reply.topics[0].partitions[0]

        return settled(attempt).error_code

    def commit(self, offset, **fields):
        if self.version < 5:
            request = self.identity | {"group_id": self.group}
            added = settled(lambda: self.client.call("add_offsets_to_txn", 3, request))
            assert added.error_code == Error.NONE
        return self.try_commit(offset, **fields)

    def end(self, committed):
        version = 5 if self.version >= 5 else 3
        request = self.identity | {"committed": committed}
        reply = settled(lambda: self.client.call("end_txn", version, request))
        assert reply.error_code == Error.NONE
        if version >= 5:
            self._take_id(reply)


def fetch(client, group, topic, *, require_stable):
    topics = [{"name": topic, "partition_indexes": [0]}]
    reply = client.call(
        "offset_fetch", 7, group_id=group, topics=topics, require_stable=require_stable
    )
    return reply.topics[0].partitions[0]


def stable_offset(client, group, topic):
    def outcome():
        fetched = fetch(client, group, topic, require_stable=True)
        return fetched.error_code != Error.UNSTABLE_OFFSET_COMMIT and fetched

    return wait_until(outcome, "the transaction to end").committed_offset


@pytest.fixture
def producer(client, group, topic):
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    return lambda *arguments: Producer(client, group, topic, *arguments)


@pytest.mark.parametrize("version", range(7))
def test_an_offset_counts_once_its_transaction_commits(producer, client, group, topic, version):
    one = producer(version)
    client.commit_offset(group, topic, 1)
    assert one.commit(2) == Error.NONE
    assert one.try_commit(2, partition=1) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert fetch(client, group, topic, require_stable=False).committed_offset == 1
    unstable = fetch(client, group, topic, require_stable=True)
    assert (unstable.error_code, unstable.committed_offset) == (Error.UNSTABLE_OFFSET_COMMIT, -1)
    one.end(committed=False)
    assert stable_offset(client, group, topic) == 1

    assert [one.commit(3), one.try_commit(4)] == [Error.NONE, Error.NONE]
    one.end(committed=True)
    assert stable_offset(client, group, topic) == 4


def end_and_commit_at_once(one, offset):
    """Sends the commit right behind the EndTxn, with the epoch that this will return."""
    one.client.send("end_txn", 5, one.identity | {"committed": True})
    one.identity["producer_epoch"] += 1
    one.client.send("txn_offset_commit", 5, one.request(offset))
    ended, committed = one.client.receive(), one.client.receive()
    assert (ended.error_code, ended.producer_epoch) == (Error.NONE, one.identity["producer_epoch"])
    error = committed.topics[0].partitions[0].error_code
    return one.commit(offset) if error in RETRIABLE else error


def test_transactions_with_only_offsets_run_back_to_back(any_broker, client, topic):
    """Whether a commit overtakes the marker of the transaction before depends on which threads
    have the connection and the two coordinators, so this tries many connections and ids."""
    client.create_topic(topic)
    for _ in range(40):
        group = unique("group")
        client.wait_for_group_coordinator(group)
        with any_broker.connect() as own:
            one = Producer(own, group, topic, 5)
            assert one.commit(0) == Error.NONE
            assert [end_and_commit_at_once(one, n) for n in range(1, 6)] == [Error.NONE] * 5
            one.end(committed=False)
        assert stable_offset(client, group, topic) == 4


@pytest.mark.parametrize(
    ("version", "error"), [(3, Error.INVALID_TXN_STATE), (4, Error.TRANSACTION_ABORTABLE)]
)
def test_a_commit_outside_its_transaction_leaves_none_hanging(
    producer, client, group, topic, version, error
):
    one = producer(version)
    assert one.try_commit(1) == error
    one.commit(2)
    one.end(committed=True)
    assert stable_offset(client, group, topic) == 2
    assert one.try_commit(3) == error
    assert fetch(client, group, topic, require_stable=True).committed_offset == 2


def test_at_the_limit_of_producer_states_a_commit_is_told_to_retry(new_broker, group, topic):
    client = new_broker({"klamm.max.producer.states": 1}).connect()
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    requests = [Producer(client, group, topic, 5).request(1) for _ in range(9)]
    replies = [client.call("txn_offset_commit", 5, request) for request in requests]
    errors = [reply.topics[0].partitions[0].error_code for reply in replies]
    # Every partition has room for eight, whatever the limit.
    assert errors == [Error.NONE] * 8 + [Error.COORDINATOR_NOT_AVAILABLE]


@pytest.mark.parametrize("version", [3, 5])
def test_a_fenced_producer_disturbs_nobody(any_broker, producer, client, group, topic, version):
    old = producer(version)
    old.commit(1)
    producer(version, old.name)
    assert stable_offset(client, group, topic) == -1
    assert old.try_commit(2) == Error.INVALID_PRODUCER_EPOCH
    if not any_broker.is_kafka:
        assert any_broker.metrics().total("klamm_coordinator_failed_writes_total") == 0


@pytest.mark.parametrize("version", [3, 6])
def test_a_fenced_member_cannot_commit_through_a_producer(any_broker, producer, group, version):
    one = producer(version)
    stranger = {"member_id": "nobody", "generation_id_or_member_epoch": 1}
    unknown_group = Error.GROUP_ID_NOT_FOUND if version >= 6 else Error.ILLEGAL_GENERATION
    assert one.commit(1, **stranger) == unknown_group

    member = ClassicMember(any_broker, group)
    form_group(member)
    assert one.commit(1, **stranger) == Error.UNKNOWN_MEMBER_ID
    for generation, error in [(2, Error.ILLEGAL_GENERATION), (1, Error.NONE)]:
        assert one.commit(1, member_id=member.id, generation_id_or_member_epoch=generation) == error
    one.end(committed=False)


@pytest.mark.parametrize("committed", [False, True])
def test_a_pending_offset_outlives_a_kill(new_broker, group, topic, committed):
    broker = new_broker(BROKER_CONFIG)
    client = broker.connect()
    client.create_topic(topic)
    client.wait_for_group_coordinator(group)
    one = Producer(client, group, topic, 5)
    assert one.commit(7) == Error.NONE

    for step in ("pending", "ended"):
        broker.restart(kill=True)
        one.client = client = broker.connect()
        client.wait_for_group_coordinator(group)
        if step == "pending":
            fetched = fetch(client, group, topic, require_stable=True)
            assert fetched.error_code == Error.UNSTABLE_OFFSET_COMMIT
            one.end(committed)
        assert stable_offset(client, group, topic) == (7 if committed else -1)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_librdkafka_commits_what_it_consumed_across_brokers(new_cluster, group, topic, protocol):
    cluster = new_cluster(3, BROKER_CONFIG)
    cluster.create_topic(topic)
    cluster.leader(topic).connect().produce(topic, [b"x"] * 6)
    common = {"bootstrap.servers": cluster.bootstrap}
    consumer = confluent_kafka.Consumer(
        common
        | {"group.id": group, "group.protocol": protocol}
        | {"auto.offset.reset": "earliest", "enable.auto.commit": False}
    )
    consumer.subscribe([topic])
    partition = [confluent_kafka.TopicPartition(topic, 0)]
    for number in range(6):
        # Each id may have its coordinator on another broker than the group's.
        producer = confluent_kafka.Producer(common | {"transactional.id": f"id-{number // 2}"})
        producer.init_transactions(WAIT_SECONDS)
        producer.begin_transaction()
        assert consumer.poll(WAIT_SECONDS).offset() == number
        metadata = consumer.consumer_group_metadata()
        producer.send_offsets_to_transaction(consumer.position(partition), metadata, WAIT_SECONDS)
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(WAIT_SECONDS)
        assert consumer.committed(partition, WAIT_SECONDS)[0].offset == number + 1 - number % 2
    consumer.close()
