"""Installs the programs of Kubernetes and Compose, which Debian lacks."""

from support.paths import CACHE, ROOT
from support.processes import run
from support.util import file_lock

PACKAGES = ["docker-compose", "etcd", "kubernetes-helm=4", "kubernetes-server=1.34"]


def program(name):
    """The path of a program of one of PACKAGES."""
    with file_lock(CACHE / "kubernetes.lock"):
        script = '. "$0" && need_conda kubernetes "$@"'
        run(["bash", "-ec", script, ROOT / "scripts" / "lib.sh", *PACKAGES], timeout=900)
    return CACHE / "kubernetes" / "bin" / name
