"""A Kafka cluster with separate controllers becomes a Klamm cluster, and goes back, while its
clients carry on."""

import pytest

from support.migration import (
    CONFIG,
    kafka_cluster,
    restore_preferred_leaders,
    sasl_ssl,
    traffic,
    wait_until_in_sync,
)
from support.migration_steps import Migration

pytestmark = pytest.mark.timeout(1200)

OLDER_KAFKA = "4.1.1"

# Each is a broker to swap, and whether to kill it.
THERE_AND_BACK = [(1, False), (2, True), (3, False), (1, True), (2, False), (3, False)]
THERE_AND_ONE_BACK = [(1, False), (2, False), (3, False), (1, False)]


def swap_brokers(cluster, steps, wait_for_progress):
    for node_id, kill in steps:
        cluster[node_id].swap(kill=kill)
        wait_until_in_sync(cluster)
        restore_preferred_leaders(cluster)
        wait_for_progress()


def migrate(cluster, steps, client_config=None):
    with traffic(cluster, client_config) as wait_for_progress:
        swap_brokers(cluster, steps, wait_for_progress)


def test_every_broker_is_replaced_and_one_put_back(lab):
    migrate(kafka_cluster(lab, 3, CONFIG), THERE_AND_ONE_BACK)


@pytest.mark.full
@pytest.mark.parametrize("env", [{}, {"KAFKA_VERSION": OLDER_KAFKA}], ids=["newest", "older"])
def test_every_broker_is_replaced_and_put_back(lab, env):
    migrate(kafka_cluster(lab, 3, CONFIG, dynamic=bool(env), env=env), THERE_AND_BACK)


@pytest.mark.full
def test_the_same_over_sasl_ssl(lab, tmp_path):
    security = sasl_ssl(tmp_path)
    cluster = kafka_cluster(lab, 3, CONFIG | security.config, listeners=security.listeners)
    migrate(cluster, THERE_AND_BACK, security.login(cluster).librdkafka_config())


@pytest.mark.full
def test_separate_controllers_go_to_klamm_and_back(lab):
    cluster = kafka_cluster(lab, 3, CONFIG, controllers=3)
    with traffic(cluster) as wait_for_progress:
        migration = Migration(lab, cluster, wait_for_progress)
        assert migration.run("klamm") == ["swap-node"] * 3 + ["swap-controllers"]
        assert migration.run("kafka") == ["swap-controllers"] + ["swap-node"] * 3
