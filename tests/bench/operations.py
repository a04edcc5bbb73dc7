"""Times the work that operators wait for, on Klamm and on Kafka, at one size and at a tenth of it.

The target is half of Kafka's time, and half of its CPU time. A start includes that of the JVM, and
ends when every partition or group answers. The other rows follow a round that warms the JVM up.
Klamm syncs a partition that it moves, and Kafka does not, so that row also has a floor."""

import contextlib
import functools
import itertools
import os
import random
import resource
import signal
import struct
import sys
import tempfile
import time

from bench import generator, traffic
from bench.measure import (
    PROMPT_DELETION,
    cpu_seconds,
    default_options,
    new_node_manager,
    touch_pages,
)
from bench.report import FloorComparison, new_parser
from support.admin import PREFERRED, set_config
from support.client import LATEST
from support.errors import Error
from support.load import wait_for_full_isr
from support.records import Record, build_batch, compress, encode_record
from support.util import WAIT_SECONDS, wait_until
from support.wire import decode_response, encode_request, frame

TOPIC = "bench"
CONFIG = PROMPT_DELETION | {"log.cleaner.backoff.ms": 20, "auto.leader.rebalance.enable": False}
# Klamm's defaults. After SIGKILL, Kafka waits for its old session to expire, by default for 9 s.
SHORT_SESSIONS = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}
RECORDS_PER_BATCH = 64
OFFSETS_PER_GROUP, COMMITS_PER_OFFSET = 100, 4


class Stopwatch:
    """Measures the time since it was made, and the CPU time of some nodes since then."""

    def __init__(self, *nodes):
        self._nodes = nodes
        self._cpu = cpu_seconds(*(node for node in nodes if node.is_running))
        self._began = time.perf_counter()

    @property
    def seconds(self):
        return time.perf_counter() - self._began

    def read(self):
        return self.seconds, cpu_seconds(*self._nodes) - self._cpu

    def poll(self, condition):
        """Returns condition's first true result. A node may refuse connections meanwhile."""
        while self.seconds < 5 * WAIT_SECONDS:
            with contextlib.suppress(ConnectionError):
                if result := condition():
                    return result
            time.sleep(max(self.seconds / 30, 0.001))
        raise TimeoutError(condition)

    def read_when(self, condition):
        self.poll(condition)
        return self.read()

    def read_when_serving(self, node, partitions, end_offset):
        """Waits until the node leads that many partitions, which must each end at end_offset."""

        def reading():
            with node.connect() as client:
                if client.list_offset(TOPIC, partition=partitions - 1).error_code:
                    return None
                client.send_bytes(end_offsets_frame(partitions))
                reply, figures = client.receive_frame(), self.read()
            ends = decode_response("list_offsets", 7, reply)[1].topics[0].partitions
            return all(end.offset == end_offset for end in ends) and figures

        return self.poll(reading)


@functools.cache
def end_offsets_frame(partitions):
    asked = [{"partition_index": index, "timestamp": LATEST} for index in range(partitions)]
    body = {"replica_id": -1, "topics": [{"name": TOPIC, "partitions": asked}]}
    return frame(encode_request("list_offsets", 7, body))


def send_all(node, frames):
    with node.connect() as client:
        generator.saturate([(client, b"".join(frames))], len(frames))


def write_to_each(node, partitions, batch, turns=1):
    request = traffic.wide_produce_frame(TOPIC, range(partitions), batch, acks=-1)
    with node.connect() as client:
        generator.saturate([(client, request)], turns)


def timed_stop(node):
    def children_cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, watch = children_cpu() + cpu_seconds(node), Stopwatch()
    node.signal(signal.SIGTERM)
    os.waitid(os.P_PID, node.pid, os.WEXITED | os.WNOWAIT)
    seconds = watch.seconds
    assert node.wait_exit() == node.clean_status
    return seconds, children_cpu() - before


def timed_start(node):
    watch = Stopwatch(node)
    node.start(wait=False)
    return watch


