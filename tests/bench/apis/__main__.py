"""Times each API through the Java client and librdkafka, on one Klamm and one Kafka broker.

Each operation runs at each size N, as a SASL user whom ACLs allow. A cell has Klamm's CPU time for
one operation, then Kafka's CPU time over Klamm's, then the caller's wait on Kafka over that on
Klamm. With --only, it has that broker's CPU time and the wait.

The warm-up is short, so some of Kafka's code is not compiled yet, and a broker that has run for
longer may do better; --warm-up shows by how much. To make up for some of that, the CPU time of the
JIT compiler is left out, and each figure is from the best round. Most of a wait is the client's own
time, so a wait within 5% of Kafka's counts as level.

The last line names the APIs that Klamm advertises and that no timed operation called."""

import contextlib
import sys
import time
import traceback
from pathlib import Path

from bench.apis import state
from bench.apis.clients import JavaClient, PythonClient
from bench.apis.librdkafka import LibrdkafkaOperations
from bench.apis.raw import RawOperations
from bench.measure import cpu_seconds, default_options, new_node_manager
from bench.report import Table, new_parser, rounded
from support.codec import APIS

CPU_RATIO, WAIT_RATIO = 2, 0.95
CLIENTS = ("Java", "librdkafka", "raw")

# Each name is a method of the clients that have the call. In Java, it is in camel case.
CALLS = {
    "list-topics": "List all topics",
    "describe-topics": "Describe N topics",
    "describe-partitions": "Describe a topic of N partitions",
    "create-topics": "Create, reach and delete N topics",
    "create-partitions": "Create a topic, add N partitions, reach them and delete it",
    "describe-configs": "Describe the settings of N topics",
    "alter-configs": "Change a setting of N topics",
    "replace-configs": "Replace the settings of N topics",
    "describe-broker": "Describe the broker's settings",
    "list-config-resources": "List all that has settings",
    "describe-cluster": "Describe the cluster",
    "features": "Describe the quorum and the features, and validate an update",
    "create-acls": "Create and delete N ACLs",
    "describe-acls": "Describe N ACLs",
    "alter-quotas": "Change N quotas",
    "describe-quotas": "Describe all quotas",
    "alter-scram": "Change one SCRAM password",
    "describe-scram": "Describe N SCRAM users",
    "create-tokens": "Create, renew and expire N tokens",
    "describe-tokens": "Describe N tokens",
    "describe-log-dirs": "Describe the log directory",
    "alter-log-dirs": "Assign N replicas to the directory that has them",
    "reassign": "Reassign N partitions to their replica, and list reassignments",
    "elect": "Ask to elect N preferred leaders that already lead",
    "latest-offsets": "List the latest offsets of N partitions",
    "offsets-by-time": "List the offsets of N partitions by time",
    "delete-records": "Produce to N partitions, and delete the records",
    "produce": "Produce to N partitions, idempotently",
    "commit-transaction": "Commit a transaction with N partitions and N offsets",
    "abort-transaction": "Abort a transaction with N partitions",
    "read-committed": "Read N committed transactions among N aborted ones",
    "describe-producers": "Describe the producers of N partitions",
    "list-transactions": "List all transactions",
    "describe-transactions": "Describe N transactions",
    "fence-producers": "Fence N producers",
    "list-groups": "List all groups",
    "describe-groups": "Describe N empty groups",
    "describe-classic": "Describe a classic group of N members",
    "describe-consumer": "Describe a consumer group of N members",
    "describe-share": "Describe a share group of N members",
    "describe-streams": "Describe a Streams group of N members",
    "commit-offsets": "Commit N offsets",
    "fetch-offsets": "Fetch N offsets",
    "delete-offsets": "Set and delete N offsets",
    "delete-groups": "Create and delete N groups",
    "list-share-offsets": "List N offsets of a share group",
    "alter-share-offsets": "Set and delete N offsets of a share group",
    "join-classic": "Connect, get N partitions in a new classic group, and delete it",
    "join-consumer": "Connect, get N partitions in a new consumer group, and delete it",
    "share-consume": "Produce to N partitions, and acknowledge in a share group",
}

# A client library sends these when it chooses, or spends seconds on hashing the passwords.
REQUESTS = {
    "heartbeat-classic": "N members of a classic group heartbeat",
    "heartbeat-consumer": "N members of a consumer group heartbeat",
    "heartbeat-share": "N members of a share group heartbeat",
    "heartbeat-streams": "N members of a Streams group heartbeat",
    "form-classic": "N members form and leave a classic group",
    "form-consumer": "N members form and leave a consumer group",
    "form-share": "N members form and leave a share group",
    "form-streams": "N members form and leave a Streams group",
    "set-passwords": "Set N salted SCRAM passwords",
    "epoch-ends": "Find the end of a leader epoch in N partitions",
    "telemetry": "Get a subscription, and push N metrics",
}


def own_cpu_seconds(node):
    """The node's CPU time, without that of a JVM's compiler threads."""
    compiling = 0
    for thread in Path(f"/proc/{node.pid}/task").iterdir() if node.is_kafka else ():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if "CompilerThre" in (thread / "comm").read_text():
                compiling += int((thread / "schedstat").read_text().split()[0]) / 1e9
    return cpu_seconds(node) - compiling


