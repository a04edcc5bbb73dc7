"""Each rule of docs/reference/connections.md, over real sockets. Tests that take `gate` state
what Kafka does too; those that take `klamm` state where Klamm goes further."""

import ctypes
import itertools
import json
import os
import socket
import struct
import time
from pathlib import Path

import pytest

from support import configs
from support.client import Client
from support.errors import Error
from support.ports import has_ipv6
from support.replicas import frozen
from support.util import unique, wait_until
from support.wire import ClosedError

LISTENERS = {"PEERS": "PLAINTEXT", "ONE": "PLAINTEXT", "TWO": "PLAINTEXT"}

# How long a connection must stay unanswered to count as waiting. A slow machine can only make
# such a check pass when it should not, never fail.
QUIET = 0.2


class Gate:
    """A broker with a protected listener and two others. Its one lasting connection, on the
    protected listener, changes settings."""

    def __init__(self, node):
        self.node = node
        self.admin = node.connect("PEERS")
        self._clients = []
        self._altered = set()
        self._marks = itertools.count(1_000_000)

    def try_to_alter(self, settings):
        return configs.try_alter(self.admin, configs.Resource.BROKER, 1, settings)

    def alter(self, settings):
        """Returns once this change, and any before it, is in force."""
        mark = next(self._marks)
        marked = {**settings, "listener.name.peers.max.connection.creation.rate": mark}
        result = self.try_to_alter(marked)
        assert result.error_code == Error.NONE, result
        self._altered.update(settings)
        if self.node.is_kafka:
            self.node.wait_for_log(f"creation.rate -> {mark}")
            time.sleep(1)
        else:
            wait_until(lambda: self.status("PEERS")["max_creation_rate"] == mark)

    def limit_address_rate(self, address, rate):
        configs.set_quotas(self.admin, {"ip": address}, {"connection_creation_rate": rate})
        self.alter({})

    def reset(self):
        while self._clients:
            self._clients.pop().close()
        self.alter(dict.fromkeys(self._altered))
        self._altered.clear()
        if not self.node.is_kafka:
            wait_until(self._is_empty, "the test's connections to go")

    def _is_empty(self):
        status = self.status()
        return status["connections"] == 1 and not any(x["backlog"] for x in status["listeners"])

    def status(self, listener=None):
        broker = json.loads(self.node.http("/connections")[1])["broker"]
        return next(x for x in broker["listeners"] if x["name"] == listener) if listener else broker

    def closed(self, reason):
        return self.node.metrics().total("klamm_connections_closed_total", reason=reason)

    def dial(self, listener, **options):
        self._clients.append(self.node.connect(listener, **options))
        return self._clients[-1]

    def served(self, listener, **options):
        client = self.dial(listener, **options)
        assert is_served(client)
        return client

    def waiting(self, listener):
        """A connection whose first request is not being answered."""
        client = self.dial(listener)
        client.send("api_versions", 0)
        assert not client.is_readable(QUIET)
        return client


def is_served(client):
    try:
        return client.call("api_versions", 0).error_code == Error.NONE
    except ClosedError:
        return False


@pytest.fixture(scope="module")
def gates(module_lab):
    """One broker of each kind, started on first use."""
    started = {}

    def gate_of(kind):
        if kind not in started:
            # Kafka orders connections by recency for each thread; with one, its order is ours.
            config = {"num.network.threads": 1 if kind == "kafka" else 3}
            started[kind] = Gate(module_lab.broker(config, kind=kind, listeners=LISTENERS))
        return started[kind]

    return gate_of


@pytest.fixture
def gate(gates, kind):
    yield gates(kind)
    gates(kind).reset()


@pytest.fixture
def klamm(gates):
    yield gates("klamm")
    gates("klamm").reset()


def test_an_address_at_its_limit_is_accepted_and_closed(gate):
    gate.alter({"max.connections.per.ip": 2})
    first = gate.served("ONE", source="127.0.0.2")
    gate.served("TWO", source="127.0.0.2")
    gate.dial("ONE", source="127.0.0.2").wait_closed()
    gate.served("ONE", source="127.0.0.3")
    first.close()
    wait_until(lambda: is_served(gate.dial("ONE", source="127.0.0.2")), "the freed slot")


