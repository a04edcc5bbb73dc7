"""Keeps a three-node cluster under light, mixed load, and checks that each node's memory and file
descriptor count stay flat. With a sanitized build, it checks for sanitizer reports instead of
memory growth."""

import argparse
import sys
import tempfile
import threading
import time
from pathlib import Path

from soak import trends
from soak.activities import CONFIG, LISTENERS, PARTITIONS, STREAM, Activities
from soak.stream import Stream
from support.node_manager import NodeManager
from support.pki import new_authority
from support.resource_usage import descriptor_count, is_sanitized, status_bytes

SAMPLES = 360

# An activity can fail by racing with another activity's change. A larger share of failed rounds
# than this fails the soak test.
MAX_FAILED_SHARE = 0.01


class Repeater(threading.Thread):
    def __init__(self, activity, pause, stop):
        super().__init__(name=activity.__name__.replace("_", " "), daemon=True)
        self.activity, self.pause, self.stop = activity, pause, stop
        self.rounds = self.failures = 0
        self.start()

    def run(self):
        while not self.stop.wait(self.pause):
            try:
                self.activity()
                self.rounds += 1
            except Exception as error:
                self.failures += 1
                print(f"{self.name} failed: {error!r:.300}", flush=True)

    def faults(self):
        if self.rounds == 0 or self.failures > self.rounds * MAX_FAILED_SHARE:
            yield f"{self.name}: {self.failures} rounds failed, and {self.rounds} did not"


def sample_nodes(nodes, seconds):
    """Samples every node for that long. Returns {node: memory samples} and {node: descriptor
    counts}."""
    memory, descriptors = ({node: [] for node in nodes} for _ in range(2))
    start = time.monotonic()
    for number in range(1, SAMPLES + 1):
        time.sleep(max(start + seconds * number / SAMPLES - time.monotonic(), 0))
        for node in nodes:
            if not node.is_running:
                node.check()
            memory[node].append(status_bytes(node, "RssAnon"))
            descriptors[node].append(descriptor_count(node))
        if number % 12 == 0:
            now = (f"{memory[n][-1] / 1e6:7.2f} MB {descriptors[n][-1]:4} fds" for n in nodes)
            print(f"{time.monotonic() - start:6.0f} s", *now, sep=" |", flush=True)
    return memory, descriptors


def check_trends(what, series, find_trend, unit):
    for node, samples in series.items():
        trend = find_trend(samples)
        line = (
            f"node {node.node_id}: {what} went from {trend.middle / unit:.2f} to "
            f"{trend.last / unit:.2f}; {trend.allowance / unit:.2f} more is allowed"
        )
        print(line)
        if not trend.is_flat:
            yield line


def soak(manager, directory, options):
    identity = new_authority(directory).issue()
    cluster = manager.cluster(3, CONFIG | identity.broker_config(), voters=3, listeners=LISTENERS)
    schedule = Activities(cluster, identity).schedule(options.leak)
    stream = Stream(cluster.bootstrap, STREAM, PARTITIONS)
    stop = threading.Event()
    repeaters = [Repeater(activity, pause, stop) for activity, pause in schedule.items()]
    try:
        memory, descriptors = sample_nodes(cluster.brokers, options.minutes * 60)
    finally:
        stop.set()
    faults = []
    for repeater in repeaters:
        repeater.join()
        print(f"{repeater.name}: {repeater.rounds} rounds, {repeater.failures} failed")
        faults += repeater.faults()
    faults += stream.finish()
    print(f"{sum(stream.consumed)} records were consumed")
    if not is_sanitized():
        faults += check_trends("anonymous memory, in MB,", memory, trends.memory_trend, 1e6)
    faults += check_trends("descriptors", descriptors, trends.descriptor_trend, 1)
    return faults


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument(
        "--leak", action="store_true", help="leave connections and groups behind, so that it fails"
    )
    options = parser.parse_args()
    # On exit, NodeManager stops the nodes, and raises after an unclean stop or a sanitizer report.
    with tempfile.TemporaryDirectory(prefix="soak-") as name, NodeManager(Path(name)) as manager:
        faults = soak(manager, Path(name), options)
    print("\n".join(f"FAILED: {fault}" for fault in faults) or "PASSED")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
