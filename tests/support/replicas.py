"""Inspects a cluster's replicas, pauses nodes, and moves replicas and leaders."""

import contextlib
import os
import signal
import weakref

from support import admin
from support.errors import Error
from support.records import parse_batches
from support.util import wait_until
from support.wire import ClosedError

_once_frozen = weakref.WeakSet()  # Of processes.


def freeze(node):
    """Sends SIGSTOP, and waits until the process has stopped. Its threads keep running until one of
    them has handled the signal."""
    _once_frozen.add(node.process)
    node.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, node.pid, os.WSTOPPED | os.WNOWAIT)


@contextlib.contextmanager
def frozen(*nodes):
    for node in nodes:
        freeze(node)
    try:
        yield
    finally:
        for node in nodes:
            if node.is_running:
                node.signal(signal.SIGCONT)


def stored_batches(node, topic, index=0):
    """Returns the batches in the node's segment files for that partition."""
    paths = sorted(node.directory.glob(f"*/{topic}-{index}/*.log"), key=lambda path: path.name)
    batches = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            batches += parse_batches(path.read_bytes())
    return batches


def stored_values(node, topic, index=0):
    return [r.value for batch in stored_batches(node, topic, index) for r in batch.records]


def wait_identical(nodes, topic, index=0):
    def is_identical():
        logs = [[batch.raw for batch in stored_batches(node, topic, index)] for node in nodes]
        return all(log == logs[0] for log in logs)

    wait_until(is_identical, f"the replicas of {topic}-{index} to be identical")


def described(node, topic, index=0):
    """The partition in that node's metadata."""
    with node.connect() as client:
        return client.describe_topic(topic).partitions[index]


def partitions_unless_cut_off(node, topic):
    """Returns the topic's partitions from that node's metadata. A broker that was paused may
    conclude that it is cut off from the cluster and close the connection, and the result is then
    None. Any other closed connection is an error."""
    try:
        with node.connect() as client:
            return client.describe_topic(topic).partitions
    except ClosedError:
        if node.process not in _once_frozen:
            raise
        node.wait_for_log("this broker is cut off, so the client should ask another")
        return None


def wait_for_isr(node, topic, ids, index=0):
    def matches():
        # Another broker may have learned of a new topic before this one.
        partitions = partitions_unless_cut_off(node, topic) or []
        return index < len(partitions) and sorted(partitions[index].isr_nodes) == sorted(ids)

    wait_until(matches, f"the ISR of {topic}-{index} to be {ids}")


def reassign(node, topic, ids, index=0):
    assert admin.reassign(node, topic, ids, index) == Error.NONE


def move_leader(node, topic, ids, index=0):
    """Reassigns the partition to `ids`, and elects the first of them as leader."""
    reassign(node, topic, ids, index)
    assert admin.elect(node, topic, admin.PREFERRED, index) == Error.NONE
