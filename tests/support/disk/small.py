"""A real file system that is small enough to fill."""

import errno
import subprocess
from pathlib import Path

import pytest

from support.processes import run, spawn


class SmallDisk:
    """A tmpfs in its own mount namespace. Enter it before the fixture that stops its node, so that
    it outlives the node."""

    def __init__(self, path, megabytes=16):
        if run(["unshare", "-rm", "true"], check=False).returncode != 0:
            pytest.skip("this machine does not allow mount namespaces")
        path.mkdir()
        script = f'mount -t tmpfs -o size={megabytes}m none "$0" && echo mounted && exec cat'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = spawn(["unshare", "-rm", "sh", "-c", script, path], **pipes)
        assert self._holder.stdout.readline() == b"mounted\n"
        self._path = path
        self.host_path = Path(f"/proc/{self._holder.pid}/root{path}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def attach(self, node):
        """Puts the log directory of a node that has not started yet on this disk. Returns the
        node."""
        node.config["log.dirs"] = self._path
        node.data_dir.symlink_to(self.host_path)
        node.wrapper = ["nsenter", "-t", self._holder.pid, "-U", "-m", "--preserve-credentials"]
        return node

    def fill(self):
        """Fills the file system, as another program might."""
        with (self.host_path / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        (self.host_path / "filler").unlink()
