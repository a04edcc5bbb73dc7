"""Replicas that fall behind, stop, lose their disk or are cut off."""

import contextlib
import shutil
import time

import pytest

from support.admin import wait_for_partition
from support.errors import Error
from support.fetching import park, unpark, values
from support.records import Record, build_batch
from support.relay import Relay
from support.replicas import (
    described,
    frozen,
    move_leader,
    stored_values,
    wait_for_isr,
    wait_identical,
)
from support.storage import delete_records, files
from support.util import wait_until

ALL = [1, 2, 3]
NEVER_FENCED = {"broker.session.timeout.ms": 600_000}
SOON_FENCED = {"broker.session.timeout.ms": 1500, "broker.heartbeat.interval.ms": 100}
ONE_SHARD = {"offsets.topic.num.partitions": 1}


def acknowledged(node, topic, records, index=0):
    """Retries while the partition is not ready for acks=all, and returns the offset."""
    with node.connect() as client:

        def attempt():
            reply = client.produce(topic, records, index)
            return reply.error_code == Error.NONE and reply

        return wait_until(attempt, f"a write to {topic}").base_offset


def test_a_lagging_follower_leaves_the_isr_and_comes_back(new_cluster, topic):
    cluster = new_cluster(3, NEVER_FENCED | {"replica.lag.time.max.ms": 1500})
    cluster.create_topic(topic, assignment=[ALL])
    with frozen(cluster[3]):
        assert acknowledged(cluster[1], topic, [b"without 3"]) == 0
        wait_for_isr(cluster[1], topic, [1, 2])
        metrics = cluster[1].metrics()
        assert metrics.value("klamm_partitions_under_replicated") == 1
        assert metrics.value("klamm_isr_shrinks_total") >= 1
    wait_for_isr(cluster[1], topic, ALL)
    wait_identical(cluster.brokers, topic)
    assert cluster[1].metrics().value("klamm_isr_expansions_total") >= 1


def test_below_the_minimum_acks_all_fails_and_nothing_becomes_visible(new_cluster, topic):
    cluster = new_cluster(2, NEVER_FENCED | {"replica.lag.time.max.ms": 1000})
    cluster.create_topic(topic, assignment=[[1, 2]], config={"min.insync.replicas": 2})
    acknowledged(cluster[1], topic, [b"safe"])
    with cluster[1].connect() as client:
        with frozen(cluster[2]):
            late = client.produce(topic, [b"in doubt"], timeout_ms=600_000)
            assert late.error_code == Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND
            assert client.produce(topic, [b"refused"]).error_code == Error.NOT_ENOUGH_REPLICAS
            assert client.produce(topic, [b"hidden"], acks=1).base_offset == 2
            assert values(client.fetch(topic)) == [b"safe"]
            assert cluster[1].metrics().value("klamm_partitions_under_min_isr") == 1
        wait_until(lambda: client.list_offset(topic).offset == 3, "the high watermark")
        assert values(client.fetch(topic)) == [b"safe", b"in doubt", b"hidden"]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_what_a_leader_acknowledged_last_is_readable_below_the_minimum(new_cluster, topic, end):
    # Within so long a poll, the followers never hear that the record was committed.
    config = {"replica.fetch.wait.max.ms": 300_000, "replica.lag.time.max.ms": 1_200_000}
    cluster = new_cluster(3, config, controllers=1)
    cluster.create_topic(topic, assignment=[ALL], config={"min.insync.replicas": 3})
    acknowledged(cluster[1], topic, [b"first"])
    time.sleep(1.2)  # They poll briefly for a second after they are given a partition.
    acknowledged(cluster[1], topic, [b"last"])
    getattr(cluster[1], end)()
    with cluster.leader(topic).connect() as client:
        assert client.produce(topic, [b"refused"]).error_code == Error.NOT_ENOUGH_REPLICAS
        assert client.produce(topic, [b"hidden"], acks=1).base_offset == 2
        assert values(client.fetch(topic)) == [b"first", b"last"]


