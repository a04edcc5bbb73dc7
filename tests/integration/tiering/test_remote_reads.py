"""Consumers read and search records that are only in the remote tier as they do local ones."""

import random
import time

import pytest

from support.errors import Error
from support.fetching import FOREVER_MS, Session, by_partition, wanted
from support.records import Record, parse_batches
from support.remote_reads import (
    UNVERIFIED_TRANSACTIONS,
    append,
    append_in_transaction,
    close_and_tier,
    end_transaction,
    fetch_records,
    librdkafka_reader,
    list_offset,
    read_batches,
    wait_for_local_start,
)
from support.share_fetching import ONE_NODE, Ack, Queue, acquired_values, deliveries
from support.storage import delete_records, fill, reconnect, value_of
from support.tiering import TIERED, store_config
from support.util import unique, wait_until

LATEST, EARLIEST, MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED, PENDING_UPLOAD = range(-1, -7, -1)
CONFIG = ONE_NODE | UNVERIFIED_TRANSACTIONS | {"remote.fetch.max.wait.ms": 10_000}


@pytest.fixture(scope="module")
def node(module_lab, tmp_path_factory):
    return module_lab.broker(store_config(tmp_path_factory.mktemp("store")) | CONFIG)


@pytest.fixture
def client(node):
    with node.connect() as connection:
        yield connection


def now_ms():
    return int(time.time() * 1000)


def test_every_remote_offset_is_fetched_as_it_was_written(node, client, topic):
    client.create_topic(topic, config=TIERED)
    for first in range(0, 60, 3):
        append(client, topic, [value_of(number) for number in range(first, first + 3)])
    end = close_and_tier(node, topic)

    for offset in range(end):
        fetched = fetch_records(client, topic, offset, limit=1)
        (batch,) = parse_batches(fetched.records)
        first = offset - offset % 3
        assert [int(record.value) for record in batch.records] == [first, first + 1, first + 2]
        assert (fetched.log_start_offset, fetched.high_watermark) == (0, end + 1)
    # The records that an earlier fetch loaded are cut to a later one's offset and limit.
    whole = parse_batches(fetch_records(client, topic, 0).records)
    two_batches = whole[1].raw + whole[2].raw
    assert fetch_records(client, topic, 4, limit=len(two_batches) + 1).records == two_batches
    with librdkafka_reader(node.bootstrap, topic) as poll:
        wait_until(lambda: len(poll()) > end, "every record")
        assert poll() == list(range(end + 1))


def test_records_below_the_log_start_are_out_of_range(node, client, topic):
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    close_and_tier(node, topic)
    fetch_records(client, topic, 11)
    delete_records(client, topic, 15)
    assert client.fetch(topic, 14).error_code == Error.OFFSET_OUT_OF_RANGE
    fetched = fetch_records(client, topic, 15)
    assert (fetched.log_start_offset, parse_batches(fetched.records)[0].base_offset) == (15, 15)


@pytest.mark.parametrize("has_session", [False, True])
def test_one_fetch_serves_several_remote_partitions(node, client, topic, has_session):
    client.create_topic(topic, 4, config=TIERED)
    for partition in range(4):
        fill(client, topic, 3, partition, first=10 * partition)
        close_and_tier(node, topic, partition)
    offsets = dict.fromkeys(range(4), 0)
    session = Session(client, topic, offsets) if has_session else None

    def served_together():
        fields = {"max_wait_ms": FOREVER_MS, "min_bytes": 1}
        if session:
            results = session.fetch_incremental(**fields)
        else:
            results = by_partition(client.call("fetch", 12, fields, topics=wanted(topic, offsets)))
        return sum(bool(result.records) for result in results.values()) == 4 and results

    for partition, result in wait_until(served_together, "all four partitions").items():
        assert int(parse_batches(result.records)[0].records[0].value) == 10 * partition


def test_the_special_offsets_of_list_offsets(node, client, topic):
    def special_offsets():
        queries = (EARLIEST, EARLIEST_LOCAL, LATEST_TIERED, PENDING_UPLOAD, LATEST)
        found = [list_offset(client, topic, query) for query in queries]
        assert all(each.leader_epoch == (0 if each.offset >= 0 else -1) for each in found), found
        return [each.offset for each in found]

    client.create_topic(topic, config=TIERED)
    fill(client, topic, 5)
    assert special_offsets() == [0, 0, -1, 0, 5]
    fill(client, topic, 20)
    close_and_tier(node, topic)
    delete_records(client, topic, 2)
    assert special_offsets() == [2, 25, 24, 25, 26]


def expect_searches(client, topic, timestamps, start):
    """timestamps has one for each offset."""
    live = list(enumerate(timestamps))[start:]
    for wanted_ms in {timestamp + step for timestamp in timestamps for step in (0, 1)}:
        expected = next((record for record in live if record[1] >= wanted_ms), (-1, -1))
        found = list_offset(client, topic, wanted_ms)
        assert (found.offset, found.timestamp) == expected, wanted_ms
    found = list_offset(client, topic, MAX_TIMESTAMP)
    assert (found.offset, found.timestamp) == max(live, key=lambda record: record[1])


