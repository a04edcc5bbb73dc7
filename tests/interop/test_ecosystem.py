"""Kafka Streams, Connect and MirrorMaker 2 run unchanged on three brokers while one is killed."""

import collections
import contextlib
import http.client
import json
import random
import subprocess

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from support.drivers import BUILD_TIMEOUT, java_program
from support.paths import ROOT
from support.processes import kafka_tool, spawn
from support.util import WAIT_SECONDS, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

PARTITIONS = 3
JVM_WAIT_SECONDS = 5 * WAIT_SECONDS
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
    """Starts a program. Returns a wait_until that also fails if the program ends."""
    log_path = tmp_path / "program.log"
    with contextlib.ExitStack() as stack:

        def start(*command):
            log = stack.enter_context(log_path.open("wb"))
            process = spawn(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=tmp_path)
            stack.callback(process.wait)
            stack.callback(process.kill)
            stack.callback(lambda: print(log_path.read_text(errors="replace")[-8000:]))

            def wait(condition, what):
                def holds():
                    assert process.poll() is None, f"it exited with {process.returncode}"
                    return condition()

                return wait_until(holds, what, JVM_WAIT_SECONDS)

            return wait

        yield start


def connect_tool(name, directory, settings):
    kafka_tool("classpath", "connect", timeout=BUILD_TIMEOUT)
    path = directory / "tool.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return ROOT / "scripts" / "kafka", name, path


def send(bootstrap, topic, values):
    failures = []
    producer = Producer(
        {"bootstrap.servers": bootstrap, "enable.idempotence": True, "log_level": 0}
    )
    for i, value in enumerate(values):
        producer.produce(
            topic, value, partition=i % PARTITIONS, callback=lambda e, _: failures.append(e)
        )
    assert producer.flush(JVM_WAIT_SECONDS) == 0
    assert not any(failures)


class Reader(contextlib.AbstractContextManager):
    """Collects the committed records of a topic."""

    def __init__(self, cluster, topic):
        self._messages = []
        config = {"group.id": "reader", "enable.auto.commit": False, "log_level": 0}
        self._consumer = Consumer(config | {"bootstrap.servers": cluster.bootstrap})
        self._consumer.assign([TopicPartition(topic, index, 0) for index in range(PARTITIONS)])

    def __call__(self):
        self._messages += [m for m in self._consumer.consume(10_000, 0.1) if not m.error()]
        return self._messages

    def __exit__(self, *_):
        self._consumer.close()


def test_streams_counts_every_word_exactly_once(cluster, launch, tmp_path):
    for topic in ("lines", "counts"):
        cluster.create_topic(topic, PARTITIONS)
    wait = launch(*java_program("streams", "WordCount", "streams"), cluster.bootstrap, tmp_path)
    words, expected = random.Random(1), collections.Counter()

    def feed():
        lines = [[b"word%d" % words.randrange(50) for _ in range(10)] for _ in range(1000)]
        expected.update(word for line in lines for word in line)
        send(cluster.bootstrap, "lines", map(b" ".join, lines))

    with Reader(cluster, "counts") as read:

        def counts():
            return {message.key(): int.from_bytes(message.value()) for message in read()}

        # In turn, each broker dies with work in flight, whichever coordinators it holds.
        feed()
        wait(counts, "the first counts")
        for broker in cluster.brokers:
            feed()
            broker.kill()
            feed()
            wait(lambda: sum(counts().values()) >= expected.total(), f"progress without {broker}")
            assert counts() == expected
            broker.start()
            wait(lambda: is_fully_replicated(cluster), "every replica to be in sync")
        assert counts() == expected


def is_fully_replicated(cluster):
    with cluster.connect() as client:
        return all(len(p.isr_nodes) == 3 for t in client.metadata().topics for p in t.partitions)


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
