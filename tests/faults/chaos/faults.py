"""The faults, and the random choice of the faults in each round.

Each fault is a context manager that injects the fault on entry and ends it on exit. It takes the
Deployment, the victim node and its own random.Random."""

import contextlib
import random
import shutil
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

from faults.chaos import disks, network
from faults.chaos.balancing import balance, decommission, drain
from faults.chaos.deployment import (
    PARTITIONS,
    REPLICAS,
    SHORT_TIMEOUT,
    partitions_of,
    split_partition,
)
from faults.chaos.progress import EVERYTHING, METADATA, PLAIN_RECORDS
from faults.chaos.slowdown import slowed
from faults.chaos.store import fail_store
from faults.chaos.voter_changes import add_voter, remove_voter, replace_voter
from support.disk import CHANGES, SlowIO
from support.fetching import wanted
from support.node import Klamm
from support.quorum import metadata_dir
from support.replicas import frozen
from support.util import wait_until
from support.wire import encode_request, frame

# The settings that a clone does not copy from the original node, and how long the clone is given to
# try to register.
_OWN_SETTINGS = ("log.dirs", "advertised.listeners")
_CLONE_START_SECONDS = 1.5


@contextlib.contextmanager
def kill(deployment, victim, _):
    deployment.end(victim, kill=True)
    yield
    deployment.start(victim)


@contextlib.contextmanager
def stop(deployment, victim, _):
    deployment.end(victim, kill=False)
    yield
    deployment.start(victim)


@contextlib.contextmanager
def pause(_, victim, __):
    with frozen(victim):
        yield


@contextlib.contextmanager
def kill_twice(deployment, victim, rng):
    """Kills and restarts the victim twice, so that the second kill can interrupt its startup."""
    with kill(deployment, victim, rng):
        pass
    yield
    with kill(deployment, victim, rng):
        pass


@contextlib.contextmanager
def kill_all(deployment, _, rng):
    with contextlib.ExitStack() as stack:
        for node in rng.sample(deployment.nodes, len(deployment.nodes)):
            stack.enter_context(kill(deployment, node, rng))
        yield


@contextlib.contextmanager
def wipe_disk(deployment, victim, rng):
    with kill(deployment, victim, rng):
        disks.wipe(victim)
        yield


@contextlib.contextmanager
def wipe_metadata(deployment, victim, rng):
    """Deletes a voter's whole metadata log directory, or only libraft's subdirectory."""
    with kill(deployment, victim, rng):
        shutil.rmtree(metadata_dir(victim) / rng.choice(["", "raft"]))
        yield


@contextlib.contextmanager
def lose_tails(deployment, victim, rng):
    """Truncates the active segments by a random amount, as a power cut would."""
    with kill(deployment, victim, rng):
        disks.shorten_logs(victim, lambda size: max(size - rng.randrange(3000), 0))
        yield


