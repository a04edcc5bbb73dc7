"""Seeded sequences of valid and invalid requests get the same replies from Klamm and from Kafka.

KLAMM_SEEDS=FIRST-LAST runs other seeds than the usual ones.
"""

import contextlib
import os

import pytest

from support.differential.duel import Duel

pytestmark = pytest.mark.full

# Nothing may happen by itself between a request to one broker and the same one to the other.
BROKER_CONFIG = {
    "auto.create.topics.enable": False,
    "log.cleaner.backoff.ms": 86_400_000,
    "log.retention.check.interval.ms": 86_400_000,
}
STEPS = 150
FIRST_SEED, LAST_SEED = map(int, os.environ.get("KLAMM_SEEDS", "1-20").split("-"))


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_both_brokers_answer_alike(kafka, broker, seed):
    with contextlib.closing(Duel(kafka, broker, seed)) as duel:
        difference = next(duel.run(STEPS), None)

    print(*duel.history, sep="\n")
    assert not difference, difference
