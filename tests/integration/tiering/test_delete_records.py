"""DeleteRecords on a tiered topic, while the remote tier is busy, damaged or not yet usable."""

from support.client import EARLIEST
from support.disk import SlowIO
from support.errors import Error
from support.storage import delete_records, fill, reconnect
from support.tiering import (
    METADATA_TOPIC,
    TIERED,
    State,
    metadata_records,
    segment_states,
    special_offset,
    stored_files,
    stored_starts,
    wait_until_remote,
    wait_until_tidy,
)
from support.util import wait_until


def test_a_copy_that_it_overtakes_is_never_recorded_as_finished(new_tiered_broker, store, topic):
    """A later leader does not know of the request, and would keep a finished copy."""
    node = new_tiered_broker(start=False)
    slow = SlowIO(node)
    client = node.start().connect()
    client.create_topic(topic, config=TIERED)
    with slow.hold("rename", f"{store}/*.rsm-manifest*") as upload:
        fill(client, topic, 30)
        upload.wait_for_callers()
        delete_records(client, topic, 30)
    assert wait_until_tidy(store, topic, lambda _: node) == 0
    (states,) = segment_states(metadata_records(lambda _: node, topic)).values()
    assert State.COPY_FINISHED not in states


def test_it_succeeds_if_the_list_of_segments_cannot_be_created(new_tiered_broker, topic):
    node = new_tiered_broker({"rlmm.config.remote.log.metadata.topic.replication.factor": 3})
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    delete_records(client, topic, 20)
    assert special_offset(client, topic, EARLIEST) == 20
    assert client.describe_topic(METADATA_TOPIC).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_it_succeeds_if_lost_leader_epochs_cannot_be_restored(new_tiered_broker, store, topic):
    node = new_tiered_broker()
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    wait_until_remote(node, topic)
    kept = stored_starts(store, topic)[1:]
    node.stop()
    (node.data_dir / f"{topic}-0" / "leader-epoch-checkpoint").unlink()
    for path in stored_files(store, topic):
        if path.suffix == ".indexes":
            path.unlink()

    client = reconnect(node.start(), topic)
    node.wait_for_log(f"{topic}-0: cannot restore its leader epochs")
    delete_records(client, topic, kept[0])
    wait_until(lambda: stored_starts(store, topic) == kept, "the deletion")
