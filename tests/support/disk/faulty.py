"""Injects disk errors, stalls, crashes and power cuts into a node, through the preloaded shim.c."""

import copy
import fcntl
import os
import random
import re
import shutil
import signal

from support.disk.journal import LOSE_ALL, Model, flatten, read_records, read_tree, write_tree
from support.disk.preload import preload


def seeded_random():
    """Returns a random.Random and prints its seed. Set KLAMM_SEED to reproduce a run."""
    seed = int(os.environ.get("KLAMM_SEED", random.getrandbits(32)))
    print(f"KLAMM_SEED={seed}")
    return random.Random(seed)


class FaultyDisk:
    """Gives a node that has not started yet dir_count log directories, listed in `dirs`, whose I/O
    goes through the shim.

    A step is a file operation: open, create, read, write, resize, sync, rename or remove. The
    `step` and `paths` arguments are shell patterns."""

    def __init__(self, node, dir_count=1):
        self.node = node
        self.root = node.directory.resolve() / "disk"
        self.dirs = [self.root / f"data{number}" for number in range(dir_count)]
        self._journal = node.directory / "journal"
        self._rules = node.directory / "rules"
        node.data_dir = self.dirs[0]
        for path in self.dirs:
            (node.directory / path.name).symlink_to(path)
        node.config["log.dirs"] = ",".join(map(str, self.dirs))
        preload(node, "shim")
        node.env |= {
            "DISK_ROOT": str(self.root),
            "DISK_JOURNAL": str(self._journal),
            "DISK_RULES": str(self._rules),
        }
        self.install({})

    def install(self, tree):
        """Replaces the files of a stopped node with `tree`, and treats them all as durable."""
        # Keep the inode of a voter's progress file, or Klamm would detect a copied directory.
        kept = self.node.directory / "kept-progress"
        progress = next(self.root.glob("*/*/raft/progress"), None)
        if progress:
            progress.rename(kept)
        shutil.rmtree(self.root, ignore_errors=True)
        write_tree(self.root, tree)
        if progress and progress.exists():
            kept.write_bytes(progress.read_bytes())
            kept.replace(progress)
        # The rewritten directories represent the same disks. Clear the recorded creation times, or
        # Klamm would detect copied directories.
        for usage in self.root.glob("*/.klamm_usage"):
            usage.write_bytes(re.sub(rb"(?<=created\.ns=)\d+", b"0", usage.read_bytes()))
        self._journal.write_bytes(b"")
        self._start = Model(self.root)

    def _add_rule(self, step, effect, number, paths):
        with self._rules.open("a") as rules:
            rules.write(f"{step} {effect} {number} {paths}\n")

    def fail(self, step, paths, errno, *, once=False):
        self._add_rule(step, "once" if once else "fail", errno, paths)

    def hold(self, step, paths):
        """Blocks the matching steps until clear_rules is called."""
        self._add_rule(step, "hold", 0, paths)

    def kill_before(self, step="*", paths="*", one_in=1):
        """Kills the process before a matching step, with probability 1/one_in. Call wait_for_death
        afterwards."""
        self._add_rule(step, "die", one_in, paths)

    def clear_rules(self):
        self._rules.unlink(missing_ok=True)

    @property
    def has_rules(self):
        return self._rules.exists()

    @property
    def position(self):
        """The journal's current size. Everything that the node has acknowledged so far depends only
        on the steps before this position."""
        return self._journal.stat().st_size

    def records(self):
        with self._journal.open("rb") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            return list(read_records(journal.read()))

    def kill(self):
        """Sends SIGKILL between two steps. Unsynced changes remain unsynced for the next
        process."""
        with self._journal.open("rb") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            self.node.kill()

    def wait_for_death(self):
        assert self.node.wait_exit() == -signal.SIGKILL
        self.clear_rules()

    def history(self):
        """Yields each journal record of a stopped node, with the model after applying that
        record."""
        model = copy.deepcopy(self._start)
        for record in self.records():
            model.apply(record)
            yield record, model
        seen, real = flatten(model.tree()), flatten(read_tree(self.root))
        missed = [path for path in seen | real if seen.get(path, 0) != real.get(path, 0)]
        # libraft probes the file system with write(), which the shim does not intercept, on a file
        # that it never reads.
        assert all(path.endswith("/.probe") for path in missed), f"the shim missed {missed}"

    def cut_power(self, rng=None):
        """Kills the node if it is running, and leaves its files as a power cut might. rng chooses
        which unsynced changes survive; without it, none do."""
        if self.node.process:
            self.kill()
        models = [self._start, *(model for _, model in self.history())]
        self.install(models[-1].tree(rng or LOSE_ALL))
