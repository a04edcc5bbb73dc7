"""Seeded sequences of ShareFetch and ShareAcknowledge requests get the same replies from Klamm and
from Kafka. KLAMM_SEEDS=FIRST-LAST runs other seeds than the usual ones."""

import os

import pytest

from support.differential.share_sequence import ShareSequence
from support.share_fetching import ONE_NODE

pytestmark = pytest.mark.full

BROKER_CONFIG = ONE_NODE
STEPS = 200
FIRST_SEED, LAST_SEED = map(int, os.environ.get("KLAMM_SEEDS", "1-10").split("-"))


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_both_brokers_deliver_alike(kafka, broker, seed):
    expected, actual = (ShareSequence(node, seed).run(STEPS) for node in (kafka, broker))
    for number, (theirs, ours) in enumerate(zip(expected, actual, strict=True)):
        assert ours == theirs, "\n".join(map(str, expected[: number + 1]))
