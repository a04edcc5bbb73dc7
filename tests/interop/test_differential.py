"""Seeded sequences of valid and invalid requests get the same replies from Klamm and from Kafka.

KLAMM_SEEDS=FIRST-LAST runs other seeds than the usual ones.
"""

import contextlib
import os

import pytest

from support.differential import back_to_back, runner
from support.differential.broker_client import BrokerClient
from support.util import unique

pytestmark = pytest.mark.full

BROKER_CONFIG = runner.BROKER_CONFIG
STEPS = 150
FIRST_SEED, LAST_SEED = map(int, os.environ.get("KLAMM_SEEDS", "1-10").split("-"))


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
@pytest.mark.parametrize("mix", runner.MIXES)
def test_both_brokers_answer_alike(kafka, broker, mix, seed):
    with contextlib.closing(runner.DifferentialRun(kafka, broker, seed)) as sequence:
        difference = next(sequence.run(mix, STEPS), None)

    print(*sequence.history, sep="\n")
    assert not difference, difference


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
@pytest.mark.parametrize("transaction_version", [1, 2])
def test_transactions_run_back_to_back_alike(kafka, broker, transaction_version, seed):
    name, results = unique("back-to-back"), []
    for broker_client in (BrokerClient(kafka), BrokerClient(broker)):
        with broker_client.client:
            results.append(back_to_back.run(broker_client, name, transaction_version, seed))
            broker_client.clean_up(name)
    assert results[0] == results[1]
