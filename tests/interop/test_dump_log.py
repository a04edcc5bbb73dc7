"""Kafka's dump-log tool reads what Klamm writes."""

import json
import re

import pytest

from support import codec
from support.errors import Error
from support.processes import kafka_tool
from support.records import CODECS, Record, build_batch
from support.util import wait_until

pytestmark = pytest.mark.full

BATCHES = 40


def dump(directory, pattern, *options):
    files = sorted(directory.glob(pattern))
    assert files, f"nothing matches {pattern}"
    result = kafka_tool("dump-log", "--files", ",".join(map(str, files)), *options)
    # The tool takes the start of every segment but the first for a gap, in Kafka's own logs too.
    false_gap = r"Non-consecutive offsets in .*/0*(\d+)\.log\n  -1 is followed by \1\n"
    assert re.sub(false_gap, "", result.stderr) == ""
    complaint = re.search(
        r"(?im)^.*(isvalid: false|invalid|mismatch|error|exception).*$", result.stdout
    )
    assert not complaint, complaint[0]
    return result.stdout


def payloads(text):
    return [json.loads(found) for found in re.findall(r"(?m) payload: (\{.*)$", text)]


def join_as_only_member(client, group):
    subscription = b"\0\0" + codec.encode("consumer_subscription", 0, {"topics": ["orders"]})
    assignment = b"\0\0" + codec.encode("consumer_assignment", 0, {})
    joined = client.call(
        "join_group",
        3,
        group_id=group,
        session_timeout_ms=60000,
        rebalance_timeout_ms=60000,
        protocol_type="consumer",
        protocols=[{"name": "range", "metadata": subscription}],
    )
    member = {"member_id": joined.member_id}
    plan = {"generation_id": 1, "assignments": [member | {"assignment": assignment}]}
    assert client.call("sync_group", 3, member | plan, group_id=group).error_code == Error.NONE


@pytest.fixture(scope="module")
def data_dir(module_lab):
    broker = module_lab.broker({"metadata.log.max.record.bytes.between.snapshots": 1024})
    client = broker.connect()
    client.create_topic("orders", config={"segment.bytes": 1 << 20, "index.interval.bytes": 100})
    producer_id = client.new_producer_id()
    for i in range(BATCHES):
        records = [Record(b"v" * 100_000, b"k%d" % i), Record(None, b"gone")]
        identity = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": 2 * i}
        batch = build_batch(records, CODECS[i % 5] if i < 20 else "none", **identity)
        assert client.produce("orders", batch).error_code == Error.NONE
    client.wait_for_group_coordinator("readers")
    assert client.commit_offset("readers", "orders", 17, metadata="note") == Error.NONE
    join_as_only_member(client, "readers")
    client.create_topic("short-lived")
    client.delete_topic("short-lived")
    wait_until(lambda: list(broker.data_dir.glob("__cluster_metadata-0/*[1-9]*.checkpoint")))
    broker.stop()
    return broker.data_dir


def test_segments(data_dir):
    text = dump(data_dir, "orders-0/*.log", "--deep-iteration")

    assert text.count("Dumping ") > 1
    assert text.count("isvalid: true") == BATCHES
    assert re.findall(r"\| offset: (\d+)", text) == [str(i) for i in range(2 * BATCHES)]
    assert set(re.findall(r"compresscodec: (\w+)", text)) == set(CODECS)


def test_indexes(data_dir):
    text = dump(data_dir, "orders-0/*index")
    assert len(re.findall(r"(?m)^offset: \d+ position: \d+", text)) > BATCHES / 2
    assert re.search(r"(?m)^timestamp: \d+ offset: \d+", text)

    assert "passed sanity check" in dump(data_dir, "orders-0/*.index", "--index-sanity-check")


def test_producer_snapshots(data_dir):
    assert f"lastSequence: {2 * BATCHES - 1} " in dump(data_dir, "orders-0/*.snapshot")


def test_group_records(data_dir):
    text = dump(data_dir, "__consumer_offsets-*/*.log", "--offsets-decoder")

    offset, *_, group = (payload["data"] for payload in payloads(text))
    assert (offset["offset"], offset["metadata"]) == (17, "note")
    assert (group["generation"], group["protocol"]) == (1, "range")
    assert group["members"][0]["subscription"]["topics"] == ["orders"]


def test_the_metadata_log(data_dir):
    text = dump(data_dir, "__cluster_metadata-0/*.log", "--cluster-metadata-decoder")

    records = payloads(text)
    topics = [r["data"]["name"] for r in records if r["type"] == "TOPIC_RECORD"]
    assert topics == ["orders", "__consumer_offsets", "short-lived"]
    kinds = (
        "FEATURE_LEVEL",
        "REGISTER_BROKER",
        "PARTITION",
        "CONFIG",
        "PRODUCER_IDS",
        "REMOVE_TOPIC",
    )
    assert {r["type"] for r in records} >= {f"{kind}_RECORD" for kind in kinds}


def test_metadata_snapshots(data_dir):
    text = dump(data_dir, "__cluster_metadata-0/*.checkpoint", "--cluster-metadata-decoder")

    assert text.count("SnapshotHeader") == text.count("SnapshotFooter") == text.count("Dumping ")
    assert "metadata.version" in {r["data"].get("name") for r in payloads(text)}
