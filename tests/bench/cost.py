"""Measures the broker's CPU, latency and memory for the same work, on Klamm and on Kafka.

Most rows are also measured on the floor, a bare epoll loop. On the hot paths, Klamm should need at
most 1.2 times as much. Where even the floor misses a row's target, the limit is 1.1 times, but
Klamm may never cost more than Kafka."""

import functools
import sys
import time

from bench import floor, generator, traffic
from bench.measure import (
    PROMPT_DELETION,
    alternate,
    cpu_during,
    default_options,
    new_node_manager,
    percentile,
    resident_bytes,
    seconds_to_start,
    touch_pages,
)
from bench.report import FloorComparison, new_parser
from bench.traffic import GB
from support.admin import reassign
from support.errors import Error
from support.pki import new_authority
from support.records import build_batch
from support.util import unique, wait_until
from support.wire import encode_request, frame

TLS_LISTENERS = {"PLAINTEXT": "PLAINTEXT", "SSL": "SSL"}


def connect_load(node):
    """A connection for the measured requests. It uses TLS if the node has a listener for that."""
    return generator.start_tls(node.connect("SSL")) if "SSL" in node.ports else node.connect()


def produce_cost(node, records, codec, *, partitions, connections, turns):
    """Returns the broker's CPU seconds per Produce request."""
    topic, batch = traffic.new_topic(node, partitions), build_batch(records, codec)
    scripts = [
        (connect_load(node), traffic.produce_frame(topic, number % partitions, batch))
        for number in range(connections)
    ]
    touch_pages(node, len(batch) * connections * turns)
    seconds, _ = cpu_during(lambda: generator.saturate(scripts, turns), node)
    stored = traffic.stored(node.connect(), topic, range(partitions))
    assert stored == connections * turns * len(records)
    node.close_clients()
    traffic.discard(topic, node)
    return seconds / (connections * turns)


# Each of the following functions prepares a node, and returns a function that runs one round.


def start(node):
    def one_round():
        node.stop()
        seconds = seconds_to_start(node, lambda client: client.metadata().brokers)
        time.sleep(0.5)
        return seconds, resident_bytes(node)

    return one_round


def small_produce(node):
    return lambda: (produce_cost(node, traffic.SMALL, "none", **traffic.SMALL_SHAPE),)


def bulk_produce(node):
    def one_round():
        seconds = produce_cost(node, traffic.BULK, "none", **traffic.BULK_SHAPE)
        return seconds / len(build_batch(traffic.BULK)) * GB, resident_bytes(node)

    return one_round


def tls_produce(node):
    one_round = bulk_produce(node)
    return lambda: one_round()[:1]


def compressed_produce(codec, node):
    records, shape = traffic.json_events(200), {"partitions": 8, "connections": 8, "turns": 800}
    return lambda: (produce_cost(node, records, codec, **shape) / len(records) * 1e6,)


def cached_fetch(node):
    batch, turns = build_batch(traffic.BULK), traffic.FETCHES
    batch_count, batches_per_fetch = traffic.CACHED_BATCHES, traffic.BATCHES_PER_FETCH
    topic, size = traffic.new_topic(node), len(batch) * batches_per_fetch
    traffic.fill(node, topic, batch, batch_count)
    offsets = [n * len(traffic.BULK) for n in range(0, batch_count, batches_per_fetch)]
    frames = traffic.fetch_frames(topic, offsets, size)

    def one_round():
        with connect_load(node) as client:
            seconds, got = cpu_during(lambda: generator.saturate([(client, frames)], turns), node)
        assert got > turns * size
        return (seconds / got * GB,)

    return one_round


def replicated_produce(cluster):
    batch, turns = build_batch(traffic.BULK), traffic.REPLICATED_TURNS
    partitions = range(traffic.REPLICATED_PARTITIONS)

    def one_round():
        topic, size = unique("bench"), len(batch) * len(partitions) * turns
        cluster.create_topic(topic, len(partitions), 3, {"min.insync.replicas": 2})
        scripts = [
            (cluster.leader(topic, p).connect(), traffic.produce_frame(topic, p, batch, acks=-1))
            for p in partitions
        ]
        generator.saturate(scripts, 1)  # Lets the followers start fetching.
        touch_pages(cluster[1], 3 * size)
        seconds, _ = cpu_during(lambda: generator.saturate(scripts, turns), *cluster.brokers)
        for partition, (client, _) in zip(partitions, scripts, strict=True):
            assert traffic.stored(client, topic, [partition]) == (1 + turns) * len(traffic.BULK)
            assert len(cluster.partition(topic, partition).isr_nodes) == 3
            client.close()
        traffic.discard(topic, *cluster.brokers)
        return (seconds / size * GB,)

    return one_round


