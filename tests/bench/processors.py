"""Measures what more network threads (processors) cost for each request.

The first table has the CPU time with one processor and with two. The second has counts that do not
depend on the number of cores, with one processor and with 16: the acquisitions of the busiest mutex
that several threads use, the hand-offs that wake another thread, and the system calls. A global
lock would be taken at least once for each request that the broker serves.

Each of 32 connections has its own partition or group. For the counts, only one request is in flight
at a time, so none shares a hand-off or a system call with another."""

import functools
import statistics
import sys

from bench import counts, generator, traffic
from bench.measure import alternate, cpu_during, new_node_manager
from bench.report import Table, new_parser, spread
from support.configs import set_quotas
from support.records import build_batch
from support.util import unique

CONNECTIONS, TIMED_TURNS, FIRST_TURNS, COUNTED_TURNS = 32, 2500, 16, 30
COUNTED_ROUNDS = 3
ALL_TURNS = FIRST_TURNS + COUNTED_ROUNDS * COUNTED_TURNS
MANY_PROCESSORS = 16
MAX_GROWTH = 1.25
BATCH = build_batch(traffic.SMALL)


def new_sessions(node):
    topic = traffic.new_topic(node, CONNECTIONS)
    return [traffic.Session(node.connect(), topic, [p]) for p in range(CONNECTIONS)]


def timed_load(node):
    sessions = new_sessions(node)

    def one_round():
        scripts = [session.script(BATCH, TIMED_TURNS) for session in sessions]
        seconds, _ = cpu_during(lambda: generator.saturate(scripts, 2 * TIMED_TURNS), node)
        for session in sessions:
            session.check()
        return (seconds / (CONNECTIONS * TIMED_TURNS * 2),)

    return one_round


def report_growth(options):
    with new_node_manager() as (manager, _):
        loads = {n: timed_load(manager.broker({"num.network.threads": n})) for n in (1, 2)}
        (costs,) = alternate(loads, options.rounds, patience=1)
    growth = statistics.median(costs[2]) / statistics.median(costs[1])
    table = Table("Figure", "Klamm")
    table.add("CPU per request with one network thread, µs", spread(costs[1], 1e6))
    table.add("CPU per request with two, µs", spread(costs[2], 1e6))
    table.add("Growth", f"{growth:.2f}x", target=f"under {MAX_GROWTH}x", is_met=growth < MAX_GROWTH)
    return table.exit_status


def count(scripts_for, *nodes):
    """scripts_for(turns) returns a script with that many requests for each connection. The first
    turns are not counted: they open the files and start the fetchers, and a new connection is
    polled separately.

    Each figure is the least of several rounds. strace can stop a loop inside a write for so long
    that the broker takes the disk for slow, and hands its writes to workers for a while."""
    generator.saturate(scripts_for(FIRST_TURNS), FIRST_TURNS)
    requests, rounds = CONNECTIONS * COUNTED_TURNS, []
    for _ in range(COUNTED_ROUNDS):
        work = functools.partial(generator.probe, scripts_for(COUNTED_TURNS), requests, 0)
        rounds.append(counts.count_during(work, requests, *nodes))
    return counts.Counts(*map(min, *rounds))


# Each of the following functions runs a load, checks its result, and returns its Counts.


def produce(leader, *followers):
    topic, partitions, nodes = unique("bench"), range(CONNECTIONS), [leader, *followers]
    with leader.connect() as client:
        client.create_topic(topic, assignment=[[node.node_id for node in nodes]] * CONNECTIONS)
    scripts = [(leader.connect(), traffic.produce_frame(topic, p, BATCH, -1)) for p in partitions]
    result = count(lambda _: scripts, *nodes)
    stored = traffic.stored(scripts[0][0], topic, partitions)
    assert stored == CONNECTIONS * ALL_TURNS
    return result


def produce_and_fetch(node):
    sessions = new_sessions(node)
    result = count(lambda turns: [each.script(BATCH, turns // 2) for each in sessions], node)
    for session in sessions:
        session.check()
    return result


def commit(node):
    topic, groups = traffic.new_topic(node), [unique() for _ in range(CONNECTIONS)]
    scripts = []
    for group in groups:
        client = node.connect()
        client.wait_for_group_coordinator(group)
        scripts.append((client, traffic.commit_frame(group, topic, [0])))
    with traffic.expecting_commits(node, CONNECTIONS * ALL_TURNS):
        result = count(lambda _: scripts, node)
    assert all(client.committed_offset(group, topic).committed_offset == 1 for group in groups)
    return result


def produce_under_quotas(node):
    with node.connect() as client:
        set_quotas(client, {"user": None}, {"producer_byte_rate": 1e9, "request_percentage": 3200})
    return produce(node)


# Each load's title, function and number of brokers, and its targets for the mutex, the hand-offs
# and the system calls. The load with a quota comes last on its broker, because the quota stays. At
# acks=all, the leader serves three requests for each Produce: two are its followers' Fetches.
LOADS = [
    ("Produce", produce, 1, 0.5, 0.1, 4.5),
    ("Produce, and a Fetch in a session", produce_and_fetch, 1, 0.5, 0.1, 5),
    ("Offset commit", commit, 1, 0.5, 0.1, 4.5),
    ("Produce under one user's quotas", produce_under_quotas, 1, 0.5, 0.1, 4.5),
    ("Produce at acks=all, on three brokers", produce, 3, 1.5, 3.3, 33),
]


def count_loads(processors):
    """Returns the Counts of each load."""
    results = []
    with new_node_manager() as (manager, _):
        clusters = {}
        for _, load, brokers, *_ in LOADS:
            if brokers not in clusters:
                cluster = manager.cluster(brokers, {"num.network.threads": processors}, start=False)
                for node in cluster.brokers:
                    counts.instrument(node)
                clusters[brokers] = cluster.start()
            results.append(load(*clusters[brokers].brokers))
            clusters[brokers][1].close_clients()
    return results


def report_counts():
    table = Table("For each request", "One network thread", f"{MANY_PROCESSORS} network threads")
    for (title, _, _, locks, hand_offs, system_calls), *results in zip(
        LOADS, count_loads(1), count_loads(MANY_PROCESSORS), strict=True
    ):
        for name, figures, limit in [
            ("busiest shared mutex", [r.busiest_shared_mutex for r in results], locks),
            ("hand-offs", [r.hand_offs for r in results], hand_offs),
            ("system calls", [r.system_calls for r in results], system_calls),
        ]:
            cells = [f"{figure:.2f}" for figure in figures]
            table.add(
                f"{title}: {name}", *cells, target=f"under {limit}", is_met=max(figures) < limit
            )
    return table.exit_status


ROWS = {"cpu": report_growth, "counts": lambda _: report_counts()}


def main():
    options = new_parser(__doc__, rows=ROWS, rounds=5, compares=False).parse_args()
    status = 0
    for name in options.rows:
        status |= ROWS[name](options)
        print()
    return status


if __name__ == "__main__":
    sys.exit(main())
