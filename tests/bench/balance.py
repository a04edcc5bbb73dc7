"""Measures the planner on large clusters, and a real balance after a fourth broker joins three.

The real cluster has default settings, and partitions of different sizes with three replicas. A
librdkafka producer writes to all of them with acks=all, so its latency includes the leader changes.
The targets: replicas, leaders and bytes end within 5% of even, and the producer's p99 during the
moves is under twice its value just before them."""

import multiprocessing
import random
import statistics
import sys
import time
from collections import Counter

from confluent_kafka import Producer

from bench import generator, traffic
from bench.balance_plans import measure_plans
from bench.measure import new_node_manager, percentile, touch_pages
from bench.report import Table, new_parser, spread
from support import balancer
from support.balancer import Kind, State
from support.records import build_batch
from support.util import wait_until

TOPIC, PARTITIONS, REPLICAS = "bench", 48, 3
RECORDS_PER_SECOND, WARM_UP_SECONDS, QUIET_SECONDS = 1000, 2, 10
MAX_PERCENT_FROM_EVEN, MAX_P99_RATIO = 5, 2
_FORK = multiprocessing.get_context("fork")


def fill(cluster, megabytes):
    """The partitions' sizes vary from a quarter of their mean to seven quarters of it."""
    batch, choose = build_batch(traffic.BULK), random.Random(1)
    for index in range(PARTITIONS):
        size = choose.uniform(0.25, 1.75) * megabytes * 2**20 / PARTITIONS
        with cluster.leader(TOPIC, index).connect() as client:
            script = client, traffic.produce_frame(TOPIC, index, batch, acks=-1)
            generator.saturate([script], int(size) // len(batch))


def produce(bootstrap, must_stop, results):
    """Sends a list of (the time of sending, the latency or None if the record failed)."""
    producer = Producer(
        {"bootstrap.servers": bootstrap, "enable.idempotence": True, "linger.ms": 0, "log_level": 4}
    )
    samples, due = [], time.monotonic()
    while not must_stop.is_set():

        def on_delivery(error, _, sent=time.monotonic()):  # noqa: B008
            samples.append((sent, None if error else time.monotonic() - sent))

        index = int(due * RECORDS_PER_SECOND) % PARTITIONS
        producer.produce(TOPIC, traffic.SMALL[0], partition=index, on_delivery=on_delivery)
        due += 1 / RECORDS_PER_SECOND
        while (left := due - time.monotonic()) > 0:
            producer.poll(max(left, 0.001))
        producer.poll(0)
    producer.flush()
    results.send(samples)


def p99_between(samples, began, ended):
    return percentile([latency for sent, latency in samples if began <= sent < ended], 99)


def percent_from_even(cluster, amounts):
    figures = [amounts[node.node_id] for node in cluster.brokers]
    return max(abs(figure / statistics.mean(figures) - 1) for figure in figures) * 100


def unevenness(cluster):
    """Of replicas, leaders and bytes, from the metadata and the files, not from the plan."""
    sizes = {
        node.node_id: sum(
            path.stat().st_size
            for index in range(PARTITIONS)
            for path in node.data_dir.glob(f"{TOPIC}-{index}/*.log")
        )
        for node in cluster.brokers
    }
    counts = balancer.replica_counts(cluster, TOPIC), Counter(balancer.leaders(cluster, TOPIC))
    return [percent_from_even(cluster, amounts) for amounts in (*counts, sizes)]


def carry_out(cluster, shown):
    balancer.start(cluster, shown)
    wait_until(lambda: balancer.status(cluster).state != State.RUNNING, "the moves", timeout=600)
    assert balancer.status(cluster).state == State.DONE, balancer.status(cluster)


def one_round(megabytes):
    with new_node_manager() as (manager, _):
        cluster = manager.cluster(3, voters=3)
        cluster.create_topic(TOPIC, PARTITIONS, REPLICAS)
        fill(cluster, megabytes)
        cluster.add(4)
        cluster.start()

        must_stop, (results, sender) = _FORK.Event(), _FORK.Pipe(duplex=False)
        arguments = cluster.bootstrap, must_stop, sender
        _FORK.Process(target=produce, args=arguments, daemon=True).start()
        time.sleep(WARM_UP_SECONDS)
        quiet_began = time.monotonic()
        time.sleep(QUIET_SECONDS)
        quiet_ended = time.monotonic()
        shown = balancer.plan(cluster, Kind.BALANCE)
        touch_pages(cluster[4], shown.copy_bytes)
        began = time.monotonic()
        carry_out(cluster, shown)
        ended = time.monotonic()
        must_stop.set()
        samples = results.recv()
        assert all(latency is not None for _, latency in samples), "a record was not delivered"

        quiet = p99_between(samples, quiet_began, quiet_ended)
        moving = p99_between(samples, began, ended)
        return *unevenness(cluster), quiet, moving, shown.copy_bytes / 2**20, ended - began


def measure_cluster(rounds, megabytes):
    *measures, quiet, moving, copied, seconds = zip(
        *(one_round(megabytes) for _ in range(rounds)), strict=True
    )
    table = Table("A fourth broker joins three", "Result")
    table.add("MiB copied", spread(copied))
    table.add("Seconds to move", spread(seconds))
    for name, percents in zip(("Replicas", "Leaders", "Bytes"), measures, strict=True):
        table.add(
            f"{name}: furthest from even, %",
            spread(percents),
            target=f"at most {MAX_PERCENT_FROM_EVEN}",
            is_met=max(percents) <= MAX_PERCENT_FROM_EVEN,
        )
    table.add("Producer's p99 before the moves, ms", spread(quiet, 1000))
    table.add("Producer's p99 during the moves, ms", spread(moving, 1000))
    ratios = [during / before for during, before in zip(moving, quiet, strict=True)]
    table.add(
        "Their ratio",
        spread(ratios),
        target=f"under {MAX_P99_RATIO}",
        is_met=statistics.median(ratios) < MAX_P99_RATIO,
    )
    return table.exit_status


def main():
    parser = new_parser(__doc__, rows=("planner", "cluster"), rounds=3, compares=False)
    parser.add_argument("--megabytes", type=int, default=640, help="of one copy of the topic")
    options = parser.parse_args()
    status = 0
    if "planner" in options.rows:
        status |= measure_plans(options.rounds)
        print()
    if "cluster" in options.rows:
        status |= measure_cluster(options.rounds, options.megabytes)
    return status


if __name__ == "__main__":
    sys.exit(main())
