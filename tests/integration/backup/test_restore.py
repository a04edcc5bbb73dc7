"""The procedures of docs/guides/back-up-and-restore.md for a cluster with a store."""

import shutil
from datetime import UTC, datetime

import pytest

from support import acls, configs, scram
from support.backups import (
    FOLDER,
    QUICK_BACKUPS,
    backup_config,
    committed_offset,
    destroy,
    restore,
    try_restore,
    wait_for_backup,
)
from support.cli import DENIED, FAILED, NOT_FOUND, USAGE, Cli
from support.client import EARLIEST
from support.errors import Error
from support.pki import new_authority
from support.quorum import controller_address
from support.remote_reads import UNVERIFIED_TRANSACTIONS, append_in_transaction, end_transaction
from support.replicas import wait_for_isr
from support.s3 import FaultProxy
from support.share_fetching import ONE_NODE, Ack, Queue, ShareSession, deliveries
from support.share_groups import FAST_HEARTBEATS, ShareMember, offsets_and_lags
from support.storage import delete_records, fill, numbers, reconnect
from support.tiering import (
    QUICK_TASKS,
    TIERED,
    stored_files,
    stored_starts,
    wait_until_remote,
)
from support.util import wait_until

KEY = {"klamm.backup.key": "correct horse battery staple"}
LISTENERS = {"PLAINTEXT": "PLAINTEXT", "SASL": "SASL_PLAINTEXT"}
SCRAM = {"sasl.enabled.mechanisms": "SCRAM-SHA-256"}


def read_when_served(node, topic, offset=0, partition=0):
    client = reconnect(node, topic)
    wait_until(
        lambda: client.fetch(topic, offset, partition).error_code == Error.NONE,
        f"{topic} to be served from offset {offset}",
    )
    return numbers(client, topic, partition, offset)


def can_log_in(node, user, password):
    with node.connect("SASL") as client:
        return scram.log_in(client, user, password).error_code == Error.NONE


def add_user(node, user, password):
    Cli(node.bootstrap)("user", "set", user, stdin=f"{password}\n")
    wait_until(lambda: can_log_in(node, user, password), f"{user} to log in")


def tiered_topic(node, topic, count=50):
    """Fills a new topic, and returns the offset up to which it is in the store."""
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, count)
    return wait_until_remote(node, topic)


def test_a_node_is_rebuilt_from_the_store_alone(new_broker, store):
    security = acls.AUTHORIZER | SCRAM | KEY | {"super.users": "User:ANONYMOUS"}
    node = new_broker(backup_config(store) | security, listeners=LISTENERS)
    copied = tiered_topic(node, "orders")
    client = node.connect()
    topic_id = client.describe_topic("orders").topic_id
    delete_records(client, "orders", 3)
    client.create_topic("local", 2, config={"retention.ms": 123456789})
    fill(client, "local", 7)
    for group, topic, offset in (("slow", "orders", 9), ("fast", "orders", 50), ("l", "local", 2)):
        client.wait_for_group_coordinator(group)
        assert client.commit_offset(group, topic, offset, metadata="née") == Error.NONE
    acl = acls.Acl("User:ann", acls.Operation.READ, acls.Type.TOPIC, "orders")
    acls.create_acls(client, acl)
    configs.set_quotas(client, {"user": "ann"}, {"producer_byte_rate": 4096})
    configs.alter(client, configs.Resource.BROKER, "", {"log.retention.ms": "999999999"})
    add_user(node, "ann", "her password")
    old_cluster_id, old_producer_id = client.metadata().cluster_id, client.new_producer_id()
    wait_for_backup(node)
    destroy(node)

    report = restore(node)
    rows = {key: (r["start"], r["end"], r["missing"]) for key, r in report["partitions"].items()}
    assert copied < 50
    assert rows == {
        ("orders", 0): (3, copied, 50 - copied),
        ("local", 0): (7, 7, 7),
        ("local", 1): (0, 0, 0),
    }
    assert read_when_served(node.start(), "orders", 3) == list(range(3, copied))
    client = reconnect(node, "local")
    assert client.metadata().cluster_id == report["new_cluster_id"] != old_cluster_id
    assert client.describe_topic("orders").topic_id == topic_id
    assert client.list_offset("orders", EARLIEST).offset == 3
    assert client.produce("local", [b"1"]).base_offset == 7
    for group, topic, offset in (
        ("slow", "orders", 9),
        ("fast", "orders", copied),
        ("l", "local", 7),
    ):
        client.wait_for_group_coordinator(group)
        committed = client.committed_offset(group, topic)
        assert (committed.committed_offset, committed.metadata) == (offset, "née")
    assert list(acls.list_acls(client)) == [acl]
    assert configs.quotas_of(client, {"user": "ann"}) == {"producer_byte_rate": 4096}
    assert (
        configs.entries(client, configs.Resource.TOPIC, "local")["retention.ms"].value
        == "123456789"
    )
    assert (
        configs.entries(client, configs.Resource.BROKER, 1)["log.retention.ms"].value == "999999999"
    )
    assert can_log_in(node, "ann", "her password")
    assert client.new_producer_id() > old_producer_id + 1_000_000

    # The new cluster goes on tiering, and can itself be restored.
    fill(client, "orders", 40, first=copied)
    copied_again = wait_until_remote(node, "orders")
    assert copied_again > copied
    wait_for_backup(node)
    assert not (store / FOLDER / "restore-plan").exists()
    destroy(node)
    node.config["log.dirs"] = f"{node.data_dir / 'a'},{node.data_dir / 'b'}"
    node.config["klamm.backup.interval.ms"] = 0
    restore(node)
    assert all(list((node.data_dir / name).glob("local-*")) for name in "ab")
    assert read_when_served(node.start(), "orders", 3) == list(range(3, copied_again))
    client = reconnect(node, "local")
    assert [client.list_offset("local", partition=index).offset for index in (0, 1)] == [8, 0]
    wait_until(lambda: not (store / FOLDER / "restore-plan").exists(), "the plan to be deleted")


