"""The record that purges a topic's copies arrives after tiering was turned on again."""

from support import codec
from support.configs import Resource, alter
from support.errors import Error
from support.storage import files, fill, numbers
from support.tiering import METADATA_TOPIC, TIERED, State, wait_until_remote
from support.util import wait_until

UPDATE = "remote_segment_update_record"


def test_local_segments_outlast_a_late_purge(new_tiered_broker, topic):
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
    finished = [r.value for r in client.read_all(METADATA_TOPIC) if r.value[1] == 1]

    # A broker that misses the moment in which tiering is off sees only this change.
    alter(client, Resource.TOPIC, topic, {"remote.log.delete.on.disable": True})
    client.create_topic("other", config=TIERED)
    fill(client, "other", 30)
    wait_until_remote(node, "other")
    alter(client, Resource.TOPIC, topic, {"local.retention.bytes": 1})
    for first in (30, 60):  # Local retention visits every log in between.
        fill(client, "other", 30, first=first)
        wait_until_remote(node, "other")

    purge = [
        value[:3]
        + codec.encode(
            UPDATE,
            0,
            codec.decode(UPDATE, 0, value[3:])
            | {"remote_log_segment_state": int(State.DELETE_STARTED)},
        )
        for value in finished
    ]
    count = node.metrics().value(copied)
    assert client.produce(METADATA_TOPIC, purge).error_code == Error.NONE
    wait_until(lambda: node.metrics().value(copied) >= count + len(starts), "new copies")
    assert numbers(client, topic) == list(range(30))
