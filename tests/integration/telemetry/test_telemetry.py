"""Client telemetry (KIP-714): subscriptions, pushes, and the pushed metrics on /metrics."""

import math

import pytest
from confluent_kafka import Producer

from support.configs import Op, Resource, Source, entries, try_alter
from support.errors import Error
from support.processes import kafka_tool
from support.telemetry import NO_ID, Instance, metric, metrics_data
from support.util import unique, wait_until

BROKER_CONFIG = {"telemetry.max.bytes": 100_000}


def subscribe(client, name, **configs):
    changes = {key.replace("_", "."): value for key, value in configs.items()}
    result = try_alter(client, Resource.CLIENT_METRICS, name, changes)
    assert result.error_code == Error.NONE, result

    def is_applied():
        now = entries(client, Resource.CLIENT_METRICS, name)
        return all(now[key].value == str(value) for key, value in changes.items())

    wait_until(is_applied, "the subscription")


@pytest.fixture
def name():
    return unique("app")


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"metrics": "a.,b.", "interval.ms": 100, "match": "client_id=x.*"}, Error.NONE),
        ({"colour": "red"}, Error.INVALID_REQUEST),
        ({"interval.ms": 99}, Error.INVALID_REQUEST),
        ({"interval.ms": "soon"}, Error.INVALID_CONFIG),
        ({"match": "colour=red"}, Error.INVALID_CONFIG),
        ({"match": "client_id"}, Error.INVALID_CONFIG),
        ({"match": "client_id=("}, Error.INVALID_CONFIG),
        ({"metrics": (Op.APPEND, "a.")}, Error.INVALID_CONFIG),
    ],
)
def test_a_subscription_is_validated(client, name, changes, error):
    assert try_alter(client, Resource.CLIENT_METRICS, name, changes).error_code == error


def test_a_subscription_is_described(client, name):
    subscribe(client, name, metrics="a.,b.", match=f"client_id={name}")
    described = entries(client, Resource.CLIENT_METRICS, name)
    assert {key: (entry.value, entry.config_source) for key, entry in described.items()} == {
        "metrics": ("a.,b.", Source.CLIENT_METRICS),
        "interval.ms": ("300000", Source.DEFAULT),
        "match": (f"client_id={name}", Source.CLIENT_METRICS),
    }


def test_a_client_gets_the_union_of_the_subscriptions_that_match_it(broker, name):
    admin, instance = broker.connect(), Instance(broker, name)
    assert instance.id != NO_ID
    assert (instance.wanted.requested_metrics, instance.wanted.push_interval_ms) == ([], 300_000)

    own = f"client_id={name}"
    subscribe(admin, unique(), metrics="b.,a.", interval_ms=5000, match=own)
    subscribe(admin, unique(), metrics="b.,c.", match=own + r",client_source_address=127\.0\..*")
    subscribe(admin, unique(), metrics="x.", interval_ms=100, match=own[:-1])
    subscribe(admin, unique(), metrics="y.", match=f"{own},client_software_name=other")
    assert instance.push(b"") == Error.UNKNOWN_SUBSCRIPTION_ID
    instance.refresh()
    assert instance.wanted.requested_metrics == ["a.", "b.", "c."]
    assert instance.wanted.push_interval_ms == 5000

    subscribe(admin, unique(), metrics="*", match=own)
    instance.refresh()
    assert instance.wanted.requested_metrics == ["*"]


def test_an_interval_may_be_longer_than_the_default(broker, name):
    subscribe(broker.connect(), name, metrics="*", interval_ms=900_000, match=f"client_id={name}")
    assert Instance(broker, name).wanted.push_interval_ms == 900_000


def test_values_whose_attributes_do_not_fit_are_not_added_up(broker, name):
    subscribe(broker.connect(), name, metrics="*", match=f"client_id={name}")
    pushed = [metric("lag", 5.0, topic="t" * 249, partition=number) for number in "01"]
    data = metrics_data(*pushed, metric("lag", 1.0, topic="t"), group_id="g" * 300)
    assert Instance(broker, name).push(data) == Error.NONE
    assert broker.metrics().total("klamm_client_metric", client_id=name) == 1


