"""Measures how a second network thread (a processor) changes Klamm's CPU cost per request.

Each of 32 connections produces to its own partition, and fetches from it in a fetch session. The
targets: CPU per request grows by under 25% from one processor to two; and no shared mutex is locked
for more than half of the requests, which would indicate a global lock."""

import collections
import statistics
import sys

from bench import generator, traffic
from bench.measure import LIBRARIES, alternate, cpu_during, new_node_manager
from bench.report import Table, new_parser, spread
from support.records import build_batch

CONNECTIONS, TURNS = 32, 2500
REQUESTS = CONNECTIONS * TURNS * 2
MAX_GROWTH = 1.25
MAX_LOCK_SHARE = 0.5


def prepare(node):
    topic, batch = traffic.new_topic(node, CONNECTIONS), build_batch(traffic.SMALL)
    sessions = [traffic.Session(node.connect(), topic, [p]) for p in range(CONNECTIONS)]

    def one_round():
        scripts = [session.script(batch, TURNS) for session in sessions]
        seconds, _ = cpu_during(lambda: generator.saturate(scripts, 2 * TURNS), node)
        for session in sessions:
            session.check()
        return (seconds / REQUESTS,)

    return one_round


def busiest_shared_mutex(manager, directory):
    """Returns the locks per request of the busiest mutex that several threads use."""
    path = directory / "lock-counts"
    wrapper = ["env", f"LD_PRELOAD={LIBRARIES}/locks.so", f"LOCK_COUNTS={path}"]
    node = manager.broker({"num.network.threads": 2}, wrapper=wrapper)
    prepare(node)()
    node.stop()
    by_mutex = collections.defaultdict(list)
    for _thread, mutex, count in map(str.split, path.read_text().splitlines()):
        by_mutex[mutex].append(int(count))
    assert sum(map(sum, by_mutex.values())) > REQUESTS, "the mutexes were not counted"
    # A mutex does not count as shared if one thread takes 99% of its locks.
    shared = (counts for counts in by_mutex.values() if max(counts) < 0.99 * sum(counts))
    return max(map(sum, shared)) / REQUESTS


def main():
    options = new_parser(__doc__, rounds=5, compares=False).parse_args()
    with new_node_manager() as (manager, directory):
        loads = {count: prepare(manager.broker({"num.network.threads": count})) for count in (1, 2)}
        (costs,) = alternate(loads, options.rounds, patience=1)
        share = busiest_shared_mutex(manager, directory)
    growth = statistics.median(costs[2]) / statistics.median(costs[1])
    table = Table("Figure", "Klamm")
    table.add("CPU per request with one network thread, µs", spread(costs[1], 1e6))
    table.add("CPU per request with two, µs", spread(costs[2], 1e6))
    table.add("Growth", f"{growth:.2f}x", target=f"under {MAX_GROWTH}x", is_met=growth < MAX_GROWTH)
    table.add(
        "Acquisitions of the busiest shared mutex, per request",
        spread([share]),
        target=f"under {MAX_LOCK_SHARE}",
        is_met=share < MAX_LOCK_SHARE,
    )
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
