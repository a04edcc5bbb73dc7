"""The guide to a rolling upgrade, run as it is printed, from each earlier release."""

import pytest

from support.guides import HOSTS, Workstation, Writer, commands
from support.paths import KLAMM_BINARY
from support.releases import RELEASES, release_binary

pytestmark = pytest.mark.full

GUIDE = "rolling-restart.md"


@pytest.mark.parametrize("release", RELEASES)
def test_a_secured_cluster_is_upgraded_during_writes(tmp_path, release):
    with Workstation(tmp_path, release_binary(release)) as shell:
        shell.follow("secure-a-cluster.md", "Build the cluster")
        writer = Writer(shell)
        shell.run(f"ln -s {KLAMM_BINARY} klamm_1.0_all.deb")

        (install,) = commands(GUIDE, "Upgrade")
        shell.run(install)
        shell.follow(GUIDE, "Restart")
        writer.wait_for_progress()
        writer.stop_and_verify()
        for host in HOSTS:
            running = shell.run(f"ssh {host} 'readlink /proc/$(cat pid)/exe'")
            assert running.strip() == str(KLAMM_BINARY)
