"""Puts what the cluster holds at the end of a run into the history."""

import contextlib
import zlib

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from faults.chaos import history as h
from faults.chaos.deployment import PARTITIONS, PLAIN, QUICK, places, split_place
from faults.chaos.workload import (
    PIPELINING_WRITER,
    PLACES,
    fetch_offsets,
    new_consumer,
    place_of_message,
)
from support.errors import Error
from support.quorum import METADATA_TOPIC
from support.replicas import stored_batches
from support.util import wait_until


def unsettled(stage):
    """Names a partition that has a transaction open, or that has not committed all that it has."""
    with contextlib.suppress(OSError):
        partitions = stage.partitions(stage.brokers[0])
        for place in PLACES:
            topic, index = split_place(place)
            leader = stage.cluster.nodes.get(partitions[place].leader_id)
            if not leader:
                return f"{place} has no leader"
            with leader.connect(**QUICK) as client:
                stable = client.list_offset(topic, partition=index, isolation_level=1)
                end = client.list_offset(topic, partition=index, replica_id=-2)
            if stable.error_code != Error.NONE or stable.offset != end.offset:
                return f"{place} is stable up to {stable}, and ends at {end}"
        return None
    return "a broker does not answer"


def _read_all(stage, isolation, patience):
    config = {"isolation.level": isolation, "enable.partition.eof": True}
    records, unfinished = {place: [] for place in PLACES}, set(PLACES)

    def has_all():
        for message in consumer.consume(10000, 0.05):
            if not message.error():
                pair = (message.offset(), message.value().decode())
                records[place_of_message(message)].append(pair)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(place_of_message(message))
        return not unfinished

    with contextlib.closing(new_consumer(stage, "survey", config)) as consumer:
        consumer.assign([TopicPartition(*split_place(p), OFFSET_BEGINNING) for p in PLACES])
        wait_until(has_all, "a new consumer to read everything", patience)
    return records


def read_logs(stage, history, patience):
    stored = _read_all(stage, "read_uncommitted", patience)
    visible = _read_all(stage, "read_committed", patience)
    for place in PLACES:
        history.add(h.FinalLog(place, stored[place], visible[place]))


def read_offsets(stage, history, patience):
    events = (e for e in history.events if isinstance(e, h.OffsetCommitted | h.OffsetSent))
    for group in sorted({event.group for event in events}):
        with contextlib.closing(new_consumer(stage, group)) as consumer:
            wait_until(
                lambda c=consumer, g=group: fetch_offsets(c, g, PLACES, history),
                f"the offsets of {group}",
                patience,
            )


def read_metadata(stage, history, patience):
    """A broker that has a new change has had all the earlier ones."""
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

    for node in stage.brokers:
        names = wait_until(lambda n=node: names_at(n), f"{node} to follow the metadata", patience)
        history.add(h.FinalMetadata(node.node_id, names))


def _entries(node, place):
    return [
        (r.offset, zlib.crc32(repr((b.leader_epoch, b.producer_id, r.key, r.value)).encode()))
        for b in stored_batches(node, *split_place(place))
        for r in b.records
    ]


def _renumbered(node, place):
    for batch in stored_batches(node, *split_place(place)):
        for record in batch.records if batch.producer_epoch > 0 else ():
            if record.value.startswith(PIPELINING_WRITER.encode()):
                yield h.Renumbered(place, record.offset, batch.producer_epoch)


def read_replicas(stage, history, partitions):
    """From the files, once the nodes have stopped. partitions is the last metadata."""
    for place in places(*PARTITIONS):
        for node_id in partitions[place].replica_nodes:
            entries = _entries(stage.cluster[node_id], place)
            history.add(h.FinalReplica(place, node_id, entries, is_whole=place in PLACES))
    for place in places(PLAIN):
        for event in _renumbered(stage.cluster[partitions[place].replica_nodes[0]], place):
            history.add(event)
    for node in stage.voters:
        place = f"{METADATA_TOPIC}-0"
        history.add(h.FinalReplica(place, node.node_id, _entries(node, place), is_whole=False))