def test_a_lost_site_stops_acks_all_and_loses_nothing(new_cluster, topic):
    cluster = new_cluster(3, controllers=1, start=False)
    for node_id, rack in {1: "east", 2: "east", 3: "west"}.items():
        cluster[node_id].config["broker.rack"] = rack
    cluster.start()
    cluster.create_topic(topic, assignment=[ALL], config={"klamm.min.insync.racks": 2})
    acknowledged(cluster[1], topic, [b"on both sites"])

    cluster[3].stop()
    wait_for_isr(cluster[1], topic, [1, 2])
    with cluster[1].connect() as client:
        assert client.produce(topic, [b"x"]).error_code == Error.NOT_ENOUGH_REPLICAS
        client.produce(topic, [b"east only"], acks=1)
        assert values(client.fetch(topic)) == [b"on both sites"]
    cluster[1].kill()
    cluster[2].kill()
    cluster[3].start()
    wait_until(lambda: described(cluster[3], topic).leader_id == 3, "the west to lead")

    cluster[1].start()
    assert acknowledged(cluster[3], topic, [b"again"]) == 1
    assert stored_values(cluster[1], topic) == [b"on both sites", b"again"]


def test_a_deposed_leader_drops_what_only_it_had(new_cluster, topic):
    cluster = new_cluster(2, NEVER_FENCED | {"replica.fetch.max.bytes": 1}, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    acknowledged(cluster[1], topic, [b"shared"])
    with frozen(cluster[2]), cluster[1].connect() as client:
        # The follower's fetch may still be parked, and carry the first of these away.
        for value in (b"in flight", b"orphan", b"orphan"):
            client.produce(topic, [value], acks=1)
        cluster[1].kill()
    wait_until(lambda: described(cluster[2], topic).leader_id == 2, "the failover")
    for _ in range(3):
        acknowledged(cluster[2], topic, [b"successor"])

    cluster[1].start()
    wait_for_isr(cluster[2], topic, [1, 2])
    wait_identical(cluster.brokers, topic)
    assert b"orphan" not in stored_values(cluster[1], topic)


def test_after_an_unclean_election_the_old_leader_follows_the_shorter_log(new_cluster, topic):
    cluster = new_cluster(2, controllers=1)
    cluster.create_topic(
        topic, assignment=[[1, 2]], config={"unclean.leader.election.enable": True}
    )
    acknowledged(cluster[1], topic, [b"shared"])
    cluster[2].stop()
    acknowledged(cluster[1], topic, [b"lost", b"lost"])
    cluster[1].stop()
    cluster[2].start()
    assert acknowledged(cluster[2], topic, [b"instead"]) == 1

    cluster[1].start()
    wait_for_isr(cluster[2], topic, [1, 2])
    assert stored_values(cluster[1], topic) == [b"shared", b"instead"]
    assert "lacks committed records" in cluster[1].log


def test_a_follower_whose_log_parted_below_its_start_copies_afresh(new_cluster, topic):
    cluster = new_cluster(2, NEVER_FENCED | {"replica.fetch.max.bytes": 1}, controllers=1)
    cluster.create_topic(
        topic, assignment=[[1, 2]], config={"unclean.leader.election.enable": True}
    )
    acknowledged(cluster[1], topic, [b"shared"])
    with frozen(cluster[2]), cluster[1].connect() as client:
        for _ in range(9):
            client.produce(topic, [b"old epoch"], acks=1)
        cluster[1].kill()
    for _ in range(3):
        last = acknowledged(cluster[2], topic, [b"new epoch"])
    with cluster[2].connect() as client:
        delete_records(client, topic, last)
    cluster[2].stop()
    cluster[1].start()
    assert acknowledged(cluster[1], topic, [b"newest epoch"]) == 10

    cluster[2].start()
    wait_for_isr(cluster[1], topic, [1, 2])
    assert stored_values(cluster[2], topic) == stored_values(cluster[1], topic)[last:]


@pytest.mark.parametrize("loss", ["a byte", "the directory"])
def test_a_replica_found_damaged_after_a_clean_stop_does_not_lead(new_cluster, topic, loss):
    cluster = new_cluster(2, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]], config={"min.insync.replicas": 2})
    for value in (b"first", b"second"):
        acknowledged(cluster[1], topic, [value])
    cluster[2].stop()
    cluster[1].stop()
    (segment,) = files(cluster[1], topic)
    if loss == "a byte":
        segment.write_bytes(segment.read_bytes()[:-1])
    else:
        shutil.rmtree(segment.parent)

    cluster[1].start()
    wait_for_partition(cluster[1], topic, leader=-1, elr={2})
    cluster[2].start()
    wait_for_partition(cluster[1], topic, leader=2, isr={1, 2})
    assert stored_values(cluster[1], topic) == [b"first", b"second"]


