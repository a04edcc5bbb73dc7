"""The transaction coordinator's requests, one by one, on Klamm and on Kafka."""

import pytest

from support.admin import reassign, wait_for_partition
from support.errors import Error
from support.fetching import park, unpark, values
from support.records import TRANSACTIONAL, build_batch, parse_batches
from support.util import unique, wait_until

STATE_TOPIC = "__transaction_state"

RETRIABLE = {
    Error.CONCURRENT_TRANSACTIONS,
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
    Error.NOT_ENOUGH_REPLICAS,
}


def settled(send, error_of=lambda reply: reply.error_code):
    """Repeats a request for as long as a client would."""

    def attempt():
        reply = send()
        return error_of(reply) not in RETRIABLE and [reply]

    return wait_until(attempt, "an answer that is final")[0]


class Producer:
    """With bumps it speaks transaction version 2."""

    def __init__(self, client, topic, bumps, name=None, timeout_ms=60000):
        self.client, self.topic, self.bumps = client, topic, bumps
        self.name = name or unique("id")
        self.sequence = 0
        client.find_coordinator(self.name, 1)
        granted = self.init(transaction_timeout_ms=timeout_ms)
        assert granted.error_code == Error.NONE
        self.id, self.epoch = granted.producer_id, granted.producer_epoch

    def call(self, api, version, **fields):
        return self.client.call(api, version, transactional_id=self.name, **fields)

    def init(self, version=4, **fields):
        fields = {"transaction_timeout_ms": 60000, **fields}
        return settled(lambda: self.call("init_producer_id", version, **fields))

    def add(self, *topics, version=3):
        """Returns each topic's error."""
        fields = {
            "v3_and_below_transactional_id": self.name,
            "v3_and_below_producer_id": self.id,
            "v3_and_below_producer_epoch": self.epoch,
            "v3_and_below_topics": [{"name": name, "partitions": [0]} for name in topics],
        }

        def send():
            reply = self.client.call("add_partitions_to_txn", version, fields)
            results = reply.results_by_topic_v3_and_below
            return {r.name: r.results_by_partition[0].partition_error_code for r in results}

        return settled(send, lambda errors: errors[topics[0]])

    def write(self, value, epoch=None, version=None):
        epoch = self.epoch if epoch is None else epoch
        identity = {"producer_id": self.id, "producer_epoch": epoch, "base_sequence": self.sequence}
        batch = build_batch([value], flags=TRANSACTIONAL, **identity)
        fields = {"version": version or (12 if self.bumps else 11), "transactional_id": self.name}
        error = settled(lambda: self.client.produce(self.topic, batch, **fields)).error_code
        self.sequence += error == Error.NONE
        return error

    def begin_with(self, value):
        if not self.bumps:
            assert self.add(self.topic) == {self.topic: Error.NONE}
        assert self.write(value) == Error.NONE

    def end(self, commit, epoch=None, version=None):
        epoch = self.epoch if epoch is None else epoch
        fields = {"producer_id": self.id, "producer_epoch": epoch, "committed": commit}
        reply = settled(lambda: self.call("end_txn", version or (5 if self.bumps else 4), **fields))
        if self.bumps and reply.error_code == Error.NONE:
            self.id, self.epoch, self.sequence = reply.producer_id, reply.producer_epoch, 0
        return reply.error_code

    def describe(self):
        reply = self.client.call("describe_transactions", 0, transactional_ids=[self.name])
        return reply.transaction_states[0]

    def wait_for(self, state):
        wait_until(lambda: self.describe().transaction_state == state, f"the state {state}")


@pytest.fixture
def new_producer(client, topic):
    client.create_topic(topic)
    return lambda bumps, **options: Producer(client, topic, bumps, **options)


either_version = pytest.mark.parametrize("bumps", [False, True], ids=["old", "bumps"])


