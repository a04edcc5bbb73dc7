"""Waits for a cluster's backups, destroys it, and restores it with `klamm restore`."""

import json
import shutil
import time

from support.cli import klamm
from support.errors import Error
from support.tiering import store_config
from support.util import wait_until

FOLDER = "klamm-backup"

QUICK_BACKUPS = {
    "klamm.backup.interval.ms": 300,
    "offsets.topic.num.partitions": 3,
}


def backup_config(store):
    return store_config(store) | QUICK_BACKUPS


def wait_for_backup(*brokers):
    """Waits until each broker has finished a round of backup that began after this call."""
    called = time.monotonic()

    def has_saved(node):
        elapsed = time.monotonic() - called
        return node.metrics().value("klamm_backup_age_seconds") < elapsed - 0.01

    for node in brokers:
        wait_until(lambda node=node: has_saved(node), f"a backup by {node}")


def destroy(*nodes):
    """Kills the nodes, and deletes their data."""
    for node in nodes:
        if node.is_running:
            node.kill()
    for node in nodes:
        shutil.rmtree(node.data_dir)


def try_restore(node, *options, status=0):
    """Runs `klamm restore` with the node's present settings, and returns the CompletedProcess."""
    lines = (f"{key}={value}\n" for key, value in node.settings().items())
    node.config_path.write_text("".join(lines))
    return klamm("restore", node.config_path, *options, env=node.env, status=status)


def restore(node, *options):
    """Restores the node without waiting for the backups to age, and returns the JSON report. Its
    partitions are a dict by (topic, partition)."""
    report = json.loads(try_restore(node, "--force", "--json", *options).stdout)
    report["partitions"] = {(row["topic"], row["partition"]): row for row in report["partitions"]}
    return report


def committed_offset(cluster, group, topic):
    """The group's offset in the topic's first partition, from whichever broker coordinates it."""

    def fetched():
        with cluster.connect() as client:
            coordinator = cluster[client.find_coordinator(group)]
        with coordinator.connect() as client:
            topics = [{"name": topic, "partition_indexes": [0]}]
            reply = client.call("offset_fetch", 7, group_id=group, topics=topics)
        return reply.error_code == Error.NONE and reply.topics[0].partitions[0]

    return wait_until(fetched, f"the offsets of {group}").committed_offset
