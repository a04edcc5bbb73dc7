"""The controllers, or __remote_log_metadata, lose their latest records."""

import shutil

from support.errors import Error
from support.replicas import frozen
from support.storage import files, fill, reconnect
from support.tiering import METADATA_TOPIC, TIERED, stored_files, stored_starts, wait_until_remote
from support.util import wait_until


def test_the_segments_of_a_topic_that_the_metadata_lost_are_kept(
    new_tiered_broker, store, tmp_path, topic
):
    node = new_tiered_broker()
    node.connect().create_topic(f"{topic}.older", config=TIERED)
    node.connect().wait_for_topic(METADATA_TOPIC)
    node.stop()
    backup = shutil.copytree(node.data_dir, tmp_path / "backup")

    client = node.start().connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    wait_until_remote(node, topic)
    stored = stored_files(store, topic)
    node.stop()
    for name in ("__cluster_metadata-0", "raft"):
        if (backup / name).exists():
            shutil.rmtree(node.data_dir / name)
            shutil.copytree(backup / name, node.data_dir / name)

    node.start().wait_for_log(f"keeping the remote segments of {topic}-0")
    wait_until(lambda: node.metrics().value("klamm_tiered_index_segments") == 0, "the sweep")
    assert stored_files(store, topic) == stored != []


def test_segments_are_copied_again_if_their_records_were_replaced_unnoticed(
    new_tiered_cluster, store, topic
):
    """Broker 1 sees __remote_log_metadata only once it is longer than before its truncation."""
    cluster = new_tiered_cluster(2, {"broker.session.timeout.ms": 600000}, controllers=1)
    leader, keeper = cluster[1], cluster[2]
    cluster.create_topic(METADATA_TOPIC, assignment=[[2]])
    cluster.create_topic(topic, config=TIERED | {"local.retention.bytes": -2}, assignment=[[1]])
    fill(leader.connect(), topic, 30)
    starts = [int(path.stem) for path in files(leader, topic)[:-1]]
    copied = "klamm_tiered_copied_segments_total"
    wait_until(lambda: leader.metrics().value(copied) == len(starts), "the copies")

    with frozen(leader):
        keeper.stop()
        shutil.rmtree(keeper.data_dir / f"{METADATA_TOPIC}-0")
        client = reconnect(keeper.start(), METADATA_TOPIC)
        for _ in range(4 * len(starts)):
            assert client.produce(METADATA_TOPIC, [b"junk"]).error_code == Error.NONE
    wait_until(lambda: stored_starts(store, topic) == sorted(2 * starts), "new copies")
    leader.wait_for_log(f"{METADATA_TOPIC}-0 has lost records")
