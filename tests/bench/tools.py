"""Runs Kafka's performance tools against three Klamm brokers and three Kafka brokers.

The tools keep their defaults, including acks=all. The producer sends JSON to six partitions as fast
as it can, and the consumer reads it back. With one replica, all partitions are on one broker. TLS
is used only for the clients' connections. The target: Klamm matches or beats Kafka on every
figure."""

import contextlib
import functools
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

from bench import traffic
from bench.measure import (
    PROMPT_DELETION,
    alternate,
    default_options,
    new_node_manager,
    touch_pages,
    warm,
)
from bench.report import Comparison, new_parser
from support.paths import ROOT
from support.pki import new_authority
from support.processes import spawn
from support.util import unique

LISTENERS = {"PLAINTEXT": "PLAINTEXT", "TLS": "SSL"}
PARTITIONS = 6
ROUND_TRIPS = 2000
ROWS = {
    f"{listener.lower()}-{replicas}-{work}": (listener, replicas, work)
    for listener, replicas, work in itertools.product(LISTENERS, (1, 3), ("lz4", "zstd", "e2e"))
}


class Tools:
    """One long-lived JVM that runs Kafka's tools, and their payload and config files."""

    def __init__(self, directory, identity):
        self._payloads = directory / "payloads.txt"
        self._payloads.write_bytes(b"\n".join(traffic.json_events(10_000)))
        self._configs = {name: directory / f"{name}.properties" for name in LISTENERS}
        self._configs["PLAINTEXT"].write_text("security.protocol=PLAINTEXT\n")
        self._configs["TLS"].write_text(
            "security.protocol=SSL\nssl.truststore.type=PEM\n"
            f"ssl.truststore.location={identity.ca_path}\n"
        )
        self._process = spawn(
            [ROOT / "scripts" / "kafka", "java", Path(__file__).with_name("ToolRunner.java")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"KAFKA_JVM_OPTS": "-Xms1G -Xmx1G", "KAFKA_LOG_LEVEL": "ERROR"},
        )

    def close(self):
        self._process.kill()
        self._process.wait()

    def _run(self, tool, node, listener, topic, records, *arguments):
        words = [tool, "--bootstrap-server", f"{node.host}:{node.ports[listener]}"]
        words += ["--command-config", self._configs[listener], "--topic", topic]
        words += ["--num-records", records, *arguments]
        print(*words, sep="\t", file=self._process.stdin, flush=True)
        lines = []
        while not (line := self._process.stdout.readline()).startswith("exit "):
            assert line, f"{tool} ended its JVM:\n{''.join(lines)}"
            lines.append(line)
        assert line == "exit 0\n", f"{tool} failed:\n{''.join(lines)}"
        return lines

    def produce(self, node, listener, topic, records, codec):
        """Returns the records per second, and the p99 latency in ms."""
        arguments = ["--throughput", -1, "--payload-file", self._payloads]
        arguments += ["--command-property", f"compression.type={codec}"]
        summary = self._run("ProducerPerformance", node, listener, topic, records, *arguments)[-1]
        match = re.match(rf"{records} records sent, ([\d.]+) records/sec.* (\d+) ms 99th", summary)
        assert match, summary
        return float(match[1]), int(match[2])

    def consume(self, node, listener, topic, records):
        """Returns the records per second, not counting the time to join the group."""
        arguments = ["--group", unique("group"), "--timeout", 60000]
        header, *_, row = self._run(
            "ConsumerPerformance", node, listener, topic, records, *arguments
        )
        report = dict(zip(header.strip().split(", "), row.split(", "), strict=True))
        assert int(report["data.consumed.in.nMsg"]) == records, report
        return float(report["fetch.nMsg.sec"])

    def round_trips(self, node, listener, topic):
        """Returns the mean and the p99, in ms."""
        arguments = ["--producer-acks", "all", "--record-size", 100]
        text = "".join(self._run("EndToEndLatency", node, listener, topic, ROUND_TRIPS, *arguments))
        match = re.search(r"Avg latency: ([\d.]+) ms.* 99th = (\d+)", text, re.DOTALL)
        assert match, text
        return float(match[1]), int(match[2])


def one_round(tools, cluster, records, listener, replicas, work):
    """The first figure returned falls as the JVMs warm up, which measure.warm relies on."""
    topic, node = unique("bench"), cluster[1]
    partitions = 1 if work == "e2e" else PARTITIONS
    assignment = [[1 + (p + r) % replicas for r in range(replicas)] for p in range(partitions)]
    cluster.create_topic(topic, assignment=assignment)
    if work == "e2e":
        figures = tools.round_trips(node, listener, topic)
    else:
        touch_pages(node, records * replicas * 100)
        rate, p99 = tools.produce(node, listener, topic, records, work)
        figures = 1 / rate, rate, p99, tools.consume(node, listener, topic, records)
    traffic.discard(topic, *cluster.brokers)
    return figures


def add_rows(table, results, listener, replicas, work):
    setting = f"{'TLS' if listener == 'TLS' else 'Plaintext'}, {replicas} replica"
    setting += "s" * (replicas > 1)
    if work == "e2e":
        table.compare(f"{setting}: end to end, mean ms", results[0], ratio=1)
        table.compare(f"{setting}: end to end, p99 ms", results[1], ratio=1)
        return
    rate = {"scale": 1e-3, "ratio": 1, "is_rate": True}
    table.compare(f"{setting}, {work}: producer, 1,000 records/s", results[1], **rate)
    table.compare(f"{setting}, {work}: producer, p99 ms", results[2], ratio=1)
    table.compare(f"{setting}, {work}: consumer, 1,000 records/s", results[3], **rate)


def main():
    parser = new_parser(__doc__, rows=ROWS, warms=True)
    parser.add_argument("--records", type=int, default=500_000, help="in each round")
    parser.set_defaults(patience=2)
    options = parser.parse_args()
    table = Comparison()
    with new_node_manager() as (manager, directory):
        identity = new_authority(directory).issue()
        config = identity.broker_config() | PROMPT_DELETION
        clusters = {
            kind: manager.cluster(3, listeners=LISTENERS, **default_options(kind, config))
            for kind in options.kinds
        }
        with contextlib.closing(Tools(directory, identity)) as tools:
            for name in options.rows:
                contenders = {
                    kind: functools.partial(one_round, tools, cluster, options.records, *ROWS[name])
                    for kind, cluster in clusters.items()
                }
                # Klamm needs no warm-up, and Kafka's warm-up rounds also warm the tools' JVM.
                warm(contenders[options.kinds[-1]], options.patience)
                add_rows(table, alternate(contenders, options.rounds), *ROWS[name])
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