def test_three_nodes_keep_their_replicas_even_if_one_is_not_restored(new_cluster, store):
    cluster = new_cluster(3, backup_config(store), voters=3)
    cluster.create_topic(
        "orders", config=TIERED | {"min.insync.replicas": 2}, assignment=[[3, 1, 2]]
    )
    fill(cluster.leader("orders").connect(), "orders", 50)
    copied = wait_until_remote(cluster[3], "orders")
    groups = [f"group-{number}" for number in range(6)]
    for number, group in enumerate(groups):
        client = cluster[cluster.connect().find_coordinator(group)].connect()
        client.wait_for_group_coordinator(group)
        assert client.commit_offset(group, "orders", number) == Error.NONE
    wait_for_backup(*cluster.brokers)
    destroy(*cluster.brokers)

    first, second = restore(cluster[2]), restore(cluster[1])
    assert first == second
    assert first["brokers"] == [1, 2, 3]
    cluster.start()
    wait_for_isr(cluster, "orders", [1, 2, 3])
    assert cluster.partition("orders").replica_nodes == [3, 1, 2]
    assert read_when_served(cluster.leader("orders"), "orders") == list(range(copied))
    assert [committed_offset(cluster, group, "orders") for group in groups] == list(range(6))


@pytest.mark.full
def test_voters_that_have_only_bootstrap_servers_are_restored(new_cluster, store, topic):
    cluster = new_cluster(3, backup_config(store), voters=3, start=False)
    for node in cluster.voters:
        node.config["controller.quorum.voters"] = None
        node.config["controller.quorum.bootstrap.servers"] = controller_address(*cluster.voters)
    cluster.start()
    cluster.create_topic(topic, config=TIERED)
    fill(cluster.leader(topic).connect(), topic, 50)
    copied = wait_until_remote(cluster.leader(topic), topic)
    wait_for_backup(*cluster.brokers)
    destroy(*cluster.brokers)

    for node in cluster.brokers:
        restore(node)
    cluster.start()
    assert read_when_served(cluster.leader(topic), topic) == list(range(copied))


@pytest.mark.full
def test_a_cluster_is_restored_onto_other_brokers_and_a_separate_controller(
    new_broker, new_cluster, store
):
    old = new_broker(backup_config(store), node_id=7)
    copied = tiered_topic(old, "orders")
    old.connect().create_topic("wide", 4)
    wait_for_backup(old)
    destroy(old)

    cluster = new_cluster(2, backup_config(store), controllers=1, start=False)
    assert "--brokers" in try_restore(cluster[1], "--force", status=FAILED).stderr
    abandoned = restore(cluster[1], "--brokers", "1,3")
    assert "--start-over" in try_restore(cluster[2], "--brokers", "1,2", status=FAILED).stderr
    destroy(cluster[1])
    report = restore(cluster[1], "--brokers", "1,2", "--start-over")
    assert report["new_cluster_id"] != abandoned["new_cluster_id"]
    assert restore(cluster[2]) == restore(cluster[101]) == report
    cluster.start()
    assert read_when_served(cluster.leader("orders"), "orders") == list(range(copied))
    assert sorted(cluster.leader("wide", index).node_id for index in range(4)) == [1, 1, 2, 2]