def test_the_requested_metrics_of_the_latest_push_are_scraped(broker, name):
    subscribe(broker.connect(), name, metrics="a.", match=f"client_id={name}")
    instance = Instance(broker, name)
    pushed = [
        metric("a.rate", 0.25, topic='quo"te\n'),
        metric("a.total", 1 << 50, is_counter=True),
        metric("a.none", -math.nan),
        metric("b.unwanted", 1.0),
    ]
    assert instance.push(metrics_data(*pushed, group_id="g")) == Error.NONE
    scraped = broker.metrics()
    assert len(scraped.values("klamm_client_metric", client_id=name)) == 2
    labels = {"client_id": name, "attributes": 'topic=quo"te\n,group_id=g'}
    assert scraped.value("klamm_client_metric", name="a.rate", **labels) == 0.25
    assert scraped.value("klamm_client_metric_total", name="a.total", client_id=name) == 1 << 50
    assert math.isnan(scraped.value("klamm_client_metric", name="a.none", client_id=name))

    last = metrics_data(metric("a.rate", 2.0))
    assert instance.push(last) == Error.THROTTLING_QUOTA_EXCEEDED
    assert instance.push(last, terminating=True) == Error.NONE
    assert broker.metrics().value("klamm_client_metric", client_id=name) == 2
    assert instance.push(last, terminating=True) == Error.INVALID_REQUEST


def test_a_bad_push_is_refused_and_stores_nothing(broker, name):
    subscribe(broker.connect(), name, metrics="*", match=f"client_id={name}")
    instance, data = Instance(broker, name), metrics_data(metric("a", 1.0))
    assert instance.push(data + data[:-1]) == Error.INVALID_RECORD
    assert instance.push(data, compression_type=4) == Error.UNSUPPORTED_COMPRESSION_TYPE
    assert instance.push(data, client_instance_id=NO_ID) == Error.INVALID_REQUEST
    assert instance.push(data * 10_000) == Error.TELEMETRY_TOO_LARGE
    assert not broker.metrics().values("klamm_client_metric", client_id=name)


def test_pushed_metrics_stay_within_their_memory_limit(new_broker):
    node = new_broker({"klamm.telemetry.max.memory.bytes": 100_000})
    subscribe(node.connect(), "all", metrics="*")
    data = metrics_data(*(metric(f"m{number}", 1.0) for number in range(100)))
    errors = [Instance(node, "c").push(data) for _ in range(20)]
    accepted = errors.count(Error.NONE)
    assert accepted > 0
    assert errors[accepted:] == [Error.THROTTLING_QUOTA_EXCEEDED] * (20 - accepted) != []
    assert len(node.metrics().values("klamm_client_metric")) == 100 * accepted
    assert node.metrics().value("klamm_telemetry_memory_bytes") <= 100_000
    node.wait_for_log("klamm.telemetry.max.memory.bytes")


def test_librdkafka_pushes_its_metrics(broker, name):
    match = f"client_id={name},client_software_name=confluent-kafka-python"
    subscribe(broker.connect(), name, metrics="org.apache.kafka.", interval_ms=200, match=match)
    producer = Producer({"bootstrap.servers": broker.bootstrap, "client.id": name})
    labels = {"client_id": name, "name": "org.apache.kafka.producer.connection.creation.total"}

    def has_pushed():
        producer.list_topics(timeout=60)
        return broker.metrics().total("klamm_client_metric_total", **labels) >= 1

    wait_until(has_pushed, "a push")


@pytest.mark.full
def test_kafkas_tool_subscribes_and_the_java_client_pushes(broker, name, topic):
    bootstrap = ("--bootstrap-server", broker.bootstrap)
    wanted = ("--metrics", "org.apache.kafka.producer.", "--match", f"client_id={name}")
    kafka_tool(
        "client-metrics", *bootstrap, "--alter", "--name", name, "--interval", "200", *wanted
    )
    assert name in kafka_tool("client-metrics", *bootstrap, "--list").stdout
    broker.connect().create_topic(topic)
    load = ("--num-records", "40", "--record-size", "10", "--throughput", "10")
    own = ("--command-property", f"client.id={name}")
    kafka_tool("producer-perf-test", *bootstrap, "--topic", topic, *load, *own)
    labels = {"client_id": name, "name": "org.apache.kafka.producer.record.send.total"}
    assert 0 < broker.metrics().value("klamm_client_metric_total", **labels) <= 40
