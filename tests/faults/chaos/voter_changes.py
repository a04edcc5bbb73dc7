"""The faults that add, remove and replace voters. Each ends with the same voters as it began with.
The requests are repeated until they succeed, because other faults may overlap with them."""

import contextlib
import shutil

from faults.chaos import disks
from faults.chaos.deployment import SHORT_TIMEOUT
from faults.chaos.slowdown import slowed
from support.errors import Error
from support.quorum import metadata_dir
from support.util import WAIT_SECONDS, wait_until

_SPARE_ID_BASE = 1000


def _change(deployment, controllers, api, settled, **fields):
    def has_changed():
        for node in controllers:
            with (
                contextlib.suppress(OSError),
                node.connect("CONTROLLER", **SHORT_TIMEOUT) as client,
            ):
                if client.call(api, 0, cluster_id=None, **fields).error_code in settled:
                    return True
        deployment.check_processes()
        return False

    wait_until(has_changed, f"{api} for node {fields['voter_id']}", slowed(WAIT_SECONDS))


def _add(deployment, node):
    host, port = deployment.controller_endpoint(node)
    listener = {"name": "CONTROLLER", "host": host, "port": port}
    fields = {"voter_id": node.node_id, "timeout_ms": 1500, "listeners": [listener]}
    settled = (Error.NONE, Error.DUPLICATE_VOTER)
    _change(deployment, [*deployment.voters, node], "add_raft_voter", settled, **fields)


def _remove(deployment, node):
    """Returns once the node has left libraft's configuration too, which it shows by deleting its
    raft directory. Until then the quorum may still need it."""
    settled = (Error.NONE, Error.VOTER_NOT_FOUND)
    controllers = [*deployment.voters, node]
    _change(deployment, controllers, "remove_raft_voter", settled, voter_id=node.node_id)
    raft_dir = metadata_dir(node) / "raft"
    wait_until(lambda: not raft_dir.exists(), f"{node} to leave", slowed(WAIT_SECONDS))


@contextlib.contextmanager
def add_voter(deployment, victim, _):
    """Adds a controller with a new id, and removes it again. A sole voter gets a second one."""
    with deployment.spare_controller(_SPARE_ID_BASE + victim.node_id) as spare:
        _add(deployment, spare)
        yield
        _remove(deployment, spare)
    shutil.rmtree(spare.data_dir)


@contextlib.contextmanager
def remove_voter(deployment, victim, _):
    _remove(deployment, victim)
    yield
    _add(deployment, victim)


@contextlib.contextmanager
def replace_voter(deployment, victim, _):
    """Brings the victim back with an empty disk, at another address."""
    _remove(deployment, victim)
    deployment.end(victim, kill=True)
    disks.wipe(victim)
    deployment.move_controller(victim)
    yield
    deployment.start(victim)
    _add(deployment, victim)