def test_overrides_take_addresses_and_host_names(gate):
    gate.alter(
        {
            "max.connections.per.ip": 0,
            "max.connections.per.ip.overrides": "localhost:100, 127.0.0.4:1,::1:5",
        }
    )
    gate.served("ONE", source="127.0.0.1")
    gate.served("ONE", source="127.0.0.4")
    gate.dial("ONE", source="127.0.0.4").wait_closed()
    gate.dial("ONE", source="127.0.0.5").wait_closed()


def test_lowering_an_address_or_listener_limit_closes_nobody(gate):
    clients = [gate.served("ONE", source="127.0.0.2") for _ in range(3)]
    gate.alter({"max.connections.per.ip": 2, "listener.name.one.max.connections": 1})
    assert all(map(is_served, clients))


def test_the_narrowest_range_sets_the_limit_of_each_address(klamm):
    overrides = "127.0.1.0/24:1,127.0.0.0/8:0,127.0.1.128/25:2"
    klamm.alter({"max.connections.per.ip.overrides": overrides})
    refused = klamm.closed("per_ip")
    for source, limit in [("127.0.1.7", 1), ("127.0.1.8", 1), ("127.0.1.200", 2), ("127.0.2.1", 0)]:
        served = [is_served(klamm.dial("ONE", source=source)) for _ in range(limit + 1)]
        assert served == [True] * limit + [False]
    assert klamm.closed("per_ip") == refused + 4
    klamm.node.wait_for_log(
        r"refused .* 127.0.1.7 on ONE: .*max.connections.per.ip.overrides \(1\)"
    )


def test_a_client_on_a_peers_host_cannot_lock_the_peer_out(klamm):
    klamm.alter({"max.connections.per.ip": 1})
    klamm.served("PEERS", source="127.0.0.2")
    klamm.served("ONE", source="127.0.0.2")
    klamm.dial("ONE", source="127.0.0.2").wait_closed()
    klamm.served("PEERS", source="127.0.0.2")


def test_a_full_listener_waits_and_resumes_in_arrival_order(gate):
    gate.alter({"listener.name.one.max.connections": 2})
    holders = [gate.served("ONE") for _ in range(2)]
    queue = [gate.waiting("ONE") for _ in range(3)]
    gate.served("TWO")
    assert all(map(is_served, holders))

    holders[0].close()
    assert queue[0].receive().error_code == Error.NONE
    assert not queue[1].is_readable(QUIET)
    gate.alter({"listener.name.one.max.connections": 3})
    assert queue[1].receive().error_code == Error.NONE
    assert not queue[2].is_readable(QUIET)


def test_a_full_listener_says_so_and_does_not_spin(klamm):
    klamm.alter({"listener.name.one.max.connections": 2})
    klamm.served("ONE", source="127.0.0.2", client_id='a "quoted"\nid')
    klamm.served("ONE", source="127.0.0.2", client_id='a "quoted"\nid')
    klamm.waiting("ONE")
    status = klamm.status("ONE")
    assert (status["accepting"], status["backlog"]) == (False, 1)
    assert status["stopped_by"] == "listener.name.one.max.connections"
    assert status["top_addresses"] == [{"name": "127.0.0.2", "connections": 2}]
    assert status["top_client_ids"] == [{"name": 'a "quoted"\nid', "connections": 2}]
    assert klamm.status("TWO")["accepting"]
    klamm.node.wait_for_log(r"listener ONE wait: it is at listener.name.one.max.connections \(2\)")

    before = klamm.node.metrics()
    assert before.value("klamm_connections", listener="ONE") == 2
    assert before.value("klamm_listener_backlog", listener="ONE") == 1
    assert before.value("klamm_listener_max_connections", listener="ONE") == 2
    wait_until(lambda: processor_states(klamm.node) == {"S"}, "every processor to sleep")
    time.sleep(0.05)
    after = klamm.node.metrics()
    for listener, rises in [("ONE", True), ("TWO", False)]:
        blocked = [
            metrics.value("klamm_listener_blocked_seconds_total", listener=listener)
            for metrics in (before, after)
        ]
        assert (blocked[1] > blocked[0]) == rises


