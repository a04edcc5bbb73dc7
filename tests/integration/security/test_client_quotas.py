"""Client quotas: storing them, and being held to them."""

import time

import pytest
from confluent_kafka import Producer

from support.configs import quotas_of, set_quotas, try_set_quotas
from support.errors import Error
from support.records import build_batch
from support.util import unique, wait_until

# A burst is then one second's worth, and two seconds' for mutations.
BROKER_CONFIG = {"quota.window.num": 2, "controller.quota.window.num": 2}


@pytest.fixture
def limited(any_broker):
    """limited(**quotas) gives a connection whose client id has them."""

    def connect(**quotas):
        client_id = unique("client")
        set_quotas(any_broker.connect(), {"client-id": client_id}, quotas)
        return any_broker.connect(client_id=client_id)

    return connect


def produce(client, topic, size):
    """Returns the throttle time."""
    data = [
        {"name": topic, "partition_data": [{"index": 0, "records": build_batch([bytes(size)])}]}
    ]
    reply = client.call("produce", 9, acks=1, timeout_ms=30000, topic_data=data)
    assert reply.responses[0].partition_responses[0].error_code == Error.NONE
    return reply.throttle_time_ms


@pytest.mark.parametrize("version", [0, 1])
def test_quotas_are_stored_and_found_by_filter(client, version):
    def found(strict, *components):
        keys = ("entity_type", "match_type", "match")
        wanted = [dict(zip(keys, component, strict=True)) for component in components]
        reply = client.call("describe_client_quotas", version, components=wanted, strict=strict)
        return reply.error_code or sorted(entry["values"][0].value for entry in reply.entries)

    user = unique("user")
    set_quotas(client, {"user": user}, {"producer_byte_rate": 1})
    set_quotas(client, {"user": user, "client-id": "a"}, {"request_percentage": 2.5})
    set_quotas(client, {"user": user, "client-id": None}, {"consumer_byte_rate": 3})

    assert found(False, ("user", 0, user)) == [1, 2.5, 3]
    assert found(True, ("user", 0, user)) == [1]
    assert found(True, ("user", 0, user), ("client-id", 1, None)) == [3]
    assert found(True, ("user", 0, user), ("client-id", 2, None)) == [2.5, 3]
    assert found(False, ("user", 0, None)) == Error.INVALID_REQUEST
    assert found(False, ("user", 2, None), ("ip", 2, None)) == Error.INVALID_REQUEST
    assert found(False, ("tenant", 2, None)) == Error.UNSUPPORTED_VERSION

    checked = try_set_quotas(
        client, {"user": user}, {"consumer_byte_rate": 9}, version, validate_only=True
    )
    assert checked.error_code == Error.NONE
    set_quotas(client, {"user": user}, {"producer_byte_rate": None})
    assert quotas_of(client, {"user": user}) == {}


@pytest.mark.parametrize(
    ("entity", "values"),
    [
        ({}, {"producer_byte_rate": 1}),
        ({"tenant": "a"}, {"producer_byte_rate": 1}),
        ({"user": ""}, {"producer_byte_rate": 1}),
        ({"user": "a", "ip": "127.0.0.9"}, {"producer_byte_rate": 1}),
        ({"user": "a"}, {"connection_creation_rate": 1}),
        ({"user": "a"}, {"consumer_byte_rate": 5, "producer_byte_rate": 0}),
        ({"user": "a"}, {"producer_byte_rate": 1.5}),
        ({"ip": "127.0.0.9"}, {"producer_byte_rate": 1}),
        ({"ip": "127.0.0.9"}, {"connection_creation_rate": 2**31}),
        ({"ip": "[not an address]"}, {"connection_creation_rate": 1}),
    ],
)
def test_a_bad_quota_is_refused(client, entity, values):
    assert try_set_quotas(client, entity, values).error_code == Error.INVALID_REQUEST
    assert quotas_of(client, {"user": "a"}) == {}


def test_a_producer_over_its_rate_is_answered_at_once_and_then_not_read(client, limited, topic):
    client.create_topic(topic)
    slow = limited(producer_byte_rate=100_000)
    started = time.monotonic()
    wait_ms = produce(slow, topic, 250_000)
    assert 400 <= wait_ms <= 3000
    assert produce(client, topic, 250_000) == 0
    slow.api_versions()
    assert time.monotonic() - started >= wait_ms / 1000 * 0.9


def test_a_producer_without_acknowledgements_is_muted_too(client, limited, topic):
    client.create_topic(topic)
    slow = limited(producer_byte_rate=100_000)
    partitions = [{"index": 0, "records": build_batch([bytes(250_000)])}]
    started = time.monotonic()
    slow.send("produce", 9, acks=0, topic_data=[{"name": topic, "partition_data": partitions}])
    slow.api_versions()
    assert time.monotonic() - started >= 0.4