@contextlib.contextmanager
def kill_all_and_damage(deployment, victim, rng):
    """Kills every node. The victim loses half of each active segment or its whole disk, and is
    often restarted last."""
    for node in deployment.nodes:
        # Pause all nodes first, so that none sees another die and shrinks an ISR.
        node.signal(signal.SIGSTOP)
    for node in deployment.nodes:
        deployment.end(node, kill=True)
    if rng.random() < 0.7:
        disks.shorten_logs(victim, lambda size: size // 2)
    else:
        disks.wipe(victim)
    yield
    starts_last = rng.random() < 0.6
    for node in rng.sample(deployment.nodes, len(deployment.nodes)):
        if node is not victim or not starts_last:
            deployment.start(node)
    if starts_last:
        time.sleep(slowed(rng.uniform(1, 3)))
        deployment.start(victim)


@contextlib.contextmanager
def restore_disk(deployment, victim, rng):
    """Restores a backup that was taken while the node was paused or after a clean shutdown."""
    backup = deployment.cluster.directory / f"backup-{victim.node_id}"
    with rng.choice([pause, stop])(deployment, victim, rng):
        disks.copy(victim.data_dir, backup)
    yield
    with kill(deployment, victim, rng):
        disks.wipe(victim)
        disks.copy(backup, victim.data_dir)
    shutil.rmtree(backup)


@contextlib.contextmanager
def clone_disk(deployment, victim, _):
    """Starts a second process on a copy of the victim's disk, with other ports. The clone may wait
    or exit, but must not replace the victim in the metadata."""
    directory = deployment.cluster.directory / f"clone-{victim.node_id}"
    config = {k: v for k, v in victim.config.items() if k not in _OWN_SETTINGS}
    clone = Klamm(directory, config, node_id=victim.node_id, roles=",".join(victim.roles))
    SlowIO(clone)  # Resolves the controllers' names.
    try:
        with frozen(victim):
            disks.copy(victim.data_dir, clone.data_dir)
        wait_until(lambda: not deployment.problem(), "the original to recover from being copied")
        clone.start(wait=False)
        time.sleep(slowed(_CLONE_START_SECONDS))
        yield
        victim.check()
        for node in deployment.brokers:
            with contextlib.suppress(OSError), node.connect(**SHORT_TIMEOUT) as client:
                ports = [broker.port for broker in client.metadata().brokers]
                assert clone.port not in ports, f"the clone has replaced {victim}"
    finally:
        if clone.process:
            clone.process.kill()
            clone.wait_exit()
        clone.close()
        shutil.rmtree(clone.data_dir)


@contextlib.contextmanager
def fill_disk(deployment, victim, _):
    """Fills the victim's disk, as another program might."""
    disk = deployment.small_disks[victim]
    disk.fill()
    yield
    disk.free()


@contextlib.contextmanager
def slow_disk(deployment, victim, rng):
    """Delays some kinds of the victim's file operations, on its data and its metadata."""
    steps = rng.choice(["sync", "write", "read", "late_read", CHANGES])
    with deployment.slow_io[victim].delay(steps, _files_of(victim), rng.choice([5, 50, 300])):
        yield


@contextlib.contextmanager
def hang_disk(deployment, victim, rng):
    """Blocks the victim's writes or syncs, which then complete late."""
    with deployment.slow_io[victim].hold(rng.choice(["sync", CHANGES]), _files_of(victim)):
        yield


def _files_of(node):
    """A pattern for the node's data directory, which may be the mount point of a SmallDisk."""
    return f"{node.directory.resolve()}/@(data|mount)?(/*)"


@contextlib.contextmanager
def hang_dns(deployment, _, rng):
    """Makes every node's name look-ups hang or fail, and then resets the connections between the
    nodes, so that they have to connect again."""
    with contextlib.ExitStack() as stack:
        hangs = rng.random() < 0.7
        for slow_io in deployment.slow_io.values():
            stack.enter_context(slow_io.hold("lookup") if hangs else slow_io.fail_lookups())
        ids = [node.node_id for node in deployment.nodes]
        flows = {flow for a in ids for b in ids if a != b for flow in network.calls(a, b)}
        with deployment.network.cut(flows, resets=True):
            time.sleep(slowed(0.2))
        yield


@contextlib.contextmanager
def pause_consumers(_, victim, __):
    """Sends the victim many fetches of every partition, on connections that read no response."""
    topics = [
        topic
        for name, count in PARTITIONS.items()
        for topic in wanted(name, dict.fromkeys(range(count), 0))
    ]
    requests = frame(encode_request("fetch", 12, {"topics": topics})) * 200
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            with contextlib.suppress(OSError):
                client = stack.enter_context(victim.connect(**SHORT_TIMEOUT))
                client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                client.send_bytes(requests)
        yield


def _cut(deployment, rng, kind, pairs):
    flows = {flow for a, b in pairs for flow in kind(a, b)}
    return deployment.network.cut(flows, resets=rng.random() < 0.4)


def _others(deployment, victim):
    return [node.node_id for node in deployment.nodes if node is not victim]


def isolate(deployment, victim, rng):
    """Cuts the victim off from the other nodes, and sometimes from the clients too."""
    others = _others(deployment, victim) + rng.choice([[], [], [network.CLIENTS]])
    return _cut(deployment, rng, network.both_ways, [(victim.node_id, o) for o in others])


def split(deployment, victim, rng):
    """Partitions the nodes into two sides. The clients can reach both sides."""
    others = rng.sample(_others(deployment, victim), len(deployment.nodes) - 1)
    count = len(deployment.nodes) // 2 - 1
    ours, theirs = [victim.node_id, *others[:count]], others[count:]
    return _cut(deployment, rng, network.both_ways, [(a, b) for a in ours for b in theirs])


def cut_link(deployment, victim, rng, count=1):
    """Cuts the links between the victim and `count` other nodes. All other links stay up."""
    others = rng.sample(_others(deployment, victim), count)
    return _cut(deployment, rng, network.both_ways, [(victim.node_id, o) for o in others])


def cut_two_links(deployment, victim, rng):
    return cut_link(deployment, victim, rng, 2)


def _cut_one_way(deployment, victim, rng, is_outward):
    others = _others(deployment, victim)
    others = rng.sample(others, rng.choice([1, 2, len(others), len(others)]))
    pairs = [(victim.node_id, o) if is_outward else (o, victim.node_id) for o in others]
    return _cut(deployment, rng, rng.choice([network.calls, network.bytes_from]), pairs)


def cut_outward(deployment, victim, rng):
    return _cut_one_way(deployment, victim, rng, True)


def cut_inward(deployment, victim, rng):
    return _cut_one_way(deployment, victim, rng, False)


def drop_replies(deployment, victim, rng):
    """Blocks the victim's responses to clients, whose requests still take effect."""
    flows = {network.Flow(network.CLIENTS, victim.node_id, True)}
    return deployment.network.cut(flows, resets=rng.random() < 0.8)


def _try_call(broker, api, version, **fields):
    """Sends a request and ignores a failure, which a concurrent fault may cause."""
    with contextlib.suppress(OSError), broker.connect(**SHORT_TIMEOUT) as client:
        client.call(api, version, timeout_ms=1000, **fields)


@contextlib.contextmanager
def reassign(deployment, victim, rng):
    """Asks the victim to reassign three partitions, and sometimes cancels the last reassignment. At
    the end it requests a preferred leader election."""

    def move(topic_partition, replicas):
        topic, index = split_partition(topic_partition)
        wanted = [{"name": topic, "partitions": [{"partition_index": index, "replicas": replicas}]}]
        _try_call(victim, "alter_partition_reassignments", 1, topics=wanted)

    moved = rng.sample(partitions_of(*PARTITIONS), 3)
    for topic_partition in moved:
        move(topic_partition, rng.sample(list(deployment.addresses), REPLICAS))
    if rng.random() < 0.3:
        move(moved[-1], None)
    yield
    _try_call(victim, "elect_leaders", 2, election_type=0, topic_partitions=None)


@dataclass(frozen=True)
class FaultKind:
    fault: Callable
    victims: str = "nodes"  # The attribute of Deployment that lists the possible victims.
    kills: bool = False
    loses_data: bool = False
    # The client operations that must still succeed during this fault, if it is the only fault.
    must_progress: frozenset = frozenset()

    @property
    def name(self):
        return self.fault.__name__


KINDS = (
    FaultKind(kill, kills=True, must_progress=EVERYTHING),
    FaultKind(stop, must_progress=EVERYTHING),
    FaultKind(pause, must_progress=EVERYTHING),
    FaultKind(kill_twice, kills=True),
    FaultKind(kill_all, kills=True),
    FaultKind(wipe_disk, kills=True, loses_data=True),
    FaultKind(wipe_metadata, "voters", kills=True, loses_data=True),
    FaultKind(lose_tails, "brokers", kills=True, loses_data=True),
    FaultKind(kill_all_and_damage, "brokers", kills=True, loses_data=True),
    FaultKind(restore_disk, kills=True, loses_data=True),
    FaultKind(clone_disk, loses_data=True, must_progress=EVERYTHING),
    FaultKind(fill_disk, "small_disks", must_progress=EVERYTHING),
    FaultKind(slow_disk),
    FaultKind(hang_disk),
    FaultKind(hang_dns, must_progress=EVERYTHING),
    FaultKind(pause_consumers, "brokers", must_progress=EVERYTHING),
    FaultKind(fail_store, must_progress=PLAIN_RECORDS),
    FaultKind(isolate, must_progress=EVERYTHING),
    FaultKind(split),
    FaultKind(cut_link, must_progress=PLAIN_RECORDS),
    FaultKind(cut_two_links, must_progress=METADATA),
    FaultKind(cut_outward, must_progress=METADATA),
    FaultKind(cut_inward, must_progress=METADATA),
    FaultKind(drop_replies, "brokers"),
    FaultKind(reassign, "brokers"),
    FaultKind(balance, "brokers"),
    FaultKind(decommission, "brokers", must_progress=EVERYTHING),
    FaultKind(drain, "brokers", must_progress=EVERYTHING),
    # These count as killing a node, because a smaller quorum cannot afford to lose a disk as well.
    FaultKind(add_voter, "voters", kills=True, must_progress=EVERYTHING),
    FaultKind(remove_voter, "voters", kills=True, must_progress=EVERYTHING),
    FaultKind(replace_voter, "voters", kills=True, loses_data=True, must_progress=EVERYTHING),
)

_NEED_SEVERAL_VOTERS = (wipe_metadata, remove_voter, replace_voter)


def needs_small_disks(fault_names):
    return not fault_names or fill_disk.__name__ in fault_names


def needs_store(fault_names, seed):
    """With all faults, two seeds in three have tiered topics."""
    return fail_store.__name__ in fault_names if fault_names else seed % 3 != 0


@dataclass
class Injection:
    kind: FaultKind
    victim: object
    delay: float  # In seconds, like the duration.
    duration: float
    rng: random.Random
    # If true, the fault lasts until every operation in kind.must_progress has succeeded.
    awaits_clients: bool = False

    def __str__(self):
        until = ", and until the clients make progress" if self.awaits_clients else ""
        span = f"for {self.duration:.2f} s{until}"
        return f"{self.kind.name} node {self.victim.node_id} at {self.delay:.2f} s {span}"


def _may_overlap(kind, others):
    """Whether a fault of this kind may overlap with `others`. Klamm promises nothing when two disks
    are lost. clone_disk always runs alone, because a clone may legitimately replace an original
    that another fault has cut off. The balancer runs one plan at a time."""
    together = [kind, *others]
    if any(k.fault is clone_disk for k in together):
        return False
    if sum(k.fault in (balance, decommission, drain) for k in together) > 1:
        return False
    if any(k.fault in (kill_all, kill_all_and_damage) for k in together):
        return sum(k.fault not in (split, cut_link) for k in together) == 1 and kind not in others
    return not any(k.loses_data for k in together) or sum(k.kills for k in together) == 1


class FaultScheduler:
    """Chooses each round's faults. The first fault of each round cycles through a shuffled list of
    the kinds, so that even a short run covers every kind."""

    def __init__(self, deployment, seed, names=None):
        self._stage = deployment
        self._seed = seed
        self._kinds = [
            kind
            for kind in KINDS
            if (not names or kind.name in names)
            and (kind.fault not in _NEED_SEVERAL_VOTERS or len(deployment.voters) > 1)
            and (kind.fault is not fail_store or deployment.store)
        ]
        self._shuffled_kinds = random.Random(seed).sample(self._kinds, len(self._kinds))

    def plan_round(self, number):
        """Returns one to three overlapping injections, each with a different victim."""
        rng = random.Random(f"{self._seed} {number}")
        kinds = [self._shuffled_kinds[number % len(self._shuffled_kinds)]]
        for kind in rng.choices(self._kinds, k=rng.choice([0, 1, 1, 2, 2])):
            if _may_overlap(kind, kinds):
                kinds.append(kind)
        injections = []
        for kind in kinds:
            own = random.Random(rng.random())
            if victim := self._choose_victim(
                kind, [injection.victim for injection in injections], own
            ):
                delay = own.uniform(0, 1) if injections else 0
                duration = own.choice([own.uniform(0.02, 0.4), *[own.uniform(0.8, 1.8)] * 2])
                injections.append(Injection(kind, victim, delay, duration, own))
        first = injections[0]
        if (
            len(injections) == 1
            and first.kind.must_progress
            and self._stage.voters != [first.victim]
        ):
            first.awaits_clients = True
        return injections

    def _choose_victim(self, kind, taken, rng):
        """Picks an eligible node at random, with a bias towards the active controller."""
        deployment = self._stage
        eligible = [
            node
            for node in getattr(deployment, kind.victims)
            if node not in taken and not (kind.loses_data and deployment.voters == [node])
        ]
        if not eligible:
            return None
        anyone, wants_controller = rng.choice(eligible), rng.random() < 0.3
        controller = wants_controller and deployment.controller()
        return controller if controller in eligible else anyone
