"""The settings that choose the store, and what a start and `klamm check` say about a wrong one."""

import re

import pytest

from support import configs
from support.backups import QUICK_BACKUPS, wait_for_backup
from support.cli import UNHEALTHY, klamm
from support.ports import release_port, reserve_port
from support.s3 import FaultProxy
from support.startup import assert_accepted, assert_refused
from support.util import wait_until

AIVEN = "io.aiven.kafka.tieredstorage"
PLUG_IN = {
    "remote.log.storage.system.enable": True,
    "remote.log.storage.manager.class.name": f"{AIVEN}.RemoteStorageManager",
    "rsm.config.chunk.size": 4 << 20,
}
BACKEND = "rsm.config.storage.backend.class"
ENDPOINT = "rsm.config.storage.s3.endpoint.url"
SECRET = "rsm.config.storage.aws.secret.access.key"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"klamm.tiered.url": "gs://bucket"}, "must be s3://bucket/prefix or file:///"),
        ({"klamm.tiered.url": "s3://key:s3cret@bucket/x"}, "the credentials have settings of"),
        ({"klamm.tiered.url": "s3://bucket/x?secret=s3cret"}, "no query"),
        ({"klamm.tiered.url": "file:///nonexistent/store"}, "no directory /nonexistent/store"),
        ({"klamm.tiered.url": "s3://bucket", ENDPOINT: "http://a:s3cret@localhost"}, "no user"),
        ({"klamm.tiered.url": "s3://bucket", ENDPOINT: "http://localhost:1"}, "no AWS credentials"),
        ({"klamm.tiered.url": "s3://bucket", "rsm.config.key.prefix": "x"}, "remove one"),
        ({"remote.log.storage.system.enable": True}, "needs klamm.tiered.url"),
        (PLUG_IN | {"remote.log.storage.manager.class.name": "a.Other"}, "plug-in a.Other"),
        (PLUG_IN | {BACKEND: f"{AIVEN}.storage.gcs.GcsStorage"}, "GcsStorage"),
        ({"klamm.backup.key": "s3cret"}, "at least 16 characters"),
    ],
)
def test_a_wrong_setting_is_named(new_broker, config, cause):
    assert_refused(new_broker(config, start=False), cause)


def test_the_plug_ins_settings_choose_a_directory_and_mask_its_prefix(new_broker, tmp_path):
    config = PLUG_IN | {
        BACKEND: f"{AIVEN}.storage.filesystem.FileSystemStorage",
        "rsm.config.storage.root": tmp_path / "store",
        "rsm.config.key.prefix": "s3cret/",
        "rsm.config.key.prefix.mask": True,
    }
    node = new_broker(config, start=False)
    assert_refused(node, "<prefix>/", "there is no directory")
    (tmp_path / "store").mkdir()
    assert_accepted(node)
    assert [path.name for path in (tmp_path / "store").glob("*/*")] == ["klamm-backup"]


def test_a_store_that_is_down_is_only_a_warning_and_its_secret_is_never_shown(new_broker):
    port = reserve_port()
    config = {
        "klamm.tiered.url": "s3://bucket",
        ENDPOINT: f"http://127.0.0.1:{port}",
        "rsm.config.storage.aws.access.key.id": "id",
        SECRET: "s3cret",
    }
    node = new_broker(config)
    assert re.search(f"s3://bucket/ is not available.*{port}", node.log)
    entry = configs.entries(node.connect(), configs.Resource.BROKER, 1)[SECRET]
    assert (entry.is_sensitive, entry.value) == (True, None)
    node.stop()
    assert "s3cret" not in node.log
    release_port(port)


@pytest.mark.full
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"klamm.tiered.url": "s3://no-such-bucket"}, "the bucket does not exist"),
        ({"rsm.config.storage.aws.access.key.id": "other"}, "does not know the access key"),
        ({SECRET: "s3cret"}, "the secret access key is wrong"),
        ({"rsm.config.storage.s3.region": "eu-west-1"}, "in the region us-east-1, not eu-west-1"),
    ],
)
def test_a_wrong_bucket_key_or_region_is_named(new_broker, s3, change, cause):
    assert_refused(new_broker(s3.bucket().settings() | change, start=False), cause)


@pytest.mark.full
def test_a_wrong_clock_is_named(new_broker, s3):
    with FaultProxy(s3) as proxy:
        proxy.clock_offset = 3600
        assert_refused(new_broker(s3.bucket().settings(proxy), start=False), "clock")


@pytest.mark.full
def test_the_plug_ins_settings_choose_a_bucket(new_broker, s3):
    bucket = s3.bucket()
    config = PLUG_IN | QUICK_BACKUPS | bucket.settings()
    del config["klamm.tiered.url"]
    config |= {
        BACKEND: f"{AIVEN}.storage.s3.S3Storage",
        "rsm.config.storage.s3.bucket.name": bucket.name,
        "rsm.config.storage.s3.region": "us-east-1",
        "rsm.config.storage.s3.storage.class": "REDUCED_REDUNDANCY",
        "rsm.config.key.prefix": "a b/",
    }
    assert_accepted(new_broker(config, start=False))
    assert bucket.get("a b/klamm-backup/owner")
    assert b"<StorageClass>REDUCED_REDUNDANCY" in bucket.call("GET", **{"list-type": 2})


@pytest.mark.full
def test_a_broker_that_started_during_an_outage_checks_the_owner_before_it_writes(new_broker, s3):
    bucket = s3.bucket()
    bucket.put("cluster/klamm-backup/owner", b"another-cluster\n")
    with FaultProxy(s3) as proxy:
        proxy.inject("unavailable")
        node = new_broker(QUICK_BACKUPS | bucket.settings(proxy))
        proxy.heal()
        wait_until(lambda: node.metrics().value("klamm_objectstore_has_other_owner") == 1)
        assert bucket.keys() == ["cluster/klamm-backup/owner"]
        assert "another-cluster" in klamm("check", node.config_path, status=UNHEALTHY).stdout

        bucket.delete("cluster/klamm-backup/owner")
        wait_for_backup(node)
        assert bucket.keys("cluster/klamm-backup/metadata/")
        node.stop()
