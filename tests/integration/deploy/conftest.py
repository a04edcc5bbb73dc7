import os
from pathlib import Path

import pytest

from support.deploy.container import Container, build_image
from support.paths import CACHE, KLAMM_BINARY, ROOT
from support.ports import release_port, reserve_port
from support.processes import require_program, run
from support.util import file_lock, unique


@pytest.fixture(scope="session")
def tarball(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("containers need root")
    require_program("runc", "runc")
    env = os.environ | {"KLAMM_BINARY": str(KLAMM_BINARY)}
    with file_lock(CACHE / "packages.lock"):
        paths = run([ROOT / "scripts" / "package", tmp_path_factory.mktemp("dist")], env=env).stdout
    return Path(paths.splitlines()[1])


@pytest.fixture(scope="session")
def image(tarball, tmp_path_factory):
    return build_image(tarball, tmp_path_factory.mktemp("image"))


@pytest.fixture
def new_container(tmp_path):
    """Starts a container. Takes an image and the options of Container."""
    containers = []

    def start(image, **options):
        containers.append(Container(image, tmp_path / unique("container"), **options))
        return containers[-1].start()

    yield start
    for container in containers:
        container.remove()


@pytest.fixture
def network():
    """The first three parts of loopback addresses that no other test uses."""
    port = reserve_port()
    yield f"127.{port >> 8}.{port & 255}"
    release_port(port)
