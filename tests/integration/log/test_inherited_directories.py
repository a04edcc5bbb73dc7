"""What a directory from Kafka may hold that Klamm never writes. klamm check reports each, and the
broker either serves it or refuses without changing a file."""

import json
import shutil
import struct

import pytest
from confluent_kafka import Consumer, TopicPartition

from support import codec
from support.cli import klamm
from support.errors import Error
from support.quorum import append_record, assert_refuses, files_under, force_feature, metadata_dir
from support.records import Record, old_message
from support.storage import files, reconnect
from support.util import WAIT_SECONDS, wait_until

NOT_READY = 6
TOPIC = "orders"
OFFSETS = "__consumer_offsets"


@pytest.fixture
def node(new_broker):
    """Stopped, with one empty topic, and with the leftovers of a Kafka that was killed."""
    node = new_broker({"offsets.topic.num.partitions": 1, "log.cleaner.backoff.ms": 50})
    with node.connect() as client:
        client.create_topic(TOPIC, config={"retention.ms": -1})
        client.wait_for_group_coordinator("readers")
        assert client.commit_offset("readers", TOPIC, 7) == Error.NONE
    node.stop()
    (node.data_dir / ".kafka_cleanshutdown").unlink()
    (metadata_dir(node) / "quorum-state").write_text('{"leaderEpoch":1}')
    (metadata_dir(node) / f"{9:020}-{1:010}.checkpoint1.part").write_bytes(b"half")
    return node


def check(node, status=0):
    """The findings by verdict."""
    before = files_under(node.data_dir)
    report = json.loads(klamm("check", node.config_path, "--json", status=status).stdout)
    assert files_under(node.data_dir) == before
    return {
        verdict: "\n".join(f["text"] for f in report["findings"] if f["verdict"] == verdict)
        for verdict in ("ok", "note", "blocker")
    }


def feature(name, level):
    return lambda node: force_feature(node, name, level)


def tiered_topic(node):
    setting = {"name": "remote.storage.enable", "value": "TRUE"}
    fields = {"resource_type": 2, "resource_name": TOPIC, **setting}
    append_record(metadata_dir(node), bytes([1, 4, 0]) + codec.encode("config_record", 0, fields))


def unknown_metadata(node):
    append_record(metadata_dir(node), bytes([1, 99, 0, 0]))


def from_zookeeper(node):
    (node.data_dir / "meta.properties").write_text("version=0\nbroker.id=1\n")


def tiered_broker(node):
    node.config["remote.log.storage.system.enable"] = True
    with node.config_path.open("a") as file:
        file.write("remote.log.storage.system.enable=true\n")


def without_metadata(node):
    shutil.rmtree(metadata_dir(node))


REFUSALS = {
    "downgrade --feature share.version=2": feature("share.version", 3),
    "downgrade --feature streams.version=1": feature("streams.version", 2),
    "metadata.version 34, and Klamm supports 7 to 33": feature("metadata.version", 34),
    "metadata record type 99, version 0, is unknown": unknown_metadata,
    f"the topic {TOPIC} has remote.storage.enable=true": tiered_topic,
    "remote.log.storage.system.enable": tiered_broker,
    "used ZooKeeper": from_zookeeper,
    "has no metadata log": without_metadata,
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_is_foretold_and_changes_no_file(node, cause):
    REFUSALS[cause](node)
    before = files_under(node.data_dir)
    assert cause in check(node, NOT_READY)["blocker"]
    assert_refuses(node, cause)
    assert files_under(node.data_dir) == before


def test_a_sound_node_passes_whether_or_not_it_runs(node):
    findings = check(node)
    assert "metadata.version is 29" in findings["ok"]
    assert "partitions: 2" in findings["ok"]
    assert findings["note"] == findings["blocker"] == ""
    assert "metadata.version is 29" in klamm("check", node.start().config_path).stdout


def test_check_finds_an_unfinished_move_and_a_partition_without_an_id(node):
    (node.data_dir / f"{TOPIC}-0.{'0' * 32}-future").mkdir()
    (node.data_dir / f"{TOPIC}-0" / "partition.metadata").unlink()
    blockers = check(node, NOT_READY)["blocker"]
    assert "Kafka is moving partitions" in blockers
    assert f"{TOPIC}-0 has no partition.metadata" in blockers


def test_the_empty_checkpoints_of_a_kafka_that_died_young_are_no_damage(node):
    for name in ("log-start", "cleaner", "recovery-point", "replication"):
        (node.data_dir / f"{name}-offset-checkpoint").write_bytes(b"")
    (node.data_dir / f"{TOPIC}-0" / "leader-epoch-checkpoint").write_bytes(b"")
    with node.start().connect() as client:
        client.wait_for_group_coordinator("readers")
        assert client.committed_offset("readers", TOPIC).committed_offset == 7
    assert "malformed" not in node.log


def test_messages_in_formats_0_and_1_are_served(node):
    files(node, TOPIC)[0].write_bytes(old_message(0, 0, b"zero") + old_message(1, 1, b"one"))
    assert "format 0 or 1" in check(node)["note"]
    with reconnect(node.start(), TOPIC) as client:
        assert client.produce(TOPIC, [b"two"]).base_offset == 2

    consumer = Consumer({"bootstrap.servers": node.bootstrap, "group.id": "g", "check.crcs": True})
    consumer.assign([TopicPartition(TOPIC, 0, 0)])
    served = [(message.offset(), message.value()) for message in consumer.consume(3, WAIT_SECONDS)]
    consumer.close()
    assert served == [(0, b"zero"), (1, b"one"), (2, b"two")]


def test_an_unknown_record_in_the_offsets_topic_outlives_loading_and_compaction(node):
    unknown = Record(b"\0\0state", struct.pack(">h", 99) + b"\x02g")
    append_record(node.data_dir / f"{OFFSETS}-0", unknown)
    assert f"{OFFSETS} of kinds that Klamm keeps but does not use: 1" in check(node)["note"]

    node.config |= {"log.roll.ms": 50, "log.cleaner.min.cleanable.ratio": 0}
    with reconnect(node.start(), OFFSETS) as client:
        client.wait_for_group_coordinator("readers")
        assert client.committed_offset("readers", TOPIC).committed_offset == 7

        def is_first_commit_gone():
            assert client.commit_offset("readers", TOPIC, 8) == Error.NONE
            return client.read_all(OFFSETS)[0].offset > 0

        wait_until(is_first_commit_gone, "compaction")
        first = client.read_all(OFFSETS)[0]
    assert (first.key, first.value) == (unknown.key, unknown.value)
