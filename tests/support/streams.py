"""Streams groups (KIP-1071): topologies, and a member that is driven request by request. A task is
a (subtopology id, partition) pair."""

import itertools

from support.errors import Error
from support.util import wait_until

QUICK_STREAMS_GROUPS = {
    "group.streams.assignment.interval.ms": 0,
    "group.streams.heartbeat.interval.ms": 500,
    "group.streams.initial.rebalance.delay.ms": 0,
    "group.streams.min.heartbeat.interval.ms": 100,
    "group.streams.min.session.timeout.ms": 1000,
}

ROLES = ("active_tasks", "standby_tasks", "warmup_tasks")
(
    STALE_TOPOLOGY,
    MISSING_SOURCE_TOPICS,
    INCORRECTLY_PARTITIONED_TOPICS,
    MISSING_INTERNAL_TOPICS,
    SHUTDOWN_APPLICATION,
    ASSIGNMENT_DELAYED,
    MISSING_CLIENT_TAGS,
) = range(7)


def topology_of(*subtopologies, epoch=0):
    """Numbers the subtopologies from 0, unless they have ids."""
    numbered = [{"subtopology_id": str(i)} | each for i, each in enumerate(subtopologies)]
    return {"epoch": epoch, "subtopologies": numbered}


def counting_topology(source, application):
    """The topology of a count by a new key: subtopology 0 repartitions, and 1 has the store."""
    compacted = [{"key": "cleanup.policy", "value": "compact"}]
    return topology_of(
        {"source_topics": [source], "repartition_sink_topics": [f"{application}-repartition"]},
        {
            "repartition_source_topics": [{"name": f"{application}-repartition"}],
            "state_changelog_topics": [
                {"name": f"{application}-changelog", "topic_configs": compacted}
            ],
        },
    )


def tasks_in(runs):
    return {(run["subtopology_id"], index) for run in runs for index in run["partitions"]}


def runs_of(tasks):
    runs = itertools.groupby(sorted(tasks), key=lambda task: task[0])
    return [{"subtopology_id": name, "partitions": [i for _, i in run]} for name, run in runs]


def describe_streams_group(client, group, version=1, **fields):
    return client.call("streams_group_describe", version, group_ids=[group], **fields).groups[0]


class StreamsMember:
    """One stream thread. Each heartbeat reports that it has what it was last assigned."""

    def __init__(self, client, group, member_id, topology, version=1, **joining):
        self.client, self.version, self.id = client, version, member_id
        self._who = {"group_id": group, "member_id": member_id}
        self._who["instance_id"] = joining.get("instance_id")
        self._joining = {"topology": topology, "rebalance_timeout_ms": 60_000}
        self._joining |= {"process_id": member_id, "client_tags": []} | joining
        self.epoch, self.endpoint_epoch = 0, -1
        self.tasks = {role: set() for role in ROLES}
        self.endpoints, self.statuses = None, {}

    @property
    def active(self):
        return self.tasks["active_tasks"]

    @property
    def standby(self):
        return self.tasks["standby_tasks"]

    def join(self, **fields):
        self.epoch, self.tasks = 0, {role: set() for role in ROLES}
        return self.heartbeat(**self._joining | fields)

    def heartbeat(self, **fields):
        request = self._who | {role: runs_of(tasks) for role, tasks in self.tasks.items()}
        request |= {"member_epoch": self.epoch, "endpoint_information_epoch": self.endpoint_epoch}
        reply = self.client.call("streams_group_heartbeat", self.version, request | fields)
        if reply.error_code == Error.NONE:
            self.epoch, self.endpoint_epoch = reply.member_epoch, reply.endpoint_information_epoch
            self.statuses = {status.status_code: status.status_detail for status in reply.status}
            if reply.active_tasks is not None:
                self.tasks = {role: tasks_in(reply[role]) for role in ROLES}
            if reply.partitions_by_user_endpoint is not None:
                self.endpoints = reply.partitions_by_user_endpoint
        return reply


def converge(group, *members):
    """Sends heartbeats until the group is Stable with these members, and describes it."""

    def stable():
        for member in members:
            reply = member.heartbeat() if member.epoch else member.join()
            assert reply.error_code == Error.NONE, reply
        described = describe_streams_group(members[0].client, group)
        return described.group_state == "Stable" and described

    return wait_until(stable, f"group {group} to be Stable")
