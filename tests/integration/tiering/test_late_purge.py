"""The record that purges a topic's copies arrives after tiering was turned on again."""

import pytest

from support import codec
from support.configs import Resource, alter
from support.errors import Error
from support.storage import files, fill, numbers, reconnect
from support.tiering import (
    METADATA_TOPIC,
    TIERED,
    State,
    set_max_metadata_batch,
    stored_files,
    wait_until_remote,
    wait_until_tidy,
)
from support.util import wait_until

UPDATE = "remote_segment_update_record"


def purge_records(client):
    """The records that start the deletion of every finished copy."""
    finished = [r.value for r in client.read_all(METADATA_TOPIC) if r.value[1] == 1]
    deleted = {"remote_log_segment_state": int(State.DELETE_STARTED)}
    return [
        value[:3] + codec.encode(UPDATE, 0, codec.decode(UPDATE, 0, value[3:]) | deleted)
        for value in finished
    ]


@pytest.mark.parametrize("is_replica_unaware", [False, True])
def test_a_purge_may_arrive_after_the_local_segments_are_gone(
    new_tiered_broker, store, topic, is_replica_unaware
):
    """The broker's purge is refused for its size, and the test delivers the same records later."""
    node = new_tiered_broker({"rlmm.config.remote.log.metadata.topic.num.partitions": 1})
    client = node.connect()
    client.create_topic(topic, config=TIERED | {"local.retention.bytes": -2})
    fill(client, topic, 80)
    closed_count = len(files(node, topic)) - 1
    copied = "klamm_tiered_copied_segments_total"
    wait_until(lambda: node.metrics().value(copied) == closed_count, "the copies")
    old_objects = stored_files(store, topic)
    purge = purge_records(client)

    set_max_metadata_batch(client, sum(map(len, purge)))
    off = {"remote.storage.enable": False, "remote.log.delete.on.disable": True}
    alter(client, Resource.TOPIC, topic, off)
    node.wait_for_log(f"{topic}-0: cannot record .*MESSAGE_TOO_LARGE")
    alter(client, Resource.TOPIC, topic, {"remote.storage.enable": True})
    if is_replica_unaware:  # Like a new replica, it then sees no sign that tiering was ever off.
        alter(client, Resource.TOPIC, topic, {"remote.log.delete.on.disable": None})
        client = reconnect(node.restart(), topic)
    alter(client, Resource.TOPIC, topic, {"local.retention.bytes": 1})
    wait_until_remote(node, topic)

    set_max_metadata_batch(client, 1 << 20)
    assert client.produce(METADATA_TOPIC, purge).error_code == Error.NONE
    wait_until(lambda: not any(path.exists() for path in old_objects), "the purge")
    # The restart may have interrupted a copy, whose objects are deleted later.
    assert wait_until_tidy(store, topic, lambda _: node) == closed_count
    assert numbers(client, topic) == list(range(80))


def test_local_segments_outlast_a_purge_without_a_notice(new_tiered_broker, topic):
    """A Kafka broker writes none."""
    node = new_tiered_broker(
        {
            "remote.log.manager.task.interval.ms": 600000,
            "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
        }
    )
    client = node.connect()
    client.create_topic(topic, config=TIERED | {"local.retention.bytes": -2})
    fill(client, topic, 30)
    starts = [int(path.stem) for path in files(node, topic)[:-1]]
    copied = "klamm_tiered_copied_segments_total"
    wait_until(lambda: node.metrics().value(copied) == len(starts), "the copies")
    purge = purge_records(client)

    # A broker that misses the moment in which tiering is off sees only this change.
    alter(client, Resource.TOPIC, topic, {"remote.log.delete.on.disable": True})
    client.create_topic("other", config=TIERED)
    fill(client, "other", 30)
    wait_until_remote(node, "other")
    alter(client, Resource.TOPIC, topic, {"local.retention.bytes": 1})
    for first in (30, 60):  # Local retention visits every log in between.
        fill(client, "other", 30, first=first)
        wait_until_remote(node, "other")

    count = node.metrics().value(copied)
    assert client.produce(METADATA_TOPIC, purge).error_code == Error.NONE
    wait_until(lambda: node.metrics().value(copied) >= count + len(starts), "new copies")
    assert numbers(client, topic) == list(range(30))
