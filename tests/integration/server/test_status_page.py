"""The status page, in headless Chromium."""

import html
import json
import os
import re
import socket

import pytest

from support.processes import require_program, run
from support.util import wait_until

MARKUP = "<img src=x onerror=alert(1)><b>\"&'"


@pytest.fixture
def troubled(new_cluster):
    """A cluster with a lost broker, a lagging group, and a listener at its limit."""
    config = {"offsets.topic.replication.factor": 1, "listener.name.shop.max.connections": 1}
    listeners = {"PLAINTEXT": "PLAINTEXT", "SHOP": "PLAINTEXT"}
    cluster = new_cluster(1, config | {"broker.rack": "east"}, listeners=listeners)
    node = cluster[1]
    client = node.connect()
    client.create_topic("orders")
    client.produce("orders", [b"x"] * 1234)
    client.wait_for_group_coordinator(MARKUP)
    client.commit_offset(MARKUP, "orders", 4)
    cluster.add(2, config={"broker.rack": "west"}).start()
    cluster.create_topic("prices", assignment=[[1, 2], [2, 1]])
    cluster.create_topic("stock", assignment=[[2]])
    cluster[2].stop()
    admitted = node.connect("SHOP", client_id=MARKUP)
    admitted.api_versions()
    with socket.create_connection((node.host, node.ports["SHOP"])):
        wait_until(lambda: json.loads(node.http("/cluster")[1])["brokers"][1]["state"] == "fenced")
        yield node


def test_the_cluster_page_lists_the_worst_first(troubled):
    page = json.loads(troubled.http("/cluster")[1])
    assert [(broker["rack"], broker["state"]) for broker in page["brokers"]] == [
        ("east", "up"),
        ("west", "fenced"),
    ]
    assert (page["brokers"][1]["leaders"], page["brokers"][1]["replicas"]) == (0, 3)
    assert [(row["topic"], row["problem"]) for row in page["unhealthy"]] == [
        ("stock", "offline"),
        ("prices", "under-replicated"),
        ("prices", "under-replicated"),
    ]
    assert "<title>Klamm</title>" in troubled.http("/")[1]


def render(node, directory):
    require_program("chromium", "chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom virtual-time-budget=7000"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={directory}"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    return run([*command, f"http://{node.host}:{node.http_port}/"]).stdout


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


@pytest.mark.full
def test_the_page_shows_what_is_wrong_and_keeps_text_as_text(troubled, tmp_path):
    markup = render(troubled, tmp_path)
    text = text_of(markup)
    assert "SHOP is not accepting. Stopped by listener.name.shop.max.connections" in text
    assert "with 1 connection waiting" in text
    assert "blocked 1 of 1" in text
    assert "west Broker 2 fenced" in text
    assert "stock:0 offline none 2" in text
    assert f"{MARKUP} orders 0 1,230" in text
    assert f"{MARKUP} 1" in text
    assert "<img" not in markup
    assert "<polyline" in markup


@pytest.mark.full
def test_a_controller_alone_has_a_page_too(new_cluster, tmp_path):
    (controller,) = new_cluster(1, controllers=1).voters
    text = text_of(render(controller, tmp_path))
    assert f"Healthy node {controller.node_id} · controller" in text
    assert "Broker 1 up" in text
