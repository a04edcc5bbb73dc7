"""A crash has left a compacted segment as *.swap, and its offsets or its length may be wrong."""

import struct

import pytest

from support.records import parse_batches
from support.storage import SMALL_SEGMENTS, files, fill, numbers, reconnect

EVERYTHING = list(range(40))


class Partition:
    """The files of a stopped broker, with segments at 0, 11, 22 and 33, and one record a batch."""

    def __init__(self, broker, topic):
        self.broker, self.topic = broker, topic
        client = broker.connect()
        client.create_topic(topic, config=SMALL_SEGMENTS)
        fill(client, topic, len(EVERYTHING))
        broker.stop()
        self.batches = parse_batches(b"".join(path.read_bytes() for path in files(broker, topic)))

    def path(self, base_offset, suffix):
        return self.broker.data_dir / f"{self.topic}-0" / f"{base_offset:020}{suffix}"

    def write_swap(self, offsets, last_moved_to=None, indexed=None):
        batches = [self.batches[offset].raw for offset in offsets]
        if last_moved_to is not None:
            batches[-1] = struct.pack(">q", last_moved_to) + batches[-1][8:]
        self.path(0, ".log.swap").write_bytes(b"".join(batches))
        if indexed is not None:
            entry = struct.pack(">qi", self.batches[indexed].max_timestamp, indexed)
            self.path(0, ".timeindex.swap").write_bytes(entry)

    def mark_deleted(self, *base_offsets):
        for base_offset in base_offsets:
            for suffix in (".log", ".index", ".timeindex"):
                self.path(base_offset, suffix).rename(self.path(base_offset, suffix + ".deleted"))

    def remove(self, *base_offsets):
        self.mark_deleted(*base_offsets)
        for path in files(self.broker, self.topic, ".deleted"):
            path.unlink()

    def start_and_read(self):
        read = numbers(reconnect(self.broker.start(), self.topic), self.topic)
        assert not files(self.broker, self.topic, ".swap")
        return read

    def kept_aside(self):
        paths = files(self.broker, self.topic, ".damaged")
        return {int(b.records[0].value) for path in paths for b in parse_batches(path.read_bytes())}


@pytest.fixture
def partition(new_broker, topic):
    return Partition(new_broker(), topic)


@pytest.mark.parametrize("deleted", [(), (0,), (0, 11), (11,)])
@pytest.mark.parametrize(
    ("offsets", "last_moved_to"),
    [([3, 15, 21], None), ([3, 15, 21], 23), ([3, 15, 20], 21), ([3, 15], None), ([], None)],
    ids=["sound", "moved to the next segment", "moved by one", "cut", "cut to nothing"],
)
def test_the_original_segments_are_preferred(partition, deleted, offsets, last_moved_to):
    partition.write_swap(offsets, last_moved_to)
    partition.mark_deleted(*deleted)

    assert partition.start_and_read() == EVERYTHING
    assert partition.kept_aside() == (set(offsets) if last_moved_to else set())


@pytest.mark.parametrize(
    ("removed", "offsets", "expected"),
    [
        ((0,), [3, 15, 21], [3, *range(11, 40)]),
        ((0,), [3, 15], [3, *range(11, 40)]),
        ((0,), [15, 21], list(range(11, 40))),
        ((0, 11), [3, 15, 21], [3, 15, *range(21, 40)]),
    ],
)
def test_a_swap_supplies_only_the_segments_that_are_gone(partition, removed, offsets, expected):
    partition.write_swap(offsets, indexed=offsets[-1])
    partition.remove(*removed)

    assert partition.start_and_read() == expected
    assert not partition.kept_aside()
    assert partition.broker.connect().list_offset(partition.topic, -2).offset == 0


@pytest.mark.parametrize(
    ("offsets", "last_moved_to", "indexed"),
    [([3, 15, 21], 23, None), ([3, 15, 20], 21, 20), ([3, 15], None, 21)],
    ids=["moved to the next segment", "moved by one", "cut"],
)
def test_a_wrong_swap_without_originals_ends_the_log(partition, offsets, last_moved_to, indexed):
    partition.write_swap(offsets, last_moved_to, indexed)
    partition.remove(0, 11)

    assert partition.start_and_read() == []
    partition.broker.wait_for_log(r"ERROR.*0\.log\.swap is damaged")
    assert partition.kept_aside() == {*offsets, *range(22, 40)}


def test_a_swap_replaces_a_damaged_original(partition):
    partition.write_swap([3, 8])
    with partition.path(0, ".log").open("r+b") as file:
        file.seek(5 * len(partition.batches[0].raw) + 100)
        file.write(b"\x7f")

    assert partition.start_and_read() == [3, 8, *range(11, 40)]
    assert len(files(partition.broker, partition.topic, ".damaged")) == 1


def test_a_segment_that_an_earlier_swap_replaced_stays_deleted(partition):
    partition.mark_deleted(11)
    partition.path(11, ".snapshot").unlink()
    partition.write_swap([3, 25])

    assert partition.start_and_read() == [*range(11), *range(22, 40)]