def processor_states(node):
    """A thread that polls in a loop is always runnable, however busy the machine is."""
    stats = [path.read_text() for path in Path(f"/proc/{node.pid}/task").glob("*/stat")]
    return {stat.rpartition(") ")[2][0] for stat in stats if "(processor" in stat}


def test_at_the_brokers_limit_clients_wait_and_a_peer_evicts_the_least_recently_used(gate):
    gate.alter({"max.connections": 4})
    clients = [gate.served("ONE") for _ in range(3)]
    waiting = gate.waiting("TWO")
    for index in (1, 0, 2):
        assert is_served(clients[index])

    peer = gate.served("PEERS")
    clients[1].wait_closed()
    assert is_served(clients[0])
    assert is_served(clients[2])
    assert not waiting.is_readable(QUIET)
    peer.close()
    assert waiting.receive().error_code == Error.NONE


def test_lowering_the_brokers_limit_evicts(gate):
    clients = [gate.served("ONE") for _ in range(5)]
    peer = gate.served("PEERS")
    gate.alter({"max.connections": 4})
    for client in clients[:3]:
        client.wait_closed()
    assert all(map(is_served, [*clients[3:], peer]))


def test_eviction_spans_listeners_and_threads_and_needs_no_idle_reaping(klamm):
    klamm.alter({"connections.max.idle.ms": -1})
    clients = [klamm.served("ONE" if i % 3 else "TWO") for i in range(20)]
    by_age = clients[7::2] + clients[:7] + clients[8::2]
    assert all(map(is_served, by_age))
    evicted = klamm.closed("evicted")
    klamm.alter({"max.connections": 11})
    for client in by_age[:10]:
        client.wait_closed()
    assert all(map(is_served, by_age[10:]))
    assert klamm.closed("evicted") == evicted + 10
    assert klamm.status("ONE")["stopped_by"] == "max.connections"
    klamm.node.wait_for_log(r"least recently used, .* over max.connections \(11\)")


def test_the_protected_listener_stops_at_its_own_limit(gate):
    gate.alter({"max.connections": 2})
    gate.served("PEERS")
    waiting = gate.waiting("PEERS")
    gate.alter({"listener.name.peers.max.connections": 3})
    assert waiting.receive().error_code == Error.NONE


def test_controller_listeners_count_apart(gate):
    gate.alter({"max.connections": 8})
    clients = [gate.served("ONE") for _ in range(7)]
    gate.served("CONTROLLER")
    assert all(map(is_served, clients))


@pytest.mark.parametrize(
    "settings",
    [
        {"max.connections.per.ip": 0},
        {"max.connections.per.ip.overrides": "127.0.0.1"},
        {"listener.name.one.max.connections": 0},
        {"listener.name.one.max.connection.creation.rate": 0},
    ],
    ids=str,
)
def test_a_change_that_would_lock_everyone_out_or_makes_no_sense_is_refused(gate, settings):
    assert gate.try_to_alter(settings).error_code == Error.INVALID_REQUEST
    gate.served("ONE")


@pytest.fixture
def fresh(new_any_broker):
    """Rates remember the last ten seconds, so a test of them cannot share a broker."""
    return Gate(new_any_broker(listeners=LISTENERS))


@pytest.mark.parametrize("prefix", ["", "listener.name.one."])
def test_past_a_creation_rate_connections_are_delayed_and_not_refused(fresh, prefix):
    fresh.alter({f"{prefix}max.connection.creation.rate": 2})
    began = time.monotonic()
    clients = [fresh.dial("ONE") for _ in range(23)]
    assert all(map(is_served, clients))
    # Twenty pass as a burst, and the rest are half a second apart at least.
    assert time.monotonic() - began > 0.9
    for _ in range(30):
        fresh.served("PEERS")
    if not fresh.node.is_kafka:
        fresh.node.wait_for_log(rf"ONE wait: it is at {prefix}max.connection.creation.rate \(2\)")


