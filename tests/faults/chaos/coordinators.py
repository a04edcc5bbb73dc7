"""Distinguishes a call that hangs inside librdkafka from a call that is waiting for an unavailable
coordinator."""

import contextlib
import threading
import time
from concurrent import futures

from faults.chaos import consumer_health
from faults.chaos import history as h
from faults.chaos.deployment import PLAIN
from faults.chaos.slowdown import slowed
from support.client import Client
from support.errors import RETRIABLE, Error

GROUP_KEY, TRANSACTION_KEY = 0, 1

# A call counts as hung once the coordinators have served a probe client for this long.
SERVED_SECONDS = 3


class Interrupted(Exception):
    """The client instance cannot continue, and must be replaced with a new one."""


def _probe_group(client, group):
    offsets = [{"name": PLAIN, "partitions": [{"partition_index": 0, "committed_offset": 0}]}]
    member = {"member_id": "no member", "generation_id_or_member_epoch": 1}
    reply = client.call("offset_commit", 9, member, group_id=group, topics=offsets)
    return reply.topics[0].partitions[0].error_code


def _probe_transactions(client, name):
    nobody = {"producer_id": 1 << 40, "producer_epoch": 0}
    return client.call("add_offsets_to_txn", 3, nobody, transactional_id=name).error_code


def are_serving(worker, group, transactional_id=None):
    """Whether the group coordinator, and the transaction coordinator if an id is given, accept
    writes. Each is sent a write from an unknown member or producer, which changes no state. A
    retriable error means that the coordinator is unavailable."""
    addresses = worker.deployment.addresses
    probes = [(GROUP_KEY, group, _probe_group)]
    if transactional_id:
        probes.append((TRANSACTION_KEY, transactional_id, _probe_transactions))

    def connect(node_id):
        return Client(*addresses[node_id], timeout=slowed(1.2), client_id="probe")

    def find_coordinator(key, key_type):
        """Asks the brokers in turn, as a client does. One that is down says nothing about the
        coordinator, but the first answer counts, whatever it is."""
        for node_id in worker.rng.sample(list(addresses), len(addresses)):
            with contextlib.suppress(OSError), connect(node_id) as client:
                return client.call("find_coordinator", 3, key=key, key_type=key_type)
        return None

    with contextlib.suppress(OSError):
        for key_type, key, ask in probes:
            found = find_coordinator(key, key_type)
            if not found or found.error_code != Error.NONE:
                return False
            with connect(found.node_id) as client:
                if ask(client, key) in RETRIABLE | {Error.CONCURRENT_TRANSACTIONS}:
                    return False
        return True
    return False


def call_coordinator(worker, seconds, call, is_served):
    """Runs `call` on a daemon thread, which is abandoned if it hangs. When brokers drop out of the
    metadata, librdkafka may stop looking for the coordinator and wait forever.

    After `seconds`, the call is abandoned only once is_served() has been true for SERVED_SECONDS in
    a row. Until then the worker keeps waiting, so a coordinator that never recovers fails the
    run."""
    outcome = futures.Future()

    def work():
        try:
            outcome.set_result(call())
        except Exception as failure:
            outcome.set_exception(failure)

    threading.Thread(target=work, daemon=True).start()
    futures.wait([outcome], slowed(seconds))
    unserved_at = time.monotonic()
    while not futures.wait([outcome], slowed(0.1)).done:
        if not is_served():
            unserved_at = time.monotonic()
        elif time.monotonic() - unserved_at > slowed(SERVED_SECONDS) and not outcome.done():
            worker.history.add(h.Stuck(worker.name, consumer_health.NO_COORDINATOR))
            raise Interrupted("librdkafka still waits for a coordinator that serves others")
    return outcome.result()
