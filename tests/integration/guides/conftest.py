import pytest

from support.guides import Workstation


@pytest.fixture
def shell(tmp_path):
    """The operator's shell, after the guide that builds a secured cluster."""
    with Workstation(tmp_path) as workstation:
        workstation.follow("secure-a-cluster.md", "Build the cluster")
        yield workstation
