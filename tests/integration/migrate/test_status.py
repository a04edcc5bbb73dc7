"""`klamm migrate status` on Klamm's nodes. The tests in tests/interop follow its steps through
whole migrations."""

from support.cli import UNHEALTHY, USAGE, Cli, klamm
from support.migration_steps import merge, split, start_as
from support.quorum import quorum_leader
from support.util import wait_until


def safe_status(cli, *options):
    def ask():
        status = cli.json("migrate", "status", *options, status=None)
        return status["safe_to_go_on"] and status

    return wait_until(ask, "a safe cluster")


def next_step(cli, *options):
    status = safe_status(cli, *options)
    return status["next_step"], status["next_node"]


def test_the_steps_follow_the_layout_and_wait_for_every_node(lab):
    cluster = lab.cluster(3, voters=3)
    cluster.create_topic("replicated")
    cli = Cli(cluster.bootstrap)
    assert next_step(cli) == ("done", None)
    assert "Every node runs Klamm." in cli("migrate", "status").stdout

    step, node_id = next_step(cli, "--to", "kafka")
    node = cluster[node_id]
    assert step == "split"
    assert node is not quorum_leader(cluster.voters)
    node.stop()
    controller = start_as(split(lab, node), "klamm")
    status = cli.json("migrate", "status", status=UNHEALTHY)
    assert (status["safe_to_go_on"], status["next_step"]) == (False, "wait")
    assert ("broker_down", node_id) in [(p["problem"], p["node"]) for p in status["problems"]]

    start_as(node, "klamm")
    row = {"node": node_id, "layout": "split", "broker": "Klamm", "controller": "Klamm"}
    assert row in safe_status(cli)["nodes"]
    assert next_step(cli) == ("merge", node_id)

    controller.kill()
    status = cli.json("migrate", "status", status=UNHEALTHY)
    assert row | {"controller": "unknown"} in status["nodes"]
    node.stop()
    assert "start Klamm with" in merge(node)
    start_as(node, "klamm")
    assert next_step(cli) == ("done", None)


def test_separate_controllers_return_before_the_brokers(lab):
    cluster = lab.cluster(1, controllers=1)
    cli = Cli(cluster.bootstrap)
    assert safe_status(cli)["nodes"] == [
        {"node": 1, "layout": "broker", "broker": "Klamm", "controller": None},
        {"node": 101, "layout": "controller", "broker": None, "controller": "Klamm"},
    ]
    assert next_step(cli, "--to", "kafka") == ("swap-controllers", None)

    cluster[101].kill()
    options = ("--bootstrap-server", cluster.bootstrap, "--timeout", 1)
    said = klamm("migrate", "status", *options, status=UNHEALTHY).stdout
    assert "The quorum has no leader" in said


def test_a_single_node_is_swapped_whole(broker):
    cli = Cli(broker.bootstrap)
    assert next_step(cli, "--to", "kafka") == ("swap-node", 1)
    assert "--to must be klamm or kafka" in cli.error(USAGE, "migrate", "status", "--to", "back")