@pytest.mark.parametrize("entity", ["127.0.0.2", None])
def test_an_address_over_its_creation_rate_is_held_and_closed(fresh, entity):
    fresh.limit_address_rate(entity, 1)
    clients = [fresh.dial("ONE", source="127.0.0.2") for _ in range(20)]
    served = list(map(is_served, clients))
    assert served[:10] == [True] * 10
    assert False in served
    fresh.served("ONE", source="127.0.0.3")
    if not fresh.node.is_kafka:
        assert fresh.closed("rate") == served.count(False)
        fresh.served("PEERS", source="127.0.0.2")
    fresh.limit_address_rate(entity, None)
    fresh.served("ONE", source="127.0.0.2")


def test_a_silent_connection_is_reaped_and_any_request_keeps_one_alive(new_any_broker):
    node = new_any_broker({"connections.max.idle.ms": 2000})
    began = time.monotonic()
    talkative, silent = node.connect(), node.connect()
    while not silent.is_readable(0.05):
        assert is_served(talkative)
    assert time.monotonic() - began >= 2
    silent.wait_closed()
    assert is_served(talkative)


def test_the_idle_time_changes_live_for_one_listener(klamm):
    short, untouched = klamm.served("ONE"), klamm.served("TWO")
    reaped = klamm.closed("idle")
    klamm.alter({"listener.name.one.connections.max.idle.ms": 200})
    short.wait_closed()
    assert is_served(untouched)
    assert klamm.closed("idle") == reaped + 1

    klamm.alter({"listener.name.one.connections.max.idle.ms": -1})
    spared = klamm.served("ONE")
    assert not spared.is_readable(0.5)


def test_a_connection_with_a_parked_request_is_not_idle(klamm):
    topic = unique()
    klamm.admin.create_topic(topic)
    consumer = klamm.served("ONE")
    wanted = [{"topic": topic, "partitions": [{"partition_max_bytes": 1000}]}]
    consumer.send("fetch", 12, max_wait_ms=1000, min_bytes=1, topics=wanted)
    klamm.alter({"listener.name.one.connections.max.idle.ms": 100})
    assert consumer.receive().error_code == Error.NONE
    consumer.wait_closed()


def test_a_reply_that_falls_due_with_the_idle_time_is_sent(klamm):
    topic = unique()
    klamm.admin.create_topic(topic)
    consumer = klamm.served("ONE")
    wanted = [{"topic": topic, "partitions": [{"partition_max_bytes": 1000}]}]
    consumer.send("fetch", 12, max_wait_ms=500, min_bytes=1, topics=wanted)
    klamm.alter({"listener.name.one.connections.max.idle.ms": 700})
    time.sleep(0.1)
    # Both timers then run in one turn of the loop.
    with frozen(klamm.node):
        time.sleep(0.8)
    assert consumer.receive().error_code == Error.NONE


def seconds_to_probe(node, client):
    """When the kernel will next probe the broker's end of a connection, or None."""
    ends = [f":{client.socket.getpeername()[1]:04X}", f":{client.socket.getsockname()[1]:04X}"]
    for line in Path(f"/proc/{node.pid}/net/tcp").read_text().splitlines():
        fields = line.split()
        if [end[-5:] for end in fields[1:3]] == ends and fields[5].startswith("02:"):
            return int(fields[5][3:], 16) / os.sysconf("SC_CLK_TCK")
    return None


def test_keepalive_is_on_and_its_timing_changes_live(klamm):
    old = klamm.served("ONE")
    assert wait_until(lambda: seconds_to_probe(klamm.node, old)) <= 60
    klamm.alter({"listener.name.one.klamm.socket.keepalive.idle.seconds": 7000})
    for client in (old, klamm.served("ONE")):
        wait_until(lambda c=client: 6000 < (seconds_to_probe(klamm.node, c) or 0) <= 7000)
    klamm.alter({"listener.name.one.klamm.socket.keepalive.idle.seconds": 0})
    wait_until(lambda: seconds_to_probe(klamm.node, old) is None)