@pytest.mark.full
def test_three_brokers_are_restored_as_one_that_takes_writes(new_cluster, new_broker, store):
    cluster = new_cluster(3, backup_config(store))
    cluster.create_topic("orders", config=TIERED)
    fill(cluster.leader("orders").connect(), "orders", 50)
    copied = wait_until_remote(cluster.leader("orders"), "orders")
    cluster.connect().find_coordinator("group")
    wait_for_backup(*cluster.brokers)
    destroy(*cluster.brokers)

    node = new_broker(backup_config(store), start=False)
    restore(node, "--brokers", "1")
    client = reconnect(node.start(), "orders")
    fill(client, "orders", 40, first=copied)
    assert wait_until_remote(node, "orders") > copied
    assert read_when_served(node, "orders") == list(range(copied + 40))
    client.wait_for_group_coordinator("group")
    assert client.commit_offset("group", "orders", 1) == Error.NONE
    client.create_topic("new", replicas=-1)
    assert client.produce("new", [b"1"]).error_code == Error.NONE


def test_a_transaction_whose_marker_was_lost_is_aborted(new_broker, store, topic):
    node = new_broker(backup_config(store) | UNVERIFIED_TRANSACTIONS)
    client = node.connect()
    client.create_topic(topic, config=TIERED)
    fill(client, topic, 2)
    for sequence in range(30):
        append_in_transaction(client, topic, 77, sequence)
    end_transaction(client, topic, 77, commit=True)
    copied = wait_until_remote(node, topic)
    assert 2 < copied <= 32
    wait_for_backup(node)
    destroy(node)

    assert restore(node)["partitions"][topic, 0]["aborted_from"] == 2
    client = reconnect(node.start(), topic)
    wait_until(lambda: client.list_offset(topic, isolation_level=1).offset == copied + 1)
    fetched = wait_until(lambda: (f := client.fetch(topic, 2, isolation_level=1)).records and f)
    assert [(t.producer_id, t.first_offset) for t in fetched.aborted_transactions] == [(77, 2)]


def abandon_a_branch(node, store, topic, scratch):
    """Leaves the node with offsets 0 to 39 and a later leader epoch, after it has copied a branch
    that goes on to 119. Takes that branch's objects out of the store, and returns all the files
    that the topic had there."""
    tiered_topic(node, topic, 40)
    node.stop()
    shared = set(stored_files(store, topic))
    shutil.copytree(node.data_dir, scratch)
    fill(reconnect(node.start(), topic), topic, 80, first=40)
    assert wait_until_remote(node, topic) > 100
    node.stop()
    stored = {path: path.read_bytes() for path in stored_files(store, topic)}
    for path in set(stored) - shared:
        path.unlink()
    destroy(node)
    scratch.rename(node.data_dir)
    # The first start repeats the branch's leader epoch.
    reconnect(node.start(), topic)
    node.restart()
    return stored


def test_a_longer_branch_from_an_earlier_leader_is_left_out(new_broker, store, topic, tmp_path):
    node = new_broker(backup_config(store))
    stored = abandon_a_branch(node, store, topic, tmp_path / "copy")
    fill(reconnect(node, topic), topic, 30, first=1040)
    copied = wait_until_remote(node, topic)
    wait_for_backup(node)
    destroy(node)
    for path, contents in stored.items():
        path.write_bytes(contents)
    # The segments alone must decide, as when the leader has saved no backup.
    shutil.rmtree(store / FOLDER / "offsets")

    assert restore(node)["partitions"][topic, 0]["end"] == copied
    assert read_when_served(node.start(), topic) == [*range(40), *range(1040, 1000 + copied)]


def test_an_abandoned_branch_is_left_out_before_the_new_leader_has_copied(
    new_broker, store, topic, tmp_path
):
    node = new_broker(backup_config(store))
    stored = abandon_a_branch(node, store, topic, tmp_path / "copy")
    fill(reconnect(node, topic), topic, 1, first=1040)
    wait_for_backup(node)
    destroy(node)
    for path in stored_files(store, topic):
        path.unlink()
    for path, contents in stored.items():
        path.write_bytes(contents)

    row = restore(node)["partitions"][topic, 0]
    assert 0 < row["end"] <= 40
    assert (row["start"], row["missing"]) == (0, 41 - row["end"])
    assert read_when_served(node.start(), topic) == list(range(row["end"]))


