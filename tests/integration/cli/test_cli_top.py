"""`klamm top`, and the usage counters behind it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support import delegation_tokens
from support.cli import DENIED, FAILED, Cli
from support.errors import Error
from support.logins import Login
from support.util import wait_until

TABLE_ENTRIES = 1024


@contextmanager
def repeating(*actions):
    """Runs each action over and over, on a thread of its own."""
    should_stop = threading.Event()

    def repeat(action):
        while not should_stop.wait(0.02):
            action()

    with ThreadPoolExecutor() as threads:
        running = [threads.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            should_stop.set()
        for each in running:
            each.result()


def usage_of(client, **names):
    """The entry that has exactly these names, or None."""
    wanted = dict.fromkeys(("user", "client_id", "address")) | names
    entries = client.call("describe_usage", 0).entries
    return next((e for e in entries if all(e[key] == name for key, name in wanted.items())), None)


def test_the_counters_are_the_bytes_on_the_wire(new_broker):
    node = new_broker(delegation_tokens.CONFIG, listeners=delegation_tokens.LISTENERS)
    received = sent = 0
    with delegation_tokens.connect_as(node, "ann") as client:
        client.client_id = "billing"
        for _ in range(3):
            request = client.prepare("metadata", 4, topics=[])
            client.send_bytes(request)
            received, sent = received + len(request), sent + 4 + len(client.receive_frame())

    wait_until(lambda: node.metrics().total("klamm_user_sent_bytes_total", user="ann") >= sent)
    metrics = node.metrics()
    assert metrics.value("klamm_user_requests_total", user="ann") == 3
    for label, name in [("user", "ann"), ("client_id", "billing")]:
        assert metrics.value(f"klamm_{label}_received_bytes_total", **{label: name}) == received
        assert metrics.value(f"klamm_{label}_sent_bytes_total", **{label: name}) == sent
    assert metrics.value("klamm_address_sent_bytes_total", address="127.0.0.1") >= sent


def test_a_flood_of_client_ids_hides_nobody(new_broker, topic):
    node = new_broker({})
    observer = node.connect()
    observer.create_topic(topic)
    with node.connect(client_id="heavy") as heavy:
        for _ in range(5):
            heavy.produce(topic, [bytes(500_000)])
    wait_until(lambda: (entry := usage_of(observer, client_id="heavy")) and entry.requests == 5)

    count = 4 * TABLE_ENTRIES
    with node.connect(source="127.0.0.9") as flood:
        for number in range(count):
            flood.client_id = f"{number}-{'x' * 400}"
            flood.call("heartbeat", 0, group_id="", generation_id=0, member_id="")
    wait_until(lambda: usage_of(observer, address="127.0.0.9").requests == count)

    assert usage_of(observer, client_id="heavy").received_bytes > 2_500_000
    entries = observer.call("describe_usage", 0).entries
    client_ids = [e.client_id for e in entries if e.client_id is not None and e.user is None]
    assert (len(client_ids), max(map(len, client_ids))) == (TABLE_ENTRIES, 255)
    metrics = node.metrics()
    assert len(metrics.values("klamm_client_id_requests_total")) == 100
    assert metrics.value("klamm_client_id_requests_total", client_id="heavy") == 5


def test_top_adds_up_the_brokers_and_names_who_is_throttled(new_cluster, topic):
    cluster = new_cluster(2, {"quota.window.num": 2}, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2], [2, 1]])
    cli = Cli(cluster[1].bootstrap)
    cli("quota", "set", "--client-id", "limited", "producer_byte_rate=10KiB")
    loud = [cluster[id].connect(client_id="loud\x1b", source="127.0.0.8") for id in (1, 2)]
    limited = cluster[1].connect(client_id="limited")

    def measure():
        top = cli.json("top", "--interval", 1, "--rows", 50)
        names = [row["client_id"] for row in top["client_ids"]]
        return top["throttled"] and names[:1] == ["loud\x1b"] and top["topics"] and top

    with repeating(
        lambda: loud[0].produce(topic, [bytes(50_000)], 0),
        lambda: loud[1].produce(topic, [bytes(50_000)], 1),
        lambda: limited.produce(topic, [bytes(2000)], 0),
    ):
        top = wait_until(measure, "top to show the load")
        wait_until(lambda: "loud\\x1b" in cli("top", "--by", "client", "--interval", 1).stdout)

    assert top["brokers"] == 2
    assert top["addresses"][0]["address"] == "127.0.0.8"
    assert top["users"][0]["in_bytes"] == top["in_bytes"]
    assert top["topics"][0]["topic"] == topic
    (throttled,) = top["throttled"]
    assert (throttled["client_id"], throttled["quota"]) == ("limited", "producer_byte_rate")
    metrics = cluster[1].metrics()
    assert metrics.value("klamm_client_id_throttle_seconds_total", client_id="limited") > 0
    # The follower connects from 127.0.0.1, and what it copies is not counted.
    written = metrics.value("klamm_address_received_bytes_total", address="127.0.0.8")
    assert metrics.value("klamm_address_sent_bytes_total", address="127.0.0.1") < written / 2


def test_following_shows_a_client_that_starts_later_and_ends_with_its_reader(new_broker, topic):
    node = new_broker({})
    late = node.connect(client_id="latecomer")
    node.connect().create_topic(topic)
    with Cli(node.bootstrap).start("top", "--follow", "--interval", 1, "--rows", 50) as top:
        assert top.stdout.readline()
        with repeating(lambda: late.produce(topic, [bytes(1000)])):
            assert any("latecomer" in line for line in top.stdout)
        top.stdout.close()
        top.wait(120)
        assert "Sanitizer" not in top.stderr.read()


def test_usage_needs_permission_and_hides_topics(new_broker, topic, tmp_path):
    node = new_broker(delegation_tokens.CONFIG, listeners=delegation_tokens.LISTENERS)
    address = f"127.0.0.1:{node.ports['SECURE']}"
    login = Login(address, None, None, "PLAIN", "ann", delegation_tokens.PASSWORD)
    path = tmp_path / "ann.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in login.java_config(None).items()))
    admin, ann = node.connect(), delegation_tokens.connect_as(node, "ann")
    admin.create_topic(topic)

    Cli(address, "--command-config", path).error(DENIED, "top")
    denied = ann.call("describe_usage", 0)
    assert (denied.error_code, denied.entries) == (Error.CLUSTER_AUTHORIZATION_FAILED, [])
    Cli(node.bootstrap)("acl", "add", "--principal", "ann", "--allow", "describe", "--cluster")
    wait_until(lambda: ann.call("describe_usage", 0).entries)
    assert ann.call("describe_usage", 0).topics == []
    assert [each.name for each in admin.call("describe_usage", 0).topics] == [topic]


@pytest.mark.full
def test_top_says_that_kafka_has_no_counters(kafka):
    assert "Apache Kafka" in Cli(kafka.bootstrap).error(FAILED, "top")
