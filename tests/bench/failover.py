"""Measures how long consumers stall when one of three combined nodes stops, on Klamm and on Kafka.

The stopped node leads partitions, is the active controller and coordinates the group. The clients
use librdkafka with its default timeouts. A stall is the longest time between two records of one
partition. The targets: under 1 s after SIGTERM, and under 2.5 s after SIGKILL."""

import itertools
import signal
import sys
import time

from bench.measure import default_options, new_node_manager
from bench.report import Comparison, new_parser
from support.admin import PREFERRED
from support.load import Load, wait_for_full_isr
from support.quorum import quorum_leader
from support.util import unique

MAX_STALL_SECONDS = {"SIGTERM": 1, "SIGKILL": 2.5, "SIGSTOP": None}


def group_coordinated_by(cluster, node):
    with cluster.connect() as client:
        names = (unique("group") for _ in itertools.count())
        return next(name for name in names if client.find_coordinator(name) == node.node_id)


def stall(cluster, fault):
    topic = unique("bench")
    cluster.create_topic(topic, 6, 3, {"min.insync.replicas": 2})
    victim = quorum_leader(cluster.voters)
    with Load(cluster, topic, group=group_coordinated_by(cluster, victim)) as load:
        time.sleep(1)
        load.longest_stall = 0
        if fault == "SIGSTOP":
            victim.signal(signal.SIGSTOP)
        elif fault == "SIGTERM":
            victim.stop()
        else:
            victim.kill()
        load.wait_for_progress()
        time.sleep(1)
        figure = load.longest_stall
        if fault == "SIGSTOP":
            victim.signal(signal.SIGCONT)
        else:
            victim.start()
    for name in (topic, "__consumer_offsets"):
        wait_for_full_isr(cluster, name)
    with cluster.connect() as client:
        client.call("elect_leaders", 2, election_type=PREFERRED, topic_partitions=None)
        client.delete_topic(topic)
    return figure


def main():
    parser = new_parser(__doc__, rows=MAX_STALL_SECONDS, rounds=5)
    parser.add_argument("--kafka-rounds", type=int, default=2)
    parser.set_defaults(rows=["SIGTERM", "SIGKILL"])
    options = parser.parse_args()

    stalls = {fault: {} for fault in options.rows}
    for kind in options.kinds:
        rounds = options.rounds if kind == "klamm" else options.kafka_rounds
        with new_node_manager() as (manager, _):
            defaults = default_options(kind, {"offsets.topic.num.partitions": 6})
            cluster = manager.cluster(3, voters=3, **defaults)
            for fault, figures in stalls.items():
                figures[kind] = [stall(cluster, fault) for _ in range(rounds)]
    table = Comparison()
    for fault, figures in stalls.items():
        table.compare(f"Longest stall after {fault}, s", figures, below=MAX_STALL_SECONDS[fault])
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
