"""Measures how Klamm batches fsyncs across producers to one partition with flush.messages=1.

A single producer with one request in flight must cause one fsync per record: fewer would mean that
a record was acknowledged before it was durable. Several producers must need fewer than one fsync
per two records."""

import functools
import statistics
import sys
import time

from bench import generator, traffic
from bench.measure import alternate, new_node_manager
from bench.report import Table, new_parser, spread
from support.records import build_batch

TURNS = 300
MAX_SHARED = 0.5


def one_round(node, producers):
    topic = traffic.new_topic(node, config={"flush.messages": 1})
    request = traffic.produce_frame(topic, 0, build_batch(traffic.SMALL))
    scripts = [(node.connect(), request) for _ in range(producers)]
    before, began = node.metrics().total("klamm_log_sync_seconds_count"), time.perf_counter()
    generator.saturate(scripts, TURNS)
    seconds = time.perf_counter() - began
    syncs = node.metrics().total("klamm_log_sync_seconds_count") - before
    records = producers * TURNS
    assert traffic.stored(scripts[0][0], topic) == records
    node.close_clients()
    return records / seconds, syncs / records


def main():
    parser = new_parser(__doc__, compares=False)
    parser.add_argument("--producers", type=int, nargs="+", default=[1, 10, 100])
    options = parser.parse_args()
    with new_node_manager() as (manager, _):
        node = manager.broker()
        loads = {count: functools.partial(one_round, node, count) for count in options.producers}
        rates, syncs = alternate(loads, options.rounds)
    table = Table("Producers", "Records a second", "Syncs per record")
    for count in options.producers:
        cells = str(count), spread(rates[count]), spread(syncs[count])
        if count == 1:
            table.add(*cells, target="at least 1", is_met=min(syncs[count]) >= 1)
        else:
            is_met = statistics.median(syncs[count]) < MAX_SHARED
            table.add(*cells, target=f"under {MAX_SHARED}", is_met=is_met)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
