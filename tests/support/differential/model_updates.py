"""What the world learns from a pair of replies, and what must finish before the next request.

Each learner takes the duel and an Exchange.
"""

from support.codec import ZERO_UUID
from support.differential.model import Consumer, Member, Producer, Session
from support.errors import Error
from support.records import parse_batches


def _settle_metadata(duel, _=None):
    duel.kafka.settle_metadata()
    duel.klamm.settle_metadata()


def _learn_topics(duel, _=None):
    _settle_metadata(duel)
    world = duel.world
    topics = duel.kafka.topics(world.prefix)
    if world.topic_ids.keys() - topics.keys():
        world.session = None  # The brokers report a session's deleted topic differently.
    world.topic_ids = {name: topic.topic_id for name, topic in topics.items()}
    world.partition_counts = {name: len(topic.partitions) for name, topic in topics.items()}
    for name, topic in duel.klamm.topics(world.prefix).items():
        duel.to_klamm[world.topic_ids.get(name)] = topic.topic_id


def _create_topics(duel, exchange):
    # Even a topic that was only validated is given an id.
    ids = {topic.name: topic.topic_id for topic in exchange.klamm.topics}
    for topic in exchange.kafka.topics:
        if ZERO_UUID not in (topic.topic_id, ids.get(topic.name, ZERO_UUID)):
            duel.to_klamm[topic.topic_id] = ids[topic.name]
    _learn_topics(duel)


def _produce(duel, exchange):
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
                duel.world.end_offsets[partition] = result.base_offset + batch.count
                duel.world.sequences[writer] = batch.base_sequence + batch.count


def _fetch(duel, exchange):
    if session_id := exchange.kafka.session_id:
        duel.to_klamm["session", session_id] = exchange.klamm.session_id or -1
        next_epoch = exchange.request["session_epoch"] + 1
        duel.world.session = Session(session_id, next_epoch, exchange.version)


def _learn_member(duel, exchange):
    group = exchange.request["group_id"]
    generation = exchange.kafka.get("generation_id", -1)
    members = duel.kafka.call("describe_groups", 5, {"groups": [group]}).groups[0].members
    old = duel.world.members.pop(group, None)
    for member in members:
        known = generation if generation >= 0 or not old else old.generation
        duel.world.members[group] = Member(member.member_id, member.group_instance_id, known)


def _join_group(duel, exchange):
    if exchange.kafka.member_id not in ("", exchange.request["member_id"]):
        duel.to_klamm[exchange.kafka.member_id] = exchange.klamm.member_id or "no member id"
    _learn_member(duel, exchange)


def _consumer_group_heartbeat(duel, exchange):
    request, reply = exchange.request, exchange.kafka
    consumers, key = duel.world.consumers, (request["group_id"], request["member_id"])
    if reply.member_epoch < 0:
        consumers.pop(key, None)
    elif reply.error_code == Error.NONE:
        consumer = consumers.setdefault(key, Consumer(0, [], bool(request["instance_id"])))
        consumer.is_epoch_fresh = consumer.epoch != reply.member_epoch
        consumer.epoch = reply.member_epoch
        if reply.assignment:
            consumer.assigned = sorted(reply.assignment.topic_partitions, key=duel.world.name_of)


def _learn_producer(duel, exchange):
    name = exchange.request["transactional_id"]
    if not name:
        return
    kafka, klamm = (side.settle_transaction(name) for side in (duel.kafka, duel.klamm))
    if kafka.error_code == Error.NONE:
        duel.to_klamm["producer", kafka.producer_id] = klamm.producer_id
        duel.world.producers[name] = Producer(kafka.producer_id, kafka.producer_epoch)


LEARNERS = {
    "alter_client_quotas": _settle_metadata,
    "alter_configs": _settle_metadata,
    "alter_partition_reassignments": _settle_metadata,
    "alter_user_scram_credentials": _settle_metadata,
    "consumer_group_heartbeat": _consumer_group_heartbeat,
    "create_acls": _settle_metadata,
    "create_partitions": _learn_topics,
    "create_topics": _create_topics,
    "delete_acls": _settle_metadata,
    "delete_topics": _learn_topics,
    "end_txn": _learn_producer,
    "fetch": _fetch,
    "incremental_alter_configs": _settle_metadata,
    "init_producer_id": _learn_producer,
    "join_group": _join_group,
    "leave_group": _learn_member,
    "produce": _produce,
}
