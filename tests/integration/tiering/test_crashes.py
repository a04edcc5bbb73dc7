"""A broker is killed at each step of a copy and of a deletion. It loses no record, and leaves no
object behind."""

import contextlib

import pytest

from support.client import EARLIEST
from support.disk import FaultyDisk, SlowIO
from support.storage import delete_records, files, fill, numbers, reconnect, reconnect_synced
from support.tiering import (
    METADATA_TOPIC,
    TIERED,
    WAITING_FETCHES,
    special_offset,
    store_config,
    stored_starts,
    wait_until_remote,
    wait_until_tidy,
)
from support.util import wait_until

COUNT = 30

# Each step is a list of calls. The broker is held at each in turn, and killed at the last.
RECORD = ("write", f"*/{METADATA_TOPIC}-*.log")
COPY_STEPS = {
    "recording the start": [RECORD],
    "writing the log": [("write", "{store}/*/0/*")],
    "publishing the indexes": [("rename", "{store}/*.indexes*")],
    "publishing the manifest": [("rename", "{store}/*.rsm-manifest*")],
    "recording the end": [("rename", "{store}/*.rsm-manifest*"), RECORD],
}
DELETION_STEPS = {
    "recording the start": [RECORD],
    "deleting the manifest": [("remove", "{store}/*.rsm-manifest")],
    "deleting the log": [("remove", "{store}/*.log")],
    "recording the end": [("remove", "{store}/*.log"), RECORD],
}


@pytest.fixture
def node(new_tiered_broker, topic):
    node = new_tiered_broker(start=False)
    node.slow = SlowIO(node)
    with node.start().connect() as client:
        client.create_topic(topic, config=TIERED)
        client.wait_for_topic(METADATA_TOPIC)
    return node


@contextlib.contextmanager
def killed_at(node, store, calls):
    def hold(call):
        return node.slow.hold(call[0], call[1].format(store=store))

    rule = hold(calls[0])
    yield
    for call in calls[1:]:
        rule.wait_for_callers()
        with rule:
            rule = hold(call)
    with rule:
        rule.wait_for_callers()
        node.kill()


def read_from(node, topic, offset):
    client = reconnect_synced(node, topic)
    wait_until(lambda: client.fetch(topic, offset).records, "a remote read")
    return numbers(client, topic, offset=offset)


def assert_tidy(node, store, topic):
    reconnect_synced(node, METADATA_TOPIC)
    return wait_until_tidy(store, topic, lambda _: node)


@pytest.mark.parametrize("step", COPY_STEPS)
def test_a_copy_is_repeated(node, store, topic, step):
    with killed_at(node, store, COPY_STEPS[step]):
        fill(node.connect(), topic, COUNT)
    starts = [int(path.stem) for path in files(node, topic)]
    assert starts[0] == 0
    wait_until_remote(node.start(), topic)
    assert assert_tidy(node, store, topic) == len(starts) - 1
    assert read_from(node, topic, 0) == list(range(COUNT))


@pytest.mark.parametrize("step", DELETION_STEPS)
def test_a_deletion_is_finished(node, store, topic, step):
    client = node.connect()
    fill(client, topic, COUNT)
    wait_until_remote(node, topic)
    kept = stored_starts(store, topic)[1:]
    with killed_at(node, store, DELETION_STEPS[step]):
        wanted = {"name": topic, "partitions": [{"partition_index": 0, "offset": kept[0]}]}
        client.send("delete_records", 2, topics=[wanted], timeout_ms=30000)
    assert read_from(node.start(), topic, kept[0]) == list(range(kept[0], COUNT))
    if step == "recording the start":  # The request was not answered, so the client repeats it.
        delete_records(node.connect(), topic, kept[0])
    wait_until(lambda: stored_starts(store, topic) == kept, "the deletion")
    assert assert_tidy(node, store, topic) == len(kept)


@pytest.mark.parametrize("step", ["recording the start", "deleting the log"])
def test_a_deleted_topics_objects_are_deleted(node, store, topic, step):
    client = node.connect()
    fill(client, topic, COUNT)
    wait_until_remote(node, topic)
    with killed_at(node, store, DELETION_STEPS[step]):
        client.delete_topic(topic)
    node.start()
    wait_until(lambda: not stored_starts(store, topic), "the deletion")
    assert assert_tidy(node, store, topic) == 0


def test_a_power_cut_does_not_lose_the_list_of_segments(new_broker, topic):
    """The store is on the same disk, so its unsynced changes are lost too."""
    node = new_broker(start=False)
    disk = FaultyDisk(node)
    node.config |= store_config(disk.root / "store") | WAITING_FETCHES
    disk.install({"store": {}})
    client = node.start().connect()
    client.create_topic(topic, config=TIERED | {"flush.messages": 1})
    fill(client, topic, COUNT)
    wait_until_remote(node, topic)
    fill(client, topic, COUNT, first=COUNT)  # The rolls sync the directory, and so the deletions.
    disk.cut_power()
    assert int(files(node, topic)[0].stem) > 0
    assert special_offset(reconnect(node.start(), topic), topic, EARLIEST) == 0
    assert read_from(node, topic, 0) == list(range(2 * COUNT))
