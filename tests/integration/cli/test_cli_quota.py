"""`klamm quota`, against Klamm and against Kafka."""

from support.cli import FAILED, NOT_FOUND, USAGE, Cli
from support.configs import quotas_of


def test_quotas_are_set_listed_and_removed(any_broker, client, topic):
    cli = Cli(any_broker.bootstrap)
    user = ("--user", topic)
    cli("quota", "set", *user, "producer_byte_rate=1.5MiB", "request_percentage=12.5")
    done = cli("quota", "set", *user, "--default-client-id", "consumer_byte_rate=2048").stdout
    assert done == f"Set consumer_byte_rate for user {topic} with the default client-id.\n"
    assert quotas_of(client, {"user": topic}) == {
        "producer_byte_rate": 1572864,
        "request_percentage": 12.5,
    }
    assert quotas_of(client, {"user": topic, "client-id": None}) == {"consumer_byte_rate": 2048}
    rows = cli.json("quota", "list", *user)["quotas"]
    assert [tuple(row.values()) for row in rows] == [
        (topic, True, None, "consumer_byte_rate", 2048),
        (topic, None, None, "producer_byte_rate", 1572864),
        (topic, None, None, "request_percentage", 12.5),
    ]
    assert "(default)" in cli("quota", "list").stdout

    cli.error(NOT_FOUND, "quota", "unset", *user, "producer_byte_rat")
    assert cli.json("quota", "unset", *user, "request_percentage") == {
        "removed": ["request_percentage"]
    }
    cli("quota", "unset", *user)
    assert len(cli.json("quota", "list", *user)["quotas"]) == 1
    cli("quota", "unset", *user, "--default-client-id")
    cli.error(NOT_FOUND, "quota", "unset", *user)


def test_an_address_has_a_connection_rate(any_broker, client):
    cli = Cli(any_broker.bootstrap)
    cli("quota", "set", "--ip", "127.0.0.77", "connection_creation_rate=5")
    assert quotas_of(client, {"ip": "127.0.0.77"}) == {"connection_creation_rate": 5}
    assert "127.0.0.77" in cli("quota", "list").stdout
    cli.error(FAILED, "quota", "set", "--ip", "127.0.0.77", "producer_byte_rate=5")
    cli("quota", "unset", "--ip", "127.0.0.77")


def test_mistakes_are_named(broker):
    def error(*words):
        return Cli(broker.bootstrap).error(USAGE, "quota", "set", *words)

    assert "name a --user" in error("producer_byte_rate=1")
    assert "KiB, MiB or GiB" in error("--user", "ann", "producer_byte_rate=1MB")
    assert "above zero" in error("--user", "ann", "request_percentage=0")
    assert 'without "User:"' in error("--user", "User:ann", "producer_byte_rate=1")
    assert "either" in error("--user", "ann", "--default-user", "producer_byte_rate=1")
    assert "cannot also" in error("--user", "ann", "--default-ip", "producer_byte_rate=1")


def test_a_throttled_producer_and_consumer_finish(new_broker, topic):
    node = new_broker({"quota.window.num": 2})
    cli = Cli(node.bootstrap)
    cli("topic", "create", topic)
    rates = ("producer_byte_rate=512KiB", "consumer_byte_rate=512KiB")
    cli("quota", "set", "--client-id", "klamm", *rates)
    text = "".join(f"{number:0999}\n" for number in range(2000))
    cli("topic", "produce", topic, stdin=text)
    assert cli("topic", "consume", topic).stdout == text
