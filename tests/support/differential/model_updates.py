"""Updates the Model from a pair of responses, and waits for the request's asynchronous effects
before the next request is sent.

Each function in MODEL_UPDATES takes the DifferentialRun and an Exchange."""

from support.codec import ZERO_UUID
from support.differential.model import Consumer, Member, Producer, Session
from support.errors import Error
from support.records import parse_batches


def _settle_metadata(run, _=None):
    run.kafka.settle_metadata()
    run.klamm.settle_metadata()


def _update_topics(run, _=None):
    _settle_metadata(run)
    model = run.model
    topics = run.kafka.topics(model.prefix)
    if model.topic_ids.keys() - topics.keys():
        # Kafka and Klamm report a deleted topic in a fetch session differently.
        model.session = None
    model.topic_ids = {name: topic.topic_id for name, topic in topics.items()}
    model.partition_counts = {name: len(topic.partitions) for name, topic in topics.items()}
    for name, topic in run.klamm.topics(model.prefix).items():
        run.to_klamm[model.topic_ids.get(name)] = topic.topic_id


def _create_topics(run, exchange):
    # Even a topic that was only validated is given an id.
    ids = {topic.name: topic.topic_id for topic in exchange.klamm.topics}
    for topic in exchange.kafka.topics:
        if ZERO_UUID not in (topic.topic_id, ids.get(topic.name, ZERO_UUID)):
            run.to_klamm[topic.topic_id] = ids[topic.name]
    _update_topics(run)


def _produce(run, exchange):
    for topic in exchange.request["topic_data"]:
        results = {
            partition.index: partition
            for answered in exchange.kafka.responses
            if topic["name"] == answered.name or topic["topic_id"] == answered.topic_id
            for partition in answered.partition_responses
        }
        for sent in topic["partition_data"]:
            result = results.get(sent["index"])
            if result and result.error_code == Error.NONE:
                batch = parse_batches(sent["records"])[0]
                partition = (topic["name"], sent["index"])
                writer = (*partition, batch.producer_id, batch.producer_epoch)
                run.model.end_offsets[partition] = result.base_offset + batch.count
                run.model.sequences[writer] = batch.base_sequence + batch.count


def _fetch(run, exchange):
    if session_id := exchange.kafka.session_id:
        run.to_klamm["session", session_id] = exchange.klamm.session_id or -1
        next_epoch = exchange.request["session_epoch"] + 1
        run.model.session = Session(session_id, next_epoch, exchange.version)


def _update_member(run, exchange):
    group = exchange.request["group_id"]
    generation = exchange.kafka.get("generation_id", -1)
    members = run.kafka.call("describe_groups", 5, {"groups": [group]}).groups[0].members
    old = run.model.members.pop(group, None)
    for member in members:
        known = generation if generation >= 0 or not old else old.generation
        run.model.members[group] = Member(member.member_id, member.group_instance_id, known)


def _join_group(run, exchange):
    if exchange.kafka.member_id not in ("", exchange.request["member_id"]):
        run.to_klamm[exchange.kafka.member_id] = exchange.klamm.member_id or "no member id"
    _update_member(run, exchange)


def _consumer_group_heartbeat(run, exchange):
    request, reply = exchange.request, exchange.kafka
    consumers, key = run.model.consumers, (request["group_id"], request["member_id"])
    if reply.member_epoch < 0:
        consumers.pop(key, None)
    elif reply.error_code == Error.NONE:
        consumer = consumers.setdefault(key, Consumer(0, [], bool(request["instance_id"])))
        consumer.is_epoch_fresh = consumer.epoch != reply.member_epoch
        consumer.epoch = reply.member_epoch
        if reply.assignment:
            consumer.assigned = sorted(reply.assignment.topic_partitions, key=run.model.name_of)


def _streams_group_heartbeat(run, exchange):
    request, reply = exchange.request, exchange.kafka
    members, key = run.model.consumers, (request["group_id"], request["member_id"])
    if reply.member_epoch < 0:
        members.pop(key, None)
    elif reply.error_code == Error.NONE:
        member = members.setdefault(key, Consumer(0, [], bool(request["instance_id"])))
        member.epoch = reply.member_epoch
        if reply.active_tasks is not None:
            member.assigned = reply.active_tasks


def _update_producer(run, exchange):
    name = exchange.request["transactional_id"]
    if not name:
        return
    kafka, klamm = (
        broker_client.settle_transaction(name) for broker_client in (run.kafka, run.klamm)
    )
    if kafka.error_code == Error.NONE:
        run.to_klamm["producer", kafka.producer_id] = klamm.producer_id
        run.model.producers[name] = Producer(kafka.producer_id, kafka.producer_epoch)


MODEL_UPDATES = {
    "alter_client_quotas": _settle_metadata,
    "alter_configs": _settle_metadata,
    "alter_partition_reassignments": _settle_metadata,
    "alter_user_scram_credentials": _settle_metadata,
    "consumer_group_heartbeat": _consumer_group_heartbeat,
    "create_acls": _settle_metadata,
    "create_partitions": _update_topics,
    "create_topics": _create_topics,
    "delete_acls": _settle_metadata,
    "delete_topics": _update_topics,
    "end_txn": _update_producer,
    "fetch": _fetch,
    "incremental_alter_configs": _settle_metadata,
    "init_producer_id": _update_producer,
    "join_group": _join_group,
    "leave_group": _update_member,
    "produce": _produce,
    "streams_group_heartbeat": _streams_group_heartbeat,
}
