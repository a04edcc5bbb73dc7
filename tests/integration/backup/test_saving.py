"""Brokers prune their backups, and write only to a store that their cluster owns."""

import re
import shutil

import pytest

from support.backups import FOLDER, QUICK_BACKUPS, backup_config, destroy, restore, wait_for_backup
from support.cli import UNHEALTHY, klamm
from support.node import new_cluster_id
from support.startup import assert_refused
from support.storage import fill
from support.tiering import TIERED, stored_files, wait_until_remote
from support.util import wait_until


def backups(store, folder):
    return sorted(int(p.name) for p in (store / FOLDER / folder).glob("*") if p.name.isdigit())


def test_old_backups_are_pruned_and_unchanged_metadata_is_not_saved_again(new_broker, store):
    former = store / FOLDER / "offsets" / "9" / "1000"
    former.parent.mkdir(parents=True)
    former.touch()
    node = new_broker(backup_config(store) | {"klamm.backup.interval.ms": 50})
    wait_for_backup(node)
    first, metadata = backups(store, "offsets/1")[0], backups(store, "metadata")
    wait_until(lambda: first not in backups(store, "offsets/1"), "the first backup to be pruned")
    assert backups(store, "metadata") == metadata
    node.connect().create_topic("new")
    wait_for_backup(node)
    assert len(backups(store, "metadata")) > len(metadata)
    shutil.rmtree(store / FOLDER / "metadata")
    wait_until(lambda: backups(store, "metadata"), "the metadata to be saved again")
    node.stop()
    # The eleventh is there if the broker stopped between saving and pruning.
    assert len(backups(store, "offsets/1")) in (10, 11)
    assert not former.exists()


@pytest.mark.full
def test_deleting_an_object_aborts_its_unfinished_upload_and_no_other(new_broker, s3):
    bucket = s3.bucket()
    pruned = f"cluster/{FOLDER}/offsets/9/1000"
    bucket.put(pruned, b"old")
    for key in (pruned, f"{pruned}-other"):
        bucket.call("POST", key, b"", uploads="")
        assert bucket.unfinished_uploads(key) == [key]
    wait_for_backup(new_broker(QUICK_BACKUPS | bucket.settings()))
    assert bucket.keys(pruned) == bucket.unfinished_uploads(pruned) == []
    assert bucket.unfinished_uploads(f"{pruned}-other") == [f"{pruned}-other"]


def test_a_second_cluster_needs_its_own_prefix_or_folder(new_broker, store):
    first = new_broker(backup_config(store) | {"klamm.backup.interval.ms": 0})
    owner = first.connect().metadata().cluster_id
    second = new_broker(backup_config(store), start=False)
    assert_refused(second, f"belongs to cluster {owner}", "klamm restore")
    second.config["klamm.backup.folder"] = "second"
    wait_for_backup(second.start())
    assert [path.name for path in (store / FOLDER).iterdir()] == ["owner"]
    assert (store / "second" / "metadata").is_dir()


def test_a_cluster_that_was_replaced_deletes_nothing_and_cannot_start(new_broker, store, topic):
    old = new_broker(backup_config(store))
    client = old.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 50)
    wait_until_remote(old, topic)
    wait_for_backup(old)
    objects = stored_files(store, topic)

    new_id = restore(new_broker(backup_config(store), start=False))["new_cluster_id"]
    wait_until(lambda: old.metrics().value("klamm_objectstore_has_other_owner") == 1)
    client.delete_topic(topic)
    wait_until(lambda: old.metrics().value("klamm_objectstore_failures_total", operation="delete"))
    assert stored_files(store, topic) == objects
    old.stop()
    assert_refused(old, f"belongs to cluster {new_id}")


def test_a_replaced_cluster_deletes_nothing_even_before_its_next_round(new_broker, store, topic):
    old = new_broker(backup_config(store) | {"klamm.backup.interval.ms": 0})
    client = old.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 30)
    wait_until_remote(old, topic)
    objects = stored_files(store, topic)

    swapped = store / "swapped"
    swapped.write_text(new_cluster_id())
    swapped.rename(store / FOLDER / "owner")
    client.delete_topic(topic)
    wait_until(
        lambda: (
            old.metrics().value("klamm_objectstore_failures_total", operation="delete")
            or stored_files(store, topic) != objects
        )
    )
    assert stored_files(store, topic) == objects


@pytest.mark.parametrize(
    ("config", "cause"),
    [({}, "belongs to cluster"), ({"klamm.cluster.id": "A" * 20 + "QA"}, "an earlier cluster")],
)
def test_check_predicts_that_a_wiped_cluster_is_refused(new_broker, store, config, cause):
    node = new_broker(backup_config(store) | config)
    node.connect().create_topic("orders")
    wait_for_backup(node)
    node.stop()
    klamm("check", node.config_path)
    destroy(node)

    for _ in range(2):  # The refused start leaves the directories of a new cluster.
        assert re.search(
            f"blocker .*{cause}", klamm("check", node.config_path, status=UNHEALTHY).stdout
        )
        assert node.start(wait=False).wait_exit() == 1
        assert cause in node.log


def test_check_lets_an_empty_broker_join_the_cluster_that_owns_the_store(new_cluster, store):
    cluster = new_cluster(2, backup_config(store))
    cluster[2].stop()
    destroy(cluster[2])
    found = klamm("check", cluster[2].config_path).stdout
    assert re.search("note .*unless the controllers have kept their metadata", found)


def test_nothing_is_deleted_while_the_owner_cannot_be_read(new_broker, store, topic):
    node = new_broker(backup_config(store))
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 50)
    wait_until_remote(node, topic)
    objects = stored_files(store, topic)

    # The swap is atomic, because a broker that finds no owner writes a new one.
    owner, swapped = store / FOLDER / "owner", store / "swapped"
    cluster_id = owner.read_text()
    swapped.symlink_to(store)
    swapped.rename(owner)
    wait_until(lambda: node.metrics().value("klamm_backup_failures_total"))
    client.delete_topic(topic)
    wait_until(lambda: node.metrics().value("klamm_objectstore_failures_total", operation="delete"))
    assert stored_files(store, topic) == objects

    swapped.write_text(cluster_id)
    swapped.rename(owner)
    wait_until(lambda: not stored_files(store, topic), "the topic's objects to be deleted")


def test_a_cluster_that_comes_back_empty_with_its_id_leaves_the_backups_alone(new_broker, store):
    node = new_broker(backup_config(store) | {"klamm.cluster.id": new_cluster_id()})
    node.connect().create_topic("orders")
    wait_for_backup(node)
    destroy(node)
    saved = backups(store, "metadata"), backups(store, "offsets/1")

    assert node.start(wait=False).wait_exit() == 1
    assert "an earlier cluster with this id" in node.log
    assert (backups(store, "metadata"), backups(store, "offsets/1")) == saved
    destroy(node)
    assert list(restore(node)["partitions"]) == [("orders", 0)]
    wait_for_backup(node.start())

    # A cluster that has deleted all its topics since its last backup is still the same cluster.
    node.stop()
    node.config["klamm.backup.interval.ms"] = 0
    node.start().connect().delete_topic("orders")
    node.stop()
    node.start()
