"""Changes to a node's data directory, which may be a link to a small disk."""

import shutil

from faults.chaos.deployment import PARTITIONS, places
from support.processes import run


def wipe(node):
    for path in node.data_dir.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def copy(source, target):
    """As a snapshot or rsync would, with the directory's id and any record of a clean shutdown."""
    target.mkdir(parents=True, exist_ok=True)
    run(["cp", "-a", "--sparse=always", f"{source}/.", f"{target}/"])


def shorten_logs(node, kept_of):
    """Cuts each partition's active segment. kept_of maps its size to the bytes that stay."""
    for place in places(*PARTITIONS):
        for path in sorted(node.data_dir.glob(f"{place}/*.log"))[-1:]:
            with path.open("r+b") as file:
                file.truncate(kept_of(path.stat().st_size))
