"""Version negotiation and framing, where real clients have been hurt."""

import pytest

from support import codec
from support.errors import Error
from support.records import build_batch

# The oldest versions that clients still in use send, or look for before they turn a feature on.
FLOORS = {
    "api_versions": 0,
    "create_partitions": 0,
    "create_topics": 2,
    "delete_groups": 0,
    "delete_records": 0,
    "delete_topics": 1,
    "describe_cluster": 0,
    "describe_configs": 1,
    "describe_groups": 0,
    "fetch": 4,
    "find_coordinator": 0,
    "heartbeat": 0,
    "init_producer_id": 0,
    "join_group": 0,
    "leave_group": 0,
    "list_groups": 0,
    "list_offsets": 1,
    "metadata": 0,
    "offset_commit": 2,
    "offset_delete": 0,
    "offset_fetch": 1,
    "offset_for_leader_epoch": 2,
    "produce": 0,  # librdkafka before 2.11.1 compresses only if it sees v0.
    "sync_group": 0,
}
ACL_FILTERS = ("resource_type_filter", "pattern_type_filter", "operation", "permission_type")


def advertised(client):
    by_key = client.api_versions()
    return {name: by_key[api.key] for name, api in codec.APIS.items() if api.key in by_key}


def produce_body(topic, acks):
    partition = {"index": 0, "records": build_batch([b"value"])}
    return {
        "acks": acks,
        "timeout_ms": 30000,
        "topic_data": [{"name": topic, "partition_data": [partition]}],
    }


def test_the_oldest_versions_are_advertised(client):
    ranges = advertised(client)

    assert {name: ranges[name][0] for name in FLOORS if name in ranges} == FLOORS
    assert 7 in ranges["produce"], "zstd needs Produce v7"
    assert 10 in ranges["fetch"], "zstd needs Fetch v10"


def test_klamm_advertises_nothing_that_kafka_does_not_define(broker):
    with broker.connect() as client:
        ranges = advertised(client)

        assert len(ranges) == len(client.api_versions())
    for name, versions in ranges.items():
        assert codec.APIS[name].key < 1000
        assert versions[-1] in codec.APIS[name].request.versions, name


def test_every_advertised_version_answers(any_broker, topic, group):
    """A request of defaults, but for the fields without which Kafka does not reply."""
    needs = {
        "add_partitions_to_txn": {"transactions": [{"transactional_id": group}]},
        "api_versions": {"client_software_name": "test", "client_software_version": "1"},
        "describe_acls": dict.fromkeys(ACL_FILTERS, 1),
        "offset_fetch": {"group_id": group, "groups": [{"group_id": group}]},
        "produce": produce_body(topic, acks=1),
        "unregister_broker": {"broker_id": 999},
        "unregister_controller": {"controller_id": 1},  # Refused alike at every level.
    }
    with any_broker.connect() as client:
        ranges = advertised(client)
    unanswered = []
    for name, versions in ranges.items():
        for version in set(versions) & set(codec.APIS[name].request.versions):
            with any_broker.connect() as client:
                try:
                    reply = client.call(name, version, needs.get(name))
                except ConnectionError:
                    reply = None
            if reply is None or reply.get("error_code") == Error.UNSUPPORTED_VERSION:
                unanswered.append((name, version, reply))
    assert not unanswered


@pytest.mark.parametrize("version", [0, 2])
def test_produce_below_v3_is_advertised_but_not_served(client, version):
    client.send("produce", version, b"\0\1" + bytes(8))

    client.wait_closed()


def test_both_opening_probes_of_old_kafka_python_are_answered(client, any_broker):
    client.send_bytes(client.prepare("api_versions", 0) + client.prepare("metadata", 0))

    assert client.receive().error_code == Error.NONE
    assert [broker.port for broker in client.receive().brokers] == [any_broker.port]