def test_a_consumer_gets_everything_but_no_faster_than_its_rate(client, limited, topic):
    client.create_topic(topic)
    for _ in range(20):
        client.produce(topic, [bytes(20_000)])
    slow = limited(consumer_byte_rate=100_000)
    started = time.monotonic()
    offset = 0
    while offset < 20:
        wanted = [{"partition": 0, "fetch_offset": offset, "partition_max_bytes": 50_000}]
        reply = slow.call("fetch", 12, topics=[{"topic": topic, "partitions": wanted}])
        for found in reply.responses:  # Kafka sends none while it throttles.
            offset += len(found.partitions[0].records) // 20_000
    slow.api_versions()
    assert time.monotonic() - started >= 1.5


def test_a_client_that_keeps_the_broker_busy_is_slowed(limited):
    slow = limited(request_percentage=0.001)
    wait_ms = wait_until(lambda: slow.metadata().throttle_time_ms)
    assert 0 < wait_ms <= 1000


def create(client, version, *sizes):
    topics = [
        {"name": unique("topic"), "num_partitions": size, "replication_factor": 1} for size in sizes
    ]
    reply = client.call("create_topics", version, topics=topics, timeout_ms=30000)
    return sorted(topic.error_code for topic in reply.topics), reply.throttle_time_ms


def test_mutations_over_the_rate_are_refused_if_the_client_understands(limited):
    errors, wait_ms = create(limited(controller_mutation_rate=0.1), 7, 3, 3)
    assert errors == [Error.NONE, Error.THROTTLING_QUOTA_EXCEEDED]
    assert wait_ms == pytest.approx(28_000, abs=2000)

    errors, wait_ms = create(limited(controller_mutation_rate=0.1), 5, 3, 3)
    assert errors == [Error.NONE, Error.NONE]
    assert wait_ms == pytest.approx(58_000, abs=2000)


def test_topics_that_are_created_on_demand_count_as_mutations(broker):
    client_id = unique("client")
    set_quotas(broker.connect(), {"client-id": client_id}, {"controller_mutation_rate": 0.001})
    names = [unique("topic") for _ in range(3)]

    def ask(client, name):
        reply = client.call("metadata", 12, topics=[{"name": name}], allow_auto_topic_creation=True)
        return reply.topics[0].error_code

    limited, other = broker.connect(client_id=client_id), broker.connect()
    wait_until(lambda: ask(limited, names[0]) == Error.NONE, "the first topic")
    assert ask(limited, names[1]) == Error.UNKNOWN_TOPIC_OR_PARTITION
    wait_until(lambda: ask(other, names[2]) == Error.NONE, "a topic that was ordered later")
    assert other.describe_topic(names[1]).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_growing_and_deleting_topics_count_as_mutations(client, limited):
    names = [unique("topic"), unique("topic")]
    for name in names:
        client.create_topic(name)
    expected = [Error.NONE, Error.THROTTLING_QUOTA_EXCEEDED]

    topics = [{"name": name, "count": 2, "assignments": None} for name in names]
    slow = limited(controller_mutation_rate=0.01)
    reply = slow.call("create_partitions", 3, topics=topics, timeout_ms=30000)
    assert sorted(result.error_code for result in reply.results) == expected

    slow = limited(controller_mutation_rate=0.01)
    reply = slow.call("delete_topics", 5, topic_names=names, timeout_ms=30000)
    assert sorted(result.error_code for result in reply.responses) == expected


def test_librdkafka_is_told_of_its_throttling_and_loses_nothing(broker, topic):
    client = broker.connect()
    client.create_topic(topic)
    set_quotas(client, {"user": "ANONYMOUS", "client-id": topic}, {"producer_byte_rate": 200_000})
    events = []
    producer = Producer(
        {"bootstrap.servers": broker.bootstrap, "client.id": topic, "throttle_cb": events.append}
    )
    for _ in range(40):
        producer.produce(topic, bytes(10_000))
    assert producer.flush(60) == 0
    wait_until(lambda: producer.poll(0) >= 0 and any(event.throttle_time for event in events))
    assert len(client.read_all(topic)) == 40
    assert broker.metrics().value("klamm_throttle_seconds_total", quota="produce") > 0


def test_default_quotas_do_not_slow_replication(new_cluster, topic):
    cluster = new_cluster(2)
    cluster.create_topic(topic, replicas=2)
    tiny = {"consumer_byte_rate": 1, "request_percentage": 0.0001}
    for broker in cluster.brokers:
        set_quotas(
            broker.connect(client_id="free"), {"client-id": "free"}, dict.fromkeys(tiny, 1e9)
        )
        set_quotas(broker.connect(client_id="free"), {"client-id": None}, tiny)

    leader = cluster.leader(topic)
    client = leader.connect(client_id="free")
    for _ in range(5):
        assert client.produce(topic, [bytes(100_000)]).error_code == Error.NONE
    assert leader.metrics().value("klamm_throttled_requests_total", quota="fetch") == 0
