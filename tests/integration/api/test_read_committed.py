"""What each isolation level sees of a log that holds transactions. The log is written straight to
disk, so that every marker and segment boundary is exactly where the tests want it."""

import struct

import pytest

from support.errors import Error
from support.fetching import park, values
from support.records import CONTROL, TRANSACTIONAL, Record, build_batch

TOPIC = "transactions"
ABORT, COMMIT = 0, 1
UNCOMMITTED, COMMITTED = {"isolation_level": 0}, {"isolation_level": 1}

# Of (producer, value or marker), one batch each. A new segment starts at offset 3.
LOG = [
    (1, b"aborted last"),
    (2, b"aborted first"),
    (3, b"committed"),
    (2, ABORT),
    (3, COMMIT),
    (1, ABORT),
    (4, b"open"),
    (None, b"plain"),
]
LAST_STABLE = 6


def batch_at(offset):
    producer, content = LOG[offset]
    placed = {"base_offset": offset, "leader_epoch": 0}
    if producer is None:
        return build_batch([content], **placed)
    placed |= {"producer_id": producer, "producer_epoch": 0}
    if isinstance(content, bytes):
        return build_batch([content], flags=TRANSACTIONAL, base_sequence=0, **placed)
    marker = Record(struct.pack(">hi", 0, 0), struct.pack(">hh", 0, content))
    return build_batch([marker], flags=TRANSACTIONAL | CONTROL, **placed)


@pytest.fixture(scope="module")
def started():
    return {}


@pytest.fixture
def client(module_lab, started, kind):
    if kind not in started:
        node = started[kind] = module_lab.broker(kind=kind)
        with node.connect() as client:
            client.create_topic(TOPIC)
        node.stop()
        (node.data_dir / ".kafka_cleanshutdown").unlink()
        directory = node.data_dir / f"{TOPIC}-0"
        for path in directory.glob("0*"):
            path.unlink()
        for offsets in (range(3), range(3, len(LOG))):
            (directory / f"{offsets[0]:020}.log").write_bytes(b"".join(map(batch_at, offsets)))
        node.start()
    with started[kind].connect() as client:
        client.wait_for_topic(TOPIC)
        yield client


def aborted(fetched):
    return [(txn.first_offset, txn.producer_id) for txn in fetched.aborted_transactions]


def test_read_committed_stops_at_the_open_transaction(client):
    fetched = client.fetch(TOPIC, 3, **COMMITTED)
    assert values(fetched) == []
    assert (fetched.last_stable_offset, fetched.high_watermark) == (LAST_STABLE, len(LOG))
    assert client.list_offset(TOPIC, **COMMITTED).offset == LAST_STABLE
    assert client.list_offset(TOPIC, **UNCOMMITTED).offset == len(LOG)


def test_beyond_the_last_stable_offset_there_is_no_error_and_nothing_to_read(client):
    fetched = client.fetch(TOPIC, LAST_STABLE + 1, **COMMITTED)
    assert (fetched.error_code, fetched.records) == (Error.NONE, b"")
    park(client, TOPIC, LAST_STABLE, **COMMITTED)


def test_aborts_in_a_later_segment_are_listed(client, kind):
    fetched = client.fetch(TOPIC, 0, **COMMITTED)
    assert values(fetched) == [b"aborted last", b"aborted first", b"committed"]
    # Kafka lists them in the order of their markers, which some clients get wrong.
    listed = aborted(fetched) if kind == "klamm" else sorted(aborted(fetched))
    assert listed == [(0, 1), (1, 2)]


def test_read_uncommitted_gets_everything_and_no_list(client):
    fetched = client.fetch(TOPIC, 3, **UNCOMMITTED)
    assert (values(fetched), fetched.aborted_transactions) == ([b"open", b"plain"], None)


def test_describe_producers_shows_where_the_open_transaction_starts(client):
    reply = client.call("describe_producers", 0, topics=[{"name": TOPIC, "partition_indexes": [0]}])
    producers = reply.topics[0].partitions[0].active_producers
    starts = {producer.producer_id: producer.current_txn_start_offset for producer in producers}
    assert starts == {1: -1, 2: -1, 3: -1, 4: LAST_STABLE}