def test_searches_by_time_cover_both_tiers(node, client, topic):
    client.create_topic(topic, config=TIERED)
    base = now_ms() - 3_600_000
    timestamps = [base + 10 * n for n in random.Random(7).choices(range(40), k=60)]
    # The largest is remote, and is followed by a lower one in its segment, and by a tie.
    timestamps[17], timestamps[21], timestamps[41] = base + 9000, base + 5000, base + 5000
    for first in range(0, 60, 2):
        records = [Record(value_of(n), timestamp=timestamps[n]) for n in (first, first + 1)]
        append(client, topic, records)
    timestamps.append(base + 200)
    append(client, topic, [Record(bytes(1900), timestamp=timestamps[-1])])
    wait_for_local_start(node, topic, 60)

    expect_searches(client, topic, timestamps, 0)
    delete_records(client, topic, 18)
    expect_searches(client, topic, timestamps, 18)
    timestamps.append(base + 20_000)
    append(client, topic, [Record(b"", timestamp=timestamps[-1])])
    expect_searches(client, topic, timestamps, 18)


def write_transactions(node, client, topic):
    """Writes transactions whose markers are in the same segment, in a later remote one, and in a
    local one. Returns the committed offsets, and {aborted offset: (producer, first offset)}."""
    committed, aborted = [], {}

    def write(producer, sequence, *, commit):
        offset = append_in_transaction(client, topic, producer, sequence)
        if commit:
            committed.append(offset)
        else:
            earlier = (txn for txn in aborted.values() if txn[0] == producer)
            aborted[offset] = next(earlier, (producer, offset))

    for producer, commit in ((1, False), (2, True), (3, False), (4, False)):
        write(producer, 0, commit=commit)
    end_transaction(client, topic, 1, commit=False)
    for sequence in range(1, 14):
        write(2, sequence, commit=True)
        write(3, sequence, commit=False)
    end_transaction(client, topic, 3, commit=False)
    end_transaction(client, topic, 2, commit=True)
    committed.extend(append(client, topic, [value_of(number)]) for number in range(25))
    committed.append(append(client, topic, [bytes(1800)]))
    end_transaction(client, topic, 4, commit=False)
    wait_for_local_start(node, topic, committed[-1])
    return committed, aborted


def test_read_committed_skips_transactions_that_were_aborted_in_later_segments(node, client, topic):
    client.create_topic(topic, config=TIERED)
    committed, aborted = write_transactions(node, client, topic)
    with librdkafka_reader(node.bootstrap, topic) as poll:
        wait_until(lambda: committed[-1] in poll(), "the last committed record")
        assert poll() == committed

    for offset, transaction in aborted.items():
        assert fetch_records(client, topic, offset, limit=1).aborted_transactions is None
        fetched = fetch_records(client, topic, offset, limit=1, isolation_level=1)
        listed = [(txn.producer_id, txn.first_offset) for txn in fetched.aborted_transactions]
        assert transaction in listed
        assert listed == sorted(set(listed), key=lambda txn: txn[1])
        assert set(listed) <= set(aborted.values())


def test_a_share_group_gets_the_committed_remote_records(node):
    queue = Queue(node, {"share.isolation.level": "read_committed"}, topic_config=TIERED)
    committed, _ = write_transactions(node, queue.client, queue.topic)
    member, received = queue.member(), []
    while committed[-1] not in received:
        result = member.poll(max_records=7)
        is_data = {b.base_offset: not b.is_control for b in parse_batches(result.records)}
        received += [offset for offset in deliveries(result) if is_data.get(offset)]
        for acquired in result.acquired_records:
            member.settle(acquired.first_offset, acquired.last_offset, Ack.ACCEPT)
    assert received == committed


def test_a_share_group_starts_by_time_and_copies_dead_letters_from_the_store(node, client):
    dead = unique("dlq.topic")
    client.create_topic(dead, config={"errors.deadletterqueue.group.enable": True})
    settings = {
        "share.auto.offset.reset": "by_duration:PT1H",
        "errors.deadletterqueue.topic.name": dead,
        "errors.deadletterqueue.copy.record.enable": True,
    }
    queue = Queue(node, settings, start_offset=-1, topic_config=TIERED)
    queue.produce([Record(b"old", timestamp=now_ms() - 7_200_000)])
    queue.produce([b"recent"])
    close_and_tier(node, queue.topic)
    member = queue.member()
    assert acquired_values(member.poll()) == [b"recent"]
    member.settle(1, 1, Ack.REJECT)
    assert [r.value for r in wait_until(lambda: client.read_all(dead), "a dead letter")] == [
        b"recent"
    ]


@pytest.mark.parametrize("loses_epochs", [False, True])
def test_remote_records_are_never_out_of_range_after_a_crash(
    new_tiered_broker, topic, loses_epochs
):
    node = new_tiered_broker()
    node.connect().create_topic(topic, config=TIERED)
    fill(node.connect(), topic, 15)
    node.restart()
    fill(reconnect(node, topic), topic, 15, first=15)
    end = close_and_tier(node, topic)
    node.kill()
    if loses_epochs:
        (node.data_dir / f"{topic}-0" / "leader-epoch-checkpoint").unlink()
    client = reconnect(node.start(), topic)

    assert list_offset(client, topic, EARLIEST).offset == 0
    assert list_offset(client, topic, LATEST_TIERED).offset == end - 1
    batches = read_batches(client, topic, 0, end)
    assert [int(batch.records[0].value) for batch in batches] == list(range(30))
    assert list_offset(client, topic, 0).offset == 0
    assert batches[0].leader_epoch < batches[-1].leader_epoch
    assert list_offset(client, topic, EARLIEST).leader_epoch == batches[0].leader_epoch