def test_a_share_group_goes_on_from_its_start_offset(new_broker, store):
    node = new_broker(backup_config(store) | ONE_NODE | FAST_HEARTBEATS)
    queue = Queue(node, topic_config=TIERED)
    queue.client.find_coordinator(queue.group)
    fill(queue.client, queue.topic, 50)
    wait_until_remote(node, queue.topic)
    session = queue.member()
    wait_until(lambda: 4 in deliveries(session.poll()))
    session.settle(0, 4, Ack.ACCEPT)
    queue.wait_for_start_offset(5)
    wait_for_backup(node)
    destroy(node)

    restore(node)
    client = reconnect(node.start(), queue.topic)
    member = ShareMember(client, queue.group, "member")
    member.join(queue.topic)
    member.wait_for(1)
    assert offsets_and_lags(client, queue.group)[queue.topic, 0][0] == 5
    assert min(deliveries(ShareSession(node.connect(), queue.group, queue.topic_id).poll())) == 5


def test_damage_and_gaps_in_the_store_are_reported_and_never_served(new_broker, store, topic):
    node = new_broker(backup_config(store))
    tiered_topic(node, topic, 80)
    for name in ("second-last", "last"):
        node.connect().create_topic(name)
        wait_for_backup(node)
    destroy(node)
    starts = stored_starts(store, topic)
    manifests = [path for path in stored_files(store, topic) if path.suffix == ".rsm-manifest"]
    manifests[1].unlink()
    manifests[-1].write_text("{")
    for folder in ("metadata", "offsets/1"):
        newest = max(p for p in (store / FOLDER / folder).iterdir() if p.name.isdigit())
        newest.write_bytes(newest.read_bytes()[:-1])

    report = restore(node)
    row = report["partitions"][topic, 0]
    assert (row["start"], row["end"], row["missing"]) == (starts[2], starts[-1], 80 - starts[-1])
    notes = "\n".join(report["notes"])
    assert "older backup of the metadata" in notes
    assert "offsets/1" in notes
    assert f"unbroken only from offset {starts[2]}" in notes
    assert "left in the store: 2, of which damaged: 1" in notes
    assert read_when_served(node.start(), topic, starts[2]) == list(range(starts[2], starts[-1]))


def test_an_older_backup_gives_its_settings_and_offsets_and_all_the_records(new_broker, store):
    node = new_broker(backup_config(store))
    tiered_topic(node, "orders")
    client = node.connect()
    client.wait_for_group_coordinator("group")
    assert client.commit_offset("group", "orders", 5) == Error.NONE
    wait_for_backup(node)
    node.stop()
    # They are put back later, so that it does not matter how many the broker saves and prunes.
    paths = [*(store / FOLDER).glob("metadata/*"), *(store / FOLDER).glob("offsets/1/*")]
    older = {path: path.read_bytes() for path in paths if path.name.isdigit()}
    then = datetime.fromtimestamp((max(int(path.name) for path in older) + 1) / 1000, UTC)
    as_of = ("--as-of", then.isoformat(timespec="milliseconds"))

    client = reconnect(node.start(), "orders")
    configs.alter(client, configs.Resource.TOPIC, "orders", {"retention.ms": 987654321})
    client.wait_for_group_coordinator("group")
    assert client.commit_offset("group", "orders", 9) == Error.NONE
    fill(client, "orders", 30, first=50)
    copied = wait_until_remote(node, "orders")
    wait_for_backup(node)
    destroy(node)
    for path in older:
        if path.parent.name != "metadata":
            path.unlink(missing_ok=True)
    assert "no older ones are kept" in try_restore(node, "--dry-run", *as_of).stdout
    for path, contents in older.items():
        path.write_bytes(contents)

    kept = [path for path in (store / FOLDER / "metadata").iterdir() if path.name.isdigit()]
    assert len(restore(node, "--dry-run")["backups"]) == len(kept)
    assert "is kept from that time" in try_restore(node, "--as-of", "7d", status=NOT_FOUND).stderr
    assert "--as-of takes an age" in try_restore(node, "--as-of", "noon", status=USAGE).stderr
    restore(node, *as_of)
    assert "--start-over" in try_restore(node, "--dry-run", *as_of, status=FAILED).stderr
    assert read_when_served(node.start(), "orders") == list(range(copied))
    client = node.connect()
    entry = configs.entries(client, configs.Resource.TOPIC, "orders")["retention.ms"]
    assert entry.value != "987654321"
    client.wait_for_group_coordinator("group")
    assert client.committed_offset("group", "orders").committed_offset == 5


