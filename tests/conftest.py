"""The fixtures and options of the Python tests. support/README.md is the guide."""

import functools
import os

import pytest

from support.node import KINDS
from support.node_manager import NodeManager, shared_kafka
from support.s3 import S3Server
from support.util import unique


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")
    parser.addoption("--kind", choices=KINDS, help="test only this side of a test for both brokers")


def _is_selected(config, item):
    kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
    only = config.getoption("--kind")
    if only and kind and kind != only:
        return False
    if config.getoption("--full"):
        return True
    slow_side = kind == "kafka" and not only and not item.get_closest_marker("smoke")
    return not slow_side and not item.get_closest_marker("full")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _is_selected(config, item)])
    items[:] = [item for item in items if _is_selected(config, item)]


def _live_nodes():
    return [node for lab in NodeManager.active for node in lab.nodes]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Blames a shared broker's crash on the test that caused it."""
    result = yield
    for node in _live_nodes():
        node.check()
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"{node}: {node.log_path}", node.tail()) for node in _live_nodes()]
    return report


@pytest.fixture
def lab(tmp_path):
    with NodeManager(tmp_path) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    with NodeManager(tmp_path_factory.mktemp("module")) as lab:
        yield lab


@pytest.fixture
def new_broker(lab):
    return lab.broker


@pytest.fixture
def new_cluster(lab):
    return lab.cluster


@pytest.fixture(scope="module")
def broker(request, module_lab):
    """A Klamm that the module's tests share, with the module's BROKER_CONFIG if it has one."""
    return module_lab.broker(getattr(request.module, "BROKER_CONFIG", None))


@pytest.fixture(scope="session")
def run_directory(tmp_path_factory):
    """Shared by the workers of this run."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="module")
def kafka(request, module_lab, run_directory):
    """The run's Kafka, or one for the module alone if it has a BROKER_CONFIG."""
    config = getattr(request.module, "BROKER_CONFIG", None)
    return module_lab.broker(config, kind="kafka") if config else shared_kafka(run_directory)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """An S3 server that the module's tests share."""
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(params=list(KINDS))
def kind(request):
    return request.param


@pytest.fixture
def any_broker(request, kind):
    """Runs the test against `broker` and against `kafka`."""
    return request.getfixturevalue("kafka" if kind == "kafka" else "broker")


@pytest.fixture
def new_any_broker(lab, kind):
    return functools.partial(lab.broker, kind=kind)


@pytest.fixture
def client(any_broker):
    with any_broker.connect() as client:
        yield client


@pytest.fixture
def topic():
    """An unused name."""
    return unique("topic")


@pytest.fixture
def group():
    """An unused name."""
    return unique("group")
