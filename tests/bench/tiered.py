"""Measures tiered storage.

file    Klamm beside Kafka with Aiven's plug-in, both on its file back end and with the same cache
        settings: the broker's CPU for an upload, and the rate of one consumer that reads it back.
s3      Klamm on an S3 server on this machine, with 30 ms added to each request: the rate of one
        consumer, and how long a new replica takes to join the ISR.
index   The memory that Klamm needs to know of very many remote segments.

A consumer has one fetch of 1 MB in flight, and reads at least four times what the cache holds.
With the defaults, a run needs 12 GB of disk."""

import os
import struct
import sys
import time

from bench import generator, traffic
from bench.measure import (
    PROMPT_DELETION,
    alternate,
    cpu_during,
    default_options,
    new_node_manager,
    resident_bytes,
    touch_pages,
)
from bench.report import Comparison, new_parser
from bench.slow_link import SlowLink
from support import codec
from support.admin import reassign, wait_for_partition
from support.configs import Resource, alter
from support.errors import Error
from support.records import build_batch
from support.s3 import S3Server
from support.storage import files
from support.tiered_plugin import PACKAGE, plugin_config
from support.tiering import METADATA_TOPIC, State, store_config, stored_starts, wait_until_remote
from support.util import unique, wait_until

BATCH = build_batch(traffic.BULK)
BATCHES_PER_FETCH = 64
FETCH_BYTES = len(BATCH) * BATCHES_PER_FETCH
MB, MIB = 10**6, 1 << 20
ADDED_LATENCY = 0.03
SLOW_STEP_SECONDS = 600

TIERED = {"remote.storage.enable": True}
REMOTE_ONLY = {"local.retention.bytes": 1}
CONFIG = PROMPT_DELETION | {
    "log.retention.check.interval.ms": 500,
    "remote.log.manager.task.interval.ms": 500,
    "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
}


