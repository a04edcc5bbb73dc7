"""A Kafka Streams word count with exactly_once_v2 stays exact while its brokers are killed, and
while they are swapped between Kafka and Klamm."""

import collections
import contextlib
import random

import pytest

from support import configs
from support.applications import PARTITIONS, Reader, launcher, send
from support.drivers import java_program
from support.migration import wait_until_in_sync
from support.processes import kafka_tool
from support.streams import describe_streams_group, tasks_in

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

APPLICATION = "word-count"
STREAMS_PROTOCOL = ("group.protocol=streams", "num.stream.threads=2")
CONFIG = {"transaction.state.log.num.partitions": 3}


class WordCount(contextlib.ExitStack):
    """Runs the application on a cluster, feeds it lines and checks its counts."""

    def __init__(self, cluster, directory, replicas):
        super().__init__()
        self.cluster, self.directory = cluster, directory
        for topic in ("lines", "counts"):
            cluster.create_topic(topic, PARTITIONS)
        self._settings = [
            f"bootstrap.servers={cluster.bootstrap}",
            f"replication.factor={replicas}",
        ]
        self._words, self.expected = random.Random(1), collections.Counter()
        self._read = self.enter_context(Reader(cluster, "counts"))

    def start_instance(self, name, *settings):
        directory = self.directory / name
        directory.mkdir()
        program = java_program("streams", "WordCount", "streams")
        launch = self.enter_context(launcher(directory))
        self.wait = launch(*program, f"state.dir={directory}", *self._settings, *settings)

    def feed(self):
        lines = [[b"word%d" % self._words.randrange(50) for _ in range(10)] for _ in range(1000)]
        self.expected.update(word for line in lines for word in line)
        send(self.cluster.bootstrap, "lines", map(b" ".join, lines))

    def counts(self):
        return {message.key(): int.from_bytes(message.value()) for message in self._read()}

    def check(self, when):
        self.wait(lambda: sum(self.counts().values()) >= self.expected.total(), f"counts {when}")
        assert self.counts() == self.expected


@pytest.mark.parametrize("settings", [(), STREAMS_PROTOCOL], ids=["classic", "streams"])
def test_every_word_is_counted_once_while_brokers_die(new_cluster, tmp_path, settings):
    replicated = {"min.insync.replicas": 2, "default.replication.factor": 3}
    cluster = new_cluster(3, CONFIG | replicated, voters=3)
    with WordCount(cluster, tmp_path, replicas=3) as application:
        application.start_instance("only", *settings)
        application.feed()
        application.wait(application.counts, "the first counts")
        # In turn, each broker dies with work in flight, whichever coordinators it holds.
        for broker in cluster.brokers:
            application.feed()
            broker.kill()
            application.feed()
            application.check(f"without {broker}")
            broker.start()
            wait_until_in_sync(cluster)
        assert application.counts() == application.expected
        listed = [g for b in cluster.brokers for g in b.connect().call("list_groups", 5).groups]
        types = [group.group_type for group in listed if group.group_id == APPLICATION]
        assert types == ["streams" if settings else "classic"]


def tasks_by_member(node):
    """Each member's active and standby tasks, or None unless the group is Stable."""
    with node.connect() as client:
        group = describe_streams_group(client, APPLICATION)
    if group.group_state != "Stable":
        return None
    return {
        m.member_id: (tasks_in(m.assignment.active_tasks), tasks_in(m.assignment.standby_tasks))
        for m in group.members
    }


def test_an_application_runs_through_a_swap_and_back(lab, tmp_path):
    # The session outlasts the slowest restart, so that the members stay in the group.
    sessions = {f"group.streams.{name}session.timeout.ms": 600_000 for name in ("", "max.")}
    cluster = lab.cluster(1, CONFIG | sessions, controllers=0, kind="swappable")
    node = cluster[1]
    standbys = {"streams.num.standby.replicas": 1}
    configs.alter(node.connect(), configs.Resource.GROUP, APPLICATION, standbys)
    with WordCount(cluster, tmp_path, replicas=1) as application:

        def settle(member_count):
            def is_settled():
                found = tasks_by_member(node)
                return found if found and len(found) == member_count else None

            return application.wait(is_settled, f"{member_count} members with their tasks")

        application.start_instance("first", *STREAMS_PROTOCOL, "application.server=first:1")
        application.feed()
        application.check("on Kafka")
        on_kafka = settle(2)

        node.swap()
        application.feed()
        application.check("on Klamm")
        assert settle(2) == on_kafka
        application.start_instance("second", "group.protocol=streams")
        on_klamm = settle(3)
        assert [len(active) for active, _ in on_klamm.values()] == [2, 2, 2]
        assert sum(len(standby) for _, standby in on_klamm.values()) == PARTITIONS
        tool = ("streams-groups", "--bootstrap-server", node.bootstrap, "--describe")
        members = kafka_tool(*tool, "--group", APPLICATION, "--members", "--verbose").stdout
        assert all(member_id in members for member_id in on_klamm)
        assert "lines" in kafka_tool(*tool, "--group", APPLICATION, "--offsets").stdout
        application.feed()

        node.swap()
        application.feed()
        application.check("on Kafka again")
        assert settle(3).keys() == on_klamm.keys()
