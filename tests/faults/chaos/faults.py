"""The faults, and the drawing of a round of them.

Each fault is a context manager: it strikes on entry, and is over on exit. It takes the stage, its
victim, and a source of chance of its own."""

import contextlib
import random
import shutil
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from faults.chaos import disks, network
from faults.chaos.deployment import PARTITIONS, QUICK, REPLICAS, places, split_place
from faults.chaos.progress import EVERYTHING, METADATA, PLAIN_RECORDS
from faults.chaos.slowdown import slowed
from support.node import Klamm
from support.quorum import metadata_dir
from support.replicas import frozen
from support.util import wait_until

# What a clone does not share with its original, and the time that it gets to register.
_OWN_SETTINGS = ("log.dirs", "advertised.listeners")
_CLONE_START_SECONDS = 1.5


@contextlib.contextmanager
def kill(stage, victim, _):
    stage.end(victim, kill=True)
    yield
    stage.start(victim)


@contextlib.contextmanager
def stop(stage, victim, _):
    stage.end(victim, kill=False)
    yield
    stage.start(victim)


@contextlib.contextmanager
def pause(_, victim, __):
    with frozen(victim):
        yield


@contextlib.contextmanager
def kill_twice(stage, victim, chance):
    """The second time, in the middle of its start."""
    with kill(stage, victim, chance):
        pass
    yield
    with kill(stage, victim, chance):
        pass


@contextlib.contextmanager
def kill_all(stage, _, chance):
    with contextlib.ExitStack() as stack:
        for node in chance.sample(stage.nodes, len(stage.nodes)):
            stack.enter_context(kill(stage, node, chance))
        yield


@contextlib.contextmanager
def wipe_disk(stage, victim, chance):
    with kill(stage, victim, chance):
        disks.wipe(victim)
        yield


@contextlib.contextmanager
def wipe_metadata(stage, victim, chance):
    """All of a voter's, or only libraft's part."""
    with kill(stage, victim, chance):
        shutil.rmtree(metadata_dir(victim) / chance.choice(["", "raft"]))
        yield


@contextlib.contextmanager
def lose_tails(stage, victim, chance):
    """What a power cut does to the segments that are being written."""
    with kill(stage, victim, chance):
        disks.shorten_logs(victim, lambda size: max(size - chance.randrange(3000), 0))
        yield


