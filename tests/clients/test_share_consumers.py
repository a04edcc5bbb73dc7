"""Java's KafkaShareConsumer and librdkafka's share consumer, with their default settings."""

import itertools
import subprocess
import sys

import pytest
from confluent_kafka import Producer

from support.drivers import SOURCES, java_program
from support.load import wait_for_full_isr
from support.processes import spawn
from support.share_fetching import configure_group
from support.util import wait_until

COMMANDS = {
    "librdkafka": lambda: [sys.executable, SOURCES / "share" / "share_worker.py"],
    "java": lambda: java_program("share", "ShareWorker"),
}
LIBRARIES = ["librdkafka", pytest.param("java", marks=pytest.mark.full)]


class Workers:
    """Share consumers in processes of their own, which append their lines to one file."""

    def __init__(self, path):
        self._path = path
        self._processes = []

    def start(self, library, *arguments):
        with self._path.open("a") as output:
            command = [*COMMANDS[library](), *arguments]
            self._processes.append(spawn(command, stdin=subprocess.PIPE, stdout=output))

    def lines(self):
        assert all(process.poll() in (None, 0) for process in self._processes), "a worker failed"
        return [line.split() for line in self._path.read_text().split("\n")[:-1]]

    def delivery_counts(self, value):
        return [int(line[2]) for line in self.lines() if line[:2] == ["delivered", value]]

    def finished(self):
        lines = self.lines()
        return {line[1] for line in lines if line[0] == "stored" and line[2] != "RELEASE"}

    def stop(self):
        for process in self._processes:
            process.communicate(b"stop\n", timeout=60)
            assert process.returncode == 0

    def kill(self):
        for process in self._processes:
            process.kill()
            process.wait()


@pytest.fixture
def workers(tmp_path):
    workers = Workers(tmp_path / "workers.txt")
    yield workers
    workers.kill()


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_queue_works_on_one_node_with_no_settings(new_broker, workers, library, topic, group):
    node = new_broker()
    client = node.connect()
    client.create_topic(topic)
    client.produce(topic, [b"before-the-group"])
    for _ in range(2):
        workers.start(library, node.bootstrap, group, topic)
    wait_until(lambda: client.produce(topic, [b"probe"]) and workers.finished(), "a first record")

    values = [f"{kind}-{n}" for n in range(100) for kind in ("accept", "release", "reject")]
    for start in range(0, len(values), 30):
        client.produce(topic, [value.encode() for value in values[start : start + 30]])
    wait_until(lambda: workers.finished() >= set(values), "every record to be finished")
    workers.stop()
    for value in values:
        assert workers.delivery_counts(value) == ([1, 2] if "release" in value else [1]), value
    assert workers.delivery_counts("before-the-group") == []
    wait_until(lambda: node.metrics().value("klamm_share_sessions") == 0, "the sessions to end")


@pytest.mark.full
@pytest.mark.parametrize("library", COMMANDS)
def test_nothing_is_lost_or_repeated_while_brokers_are_killed(
    new_cluster, workers, library, topic, group
):
    """Each broker is killed in turn, so the partitions' leaders and both coordinators all move."""
    config = {"share.coordinator.state.topic.num.partitions": 3, "offsets.topic.num.partitions": 3}
    cluster = new_cluster(3, config | {"min.insync.replicas": 2}, controllers=1)
    cluster.create_topic(topic, 3, 3)
    for node in cluster.brokers:
        configure_group(node.connect(), group, {"share.auto.offset.reset": "earliest"})
    # With one member, its output shows the order of deliveries and acknowledgements.
    workers.start(library, cluster.bootstrap, group, topic)
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "enable.idempotence": True})
    numbers, sent = itertools.count(), set()

    def send():
        values = {f"{kind}-{next(numbers)}" for kind in ("accept", "release", "reject") * 3}
        for index, value in enumerate(values):
            producer.produce(topic, value, partition=index % 3)
        sent.update(values)
        return values

    def wait_for_progress():
        fresh = {value for value in send() if value.startswith("accept")}
        wait_until(lambda: send() and fresh <= delivered(), "new records to be delivered")

    def delivered():
        return {line[1] for line in workers.lines() if line[0] == "delivered"}

    wait_for_progress()
    for node in cluster.brokers:
        send()
        node.kill()
        wait_for_progress()
        node.start()
        for name in (topic, "__share_group_state", "__consumer_offsets"):
            wait_for_full_isr(cluster, name)
    assert producer.flush(60) == 0
    wait_until(lambda: delivered() == sent, "every record to be delivered")
    workers.stop()

    finished = set()
    for event, value, detail in workers.lines():
        assert value not in finished, f"{value} was {event} after it was finished"
        if event == "stored" and detail != "RELEASE":
            finished.add(value)
    assert len(finished) > len(sent) / 2