def test_a_wiped_broker_copies_everything_before_it_rejoins(new_cluster, topic):
    cluster = new_cluster(2)
    cluster.create_topic(topic, assignment=[[2, 1]], config={"internal.segment.bytes": 200})
    sent = [b"%d" % i for i in range(20)]
    for value in sent:
        acknowledged(cluster[2], topic, [value])
    cluster[2].kill()
    shutil.rmtree(cluster[2].data_dir)
    wait_for_isr(cluster[1], topic, [1])
    cluster[2].start()
    wait_for_isr(cluster[1], topic, [1, 2])
    assert stored_values(cluster[2], topic) == sent


def test_a_topic_deleted_while_a_broker_was_down_is_set_aside_there(new_cluster, topic):
    cluster = new_cluster(2)
    for name in (topic, topic + "-again"):
        cluster.create_topic(name, assignment=[[1, 2]])
        acknowledged(cluster[1], name, [b"old"])
    cluster[2].stop()
    with cluster[1].connect() as client:
        client.delete_topic(topic)
        client.delete_topic(topic + "-again")
        client.create_topic(topic + "-again", assignment=[[1, 2]])
    acknowledged(cluster[1], topic + "-again", [b"new"])

    cluster[2].start()
    wait_for_isr(cluster[1], topic + "-again", [1, 2])
    assert stored_values(cluster[2], topic + "-again") == [b"new"]
    wait_until(lambda: len(list(cluster[2].data_dir.glob("*-stray"))) == 2, "the strays")


