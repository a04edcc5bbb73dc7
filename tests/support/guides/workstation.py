"""An operator's shell, in namespaces of its own, from which `ssh` reaches three machines.

The machines share one private loopback network, and each has its own /etc/klamm, /var/lib/klamm and
klamm binary. The scripts in bin stand in for ssh, sudo, systemctl and the like."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from support.guides.page import commands
from support.paths import KLAMM_BINARY, ROOT
from support.processes import run, spawn
from support.util import wait_until

HOSTS = ("kafka-1", "kafka-2", "kafka-3")
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
TIMEOUT_SECONDS = 180

# The group klamm is root's, since the namespace maps only one.
SETUP = """
ip link set lo up
cp -R --no-dereference /etc "$MACHINES/etc" 2>/dev/null || true
mount --bind "$MACHINES/etc" /etc
mount -t tmpfs none /var/lib
mkdir -p /etc/klamm /var/lib/klamm
rm -f /etc/hosts /etc/group
echo klamm:x:0: >/etc/group
for i in 1 2 3; do echo "127.0.1.$i kafka-$i"; done >/etc/hosts
"""


class Workstation:
    def __init__(self, directory, binary=KLAMM_BINARY):
        """binary is the one that the machines have. The workstation has the one under test."""
        if run([*NAMESPACES, "true"], check=False).returncode != 0:
            pytest.skip("this machine does not allow namespaces")
        self._directory = directory
        for name in (*HOSTS, "workstation"):
            for folder in ("bin", "etc", "data"):
                (directory / name / folder).mkdir(parents=True)
            (directory / name / "bin" / "klamm").symlink_to(
                binary if name in HOSTS else KLAMM_BINARY
            )
        home = directory / "workstation"
        path = [Path(__file__).with_name("bin"), home / "bin", os.environ["PATH"]]
        environment = {
            "MACHINES": str(directory),
            "PATH": ":".join(map(str, path)),
            "TSAN_OPTIONS": f"suppressions={ROOT}/tests/support/tsan.supp",
        }
        self._shell = spawn(
            [*NAMESPACES, "bash"],
            cwd=home,
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            text=True,
        )
        self._step = 0
        self.run(SETUP)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self._stop_nodes()
        finally:
            self._shell.kill()
            self._shell.wait()
            for host in HOSTS:
                print(f"--- {host}", *self.log(host).splitlines()[-60:], sep="\n")

    def _stop_nodes(self):
        self.run("(for host in $hosts; do ssh $host systemctl stop klamm & done; wait)")
        for host in HOSTS:
            statuses = set((self._directory / host / "exit-statuses").read_text().split())
            assert statuses <= {"0", "137"}, f"{host} exited with {statuses}"
            assert "Sanitizer" not in self.log(host)
            assert "runtime error" not in self.log(host)

    def log(self, host):
        path = self._directory / host / "server.log"
        return path.read_text() if path.exists() else ""

    def run(self, script, statuses=()):
        """Runs the script in the shell, and returns its standard output. Each of its commands must
        succeed, or exit with one of the statuses."""
        self._step += 1
        source, output, errors, failures, done = (
            self._directory / f"{self._step}.{kind}"
            for kind in ("sh", "out", "err", "failures", "done")
        )
        source.write_text(script)
        failures.touch()
        trap = shlex.quote(f'echo "$? $BASH_COMMAND" >>{failures}')
        print(
            f"set -Eo pipefail; trap {trap} ERR; . {source} </dev/null >{output} 2>{errors};",
            f"touch {done}",
            file=self._shell.stdin,
            flush=True,
        )
        try:
            wait_until(done.exists, "the commands to end", timeout=TIMEOUT_SECONDS)
        finally:
            print(script, output.read_text()[-4000:], errors.read_text()[-4000:], sep="\n")
        failed = [
            line
            for line in failures.read_text().splitlines()
            if line.split()[0] not in map(str, statuses)
        ]
        assert not failed
        return output.read_text()

    def follow(self, guide, heading, **options):
        """Runs every command in a section of a guide. Takes the options of run."""
        return "".join(self.run(block, **options) for block in commands(guide, heading))
