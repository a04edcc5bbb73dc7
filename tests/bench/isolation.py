"""Measures how much a slow disk, name server or client harms the clients that do not depend on it.

Each row starts its own nodes, and injects one fault while other clients keep working. It reports
the longest wait of those clients, and whether a live broker was fenced. The targets: no wait over
250 ms, no fenced broker, and an election with 400 ms syncs within 10 s."""

import re
import sys
import time

from bench import isolation_faults
from bench.bystanders import Bystanders
from bench.measure import new_node_manager
from bench.report import KINDS, Table, new_parser, rounded

MAX_WAIT_SECONDS = 0.25
MAX_ELECTION_SECONDS = 10

# What Klamm's and Kafka's controllers log when they fence a broker.
_FENCING = re.compile(r"\b(?:fenced|Fencing) broker (\d+)")


def measure(row, kind, scale):
    """Returns the row's figure in seconds, and whether a running broker was fenced."""
    with new_node_manager() as (manager, _):
        scenario = row.set_up(isolation_faults.Setting(manager, kind, scale))
        clients = next(scenario)
        earlier = {node: len(node.log) for node in manager.nodes}
        if clients:
            with Bystanders(clients) as bystanders:
                next(scenario)
            seconds = bystanders.longest_wait
        else:
            seconds = next(scenario)
        logged = "".join(node.log[size:] for node, size in earlier.items())
        running = {node.node_id for node in manager.nodes if node.is_running}
        return seconds, any(int(node_id) in running for node_id in _FENCING.findall(logged))


def add_row(table, row, options):
    cells, is_met = [], True
    limit = MAX_ELECTION_SECONDS if row.is_election else MAX_WAIT_SECONDS
    for kind in KINDS:
        if kind not in options.kinds or kind not in row.kinds:
            cells += ["", ""]
            continue
        rounds = [measure(row, kind, options.scale) for _ in range(options.rounds)]
        seconds, was_fenced = map(max, zip(*rounds, strict=True))
        if row.is_election and seconds >= isolation_faults.ELECTION_PATIENCE_SECONDS:
            cells.append(f"over {isolation_faults.ELECTION_PATIENCE_SECONDS * 1000:,}")
        else:
            cells.append(rounded(seconds * 1000))
        cells.append("yes" if was_fenced else "no")
        is_met = is_met and (kind != "klamm" or (seconds <= limit and not was_fenced))
    table.add(row.title, *cells, target=f"{rounded(limit * 1000)}, not fenced", is_met=is_met)


def main():
    parser = new_parser(__doc__, rows=isolation_faults.ROWS, rounds=1)
    meaning = "multiplies the sizes and the durations, for a quick trial"
    parser.add_argument("--scale", type=float, default=1, help=meaning)
    options = parser.parse_args()

    began = time.monotonic()
    table = Table("Fault", "Klamm's longest wait, ms", "Fenced", "Kafka's, ms", "Fenced")
    for name in options.rows:
        add_row(table, isolation_faults.ROWS[name], options)
    print(f"took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
