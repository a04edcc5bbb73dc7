"""The planner's rows of the balance benchmark: tests/bench/planner.c on clusters of 100 brokers and
200,000 replicas.

The distance from the mean is large by design where disks differ in size or a rack is preferred.
Emptying brokers and adding replicas do not correct an imbalance that was there before."""

import json
from collections import defaultdict

from bench.report import Table, spread
from support.paths import ROOT
from support.processes import run

PROGRAM = ROOT / "build" / "tests" / "bench" / "planner"
LIMIT_SECONDS = 2


def measure_plans(rounds):
    """Prints a table with a row for each shape of cluster, and returns its exit status."""
    results = defaultdict(list)
    for _ in range(rounds):
        for line in run([PROGRAM]).stdout.splitlines():
            result = json.loads(line)
            results[result["shape"]].append(result)
    table = Table(
        "100 brokers, 200,000 replicas",
        "CPU seconds to plan",
        "Replicas copied",
        "Furthest from the mean: replicas, leaders, bytes",
        "Moves in a second run",
    )
    for shape, runs in results.items():
        seconds = [result["seconds"] for result in runs]
        plan = runs[0]  # The seed is fixed, so every round has the same plan.
        table.add(
            shape,
            spread(seconds),
            f"{plan['copies']:,}",
            ", ".join(f"{plan[f'{name}_percent']}%" for name in ("replicas", "leaders", "bytes")),
            str(plan["second_run_moves"]),
            target=f"under {LIMIT_SECONDS} s, and no second moves",
            is_met=max(seconds) < LIMIT_SECONDS and plan["second_run_moves"] == 0,
        )
    return table.exit_status
