"""scripts/cluster, as a newcomer would run it."""

import os
import re
import signal
import socket
import subprocess

import pytest

from support.client import Client
from support.errors import Error
from support.paths import KLAMM_BINARY, ROOT
from support.ports import release_port, reserve_ports
from support.processes import run, spawn
from support.util import WAIT_SECONDS

SCRIPT = ROOT / "scripts" / "cluster"
ENVIRONMENT = os.environ | {"KLAMM_BINARY": str(KLAMM_BINARY)}


@pytest.fixture
def port():
    ports = reserve_ports(30)
    yield ports[0]
    for reserved in ports:
        release_port(reserved)


@pytest.mark.parametrize("nodes", [2, pytest.param(4, marks=pytest.mark.full)])
def test_it_runs_a_cluster_until_it_is_interrupted(tmp_path, port, nodes):
    options = ["--nodes", nodes, "--port", port, "--dir", tmp_path / "a b", "--racks", "east,west"]
    # A suite that runs in the background inherits an ignored SIGINT, which bash cannot trap.
    command = ["env", "--default-signal=INT", SCRIPT, *options, "num.partitions=5"]
    with spawn(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as script:
        try:
            output = "".join(script.stdout.readline() for _ in range(nodes + 2))
            assert f"ready: bootstrap.servers=127.0.0.1:{port}," in output
            with Client("127.0.0.1", port, 1) as client:
                client.create_topic("t", -1, -1)
                metadata = client.metadata("t")
                assert {broker.rack for broker in metadata.brokers} == {"east", "west"}
                partitions = metadata.topics[0].partitions
                assert [len(p.replica_nodes) for p in partitions] == [min(nodes, 3)] * 5
                led = next(p.partition_index for p in partitions if p.leader_id == 1)
                assert client.produce("t", [b"one"], led).error_code == Error.NONE
        finally:
            script.send_signal(signal.SIGINT)
        assert script.wait(WAIT_SECONDS) == 0
    pids = re.findall(r"pid (\d+)", output)
    assert len(pids) == nodes
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def test_it_says_why_a_node_did_not_start(tmp_path, port):
    with socket.create_server(("127.0.0.1", port)):
        options = ["--nodes", 1, "--port", port, "--dir", tmp_path]
        result = run([SCRIPT, *options], env=ENVIRONMENT, check=False)
    assert result.returncode == 1
    assert re.search(f"node 1 stopped: .*{port}", result.stderr)


def test_it_refuses_a_bad_argument():
    result = run([SCRIPT, "--nodes", "many"], env=ENVIRONMENT, check=False)
    assert (result.returncode, result.stderr) == (1, "cluster: --nodes must be from 1 to 9\n")