@contextlib.contextmanager
def kill_all_and_damage(stage, victim, chance):
    """One broker loses half of each active segment, or all that it has. It often starts last."""
    for node in stage.nodes:
        node.signal(signal.SIGSTOP)  # So that none outlives another, and shrinks an ISR.
    for node in stage.nodes:
        stage.end(node, kill=True)
    if chance.random() < 0.7:
        disks.shorten_logs(victim, lambda size: size // 2)
    else:
        disks.wipe(victim)
    yield
    starts_last = chance.random() < 0.6
    for node in chance.sample(stage.nodes, len(stage.nodes)):
        if node is not victim or not starts_last:
            stage.start(node)
    if starts_last:
        time.sleep(slowed(chance.uniform(1, 3)))
        stage.start(victim)


@contextlib.contextmanager
def restore_disk(stage, victim, chance):
    """Goes back to a backup, which was taken while the node ran or after a clean shutdown."""
    backup = stage.cluster.directory / f"backup-{victim.node_id}"
    with chance.choice([pause, stop])(stage, victim, chance):
        disks.copy(victim.data_dir, backup)
    yield
    with kill(stage, victim, chance):
        disks.wipe(victim)
        disks.copy(backup, victim.data_dir)
    shutil.rmtree(backup)


@contextlib.contextmanager
def clone_disk(stage, victim, _):
    """A second process starts on a copy, with other ports. It may wait or exit, but not serve."""
    directory = stage.cluster.directory / f"clone-{victim.node_id}"
    config = {k: v for k, v in victim.config.items() if k not in _OWN_SETTINGS}
    clone = Klamm(directory, config, node_id=victim.node_id, roles=",".join(victim.roles))
    try:
        with frozen(victim):
            disks.copy(victim.data_dir, clone.data_dir)
        wait_until(lambda: not stage.trouble(), "the original to recover from being copied")
        clone.start(wait=False)
        time.sleep(slowed(_CLONE_START_SECONDS))
        yield
        victim.check()
        for node in stage.brokers:
            with contextlib.suppress(OSError), node.connect(**QUICK) as client:
                ports = [broker.port for broker in client.metadata().brokers]
                assert clone.port not in ports, f"the clone has replaced {victim}"
    finally:
        if clone.process:
            clone.process.kill()
            clone.wait_exit()
        clone.close()
        shutil.rmtree(clone.data_dir)


@contextlib.contextmanager
def fill_disk(stage, victim, _):
    """Another program takes every free block."""
    disk = stage.small_disks[victim]
    disk.fill()
    yield
    disk.free()


def _cut(stage, chance, kind, pairs):
    flows = {flow for a, b in pairs for flow in kind(a, b)}
    return stage.network.cut(flows, resets=chance.random() < 0.4)


def _others(stage, victim):
    return [node.node_id for node in stage.nodes if node is not victim]


def isolate(stage, victim, chance):
    """From the other nodes, and perhaps from the clients."""
    others = _others(stage, victim) + chance.choice([[], [], [network.CLIENTS]])
    return _cut(stage, chance, network.both_ways, [(victim.node_id, o) for o in others])


def split(stage, victim, chance):
    """Into two sides, which the clients can both reach."""
    others = chance.sample(_others(stage, victim), len(stage.nodes) - 1)
    count = len(stage.nodes) // 2 - 1
    ours, theirs = [victim.node_id, *others[:count]], others[count:]
    return _cut(stage, chance, network.both_ways, [(a, b) for a in ours for b in theirs])


def cut_link(stage, victim, chance, count=1):
    """Between the victim and one other node. The rest reach both."""
    others = chance.sample(_others(stage, victim), count)
    return _cut(stage, chance, network.both_ways, [(victim.node_id, o) for o in others])


def cut_two_links(stage, victim, chance):
    return cut_link(stage, victim, chance, 2)


def _cut_one_way(stage, victim, chance, is_outward):
    others = _others(stage, victim)
    others = chance.sample(others, chance.choice([1, 2, len(others), len(others)]))
    pairs = [(victim.node_id, o) if is_outward else (o, victim.node_id) for o in others]
    return _cut(stage, chance, chance.choice([network.calls, network.bytes_from]), pairs)


def cut_outward(stage, victim, chance):
    return _cut_one_way(stage, victim, chance, True)


def cut_inward(stage, victim, chance):
    return _cut_one_way(stage, victim, chance, False)


def drop_replies(stage, victim, chance):
    """Requests take effect, and the clients cannot tell."""
    flows = {network.Flow(network.CLIENTS, victim.node_id, True)}
    return stage.network.cut(flows, resets=chance.random() < 0.8)


def _try_call(broker, api, version, **fields):
    """Other faults may be in the way, so the request may come to nothing."""
    with contextlib.suppress(OSError), broker.connect(**QUICK) as client:
        client.call(api, version, timeout_ms=1000, **fields)


@contextlib.contextmanager
def reassign(stage, victim, chance):
    """Moves a few partitions through the victim, and then elects, or cancels."""

    def move(place, replicas):
        topic, index = split_place(place)
        wanted = [{"name": topic, "partitions": [{"partition_index": index, "replicas": replicas}]}]
        _try_call(victim, "alter_partition_reassignments", 1, topics=wanted)

    moved = chance.sample(places(*PARTITIONS), 3)
    for place in moved:
        move(place, chance.sample(list(stage.addresses), REPLICAS))
    if chance.random() < 0.3:
        move(moved[-1], None)
    yield
    _try_call(victim, "elect_leaders", 2, election_type=0, topic_partitions=None)


@dataclass(frozen=True)
class Kind:
    fault: Callable
    victims: str = "nodes"  # The attribute of the stage that lists them.
    kills: bool = False
    loses_data: bool = False
    spares: frozenset = frozenset()  # What must go on while it lasts, if it is the only fault.

    @property
    def name(self):
        return self.fault.__name__


KINDS = (
    Kind(kill, kills=True, spares=EVERYTHING),
    Kind(stop, spares=EVERYTHING),
    Kind(pause, spares=EVERYTHING),
    Kind(kill_twice, kills=True),
    Kind(kill_all, kills=True),
    Kind(wipe_disk, kills=True, loses_data=True),
    Kind(wipe_metadata, "voters", kills=True, loses_data=True),
    Kind(lose_tails, "brokers", kills=True, loses_data=True),
    Kind(kill_all_and_damage, "brokers", kills=True, loses_data=True),
    Kind(restore_disk, kills=True, loses_data=True),
    Kind(clone_disk, loses_data=True, spares=EVERYTHING),
    Kind(fill_disk, "small_disks", spares=EVERYTHING),
    Kind(isolate, spares=EVERYTHING),
    Kind(split),
    Kind(cut_link, spares=PLAIN_RECORDS),
    Kind(cut_two_links, spares=METADATA),
    Kind(cut_outward, spares=METADATA),
    Kind(cut_inward, spares=METADATA),
    Kind(drop_replies, "brokers"),
    Kind(reassign, "brokers"),
)


def needs_small_disks(fault_names):
    return not fault_names or fill_disk.__name__ in fault_names


@dataclass
class Blow:
    kind: Kind
    victim: object
    delay: float  # In seconds, like the duration.
    duration: float
    chance: random.Random
    awaits_clients: bool = False  # It then goes on until those that it spares have got on.

    def __str__(self):
        span = f"for {self.duration:.2f} s{', and until the clients get on' * self.awaits_clients}"
        return f"{self.kind.name} node {self.victim.node_id} at {self.delay:.2f} s {span}"


def _may_join(kind, others):
    """Klamm promises nothing about two lost disks. A clone comes alone, because it may rightly take
    the place of an original that another fault has cut off."""
    together = [kind, *others]
    if any(k.fault is clone_disk for k in together):
        return False
    if any(k.fault in (kill_all, kill_all_and_damage) for k in together):
        return sum(k.fault not in (split, cut_link) for k in together) == 1 and kind not in others
    return not any(k.loses_data for k in together) or sum(k.kills for k in together) == 1


class Dealer:
    """Each round's first fault comes from a shuffled deck, so that few rounds see every kind."""

    def __init__(self, stage, seed, names=None):
        self._stage = stage
        self._seed = seed
        self._kinds = [
            kind
            for kind in KINDS
            if (not names or kind.name in names)
            and (kind.fault is not wipe_metadata or len(stage.voters) > 1)
        ]
        self._deck = random.Random(seed).sample(self._kinds, len(self._kinds))

    def deal(self, number):
        """One to three blows that overlap, each at another node."""
        chance = random.Random(f"{self._seed} {number}")
        kinds = [self._deck[number % len(self._deck)]]
        for kind in chance.choices(self._kinds, k=chance.choice([0, 1, 1, 2, 2])):
            if _may_join(kind, kinds):
                kinds.append(kind)
        blows = []
        for kind in kinds:
            own = random.Random(chance.random())
            if victim := self._choose_victim(kind, [blow.victim for blow in blows], own):
                delay = own.uniform(0, 1) if blows else 0
                duration = own.choice([own.uniform(0.02, 0.4), *[own.uniform(0.8, 1.8)] * 2])
                blows.append(Blow(kind, victim, delay, duration, own))
        first = blows[0]
        if len(blows) == 1 and first.kind.spares and self._stage.voters != [first.victim]:
            first.awaits_clients = True
        return blows

    def _choose_victim(self, kind, taken, chance):
        """The active controller, more often than its share."""
        stage = self._stage
        eligible = [
            node
            for node in getattr(stage, kind.victims)
            if node not in taken and not (kind.loses_data and stage.voters == [node])
        ]
        if not eligible:
            return None
        anyone, wants_controller = chance.choice(eligible), chance.random() < 0.3
        controller = wants_controller and stage.controller()
        return controller if controller in eligible else anyone
