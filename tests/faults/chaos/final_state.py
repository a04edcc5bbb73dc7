"""Reads the cluster's state at the end of a run, and adds it to the history."""

import contextlib
import zlib

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from faults.chaos import history as h
from faults.chaos.deployment import (
    DEAD_LETTERS,
    PARTITIONS,
    PLAIN,
    SHARE_GROUP,
    SHORT_TIMEOUT,
    partitions_of,
    split_partition,
)
from faults.chaos.share_members import ShareMember
from faults.chaos.workload import (
    DATA_PARTITIONS,
    PIPELINING_WRITER,
    fetch_offsets,
    new_consumer,
    partition_of_message,
)
from support.errors import Error
from support.quorum import METADATA_TOPIC
from support.records import parse_batches
from support.replicas import stored_batches
from support.share_state import find_share_coordinator
from support.util import wait_until


def unsettled(deployment):
    """Describes a partition whose last stable offset is not yet its log end offset, because of an
    open transaction or unreplicated records. Returns None if there is none."""
    with contextlib.suppress(OSError):
        partitions = deployment.partitions(deployment.brokers[0])
        for topic_partition in DATA_PARTITIONS:
            topic, index = split_partition(topic_partition)
            leader = deployment.cluster.nodes.get(partitions[topic_partition].leader_id)
            if not leader:
                return f"{topic_partition} has no leader"
            with leader.connect(**SHORT_TIMEOUT) as client:
                stable = client.list_offset(topic, partition=index, isolation_level=1)
                end = client.list_offset(topic, partition=index, replica_id=-2)
            if stable.error_code != Error.NONE or stable.offset != end.offset:
                return f"{topic_partition} is stable up to {stable}, and ends at {end}"
        return None
    return "a broker does not answer"


def _read_all(deployment, isolation, timeout):
    config = {"isolation.level": isolation, "enable.partition.eof": True}
    records, unfinished = (
        {topic_partition: [] for topic_partition in DATA_PARTITIONS},
        set(DATA_PARTITIONS),
    )

    def has_all():
        for message in consumer.consume(10000, 0.05):
            if not message.error():
                pair = (message.offset(), message.value().decode())
                records[partition_of_message(message)].append(pair)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(partition_of_message(message))
        return not unfinished

    with contextlib.closing(new_consumer(deployment, "final-reader", config)) as consumer:
        consumer.assign(
            [TopicPartition(*split_partition(p), OFFSET_BEGINNING) for p in DATA_PARTITIONS]
        )
        wait_until(has_all, "a new consumer to read everything", timeout)
    return records


def read_logs(deployment, history, timeout):
    stored = _read_all(deployment, "read_uncommitted", timeout)
    visible = _read_all(deployment, "read_committed", timeout)
    for topic_partition in DATA_PARTITIONS:
        history.add(h.FinalLog(topic_partition, stored[topic_partition], visible[topic_partition]))


def read_offsets(deployment, history, timeout):
    events = (e for e in history.events if isinstance(e, h.OffsetCommitted | h.OffsetSent))
    for group in sorted({event.group for event in events}):
        with contextlib.closing(new_consumer(deployment, group)) as consumer:
            wait_until(
                lambda c=consumer, g=group: fetch_offsets(c, g, DATA_PARTITIONS, history),
                f"the offsets of {group}",
                timeout,
            )


def _is_finished_by_share_group(deployment, topic_partition):
    topic, index = split_partition(topic_partition)
    key = (SHARE_GROUP, deployment.topic_ids[topic], index)
    with deployment.cluster.leader(topic, index).connect() as client:
        end = client.list_offset(topic, partition=index)
        coordinator = deployment.cluster[find_share_coordinator(client, *key)]
    with coordinator.connect() as client:
        api, wanted = "read_share_group_state_summary", [{"partition": index, "leader_epoch": -1}]
        topics = [{"topic_id": key[1], "partitions": wanted}]
        stored = client.call(api, 1, group_id=SHARE_GROUP, topics=topics).results[0].partitions[0]
    return end.error_code == stored.error_code == Error.NONE and stored.start_offset == end.offset


