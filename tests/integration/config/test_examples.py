"""Each example in config/ starts and serves, with its addresses moved to loopback."""

import re

import pytest

from support.cli import DENIED, Cli
from support.logins import Login
from support.paths import ROOT
from support.pki import new_authority
from support.processes import run
from support.util import wait_until

BOTH = "broker,controller"


def read(name):
    text = re.sub(r"\\\n *", "", (ROOT / "config" / f"{name}.properties").read_text())
    return dict(line.split("=", 1) for line in text.splitlines() if line and line[0] != "#")


def adopt(node, example, nodes=None):
    """Leaves the node nothing but the example, with the ports and the directory of the test."""
    nodes = nodes or {1: node}
    admin_port = node.spare_port()

    def relocate(match):
        owner = nodes[int(match[1] or 1)]
        ports = {"9092": owner.port, "9093": owner.ports.get("CONTROLLER"), "9404": owner.http_port}
        ports["9091"] = admin_port
        return f"127.0.0.1:{ports[match[2]]}"

    address = r"(?:klamm-(\d)\.example\.com|127\.0\.0\.1|):(9091|9092|9093|9404)"
    moved = {key: re.sub(address, relocate, value) for key, value in example.items()}
    moved["log.dirs"] = moved["log.dirs"].replace("/var/lib/klamm", str(node.data_dir))
    node.config = dict.fromkeys(node.settings()) | moved


def start_cluster(new_broker, name, plan):
    """plan gives each node's roles, and what else its operator is told to change."""
    nodes = {i: new_broker(start=False, node_id=i, roles=roles) for i, (roles, _) in plan.items()}
    for node_id, (roles, changes) in plan.items():
        example = read(name) | changes | {"node.id": str(node_id), "process.roles": roles}
        listeners = example["listeners"].split(",")
        kept = [one for one, role in zip(listeners, BOTH.split(","), strict=True) if role in roles]
        example["listeners"] = ",".join(kept)
        for key in ("listeners", "klamm.http.listener"):
            example[key] = example[key].replace("klamm-1", f"klamm-{node_id}")
        adopt(nodes[node_id], example, nodes)
        nodes[node_id].start(wait=False)
    for node in nodes.values():
        node.wait_ready()
    return nodes


def round_trip(node):
    """Returns the partitions of a topic that has the example's defaults."""
    cli = Cli(node.bootstrap)
    cli("topic", "create", "orders")
    kcat = ["kcat", "-b", node.bootstrap, "-t", "orders"]
    run([*kcat, "-P"], stdin="one\n")
    assert run([*kcat, "-C", "-c", 1, "-o", "beginning"]).stdout == "one\n"
    return cli.json("topic", "describe", "orders")["partitions"]


def test_one_node(new_broker):
    node = new_broker(start=False)
    adopt(node, read("examples/single-node"))
    node.start()
    assert [row["replicas"] for row in round_trip(node)] == [[1]]
    assert "WARN  config: " not in node.log


def test_three_nodes(new_broker):
    nodes = start_cluster(new_broker, "examples/three-nodes", dict.fromkeys([1, 2, 3], (BOTH, {})))
    assert [sorted(row["replicas"]) for row in round_trip(nodes[1])] == [[1, 2, 3]] * 3
    assert "WARN  config: " not in nodes[1].log


@pytest.mark.full
def test_two_sites(new_broker):
    west = {"broker.rack": "west"}
    plan = {1: (BOTH, {}), 2: ("broker", {}), 3: (BOTH, west), 4: ("broker", west)}
    nodes = start_cluster(new_broker, "examples/two-sites", plan | {5: ("controller", {})})
    (partition,) = round_trip(nodes[1])
    assert sorted(partition["replicas"]) == [1, 2, 3, 4]
    assert partition["leader"] in (1, 2)
    assert "WARN  config: " not in nodes[1].log


def test_secured(new_broker, tmp_path):
    identity = new_authority(tmp_path).issue()
    node = new_broker(start=False)
    example = read("examples/secured") | {"ssl.keystore.location": str(identity.pem_path)}
    adopt(node, example)
    node.start(wait=False)
    assert node.wait_exit() == 1
    assert "klamm.scram.initial.credentials" in node.log

    key = "klamm.scram.initial.credentials"
    node.config[key] = example[key].replace("password=", "password=secret")
    node.start()

    def cli_of(user):
        login = Login(node.bootstrap, identity, None, "SCRAM-SHA-512", user, "secret")
        path = tmp_path / user
        path.write_text("".join(f"{k}={v}\n" for k, v in login.java_config(None).items()))
        return Cli(node.bootstrap, "-c", path)

    cli_of("admin")("topic", "create", "orders")
    cli_of("admin")("user", "set", "ann", stdin="secret")
    wait_until(lambda: cli_of("ann")("topic", "list", status=None).returncode == 0)
    assert "TOPIC_AUTHORIZATION_FAILED" in cli_of("ann").error(DENIED, "topic", "delete", "orders")
    assert "WARN  config: " not in node.log
