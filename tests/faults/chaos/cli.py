"""Injects faults into clusters under real clients, and checks for lost, duplicated or reordered
records."""

import argparse
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from faults.chaos import planted
from faults.chaos.consumer_health import DEADLOCKED, NO_COORDINATOR, WRONG_BROKER
from faults.chaos.faults import KINDS, needs_small_disks
from faults.chaos.run import run
from support import processes
from support.util import WAIT_SECONDS

# Each seed gets a new cluster and at most this many rounds, which keeps a history short and a
# failure quick to reproduce.
ROUNDS_PER_SEED = 25


def parse_arguments():
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
    option = parser.add_argument
    option("--seed", type=int, default=random.randrange(10**6), help="the first; by default, any")
    option(
        "--rounds",
        type=int,
        default=ROUNDS_PER_SEED,
        help=f"in all; each {ROUNDS_PER_SEED} get a new cluster and the next seed",
    )
    option("--jobs", type=int, default=1, help="clusters side by side")
    option(
        "--fault",
        action="append",
        choices=[kind.name for kind in KINDS],
        metavar="NAME",
        help="inject only these, of: %(choices)s",
    )
    option("--patience", type=float, default=WAIT_SECONDS, help="seconds that a recovery may take")
    option(
        "--plant",
        nargs="*",
        choices=list(planted.BUGS),
        metavar="BUG",
        help="instead, show that bugs planted in a copy of the source are caught: %(choices)s",
    )
    options = parser.parse_args()
    if options.rounds < 1 or options.jobs < 1:
        parser.error("--rounds and --jobs must be at least 1")
    names = options.fault or [kind.name for kind in KINDS]
    if options.plant is None and needs_small_disks(names) and not can_mount():
        parser.error("fill_disk needs mount namespaces (unshare -rm); name the others with --fault")
    return options


def can_mount():
    return processes.run(["unshare", "-rm", "true"], check=False).returncode == 0


def run_seed(seed, rounds, options):
    """Runs one seed, and prints and returns its RunResult."""
    directory = Path(tempfile.mkdtemp(prefix=f"klamm-chaos-{seed}-"))
    with (directory / "clients.log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())  # Each seed has its own process.
    result = run(directory, seed, rounds, fault_names=options.fault, timeout=options.patience)
    lines = [f"seed {seed} ({result.setup}): {result.rounds} of {rounds} rounds"]
    if result.anomalies:
        faults = "".join(f" --fault {name}" for name in options.fault or ())
        lines[0] += ", FAILED"
        lines += [
            result.describe_anomalies(),
            f"The history, the logs and the nodes' files are in {directory}",
            f"To repeat it: scripts/chaos --seed {seed} --rounds {rounds}{faults}",
        ]
    else:
        shutil.rmtree(directory)
    print("\n".join(lines), flush=True)
    return result


def summarise(results, seconds):
    clean = [result for result in results if not result.anomalies]
    faults = sum((result.faults for result in results), Counter())
    events = sum((result.events for result in results), Counter())
    print(
        f"\n{sum(v.rounds for v in clean)} clean rounds in {seconds:.0f} s; "
        f"{len(results) - len(clean)} of {len(results)} seeds failed\n"
        f"{faults.total()} faults: {', '.join(f'{n} {k}' for k, n in sorted(faults.items()))}\n"
        f"{events['Acknowledged']} records acknowledged, {events['Read']} read; "
        f"{events['OffsetCommitted']} offsets and {events['MetadataChanged']} metadata changes "
        f"committed\ntransactions: {events['committed']} committed, {events['aborted']} aborted, "
        f"{events['unknown']} in doubt\n"
        f"the share group acquired {events['Acquired']} records\n"
        f"clients that librdkafka left stuck, and that were replaced: "
        f"{events[DEADLOCKED]} deadlocked, {events[WRONG_BROKER]} on the wrong broker, "
        f"{events[NO_COORDINATOR]} without a coordinator\n"
        f"the slowest recovery took {max(v.slowest_recovery for v in results):.1f} s"
    )


def main():
    options = parse_arguments()
    if options.plant is not None:
        return planted.show_caught(options.plant or list(planted.BUGS), options.seed)
    began = time.monotonic()
    starts = range(0, options.rounds, ROUNDS_PER_SEED)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["faults.chaos.planted", "faults.chaos.run"])
    with ProcessPoolExecutor(options.jobs, context, max_tasks_per_child=1) as pool:
        futures = [
            pool.submit(run_seed, seed, min(options.rounds - start, ROUNDS_PER_SEED), options)
            for seed, start in enumerate(starts, options.seed)
        ]
        try:
            results = [future.result() for future in as_completed(futures)]
        finally:
            pool.shutdown(cancel_futures=True)
    summarise(results, time.monotonic() - began)
    return not any(result.anomalies for result in results)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