def replica_copy(cluster):
    batch, count = build_batch(traffic.BULK), traffic.COPIED_BATCHES
    size = len(batch) * count

    def one_round():
        topic = unique("bench")
        cluster.create_topic(topic, assignment=[[1]])
        traffic.fill(cluster.leader(topic), topic, batch, count)
        touch_pages(cluster[1], 2 * size)

        def copy():
            assert reassign(cluster, topic, [1, 2, 3]) == Error.NONE
            with cluster.connect() as client:
                wait_until(lambda: len(client.describe_topic(topic).partitions[0].isr_nodes) == 3)

        seconds, _ = cpu_during(copy, *cluster.brokers)
        for node in cluster.brokers:
            assert sum(log.stat().st_size for log in node.data_dir.glob(f"{topic}-0/*.log")) == size
        traffic.discard(topic, *cluster.brokers)
        return (seconds / size * GB,)

    return one_round


def delivery(node):
    batch = build_batch(traffic.SMALL)

    def one_round(turns, pause):
        topic = traffic.new_topic(node)
        consumer = node.connect(), traffic.fetch_frames(topic, range(turns), 9000, wait_ms=9000)
        producer = node.connect(), traffic.produce_frame(topic, 0, batch)
        times, size = generator.deliver(consumer, producer, turns, pause)
        assert size > turns * len(batch)
        assert traffic.stored(producer[0], topic) == turns
        node.close_clients()
        return percentile(times, 50), percentile(times, 99)

    # At the measured rate, the JVM's JIT compiler would take minutes to warm up.
    one_round(25_000, 0.00005)
    return functools.partial(one_round, **traffic.DELIVERY_SHAPE)


def connect(node):
    def one_round(turns=traffic.CONNECTS):
        work = functools.partial(generator.reconnect, node.port, traffic.API_VERSIONS, turns)
        return (cpu_during(work, node)[0] / turns,)

    return one_round


def session(node):
    topic, batch = traffic.new_topic(node, 2000), build_batch(traffic.SMALL)
    fetches = traffic.Session(node.connect(), topic, range(2000))
    turns = 500 if node.is_kafka else 10_000

    def one_round():
        scripts = [fetches.script(batch, turns)]
        seconds, size = cpu_during(lambda: generator.saturate(scripts, 2 * turns), node)
        assert size > turns * len(batch)
        fetches.check()
        return (seconds / turns,)

    return one_round


def wide_produce(node):
    partitions, turns = range(traffic.WIDE_PARTITIONS), traffic.WIDE_TURNS
    topic = traffic.new_topic(node, len(partitions))
    request = traffic.wide_produce_frame(topic, partitions, build_batch(traffic.SMALL))

    def one_round():
        with node.connect() as client:
            before = traffic.stored(client, topic, partitions)
            seconds, _ = cpu_during(lambda: generator.saturate([(client, request)], turns), node)
            assert traffic.stored(client, topic, partitions) == before + len(partitions) * turns
        return (seconds / turns,)

    return one_round


def fan_out(node):
    def one_round():
        seconds = traffic.fan_out_cost(node, traffic.new_topic(node))
        node.close_clients()
        return (seconds,)

    return one_round


def offset_commit(node):
    topic, groups, turns = traffic.new_topic(node, 10), [unique() for _ in range(16)], 1000
    requests = [traffic.commit_frame(group, topic, range(10)) for group in groups]
    with node.connect() as client:
        for group in groups:
            client.wait_for_group_coordinator(group)

    def one_round():
        scripts = [(node.connect(), request) for request in requests]
        with traffic.expecting_commits(node, len(groups) * turns * 10):
            seconds, _ = cpu_during(lambda: generator.saturate(scripts, turns), node)
        for group in groups:
            assert scripts[0][0].committed_offset(group, topic, 9).committed_offset == 1
        node.close_clients()
        return (seconds / (len(groups) * turns),)

    return one_round


def metadata(node):
    names, turns = [unique() for _ in range(1000)], 500
    topics = [{"name": name, "num_partitions": 1, "replication_factor": 1} for name in names]
    wanted = {"topics": [{"name": name} for name in names], "allow_auto_topic_creation": False}
    request = frame(encode_request("metadata", 12, wanted))
    with node.connect() as client:
        client.call("create_topics", 7, topics=topics, timeout_ms=60_000)
        wait_until(
            lambda: all(
                t.error_code == Error.NONE for t in client.call("metadata", 12, wanted).topics
            )
        )
        response_bytes = generator.saturate([(client, request)], 1)

    def one_round():
        with node.connect() as client:
            seconds, size = cpu_during(lambda: generator.saturate([(client, request)], turns), node)
        assert size == turns * response_bytes
        return (seconds / turns,)

    return one_round


