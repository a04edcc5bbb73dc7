"""The guide to adding an application, run as it is printed."""

import json

import pytest

from support.cli import DENIED
from support.guides import commands
from support.util import wait_until

pytestmark = pytest.mark.full

GUIDE = "add-an-application.md"


def is_denied(shell, command):
    return shell.run(f"{command} >&2 || echo $?").strip() == str(DENIED)


def test_an_application_gets_its_topic_and_its_quota_and_no_more(shell):
    assert shell.follow(GUIDE, "Grant access").endswith("first order\n")
    assert is_denied(shell, "echo forged | klamm topic produce orders -c billing.properties")
    assert is_denied(shell, "klamm topic consume orders -c shop.properties")
    assert is_denied(shell, "klamm topic consume orders --group other -n 1 -c billing.properties")
    assert is_denied(shell, "klamm topic delete orders -c shop.properties")

    shell.run("""
        yes "$(printf %01000d 0)" | klamm topic produce orders -c shop.properties --partition 0 &
        flood=$!
    """)
    (diagnosis,) = commands(GUIDE, "Find out why it is refused or slow")
    denials = shell.run(diagnosis)
    assert "denied Read on Topic orders to User:shop" in denials
    assert "denied IdempotentWrite on Cluster kafka-cluster to User:billing" in denials
    (throttled,) = wait_until(lambda: json.loads(shell.run("klamm top --json"))["throttled"])
    assert (throttled["user"], throttled["quota"]) == ("shop", "producer_byte_rate")
    shell.run("kill -KILL $flood")

    shell.follow(GUIDE, "Remove it")
    wait_until(lambda: is_denied(shell, "klamm topic list -c billing.properties"))