def cache_config(read_bytes):
    return {"rsm.config.fetch.chunk.cache.size": min(256 * MIB, read_bytes // 4)}


def read_rate(node, topic, size, local_start):
    """Reads up to `size` bytes from the start of the topic, all below local_start. Returns the
    bytes per second."""
    step = BATCHES_PER_FETCH * len(traffic.BULK)
    offsets = range(0, local_start - step, step)[: size // FETCH_BYTES]
    frames = traffic.fetch_frames(topic, offsets, FETCH_BYTES, wait_ms=500)
    with node.connect() as client:
        began = time.perf_counter()
        received = generator.saturate([(client, frames)], len(offsets))
        elapsed = time.perf_counter() - began
    assert received >= len(offsets) * FETCH_BYTES, f"{node} left some fetches short"
    return received / elapsed


def file_rounds(node, size):
    # Segments of whole fetches, since a fetch ends at the end of a segment.
    segment_bytes = min(128 * MIB, size // 4) // FETCH_BYTES * FETCH_BYTES
    store = node.config["rsm.config.storage.root"]

    def upload(client, topic, count):
        alter(client, Resource.TOPIC, topic, TIERED)
        wait_until(lambda: len(stored_starts(store, topic)) == count, "uploads", SLOW_STEP_SECONDS)

    def one_round():
        topic = traffic.new_topic(node, config={"segment.bytes": segment_bytes})
        traffic.fill(node, topic, BATCH, size // len(BATCH))
        closed = files(node, topic)[:-1]
        uploaded = sum(path.stat().st_size for path in closed)
        os.sync()
        touch_pages(node, uploaded)
        with node.connect() as client:
            seconds, _ = cpu_during(lambda: upload(client, topic, len(closed)), node)
            alter(client, Resource.TOPIC, topic, REMOTE_ONLY)
        local_start = wait_until_remote(node, topic)
        os.sync()
        read_seconds, rate = cpu_during(lambda: read_rate(node, topic, size, local_start), node)
        traffic.discard(topic, node)
        wait_until(lambda: not stored_starts(store, topic), "the topic's objects to go")
        return seconds / uploaded, rate, read_seconds / uploaded

    return one_round


def measure_file(options, table):
    size = options.read_mb * MB
    config = CONFIG | cache_config(size)
    config["rsm.config.fetch.chunk.cache.class"] = f"{PACKAGE}.fetch.cache.MemoryChunkCache"
    config["rsm.config.fetch.chunk.cache.prefetch.max.size"] = min(16 * MIB, size // 16)
    with new_node_manager() as (manager, directory):
        contenders = {}
        for kind in options.kinds:
            node = manager.broker(**default_options(kind, plugin_config(directory / kind) | config))
            contenders[kind] = file_rounds(node, size)
            contenders[kind]()
        costs, rates, read_costs = alternate(contenders, options.rounds)
    table.compare("CPU per GB uploaded to files, s", costs, 1e9, ratio=2)
    table.compare("One consumer's rate from files, MB/s", rates, 1 / MB, ratio=2, is_rate=True)
    table.compare("CPU per GB read from files, s", read_costs, 1e9)


def seconds_to_replicate(cluster, topic):
    began = time.perf_counter()
    assert reassign(cluster, topic, [1, 2]) == Error.NONE
    wait_for_partition(cluster, topic, isr={1, 2})
    elapsed = time.perf_counter() - began
    assert reassign(cluster, topic, [1]) == Error.NONE
    wait_until(lambda: not any(cluster[2].data_dir.glob(f"{topic}-*")), "the replica to go")
    return elapsed


def measure_s3(options, table):
    size, read_bytes = options.partition_mb * MB, options.read_mb * MB
    with (
        new_node_manager() as (manager, directory),
        S3Server(directory / "s3") as s3,
        SlowLink(s3.port, ADDED_LATENCY) as link,
    ):
        cluster = manager.cluster(2, s3.bucket().settings(link) | CONFIG | cache_config(read_bytes))
        leader, topic = cluster[1], unique("bench")
        # At 5 GB this is the default size. The new replica must copy the active segment.
        segments = {"segment.bytes": min(1024 * MIB, size // 9 * 2) // FETCH_BYTES * FETCH_BYTES}
        cluster.create_topic(topic, config=TIERED | REMOTE_ONLY | segments, assignment=[[1]])
        traffic.fill(leader, topic, BATCH, size // len(BATCH))
        wait_until(lambda: len(files(leader, topic)) == 1, "the uploads", SLOW_STEP_SECONDS)
        local_start = wait_until_remote(leader, topic)
        local_bytes = files(leader, topic)[0].stat().st_size
        os.sync()
        rates = [read_rate(leader, topic, read_bytes, local_start) for _ in range(options.rounds)]
        times = [seconds_to_replicate(cluster, topic) for _ in range(options.rounds)]
    title = "One consumer's rate from S3 with 30 ms added, MB/s"
    table.compare(title, {"klamm": rates}, 1 / MB, at_least=200)
    title = f"A new replica of {size // MB:,} MB, {local_bytes // MB:,} MB of it local, in sync, s"
    table.compare(title, {"klamm": times}, below=5)


def segment_records(topic, topic_id, count):
    """Yields lists of the records that describe `count` copied segments of one offset each."""
    id_mark, offset_mark = b"segment id mark.", 0x0123456789ABCDEF
    partition = {"name": topic, "id": topic_id, "partition": 0}
    common = {
        "remote_log_segment_id": {"topic_id_partition": partition, "id": id_mark},
        "broker_id": 1,
    }
    started = common | {
        "start_offset": offset_mark,
        "end_offset": offset_mark,
        "max_timestamp_ms": int(time.time() * 1000),
        "segment_leader_epochs": [{"leader_epoch": 0, "offset": offset_mark}],
        "segment_size_in_bytes": 1 << 30,
    }
    finished = common | {"remote_log_segment_state": State.COPY_FINISHED}
    templates = [
        b"\1\0\0" + codec.encode("remote_segment_record", 0, started),
        b"\1\1\0" + codec.encode("remote_segment_update_record", 0, finished),
    ]
    packed_mark = struct.pack(">q", offset_mark)
    for first in range(0, count, 2000):
        values = []
        for offset in range(first, min(first + 2000, count)):
            segment_id, packed = os.urandom(16), struct.pack(">q", offset)
            values += [
                t.replace(packed_mark, packed).replace(id_mark, segment_id) for t in templates
            ]
        yield values


def measure_index(options, table):
    with new_node_manager() as (manager, directory):
        node, topic = manager.broker(store_config(directory / "store") | CONFIG), unique("bench")

        def restart_and_replay(count):
            began = time.perf_counter()
            node.restart()
            wait_until(
                lambda: node.metrics().total("klamm_tiered_index_segments") == count,
                f"{count} segments to be known",
                SLOW_STEP_SECONDS,
            )
            return resident_bytes(node), time.perf_counter() - began

        with node.connect() as client:
            topic_id = client.create_topic(topic, config=TIERED)
            client.wait_for_topic(METADATA_TOPIC)
        # The log must have the offsets that the segments are said to hold.
        traffic.fill(node, topic, build_batch([b""] * 1000), options.segments // 1000 + 1)
        before, _ = restart_and_replay(0)
        with node.connect() as client:
            client.wait_for_topic(METADATA_TOPIC)
            for values in segment_records(topic, topic_id, options.segments):
                assert client.produce(METADATA_TOPIC, values).error_code == Error.NONE
        rounds = [restart_and_replay(options.segments) for _ in range(options.rounds)]
    title = f"{options.segments:,} remote segments"
    growths = [resident - before for resident, _ in rounds]
    table.compare(f"Resident memory for {title}, MB", {"klamm": growths}, 1 / MB)
    table.compare(f"A restart that replays {title}, s", {"klamm": [each for _, each in rounds]})


ROWS = {"file": measure_file, "s3": measure_s3, "index": measure_index}


def main():
    parser = new_parser(__doc__, rows=ROWS)
    parser.add_argument(
        "--read-mb", type=int, default=1000, help="that a consumer reads in a round"
    )
    parser.add_argument("--partition-mb", type=int, default=5000, help="of the partition on S3")
    parser.add_argument("--segments", type=int, default=1_000_000, help="in the index")
    options = parser.parse_args()
    table = Comparison()
    for row in options.rows:
        if row == "file" or "klamm" in options.kinds:
            ROWS[row](options, table)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