# Each function below takes a cluster, a size and the rounds to run. For each round it yields the
# seconds and CPU seconds of each of its steps, and at the end it leaves the cluster without TOPIC.


def restart(cluster, partitions, rounds):
    node, batch = cluster[1], build_batch(traffic.SMALL)
    cluster.create_topic(TOPIC, partitions)
    for number in rounds:
        os.sync()
        write_to_each(node, partitions, batch)
        stop = timed_stop(node)
        start = timed_start(node).read_when_serving(node, partitions, 2 * number + 1)
        write_to_each(node, partitions, batch)
        node.kill()
        yield stop, start, timed_start(node).read_when_serving(node, partitions, 2 * number + 2)
    traffic.discard(TOPIC, node)


def recovery(cluster, megabytes, rounds):
    node, batch, partitions = cluster[1], build_batch(traffic.BULK), 4
    turns = megabytes * 10**6 // len(batch) // partitions
    for _ in rounds:
        cluster.create_topic(TOPIC, partitions)
        write_to_each(node, partitions, batch, turns)
        node.kill()
        figures = timed_start(node).read_when_serving(node, partitions, turns * len(traffic.BULK))
        traffic.discard(TOPIC, node)
        yield (figures,)


def offsets(cluster, count, rounds):
    node = cluster[1]
    cluster.create_topic(TOPIC, OFFSETS_PER_GROUP)
    groups = [f"group-{number:06}" for number in range(count // OFFSETS_PER_GROUP)]

    def are_loaded(offset):
        """Four consecutive names cover the four partitions of __consumer_offsets."""
        topics = [{"name": TOPIC, "partition_indexes": [OFFSETS_PER_GROUP - 1]}]
        asked = [{"group_id": group, "topics": topics} for group in groups[-4:]]
        with node.connect() as client:
            found = client.call("offset_fetch", 8, groups=asked).groups
        return all(
            not group.error_code and group.topics[0].partitions[0].committed_offset == offset
            for group in found
        )

    with node.connect() as client:
        for group in groups[-4:]:
            client.wait_for_group_coordinator(group)
    with traffic.expecting_commits(node, count * COMMITS_PER_OFFSET):
        for offset in range(COMMITS_PER_OFFSET):
            first = traffic.commit_frame(groups[0], TOPIC, range(OFFSETS_PER_GROUP), offset)
            send_all(node, [first.replace(groups[0].encode(), group.encode()) for group in groups])
    for _ in rounds:
        node.stop()
        yield (timed_start(node).read_when(lambda: are_loaded(COMMITS_PER_OFFSET - 1)),)
    traffic.discard(TOPIC, node)


@functools.lru_cache(maxsize=1)
def keyed_frames(codec, count):
    """Returns Produce frames with JSON records whose keys are drawn at random from count / 4, and
    how many keys occur. The last frame has a later timestamp, which closes the segment."""
    mark, now = b"#" * 12, int(time.time() * 1000)
    events = enumerate(traffic.json_events(150 * RECORDS_PER_BATCH))
    encoded = (encode_record(Record(event, mark), n % RECORDS_PER_BATCH) for n, event in events)
    templates = itertools.cycle(list(encoded))
    keys = random.Random(1).choices(range(count // 4), k=count - count % RECORDS_PER_BATCH)
    header = {"count": RECORDS_PER_BATCH, "last_offset_delta": RECORDS_PER_BATCH - 1}
    header |= {"base_timestamp": now - 2000, "max_timestamp": now - 2000}
    batches = []
    for first in range(0, len(keys), RECORDS_PER_BATCH):
        own = keys[first : first + RECORDS_PER_BATCH]
        records = b"".join(next(templates).replace(mark, b"key-%08d" % key) for key in own)
        batches.append(build_batch([], codec, payload=compress(codec, records), **header))
    batches.append(build_batch([Record(b"", b"last", now)]))
    return [traffic.produce_frame(TOPIC, 0, batch) for batch in batches], len(set(keys))


def stored_records(segment):
    data, position, count = segment.read_bytes(), 0, 0
    while position < len(data):
        length, records = struct.unpack_from(">8xi45xi", data, position)
        position, count = position + 12 + length, count + records
    return count


def compaction(codec, cluster, count, rounds):
    node = cluster[1]
    frames, key_count = keyed_frames(codec, count)
    segment = node.data_dir / f"{TOPIC}-0" / f"{0:020}.log"

    def is_smaller_than(size):
        with contextlib.suppress(FileNotFoundError):
            return segment.stat().st_size < size
        return False

    for _ in rounds:
        cluster.create_topic(TOPIC, config={"segment.ms": 1000})
        send_all(node, frames)
        os.sync()
        size = segment.stat().st_size
        touch_pages(node, size // 2)
        watch = Stopwatch(node)
        set_config(node, "cleanup.policy", "compact", topic=TOPIC)
        figures = watch.read_when(functools.partial(is_smaller_than, size))
        assert stored_records(segment) == key_count
        traffic.discard(TOPIC, node)
        yield (figures,)


def topics(cluster, partitions, rounds):
    """Deletion ends when the directories are renamed, but its CPU time includes removing them."""
    node = cluster[1]
    end_offsets_frame(partitions)

    def names():
        return [name for name in os.listdir(node.data_dir) if name.startswith(TOPIC)]

    for _ in rounds:
        os.sync()
        with node.connect() as client:
            watch = Stopwatch(node)
            wanted = {"name": TOPIC, "num_partitions": partitions, "replication_factor": 1}
            client.call("create_topics", 7, topics=[wanted], timeout_ms=60000)
            creation = watch.read_when_serving(node, partitions, 0)
            os.sync()
            watch = Stopwatch(node)
            client.call("delete_topics", 5, topic_names=[TOPIC], timeout_ms=60000)
        seconds, _ = watch.read_when(lambda: all(name.endswith("-delete") for name in names()))
        yield creation, (seconds, watch.read_when(lambda: not names())[1])


def leaders(cluster, partitions, rounds):
    """In a controlled shutdown, only the CPU time of the broker that stays is counted."""
    staying, leaving = cluster.brokers
    cluster.create_topic(TOPIC, assignment=[[leaving.node_id, staying.node_id]] * partitions)
    write_to_each(leaving, partitions, build_batch(traffic.SMALL))
    end_offsets_frame(partitions)
    for _ in rounds:
        os.sync()
        watch = Stopwatch(staying)
        leaving.signal(signal.SIGTERM)
        shutdown = watch.read_when_serving(staying, partitions, 1)
        assert leaving.wait_exit() == leaving.clean_status
        leaving.start()
        wait_for_full_isr(cluster, TOPIC)
        with staying.connect() as client:
            watch = Stopwatch(staying, leaving)
            client.send("elect_leaders", 2, election_type=PREFERRED, topic_partitions=None)
            election = watch.read_when_serving(leaving, partitions, 1)
        yield shutdown, election
    traffic.discard(TOPIC, staying, leaving)


def move(cluster, megabytes, rounds):
    node, batch = cluster[1], build_batch(traffic.BULK)
    dirs = [node.data_dir, node.directory / "second"]
    turns = megabytes * 10**6 // len(batch)
    cluster.create_topic(TOPIC)
    write_to_each(node, 1, batch, turns)
    for _ in rounds:
        source, target = sorted(dirs, key=lambda path: not (path / f"{TOPIC}-0").exists())
        os.sync()
        touch_pages(node, megabytes * 10**6)
        wanted = [{"path": str(target), "topics": [{"name": TOPIC, "partitions": [0]}]}]
        with node.connect() as client:
            watch = Stopwatch(node)
            reply = client.call("alter_replica_log_dirs", 2, dirs=wanted)
            assert reply.results[0].partitions[0].error_code == Error.NONE, reply
            figures = watch.read_when((target / f"{TOPIC}-0").exists)
        watch.read_when_serving(node, 1, turns * len(traffic.BULK))
        wait_until(lambda old=source: not any(old.glob(f"{TOPIC}-*")), "the old copy to go")
        yield (figures,)
    traffic.discard(TOPIC, node)


def bare_copy(cluster, megabytes, rounds):
    """The floor of a move: copies a file in the kernel, starts its write-back early, and syncs."""
    node, size, step = cluster[1], megabytes * 10**6, 4 << 20
    with tempfile.TemporaryFile(dir=node.directory) as source:
        for _ in range(megabytes):
            os.write(source.fileno(), bytes(10**6))
        for _ in rounds:
            os.sync()
            touch_pages(node, size)
            with tempfile.TemporaryFile(dir=node.directory) as target:
                watch, cpu = Stopwatch(), time.process_time()
                for position in range(0, size, step):
                    os.sendfile(target.fileno(), source.fileno(), position, step)
                    os.posix_fadvise(target.fileno(), position, step, os.POSIX_FADV_DONTNEED)
                os.fsync(target.fileno())
                figures = watch.seconds, time.process_time() - cpu
                assert os.fstat(target.fileno()).st_size == size
            yield (figures,)


# Each row's function, its larger size, what that counts, and the titles of its steps.
ROWS = {
    "restart": (restart, 2000, "partitions", "Clean stop", "Start", "Start after SIGKILL"),
    "recovery": (recovery, 2000, "MB", "Start after SIGKILL"),
    "offsets": (offsets, 700_000, "committed offsets", "Start"),
    "compaction": (functools.partial(compaction, "none"), 2_000_000, "records", "Compaction"),
    "compaction-lz4": (
        functools.partial(compaction, "lz4"),
        2_000_000,
        "lz4 records",
        "Compaction",
    ),
    "topics": (topics, 3000, "partitions", "Creation", "Deletion"),
    "leaders": (leaders, 1000, "leaders", "Controlled shutdown", "Preferred election"),
    "move": (move, 1000, "MB", "Move between directories"),
}
FLOORS = {"move": bare_copy}
RESTARTS_THE_BROKER = {"restart", "recovery", "offsets"}


def new_cluster(manager, kind, name):
    options = default_options(
        kind, CONFIG | (SHORT_SESSIONS if name in RESTARTS_THE_BROKER else {})
    )
    cluster = manager.cluster(2 if name == "leaders" else 1, start=False, **options)
    if name == "move":
        cluster[1].config["log.dirs"] = f"{cluster[1].data_dir},{cluster[1].directory / 'second'}"
    return cluster.start()


def run_row(table, name, options):
    measure, largest, unit, *titles = ROWS[name]
    with new_node_manager() as (manager, _):
        clusters = [new_cluster(manager, kind, name) for kind in options.kinds]
        if name not in RESTARTS_THE_BROKER:
            for cluster in clusters:
                list(measure(cluster, largest // 10, range(1)))
        for size in (largest // 10, largest):
            turns = {
                kind: measure(cluster, size, range(options.rounds))
                for kind, cluster in zip(options.kinds, clusters, strict=True)
            }
            if name in FLOORS:
                turns["floor"] = FLOORS[name](clusters[0], size, range(options.rounds))
            # They take turns, and strict lets each clean up after its last round.
            rounds = list(zip(*turns.values(), strict=True))
            for (step, title), (place, figure) in itertools.product(
                enumerate(titles), enumerate(("ms", "CPU ms"))
            ):
                figures = {
                    kind: [each[index][step][place] for each in rounds]
                    for index, kind in enumerate(turns)
                }
                table.compare(f"{title}, {size:,} {unit}, {figure}", figures, 1e3, ratio=2)


def main():
    options = new_parser(__doc__, rows=ROWS).parse_args()
    table = FloorComparison(floor_does_more_than_kafka=True)
    for name in options.rows:
        run_row(table, name, options)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