def test_api_versions_from_the_future_gets_the_range_in_the_oldest_layout(client):
    client.send("api_versions", 99, b"a body that nobody can parse")

    reply = client.receive(as_version=0)

    assert reply.error_code == Error.UNSUPPORTED_VERSION
    [own] = [key for key in reply.api_keys if key.api_key == codec.APIS["api_versions"].key]
    software = {"client_software_name": "test", "client_software_version": "1"}
    assert client.call("api_versions", own.max_version, software).error_code == Error.NONE


def test_topic_ids_work_wherever_they_are_advertised(client, topic, group):
    topic_id = client.create_topic(topic)
    client.wait_for_group_coordinator(group)

    assert client.describe_topic(topic).topic_id == topic_id != codec.ZERO_UUID
    by_id = [{"topic_id": topic_id, "name": None}]
    assert client.call("metadata", 12, topics=by_id).topics[0].name == topic
    assert client.produce(topic_id, [b"value"], version=13).base_offset == 0
    assert client.fetch(topic_id, version=13).high_watermark == 1
    offsets = [{"topic_id": topic_id, "partitions": [{"committed_offset": 1}]}]
    committed = client.call("offset_commit", 10, group_id=group, topics=offsets)
    assert committed.topics[0].partitions[0].error_code == Error.NONE
    wanted = [{"group_id": group, "topics": [{"topic_id": topic_id, "partition_indexes": [0]}]}]
    fetched = client.call("offset_fetch", 10, groups=wanted).groups[0].topics[0]
    assert (fetched.topic_id, fetched.partitions[0].committed_offset) == (topic_id, 1)
    deleted = client.call("delete_topics", 6, topics=by_id, timeout_ms=60000)
    assert deleted.responses[0].name == topic


def test_a_quick_reply_waits_behind_a_slow_one(client, any_broker, topic):
    client.create_topic(topic)
    wanted = [{"topic": topic, "partitions": [{"partition_max_bytes": 1000}]}]
    client.send("fetch", 12, max_wait_ms=600_000, min_bytes=1, topics=wanted)
    client.send("api_versions", 0)
    assert not client.is_readable(within=0.2)

    with any_broker.connect() as producer:
        producer.produce(topic, [b"value"])

    assert client.receive().responses[0].partitions[0].high_watermark == 1
    assert client.receive().api_keys


def test_a_produce_without_acks_gets_no_reply(client, topic):
    client.create_topic(topic)

    client.send("produce", 9, produce_body(topic, acks=0))

    assert client.produce(topic, [b"second"]).base_offset == 1


def test_a_failed_produce_without_acks_closes_the_connection(client, topic):
    client.send("produce", 9, produce_body(topic, acks=0))

    client.wait_closed()


def test_a_failed_reply_holds_no_zero_that_looks_real(client, topic):
    unknown = Error.UNKNOWN_TOPIC_OR_PARTITION
    no_leader = {"leader_id": -1, "leader_epoch": -1}

    produced = client.produce(topic, [b"value"])
    assert (produced.error_code, produced.current_leader) == (unknown, no_leader)
    assert produced.base_offset == produced.log_start_offset == produced.log_append_time_ms == -1

    fetched = client.fetch(topic)
    assert (fetched.error_code, fetched.current_leader) == (unknown, no_leader)
    assert fetched.high_watermark == fetched.last_stable_offset == fetched.log_start_offset == -1
    assert (fetched.preferred_read_replica, fetched.records) == (-1, b"")

    listed = client.list_offset(topic)
    assert listed.error_code == unknown
    assert listed.offset == listed.timestamp == listed.leader_epoch == -1

    asked = [{"topic": topic, "partitions": [{}]}]
    ended = client.call("offset_for_leader_epoch", 4, topics=asked).topics[0].partitions[0]
    assert (ended.error_code, ended.leader_epoch, ended.end_offset) == (unknown, -1, -1)

    asked = [{"name": topic, "partitions": [{}]}]
    deleted = client.call("delete_records", 2, topics=asked).topics[0].partitions[0]
    assert (deleted.error_code, deleted.low_watermark) == (unknown, -1)
