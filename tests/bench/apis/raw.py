"""The operations that are sent as raw requests."""

from bench.apis import members
from bench.apis.members import check
from support.telemetry import Instance, metric, metrics_data
from support.util import unique


class RawOperations:
    def __init__(self, state, stack):
        self._state = state
        self._client = stack.enter_context(state.node.connect())

    def heartbeat_classic(self):
        return self._state.groups["classic"].heartbeat

    def heartbeat_consumer(self):
        return self._state.groups["consumer"].heartbeat

    def heartbeat_share(self):
        return self._state.groups["share"].heartbeat

    def heartbeat_streams(self):
        return self._state.groups["streams"].heartbeat

    def _form(self, kind):
        def once():
            state, group = self._state, unique()
            members.TYPES[kind](state.node, group, state.name("wide"), state.size).leave()
            check(self._client.call("delete_groups", 2, groups_names=[group]).results[0])

        return once

    def form_classic(self):
        return self._form("classic")

    def form_consumer(self):
        return self._form("consumer")

    def form_share(self):
        return self._form("share")

    def form_streams(self):
        return self._form("streams")

    def set_passwords(self):
        return lambda: self._state.set_passwords(self._client)

    def epoch_ends(self):
        partitions = [{"partition": i, "leader_epoch": 0} for i in range(self._state.size)]
        topics = [{"topic": self._state.name("wide"), "partitions": partitions}]

        def once():
            reply = self._client.call("offset_for_leader_epoch", 4, topics=topics)
            assert [p.end_offset for p in reply.topics[0].partitions] == [100] * len(partitions)

        return once

    def telemetry(self):
        data = metrics_data(*(metric(f"bench.m{i}", i) for i in range(self._state.size)))

        def once():
            # A client may push only once in each interval, so each push is from a new one.
            instance = Instance(self._state.node, "bench")
            assert not instance.push(data)
            instance.client.close()

        return once
