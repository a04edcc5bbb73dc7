"""Metadata requests that wait for the creation of a topic."""

from support.errors import Error
from support.util import wait_until


def test_existing_topics_are_described_beside_one_that_is_created(broker, topic):
    client = broker.connect()
    topic_id = client.create_topic(topic, 3)
    topics = [{"name": name} for name in (topic, f"{topic}-new", "not valid", topic)]

    def is_created():
        reply = client.call("metadata", 12, topics=topics, allow_auto_topic_creation=True)
        old, new, invalid = reply.topics
        assert (old.error_code, old.topic_id) == (Error.NONE, topic_id)
        described = [(each.partition_index, each.replica_nodes) for each in old.partitions]
        assert described == [(index, [broker.node_id]) for index in range(3)]
        assert (invalid.error_code, invalid.partitions) == (Error.INVALID_TOPIC_EXCEPTION, [])
        return (new.error_code, len(new.partitions)) == (Error.NONE, 1)

    wait_until(is_created, "the topic to be created")
