"""Rounds of kill -9, SIGSTOP, SIGTERM and lost disks among the voters, under a stream of changes.

KLAMM_SEED repeats a run's choices, and KLAMM_ROUNDS sets its length."""

import contextlib
import itertools
import os
import random
import re
import shutil
import signal
import threading
import time

import pytest

from support.errors import Error
from support.quorum import describe_quorum, quorum_leader, stored_batches, wait_for_vote
from support.replicas import freeze
from support.util import wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

CONFIG = {
    "controller.quorum.election.timeout.ms": 200,
    "controller.quorum.request.timeout.ms": 1000,
    "klamm.quorum.snapshot.entries": 16,
    "metadata.log.max.record.bytes.between.snapshots": 20000,
}
ROUNDS = int(os.environ.get("KLAMM_ROUNDS", "30"))


class Writer(threading.Thread):
    """Gives one new user after another a quota, at whichever voter will take it."""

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


@contextlib.contextmanager
def struck(node, fault):
    if fault == "freeze":
        freeze(node)
    else:
        node.stop() if fault == "stop" else node.kill()
    if fault == "wipe":
        shutil.rmtree(node.data_dir)
    yield
    node.signal(signal.SIGCONT) if fault == "freeze" else node.start(wait=False)
    if fault == "wipe":
        wait_for_vote(node.wait_ready())


def play_round(voters, chance, acknowledged):
    """A minority is struck until the rest commit. More are struck only for a moment."""
    leader = quorum_leader(voters)
    order = chance.sample(voters, len(voters))
    if chance.random() < 0.6:
        order.sort(key=lambda node: node is not leader)
    is_minority = chance.random() < 0.8
    victims = order[: chance.randint(1, len(voters) // 2 if is_minority else len(voters))]
    faults = ["kill", "freeze", "stop", "wipe"] if len(victims) == 1 else ["kill", "freeze"]
    with contextlib.ExitStack() as stack:
        for node in victims:
            stack.enter_context(struck(node, chance.choice(faults)))
        if is_minority:
            wait_for_progress(acknowledged, chance.choice([1, 10, 60]))
    for node in voters:
        node.wait_ready()


@pytest.mark.parametrize("count", [3, 5])
def test_nothing_acknowledged_is_lost(new_cluster, count):
    seed = int(os.environ.get("KLAMM_SEED", random.getrandbits(32)))
    print(f"KLAMM_SEED={seed}")
    chance = random.Random(seed)
    cluster = new_cluster(1, CONFIG, controllers=count)

    with writing(cluster.voters) as acknowledged:
        for _ in range(ROUNDS):
            play_round(cluster.voters, chance, acknowledged)
        wait_for_progress(acknowledged, 1)
    print(f"{len(acknowledged())} changes were acknowledged")

    def missing_at_broker():
        with cluster[1].connect() as client:
            entries = client.call("describe_client_quotas", 1, components=[]).entries
        return acknowledged() - {entry.entity[0].entity_name for entry in entries}

    wait_until(lambda: not missing_at_broker(), "the broker that lived through it to have them all")
    cluster[1].restart()
    assert not missing_at_broker()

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
