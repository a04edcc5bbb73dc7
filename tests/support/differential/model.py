"""What the request makers know, and the values that they choose from.

The world learns only from Kafka's replies, and holds Kafka's ids.

Of several faults in a request, the brokers may name different ones. So where a fault is known to
compete with others, it goes in a request that is otherwise right.
"""

import random
import time
from dataclasses import dataclass, field


def maker(weight):
    """Marks a function from a World and a version to a request of the API it is named after."""

    def mark(function):
        function.weight = weight
        return function

    return mark


def makers_in(*modules):
    return [f for module in modules for f in vars(module).values() if hasattr(f, "weight")]


@dataclass
class Consumer:
    epoch: int
    assigned: list
    is_static: bool
    is_epoch_fresh: bool = False  # The last reply raised it.


@dataclass
class Producer:
    producer_id: int
    epoch: int


@dataclass
class Member:
    member_id: str
    instance_id: str | None
    generation: int


@dataclass
class Session:
    session_id: int
    next_epoch: int
    version: int


@dataclass
class World:
    seed: int
    prefix: str  # Of every name, so that the sequence shares nothing with another.
    topic_ids: dict = field(default_factory=dict)  # By name.
    partition_counts: dict = field(default_factory=dict)  # By name.
    end_offsets: dict = field(default_factory=dict)  # By name and partition.
    sequences: dict = field(default_factory=dict)  # The next, by partition, producer and epoch.
    trimmed: set = field(default_factory=set)  # Names of topics that DeleteRecords was sent for.
    members: dict = field(default_factory=dict)  # By group. There is at most one in each.
    consumers: dict = field(default_factory=dict)  # By group and member id.
    producers: dict = field(default_factory=dict)  # By transactional id.
    ends_without_bump: set = field(default_factory=set)  # Of (transactional id, epoch).
    session: Session | None = None

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.now_ms = int(time.time() * 1000)

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def mostly(self, usual, *odd):
        return self.one_of(*odd) if self.chance(0.12) else usual

    def some(self, make):
        """A short list, now and then an empty one."""
        return [make() for _ in range(self.mostly(self.one_of(1, 1, 2), 0, 3))]

    def distinct(self, make, key=lambda item: item):
        return list({key(item): item for item in self.some(make)}.values())

    def any_topic_name(self):
        odd = ("", ".", "..", self.prefix + "bad name", self.prefix + "x" * 250, self.prefix + "é")
        return self.mostly(self.prefix + self.one_of("a", "b", "c", "d.e", "d_e"), *odd)

    def topic_name(self):
        """Mostly that of a topic which exists."""
        if self.topic_ids and self.chance(0.85):
            return self.one_of(*sorted(self.topic_ids))
        return self.any_topic_name()

    def topic_id(self, name):
        return self.topic_ids.get(name) or name.encode()[::-1][:16].ljust(16, b"?")

    def name_of(self, topic):
        return next((name for name, i in self.topic_ids.items() if i == topic["topic_id"]), "")

    def topic(self, name_field):
        """Both ways to name a topic. The codec sends the one that the version has."""
        name = self.topic_name()
        return {name_field: name, "topic_id": self.topic_id(name)}

    def partition(self):
        return self.mostly(self.one_of(0, 0, 1), 2, 99, -1)

    def partitions(self):
        return self.distinct(self.partition)

    def existing_partition(self):
        """A topic's name and an index, or None if there is no topic."""
        if not self.partition_counts:
            return None
        name = self.one_of(*sorted(self.partition_counts))
        return name, self.random.randrange(self.partition_counts[name])

    def offset(self, topic, partition):
        end = self.end_offsets.get((topic, partition), 0)
        return self.mostly(self.one_of(0, end, self.random.randint(0, end)), -1, -5, end + 1)

    def leader_epoch(self):
        return self.mostly(self.one_of(-1, 0), 1, 7, -2)

    def timestamp(self):
        return self.now_ms + self.random.randint(-20, 20)

    def group_name(self):
        return self.prefix + self.mostly(self.one_of("g", "h"), "never used", "é")
