"""Measures how long consumers stall when one of three combined nodes goes, beside Apache Kafka.

The victim leads partitions, is the active controller and coordinates the group. The clients are
librdkafka's, with their default timeouts. A stall is the longest time between two records of one
partition. The targets: under 1 s after SIGTERM, and under 2.5 s after kill -9.
"""

import argparse
import itertools
import signal
import sys
import time

from bench.measure import as_shipped, new_lab, spread, verdict
from support.admin import PREFERRED
from support.load import Load, wait_for_full_isr
from support.quorum import quorum_leader
from support.util import unique

MAX_STALL_SECONDS = {"SIGTERM": 1, "kill -9": 2.5, "SIGSTOP": float("inf")}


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
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--kafka-rounds", type=int, default=2)
    parser.add_argument("--frozen", action="store_true", help="measure SIGSTOP too")
    options = parser.parse_args()

    is_met = True
    for kind, rounds in (("klamm", options.rounds), ("kafka", options.kafka_rounds)):
        if rounds == 0:
            continue
        with new_lab() as (lab, _):
            cluster = lab.cluster(
                3, voters=3, **as_shipped(kind, {"offsets.topic.num.partitions": 6})
            )
            for fault, limit in MAX_STALL_SECONDS.items():
                if fault != "SIGSTOP" or options.frozen:
                    figures = [stall(cluster, fault) for _ in range(rounds)]
                    print(f"{kind}: {spread(figures)} s after {fault}", flush=True)
                    is_met = is_met and (kind == "kafka" or max(figures) < limit)
            for node in cluster.brokers:
                node.kill()
    return verdict(is_met)


if __name__ == "__main__":
    sys.exit(main())