def cpu_seconds_when_idle(node):
    """Waits for the work that follows a response, such as deleting a topic's files."""
    pause, now = 0.02, own_cpu_seconds(node)
    for _ in range(250):
        time.sleep(pause)
        before, now = now, own_cpu_seconds(node)
        if now - before < pause / 4:
            break
    return now


def measure(client, row, states, options):
    """Returns {kind: (CPU seconds, seconds waited)} for one operation."""
    with contextlib.ExitStack() as stack:
        runs = {each.node: stack.enter_context(client.open(row, each)) for each in states}
        for node, run in runs.items():
            run(options.warm_up if node.is_kafka else options.seconds)
            cpu_seconds_when_idle(node)
        rounds = {node.kind: [] for node in runs}
        for _ in range(options.rounds):
            for node, run in runs.items():
                before = own_cpu_seconds(node)
                count, wait = run(options.seconds)
                rounds[node.kind].append(((cpu_seconds_when_idle(node) - before) / count, wait))
    return {kind: tuple(map(min, zip(*each, strict=True))) for kind, each in rounds.items()}


def duration(seconds):
    return f"{rounded(seconds * 1e6)} µs" if seconds < 1e-3 else f"{rounded(seconds * 1e3)} ms"


def cell(client, row, states, options):
    """Returns the text of a cell, and whether it meets the targets."""
    if not client.has(row):
        return "", True
    try:
        figures = measure(client, row, states, options)
    except Exception:
        traceback.print_exc()
        return "**failed**", False
    if len(figures) == 1:
        return ", ".join(map(duration, *figures.values())), True
    ours, theirs = figures["klamm"], figures["kafka"]
    cpu, wait = (their / our for our, their in zip(ours, theirs, strict=True))
    text = f"{duration(ours[0])}, {rounded(cpu)}x, {rounded(wait)}x"
    is_met = cpu >= CPU_RATIO and wait >= WAIT_RATIO
    return text if is_met else f"**{text}**", is_met


def request_counts(node):
    return {
        labels["api"]: count
        for name, labels, count in node.metrics().samples
        if name == "klamm_requests_total" and labels["role"] == "broker"
    }


@contextlib.contextmanager
def noting_calls(node, called):
    """Adds to `called` the APIs that a Klamm node serves meanwhile."""
    before = request_counts(node)
    yield
    called |= {api for api, count in request_counts(node).items() if count > before.get(api, 0)}


def advertised_apis(node):
    with node.connect() as client:
        keys = client.api_versions()
    return {name.title().replace("_", "") for name, api in APIS.items() if api.key in keys}


def print_tables(tables, cells, sizes):
    status = 0
    for titles, clients in tables:
        if rows := [row for row in titles if any(key[0] == row for key in cells)]:
            columns = [(client.name, size) for client in clients for size in sizes]
            table = Table("Operation", *(f"{name}, N = {size:,}" for name, size in columns))
            for row in rows:
                texts, are_met = zip(*(cells[row, *column] for column in columns), strict=True)
                table.add(titles[row], *texts, target=f"{CPU_RATIO}x, 1x", is_met=all(are_met))
            status |= table.exit_status
            print()
    return status


def main():
    parser = new_parser(__doc__, rows=CALLS | REQUESTS)
    parser.add_argument("--sizes", type=int, nargs="+", default=[3, 300], metavar="N")
    parser.add_argument("--seconds", type=float, default=0.15, help="of each round")
    parser.add_argument("--warm-up", type=float, default=1.5, help="seconds, for each cell")
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    options = parser.parse_args()

    with new_node_manager() as (manager, directory), JavaClient(directory) as java:
        nodes = [
            manager.broker(listeners=state.LISTENERS, **default_options(kind, state.CONFIG))
            for kind in sorted(options.kinds)
        ]
        klamm = next((node for node in nodes if not node.is_kafka), None)
        tables = [
            (CALLS, [java, PythonClient("librdkafka", LibrdkafkaOperations)]),
            (REQUESTS, [PythonClient("raw", RawOperations)]),
        ]
        unknown = [r for rows, each in tables for r in rows if not any(c.has(r) for c in each)]
        assert not unknown, f"no client has an operation for {unknown}"
        tables = [(rows, [c for c in each if c.name in options.clients]) for rows, each in tables]
        work = [
            (row, client)
            for titles, clients in tables
            for row in titles
            for client in clients
            if row in options.rows
        ]
        cells, called = {}, set()
        # The sizes take turns, so that what lists everything does not see a later size's state.
        for size in options.sizes:
            states = [state.State(node, size) for node in nodes]
            with noting_calls(klamm, called) if klamm else contextlib.nullcontext():
                for row, client in work:
                    text, _ = cells[row, client.name, size] = cell(client, row, states, options)
                    if text:
                        print(f"{row}, {client.name}, N = {size}: {text}", file=sys.stderr)
        status = print_tables(tables, cells, options.sizes)
        if klamm:
            print("Not called:", ", ".join(sorted(advertised_apis(klamm) - called)) or "none")
    return status


if __name__ == "__main__":
    sys.exit(main())