def test_secrets_need_the_key_that_they_were_saved_with(new_broker, store):
    node = new_broker(backup_config(store) | SCRAM | KEY, listeners=LISTENERS)
    add_user(node, "ann", "her password")
    wait_for_backup(node)
    destroy(node)

    node.config["klamm.backup.key"] = "another long passphrase"
    assert "not the key" in try_restore(node, "--force", status=DENIED).stderr
    del node.config["klamm.backup.key"]
    assert "--without-secrets" in try_restore(node, "--force", status=DENIED).stderr
    assert not node.data_dir.exists()
    node.config["klamm.scram.initial.credentials"] = "SCRAM-SHA-256=[name=admin,password=new]"
    assert any("the user ann" in note for note in restore(node, "--without-secrets")["notes"])
    assert can_log_in(node.start(), "admin", "new")
    assert not can_log_in(node, "ann", "her password")

    # Without a key, the new cluster's backups name its users, and hold none of their secrets.
    wait_for_backup(node)
    destroy(node)
    del node.config["klamm.scram.initial.credentials"]
    assert any("the user admin" in note for note in restore(node)["notes"])
    assert not can_log_in(node.start(), "admin", "new")


@pytest.mark.full
def test_a_brokers_key_store_settings_are_restored_only_together(new_broker, store, tmp_path):
    identity = new_authority(tmp_path).issue()
    listeners = {"PLAINTEXT": "PLAINTEXT", "TLS": "SSL"}
    node = new_broker(backup_config(store) | KEY | identity.broker_config(), listeners=listeners)
    prefix = "listener.name.tls.ssl.keystore"
    settings = {"type": "PKCS12", "location": str(identity.pkcs12("s3cret")), "password": "s3cret"}
    changes = {f"{prefix}.{name}": value for name, value in settings.items()}
    client = node.connect()
    assert configs.try_alter(client, configs.Resource.BROKER, 1, changes).error_code == Error.NONE

    def key_store_type():
        entry = configs.entries(node.connect(), configs.Resource.BROKER, 1).get(f"{prefix}.type")
        return entry and entry.value

    wait_until(lambda: key_store_type() == "PKCS12")
    wait_for_backup(node)
    destroy(node)
    notes = "\n".join(restore(node, "--dry-run", "--without-secrets")["notes"])
    assert all(f"the setting {name} of broker 1" in notes for name in changes)
    restore(node)
    node.start()
    assert key_store_type() == "PKCS12"


def test_a_restore_refuses_to_harm_a_cluster_and_a_dry_run_writes_nothing(new_broker, store, topic):
    config = backup_config(store)
    spare = new_broker(config | {"klamm.backup.interval.ms": 3_600_000}, start=False)
    assert "holds no backup" in try_restore(spare, status=NOT_FOUND).stderr
    node = new_broker(config)
    copied = tiered_topic(node, topic)
    wait_for_backup(node)
    owner = (store / FOLDER / "owner").read_text()

    assert "is not empty" in try_restore(node, "--force", status=FAILED).stderr
    assert "may still be running" in try_restore(spare, status=FAILED).stderr
    spare.config["klamm.backup.interval.ms"] = 0
    assert "may still be running" in try_restore(spare, status=FAILED).stderr
    assert "nothing was written" in try_restore(node, "--dry-run").stdout
    assert restore(spare, "--dry-run")["partitions"][topic, 0]["end"] == copied
    assert (store / FOLDER / "owner").read_text() == owner
    assert not spare.data_dir.exists()


@pytest.mark.full
def test_a_node_is_rebuilt_from_a_failing_s3_bucket(new_broker, s3, topic):
    with FaultProxy(s3) as proxy:
        node = new_broker(QUICK_TASKS | QUICK_BACKUPS | s3.bucket().settings(proxy))
        copied = tiered_topic(node, topic, 80)
        wait_for_backup(node)
        destroy(node)
        proxy.page_size = 5
        rules = [proxy.inject("unavailable", every=7), proxy.inject("short body", every=5)]
        assert restore(node)["partitions"][topic, 0]["missing"] == 80 - copied
        assert all(rule.hits for rule in rules)
        proxy.heal()
        assert read_when_served(node.start(), topic) == list(range(copied))
        node.stop()
