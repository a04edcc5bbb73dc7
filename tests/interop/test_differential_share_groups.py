"""Seeded sequences of requests to the share coordinator, and to the group coordinator for share
groups, have the same results on Klamm and on Kafka.

A sequence runs on one broker and then on the other, and its choices depend only on the seed and on
the results so far. Epochs of groups and members are left out, because the brokers count them
differently, and so are the intended differences in docs/reference/compatibility.md.
"""

import random

import pytest

from support.errors import Error
from support.share_groups import (
    FAST_HEARTBEATS,
    ShareMember,
    alter_offsets,
    delete_group,
    delete_offsets,
    describe_offsets,
    describe_share_group,
)
from support.share_state import ShareState
from support.util import unique, wait_until

pytestmark = pytest.mark.full

BROKER_CONFIG = FAST_HEARTBEATS | {
    "group.share.max.size": 3,
    "offsets.topic.num.partitions": 2,
    "share.coordinator.snapshot.update.records.per.snapshot": 5,
}
SEEDS = range(1, 4)


def random_batches(rng):
    """Batches in order and without overlaps, as a partition leader writes them."""
    bounds = sorted(rng.sample(range(40), 2 * rng.randrange(4)))
    pairs = zip(bounds[::2], bounds[1::2], strict=True)
    return [(first, last, rng.choice([0, 2, 4]), rng.randrange(1, 4)) for first, last in pairs]


def comparable(result):
    """The result without its message, and with a state for each offset in place of batches."""
    fields = {key: value for key, value in result.items() if key != "error_message"}
    fields["state_batches"] = {
        offset: (batch.delivery_state, batch.delivery_count)
        for batch in fields.get("state_batches", ())
        for offset in range(batch.first_offset, batch.last_offset + 1)
    }
    return fields


def state_sequence(client, name, seed):
    rng = random.Random(seed)
    state = ShareState(client, name, client.create_topic(name))
    state_epoch, leader_epoch, start_offset = 1, 1, 0
    for _ in range(200):
        step = rng.choices(["initialize", "read", "write", "summary", "delete"], [2, 6, 10, 3, 1])[
            0
        ]
        if step == "initialize":
            state_epoch, start_offset = state_epoch + 1, rng.randrange(3)
            # Kafka remembers the leader epoch of the replaced state until it is deleted.
            leader_epoch += 1
            yield step, comparable(state.initialize(state_epoch, rng.choice([-1, start_offset])))
            yield step, comparable(state.initialize(state_epoch - 1, 0))
            yield step, comparable(state.summary())
            yield step, comparable(state.read(leader_epoch))
        elif step == "read":
            leader_epoch += rng.random() < 0.2
            yield step, comparable(state.read(leader_epoch))
            yield step, comparable(state.read(leader_epoch - 1))
        elif step == "write":
            start_offset += rng.randrange(2)
            result = state.write(
                *random_batches(rng),
                version=rng.randrange(2),
                state_epoch=rng.choice([state_epoch] * 8 + [state_epoch - 1]),
                leader_epoch=rng.choice([leader_epoch] * 8 + [leader_epoch - 1]),
                start_offset=rng.choice([start_offset, -1]),
                delivery_complete_count=rng.randrange(9),
            )
            yield step, comparable(result)
        elif step == "summary":
            yield step, comparable(state.summary(rng.randrange(2)))
        else:
            yield step, comparable(state.delete())


