"""A store that is slow or down holds back only the records that are in it, and the reads of it stay
within their quota and their memory."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.admin import set_config
from support.disk.slow import SlowIO
from support.drivers import Driver
from support.errors import Error
from support.fetching import FOREVER_MS, Session, by_partition, values, wanted
from support.records import Record, parse_batches
from support.remote_reads import (
    append,
    close_and_tier,
    fetch_records,
    librdkafka_reader,
    list_offset,
    read_batches,
    wait_for_local_start,
)
from support.share_fetching import ONE_NODE, Ack, Queue, acquired_values
from support.storage import files, fill, reconnect, value_of
from support.tiering import EARLIEST_LOCAL, LATEST_TIERED, TIERED, store_config, wait_until_remote
from support.util import wait_until

REMOTE, LOCAL = 0, 1
MAX_TIMESTAMP = -3
LONG_POLL = {"max_wait_ms": FOREVER_MS, "min_bytes": 1}
ERRORS = "klamm_tiered_fetch_errors_total"
QUOTA = "remote.log.manager.fetch.max.bytes.per.second"


class TieredNode:
    """A broker in whose store a test can take away or hold a topic's objects."""

    def __init__(self, lab, store, config):
        self.store = store
        self.node = lab.broker(store_config(store) | ONE_NODE | config, start=False)
        self.slow = SlowIO(self.node)
        self.node.start()

    def create_topic(self, topic):
        """Partition REMOTE gets 20 remote records, and LOCAL none. Returns a connection."""
        client = self.node.connect()
        client.create_topic(topic, 2, config=TIERED)
        fill(client, topic, 20, REMOTE)
        close_and_tier(self.node, topic, REMOTE)
        return client

    def _directory(self, topic):
        (directory,) = self.store.glob(f"{topic}-*")
        return directory

    def hold(self, topic):
        return self.slow.hold("late_read", self._directory(topic))

    @contextlib.contextmanager
    def outage(self, topic):
        directory, away = self._directory(topic), self.store.with_name("away")
        directory.rename(away)
        try:
            yield
        finally:
            away.rename(directory)

    def wait_for_failed_reads(self, count, meanwhile=lambda: None):
        before = self.node.metrics().value(ERRORS)

        def has_failed():
            meanwhile()
            return self.node.metrics().value(ERRORS) >= before + count

        wait_until(has_failed, f"{count} failed reads")


@pytest.fixture(scope="module")
def tiered(module_lab, tmp_path_factory):
    return TieredNode(module_lab, tmp_path_factory.mktemp("tiered") / "store", {})


@pytest.mark.parametrize("has_session", [False, True])
def test_a_store_that_hangs_delays_no_local_partition_of_the_same_fetch(
    lab, store, topic, has_session
):
    tiered = TieredNode(lab, store, {"remote.fetch.max.wait.ms": FOREVER_MS})
    client, producer = tiered.create_topic(topic), tiered.node.connect()
    session = Session(client, topic, {LOCAL: 0}) if has_session else None

    def send_fetch(local_offset, **fields):
        offsets = {REMOTE: 0, LOCAL: local_offset}
        if session:
            session.send(offsets, **fields)
        else:
            client.send("fetch", 12, fields, topics=wanted(topic, offsets))

    with tiered.hold(topic) as rule:
        # With nothing local, the fetch waits for the store even beyond its max_wait_ms.
        send_fetch(0, max_wait_ms=0)
        rule.wait_for_callers()
        assert not client.is_readable()
        append(producer, topic, [b"wakes the fetch"], LOCAL)
        assert values(by_partition(client.receive())[LOCAL]) == [b"wakes the fetch"]

        append(producer, topic, [b"is there already"], LOCAL)
        send_fetch(1, **LONG_POLL)
        assert values(by_partition(client.receive())[LOCAL]) == [b"is there already"]
        assert rule.waiting > 0

    # Although every fetch now responds at once, the remote partition is not starved.
    def remote_records():
        send_fetch(0, **LONG_POLL)
        results = by_partition(client.receive())
        return REMOTE in results and values(results[REMOTE])

    assert wait_until(remote_records, "the remote records")[0] == value_of(0)


def test_a_store_that_hangs_delays_no_local_partition_of_a_share_fetch(tiered):
    queue = Queue(tiered.node, partitions=2, topic_config=TIERED)
    queue.produce([b"remote"], REMOTE)
    close_and_tier(tiered.node, queue.topic, REMOTE)
    member = queue.member((LOCAL, REMOTE))
    with tiered.hold(queue.topic) as rule:
        wait_until(lambda: member.fetch() and rule.waiting, "a read of the store")
        queue.produce([b"local"], LOCAL)
        assert acquired_values(member.poll()) == [b"local"]
    member.partitions = (REMOTE, LOCAL)
    assert acquired_values(member.poll()) == [b"remote"]


def test_a_search_of_a_store_that_hangs_times_out_and_delays_no_local_search(tiered, topic):
    client = tiered.create_topic(topic)
    recent = int(time.time() * 1000) + 60_000
    offset = append(client, topic, [Record(b"", timestamp=recent)], REMOTE)
    with tiered.hold(topic):
        for _ in range(12):  # More than there are threads.
            found = client.list_offset(topic, 0, version=10, timeout_ms=20)
            assert found.error_code == Error.REQUEST_TIMED_OUT
        assert list_offset(client, topic, recent).offset == offset
        assert list_offset(client, topic, MAX_TIMESTAMP).offset == offset
    assert list_offset(client, topic, 0).offset == 0


