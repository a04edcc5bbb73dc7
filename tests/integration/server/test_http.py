"""The operator's HTTP endpoint."""

import contextlib
import http.client
import json
import socket
from pathlib import Path

import pytest

from support.configs import Resource, alter
from support.processes import run
from support.util import wait_until


def open_http(broker, source=None):
    connection = http.client.HTTPConnection(
        broker.host, broker.http_port, timeout=60, source_address=source and (source, 0)
    )
    return contextlib.closing(connection)


def test_the_metrics_satisfy_promtool(broker, topic, group):
    client = broker.connect(client_id='odd "id"\n\\')
    client.create_topic(topic)
    client.produce(topic, [b"one"])
    client.fetch(topic)
    odd_group = f'{group}"\\\n\x01é'
    client.wait_for_group_coordinator(odd_group)
    assert not client.commit_offset(odd_group, topic, 0)

    text = broker.metrics().text
    assert f'{group}\\"\\\\\\n\ufffdé"' in text
    verdict = run(["promtool", "check", "metrics"], stdin=text, check=False)
    assert verdict.returncode == 0, verdict.stderr


def test_the_process_metrics_agree_with_the_kernel(broker):
    before = broker.metrics().value("process_open_fds")
    clients = [broker.connect() for _ in range(40)]
    assert all(client.api_versions() for client in clients)
    metrics = broker.metrics()
    assert metrics.value("process_open_fds") >= before + 30
    pages = int(Path(f"/proc/{broker.pid}/statm").read_text().split()[1])
    assert metrics.value("process_resident_memory_bytes") >= pages * 4096 / 2
    assert metrics.value("process_cpu_seconds_total") > 0
    broker.close_clients()


def test_each_pass_of_a_loop_is_counted(broker):
    def passes(loop):
        return broker.metrics().value("klamm_loop_delay_seconds_count", loop=loop)

    before, client = passes("processor"), broker.connect()
    for _ in range(20):
        client.call("api_versions", 0)
    assert passes("processor") >= before + 19
    assert passes("control") > 0


def test_one_connection_serves_several_requests_and_refuses_the_rest(broker):
    def ask(method, path):
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read()

    with open_http(broker) as connection:
        assert ask("GET", "/healthz?probe=1") == (200, b"ok\n")
        first_socket = connection.sock
        assert ask("HEAD", "/metrics") == (200, b"")
        status, body = ask("GET", "/../etc/passwd")
        assert (status, b"/metrics" in body) == (404, True)
        assert connection.sock is first_socket
        assert ask("POST", "/metrics")[0] == 405


def test_a_broker_without_its_controller_is_alive_but_not_ready(new_cluster):
    cluster = new_cluster(1, controllers=1, start=False)
    broker = cluster.brokers[0].start(wait=False)
    broker.wait_for_log("serving HTTP")
    assert broker.http("/healthz")[0] == 200
    assert broker.http("/readyz") == (503, "waiting for the controller\n")
    assert broker.metrics().value("process_threads") > 1
    broker.stop()


def test_connections_names_the_limit_and_the_clients(new_broker):
    def listener():
        return json.loads(broker.http("/connections")[1])["broker"]["listeners"][1]

    broker = new_broker(listeners={"INSIDE": "PLAINTEXT", "OUTSIDE": "PLAINTEXT"})
    assert (listener()["accepting"], listener()["stopped_by"]) == (True, None)
    alter(broker.connect(), Resource.BROKER, 1, {"listener.name.outside.max.connections": 3})
    wait_until(lambda: listener()["max_connections"] == 3)

    clients = [broker.connect("OUTSIDE", source="127.0.0.7", client_id='<a "b">') for _ in "ab"]
    assert all(client.api_versions() for client in clients)
    raw = broker.connect("OUTSIDE", client_id="XX")
    raw.send_bytes(raw.prepare("api_versions", 0).replace(b"XX", b"\xff\x00"))
    raw.receive()

    wait_until(lambda: not listener()["accepting"])
    seen = listener()
    assert "max.connections" in seen["stopped_by"]
    assert seen["top_addresses"][0] == {"name": "127.0.0.7", "connections": 2}
    assert seen["top_client_ids"][0] == {"name": '<a "b">', "connections": 2}
    assert seen["top_client_ids"][1]["name"].startswith("\\xff")


def test_one_address_cannot_shut_out_the_health_checks(broker):
    address = (broker.host, broker.http_port)
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection(address, source_address=("127.0.0.8", 0)))
        last = stack.enter_context(socket.create_connection(address, 60, ("127.0.0.8", 0)))
        assert broker.http("/healthz")[0] == 200
        assert last.recv(1) == b""


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_taken_port_is_a_one_line_error(new_broker, host):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"{host}:{taken.getsockname()[1]}"
        broker = new_broker({"klamm.http.listener": address}, start=False).start(wait=False)
        assert broker.wait_exit() == 1
    assert f"klamm.http.listener: cannot listen on {address}: Address already in use" in broker.log


def test_an_ipv6_address_is_shown_in_brackets(new_broker):
    node = new_broker({"advertised.listeners": "PLAINTEXT://[::1]:1"})
    (broker,) = json.loads(node.http("/cluster")[1])["brokers"]
    assert broker["address"] == "[::1]:1"