def deafen(client):
    """From now on the client's end drops every packet, as a host that lost power would."""
    so_attach_filter, bpf_return = 26, 0x06
    keep_nothing = ctypes.create_string_buffer(struct.pack("HBBI", bpf_return, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(keep_nothing))
    client.socket.setsockopt(socket.SOL_SOCKET, so_attach_filter, program)


def test_keepalive_closes_a_dead_peer_and_spares_a_silent_one(klamm):
    timing = ["idle.seconds", "interval.seconds", "probes"]
    klamm.alter({f"listener.name.one.klamm.socket.keepalive.{key}": 1 for key in timing})
    silent, dead = klamm.served("ONE"), klamm.served("ONE")
    deafen(dead)
    wait_until(lambda: klamm.status("ONE")["connections"] == 1, "the dead peer to be found")
    assert silent.call("api_versions", 0).error_code == Error.NONE


def test_without_a_limit_clients_cannot_use_up_the_descriptors(new_broker, topic):
    gate = Gate(new_broker(listeners=LISTENERS, wrapper=["prlimit", "--nofile=300"]))
    limit = gate.status()["max_connections"]
    assert gate.status()["max_connections_is_derived"]
    for _ in range(400):
        gate.dial("ONE")
    wait_until(lambda: gate.status("ONE")["backlog"] == 400 - (limit - 1), "the flood to queue")
    assert "derived from the descriptor limit" in gate.status("ONE")["stopped_by"]

    peer = gate.served("PEERS")
    peer.create_topic(topic, 100)
    for partition in range(100):
        assert peer.produce(topic, [b"kept"], partition).error_code == Error.NONE
    assert "Too many open files" not in gate.node.log


def test_a_flood_on_the_protected_listener_cannot_use_up_the_descriptors(new_broker, topic):
    gate = Gate(new_broker(listeners=LISTENERS, wrapper=["prlimit", "--nofile=300"]))
    limit = gate.status()["max_connections"]
    assert gate.status("PEERS")["max_connections"] == limit
    for _ in range(400):
        gate.dial("PEERS")
    wait_until(lambda: gate.status("PEERS")["backlog"] == 400 - (limit - 1), "the flood to queue")

    gate.admin.create_topic(topic, 100)
    for partition in range(100):
        assert gate.admin.produce(topic, [b"kept"], partition).error_code == Error.NONE
    assert "Too many open files" not in gate.node.log


@pytest.mark.skipif(not has_ipv6(), reason="this host has no IPv6 loopback")
def test_ipv6_and_mapped_addresses_are_limited_as_themselves(new_broker):
    node = new_broker(listeners=LISTENERS, start=False)
    hosts = {"ONE": "[::1]", "TWO": "[::ffff:127.0.0.1]"}
    node.config["listeners"] = ",".join(
        f"{name}://{hosts.get(name, node.host)}:{port}" for name, port in node.ports.items()
    )
    node.config["max.connections.per.ip.overrides"] = "::1:1,127.0.0.2:1"
    gate = Gate(node.start())
    with Client("::1", node.ports["ONE"]) as first, Client("::1", node.ports["ONE"]) as second:
        assert [is_served(first), is_served(second)] == [True, False]
    gate.served("TWO", source="127.0.0.2")
    gate.dial("TWO", source="127.0.0.2").wait_closed()
    assert gate.status("TWO")["top_addresses"][0]["name"] == "127.0.0.2"


def test_a_limit_on_a_clusters_only_listener_draws_a_warning(new_cluster, new_broker):
    warning = "serves both clients and other brokers"
    assert warning in new_cluster(1, {"max.connections": 100}, controllers=1)[1].log
    assert warning not in new_broker({"max.connections": 100}).log
