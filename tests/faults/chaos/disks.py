"""Wipes, copies and truncates a node's data directory, which may be a symlink to a SmallDisk."""

import shutil

from faults.chaos.deployment import PARTITIONS, partitions_of
from support.processes import run


def wipe(node):
    for path in node.data_dir.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def copy(source, target):
    """Copies as a disk snapshot or rsync would, including the directory id and any clean-shutdown
    marker."""
    target.mkdir(parents=True, exist_ok=True)
    run(["cp", "-a", "--sparse=always", f"{source}/.", f"{target}/"])


def shorten_logs(node, kept_of):
    """Truncates each partition's active segment to kept_of(its size) bytes."""
    for topic_partition in partitions_of(*PARTITIONS):
        for path in sorted(node.data_dir.glob(f"{topic_partition}/*.log"))[-1:]:
            with path.open("r+b") as file:
                file.truncate(kept_of(path.stat().st_size))
