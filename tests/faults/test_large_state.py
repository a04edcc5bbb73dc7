"""Work that a node does in steps, because it grows with the cluster, still reaches all of it."""

import threading

from support import admin, storage
from support.errors import Error
from support.records import build_batch
from support.util import wait_until


def test_a_scrape_counts_each_offset_once_while_groups_come_and_go(new_broker):
    node = new_broker({"offsets.topic.num.partitions": 1})
    client = node.connect()
    client.create_topic("t", 40)
    client.wait_for_group_coordinator("any")
    partitions = [{"partition_index": index, "committed_offset": 7} for index in range(40)]
    for number in range(200):
        topics = [{"name": "t", "partitions": partitions}]
        client.call("offset_commit", 8, group_id=f"kept-{number}", topics=topics)
    is_done = threading.Event()

    def churn():
        passing = [f"passing-{number}" for number in range(500)]
        while not is_done.is_set():
            for group in passing:
                client.commit_offset(group, "t", 0)
            client.call("delete_groups", 2, groups_names=passing)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for _ in range(3):
            offsets = node.metrics().values("klamm_group_committed_offset")
            assert [offset for offset in offsets if offset] == [7] * 200 * 40
    finally:
        is_done.set()
        thread.join()


def test_changes_of_the_defaults_in_quick_succession_reach_every_topic(new_broker):
    node = new_broker()
    client = node.connect()
    for topic, partitions in (("a", 1000), ("b", 1000), ("c", 1)):
        client.create_topic(topic, partitions)
    for limit in (5000, 4000, 3000, 2000):
        admin.set_config(node, "message.max.bytes", limit)
    for topic in "cba":
        wait_until(
            lambda t=topic: client.produce(t, [bytes(2500)]).error_code == Error.MESSAGE_TOO_LARGE,
            f"the last limit to apply to {topic}",
        )


def test_recovery_replays_and_flushes_many_segments(new_broker):
    node = new_broker()
    node.connect().create_topic("t")
    node.kill()
    for offset in range(300):
        batch = build_batch([storage.value_of(offset)], base_offset=offset, leader_epoch=0)
        (node.data_dir / "t-0" / f"{offset:020}.log").write_bytes(batch)
    for _ in range(2):
        node.start()
        assert storage.numbers(storage.reconnect(node, "t"), "t") == list(range(300))
        assert len(storage.files(node, "t", ".snapshot")) == 299
        assert len(storage.files(node, "t", ".index")) >= 299
        node.kill()