class GroupSequence:
    def __init__(self, client, name, seed):
        self.client, self.group, self.rng = client, name, random.Random(seed)
        self.sizes = {f"{name}-a": 1, f"{name}-b": 3}
        self.ids = {topic: client.create_topic(topic, size) for topic, size in self.sizes.items()}
        self.names = [*self.sizes, f"{name}-missing"]
        for topic in self.sizes:
            client.produce(topic, [b"job"] * 9)
        client.wait_for_group_coordinator(name)
        self.members = {}  # Each member that has joined, and its topics.

    def __iter__(self):
        steps = {
            self.join: 3,
            self.leave: 6,
            self.bad_heartbeat: 2,
            self.describe: 3,
            self.describe_offsets: 4,
            self.alter_offsets: 3,
            self.delete_offsets: 2,
            self.delete: 1,
            self.use_as_consumer_group: 1,
        }
        for step in self.rng.choices(list(steps), list(steps.values()), k=80):
            yield step.__name__, step()

    def settle(self):
        """Waits until every subscribed partition is assigned, and every member has its topics."""
        subscribed = {topic for topics in self.members.values() for topic in topics}
        wanted = {
            (self.ids[t], i) for t in subscribed & set(self.ids) for i in range(self.sizes[t])
        }

        def is_settled():
            assert all(member.heartbeat().error_code == Error.NONE for member in self.members)
            return {entry for member in self.members for entry in member.assigned} == wanted

        wait_until(is_settled)

    def join(self):
        member = ShareMember(self.client, self.group, f"m{self.rng.randrange(1 << 30)}")
        topics = self.rng.sample(self.names, self.rng.randint(1, 2))
        error = member.heartbeat(subscribed_topic_names=topics).error_code
        if error == Error.NONE:
            self.members[member] = topics
            self.settle()
        return error

    def leave(self):
        member = next(iter(self.members), ShareMember(self.client, self.group, "stranger"))
        self.members.pop(member, None)
        reply = member.heartbeat(member_epoch=-1)
        self.settle()
        return reply.error_code, reply.member_id, reply.member_epoch, reply.assignment

    def bad_heartbeat(self):
        member = next(iter(self.members), ShareMember(self.client, self.group, "stranger"))
        fields = self.rng.choice(
            [
                {"member_epoch": 9999},
                {"member_epoch": -2},
                {"member_epoch": 0},
                {"member_epoch": 1, "group_id": ""},
                {"member_epoch": 1, "member_id": " "},
            ]
        )
        return member.heartbeat(**fields).error_code

    def describe(self):
        found = describe_share_group(self.client, self.group, include_authorized_operations=True)
        members = sorted(
            (m.member_id, m.rack_id, m.client_host, sorted(m.subscribed_topic_names))
            for m in found.members
        )
        listed = self.client.call("list_groups", 5, types_filter=["Share"]).groups
        own = [dict(group) for group in listed if group.group_id == self.group]
        summary = (found.error_code, found.group_state, found.assignor_name)
        return summary, found.authorized_operations, members, own

    def describe_offsets(self):
        # Kafka retries for half a minute if a topic lacks a partition that is asked for.
        named = {name: range(self.sizes.get(name, 1)) for name in self.names}
        asked = self.rng.choice([None, named])
        result = describe_offsets(self.client, self.group, asked, self.rng.randrange(2))
        return result.error_code, sorted(
            (t.topic_name, any(t.topic_id), p.partition_index, p.error_code, p.start_offset, p.lag)
            for t in result.topics
            for p in t.partitions
        )

    def alter_offsets(self):
        offsets = [(index, self.rng.randrange(1, 9) * (index == 0)) for index in (0, 2)]
        reply = alter_offsets(self.client, self.group, self.rng.choice(list(self.ids)), offsets)
        errors = sorted(
            (p.partition_index, p.error_code) for t in reply.responses for p in t.partitions
        )
        return reply.error_code, errors

    def delete_offsets(self):
        reply = delete_offsets(self.client, self.group, self.rng.choice(self.names))
        return reply.error_code, [(t.topic_name, t.error_code) for t in reply.responses]

    def delete(self):
        return delete_group(self.client, self.group).error_code

    def use_as_consumer_group(self):
        if describe_share_group(self.client, self.group).error_code != Error.NONE:
            return None
        call, group = self.client.call, self.group
        fetched = call("offset_fetch", 9, groups=[{"group_id": group, "topics": None}]).groups[0]
        return (
            self.client.commit_offset(group, self.names[0], 1),
            (fetched.error_code, fetched.topics),
            call("offset_delete", 0, group_id=group).error_code,
            call("describe_groups", 6, groups=[group]).groups[0].error_code,
            call("consumer_group_describe", 1, group_ids=[group]).groups[0].error_code,
        )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("sequence", [state_sequence, GroupSequence], ids=["state", "groups"])
def test_both_brokers_answer_alike(kafka, broker, sequence, seed):
    name = unique()
    expected, actual = (list(sequence(node.connect(), name, seed)) for node in (kafka, broker))
    for number, (on_kafka, on_klamm) in enumerate(zip(expected, actual, strict=True)):
        assert on_klamm == on_kafka, f"step {number}, after {expected[max(number - 5, 0) : number]}"
