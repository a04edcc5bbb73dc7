"""Tiered topics on the file back end, and what a test can see of them in the store and in
__remote_log_metadata."""

import enum
import glob
import shutil
from collections import defaultdict

from support import codec
from support.configs import Resource, alter
from support.errors import Error
from support.storage import SMALL_SEGMENTS, files
from support.util import wait_until

METADATA_TOPIC = "__remote_log_metadata"
EARLIEST_LOCAL, LATEST_TIERED = -4, -5
SUFFIXES = {".log", ".indexes", ".rsm-manifest"}

State = enum.IntEnum("State", "COPY_STARTED COPY_FINISHED DELETE_STARTED DELETE_FINISHED", start=0)

# Every closed segment is copied and then deleted from the disk.
TIERED = SMALL_SEGMENTS | {"remote.storage.enable": True, "local.retention.bytes": 1}

QUICK_TASKS = {
    "log.retention.check.interval.ms": 100,
    "log.segment.delete.delay.ms": 0,
    "remote.log.manager.task.interval.ms": 100,
    "remote.log.manager.task.retry.backoff.ms": 50,
    "remote.log.manager.task.retry.backoff.max.ms": 200,
    "rlmm.config.remote.log.metadata.topic.num.partitions": 2,
}

# A fetch then waits for a slow store, and does not return empty, as Client.read_all requires.
WAITING_FETCHES = {"remote.fetch.max.wait.ms": 60000}


def store_config(directory):
    """Creates the directory, and returns the broker settings that make it the store."""
    directory.mkdir(parents=True, exist_ok=True)
    return QUICK_TASKS | {"klamm.tiered.url": f"file://{directory}"}


def stored_files(store, topic, partition="*"):
    """Every file under the topic's keys, including what an interrupted upload left."""
    # Unlike Path.glob, this ignores a directory that is deleted meanwhile.
    names = glob.glob(f"{topic}-{'?' * 22}/{partition}/*", root_dir=store)
    return sorted(store / name for name in names)


def stored_starts(store, topic, partition=0):
    """The start offset of each segment that has a manifest in the store."""
    paths = stored_files(store, topic, partition)
    return [int(path.name[:20]) for path in paths if path.suffix == ".rsm-manifest"]


def special_offset(client, topic, timestamp, partition=0):
    """The answer to ListOffsets, or None if it is an error."""
    found = client.list_offset(topic, timestamp, partition, version=11)
    return found.offset if found.error_code == Error.NONE else None


def wait_until_remote(node, topic, partition=0):
    """Waits until the node has only its active segment, and returns that segment's base offset."""

    def only_segment():
        paths = files(node, topic, partition=partition)
        return len(paths) == 1 and int(paths[0].stem)

    return wait_until(only_segment, f"{node} to keep only the active segment of {topic}")


def roll_metadata_back(node, backup):
    for name in ("__cluster_metadata-0", "raft"):
        if (backup / name).exists():
            shutil.rmtree(node.data_dir / name)
            shutil.copytree(backup / name, node.data_dir / name)


def set_max_metadata_batch(client, size):
    """Makes __remote_log_metadata refuse batches above size. A broker may describe a change before
    its partitions have it, but not before they have the previous one."""
    alter(client, Resource.TOPIC, METADATA_TOPIC, {"max.message.bytes": size})
    alter(client, Resource.TOPIC, METADATA_TOPIC, {"delete.retention.ms": size})


def metadata_records(leader_of, topic):
    """The decoded records of the topic in __remote_log_metadata. leader_of takes a partition of
    that topic, and returns the node that leads it."""
    with leader_of(0).connect() as client:
        count = len(client.describe_topic(METADATA_TOPIC).partitions)
    records = []
    for partition in range(count):
        with leader_of(partition).connect() as client:
            for record in client.read_all(METADATA_TOPIC, partition):
                name = ("remote_segment_record", "remote_segment_update_record")[record.value[1]]
                records.append(codec.decode(name, 0, record.value[3:]))
    return [
        record
        for record in records
        if record.remote_log_segment_id.topic_id_partition.name == topic
    ]


def segment_states(records):
    """{segment id: the list of its recorded states}"""
    states = defaultdict(list)
    for record in records:
        states[record.remote_log_segment_id.id].append(State(record.remote_log_segment_state))
    return states


def wait_until_tidy(store, topic, leader_of):
    """Waits until every copy is finished or deleted, and the store has the three objects of each
    finished one and nothing else. Returns the number of finished copies."""

    def finished_count():
        states = segment_states(metadata_records(leader_of, topic))
        latest = [max(recorded) for recorded in states.values()]
        count = latest.count(State.COPY_FINISHED)
        is_settled = count + latest.count(State.DELETE_FINISHED) == len(latest)
        suffixes = sorted(path.suffix for path in stored_files(store, topic))
        return is_settled and suffixes == sorted([*SUFFIXES] * count) and [count]

    return wait_until(finished_count, f"the store to match the records of {topic}")[0]
