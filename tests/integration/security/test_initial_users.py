"""A voter with an empty disk must not bring back a SCRAM password that has been changed."""

import contextlib
import hashlib
import shutil

from support.errors import Error
from support.logins import jaas
from support.scram import log_in
from support.util import wait_until
from support.wire import ClosedError

MECHANISM = "SCRAM-SHA-256"


def own_login(password):
    return {"sasl.jaas.config": jaas(MECHANISM, username="node", password=password)}


def logs_in(client, user, password):
    return log_in(client, user, password).error_code == Error.NONE


def empty_one_voter(new_cluster, changes):
    """Stops a cluster after changing its users, and empties the disk of node 3."""
    config = own_login("old") | {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": MECHANISM,
        "sasl.mechanism.controller.protocol": MECHANISM,
        "klamm.scram.initial.credentials": (
            f"{MECHANISM}=[name=node,password=old],{MECHANISM}=[name=ann,password=old]"
        ),
    }
    cluster = new_cluster(3, config, voters=3)
    reply = cluster[1].connect().call("alter_user_scram_credentials", 0, **changes)
    assert [result.error_code for result in reply.results] == [Error.NONE]
    cluster.create_topic("seen-by-all", replicas=3)
    for node_id in (1, 2, 3):
        cluster[node_id].kill()
    shutil.rmtree(cluster[3].data_dir)
    return cluster


def start_alone(node):
    def is_listening():
        with contextlib.suppress(ConnectionRefusedError), node.connect("CONTROLLER"):
            return True
        return False

    node.start(wait=False)
    wait_until(is_listening, "the controller listener")


def start_the_others(cluster):
    for node_id in (1, 2):
        cluster[node_id].start(wait=False)
    for node_id in (1, 2, 3):
        cluster[node_id].wait_ready()


def test_the_initial_users_are_void_once_the_nodes_password_has_changed(new_cluster):
    salted = hashlib.pbkdf2_hmac("sha256", b"new", b"salt", 4096)
    credential = {"mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": salted}
    cluster = empty_one_voter(
        new_cluster, {"upsertions": [{"name": "node", **credential}], "deletions": []}
    )
    for node_id in (1, 2, 3):
        cluster[node_id].config |= own_login("new")

    start_alone(cluster[3])
    for user in ("node", "ann"):
        assert not logs_in(cluster[3].connect("CONTROLLER"), user, "old")
    start_the_others(cluster)
    assert logs_in(cluster[3].connect("CONTROLLER"), "node", "new")


def test_an_initial_users_session_does_not_outlast_the_empty_disk(new_cluster):
    cluster = empty_one_voter(
        new_cluster, {"upsertions": [], "deletions": [{"name": "ann", "mechanism": 1}]}
    )
    start_alone(cluster[3])
    client = cluster[3].connect("CONTROLLER")
    assert logs_in(client, "ann", "old")
    start_the_others(cluster)

    def is_closed():
        try:
            client.call("describe_cluster", 1, endpoint_type=2)
        except (ClosedError, ConnectionError):
            return True
        return False

    wait_until(is_closed, "the end of the session")
    assert not logs_in(cluster[3].connect("CONTROLLER"), "ann", "old")