def test_a_leader_cut_off_from_everyone_sends_its_clients_away(new_cluster, topic):
    cluster = new_cluster(2, SOON_FENCED, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    leader = cluster.leader(topic)
    acknowledged(leader, topic, [b"before"])
    (other,) = (node for node in cluster.brokers if node is not leader)

    with leader.connect() as producer, leader.connect() as consumer:
        park(consumer, topic, 1, version=10)
        with frozen(cluster[101], other):
            refusal = producer.produce(topic, [b"stuck"], timeout_ms=600_000)
            assert refusal.error_code == Error.NOT_LEADER_OR_FOLLOWER
            assert refusal.current_leader.leader_id == -1
            assert unpark(consumer).error_code == Error.NOT_LEADER_OR_FOLLOWER
            assert leader.metrics().value("klamm_partitions_cut_off") == 1
    wait_until(lambda: leader.metrics().value("klamm_partitions_cut_off") == 0, "the reunion")
    acknowledged(cluster.leader(topic), topic, [b"after"])


def coordinator_and_follower(cluster, topic):
    """Of the group "group", which has committed offset 7."""
    cluster.create_topic(topic, assignment=[[1, 2]])
    with cluster.connect() as client:
        coordinator = cluster[client.find_coordinator("group")]
    (other,) = (node for node in cluster.brokers if node is not coordinator)
    wait_for_partition(cluster, "__consumer_offsets", isr={1, 2})
    with coordinator.connect() as client:
        client.wait_for_group_coordinator("group")
        assert client.commit_offset("group", topic, 7) == Error.NONE
    return coordinator, other


def offset_in(reply):
    assert reply.error_code == Error.NONE
    return reply.topics[0].partitions[0].committed_offset


@pytest.mark.parametrize("sessions", [1000, 0])
def test_an_offset_is_given_only_once_the_follower_has_vouched(new_cluster, topic, sessions):
    """The follower could have taken over. Its fetch would wait longer than the test does."""
    waits = ("replica.fetch.wait.max.ms", "replica.lag.time.max.ms", "offsets.commit.timeout.ms")
    own = dict.fromkeys(waits, 600_000) | {"max.incremental.fetch.session.cache.slots": sessions}
    cluster = new_cluster(2, NEVER_FENCED | ONE_SHARD | own, controllers=1)
    coordinator, other = coordinator_and_follower(cluster, topic)

    with coordinator.connect() as client:
        for _ in range(3):
            assert offset_in(client.call("offset_fetch", 7, group_id="group", topics=None)) == 7
        with frozen(other):
            client.send("offset_fetch", 7, group_id="group", topics=None)
            assert not client.is_readable(0.3)
        assert offset_in(client.receive()) == 7


def test_an_offset_waits_no_longer_than_a_commit_would(new_cluster, topic):
    own = {"offsets.commit.timeout.ms": 2000, "replica.lag.time.max.ms": 600_000}
    cluster = new_cluster(2, NEVER_FENCED | ONE_SHARD | own, controllers=1)
    coordinator, other = coordinator_and_follower(cluster, topic)

    with coordinator.connect() as client, frozen(other):
        reply = client.call("offset_fetch", 7, group_id="group", topics=None)
        assert reply.error_code == Error.COORDINATOR_NOT_AVAILABLE


@pytest.mark.parametrize(
    "way_out",
    [SOON_FENCED, NEVER_FENCED | {"replica.lag.time.max.ms": 1500}],
    ids=["fenced", "dropped"],
)
def test_an_offset_is_given_once_a_silent_follower_has_left_the_isr(new_cluster, topic, way_out):
    own = {"offsets.commit.timeout.ms": 600_000, "min.insync.replicas": 2}
    cluster = new_cluster(2, way_out | ONE_SHARD | own, controllers=1)
    coordinator, other = coordinator_and_follower(cluster, topic)

    with coordinator.connect() as client, frozen(other):
        assert offset_in(client.call("offset_fetch", 7, group_id="group", topics=None)) == 7


def test_a_lone_coordinator_that_was_replaced_unawares_gives_no_old_offset(new_cluster, topic):
    """The brokers' session is endless, so by its own clock it has no reason to doubt its lead."""
    own = {"min.insync.replicas": 2, "offsets.commit.timeout.ms": 2000}
    cluster = new_cluster(
        3, SOON_FENCED | NEVER_FENCED | ONE_SHARD | own, controllers=1, start=False
    )
    cluster[101].config |= SOON_FENCED
    cluster.start().create_topic(topic)

    def commit(node, offset):
        with node.connect() as client:
            wait_until(lambda: client.commit_offset("group", topic, offset) == Error.NONE)

    with cluster.connect() as client:
        old = cluster[client.find_coordinator("group")]
    wait_for_isr(old, "__consumer_offsets", ALL)
    commit(old, 7)
    behind, eligible = (node for node in cluster.brokers if node is not old)
    behind.stop()
    eligible.stop()
    wait_for_isr(old, "__consumer_offsets", [old.node_id])

    with old.connect() as client, contextlib.ExitStack() as stack:
        with frozen(old):
            eligible.start()
            behind.start()
            commit(eligible, 8)
            stack.enter_context(frozen(cluster[101]))
        reply = client.call("offset_fetch", 7, group_id="group", topics=None)
        assert reply.error_code in (Error.COORDINATOR_NOT_AVAILABLE, Error.NOT_COORDINATOR), reply


def test_a_coordinator_cut_off_from_everyone_gives_no_offsets(new_cluster, topic):
    own = {"offsets.commit.timeout.ms": 600_000}
    cluster = new_cluster(2, SOON_FENCED | ONE_SHARD | own, controllers=1)
    coordinator, other = coordinator_and_follower(cluster, topic)

    with coordinator.connect() as client, frozen(cluster[101], other):
        # The first is asked before the coordinator can know that it is cut off.
        for _ in range(2):
            reply = client.call("offset_fetch", 7, group_id="group")
            assert reply.error_code == Error.NOT_COORDINATOR
        wait_until(lambda: coordinator.metrics().value("klamm_partitions_cut_off") == 2)
        with pytest.raises(ConnectionError):
            client.call("find_coordinator", 3, key="group")


def test_a_broker_hangs_up_on_a_client_that_asks_only_about_what_is_cut_off(new_cluster, topic):
    cluster = new_cluster(2, SOON_FENCED, controllers=1)
    lone, elsewhere = f"{topic}-lone", f"{topic}-elsewhere"
    for name, replicas in ((topic, [1, 2]), (lone, [1]), (elsewhere, [2])):
        cluster.create_topic(name, assignment=[replicas])
    acknowledged(cluster[1], topic, [b"before"])

    with cluster[1].connect() as client, frozen(cluster[101], cluster[2]):
        wait_until(lambda: cluster[1].metrics().value("klamm_partitions_cut_off") == 1)
        assert len(client.metadata().topics) == 3
        assert len(client.metadata(topic, lone).topics) == 2
        assert client.describe_topic(elsewhere).partitions[0].leader_id == 2
        with pytest.raises(ConnectionError):
            client.metadata(topic, elsewhere)
    assert "this broker is cut off" in cluster[1].log


def test_a_broker_lists_itself_while_every_broker_is_fenced(new_cluster, topic):
    cluster = new_cluster(1, controllers=1, start=False)
    cluster[101].config |= {"broker.session.timeout.ms": 200, "broker.heartbeat.interval.ms": 100}
    cluster[1].config |= {"broker.session.timeout.ms": 9000, "broker.heartbeat.interval.ms": 2000}
    cluster.start()
    cluster.create_topic(topic)

    # It is fenced five times a second, and each time is back within a few milliseconds.
    with cluster[1].connect() as client:

        def reply_while_fenced():
            replies = (client.metadata(topic) for _ in range(1000))
            return next((r for r in replies if r.topics[0].partitions[0].leader_id == -1), None)

        assert [broker.node_id for broker in wait_until(reply_while_fenced).brokers] == [1]


def test_a_leader_with_one_silent_follower_refuses_only_acks_all(new_cluster, topic):
    cluster = new_cluster(3, SOON_FENCED, controllers=1)
    cluster.create_topic(topic, assignment=[ALL])
    leader = cluster.leader(topic)
    wait_for_isr(leader, topic, ALL)
    acknowledged(leader, topic, [b"before"])
    silent = next(node for node in cluster.brokers if node is not leader)

    with leader.connect() as client, frozen(cluster[101], silent):
        for value in (b"waiting", b"refused"):
            refusal = client.produce(topic, [value], timeout_ms=600_000)
            assert refusal.error_code == Error.NOT_LEADER_OR_FOLLOWER
        wait_until(lambda: client.produce(topic, [b"one"], acks=1).error_code == Error.NONE)
        assert values(client.fetch(topic)) == [b"before"]
        assert b"refused" not in stored_values(leader, topic)
    acknowledged(cluster.leader(topic), topic, [b"after"])


def test_a_deposed_leader_is_not_fooled_by_following_its_successor(new_cluster, topic):
    cluster = new_cluster(2, {"broker.session.timeout.ms": 3000}, controllers=1, start=False)
    controller = cluster[101]
    with Relay((controller.host, controller.ports["CONTROLLER"])) as relay:
        cluster[1].config["controller.quorum.voters"] = f"101@{controller.host}:{relay.port}"
        cluster.start()
        cluster.create_topic(topic, assignment=[[1, 2], [2, 1]])
        acknowledged(cluster[1], topic, [b"before"])

        with cluster[1].connect() as client, relay.cut():
            wait_for_partition(cluster[2], topic, leader=2)
            refusal = client.produce(topic, [b"stuck"], timeout_ms=600_000)
            assert refusal.error_code == Error.NOT_LEADER_OR_FOLLOWER
            refusal = client.produce(topic, [b"doomed"], acks=1)
            assert refusal.error_code == Error.NOT_LEADER_OR_FOLLOWER
        wait_for_isr(cluster[2], topic, [1, 2])
        assert stored_values(cluster[1], topic) == [b"before"]
        cluster[1].stop()


def test_a_follower_that_misses_a_change_of_leader_sends_its_consumers_away(new_cluster, topic):
    cluster = new_cluster(3, SOON_FENCED, controllers=1, start=False)
    controller = cluster[101]
    with Relay((controller.host, controller.ports["CONTROLLER"])) as relay:
        cluster[3].config["controller.quorum.voters"] = f"101@{controller.host}:{relay.port}"
        cluster.start()
        cluster.create_topic(topic, assignment=[ALL])
        acknowledged(cluster[1], topic, [b"before"])

        with cluster[3].connect() as consumer, relay.cut():
            wait_until(lambda: consumer.fetch(topic).records, "a follower read")
            move_leader(cluster[1], topic, [2, 1, 3])
            wait_until(
                lambda: consumer.fetch(topic, 1).error_code == Error.NOT_LEADER_OR_FOLLOWER,
                "the follower to give up",
            )
        acknowledged(cluster[2], topic, [b"after"])
        with cluster[3].connect() as consumer:
            wait_until(lambda: consumer.fetch(topic, 1).records, "it to serve again")
        cluster[3].stop()


def test_without_a_controller_leaders_go_on_while_their_followers_do(new_cluster, topic):
    cluster = new_cluster(2, SOON_FENCED, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2]])
    with frozen(cluster[101]), cluster[1].connect() as client, cluster[1].connect() as consumer:
        consumer.fetch(topic, max_wait_ms=2500, min_bytes=1)
        assert client.produce(topic, [b"a"]).error_code == Error.NONE


