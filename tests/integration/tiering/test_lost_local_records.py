"""The only replica of a partition loses local records that the store has. It goes on after them."""

import shutil

import pytest

from support.client import EARLIEST
from support.errors import Error
from support.records import build_batch
from support.remote_reads import SEGMENT_FILLER, append, list_offset, read_batches
from support.storage import delete_records, files, fill, reconnect
from support.tiering import LATEST_TIERED, TIERED, stored_files
from support.util import wait_until

START = 3
IDEMPOTENT = build_batch([b"once"], producer_id=9, producer_epoch=0, base_sequence=0)


def lose_the_directory(node, topic):
    shutil.rmtree(files(node, topic)[0].parent)
    (node.data_dir / "log-start-offset-checkpoint").unlink()


def lose_all_but_the_first_segment(node, topic):
    for segment in files(node, topic)[1:]:
        for path in segment.parent.glob(f"{segment.stem}.*"):
            path.unlink()


def copy_and_stop(node, topic):
    """Returns the copied batches, which are still local too, and the offset after them."""
    client = node.connect()
    client.create_topic(topic, config=TIERED | {"local.retention.bytes": -2})
    fill(client, topic, 5)
    delete_records(client, topic, START)
    fill(client, topic, 25, first=5)
    assert client.produce(topic, IDEMPOTENT).base_offset == 30
    end = append(client, topic, [SEGMENT_FILLER])
    wait_until(lambda: list_offset(client, topic, LATEST_TIERED).offset == end - 1, "the copies")
    batches = [batch.raw for batch in read_batches(client, topic, START, end)]
    node.stop()
    return batches, end


@pytest.mark.parametrize(
    ("lose", "start"), [(lose_the_directory, 0), (lose_all_but_the_first_segment, START)]
)
def test_it_goes_on_after_the_copied_records(new_tiered_broker, topic, lose, start):
    node = new_tiered_broker()
    copied, end = copy_and_stop(node, topic)
    lose(node, topic)

    client = reconnect(node.start(), topic)
    assert client.produce(topic, IDEMPOTENT).base_offset == 30
    assert append(client, topic, [b"next"]) == end
    assert list_offset(client, topic, EARLIEST).offset == start
    assert [batch.raw for batch in read_batches(client, topic, START, end)] == copied


def test_it_takes_no_writes_until_it_can_read_the_store(new_tiered_broker, store, topic):
    node = new_tiered_broker()
    copied, end = copy_and_stop(node, topic)
    lose_all_but_the_first_segment(node, topic)
    objects = stored_files(store, topic)[0].parent
    hidden = objects.rename(store.parent / "hidden")

    client = node.start().connect()
    wait_until(lambda: client.describe_topic(topic).partitions[0].leader_id >= 0, "the election")
    wait_until(lambda: client.fetch(topic, end).error_code == Error.KAFKA_STORAGE_ERROR, "errors")
    assert client.produce(topic, [b"early"]).error_code == Error.KAFKA_STORAGE_ERROR

    hidden.rename(objects)
    client.wait_for_topic(topic)
    assert append(client, topic, [b"next"]) == end
    assert [batch.raw for batch in read_batches(client, topic, START, end)] == copied