@either_version
def test_a_reader_stops_at_an_open_transaction_and_is_told_of_an_abort(
    new_producer, client, topic, bumps
):
    producer = new_producer(bumps)
    producer.begin_with(b"doomed")
    held = client.fetch(topic, isolation_level=1)
    assert (held.last_stable_offset, held.high_watermark, held.records) == (0, 1, b"")

    assert producer.end(commit=False) == Error.NONE
    producer.wait_for("CompleteAbort")
    fetched = client.fetch(topic, isolation_level=1)
    aborted = [(each.producer_id, each.first_offset) for each in fetched.aborted_transactions]
    assert aborted == [(producer.id, 0)]
    assert [batch.producer_epoch for batch in parse_batches(fetched.records)] == [0, int(bumps)]


def test_a_parked_reader_that_an_abort_wakes_is_told_of_it(new_producer, any_broker, topic):
    producer = new_producer(bumps=True)
    producer.begin_with(b"doomed")
    with any_broker.connect() as reader:
        park(reader, topic, isolation_level=1)
        assert producer.end(commit=False) == Error.NONE
        fetched = unpark(reader)
    aborted = [(each.producer_id, each.first_offset) for each in fetched.aborted_transactions]
    assert (values(fetched), aborted) == ([b"doomed"], [(producer.id, 0)])


@either_version
@pytest.mark.parametrize("commit", [False, True])
def test_an_end_may_be_repeated_but_not_reversed(new_producer, bumps, commit):
    producer = new_producer(bumps)
    producer.begin_with(b"one")
    assert producer.end(commit) == Error.NONE
    assert producer.end(commit, epoch=0) == Error.NONE
    assert producer.end(not commit, epoch=0) == Error.INVALID_TXN_STATE
    assert producer.epoch == int(bumps)


@either_version
def test_an_empty_transaction_cannot_commit_and_aborts_only_with_bumps(new_producer, bumps):
    producer = new_producer(bumps)
    assert producer.end(commit=True) == Error.INVALID_TXN_STATE
    assert producer.end(commit=False) == (Error.NONE if bumps else Error.INVALID_TXN_STATE)


@pytest.mark.parametrize(
    ("version", "error"), [(10, Error.INVALID_TXN_STATE), (11, Error.TRANSACTION_ABORTABLE)]
)
def test_an_old_producers_late_write_cannot_open_a_transaction(
    new_producer, client, topic, version, error
):
    producer = new_producer(bumps=False)
    producer.begin_with(b"in time")
    assert producer.end(commit=True) == Error.NONE
    producer.wait_for("CompleteCommit")
    assert producer.write(b"late", version=version) == error
    assert [record.value for record in client.read_all(topic)] == [b"in time"]


def test_with_bumps_a_late_request_cannot_touch_the_next_transaction(new_producer):
    producer = new_producer(bumps=True)
    producer.begin_with(b"first")
    assert producer.end(commit=False) == Error.NONE
    producer.begin_with(b"second")
    assert producer.write(b"late", epoch=0) == Error.INVALID_PRODUCER_EPOCH
    assert producer.end(commit=False, epoch=0) == Error.PRODUCER_FENCED
    assert producer.describe().transaction_state == "Ongoing"


def test_a_fenced_producer_hears_the_error_of_its_version(new_producer, topic):
    old = new_producer(bumps=False)
    old.begin_with(b"one")
    assert new_producer(bumps=False, name=old.name).epoch > old.epoch

    stale = {"producer_id": old.id, "producer_epoch": old.epoch}
    assert old.write(b"two") == Error.INVALID_PRODUCER_EPOCH
    for step, error in enumerate([Error.INVALID_PRODUCER_EPOCH, Error.PRODUCER_FENCED]):
        assert old.add(topic, version=1 + step) == {topic: error}
        assert old.end(commit=True, version=1 + step) == error
        assert old.init(3 + step, **stale).error_code == error


def test_a_producer_may_raise_its_own_epoch_and_repeat_the_request(new_producer):
    producer = new_producer(bumps=False)
    own = {"producer_id": producer.id, "producer_epoch": 0}
    assert [producer.init(**own).producer_epoch for _ in range(2)] == [1, 1]
    assert (
        producer.init(**own | {"producer_id": producer.id + 1}).error_code == Error.PRODUCER_FENCED
    )


