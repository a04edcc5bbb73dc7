"""Fetching records that are far behind the log end: the page cache checks, and reading ahead."""

import os

import pytest

from support.disk import SlowIO
from support.disk.preload import preload
from support.errors import Error
from support.fetching import FOREVER_MS, by_partition, values, wanted
from support.pki import new_authority
from support.util import wait_until

RECORD_BYTES, RECORDS_PER_FETCH = 100_000, 3
FETCH_BYTES = RECORDS_PER_FETCH * RECORD_BYTES + 1000


def write_backlog(broker, topic, count):
    """Returns the values. The restart makes the broker forget where its batches are."""
    sent = [os.urandom(RECORD_BYTES) for _ in range(count)]
    with broker.connect() as client:
        client.create_topic(topic)
        for value in sent:
            assert client.produce(topic, [value]).error_code == Error.NONE
    broker.restart()
    with broker.connect() as client:
        wait_until(lambda: client.list_offset(topic).offset == count, "the partition's leader")
    return sent


def fetch(client, topic, offset, limit=FETCH_BYTES):
    """A response may be empty, if the disk takes very long."""
    return wait_until(lambda: values(client.fetch(topic, offset, limit=limit)), "records")


def test_a_cold_consumer_finds_its_next_fetch_loaded_and_little_more(new_broker, topic):
    broker = new_broker(start=False)
    io = SlowIO(broker)
    broker.start()
    sent = write_backlog(broker, topic, 50)

    def cold_bytes():
        return broker.metrics().total("klamm_log_cold_read_bytes_total")

    def wait_for_read_ahead():
        wait_until(
            lambda: broker.metrics().total("klamm_executor_jobs", executor="disk-read-ahead") == 0,
            "the read-ahead",
        )

    with broker.connect() as client, io.delay("read", f"*/{topic}-0/*.log", 1):
        assert fetch(client, topic, 0) == sent[:RECORDS_PER_FETCH]
        first_fetch_bytes = cold_bytes()
        assert first_fetch_bytes > 0
        for offset in range(RECORDS_PER_FETCH, 15, RECORDS_PER_FETCH):
            wait_for_read_ahead()
            assert fetch(client, topic, offset) == sent[offset : offset + RECORDS_PER_FETCH]
        assert cold_bytes() == first_fetch_bytes
        assert broker.metrics().total("klamm_log_read_aheads_total") > 0

        wait_for_read_ahead()
        assert fetch(client, topic, 45) == sent[45:48]
        assert cold_bytes() > first_fetch_bytes, "it read more than ten fetches ahead"


def test_a_woken_fetch_does_not_take_another_partitions_last_batch_for_cached(new_broker, topic):
    """max_bytes allows one cold read at first. Its end wakes the fetch, which then turns to the
    second partition, whose disk hangs."""
    broker = new_broker(start=False)
    io = SlowIO(broker)
    client = broker.start().connect()
    client.create_topic(topic, 2)
    sent = os.urandom(RECORD_BYTES)
    for partition in (0, 1):
        assert client.produce(topic, [sent], partition).error_code == Error.NONE

    def fetch_both():
        limits = {"max_wait_ms": FOREVER_MS, "min_bytes": 1, "max_bytes": 1 << 20}
        reply = client.call("fetch", 12, limits, topics=wanted(topic, {0: 0, 1: 0}))
        fetched = {index: values(partition) for index, partition in by_partition(reply).items()}
        return fetched[0] and fetched

    with io.delay("read", f"*/{topic}-0/*.log", 1), io.hold("read", f"*/{topic}-1/*.log"):
        assert wait_until(fetch_both, "records") == {0: [sent], 1: []}


@pytest.mark.parametrize("environment", [{}, {"NO_NOWAIT": "1"}], ids=["ext4", "overlayfs"])
def test_without_cachestat_no_mutex_is_held_while_the_page_cache_is_checked(
    new_broker, topic, environment
):
    broker = new_broker(start=False)
    log = broker.directory / "mincore-calls"
    preload(broker, "old_kernel")
    broker.env |= environment | {"MINCORE_LOG": str(log)}
    broker.start()
    sent = write_backlog(broker, topic, 12)
    log.write_text("")

    with broker.connect() as client:
        assert client.produce(topic, [b"recent"]).error_code == Error.NONE
        assert fetch(client, topic, 12) == [b"recent"]
        assert fetch(client, topic, 1) == sent[1:4]
        with next((broker.data_dir / f"{topic}-0").glob("*.log")).open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert fetch(client, topic, 5) == sent[5:8]
    assert set(log.read_text().split()) == {"0"}


def test_a_response_of_many_turns_arrives_whole_over_tls(new_broker, topic, tmp_path):
    identity = new_authority(tmp_path).issue()
    listeners = {"PLAINTEXT": "PLAINTEXT", "SSL": "SSL"}
    broker = new_broker(identity.broker_config(), listeners=listeners)
    sent = write_backlog(broker, topic, 50)
    with broker.connect("SSL", tls=identity.client_context()) as client:
        assert fetch(client, topic, 0, limit=50 << 20) == sent
        assert fetch(client, topic, 7) == sent[7:10]