# Each benchmark's function, followed for each figure that it returns by the title, the factor that
# converts it to the title's unit, and the target ratio.
ROWS = {
    "start": (
        start,
        ("Start to serving, empty, ms", 1e3, 40),
        ("Resident memory, idle, MB", 1e-6, 20),
    ),
    "small": (small_produce, ("CPU per produce of one 100 B record, 16 connections, µs", 1e6, 3)),
    "bulk": (
        bulk_produce,
        ("CPU per GB produced, 16 KB batches to 8 partitions, s", 1, 2),
        ("Resident memory under that load, MB", 1e-6, 15),
    ),
    **{
        codec: (
            functools.partial(compressed_produce, codec),
            (f"CPU per million {codec} JSON records, s", 1, 2),
        )
        for codec in ("gzip", "lz4", "zstd")
    },
    "fetch": (cached_fetch, ("CPU per GB fetched from the page cache, s", 1, 1.2)),
    "tls-produce": (tls_produce, ("CPU per GB produced over TLS, s", 1, 2.5)),
    "tls-fetch": (cached_fetch, ("CPU per GB fetched over TLS, s", 1, 2.2)),
    "delivery": (
        delivery,
        ("Produce to parked consumer, p50, µs", 1e6, 2),
        ("Produce to parked consumer, p99, µs", 1e6, 2),
    ),
    "connect": (connect, ("CPU per connect, ApiVersions and close, µs", 1e6, 3)),
    "session": (
        session,
        ("CPU per produce and incremental fetch, 1 of 2,000 changed, µs", 1e6, 30),
    ),
    "wide": (
        wide_produce,
        ("CPU per produce of a 100 B record to each of 200 partitions, µs", 1e6, 4),
    ),
    "fan-out": (fan_out, ("CPU per record delivered to one of 100 consumers, µs", 1e6, 4)),
    "commit": (offset_commit, ("CPU per offset commit of 10 partitions, µs", 1e6, 4)),
    "metadata": (metadata, ("CPU per Metadata request for 1,000 topics, µs", 1e6, 10)),
    "replicated": (replicated_produce, ("CPU of three brokers per GB at acks=all, s", 1, 4)),
    "copy": (replica_copy, ("CPU of three brokers per GB copied to two new replicas, s", 1, 4)),
}
HOT_PATHS = ("small", "bulk", "fetch", "delivery", "connect")
TLS_ROWS = ("tls-produce", "tls-fetch")
CLUSTER_ROWS = ("replicated", "copy")


def measure(table, name, subjects, directory, options):
    prepare, *rows = ROWS[name]
    contenders = {kind: prepare(subject) for kind, subject in subjects.items()}
    if name in floor.ROUNDS:
        contenders["floor"] = floor.ROUNDS[name](directory)
    results = alternate(contenders, options.rounds, 0 if name == "start" else options.patience)
    table.is_hot_path = name in HOT_PATHS
    for (title, scale, ratio), figures in zip(rows, results, strict=True):
        table.compare(title, figures, scale, ratio=ratio)


def main():
    options = new_parser(__doc__, rows=ROWS, rounds=5, warms=True).parse_args()
    table = FloorComparison()
    defaults = {kind: default_options(kind, PROMPT_DELETION) for kind in options.kinds}
    if single := [n for n in ROWS if n in options.rows and n not in TLS_ROWS + CLUSTER_ROWS]:
        with new_node_manager() as (manager, directory):
            nodes = {kind: manager.broker(**arguments) for kind, arguments in defaults.items()}
            for name in single:
                measure(table, name, nodes, directory, options)
    if secure := [name for name in TLS_ROWS if name in options.rows]:
        with new_node_manager() as (manager, directory):
            config = PROMPT_DELETION | new_authority(directory).issue().broker_config()
            nodes = {
                kind: manager.broker(listeners=TLS_LISTENERS, **default_options(kind, config))
                for kind in options.kinds
            }
            for name in secure:
                measure(table, name, nodes, directory, options)
    if clustered := [name for name in CLUSTER_ROWS if name in options.rows]:
        with new_node_manager() as (manager, directory):
            clusters = {
                kind: manager.cluster(3, **arguments) for kind, arguments in defaults.items()
            }
            for name in clustered:
                measure(table, name, clusters, directory, options)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
