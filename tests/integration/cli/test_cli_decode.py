"""`klamm dump --decode`, on the internal topics that Klamm and Kafka write."""

import json
import shutil

from confluent_kafka import Producer

from support import tiering
from support.cli import USAGE, Cli, klamm
from support.errors import Error
from support.groups import ConsumerMember
from support.records import Record, build_batch
from support.share_groups import ShareMember, alter_offsets
from support.streams import StreamsMember, topology_of
from support.util import wait_until


def dumped(*words):
    lines = klamm("dump", "--json", "--quiet", *words).stdout.splitlines()
    return [line for line in map(json.loads, lines) if "offset" in line and "control" not in line]


def decoded(node, topic):
    """The records by type. Each must have been decoded."""
    by_type = {}
    for record in dumped("--decode", *node.data_dir.glob(f"{topic}-*")):
        by_type.setdefault(record["type"], []).append(record)
    return by_type


def test_groups_offsets_transactions_and_share_state(new_any_broker, topic):
    node = new_any_broker({})
    client, cli = node.connect(), Cli(node.bootstrap)
    client.create_topic(topic)
    producer = Producer({"bootstrap.servers": node.bootstrap, "transactional.id": "writer"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"one")
    producer.commit_transaction(60)
    wait_until(lambda: client.list_offset(topic, isolation_level=1).offset == 2)
    cli("topic", "consume", topic, "--group", "classic")
    cli("group", "delete", "classic")
    for group in ("modern", "shared", "streaming"):
        client.wait_for_group_coordinator(group)
    assert ConsumerMember(client, "modern", "m").join(topic).error_code == Error.NONE
    streams = StreamsMember(client, "streaming", "s", topology_of({"source_topics": [topic]}))
    assert streams.join().error_code == Error.NONE
    assert alter_offsets(client, "shared", topic, [(0, 1)]).error_code == Error.NONE
    ShareMember(client, "shared", "w").join(topic)
    node.stop()

    groups = decoded(node, "__consumer_offsets")
    *_, committed, deleted = groups["OffsetCommit"]
    assert committed["key"] == {"group": "classic", "topic": topic, "partition": 0}
    assert (committed["data"]["offset"], deleted["tombstone"]) == (2, True)
    member = next(m for r in groups["GroupMetadata"] for m in r["data"]["members"])
    assert member["subscription"]["topics"] == [topic]
    assert member["assignment"]["assigned_partitions"] == [{"topic": topic, "partitions": [0]}]
    for kind in ("Consumer", "Share"):
        assert groups[f"{kind}GroupMemberMetadata"][0]["data"]["subscribed_topic_names"] == [topic]
    assert groups["StreamsGroupTopology"][0]["data"]["subtopologies"][0]["source_topics"] == [topic]
    transactions = decoded(node, "__transaction_state")["TransactionLog"]
    assert {record["key"]["transactional_id"] for record in transactions} == {"writer"}
    assert topic in json.dumps(transactions)
    snapshot = decoded(node, "__share_group_state")["ShareSnapshot"][-1]
    assert (snapshot["key"]["group_id"], snapshot["data"]["start_offset"]) == ("shared", 1)


def test_remote_log_metadata_and_a_copied_file(new_broker, topic, tmp_path):
    node = new_broker(tiering.store_config(tmp_path.resolve() / "store"))
    client = node.connect()
    config = {"remote.storage.enable": "true", "segment.bytes": 1 << 20, "local.retention.bytes": 1}
    client.create_topic(topic, config=config)
    for _ in range(2):
        client.produce(topic, [bytes(600_000)])
    tiering.wait_until_remote(node, topic)
    node.stop()

    records = decoded(node, "__remote_log_metadata")
    assert records.keys() == {"RemoteSegmentRecord", "RemoteSegmentUpdateRecord"}
    started = records["RemoteSegmentRecord"][0]
    assert started["data"]["remote_log_segment_id"]["topic_id_partition"]["name"] == topic

    segments = node.data_dir.glob("__remote_log_metadata-*/*.log")
    copy = shutil.copy(max(segments, key=lambda path: path.stat().st_size), tmp_path)
    assert "--decode-as" in klamm("dump", "--decode", copy, status=USAGE).stderr
    assert started in dumped("--decode-as", "__remote_log_metadata", copy)


def test_an_unknown_record_is_shown_in_hexadecimal(tmp_path):
    segment = tmp_path / "0.log"
    segment.write_bytes(build_batch([Record(b"\x01", b"\x7f\x00"), Record(b"\x02", b"\x00\x01")]))
    records = dumped("--decode-as", "__consumer_offsets", segment)
    assert [(each["key"], each["value"]) for each in records] == [("7f00", "01"), ("0001", "02")]
