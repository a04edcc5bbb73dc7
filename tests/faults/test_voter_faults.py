"""Rounds of kill -9, SIGSTOP, SIGTERM and lost disks among the voters, under a stream of changes.

KLAMM_SEED repeats a run's choices, and KLAMM_ROUNDS sets its length."""

import contextlib
import os
import random
import shutil
import signal

import pytest

from support.quorum import quorum_leader, wait_for_vote
from support.replicas import freeze
from support.voters import CONFIG, assert_nothing_lost, wait_for_progress, writing

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]

ROUNDS = int(os.environ.get("KLAMM_ROUNDS", "30"))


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


def play_round(voters, rng, acknowledged):
    """A minority is struck until the rest commit. More are struck only for a moment."""
    leader = quorum_leader(voters)
    order = rng.sample(voters, len(voters))
    if rng.random() < 0.6:
        order.sort(key=lambda node: node is not leader)
    is_minority = rng.random() < 0.8
    victims = order[: rng.randint(1, len(voters) // 2 if is_minority else len(voters))]
    faults = ["kill", "freeze", "stop", "wipe"] if len(victims) == 1 else ["kill", "freeze"]
    with contextlib.ExitStack() as stack:
        for node in victims:
            stack.enter_context(struck(node, rng.choice(faults)))
        if is_minority:
            wait_for_progress(acknowledged, rng.choice([1, 10, 60]))
    for node in voters:
        node.wait_ready()


@pytest.mark.parametrize("count", [3, 5])
def test_nothing_acknowledged_is_lost(new_cluster, count):
    seed = int(os.environ.get("KLAMM_SEED", random.getrandbits(32)))
    print(f"KLAMM_SEED={seed}")
    rng = random.Random(seed)
    cluster = new_cluster(1, CONFIG, controllers=count)

    with writing(cluster.voters) as acknowledged:
        for _ in range(ROUNDS):
            play_round(cluster.voters, rng, acknowledged)
        wait_for_progress(acknowledged, 1)
    print(f"{len(acknowledged())} changes were acknowledged")

    assert_nothing_lost(cluster, acknowledged)