def test_a_failed_directory_gives_up_its_leaders_and_the_other_goes_on(new_cluster, topic):
    cluster = new_cluster(2, start=False)
    directories = [cluster[2].directory / name for name in ("data", "second")]
    cluster[2].config["log.dirs"] = ",".join(map(str, directories))
    cluster.start()
    cluster.create_topic(topic, assignment=[[2, 1]] * 2, config={"internal.segment.bytes": 100})
    (path,) = wait_until(lambda: list(directories[1].glob(f"{topic}-*")), "the placement")
    doomed = int(path.name.rpartition("-")[2])
    for index in range(2):
        acknowledged(cluster[2], topic, [b"before"], index)

    # The next segment cannot be created where a file has taken the place of the directory.
    shutil.rmtree(directories[1])
    directories[1].touch()
    with cluster[2].connect() as client:
        assert client.produce(topic, [b"x"], doomed).error_code == Error.KAFKA_STORAGE_ERROR
        wait_until(lambda: described(cluster[1], topic, doomed).leader_id == 1, "the failover")
        assert client.produce(topic, [b"after"], 1 - doomed).base_offset == 1
        results = client.call("describe_log_dirs", 4, topics=None).results
    assert [result.error_code for result in results] == [Error.NONE, Error.KAFKA_STORAGE_ERROR]
    assert acknowledged(cluster[1], topic, [b"after"], doomed) == 1
    assert cluster[2].metrics().value("klamm_replicas", role="offline") == 1


