"""Runs the object store's Check case against a real S3 server, through each fault of the proxy."""

import os
from pathlib import Path

import pytest

from support.paths import ROOT
from support.pki import new_authority
from support.processes import run
from support.s3 import FaultProxy

TARGET = Path("tests", "unit", "objectstore", "test_objectstore")
SUITE = ROOT / "build-asan" / TARGET

pytestmark = pytest.mark.full


@pytest.fixture(scope="module", autouse=True)
def build_suite():
    """The optimised build, on which the slow tests run, has no Check suites."""
    script = '. scripts/lib.sh && configure_sanitized asan && ninja -C build-asan "$0"'
    run(["bash", "-c", script, TARGET], cwd=ROOT)


@pytest.fixture
def proxy(s3):
    with FaultProxy(s3) as proxy:
        yield proxy


def run_operations(settings):
    settings = settings | {"rsm.config.storage.s3.multipart.upload.part.size": 5 << 20}
    text = "".join(f"{key}={value}\n" for key, value in settings.items())
    result = run([SUITE], env=os.environ | {"KLAMM_TEST_STORE": text, "CK_RUN_CASE": "operations"})
    assert "Checks: 5, Failures: 0" in result.stdout


def test_operations_keep_their_connections_and_leave_no_parts(s3, proxy):
    bucket = s3.bucket()
    run_operations(bucket.settings(proxy))
    assert any("uploadId" in target for method, target, _ in proxy.requests if method == "DELETE")
    assert bucket.unfinished_uploads() == []
    # The case's first test makes 20 requests, one after the other.
    assert max(proxy.request_counts.values()) >= 20


def test_the_bucket_can_be_addressed_as_a_virtual_host(s3, proxy):
    bucket = s3.bucket()
    run_operations(
        bucket.settings()
        | {
            "rsm.config.storage.s3.endpoint.url": f"http://localhost:{proxy.port}",
            "rsm.config.storage.s3.path.style.access.enabled": "false",
        }
    )
    assert not any(bucket.name in target for _, target, _ in proxy.requests)


def test_operations_work_over_tls(s3, tmp_path, monkeypatch):
    identity = new_authority(tmp_path).issue()
    monkeypatch.setenv("AWS_CA_BUNDLE", str(identity.ca_path))
    with FaultProxy(s3, identity) as proxy:
        run_operations(s3.bucket().settings(proxy))


def test_listings_are_followed_through_their_pages(s3, proxy):
    proxy.page_size = 2
    run_operations(s3.bucket().settings(proxy))
    assert any("continuation-token" in target for _, target, _ in proxy.requests)


@pytest.mark.parametrize(
    ("fault", "method"),
    [
        ("unavailable", None),
        ("error in 200", None),
        ("expired", None),
        ("cut request", None),
        ("lost reply", "PUT"),
        ("cut reply", "GET"),
        ("short body", "GET"),
        ("damaged request", "PUT"),
    ],
)
def test_a_fault_in_every_other_request_is_retried(s3, proxy, fault, method):
    rule = proxy.inject(fault, method=method, every=2, count=30)
    run_operations(s3.bucket().settings(proxy))
    assert rule.hits >= 5


def test_a_stalled_request_is_abandoned_and_sent_again(s3, proxy):
    rule = proxy.inject("stall", target="list-type", count=1)
    run_operations(s3.bucket().settings(proxy))
    assert rule.hits == 1
