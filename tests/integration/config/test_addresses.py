"""The hosts that a node advertises and binds when its settings name none."""

import pytest

from support import configs
from support.paths import KLAMM_BINARY
from support.ports import has_ipv6
from support.processes import require_program, run
from support.util import wait_until

pytestmark = pytest.mark.skipif(
    run(["unshare", "-rnum", "true"], check=False).returncode != 0, reason="needs namespaces"
)


def as_node_1(tmp_path, hosts):
    """A wrapper that gives a node the host name node-1, and this line as its /etc/hosts."""
    (tmp_path / "hosts").write_text(f"{hosts}\n")
    script = 'hostname node-1 && mount --bind "$0" /etc/hosts && exec "$@"'
    return ["unshare", "-rum", "sh", "-c", script, tmp_path / "hosts"]


@pytest.mark.parametrize(
    ("hosts", "advertised"),
    [
        ("127.0.0.2 node-1.site.test node-1", "node-1.site.test"),
        ("127.0.0.1 localhost node-1", "node-1"),
    ],
)
def test_the_canonical_host_name_is_advertised(new_any_broker, tmp_path, hosts, advertised):
    node = new_any_broker(start=False)
    if node.is_kafka and advertised == "node-1":
        advertised = "localhost"  # No other machine could use that.
    node.wrapper = as_node_1(tmp_path, hosts)
    node.config["advertised.listeners"] = f"PLAINTEXT://:{node.port}"
    assert node.start().connect().metadata().brokers[0].host == advertised


def test_a_dynamic_setting_may_be_the_first_to_need_the_canonical_name(new_broker, tmp_path):
    node = new_broker(wrapper=as_node_1(tmp_path, "127.0.0.1 node-1.site.test node-1"))
    change = {"advertised.listeners": f"PLAINTEXT://:{node.port}"}
    configs.alter(node.connect(), configs.Resource.BROKER, 1, change)
    wait_until(lambda: node.connect().metadata().brokers[0].host == "node-1.site.test")
    node.stop()
    node.start()
    wait_until(lambda: node.connect().metadata().brokers[0].host == "node-1.site.test")


def isolated(new_broker, config, env):
    """A node in a network namespace of its own, where every interface is only loopback."""
    require_program("ip", "iproute2")
    wrapper = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$0" "$@"']
    node = new_broker(config, env=env, wrapper=wrapper, start=False).start(wait=False)
    node.wait_for_log("is ready after")
    return node


def accepts(node, host, port):
    inside = ["nsenter", "-t", node.pid, "-U", "-n", "--preserve-credentials"]
    connect = ["bash", "-c", f"exec 3<>/dev/tcp/{host}/{port}"]
    return run([*inside, *connect], check=False).returncode == 0


ALONE = dict.fromkeys(["controller.listener.names", "controller.quorum.voters", "listeners"])


@pytest.mark.skipif(not has_ipv6(), reason="needs IPv6")
@pytest.mark.parametrize(
    ("options", "serves_ipv6"), [("", True), ("-Djava.net.preferIPv4Stack=true", False)]
)
def test_the_ipv4_wildcard_serves_ipv6_too(new_broker, options, serves_ipv6):
    env = {"KAFKA_LISTENERS": "PLAINTEXT://0.0.0.0:9092", "KAFKA_OPTS": options}
    env["KAFKA_ADVERTISED_LISTENERS"] = "PLAINTEXT://127.0.0.1:9092"
    node = isolated(new_broker, ALONE, env)
    assert (accepts(node, "127.0.0.1", 9092), accepts(node, "::1", 9092)) == (True, serves_ipv6)


def test_listeners_follow_from_the_advertised_ones(new_broker):
    env = {"KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT://node-1:29092, OUT://localhost:19092"}
    env["KAFKA_LISTENER_SECURITY_PROTOCOL_MAP"] = "PLAINTEXT:PLAINTEXT,OUT:PLAINTEXT"
    node = isolated(new_broker, ALONE, env)
    served = [port for port in (9092, 19092, 29092) if accepts(node, "127.0.0.2", port)]
    assert served == [19092, 29092]


def test_a_node_without_a_file_stays_on_loopback(new_broker):
    require_program("ip", "iproute2")
    node = new_broker(start=False, env={"KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT://node-1:19092"})
    node.wrapper = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$0"', KLAMM_BINARY]
    node.start(wait=False).wait_for_log("is ready after")
    assert (accepts(node, "127.0.0.1", 19092), accepts(node, "127.0.0.2", 19092)) == (True, False)
