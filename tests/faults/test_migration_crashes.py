"""Interrupts `klamm migrate split`, `merge` and `hand-back` at every step, by kill -9 and by a
power cut. Each command runs once on a journalled disk, and every state that it could have left
there is then tried."""

import json

import pytest

from support.cli import klamm
from support.disk import FaultyDisk, seeded_random
from support.disk.journal import LOSE_ALL, flatten, read_tree
from support.quorum import metadata_dir, stored_batches, topic_names, wait_for_vote

LOG = "__cluster_metadata-0"


def without_locks(tree):
    return {path: data for path, data in flatten(tree).items() if not path.endswith(".lock")}


def interrupted_states(disk, command, file):
    """Runs the command. Returns each different tree that a crash could have left, and the tree that
    the command left."""
    rng = seeded_random()
    disk.install(read_tree(disk.root))
    klamm("migrate", command, file, env=disk.node.env)
    trees = {}
    for _, model in disk.history():
        for survival in (None, LOSE_ALL, rng, rng):
            tree = model.tree(survival)
            trees[frozenset(flatten(tree).items())] = tree
    finished = read_tree(disk.root)
    assert without_locks(model.tree(LOSE_ALL)) == without_locks(finished), "it is not durable"
    return list(trees.values()), finished


@pytest.mark.parametrize("is_metadata_apart", [False, True])
@pytest.mark.parametrize("command", ["split", "merge"])
def test_a_node_is_combined_or_split_after_any_crash(lab, command, is_metadata_apart):
    node = lab.broker(start=False)
    disk = FaultyDisk(node)
    if is_metadata_apart:
        node.config["metadata.log.dir"] = disk.root / "metadata"
    node.config_path = file = disk.root / "server.properties"
    node.start().stop()
    disk.install(read_tree(disk.root))
    combined = read_tree(disk.root)
    log = combined["metadata" if is_metadata_apart else "data0"][LOG]
    klamm("migrate", "split", file)
    ends = {"merge": combined, "split": read_tree(disk.root)}
    disk.install(ends["split" if command == "merge" else "merge"])

    trees, _ = interrupted_states(disk, command, file)
    layouts = set()
    for tree in trees:
        # Each file that could start a voter finds either the whole log or a placeholder.
        home = tree["data0"]
        apart = tree["metadata"] if is_metadata_apart else home.get("__cluster_metadata-1", {})
        is_split = isinstance(home.get(LOG), bytearray)
        assert (apart if is_split or is_metadata_apart else home)[LOG] == log
        if is_split:
            assert without_locks(ends["split"]).items() <= without_locks(tree).items()
        elif "server.properties.controller" in tree and not is_metadata_apart:
            assert isinstance(apart[LOG], bytearray)
        layouts.add(is_split)

        for again, end in ends.items():
            disk.install(tree)
            klamm("migrate", again, file)
            assert without_locks(read_tree(disk.root)) == without_locks(end)
    assert layouts == {False, True}


def kind_that_may_start(quorum_state):
    if "data_version" in quorum_state:
        return "kafka"
    return None if quorum_state["handingBack"] else "klamm"


def test_a_hand_back_blocks_both_kinds_until_it_is_complete(new_cluster):
    cluster = new_cluster(3, voters=3, start=False)
    node = cluster[1]
    disk = FaultyDisk(node)
    cluster.start().create_topic("kept")
    wait_for_vote(node)
    node.stop()
    committed = stored_batches(node)
    (segment,) = metadata_dir(node).glob("*.log")
    segment.write_bytes(segment.read_bytes()[: segment.stat().st_size // 2])
    untouched = segment.read_bytes()

    trees, finished = interrupted_states(disk, "hand-back", node.config_path)
    handed_back = stored_batches(node)
    assert committed.items() <= handed_back.items()
    final_state = finished["data0"][LOG]["quorum-state"]
    states = {}
    for tree in trees:
        files = tree["data0"][LOG]
        may_start = kind_that_may_start(json.loads(files["quorum-state"]))
        if may_start == "klamm":
            assert files[segment.name] == untouched
            assert "raft" in files
        elif may_start == "kafka":
            assert without_locks(tree) == without_locks(finished)
        states[may_start] = tree

        disk.install(tree)
        klamm("migrate", "hand-back", node.config_path)
        assert stored_batches(node) == handed_back
        assert not list(metadata_dir(node).glob("raft*"))
        assert (metadata_dir(node) / "quorum-state").read_bytes() == final_state

    disk.install(states[None])
    assert node.start(wait=False).wait_exit() != 0
    assert "`klamm migrate hand-back` was interrupted" in node.log
    disk.install(states["klamm"])
    assert topic_names(node.start()) == {"kept"}
    assert "kafka" in states