@pytest.mark.parametrize("timeout_ms", [0, 900_001])
def test_a_timeout_out_of_range_is_refused(new_producer, timeout_ms):
    refusal = new_producer(bumps=False).init(transaction_timeout_ms=timeout_ms)
    assert (refusal.error_code, refusal.producer_id) == (Error.INVALID_TRANSACTION_TIMEOUT, -1)


@either_version
def test_a_commit_after_the_timeout_fails(new_producer, bumps):
    producer = new_producer(bumps, timeout_ms=1000)
    producer.begin_with(b"slow")
    producer.wait_for("CompleteAbort")
    assert producer.describe().producer_epoch == 1
    assert producer.end(commit=True) == (
        Error.INVALID_TXN_STATE if bumps else Error.PRODUCER_FENCED
    )


def test_partitions_are_added_all_together_or_not_at_all(new_producer, topic):
    producer = new_producer(bumps=False)
    assert producer.add(topic, "missing") == {
        topic: Error.OPERATION_NOT_ATTEMPTED,
        "missing": Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert producer.describe().transaction_state == "Empty"


def test_a_transaction_completes_although_its_topic_was_deleted(new_producer, client, topic):
    producer = new_producer(bumps=True)
    producer.begin_with(b"one")
    client.delete_topic(topic)
    assert producer.end(commit=True) == Error.NONE
    producer.wait_for("CompleteCommit")


def test_transactions_are_described_and_listed_by_filter(new_producer, client, topic):
    busy, idle = new_producer(bumps=True), new_producer(bumps=True)
    busy.begin_with(b"one")
    assert [(each.topic, each.partitions) for each in busy.describe().topics] == [(topic, [0])]

    def listed(**filters):
        reply = settled(lambda: client.call("list_transactions", 2, **filters))
        names = {each.transactional_id for each in reply.transaction_states}
        return reply.error_code or names & {busy.name, idle.name}

    assert listed() == {busy.name, idle.name}
    assert listed(state_filters=["Ongoing", "Unheard"]) == {busy.name}
    assert listed(producer_id_filters=[idle.id]) == {idle.name}
    assert listed(state_filters=["Ongoing"], duration_filter=3_600_000) == set()
    assert listed(transactional_id_pattern=f"x|{busy.name}") == {busy.name}
    assert listed(transactional_id_pattern="(") == Error.INVALID_REGULAR_EXPRESSION


def test_an_unused_id_expires(new_broker, topic):
    client = new_broker({"transactional.id.expiration.ms": 200}).connect()
    producer = Producer(client, topic, bumps=True)
    gone = Error.TRANSACTIONAL_ID_NOT_FOUND
    wait_until(lambda: producer.describe().error_code == gone, "the id to expire")
    assert producer.end(commit=False) == Error.INVALID_PRODUCER_ID_MAPPING


def test_new_ids_are_refused_at_the_memory_limit_and_old_ones_go_on(new_broker, topic):
    node = new_broker({"klamm.transaction.max.memory.bytes": 1})
    known = Producer(node.connect(), topic, bumps=True)
    fields = {"transactional_id": "another", "transaction_timeout_ms": 1000}
    refusal = node.connect().call("init_producer_id", 4, fields)
    assert refusal.error_code == Error.COORDINATOR_NOT_AVAILABLE
    node.wait_for_log("klamm.transaction.max.memory.bytes")
    assert known.init().producer_epoch == 1


def test_each_partition_of_a_write_gets_its_own_verdict_from_another_broker(new_cluster, topic):
    replicas = {"transaction.state.log.replication.factor": 1, "transaction.state.log.min.isr": 1}
    cluster = new_cluster(2, replicas | {"transaction.state.log.num.partitions": 1})
    coordinator_id = cluster.connect().find_coordinator("id", 1)
    leader_id = 3 - coordinator_id
    cluster.create_topic(topic, assignment=[[leader_id]] * 3)
    producer = Producer(cluster[coordinator_id].connect(), topic, bumps=False, name="id")
    assert producer.add(topic) == {topic: Error.NONE}

    identity = {"producer_id": producer.id, "producer_epoch": producer.epoch, "base_sequence": 0}
    batch = build_batch([b"value"], flags=TRANSACTIONAL, **identity)
    partitions = [{"index": index, "records": batch} for index in (2, 1, 0)]
    fields = {"transactional_id": "id", "acks": -1, "timeout_ms": 30000}
    client = cluster[leader_id].connect()

    def send():
        data = [{"name": topic, "partition_data": partitions}]
        results = client.call("produce", 11, fields, topic_data=data).responses[0]
        return {result.index: result.error_code for result in results.partition_responses}

    refusal = Error.TRANSACTION_ABORTABLE
    assert settled(send, lambda errors: errors[1]) == {0: Error.NONE, 1: refusal, 2: refusal}


def owe_a_marker(cluster, coordinator, topic):
    """Commits a transaction whose only partition is on broker 3, which is stopped."""
    holder = cluster.add(3).start()
    cluster.create_topic(topic, assignment=[[3]])

    producer = Producer(coordinator.connect(), topic, bumps=True, name="id")
    producer.client = holder.connect()
    assert producer.write(b"owed") == Error.NONE
    holder.stop()
    producer.client = coordinator.connect()
    assert producer.end(commit=True) == Error.NONE
    return producer


def test_a_new_coordinator_writes_the_markers_that_the_old_one_owed(new_cluster, topic):
    replicas = {"transaction.state.log.replication.factor": 2, "transaction.state.log.min.isr": 1}
    cluster = new_cluster(2, replicas | {"transaction.state.log.num.partitions": 1}, controllers=1)
    coordinator = cluster[cluster.connect().find_coordinator("id", 1)]
    successor = cluster.brokers[coordinator is cluster.brokers[0]]
    producer = owe_a_marker(cluster, coordinator, topic)
    coordinator.kill()

    cluster[3].start()
    producer.client = successor.connect()
    producer.wait_for("CompleteCommit")
    fetched = cluster.leader(topic).connect().fetch(topic, isolation_level=1)
    assert (fetched.last_stable_offset, fetched.aborted_transactions) == (2, [])


def test_owed_markers_are_written_after_the_coordinators_partition_is_reassigned(
    new_cluster, topic
):
    replicas = {"transaction.state.log.replication.factor": 2, "transaction.state.log.min.isr": 1}
    cluster = new_cluster(2, replicas | {"transaction.state.log.num.partitions": 1}, controllers=1)
    coordinator_id = cluster.connect().find_coordinator("id", 1)
    coordinator = cluster[coordinator_id]
    producer = owe_a_marker(cluster, coordinator, topic)

    # Dropping a replica starts a new epoch under the same leader.
    assert reassign(coordinator, STATE_TOPIC, [coordinator_id]) == Error.NONE
    wait_for_partition(coordinator, STATE_TOPIC, isr={coordinator_id})

    cluster[3].start()
    producer.wait_for("CompleteCommit")


def test_more_markers_than_are_written_at_once_all_get_their_own_result(broker, topic):
    count = 3000
    topics = [{"name": topic, "partition_indexes": [0, 7, 1]}]
    markers = [
        {"producer_id": number, "producer_epoch": 0, "transaction_result": False, "topics": topics}
        for number in range(count)
    ]
    with broker.connect() as client:
        client.create_topic(topic, 2)
        reply = client.call("write_txn_markers", 1, markers=markers)
        results = [[p.error_code for p in marker.topics[0].partitions] for marker in reply.markers]
        assert results == [[Error.NONE, Error.UNKNOWN_TOPIC_OR_PARTITION, Error.NONE]] * count
        assert [client.list_offset(topic, partition=p).offset for p in (0, 1)] == [count, count]
