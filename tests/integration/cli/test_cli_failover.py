"""`klamm topic produce` and `consume` while brokers fail."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from support.cli import UNREACHABLE, Cli, klamm
from support.replicas import frozen, wait_for_isr
from support.util import wait_until


def test_nothing_is_lost_repeated_or_reordered_when_leaders_fail(new_cluster, topic, group):
    cluster = new_cluster(3, {"min.insync.replicas": 2}, controllers=1)
    cluster.create_topic(topic, 3, 3)
    cli = Cli(cluster.bootstrap)
    should_stop = threading.Event()
    seen = []
    shown = ("--format", r"%p %k %v\n")

    def write(producer):
        for count in itertools.count(100, 100):
            producer.stdin.write("".join(f"{i % 16}:{i}\n" for i in range(count - 100, count)))
            producer.stdin.flush()
            if should_stop.wait(0.01):
                return count
        return None

    def wait_for_progress():
        before = len(seen)
        wait_until(lambda: len({line.split()[0] for line in seen[before:]}) == 3, "each partition")

    with (
        ThreadPoolExecutor() as threads,
        cli.start("topic", "produce", topic, "--key-separator", ":") as producer,
        cli.start("topic", "consume", topic, "-f", "--group", group, *shown) as consumer,
    ):
        written = threads.submit(write, producer)
        reading = threads.submit(lambda: [seen.append(line) for line in consumer.stdout])
        for stop in ("kill", "stop"):
            wait_for_progress()
            with cluster.connect() as client:
                coordinator = cluster[client.find_coordinator(group)]
            leader = cluster.leader(topic) if stop == "kill" else coordinator
            follower = next(node for node in cluster.brokers if node is not leader)
            # The frozen follower holds back the acknowledgement of batches that the other follower
            # has copied, so the producer has to send them again.
            with frozen(follower):
                should_stop.wait(0.3)
                if stop == "kill":
                    leader.kill()
            if stop == "stop":
                leader.stop()
            leader.start()
            for partition in range(3):
                wait_for_isr(follower, topic, [n.node_id for n in cluster.brokers], partition)
        wait_for_progress()
        should_stop.set()
        count = written.result()
        assert producer.communicate(timeout=240) == (f"Wrote {count} records to {topic}.\n", "")
        wait_until(lambda: len(seen) >= count, "the consumer to catch up")
        consumer.terminate()
        reading.result()
        assert consumer.wait(240) == 0, consumer.stderr.read()

    stored = cli("topic", "consume", topic, *shown).stdout
    for printed in (seen, stored.splitlines()):
        by_key = {}
        for line in printed:
            by_key.setdefault(int(line.split()[1]), []).append(int(line.split()[2]))
        assert by_key == {key: list(range(key, count, 16)) for key in range(16)}


def test_an_offline_partition_is_reported_and_the_others_are_served(new_cluster, topic):
    cluster = new_cluster(2, controllers=1)
    kept, lost = cluster.brokers
    cluster.create_topic(topic, assignment=[[kept.node_id], [lost.node_id]])
    lost.stop()
    wait_until(lambda: cluster.partition(topic, 1).leader_id < 0)
    Cli(kept.bootstrap)("topic", "produce", topic, stdin="served\n")

    def gives_up(printed, *words, **options):
        """Repeats the command, since a busy machine may miss the short timeout at any step."""

        def attempt():
            shared = ("-b", kept.bootstrap, "--timeout", 1)
            result = klamm(*words, *shared, status=UNREACHABLE, **options)
            has_named_it = f"{topic}:1: the partition has no leader" in result.stderr
            return has_named_it and result.stdout == printed and result.stderr

        return wait_until(attempt, f"{words} to give up on the offline partition alone")

    assert "gave up reading" in gives_up("served\n", "topic", "consume", topic)
    produce = ("topic", "produce", topic, "--partition", 1)
    errors = gives_up(f"Wrote 0 records to {topic}.\n", *produce, stdin="refused\n")
    assert "everything before line 1 was written" in errors
