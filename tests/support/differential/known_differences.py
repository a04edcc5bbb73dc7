"""Removes the intended differences between Klamm's and Kafka's responses
(docs/reference/compatibility.md).

The generators avoid requests that only one of the brokers accepts, because their states would then
diverge."""

from support.records import parse_batches
from support.streams import SHUTDOWN_APPLICATION

SET_ON_THE_TOPIC = 1

# For each API, the names of the response's topics field and of each topic's partitions field.
BY_PARTITION = {
    "delete_records": ("topics", "partitions"),
    "describe_producers": ("topics", "partitions"),
    "fetch": ("responses", "partitions"),
    "list_offsets": ("topics", "partitions"),
    "offset_commit": ("topics", "partitions"),
    "offset_delete": ("topics", "partitions"),
    "offset_for_leader_epoch": ("topics", "partitions"),
    "produce": ("responses", "partition_responses"),
}


def _unique(items):
    return list({repr(item): item for item in items}.values())


def _regroup(reply, topics_field, partitions_field):
    """Merges repeated topics and drops empty ones, as Kafka does. Klamm's response mirrors the
    structure of the request."""
    merged = {}
    for topic in reply[topics_field]:
        name = repr([value for key, value in topic.items() if key != partitions_field])
        first = merged.setdefault(name, topic)
        first[partitions_field] = _unique(first[partitions_field] + topic[partitions_field])
    reply[topics_field] = [topic for topic in merged.values() if topic[partitions_field]]


def _drop_own_settings(results):
    for result in results:
        if result.configs:
            result["configs"] = [c for c in result.configs if not c.name.startswith("klamm.")]


def _parsed(text):
    try:
        return float(text)
    except ValueError:
        return text.strip().lower()


def _create_topics(kafka, klamm):
    _drop_own_settings(klamm.topics)
    for topic in kafka.topics + klamm.topics:
        for config in (c for c in topic.configs or () if c.config_source == SET_ON_THE_TOPIC):
            config["value"] = _parsed(config.value)


def _consumer_group_describe(kafka, _):
    kafka["groups"] = _unique(kafka.groups)


def _delete_topics(_, klamm):
    klamm["responses"] = _unique(klamm.responses)


def _describe_configs(_, klamm):
    _drop_own_settings(klamm.results)


def _describe_groups(kafka, _):
    kafka["groups"] = _unique(kafka.groups)
    for group in kafka.groups:
        for member in group.members if group.group_state != "Stable" else ():
            member["member_assignment"] = b""


def _describe_producers(kafka, klamm):
    for partition in (p for topic in kafka.topics + klamm.topics for p in topic.partitions):
        for producer in (p for p in partition.active_producers if p.coordinator_epoch >= 0):
            # It may come from a transaction marker, which has the broker's clock time.
            producer["last_timestamp"] = None


def _is_refused(partition):
    return partition.error_code or partition.diverging_epoch.epoch >= 0


def _fetch(kafka, klamm):
    for topic in kafka.responses + klamm.responses:
        for partition in (p for p in topic.partitions if _is_refused(p)):
            partition["aborted_transactions"] = partition.aborted_transactions or []
        for partition in (p for p in topic.partitions if p.aborted_transactions):
            # Kafka also lists aborted transactions that start after the returned records.
            end = max((batch.last_offset for batch in parse_batches(partition.records)), default=-1)
            aborted = partition.aborted_transactions
            partition["aborted_transactions"] = [a for a in aborted if a.first_offset <= end]


def _produce(kafka, klamm):
    for topic in kafka.responses + klamm.responses:
        for partition in (p for p in topic.partition_responses if p.error_code):
            partition["log_start_offset"] = -1
    for partition in (p for topic in kafka.responses for p in topic.partition_responses):
        partition["log_append_time_ms"] = -1  # No topic here uses LogAppendTime.


def _streams_group_describe(kafka, klamm):
    # Kafka sizes internal topics at a heartbeat, and Klamm also when it describes them.
    for group in (group for group in kafka.groups + klamm.groups if group.topology):
        for each in group.topology.subtopologies:
            for topic in each.repartition_source_topics + each.state_changelog_topics:
                topic["partitions"] = None


def _streams_group_heartbeat(kafka, klamm):
    for reply in (kafka, klamm):
        reply["endpoint_information_epoch"] = None  # A counter in Kafka, and a hash in Klamm.
        reply["status"] = [status.status_code for status in reply.status]


def _is_static_join(request):
    return bool(request.get("instance_id")) and request.get("member_epoch", 0) == 0


RULES = {
    "consumer_group_describe": _consumer_group_describe,
    "create_topics": _create_topics,
    "delete_topics": _delete_topics,
    "describe_configs": _describe_configs,
    "describe_groups": _describe_groups,
    "describe_producers": _describe_producers,
    "fetch": _fetch,
    "produce": _produce,
    "streams_group_describe": _streams_group_describe,
    "streams_group_heartbeat": _streams_group_heartbeat,
}


def reconcile(api, request, kafka, klamm):
    """Removes the intended differences from the two responses, in place."""
    if api in BY_PARTITION:
        _regroup(kafka, *BY_PARTITION[api])
        _regroup(klamm, *BY_PARTITION[api])
    if api == "init_producer_id" and not request["transactional_id"]:
        for reply in (kafka, klamm):
            reply["producer_id"] = min(reply.producer_id, 0)
    if api == "streams_group_heartbeat" and _is_static_join(request):
        # A restart of the only member ends a shutdown request, but Kafka passes it on once more.
        kafka["status"] = [s for s in kafka.status if s.status_code != SHUTDOWN_APPLICATION]
    if api in RULES:
        RULES[api](kafka, klamm)
