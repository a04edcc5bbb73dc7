"""Each anomaly is found in a small history that has it, and none in one that is sound."""

import pytest

from faults.chaos import checker
from faults.chaos import history as h

P, Q = "t-0", "t-1"


def written(*values, transaction=None, topic_partition=P, first=0):
    """Sent and acknowledged, at consecutive offsets."""
    return [
        event
        for offset, value in enumerate(values, first)
        for event in (
            h.Sent(topic_partition, value, transaction),
            h.Acknowledged(topic_partition, offset, value),
        )
    ]


def sent(*values, transaction=None):
    return [h.Sent(P, value, transaction) for value in values]


def final(*values, hidden=(), topic_partition=P):
    stored = list(enumerate(values))
    return h.FinalLog(topic_partition, stored, [pair for pair in stored if pair[1] not in hidden])


def read(offset, consumer="c", **fields):
    return h.Read(consumer, P, offset, f"a:{offset}", **fields)


THREE = [*written("a:0", "a:1", "a:2"), final("a:0", "a:1", "a:2")]
ABORTED = [
    *written("a:0", transaction="a#0"),
    h.OffsetSent("g", P, 7, "a#0"),
    h.Ended("a#0", h.ABORTED),
]
IN_DOUBT = [
    *written("a:0", transaction="a#0"),
    *written("a:1", transaction="a#0", topic_partition=Q),
    h.OffsetSent("g", P, 7, "a#0"),
    h.Ended("a#0", h.UNKNOWN),
]
IN_DOUBT_ABORTED = [
    *IN_DOUBT,
    final("a:0", hidden=["a:0"]),
    final("a:1", hidden=["a:1"], topic_partition=Q),
]

SOUND = {
    "nothing": [],
    "everything read": [*THREE, read(0), read(1), read(2)],
    "an unacknowledged record kept": [*sent("a:0"), final("a:0")],
    "an unacknowledged record dropped": [*sent("a:0", "a:1"), final("a:1")],
    "a record acknowledged without its offset": [
        *sent("a:0"),
        h.Acknowledged(P, None, "a:0"),
        final("a:0"),
    ],
    "a record sent again under a new epoch": [
        *written("a:0", "a:0"),
        h.EpochBumped(P, 1, 1),
        final("a:0", "a:0"),
    ],
    "two producers interleaved": [*written("a:5", "b:0", "a:6"), final("a:5", "b:0", "a:6")],
    "reading again after a rebalance": [*THREE, read(0), read(1), h.Assigned("c", P), read(0)],
    "a partition handed on": [*THREE, read(0, "c", group="g"), read(1, "d", group="g")],
    "an aborted record read uncommitted": [
        *ABORTED,
        read(0, wants_committed=False),
        final("a:0", hidden=["a:0"]),
    ],
    "an aborted record passed over": [
        *written("a:0"),
        *sent("b:0", transaction="b#0"),
        *written("a:2", first=2),
        h.Ended("b#0", h.ABORTED),
        read(0, group="g"),
        read(2, group="g"),
        final("a:0", "b:0", "a:2", hidden=["b:0"]),
    ],
    "a doubtful commit that happened": [*IN_DOUBT, final("a:0"), final("a:1", topic_partition=Q)],
    "a doubtful commit that did not": IN_DOUBT_ABORTED,
    "a fetch that overlaps a commit": [h.OffsetCommitted("g", P, 5), h.OffsetFetched("g", P, 4, 0)],
    "another group's offset": [h.OffsetCommitted("g", P, 5), h.OffsetFetched("h", P, -1, 1)],
    "one replica compacted further": [
        h.FinalReplica(P, 1, [(0, 10), (1, 11)], is_whole=False),
        h.FinalReplica(P, 2, [(1, 11)], is_whole=False),
    ],
    "metadata kept": [h.MetadataChanged("x"), h.FinalMetadata(1, ["x", "y"])],
}