def test_a_store_that_is_down_gives_a_retriable_error_for_remote_records_only(tiered, topic):
    client = tiered.create_topic(topic)
    with tiered.outage(topic):
        assert client.fetch(topic, 0, **LONG_POLL).error_code == Error.KAFKA_STORAGE_ERROR
        assert client.list_offset(topic, 0).error_code == Error.KAFKA_STORAGE_ERROR
        append(client, topic, [b"local"], LOCAL)
        reply = client.call("fetch", 12, LONG_POLL, topics=wanted(topic, {REMOTE: 0, LOCAL: 0}))
        assert values(by_partition(reply)[LOCAL]) == [b"local"]
        assert client.fetch(topic, 20).error_code == Error.NONE
    assert len(read_batches(client, topic, 0, 20)) == 20
    tiered.node.wait_for_log(rf"cannot read {topic}-0 at offset 0: .*{tiered.store}")


def test_librdkafka_waits_for_a_store_that_is_down(tiered, topic):
    tiered.create_topic(topic)
    quick = {"fetch.wait.max.ms": 50, "fetch.error.backoff.ms": 50}
    with contextlib.ExitStack() as stack:
        with tiered.outage(topic):
            poll = stack.enter_context(librdkafka_reader(tiered.node.bootstrap, topic, quick))
            tiered.wait_for_failed_reads(3, poll)
            assert poll() == []
        wait_until(lambda: len(poll()) == 21, "every record")
        assert poll() == list(range(21))


@pytest.mark.full
def test_the_java_client_waits_for_a_store_that_is_down(tiered, topic, group):
    client = tiered.node.connect()
    client.create_topic(topic, config=TIERED)
    for number in range(30):
        append(client, topic, [Record(value_of(number), b"key", headers=(("n", b"0"),))])
    wait_until_remote(tiered.node, topic)
    with contextlib.closing(Driver("java", tiered.node.bootstrap)) as java:
        with ThreadPoolExecutor(1) as pool, tiered.outage(topic):
            lines = pool.submit(java, "consume", topic, group, 30)
            tiered.wait_for_failed_reads(4)
            assert not lines.done()
        assert [int(line.split()[1]) for line in lines.result()] == list(range(30))


def test_a_node_stops_while_a_dead_letter_waits_for_the_store(lab, store):
    tiered = TieredNode(lab, store, {})
    client = tiered.node.connect()
    client.create_topic("dlq.letters", config={"errors.deadletterqueue.group.enable": True})
    settings = {
        "errors.deadletterqueue.topic.name": "dlq.letters",
        "errors.deadletterqueue.copy.record.enable": True,
    }
    queue = Queue(tiered.node, settings, topic_config=TIERED)
    queue.produce([b"rejected"])
    member = queue.member()
    member.poll()
    close_and_tier(tiered.node, queue.topic)
    with tiered.outage(queue.topic):
        member.settle(0, 0, Ack.REJECT)
        tiered.wait_for_failed_reads(1)
        tiered.node.stop()
    client = reconnect(tiered.node.start(), "dlq.letters")
    queue.member().fetch()
    letters = wait_until(lambda: client.read_all("dlq.letters"), "the dead letter")
    assert [letter.value for letter in letters] == [b"rejected"]


def test_a_damaged_local_segment_is_replaced_by_its_copy(new_tiered_broker, topic):
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED | {"local.retention.bytes": -2})
    fill(client, topic, 40)
    paths = files(node, topic)
    last_copied = int(paths[-1].stem) - 1
    wait_until(
        lambda: list_offset(client, topic, LATEST_TIERED).offset == last_copied, "the copies"
    )
    with paths[1].open("r+b") as file:
        file.seek(100)
        file.write(b"!")
    set_config(node, "klamm.log.scrub.interval.ms", 1)
    wait_for_local_start(node, topic, int(paths[2].stem))
    batches = read_batches(client, topic, 0, 40)
    assert [batch.records[0].value for batch in batches] == [value_of(n) for n in range(40)]


def test_the_fetch_quota_holds_back_remote_records_only(lab, store, topic):
    tiered = TieredNode(lab, store, {QUOTA: 1})
    client = tiered.create_topic(topic)
    offset = len(parse_batches(fetch_records(client, topic, 0).records))
    assert offset < 20
    held = client.fetch(topic, offset, **LONG_POLL)
    assert (held.error_code, held.records, held.high_watermark) == (Error.NONE, b"", 21)
    assert client.fetch(topic, 20).records
    set_config(tiered.node, QUOTA, 1 << 30)
    assert parse_batches(fetch_records(client, topic, offset).records)[0].base_offset == offset


def test_records_that_are_not_fetched_stay_within_the_memory_limit(lab, store, topic):
    limit = 400_000
    node = TieredNode(lab, store, {"klamm.tiered.fetch.max.memory.bytes": limit}).node
    client = node.connect()
    client.create_topic(topic, config=TIERED | {"internal.segment.bytes": 1_000_000})
    contents = [os.urandom(45_000) for _ in range(23)]
    for value in contents:
        append(client, topic, [value])
    wait_until(
        lambda: list_offset(client, topic, EARLIEST_LOCAL).offset == 22, "the segment to be remote"
    )

    # Backwards, no fetch continues where another ended, so no load is known to be finished with.
    most = 0
    for offset in reversed(range(22)):
        (batch,) = parse_batches(fetch_records(client, topic, offset, limit=50_000).records)
        assert batch.records[0].value == contents[offset]
        most = max(most, node.metrics().value("klamm_tiered_fetch_memory_bytes"))
    assert 45_000 < most <= limit
