"""The commands for each alert, run as they are printed. Where killing nodes raises the alert, the
commands run in that state, and must name or remove its cause."""

import re

import pytest

from support.cli import UNHEALTHY
from support.guides import commands, sections
from support.paths import ROOT
from support.util import wait_until

GUIDE = "respond-to-an-alert.md"
UNIT_IS_STOPPED = 3


def test_every_alert_has_a_section_with_commands():
    rules = (ROOT / "config" / "monitoring" / "alerts.yml").read_text()
    assert set(sections(GUIDE)) == set(re.findall(r"alert: (\w+)", rules))
    assert all(commands(GUIDE, alert) for alert in sections(GUIDE))


@pytest.fixture
def shop(shell):
    shell.follow("add-an-application.md", "Grant access")
    return shell


def kill(shell, *hosts):
    for host in hosts:
        shell.run(f"ssh {host} systemctl kill --signal KILL klamm")


def wait_for_advice(shell, alert, pattern):
    def names_the_cause():
        return re.search(pattern, shell.follow(GUIDE, alert, statuses=[UNHEALTHY]))

    wait_until(names_the_cause, f"the commands for {alert} to show {pattern}")


@pytest.mark.full
def test_every_command_runs_on_a_healthy_cluster(shop):
    for alert in sections(GUIDE):
        shop.follow(GUIDE, alert)
    shop.run("klamm cluster status")


@pytest.mark.full
def test_a_dead_node_is_found_and_started(shop):
    shop.run("klamm topic create single --replicas 1 --partitions 3")
    shop.run("klamm config set --topic orders min.insync.replicas=3")
    kill(shop, "kafka-3")
    wait_for_advice(shop, "KlammQuorumDegraded", "kafka-3.* voter_unreachable")
    wait_for_advice(shop, "KlammBrokerFenced", "(?i)broker 3")
    wait_for_advice(shop, "KlammUnderReplicated", "under-replicated")
    wait_for_advice(shop, "KlammPartitionsOffline", "single")

    lower, restore = commands(GUIDE, "KlammUnderMinIsr")
    shop.run(lower, statuses=[UNHEALTHY])
    shop.run("echo second | klamm topic produce orders -c shop.properties")

    shop.follow(GUIDE, "KlammDown", statuses=[UNIT_IS_STOPPED])
    shop.run("healthy")
    shop.run(restore)


@pytest.mark.full
def test_a_lost_majority_is_started_again(shop):
    kill(shop, "kafka-2", "kafka-3")
    shop.follow(GUIDE, "KlammNoActiveController")
    shop.run("healthy")
    assert shop.run("klamm topic consume orders") == "first order\n"
