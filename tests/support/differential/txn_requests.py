"""Requests of transactional producers, in both transaction versions and mixtures of the two."""

from support.differential.model import Producer, maker
from support.records import TRANSACTIONAL, Record, build_batch

NOBODY = Producer(producer_id=1 << 40, epoch=0)


def transactional_id(world):
    return world.prefix + world.mostly(world.one_of("x", "x", "y"), "never used")


def identity(world):
    name = transactional_id(world)
    producer = world.mostly(world.producers.get(name, NOBODY), NOBODY)
    epoch = world.mostly(producer.epoch, max(producer.epoch - 1, 0), producer.epoch + 1)
    return {"transactional_id": name, "producer_id": producer.producer_id, "producer_epoch": epoch}


def target(world):
    return world.prefix + "a", world.one_of(0, 0, 1)


@maker(4)
def init_producer_id(world, _):
    who = identity(world)
    current = world.producers.get(who["transactional_id"], NOBODY)
    # With any other epoch, Kafka aborts an open transaction and Klamm leaves it alone.
    who["producer_epoch"] = current.epoch
    return (who if world.chance(0.3) else {"transactional_id": who["transactional_id"]}) | {
        "transaction_timeout_ms": world.mostly(600_000, 0, 900_001)
    }


@maker(8)
def add_partitions_to_txn(world, version):
    name, index = target(world)
    topics = [{"name": name, "partitions": world.mostly([index], [0, 1], [index, 99])}]
    transaction = identity(world) | {"topics": topics}
    if version >= 4:
        return {"transactions": [transaction | {"verify_only": world.chance(0.3)}]}
    return {f"v3_and_below_{key}": value for key, value in transaction.items()}


@maker(14)
def produce(world, _):
    who, (name, index) = identity(world), target(world)
    key = (name, index, who["producer_id"], who["producer_epoch"])
    batch = build_batch(
        [Record(b"value", timestamp=world.timestamp())],
        flags=TRANSACTIONAL,
        producer_id=who["producer_id"],
        producer_epoch=who["producer_epoch"],
        base_sequence=world.mostly(world.sequences.get(key, 0), 0, 9),
    )
    data = {"partition_data": [{"index": index, "records": batch}]}
    return {
        "transactional_id": who["transactional_id"],
        "acks": -1,
        "timeout_ms": 60000,
        "topic_data": [{"name": name, "topic_id": world.topic_id(name), **data}],
    }


@maker(3)
def add_offsets_to_txn(world, _):
    return identity(world) | {"group_id": world.prefix + "g"}


@maker(4)
def txn_offset_commit(world, _):
    name, index = target(world)
    offset = {"partition_index": index, "committed_offset": world.random.randint(0, 99)}
    topics = [{"name": name, "topic_id": world.topic_id(name), "partitions": [offset]}]
    member = world.mostly({}, {"member_id": "stranger", "generation_id_or_member_epoch": 1})
    return identity(world) | member | {"group_id": world.prefix + "g", "topics": topics}


@maker(7)
def end_txn(world, version):
    who = identity(world)
    epoch = world.producers.get(who["transactional_id"], NOBODY).epoch
    if version < 5:
        world.ends_without_bump.add((who["transactional_id"], epoch))
    elif (who["transactional_id"], epoch) in world.ends_without_bump:
        # Kafka would take the epoch before for a retry, and Klamm fences it.
        who["producer_epoch"] = max(who["producer_epoch"], epoch)
    return who | {"committed": world.chance(0.6)}


@maker(3)
def offset_fetch(world, version):
    topic = {"name": world.prefix + "a", "partition_indexes": [0, 1]}
    stable = {"require_stable": world.chance(0.5)}
    if version < 8:
        return stable | {"group_id": world.prefix + "g", "topics": [topic]}
    topics = [topic | {"topic_id": world.topic_id(topic["name"])}]
    return stable | {"groups": [{"group_id": world.prefix + "g", "topics": topics}]}


@maker(5)
def fetch(world, _):
    name, index = target(world)
    wanted = {
        "partition": index,
        "fetch_offset": world.offset(name, index),
        "partition_max_bytes": 1 << 20,
    }
    topics = [{"topic": name, "topic_id": world.topic_id(name), "partitions": [wanted]}]
    return {"isolation_level": world.one_of(0, 1, 1), "topics": topics}


@maker(2)
def list_offsets(world, _):
    name, index = target(world)
    topics = [{"name": name, "partitions": [{"partition_index": index, "timestamp": -1}]}]
    return {"replica_id": -1, "isolation_level": world.one_of(0, 1), "topics": topics}


@maker(2)
def describe_producers(world, _):
    return {"topics": [{"name": world.prefix + "a", "partition_indexes": [0, 1]}]}


@maker(4)
def describe_transactions(world, _):
    return {"transactional_ids": world.distinct(lambda: world.mostly(transactional_id(world), ""))}


@maker(2)
def list_transactions(world, _):
    states = ("Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "ongoing")
    if world.chance(0.1):
        return {"transactional_id_pattern": "("}
    return {
        "state_filters": world.one_of([], world.distinct(lambda: world.one_of(*states))),
        "transactional_id_pattern": world.one_of(None, "", ".*x", "x"),
    }
