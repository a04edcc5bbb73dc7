"""Measures a share group on one partition of one broker, on Klamm and on Kafka.

The members are Java's KafkaShareConsumer with its defaults, and the records have 100 bytes. They
first drain a backlog, which shows the broker's CPU time for each record that is delivered and
acknowledged. Then a producer without linger sends at a steady rate, which shows the time from send
to delivery. The targets: a third of Kafka's CPU time, and half of its p99."""

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

from bench.measure import (
    alternate,
    cpu_during,
    default_options,
    divide_cpus,
    new_node_manager,
)
from bench.report import Comparison, new_parser
from support.paths import ROOT
from support.processes import spawn
from support.share_fetching import configure_group
from support.util import unique

CONFIG = {
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
}
RECORDS_PER_SECOND = 500


class Load:
    """The JVM that runs ShareLoad.java."""

    def __init__(self):
        self._process = spawn(
            [ROOT / "scripts" / "kafka", "java", Path(__file__).with_name("ShareLoad.java")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"KAFKA_JVM_OPTS": "-Xms1G -Xmx1G", "KAFKA_LOG_LEVEL": "ERROR"},
        )

    def close(self):
        self._process.kill()
        self._process.wait()

    def __call__(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"{words[0]} failed"
        return float(line)


def one_round(load, node, members, options):
    """Returns the CPU seconds per record of the backlog and of the stream, and the p99 in ms."""
    topic, group = unique("bench"), unique("group")
    with node.connect() as client:
        client.create_topic(topic)
        configure_group(client, group, {"share.auto.offset.reset": "earliest"})
    load("join", node.bootstrap, topic, group, members)
    load("fill", options.backlog)
    backlog_cpu, _ = cpu_during(lambda: load("drain"), node)
    count = options.seconds * RECORDS_PER_SECOND
    stream_cpu, p99 = cpu_during(lambda: load("stream", count, RECORDS_PER_SECOND), node)
    load("leave")
    with node.connect() as client:
        client.delete_topic(topic)
    return backlog_cpu / options.backlog, stream_cpu / count, p99


def main():
    parser = new_parser(__doc__, rows=("1", "10", "100"), warms=True)
    parser.add_argument("--backlog", type=int, default=1_000_000, help="records in each round")
    parser.add_argument("--seconds", type=int, default=10, help="of streaming in each round")
    options = parser.parse_args()

    wrapper = divide_cpus()
    table = Comparison()
    with new_node_manager() as (manager, _), contextlib.closing(Load()) as load:
        nodes = {
            kind: manager.broker(wrapper=wrapper, **default_options(kind, CONFIG))
            for kind in options.kinds
        }
        for members in options.rows:
            rounds = {
                kind: functools.partial(one_round, load, node, members, options)
                for kind, node in nodes.items()
            }
            backlog, stream, p99 = alternate(rounds, options.rounds, options.patience)
            title = "1 member" if members == "1" else f"{members} members"
            table.compare(f"{title}: CPU for each record of a backlog, ns", backlog, 1e9, ratio=3)
            table.compare(f"{title}: CPU for each streamed record, with Produce, µs", stream, 1e6)
            table.compare(f"{title}: p99 from send to delivery, ms", p99, ratio=2)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
