"""Calls the share coordinator's APIs, as a partition leader or a group coordinator would."""

import base64

from support.errors import Error
from support.util import wait_until

STATE_TOPIC = "__share_group_state"
SHARE_KEY = 2

AVAILABLE, ACKNOWLEDGED, ARCHIVED = 0, 2, 4
BATCH_FIELDS = ("first_offset", "last_offset", "delivery_state", "delivery_count")

RETRIABLE = {
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.NOT_COORDINATOR,
}


def coordinator_key(group, topic_id, partition):
    return f"{group}:{base64.urlsafe_b64encode(topic_id).decode().rstrip('=')}:{partition}"


def find_share_coordinator(client, group, topic_id, partition=0):
    """Retries until the share-partition has a coordinator, and returns its node id."""
    keys = [coordinator_key(group, topic_id, partition)]

    def found():
        reply = client.call("find_coordinator", 6, key_type=SHARE_KEY, coordinator_keys=keys)
        return reply.coordinators[0].error_code == Error.NONE and reply.coordinators[0]

    return wait_until(found, f"the share coordinator of {keys[0]}").node_id


class ShareState:
    """One share-partition's state, on the broker that client is connected to. Each method returns
    the partition's result, once the coordinator has loaded."""

    def __init__(self, client, group, topic_id, partition=0):
        self.client, self.group, self.topic_id, self.partition = client, group, topic_id, partition
        find_share_coordinator(client, group, topic_id, partition)

    def try_call(self, api, version, **fields):
        partitions = [{"partition": self.partition, **fields}]
        topics = [{"topic_id": self.topic_id, "partitions": partitions}]
        reply = self.client.call(api, version, group_id=self.group, topics=topics)
        return reply.results[0].partitions[0]

    def call(self, api, version, **fields):
        def answered():
            result = self.try_call(api, version, **fields)
            return result.error_code not in RETRIABLE and result

        return wait_until(answered, f"an answer to {api}")

    def initialize(self, state_epoch=1, start_offset=-1):
        fields = {"state_epoch": state_epoch, "start_offset": start_offset}
        return self.call("initialize_share_group_state", 0, **fields)

    def read(self, leader_epoch=0):
        return self.call("read_share_group_state", 0, leader_epoch=leader_epoch)

    def batches(self, leader_epoch=0):
        stored = self.read(leader_epoch).state_batches
        return [tuple(batch[name] for name in BATCH_FIELDS) for batch in stored]

    def write(self, *batches, version=1, **fields):
        """Each batch is a tuple of BATCH_FIELDS. The epochs are the stored ones, unless given."""
        stored = self.summary()
        epochs = {"state_epoch": stored.state_epoch, "leader_epoch": stored.leader_epoch}
        fields = epochs | {"start_offset": -1} | fields
        state_batches = [dict(zip(BATCH_FIELDS, batch, strict=True)) for batch in batches]
        return self.call("write_share_group_state", version, state_batches=state_batches, **fields)

    def delete(self):
        return self.call("delete_share_group_state", 0)

    def summary(self, version=1):
        return self.call("read_share_group_state_summary", version)
