"""Kafka Connect and MirrorMaker 2 run unchanged on three brokers while one is killed."""

import contextlib
import http.client
import json

import pytest

from support.applications import JVM_WAIT_SECONDS, PARTITIONS, Reader, launcher, send
from support.drivers import BUILD_TIMEOUT
from support.paths import ROOT
from support.processes import kafka_tool

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

WORKER_SETTINGS = {
    "plugin.discovery": "service_load",
    "offset.flush.interval.ms": 1000,
    "offset.storage.partitions": 3,
    "status.storage.partitions": 3,
    "scheduled.rebalance.max.delay.ms": 0,
}


@pytest.fixture
def cluster(new_cluster):
    config = {
        "min.insync.replicas": 2,
        "default.replication.factor": 3,
        "transaction.state.log.num.partitions": 3,
    }
    return new_cluster(3, config, voters=3)


@pytest.fixture
def launch(tmp_path):
    with launcher(tmp_path) as start:
        yield start


def connect_tool(name, directory, settings):
    kafka_tool("classpath", "connect", timeout=BUILD_TIMEOUT)
    path = directory / "tool.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return ROOT / "scripts" / "kafka", name, path


def rest(port, method, path, body=None):
    """The status, or None while the worker is not listening."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=JVM_WAIT_SECONDS)
    with contextlib.closing(connection), contextlib.suppress(ConnectionError):
        connection.request(method, path, json.dumps(body), {"Content-Type": "application/json"})
        return connection.getresponse().status
    return None


def test_connect_carries_a_file_through_a_topic(cluster, launch, tmp_path):
    cluster.create_topic("lines", PARTITIONS)
    port = cluster[1].spare_port()
    text = "org.apache.kafka.connect.storage.StringConverter"
    worker = WORKER_SETTINGS | {
        "bootstrap.servers": cluster.bootstrap,
        "group.id": "connect",
        "listeners": f"http://127.0.0.1:{port}",
        "key.converter": text,
        "value.converter": text,
        "exactly.once.source.support": "enabled",
        "consumer.isolation.level": "read_committed",
        **{f"{use}.storage.topic": f"connect-{use}" for use in ("config", "offset", "status")},
    }
    wait = launch(*connect_tool("connect-distributed", tmp_path, worker))
    source, sink = tmp_path / "source.txt", tmp_path / "sink.txt"
    lines = [f"line {i}" for i in range(4000)]

    def append(some):
        with source.open("a") as file:
            file.writelines(line + "\n" for line in some)

    def arrived():
        return set(sink.read_text().split("\n")[:-1]) if sink.exists() else set()

    append(lines[:1000])
    for name, settings in {
        "source": {"connector.class": "FileStreamSource", "file": str(source), "topic": "lines"},
        "sink": {"connector.class": "FileStreamSink", "file": str(sink), "topics": "lines"},
    }.items():
        put = (port, "PUT", f"/connectors/{name}/config", settings)
        wait(lambda put=put: rest(*put) in (200, 201), f"the {name} to be created")
    wait(lambda: len(arrived()) >= 1000, "the first lines")

    append(lines[1000:2000])
    cluster.leader("connect-config").kill()
    append(lines[2000:])

    wait(lambda: len(arrived()) >= len(lines), "every line")
    assert arrived() == set(lines)
    with Reader(cluster, "lines") as read:
        wait(lambda: len(read()) >= len(lines), "the topic")
        assert sorted(message.value().decode() for message in read()) == sorted(lines)


def test_mirror_maker_copies_from_kafka(cluster, kafka, launch, tmp_path, topic):
    kafka.connect().create_topic(topic, PARTITIONS, config={"retention.ms": 123456789})
    values = [b"%d" % i for i in range(6000)]
    send(kafka.bootstrap, topic, values[:3000])
    settings = {
        "clusters": "kafka,klamm",
        "kafka.bootstrap.servers": kafka.bootstrap,
        "klamm.bootstrap.servers": cluster.bootstrap,
        "kafka->klamm.enabled": "true",
        "kafka->klamm.topics": topic,
        "kafka->klamm.offset-syncs.topic.location": "target",
        "klamm->kafka.emit.heartbeats.enabled": "false",
        "replication.factor": 3,
        **{f"klamm.{key}": value for key, value in WORKER_SETTINGS.items()},
        "plugin.discovery": "service_load",
    }
    wait = launch(*connect_tool("connect-mirror-maker", tmp_path, settings))
    copy = f"kafka.{topic}"
    client = cluster.connect()
    wait(lambda: client.describe_topic(copy).partitions, "the copy to be created")
    wanted = [{"resource_type": 2, "resource_name": copy, "configuration_keys": ["retention.ms"]}]
    described = client.call("describe_configs", 4, resources=wanted)
    assert described.results[0].configs[0].value == "123456789"

    with Reader(cluster, copy) as read:
        wait(read, "the first records")
        cluster.leader(copy).kill()
        send(kafka.bootstrap, topic, values[3000:])

        wait(lambda: len({message.value() for message in read()}) >= len(values), "every record")
        for index in range(PARTITIONS):
            copied = [message.value() for message in read() if message.partition() == index]
            # MirrorMaker promises each record at least once, and in order.
            assert list(dict.fromkeys(copied)) == values[index::PARTITIONS]
