"""Copies and deletions outlast the faults of a real S3 server."""

import pytest

from support.load import Load
from support.records import build_batch
from support.s3 import FaultProxy
from support.storage import files, fill, numbers, reconnect
from support.tiering import QUICK_TASKS, SUFFIXES, TIERED, WAITING_FETCHES, wait_until_remote
from support.util import unique, wait_until

pytestmark = pytest.mark.full


@pytest.fixture
def proxy(s3):
    with FaultProxy(s3) as running:
        yield running


@pytest.fixture
def bucket(s3):
    return s3.bucket()


@pytest.fixture
def config(bucket, proxy):
    return bucket.settings(proxy) | QUICK_TASKS | WAITING_FETCHES


def wait_for_objects(bucket, topic, segment_count):
    count = segment_count * len(SUFFIXES)
    wait_until(lambda: len(bucket.keys(f"cluster/{topic}-")) == count, f"{count} objects")


def test_every_fault_of_an_upload_or_a_deletion_is_overcome(new_broker, config, bucket, proxy):
    node = new_broker(config)
    client = node.connect()
    for fault in ("unavailable", "error in 200", "cut request", "lost reply", "damaged request"):
        topic = unique("topic")
        puts = proxy.inject(fault, method="PUT", target=topic, every=2)
        deletes = proxy.inject(fault, method="DELETE", target=topic, every=2)
        client.create_topic(topic, config=TIERED)
        fill(client, topic, 15)
        wait_until_remote(node, topic)
        wait_for_objects(bucket, topic, 1)
        assert numbers(client, topic) == list(range(15)), fault
        client.delete_topic(topic)
        wait_for_objects(bucket, topic, 0)
        assert puts.hits > 0
        assert deletes.hits > 0


def test_a_stalled_store_delays_neither_clients_nor_a_stop(new_cluster, config, proxy, topic):
    cluster = new_cluster(1, config | {"offsets.topic.num.partitions": 1})
    node = cluster[1]
    stall = proxy.inject("stall", target=topic)
    cluster.create_topic(topic, config=TIERED)
    with Load(cluster, topic) as load:
        wait_until(lambda: stall.hits and len(files(node, topic)) > 3, "a backlog")
        load.wait_for_progress()
    node.stop()
    assert int(files(node, topic)[0].stem) == 0
    proxy.heal()
    local_start = wait_until_remote(node.start(), topic)
    assert numbers(reconnect(node, topic), topic)[:local_start] == list(range(local_start))


def test_the_parts_of_an_interrupted_upload_are_deleted(new_broker, config, bucket, proxy, topic):
    node = new_broker(config | {"rsm.config.storage.s3.multipart.upload.part.size": 5 << 20})
    client = node.connect()
    client.create_topic(topic, config=TIERED | {"internal.segment.bytes": 12 << 20})
    stall = proxy.inject("stall", method="PUT", target="partNumber=2")
    batch = build_batch([b"0" * 1_000_000])
    for _ in range(13):
        client.produce(topic, batch)
    wait_until(lambda: stall.hits, "the second part")
    node.kill()
    assert bucket.unfinished_uploads()

    proxy.heal()
    wait_until_remote(node.start(), topic)
    wait_until(lambda: not bucket.unfinished_uploads(), "the upload to be aborted")
    wait_for_objects(bucket, topic, 1)
    assert len(reconnect(node, topic).read_all(topic)) == 13
