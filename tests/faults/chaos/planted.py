"""Shows that the checker catches real bugs, by planting each in a scratch copy of the source."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from faults.chaos import checker, share_checker
from faults.chaos.run import run
from faults.chaos.slowdown import slowed
from support.paths import ROOT
from support.util import WAIT_SECONDS

_NOT_SOURCE = shutil.ignore_patterns(".*", "build", "build-*", "dist", "klamm-data")
_SEEDS, _ROUNDS = 12, 4

# A cluster with a planted bug often never recovers, and every step of the run then waits this long.
_SHORT_TIMEOUT = slowed(8)


class Bug(NamedTuple):
    path: str
    right: str
    wrong: str
    anomaly: str  # What the checker must report.
    faults: tuple  # The faults that expose the bug soonest.


BUGS = {
    "acknowledge-before-replication": Bug(
        "src/replica/partition/append.c",
        "append->acks == KL_ACKS_ALL && offsets.high_watermark < append->end_offset",
        "append->acks == KL_ACKS_ALL && offsets.end < append->end_offset",
        checker.LOST,
        ("isolate", "cut_inward"),
    ),
    "append-a-retry-again": Bug(
        "src/replica/partition/append.c",
        " request = append->log;\n",
        " request = append->log;\n    request.origin = KL_APPEND_COORDINATOR;\n",
        checker.DUPLICATED,
        ("drop_replies",),
    ),
    "show-unreplicated-records": Bug(
        "src/replica/partition/read.c",
        "KL_READ_TO_LAST_STABLE : KL_READ_TO_HIGH_WATERMARK",
        "KL_READ_TO_LAST_STABLE : KL_READ_TO_END",
        checker.TWO_VALUES,
        ("isolate", "cut_inward"),
    ),
    "show-open-transactions": Bug(
        "src/replica/partition/read.c",
        "? KL_READ_TO_LAST_STABLE :",
        "? KL_READ_TO_HIGH_WATERMARK :",
        checker.ABORTED_READ,
        ("kill",),
    ),
    "answer-before-the-commit": Bug(
        "src/coordinator/writer.c",
        "op->end_offset > shard->committed_offset",
        "op->end_offset > shard->next_offset",
        checker.OFFSET_WENT_BACK,
        ("isolate", "cut_inward"),
    ),
    "keep-a-deposed-leaders-tail": Bug(
        "src/replica/partition/read.c",
        "position->last_fetched_epoch >= 0 && position->offset >= result->read.offsets.start",
        "position->last_fetched_epoch >= 0 && position->offset > result->read.offsets.end",
        checker.DIVERGED,
        ("isolate",),
    ),
    "forget-open-transactions-on-takeover": Bug(
        "src/txn/state/shard.c",
        "    KL_MAP_EACH(struct kl_txn, txn, &shard->txns) {\n"
        "        schedule_next_step(context, txn);\n",
        "    KL_MAP_EACH(struct kl_txn, txn, &shard->txns) {\n",
        checker.NOT_RECOVERED,
        ("isolate", "kill"),
    ),
    "store-a-start-offset-past-acquired-records": Bug(
        "src/share/partition/stored_state.c",
        "is_finished = kl_delivery_is_finished(range->next_state);",
        "is_finished = range->next_state != KL_DELIVERY_AVAILABLE;",
        share_checker.NEVER_FINISHED,
        ("kill", "reassign"),
    ),
    "store-only-the-start-offset": Bug(
        "src/share/partition/stored_state.c",
        "batch.delivery_state != KL_DELIVERY_AVAILABLE || batch.delivery_count > 0",
        "batch.delivery_state == KL_DELIVERY_AVAILABLE && batch.delivery_count > 0",
        share_checker.REDELIVERED,
        ("kill", "reassign"),
    ),
    "expire-locks-early": Bug(
        "src/share/partition/acquire.c",
        "partition->limits.lock_duration_ms;",
        "partition->limits.lock_duration_ms / 20;",
        share_checker.HELD_TWICE,
        ("kill",),
    ),
}


def with_bug(source, bug):
    if source.count(bug.right) != 1:
        raise ValueError(f"{bug.path} must hold this exactly once: {bug.right}")
    return source.replace(bug.right, bug.wrong)


def _build(copy):
    script = (
        '. "$0" && need_build_tools && root=$1 && '
        'configure build --buildtype=plain -Dc_args="-O1 -g1" -Daudit=true -Dwerror=true && '
        'ninja -C "$1/build" klamm'
    )
    command = ["bash", "-c", script, ROOT / "scripts" / "lib.sh", copy]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    if built.returncode != 0:
        raise RuntimeError(f"the copy does not build:\n{built.stdout[-4000:]}{built.stderr}")


def _find_anomaly(bug, first_seed):
    """Tries several seeds. Returns the first RunResult that has the bug's anomaly, or None."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # Silences librdkafka's log.
    timeout = WAIT_SECONDS if bug.anomaly == checker.NOT_RECOVERED else _SHORT_TIMEOUT
    for seed in range(first_seed, first_seed + _SEEDS):
        with tempfile.TemporaryDirectory(prefix="klamm-chaos-") as directory:
            result = run(Path(directory), seed, _ROUNDS, fault_names=bug.faults, timeout=timeout)
        if any(anomaly.kind == bug.anomaly for anomaly in result.anomalies):
            return result
    return None


def _try_bug(copy, name, seed):
    bug = BUGS[name]
    path = copy / bug.path
    source = path.read_text()
    path.write_text(with_bug(source, bug))
    _build(copy)
    path.write_text(source)
    # A spawned process imports support.paths again, and so sees the new KLAMM_BINARY.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(_find_anomaly, bug, seed).result()
    if result:
        text = next(a.text for a in result.anomalies if a.kind == bug.anomaly)
        print(f"{name}: caught with seed {result.seed}\n    {bug.anomaly}: {text}", flush=True)
    else:
        print(f'{name}: MISSED, with no "{bug.anomaly}" in {_SEEDS} runs', flush=True)
    return bool(result)


def show_caught(names, seed):
    """Returns whether every named bug was caught. Deletes the copy and its builds afterwards."""
    with tempfile.TemporaryDirectory(prefix="klamm-planted-") as directory:
        copy = Path(directory)
        shutil.copytree(ROOT, copy, ignore=_NOT_SOURCE, dirs_exist_ok=True)
        os.environ["KLAMM_BINARY"] = str(copy / "build" / "klamm")
        missed = [name for name in names if not _try_bug(copy, name, seed)]
    return not missed
