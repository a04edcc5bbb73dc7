"""The request generators' model of the brokers' state, and their random choices.

The model is updated only from Kafka's responses, and holds Kafka's ids.

If a request has several errors, the brokers may report different ones. So an invalid value that is
known to compete with others is sent only in an otherwise valid request."""

import random
import time
from dataclasses import dataclass, field


def request_generator(weight):
    """Marks a request generator: a function that takes a Model and a version, and returns a request
    of the API that it is named after. weight is its relative frequency."""

    def mark(function):
        function.weight = weight
        return function

    return mark


def generators_in(*modules):
    return [f for module in modules for f in vars(module).values() if hasattr(f, "weight")]


@dataclass
class Consumer:
    epoch: int
    assigned: list
    is_static: bool
    is_epoch_fresh: bool = False  # The last response bumped the epoch.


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
class Model:
    seed: int
    prefix: str  # Starts every name, so that sequences share no resources.
    topic_ids: dict = field(default_factory=dict)  # By name.
    partition_counts: dict = field(default_factory=dict)  # By name.
    end_offsets: dict = field(default_factory=dict)  # By name and partition.
    # The next sequence number, by partition, producer id and epoch.
    sequences: dict = field(default_factory=dict)
    with_deleted_records: set = field(
        default_factory=set
    )  # Names of topics that DeleteRecords was sent for.
    members: dict = field(default_factory=dict)  # By group. There is at most one in each.
    consumers: dict = field(default_factory=dict)  # By group and member id.
    topologies: dict = field(default_factory=dict)  # By Streams group.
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

    def usually(self, usual, *odd):
        return self.one_of(*odd) if self.chance(0.12) else usual

    def some(self, make):
        """Returns a short list of generated items, which is occasionally empty."""
        return [make() for _ in range(self.usually(self.one_of(1, 1, 2), 0, 3))]

    def distinct(self, make, key=lambda item: item):
        return list({key(item): item for item in self.some(make)}.values())

    def any_topic_name(self):
        odd = ("", ".", "..", self.prefix + "bad name", self.prefix + "x" * 250, self.prefix + "é")
        return self.usually(self.prefix + self.one_of("a", "b", "c", "d.e", "d_e"), *odd)

    def topic_name(self):
        """Usually returns the name of an existing topic."""
        if self.topic_ids and self.chance(0.85):
            return self.one_of(*sorted(self.topic_ids))
        return self.any_topic_name()

    def topic_id(self, name):
        return self.topic_ids.get(name) or name.encode()[::-1][:16].ljust(16, b"?")

    def name_of(self, topic):
        return next((name for name, i in self.topic_ids.items() if i == topic["topic_id"]), "")

    def topic(self, name_field):
        """Returns a topic's name and id. The codec sends whichever the request version has."""
        name = self.topic_name()
        return {name_field: name, "topic_id": self.topic_id(name)}

    def partition(self):
        return self.usually(self.one_of(0, 0, 1), 2, 99, -1)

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
        return self.usually(self.one_of(0, end, self.random.randint(0, end)), -1, -5, end + 1)

    def leader_epoch(self):
        return self.usually(self.one_of(-1, 0), 1, 7, -2)

    def timestamp(self):
        return self.now_ms + self.random.randint(-20, 20)

    def group_name(self):
        return self.prefix + self.usually(self.one_of("g", "h"), "never used", "é")
