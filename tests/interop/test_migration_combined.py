"""Three combined Kafka nodes go all the way to Klamm and all the way back, one at a time, while
their clients carry on."""

import pytest

from support.cli import Cli
from support.migration import CONFIG, combined_kafka_cluster, sasl_ssl, traffic
from support.migration_steps import Migration

pytestmark = [pytest.mark.full, pytest.mark.timeout(2400)]

STEPS = ["split"] * 3 + ["swap-controllers"] + ["merge"] * 3


def go_there_and_back(lab, cluster, client_config=None, cli=None):
    with traffic(cluster, client_config) as wait_for_progress:
        migration = Migration(lab, cluster, wait_for_progress, cli)
        assert migration.run("klamm") == STEPS
        assert migration.run("kafka") == STEPS
    # The last of Kafka's combined nodes would wait for the lost quorum in a clean shutdown.
    for node in cluster.nodes.values():
        node.kill()


def test_from_a_dynamic_quorum(lab):
    go_there_and_back(lab, combined_kafka_cluster(lab, CONFIG, dynamic=True))


def test_from_a_static_quorum_over_sasl_ssl(lab, tmp_path):
    security = sasl_ssl(tmp_path)
    cluster = combined_kafka_cluster(lab, CONFIG | security.config, listeners=security.listeners)
    login = security.login(cluster)
    client_file = tmp_path / "client.properties"
    settings = login.java_config(tmp_path)
    client_file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    cli = Cli(login.address, "--command-config", client_file)
    go_there_and_back(lab, cluster, login.librdkafka_config(), cli)
