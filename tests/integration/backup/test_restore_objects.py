"""`klamm restore` with remote segments that are compressed or encrypted."""

import json

import pytest

from support.backups import backup_config, destroy, restore, try_restore, wait_for_backup
from support.cli import DENIED
from support.storage import fill, numbers, reconnect, value_of
from support.tiered_plugin import encryption_config
from support.tiering import TIERED, WAITING_FETCHES, stored_files, wait_until_remote
from support.util import wait_until


@pytest.mark.parametrize("encrypts", [False, True])
def test_transformed_segments_are_restored(new_broker, store, tmp_path, encrypts):
    keys = encryption_config(tmp_path) if encrypts else {}
    compression = {"rsm.config.compression.enabled": True}
    node = new_broker(backup_config(store) | WAITING_FETCHES | compression | keys)
    client = node.connect()
    client.create_topic("orders", config=TIERED)
    fill(client, "orders", 50)
    copied = wait_until_remote(node, "orders")
    wait_for_backup(node)
    destroy(node)
    stored = stored_files(store, "orders")
    manifest = json.loads(next(p for p in stored if p.suffix == ".rsm-manifest").read_text())
    assert (manifest["compression"], "encryption" in manifest) == (True, encrypts)

    if encrypts:
        assert not any(value_of(0) in path.read_bytes() for path in stored)
        node.config |= dict.fromkeys(keys)
        assert "Pair-1" in try_restore(node, "--force", status=DENIED).stderr
        node.config |= keys

    row = restore(node)["partitions"]["orders", 0]
    assert (row["start"], row["end"]) == (0, copied)
    client = reconnect(node.start(), "orders")
    wait_until(lambda: client.fetch("orders").records, "the remote records")
    assert numbers(client, "orders") == list(range(copied))
    assert set(stored) <= set(stored_files(store, "orders"))
