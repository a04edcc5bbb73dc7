"""Inspects a controller quorum through its requests and its files."""

import contextlib

from support import codec
from support.errors import Error
from support.records import build_batch, parse_batches
from support.util import wait_until

METADATA_TOPIC = "__cluster_metadata"
METADATA_TOPIC_ID = bytes(15) + b"\1"


def metadata_dir(node):
    return node.data_dir / f"{METADATA_TOPIC}-0"


def snapshots(node):
    return sorted(metadata_dir(node).glob("*.checkpoint"))


def stored_batches(node):
    """{base offset: bytes} of the metadata log on the node's disk."""
    data = b"".join(path.read_bytes() for path in sorted(metadata_dir(node).glob("*.log")))
    return {batch.base_offset: batch.raw for batch in parse_batches(data)}


def append_record(directory, record, flags=0):
    """Appends a record to the metadata log of a stopped node."""
    segment = max(directory.glob("*.log"))
    stored = segment.read_bytes()
    last = list(parse_batches(stored))[-1]
    offset = last.base_offset + last.last_offset_delta + 1
    batch = build_batch([record], flags=flags, base_offset=offset, leader_epoch=last.leader_epoch)
    segment.write_bytes(stored + batch)


def force_feature(node, name, level):
    """Appends a FeatureLevelRecord to a stopped controller's log, even for a level that the
    controller would reject."""
    fields = {"name": name, "feature_level": level}
    value = bytes([1, 12, 0]) + codec.encode("feature_level_record", 0, fields)
    append_record(metadata_dir(node), value)


def describe_quorum(client, version=2):
    """Returns the metadata partition's part of the DescribeQuorum response."""
    topics = [{"topic_name": METADATA_TOPIC, "partitions": [{"partition_index": 0}]}]
    reply = client.call("describe_quorum", version, topics=topics)
    assert reply.error_code == Error.NONE, reply
    return reply.topics[0].partitions[0]


def quorum_leader(voters):
    """Waits until one of these voters reports itself as the leader, and returns it."""

    def leading():
        for node in voters:
            with contextlib.suppress(ConnectionError), node.connect("CONTROLLER") as client:
                if describe_quorum(client).error_code == Error.NONE:
                    return node
        return None

    return wait_until(leading, "a leader of the quorum")


def voter_ids(node):
    """The voters that a broker, or the leader, reports."""
    with node.connect() as client:
        return [voter.replica_id for voter in describe_quorum(client).current_voters]


def controller_address(*nodes):
    return ",".join(f"{node.host}:{node.ports['CONTROLLER']}" for node in nodes)


def add_controller(cluster, node_id, known, roles="controller"):
    """Returns a new controller, not yet started, whose bootstrap servers are the known nodes. No
    other node's file names it."""
    config = {
        "controller.quorum.voters": None,
        "controller.quorum.bootstrap.servers": controller_address(*known),
    }
    node = cluster.add(node_id, roles, config)
    cluster.voters.remove(node)
    return node


def wait_for_vote(node):
    wait_until(lambda: node.metrics().total("klamm_quorum_has_vote") == 1, f"{node} to get a vote")


def topic_names(node):
    with node.connect() as client:
        return {topic.name for topic in client.metadata().topics}


def cluster_id(node):
    lines = (node.data_dir / "meta.properties").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line)["cluster.id"]


def assert_refuses(node, cause):
    """Starts the node, which must exit with an error that mentions cause."""
    node.start(wait=False)
    assert node.wait_exit() != 0
    assert cause in node.log


def files_under(directory):
    """Returns {path: contents}, for checking that a refused start changed no file."""
    paths = (path for path in directory.rglob("*") if path.name != ".lock")
    return {path: path.is_file() and path.read_bytes() for path in paths}
