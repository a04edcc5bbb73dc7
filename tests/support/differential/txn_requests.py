"""Requests of transactional producers, in both transaction versions and mixtures of the two."""

from support.differential.model import Producer, request_generator
from support.records import TRANSACTIONAL, Record, build_batch

UNKNOWN_PRODUCER = Producer(producer_id=1 << 40, epoch=0)


def transactional_id(model):
    return model.prefix + model.usually(model.one_of("x", "x", "y"), "never used")


def identity(model):
    name = transactional_id(model)
    producer = model.usually(model.producers.get(name, UNKNOWN_PRODUCER), UNKNOWN_PRODUCER)
    epoch = model.usually(producer.epoch, max(producer.epoch - 1, 0), producer.epoch + 1)
    return {"transactional_id": name, "producer_id": producer.producer_id, "producer_epoch": epoch}


def target(model):
    return model.prefix + "a", model.one_of(0, 0, 1)


@request_generator(4)
def init_producer_id(model, _):
    who = identity(model)
    current = model.producers.get(who["transactional_id"], UNKNOWN_PRODUCER)
    # With any other epoch, Kafka aborts an open transaction and Klamm leaves it alone.
    who["producer_epoch"] = current.epoch
    return (who if model.chance(0.3) else {"transactional_id": who["transactional_id"]}) | {
        "transaction_timeout_ms": model.usually(600_000, 0, 900_001)
    }


@request_generator(8)
def add_partitions_to_txn(model, version):
    name, index = target(model)
    topics = [{"name": name, "partitions": model.usually([index], [0, 1], [index, 99])}]
    transaction = identity(model) | {"topics": topics}
    if version >= 4:
        return {"transactions": [transaction | {"verify_only": model.chance(0.3)}]}
    return {f"v3_and_below_{key}": value for key, value in transaction.items()}


@request_generator(14)
def produce(model, _):
    who, (name, index) = identity(model), target(model)
    key = (name, index, who["producer_id"], who["producer_epoch"])
    batch = build_batch(
        [Record(b"value", timestamp=model.timestamp())],
        flags=TRANSACTIONAL,
        producer_id=who["producer_id"],
        producer_epoch=who["producer_epoch"],
        base_sequence=model.usually(model.sequences.get(key, 0), 0, 9),
    )
    data = {"partition_data": [{"index": index, "records": batch}]}
    return {
        "transactional_id": who["transactional_id"],
        "acks": -1,
        "timeout_ms": 60000,
        "topic_data": [{"name": name, "topic_id": model.topic_id(name), **data}],
    }


@request_generator(3)
def add_offsets_to_txn(model, _):
    return identity(model) | {"group_id": model.prefix + "g"}


@request_generator(4)
def txn_offset_commit(model, _):
    name, index = target(model)
    offset = {"partition_index": index, "committed_offset": model.random.randint(0, 99)}
    topics = [{"name": name, "topic_id": model.topic_id(name), "partitions": [offset]}]
    member = model.usually({}, {"member_id": "stranger", "generation_id_or_member_epoch": 1})
    return identity(model) | member | {"group_id": model.prefix + "g", "topics": topics}


@request_generator(7)
def end_txn(model, version):
    who = identity(model)
    epoch = model.producers.get(who["transactional_id"], UNKNOWN_PRODUCER).epoch
    if version < 5:
        model.ends_without_bump.add((who["transactional_id"], epoch))
    elif (who["transactional_id"], epoch) in model.ends_without_bump:
        # Kafka would treat the previous epoch as a retry, whereas Klamm fences it.
        who["producer_epoch"] = max(who["producer_epoch"], epoch)
    return who | {"committed": model.chance(0.6)}


@request_generator(3)
def offset_fetch(model, version):
    topic = {"name": model.prefix + "a", "partition_indexes": [0, 1]}
    stable = {"require_stable": model.chance(0.5)}
    if version < 8:
        return stable | {"group_id": model.prefix + "g", "topics": [topic]}
    topics = [topic | {"topic_id": model.topic_id(topic["name"])}]
    return stable | {"groups": [{"group_id": model.prefix + "g", "topics": topics}]}


@request_generator(5)
def fetch(model, _):
    name, index = target(model)
    wanted = {
        "partition": index,
        "fetch_offset": model.offset(name, index),
        "partition_max_bytes": 1 << 20,
    }
    topics = [{"topic": name, "topic_id": model.topic_id(name), "partitions": [wanted]}]
    return {"isolation_level": model.one_of(0, 1, 1), "topics": topics}


@request_generator(2)
def list_offsets(model, _):
    name, index = target(model)
    topics = [{"name": name, "partitions": [{"partition_index": index, "timestamp": -1}]}]
    return {"replica_id": -1, "isolation_level": model.one_of(0, 1), "topics": topics}


@request_generator(2)
def describe_producers(model, _):
    return {"topics": [{"name": model.prefix + "a", "partition_indexes": [0, 1]}]}


@request_generator(4)
def describe_transactions(model, _):
    return {"transactional_ids": model.distinct(lambda: model.usually(transactional_id(model), ""))}


@request_generator(2)
def list_transactions(model, _):
    states = ("Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "ongoing")
    if model.chance(0.1):
        return {"transactional_id_pattern": "("}
    return {
        "state_filters": model.one_of([], model.distinct(lambda: model.one_of(*states))),
        "transactional_id_pattern": model.one_of(None, "", ".*x", "x"),
    }
