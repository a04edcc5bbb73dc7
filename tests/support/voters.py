"""Writes a stream of metadata changes while a test injects faults into the voters, and verifies
afterwards that no acknowledged change was lost."""

import contextlib
import itertools
import re
import threading
import time

from support.errors import Error
from support.quorum import describe_quorum, quorum_leader, stored_batches
from support.util import wait_until

# Quick elections and frequent snapshots.
CONFIG = {
    "controller.quorum.election.timeout.ms": 200,
    "controller.quorum.request.timeout.ms": 1000,
    "klamm.quorum.snapshot.entries": 16,
    "metadata.log.max.record.bytes.between.snapshots": 20000,
}


class Writer(threading.Thread):
    """Keeps setting a quota for a new user, through whichever voter accepts the request."""

    def __init__(self, name, voters):
        super().__init__(name=name, daemon=True)
        self.voters = voters
        self.acknowledged = set()
        self.is_done = False
        self._users = (f"{name}-{n}" for n in itertools.count())

    def write(self, client):
        user = next(self._users)
        entry = {
            "entity": [{"entity_type": "user", "entity_name": user}],
            "ops": [{"key": "producer_byte_rate", "value": 1000.0}],
        }
        code = client.call("alter_client_quotas", 1, entries=[entry]).entries[0].error_code
        if code == Error.NONE:
            self.acknowledged.add(user)
        return code == Error.NONE

    def run(self):
        for node in itertools.cycle(self.voters):
            with contextlib.suppress(OSError), node.connect("CONTROLLER", timeout=0.5) as client:
                while not self.is_done and self.write(client):
                    time.sleep(0.005)
            if self.is_done:
                return
            time.sleep(0.01)


@contextlib.contextmanager
def writing(voters):
    writers = [Writer(f"writer{n}", voters) for n in range(2)]
    for writer in writers:
        writer.start()
    try:
        yield lambda: set().union(*(writer.acknowledged for writer in writers))
    finally:
        for writer in writers:
            writer.is_done = True
            writer.join()


def wait_for_progress(acknowledged, count):
    wanted = len(acknowledged()) + count
    wait_until(lambda: len(acknowledged()) >= wanted, "more commits")


def _missing_at(broker, acknowledged):
    with broker.connect() as client:
        entries = client.call("describe_client_quotas", 1, components=[]).entries
    return acknowledged() - {entry.entity[0].entity_name for entry in entries}


def assert_has_changes(broker, acknowledged):
    wait_until(lambda: not _missing_at(broker, acknowledged), f"{broker} to have every change")


def assert_nothing_lost(cluster, acknowledged):
    """Checks that every acknowledged change survived, that leadership changed with one leader per
    epoch, and that the voters' logs agree. Stops the cluster."""

    assert_has_changes(cluster[1], acknowledged)
    assert not _missing_at(cluster[1].restart(), acknowledged)

    def log_ends():
        with quorum_leader(cluster.voters).connect("CONTROLLER") as client:
            return {voter.log_end_offset for voter in describe_quorum(client).current_voters}

    wait_until(lambda: len(log_ends()) == 1, "the voters' logs to end alike")
    cluster.stop()
    logs = "".join(node.log_path.read_text() for node in cluster.voters)
    leaders = set(re.findall(r"node (\d+) is the active controller in epoch (\d+)", logs))
    assert len(leaders) == len({epoch for _, epoch in leaders}) > 1
    for a, b in itertools.combinations(map(stored_batches, cluster.voters), 2):
        assert all(a[offset] == b[offset] for offset in a.keys() & b.keys())