@pytest.mark.full
def test_tombstones_outlive_their_retention_while_a_replica_is_away(new_cluster, topic):
    cluster = new_cluster(2, {"log.cleaner.backoff.ms": 20})
    config = {
        "cleanup.policy": "compact",
        "delete.retention.ms": 0,
        "min.cleanable.dirty.ratio": 0,
        "internal.segment.bytes": 100,
    }
    cluster.create_topic(topic, assignment=[[1, 2]], config=config)
    acknowledged(cluster[1], topic, [Record(b"secret", b"key")])
    cluster[2].stop()
    acknowledged(cluster[1], topic, [Record(None, b"key")])

    def compact_once_more():
        """Writes a value, and goes on replacing it until the cleaner has removed it."""
        with cluster[1].connect() as client:
            first = client.produce(topic, [Record(b"first", b"filler")]).base_offset

            def is_removed():
                client.produce(topic, build_batch([Record(b"later", b"filler")]))
                return first not in [record.offset for record in client.read_all(topic)]

            wait_until(is_removed, "a round of compaction")
            return [record.value for record in client.read_all(topic) if record.key == b"key"]

    assert [compact_once_more() for _ in range(3)][-1] == [None]
    cluster[2].start()
    wait_for_isr(cluster[1], topic, [1, 2])
    wait_until(lambda: compact_once_more() == [], "the tombstone to go")
    wait_until(lambda: b"secret" not in stored_values(cluster[2], topic), "the value to go")
