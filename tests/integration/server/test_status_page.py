"""The status page, in headless Chromium. Set KLAMM_SCREENSHOTS to a directory to see each step."""

import base64
import contextlib
import hashlib
import json
import os
import socket
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from support import configs
from support.browser import open_browser
from support.groups import ClassicMember, form_group
from support.pki import new_authority
from support.replicas import frozen
from support.util import wait_until
from support.wire import ClosedError

MARKUP = "<img src=x onerror=alert(1)><b>\"&'"
LONG_TOPIC = "warehouse.inventory-changes.v2"

# The rectangles that a name's text occupies, one for each line.
LINE_COUNTS = """() => [...document.querySelectorAll("#topics .name")].map(name => {
    const range = document.createRange();
    range.selectNodeContents(name);
    return range.getClientRects().length;
})"""
IS_TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll("section")]
    .some(part => part.scrollWidth > part.clientWidth)"""
COUNT = "selector => document.querySelectorAll(selector).length"


def test_the_cluster_page_lists_the_worst_first(new_cluster):
    cluster = new_cluster(1, {"broker.rack": "east"})
    cluster.add(2, config={"broker.rack": "west"}).start()
    cluster.create_topic("prices", assignment=[[1, 2], [2, 1]])
    cluster.create_topic("stock", assignment=[[2]])
    cluster[2].stop()
    wait_until(
        lambda: json.loads(cluster[1].http("/cluster")[1])["brokers"][1]["state"] == "fenced"
    )

    page = json.loads(cluster[1].http("/cluster")[1])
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
    assert "<title>Klamm</title>" in cluster[1].http("/")[1]


@pytest.fixture
def browser(tmp_path):
    with open_browser(tmp_path / "chromium") as opened:
        yield opened


@pytest.fixture
def cluster(new_cluster):
    """Four brokers and a dedicated controller. The internal topics have three replicas."""
    cluster = new_cluster(4, {"offsets.topic.num.partitions": 12}, controllers=1)
    cluster.create_topic("orders", assignment=[[1, 2, 3], [2, 3, 4], [3, 4, 1]])
    cluster.create_topic("payments", config={"min.insync.replicas": 2}, assignment=[[2, 4], [3, 4]])
    cluster.create_topic(LONG_TOPIC, assignment=[[4]])
    for index in range(3):
        cluster.leader("orders", index).connect().produce("orders", [b"x"] * 1000, index)
    return cluster


def visit(browser, node):
    browser.open(f"http://{node.host}:{node.http_port}/")
    browser.wait_for_text("#identity", f"seen from node {node.node_id}")


def photograph(browser, name):
    if directory := os.environ.get("KLAMM_SCREENSHOTS"):
        browser.screenshot(Path(directory) / f"{name}.png")


def commit(cluster, group, offsets):
    coordinator = cluster[cluster.connect().find_coordinator(group)]
    client = coordinator.connect()
    client.wait_for_group_coordinator(group)
    for index, offset in enumerate(offsets):
        assert not client.commit_offset(group, "orders", offset, index)
    return coordinator


@pytest.mark.full
def test_a_lagging_group_is_found_and_opened(cluster, browser):
    commit(cluster, MARKUP, [100, 1000, 1000])  # It has the partition that is furthest behind.
    member = ClassicMember(
        commit(cluster, "billing", [500, 500, 522]), "billing", session_timeout_ms=300_000
    )
    form_group(member)
    visit(browser, cluster[101])
    browser.wait_for_text("#verdict", "Healthy")
    text = browser.wait_for_text(
        "#groups", "classic 1 3 1,478", f"{MARKUP} no members classic 0 3 900"
    )
    assert text.index("billing") < text.index(MARKUP)
    assert browser.evaluate(COUNT, "img") == 0

    browser.click("#groups [data-key=billing]")
    browser.wait_for_text("#groups .details", member.id, "orders 2 522 478")
    browser.click("#topics [data-key=orders]")
    browser.wait_for_text("#topics .details", "Partition 1 healthy 2 2, 3, 4 none 0 1,000")
    photograph(browser, "lag")

    browser.resize(360, 740, is_phone=True)
    photograph(browser, "phone")
    assert set(browser.evaluate(LINE_COUNTS)) == {1}
    assert not browser.evaluate(IS_TOO_WIDE)

    browser.type("#topics-search", "Inventory")
    browser.type("#groups-search", "<img")
    wait_until(lambda: browser.evaluate(COUNT, "#topics .opener, #groups .opener") == 2)
    assert LONG_TOPIC in browser.text("#topics")
    assert MARKUP in browser.text("#groups")


@pytest.mark.full
def test_a_dead_broker_a_hung_node_and_a_lost_controller(cluster, browser):
    commit(cluster, "billing", [500, 500, 522])
    visit(browser, cluster[1])
    browser.wait_for_text("#quorum", "Node 101 active")

    cluster[4].kill()
    text = browser.wait_for_text(
        "#unhealthy", f"{LONG_TOPIC} 1 offline", "payments 2 refusing writes", "__consumer_offsets"
    )
    order = [LONG_TOPIC, "payments", "orders 2 under-replicated", "__consumer_offsets"]
    assert sorted(order, key=text.index) == order
    browser.wait_for_text("#alerts", "2 partitions below the minimum ISR", "Broker 4 is fenced")
    browser.click("#unhealthy [data-key=payments]")
    browser.wait_for_text("#unhealthy .details", "Partition 1 refusing writes 3 3, 4 4")
    photograph(browser, "dead-broker")

    wait_until(lambda: browser.evaluate(COUNT, "#throughput polyline") > 0)
    with frozen(cluster[1]):
        browser.wait_for_text("#verdict", "No answer")
        browser.wait_for_text("#throughput .legend", "\N{EN DASH} in")
        lines = browser.evaluate(COUNT, "#throughput polyline")
        photograph(browser, "hung-node")
    browser.wait_for_text("#verdict", "Unhealthy")
    wait_until(lambda: browser.evaluate(COUNT, "#throughput polyline") > lines, "a second line")

    browser.wait_for_text("#brokers", "Node 1this node up", "Node 3 up")
    cluster[101].kill()
    cluster[3].kill()
    browser.wait_for_text("#alerts", "No active controller", "Broker 3 does not answer")
    browser.wait_for_text("#brokers", "Node 3 no answer")
    browser.wait_for_text("#quorum", "Node 101 no answer", "No controller is active")
    photograph(browser, "lost-controller")
    for node in cluster.running_brokers:
        node.kill()


@pytest.mark.full
def test_each_limit_that_refuses_a_client_is_named(new_broker, browser):
    config = {"max.connections.per.ip.overrides": "127.0.0.7:0"}
    config["listener.name.shop.max.connections"] = 10
    node = new_broker(config, listeners={"PLAINTEXT": "PLAINTEXT", "SHOP": "PLAINTEXT"})
    visit(browser, node)
    browser.wait_for_text("#verdict", "Healthy")
    browser.wait_for_text("#listeners", "no limit by default, with 1 override")

    def is_named():
        with contextlib.suppress(ClosedError, ConnectionError):
            node.connect("SHOP", source="127.0.0.7").api_versions()
        return "overrides is refusing clients. 127.0.0.7 on SHOP of node 1" in browser.text("main")

    wait_until(is_named)
    browser.wait_for_text("#verdict", "Refusing clients")

    node.close_clients()
    admin = node.connect()
    clients = [node.connect("SHOP", client_id=MARKUP) for _ in range(4)]
    assert all(client.api_versions() for client in clients)
    configs.alter(admin, configs.Resource.BROKER, "1", {"max.connections": 5})
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(socket.create_connection((node.host, node.ports["SHOP"])))
        browser.wait_for_text(
            "#alerts", "SHOP on node 1 is not accepting. Stopped by max.connections"
        )
        browser.wait_for_text("#listeners", "blocked for", "by max.connections", "5 of 5 in all")
        browser.wait_for_text("#top_client_ids", MARKUP)
        assert browser.evaluate(COUNT, "img") == 0
        photograph(browser, "refused")


@pytest.mark.full
def test_selected_text_survives_redraws(new_broker, browser):
    node = new_broker()
    client = node.connect()
    client.create_topic("second")
    visit(browser, node)
    browser.wait_for_text("#topics", "second")
    browser.evaluate(
        "() => getSelection().selectAllChildren(document.querySelector('#topics .name'))"
    )

    client.create_topic("first")
    client.produce("first", [b"x"])
    browser.wait_for_text("#topic-count", "2 topics")
    assert browser.evaluate("() => getSelection().toString()").strip() == "second"
    assert browser.evaluate(COUNT, "#topics.paused") == 1
    browser.evaluate("() => getSelection().removeAllRanges()")
    browser.wait_for_text("#topics", "first")


@pytest.mark.full
def test_a_browser_gets_in_with_tls_and_the_token(new_broker, tmp_path):
    identity = new_authority(tmp_path).issue()
    token = "0123456789abcdef"
    node = new_broker(
        identity.broker_config() | {"klamm.http.tls": True, "klamm.http.token": token}
    )
    key = identity.certificate.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    pin = base64.b64encode(hashlib.sha256(key).digest()).decode()
    with open_browser(tmp_path / "chromium", f"--ignore-certificate-errors-spki-list={pin}") as tab:
        tab.open(f"https://anybody:{token}@{node.host}:{node.http_port}/")
        tab.wait_for_text("#verdict", "Healthy")
