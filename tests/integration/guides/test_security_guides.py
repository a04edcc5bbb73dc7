"""The guides to securing a cluster and to rotating its credentials, run as they are printed."""

import json

import pytest

from support.cli import DENIED, UNREACHABLE
from support.guides import HOSTS, Writer, commands

pytestmark = pytest.mark.full

ROTATION = "rotate-credentials.md"


def certificates(shell, field):
    script = "openssl s_client -connect {}:{} </dev/null 2>/dev/null | openssl x509 -noout -{}"
    return {
        shell.run(script.format(host, port, field)).strip()
        for host in HOSTS
        for port in (9091, 9092, 9093)
    }


def assert_undisturbed(shell):
    for host in HOSTS:
        assert " ERROR " not in shell.log(host)
        assert "fenced broker" not in shell.log(host).replace("unfenced", "")
        assert "shrinking" not in shell.log(host)


def restart(shell, host):
    """The other nodes must then connect to it with the credentials that they have reloaded."""
    shell.run(f"ssh {host} systemctl restart klamm; healthy")


def test_the_cluster_is_replicated_and_closed_to_strangers(shell):
    assert "credentials" not in shell.run("ssh kafka-1 cat /etc/klamm/server.properties")
    shell.run("for host in $hosts; do ssh $host systemctl stop klamm; done")
    shell.run("for host in $hosts; do ssh $host systemctl start --no-block klamm; done; healthy")

    shell.run("klamm topic create orders")
    (partition,) = json.loads(shell.run("klamm topic describe orders --json"))["partitions"]
    assert sorted(partition["in_sync"]) == [1, 2, 3]
    script = "echo wrong >x.password; client x >x.properties; klamm topic list -c x.properties"
    assert "Authentication failed" in shell.run(f"{script} 2>&1", statuses=[DENIED])
    assert not shell.run("KLAMM_COMMAND_CONFIG= klamm topic list", statuses=[UNREACHABLE])


def test_the_metrics_need_the_token(shell):
    metrics = shell.follow("secure-a-cluster.md", "Turn on the status page and the metrics")
    assert "klamm_health_problems" in metrics
    request = "curl -s -o /dev/null -w '%{http_code}' --cacert trusted.pem https://kafka-3:9404/"
    assert shell.run(request) == "401"


def test_certificates_and_their_authority_are_replaced_during_writes(shell):
    writer = Writer(shell)
    serials = certificates(shell, "serial")
    shell.follow(ROTATION, "Renew the certificates")
    assert serials.isdisjoint(certificates(shell, "serial"))
    writer.wait_for_progress()

    for step in commands(ROTATION, "Change the certificate authority"):
        shell.run(step)
        writer.wait_for_progress()
    assert certificates(shell, "issuer") == {"issuer=CN = Klamm ca-2"}
    writer.stop_and_verify()
    assert_undisturbed(shell)
    restart(shell, "kafka-2")


def test_the_nodes_password_is_changed_during_writes(shell):
    writer = Writer(shell)
    shell.follow(ROTATION, "Change the nodes' password")
    writer.wait_for_progress()
    assert "node-a" not in shell.run("klamm user list")
    assert_undisturbed(shell)

    for host in HOSTS:
        restart(shell, host)
        writer.wait_for_progress()
    writer.stop_and_verify()
    assert not any("authentication" in shell.log(host).lower() for host in HOSTS)