ANOMALOUS = {
    "an acknowledged record is gone": ([*written("a:0", "a:1"), final("a:0")], {checker.LOST}),
    "a record acknowledged without its offset is gone": (
        [*sent("a:0"), h.Acknowledged(P, None, "a:0"), final()],
        {checker.LOST},
    ),
    "a record that was read is gone": ([*sent("a:0"), read(0), final()], {checker.LOST}),
    "a committed record is hidden": (
        [
            *written("a:0", transaction="a#0"),
            h.Ended("a#0", h.COMMITTED),
            final("a:0", hidden=["a:0"]),
        ],
        {checker.LOST},
    ),
    "a record that was shown is hidden": ([*IN_DOUBT_ABORTED, read(0)], {checker.LOST}),
    "a record is stored twice": (
        [*written("a:0", "a:1"), final("a:0", "a:1", "a:0")],
        {checker.DUPLICATED},
    ),
    "a record is stored twice under one later epoch": (
        [*sent("a:0"), h.EpochBumped(P, 0, 1), h.EpochBumped(P, 1, 1), final("a:0", "a:0")],
        {checker.DUPLICATED},
    ),
    "the log is out of order": ([*sent("a:9", "a:10"), final("a:10", "a:9")], {checker.REORDERED}),
    "a consumer goes back": ([*THREE, read(1), read(0)], {checker.REORDERED}),
    "a consumer gets a record twice": ([*THREE, read(1), read(1)], {checker.REORDERED}),
    "a consumer skips": ([*THREE, read(0), read(2)], {checker.SKIPPED}),
    "a group skips": (
        [*THREE, read(0, "c", group="g"), read(2, "d", group="g")],
        {checker.SKIPPED},
    ),
    "a record comes from nowhere": ([final("a:0")], {checker.NEVER_SENT}),
    "a record is in the wrong partition": (
        [*sent("a:0"), final("a:0", topic_partition=Q)],
        {checker.NEVER_SENT},
    ),
    "an aborted record is read": (
        [*ABORTED, read(0), final("a:0", hidden=["a:0"])],
        {checker.ABORTED_READ},
    ),
    "an aborted record stays visible": ([*ABORTED, final("a:0")], {checker.ABORTED_READ}),
    "an aborted offset is fetched": (
        [*ABORTED, h.OffsetFetched("g", P, 7, 4)],
        {checker.ABORTED_READ},
    ),
    "half a transaction is visible": (
        [*IN_DOUBT, final("a:0"), final("a:1", hidden=["a:1"], topic_partition=Q)],
        {checker.TORN_TRANSACTION},
    ),
    "only a transaction's offset is committed": (
        [*IN_DOUBT_ABORTED, h.OffsetFetched("g", P, 7, 0)],
        {checker.TORN_TRANSACTION},
    ),
    "two records are acknowledged at one offset": (
        [*written("a:0"), *written("b:0")],
        {checker.TWO_VALUES},
    ),
    "a record that was read is replaced": (
        [*sent("a:0", "b:0"), read(0), final("b:0")],
        {checker.TWO_VALUES, checker.LOST},
    ),
    "a committed offset goes back": (
        [h.OffsetCommitted("g", P, 5), h.OffsetFetched("g", P, 4, 1)],
        {checker.OFFSET_WENT_BACK},
    ),
    "a fetched offset goes back": (
        [h.OffsetFetched("g", P, 5, 0), h.OffsetFetched("g", P, -1, 1)],
        {checker.OFFSET_WENT_BACK},
    ),
    "a transaction's offset is lost": (
        [
            h.OffsetSent("g", P, 7, "a#0"),
            h.Ended("a#0", h.COMMITTED),
            h.OffsetFetched("g", P, 6, 2),
        ],
        {checker.OFFSET_WENT_BACK},
    ),
    "a broker lacks a change": (
        [h.MetadataChanged("x"), h.FinalMetadata(1, ["x"]), h.FinalMetadata(2, [])],
        {checker.LOST_METADATA},
    ),
    "a replica is short": (
        [h.FinalReplica(P, 1, [(0, 10), (1, 11)]), h.FinalReplica(P, 2, [(0, 10)])],
        {checker.DIVERGED},
    ),
    "compacted replicas differ": (
        [h.FinalReplica(P, node, [(3, node)], is_whole=False) for node in (1, 2)],
        {checker.DIVERGED},
    ),
    "the cluster stays down": (
        [h.Failure(checker.NOT_RECOVERED, "t-0 has no leader")],
        {checker.NOT_RECOVERED},
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_history_passes(name):
    assert checker.check(SOUND[name]) == []


@pytest.mark.parametrize("name", ANOMALOUS)
def test_an_anomaly_is_named(name):
    events, kinds = ANOMALOUS[name]
    assert {anomaly.kind for anomaly in checker.check(events)} == kinds
