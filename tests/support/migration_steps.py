"""Carries out the steps of docs/guides/migrate-from-kafka.md on a cluster's nodes."""

import contextlib
import threading

from support.cli import Cli, klamm
from support.errors import Error
from support.migration import restore_preferred_leaders
from support.util import unique, wait_until


def start_as(node, kind, *, wait=True):
    """Starts Kafka or Klamm on the node's current file. FILE.controller has no HTTP listener, which
    the tests need to see that Klamm is ready."""
    node.kind = kind
    http = ("--override", f"klamm.http.listener={node.host}:{node.http_port}")
    return node.launch(*(http if kind == "klamm" else ()), wait=wait)


def start_all_as(nodes, kind):
    for node in nodes:
        start_as(node, kind, wait=False)
    for node in nodes:
        node.wait_ready()


def split(manager, node):
    """Splits a stopped combined node. It stands for its broker from then on, and the node that is
    returned for its controller."""
    file = node.config_path
    klamm("migrate", "split", file)
    controller = manager.broker(
        node.config, kind="swappable", roles="controller", node_id=node.node_id, start=False
    )
    controller.ports = {"CONTROLLER": node.ports["CONTROLLER"]}
    controller.data_dir = node.data_dir
    controller.config_path = file.with_name(f"{file.name}.controller")
    node.config_path = file.with_name(f"{file.name}.broker")
    return controller


def merge(node):
    """Undoes split, and returns the command's output."""
    node.config_path = node.config_path.with_suffix("")
    return klamm("migrate", "merge", node.config_path).stdout


def set_quota(client):
    """Makes one change to the metadata. Returns its name, or None if it was not acknowledged."""
    user = unique("user")
    entry = {
        "entity": [{"entity_type": "user", "entity_name": user}],
        "ops": [{"key": "producer_byte_rate", "value": 1000.0}],
    }
    reply = client.call("alter_client_quotas", 1, entries=[entry])
    return user if reply.entries[0].error_code == Error.NONE else None


def quota_users(node):
    with node.connect() as client:
        entries = client.call("describe_client_quotas", 1, components=[]).entries
    return {entry.entity[0].entity_name for entry in entries}


class Migration:
    """Does what `klamm migrate status` says, until it says that the migration is done.

    In each stage, the first node is stopped with kill -9. After each stage another whole node is
    killed, and the clients and the quorum must carry on without it. cli is a Cli for the
    cluster, if the default cannot log in."""

    def __init__(self, manager, cluster, wait_for_progress, cli=None):
        self.cluster = cluster
        self._manager = manager
        self._wait_for_progress = wait_for_progress
        self._cli = cli or Cli(cluster.bootstrap)
        self._controllers = {n.node_id: n for n in cluster.voters if "broker" not in n.roles}
        self._changes = set()

    def run(self, target):
        """Returns the names of the steps that were taken."""
        steps = []
        while (status := self._wait_until_safe(target))["next_step"] != "done":
            step = status["next_step"]
            is_new_stage = step not in steps
            if is_new_stage and steps:
                self._lose_a_node(len(steps))
                status = self._wait_until_safe(target)
            print(f"towards {target}: {step} {status['next_node']}")
            take = getattr(self, f"_{step.replace('-', '_')}")
            take(self.cluster.nodes.get(status["next_node"]), target, kill=is_new_stage)
            steps.append(step)
        self._lose_a_node(len(steps))
        self._wait_until_safe(target)
        assert {node.kind for node in self.cluster.nodes.values()} == {target}
        for node in self.cluster.brokers:
            wait_until(lambda n=node: self._changes <= quota_users(n), "every committed change")
        return steps

    def _wait_until_safe(self, target):
        def safe():
            status = self._cli.json("migrate", "status", "--to", target, status=None)
            return status.get("safe_to_go_on") and status

        wait_until(safe, "a safe cluster", 180)
        restore_preferred_leaders(self.cluster)
        self._wait_for_progress()
        status = wait_until(safe, "a safe cluster", 180)
        assert status["nodes"] == [self._describe(id_) for id_ in sorted(self.cluster.nodes)]
        return status

    def _describe(self, node_id):
        node, controller = self.cluster[node_id], self._controllers.get(node_id)
        if node.roles == ["controller"]:
            layout, node = "controller", None
        elif node.roles == ["broker"]:
            layout = "broker"
        else:
            layout, controller = "split" if controller else "combined", controller or node
        return {
            "node": node_id,
            "layout": layout,
            "broker": node and node.kind.title(),
            "controller": controller and controller.kind.title(),
        }

    def _change_metadata(self):
        with self.cluster.connect() as client:
            self._changes.add(wait_until(lambda: set_quota(client), "a metadata change"))

    def _lose_a_node(self, number):
        """With separate controllers, the lost node is a broker and a controller."""
        broker = self.cluster.brokers[number % 3]
        voter = self.cluster.voters[number % len(self.cluster.voters)]
        lost = {broker, self._controllers.get(voter.node_id, broker)}
        for node in lost:
            node.kill()
        self._change_metadata()
        self._wait_for_progress()
        for node in lost:
            start_as(node, node.kind, wait=False)
        for node in lost:
            node.wait_ready()

    def _swap_node(self, node, target, kill):
        node.kill() if kill else node.stop()
        start_as(node, target)

    def _split(self, node, _, kill):
        node.kill() if kill else node.stop()
        controller = self._controllers[node.node_id] = split(self._manager, node)
        start_as(controller, node.kind, wait=False)
        start_as(node, "klamm")
        controller.wait_ready()

    def _merge(self, node, target, kill):
        for process in (node, self._controllers.pop(node.node_id)):
            process.kill() if kill else process.stop()
        assert f"start {target.title()} with {node.directory}" in merge(node)
        start_as(node, target)

    @contextlib.contextmanager
    def _changing_metadata(self):
        """Keeps changes in flight, so that a voter is killed with entries that it has stored but
        does not know to be committed."""
        is_done = threading.Event()

        def write():
            while not is_done.is_set():
                with contextlib.suppress(OSError), self.cluster.connect(timeout=2) as client:
                    while not is_done.is_set() and (user := set_quota(client)):
                        self._changes.add(user)

        wanted = len(self._changes) + 20
        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        try:
            wait_until(lambda: len(self._changes) >= wanted, "metadata changes")
            yield
        finally:
            is_done.set()
            writer.join()

    def _swap_controllers(self, _, target, kill):
        controllers = list(self._controllers.values())
        with self._changing_metadata():
            for controller in controllers:
                controller.kill() if kill else controller.stop()
        self._wait_for_progress()
        for controller in controllers if target == "kafka" else ():
            klamm("migrate", "hand-back", controller.config_path)
        start_all_as(controllers, target)
        self._change_metadata()
