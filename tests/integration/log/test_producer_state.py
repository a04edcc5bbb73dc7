"""A partition remembers every producer that may still retry, and makes new ones wait instead."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka
import pytest

from support import configs
from support.configs import Resource
from support.drivers import Driver
from support.errors import Error
from support.migration import kafka_cluster
from support.records import Record, build_batch
from support.replicas import move_leader, wait_for_isr
from support.storage import SMALL_SEGMENTS, delete_records, reconnect
from support.util import WAIT_SECONDS, unique, wait_until

LIMIT = "klamm.max.producer.states"
REFUSALS = "klamm_log_producer_refusals_total"
FIRST_ID = 1_000_000  # Above any that the broker hands out in a test.


def batch_of(number, **record_fields):
    identity = {"producer_id": FIRST_ID + number, "producer_epoch": 0, "base_sequence": 0}
    return build_batch([Record(b"%d" % number, **record_fields)], **identity)


def write_as(client, topic, numbers, partition=0):
    """Sends the first batch of each of those producers, and returns the offsets."""
    replies = [client.produce(topic, batch_of(number), partition) for number in numbers]
    assert {reply.error_code for reply in replies} == {Error.NONE}
    return [reply.base_offset for reply in replies]


def memory_bytes(broker):
    """As the broker measured it: groups get an eighth."""
    described = configs.entries(broker.connect(), Resource.BROKER, str(broker.node_id))
    return 8 * int(described["klamm.group.max.memory.bytes"].value)


def test_the_default_limit_follows_the_memory(broker):
    described = configs.entries(broker.connect(), Resource.BROKER, str(broker.node_id))
    assert int(described[LIMIT].value) == memory_bytes(broker) // 4096


def test_1100_producers_on_200_partitions_are_all_remembered(broker, topic):
    if memory_bytes(broker) < 1 << 30:
        pytest.skip("needs a machine with 1 GiB of memory")
    client = broker.connect()
    client.create_topic(topic, 200)

    def write_to_all(number):
        batch = batch_of(number)
        data = [{"index": index, "records": batch} for index in range(200)]
        topics = [{"name": topic, "partition_data": data}]
        reply = client.call("produce", 7, acks=-1, timeout_ms=30000, topic_data=topics)
        return {(p.error_code, p.base_offset) for p in reply.responses[0].partition_responses}

    for number in [*range(1100), 0, 1, 1099]:
        assert write_to_all(number) == {(Error.NONE, number)}


@pytest.mark.parametrize("restart", [None, "stop", "kill"])
def test_at_the_limit_a_new_producer_is_refused_and_retries_are_recognised(
    new_broker, topic, restart
):
    broker = new_broker({LIMIT: 30})
    client = broker.connect()
    client.create_topic(topic)
    write_as(client, topic, range(30))
    if restart:
        broker.restart({LIMIT: 10}, kill=restart == "kill")
        client = reconnect(broker, topic)

    refused = client.produce(topic, batch_of(30))
    assert refused.error_code == Error.NOT_ENOUGH_REPLICAS
    assert LIMIT in refused.error_message
    broker.wait_for_log(re.escape(f"raise {LIMIT}"))
    assert write_as(client, topic, range(30)) == list(range(30))
    assert client.produce(topic, [b"not idempotent"]).base_offset == 30


def test_a_follower_with_a_lower_limit_remembers_all_that_its_leader_admitted(new_cluster, topic):
    cluster = new_cluster(2, start=False)
    leader, follower = cluster.brokers
    follower.config[LIMIT] = 10
    cluster.start()
    ids = [leader.node_id, follower.node_id]
    cluster.create_topic(topic, assignment=[ids])
    wait_for_isr(leader, topic, ids)
    write_as(reconnect(leader, topic), topic, range(50))

    move_leader(leader, topic, ids[::-1])
    wait_until(lambda: cluster.leader(topic) is follower, "the follower to lead")
    assert write_as(reconnect(follower, topic), topic, range(50)) == list(range(50))


def test_a_producer_of_old_records_outlives_their_deletion_and_a_restart(new_broker, topic):
    expiry = {"producer.id.expiration.check.interval.ms": 10}
    broker = new_broker(expiry)
    client = broker.connect()
    client.create_topic(topic, config=SMALL_SEGMENTS | {"retention.ms": -1})
    batch = batch_of(0, timestamp=int(time.time() * 1000) - 30 * 86_400_000)
    assert client.produce(topic, batch).base_offset == 0
    delete_records(client, topic, 1)
    broker.restart()
    assert reconnect(broker, topic).produce(topic, batch).base_offset == 0


@pytest.mark.full
def test_kafka_reads_the_snapshot_of_producers_of_old_records(lab, topic):
    broker = kafka_cluster(lab, 1, controllers=0)[1]
    broker.swap()
    client = broker.connect()
    client.create_topic(topic, config={"retention.ms": -1})
    now = int(time.time() * 1000)
    last_batches = []
    # Kafka takes the second producer's last timestamp for expired, and the first one's not.
    for producer_id, age in enumerate([60_000, 30 * 86_400_000]):
        for sequence in range(3):
            identity = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": sequence}
            batch = build_batch([Record(b"old", timestamp=now - age)], **identity)
            assert client.produce(topic, batch).error_code == Error.NONE
        last_batches.append(batch)
    broker.swap()
    client = reconnect(broker, topic)
    assert [client.produce(topic, batch).base_offset for batch in last_batches] == [2, 5]


@pytest.fixture
def full_broker(new_broker, topic):
    """Partition 0 of the topic's three takes no new producer."""
    broker = new_broker({LIMIT: 20})
    with broker.connect() as client:
        client.create_topic(topic, 3)
        write_as(client, topic, range(20))
    return broker


def make_room_after_refusals(broker, change):
    wait_until(lambda: broker.metrics().total(REFUSALS) >= 3, "the client to retry")
    with broker.connect() as client:
        configs.alter(client, Resource.BROKER, "", change)


@pytest.mark.parametrize("is_transactional", [False, True])
def test_librdkafka_waits_and_then_writes_once_and_in_order(full_broker, topic, is_transactional):
    config = {"bootstrap.servers": full_broker.bootstrap, "enable.idempotence": True}
    if is_transactional:
        config["transactional.id"] = unique("id")
    producer = confluent_kafka.Producer(config | {"batch.num.messages": 1, "linger.ms": 0})
    if is_transactional:
        producer.init_transactions(WAIT_SECONDS)
        producer.begin_transaction()
    values = [b"value %d" % number for number in range(50)]
    for value in values:
        producer.produce(topic, value, partition=0)
    make_room_after_refusals(full_broker, {LIMIT: 1000})
    assert producer.flush(WAIT_SECONDS) == 0
    if is_transactional:
        producer.commit_transaction(WAIT_SECONDS)
    assert [r.value for r in full_broker.connect().read_all(topic, offset=20)] == values


@pytest.mark.full
def test_java_waits_until_other_producers_expire(full_broker, topic):
    driver = Driver("java", full_broker.bootstrap)
    try:
        with ThreadPoolExecutor(1) as pool:
            produced = pool.submit(driver, "produce", topic, "none", 300)
            make_room_after_refusals(full_broker, {"producer.id.expiration.ms": 3000})
            produced.result()
    finally:
        driver.close()
    keys = [record.key for record in full_broker.connect().read_all(topic, offset=20)]
    assert keys == [b"key-%d" % number for number in range(0, 300, 3)]