def read_share_group(deployment, history, timeout):
    """Accepts the records that the share group has left, and then reads its dead letters."""
    member = ShareMember("last-sharer", deployment, history, 0)

    def is_finished():
        member.accept_everything()
        return all(_is_finished_by_share_group(deployment, p) for p in DATA_PARTITIONS)

    try:
        wait_until(is_finished, "the share group to reach the end", timeout)
    finally:
        member.disconnect()
    letters = []
    with deployment.cluster.leader(DEAD_LETTERS).connect() as client:
        for letter in client.read_all(DEAD_LETTERS):
            source = {key.removeprefix("__dlq.errors."): v.decode() for key, v in letter.headers}
            value = letter.value and letter.value.decode()
            letters.append(
                (f"{source['topic']}-{source['partition']}", int(source["offset"]), value)
            )
    history.add(h.FinalShareGroup(letters))


def read_metadata(deployment, history, timeout):
    """Records the quotas that each broker knows. It first writes a marker quota and waits for that:
    metadata is applied in order, so the broker then has all earlier changes."""
    last = {
        "entity": [{"entity_type": "user", "entity_name": "last"}],
        "ops": [{"key": "producer_byte_rate", "value": 1000.0}],
    }

    def names_at(node):
        with node.connect() as client:
            client.call("alter_client_quotas", 1, entries=[last])
            entries = client.call("describe_client_quotas", 1, components=[]).entries
        names = sorted(entry.entity[0].entity_name for entry in entries)
        return "last" in names and names

    for node in deployment.brokers:
        names = wait_until(lambda n=node: names_at(n), f"{node} to follow the metadata", timeout)
        history.add(h.FinalMetadata(node.node_id, names))


def _entries(node, topic_partition):
    return [
        (r.offset, zlib.crc32(repr((b.leader_epoch, b.producer_id, r.key, r.value)).encode()))
        for b in stored_batches(node, *split_partition(topic_partition))
        for r in b.records
    ]


def _fetch_batches(deployment, topic_partition, timeout):
    """Every batch, from either tier."""
    topic, index = split_partition(topic_partition)
    batches = []

    def has_all():
        offset = batches[-1].last_offset + 1 if batches else 0
        with deployment.cluster.leader(topic, index).connect() as client:
            while fetched := parse_batches((reply := client.fetch(topic, offset, index)).records):
                batches.extend(fetched)
                offset = fetched[-1].last_offset + 1
        return reply.error_code == Error.NONE and offset >= reply.high_watermark

    wait_until(has_all, f"the batches of {topic_partition}", timeout)
    return batches


def read_epoch_bumps(deployment, history, timeout):
    for topic_partition in partitions_of(PLAIN):
        for batch in _fetch_batches(deployment, topic_partition, timeout):
            for record in batch.records if batch.producer_epoch > 0 else ():
                if record.value.startswith(PIPELINING_WRITER.encode()):
                    history.add(h.EpochBumped(topic_partition, record.offset, batch.producer_epoch))


def read_replicas(deployment, history, partitions):
    """Reads every replica's segment files. The nodes must be stopped, and `partitions` is the last
    metadata that they served."""
    for topic_partition in partitions_of(*PARTITIONS):
        for node_id in partitions[topic_partition].replica_nodes:
            entries = _entries(deployment.cluster[node_id], topic_partition)
            is_whole = topic_partition in DATA_PARTITIONS and not deployment.store
            history.add(h.FinalReplica(topic_partition, node_id, entries, is_whole=is_whole))
    for node in deployment.voters:
        topic_partition = f"{METADATA_TOPIC}-0"
        history.add(
            h.FinalReplica(
                topic_partition, node.node_id, _entries(node, topic_partition), is_whole=False
            )
        )
