"""What a client that may use a group learns of topics that it may not see."""

import pytest

from support.acls import AUTHORIZER, Acl, Operation, Permission, Type, create_acls
from support.errors import Error
from support.groups import QUICK_CONSUMER_GROUPS, ConsumerMember, describe_consumer_group
from support.util import unique

BROKER_CONFIG = AUTHORIZER | QUICK_CONSUMER_GROUPS | {"allow.everyone.if.no.acl.found": True}
DENIED = Error.TOPIC_AUTHORIZATION_FAILED


@pytest.fixture
def secret(client, group, topic):
    """A second topic, which the client may use until it is hidden."""
    client.wait_for_group_coordinator(group)
    for name in (topic, f"{topic}-secret"):
        client.create_topic(name)
    return f"{topic}-secret"


def hide(client, topic):
    create_acls(client, Acl("User:*", Operation.ALL, Type.TOPIC, topic, permission=Permission.DENY))


def test_offsets_of_a_hidden_topic_are_neither_shown_nor_changed(client, group, topic, secret):
    for name in (topic, secret):
        assert client.commit_offset(group, name, 5) == Error.NONE
    hide(client, secret)

    assert client.commit_offset(group, secret, 6) == DENIED
    fetched = client.committed_offset(group, secret)
    assert (fetched.error_code, fetched.committed_offset) == (DENIED, -1)
    everything = client.call("offset_fetch", 7, group_id=group, topics=None).topics
    assert [t.name for t in everything] == [topic]
    topics = [{"name": secret, "partitions": [{"partition_index": 0}]}]
    deleted = client.call("offset_delete", 0, group_id=group, topics=topics)
    assert deleted.topics[0].partitions[0].error_code == DENIED


def test_a_hidden_topic_is_neither_matched_nor_described(client, group, topic, secret):
    insider = ConsumerMember(client, group, "insider")
    insider.join(secret)
    insider.wait_for(1)
    hide(client, secret)
    described = describe_consumer_group(client, group)
    assert (described.error_code, described.members) == (DENIED, [])

    other_group = unique("other")
    client.wait_for_group_coordinator(other_group)
    outsider = ConsumerMember(client, other_group, "outsider")
    assert outsider.join(secret).error_code == DENIED
    outsider.join(subscribed_topic_regex=f"{topic}.*")
    outsider.wait_for(1)
    assert list(outsider.assigned) == [client.describe_topic(topic).topic_id]


def test_members_that_share_a_pattern_get_only_their_own_topics(broker, group, topic):
    secret = f"{topic}-secret"
    insider_client = broker.connect()
    insider_client.wait_for_group_coordinator(group)
    public_id, secret_id = (insider_client.create_topic(name, 2) for name in (topic, secret))
    allowed = Acl("User:*", Operation.ALL, Type.TOPIC, secret, host="127.0.0.1")
    create_acls(insider_client, allowed)
    insider = ConsumerMember(insider_client, group, "insider")
    insider.join(subscribed_topic_regex=f"{topic}.*")
    insider.wait_for(4)

    outsider = ConsumerMember(broker.connect(source="127.0.0.2"), group, "outsider")
    outsider.join(subscribed_topic_regex=f"{topic}.*")
    insider.wait_for(2)
    insider.acknowledge_assignment()
    outsider.wait_for(2)
    assert (list(insider.assigned), list(outsider.assigned)) == ([secret_id], [public_id])
    insider.heartbeat(member_epoch=-1)
    outsider.acknowledge_assignment()
    assert list(outsider.assigned) == [public_id]
