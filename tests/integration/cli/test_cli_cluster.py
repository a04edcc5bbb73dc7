"""`klamm cluster disks` and `features`, and the sizes of topics."""

from support.cli import FAILED, USAGE, Cli
from support.util import wait_until


def test_sizes_are_those_of_the_files(new_cluster, topic):
    cluster = new_cluster(2, controllers=1)
    cluster.create_topic(topic, assignment=[[1, 2], [2, 1]])
    cli = Cli(cluster[1].bootstrap)
    cli("topic", "produce", topic, "--partition", 0, stdin="x" * 1000)
    cli("topic", "produce", topic, "--partition", 1, stdin="x" * 5000)
    sizes = [
        sum(path.stat().st_size for path in cluster[1].data_dir.glob(f"{topic}-{index}/*.log"))
        for index in range(2)
    ]
    assert 1000 < sizes[0] < 5000 < sizes[1]

    assert [p["size_bytes"] for p in cli.json("topic", "describe", topic)["partitions"]] == sizes
    (listed,) = cli.json("topic", "list")["topics"]
    assert (listed["size_bytes"], listed["disk_bytes"]) == (sum(sizes), 2 * sum(sizes))
    disks = cli.json("cluster", "disks", "--replicas")
    assert disks["brokers"] == [
        {"broker": broker, "directories": 1, "replicas": 2, "size_bytes": sum(sizes)}
        for broker in (1, 2)
    ]
    assert [replica["size_bytes"] for replica in disks["replicas"]] == sizes * 2
    (directory,) = cli.json("cluster", "disks", "--broker", 2)["directories"]
    assert (directory["directory"], directory["state"]) == (str(cluster[2].data_dir), "ok")
    assert 0 < directory["free_bytes"] < directory["capacity_bytes"]

    cluster[2].stop()
    wait_until(lambda: cli.json("topic", "list")["topics"][0]["disk_bytes"] == sum(sizes))


def test_a_feature_level_is_lowered_and_raised(new_any_broker):
    cli = Cli(new_any_broker({}).bootstrap)
    name = "eligible.leader.replicas.version"

    def level():
        rows = cli.json("cluster", "features")["features"]
        return next(row["level"] for row in rows if row["feature"] == name)

    assert level() == 1
    assert "--downgrade" in cli.error(USAGE, "cluster", "features", f"{name}=0", "--execute")
    assert "Add --execute" in cli("cluster", "features", f"{name}=0", "--downgrade").stdout
    assert level() == 1
    cli("cluster", "features", f"{name}=0", "--downgrade", "--execute")
    assert level() == 0
    cli.error(FAILED, "cluster", "features", f"{name}=99", "--execute")
    cli.error(FAILED, "cluster", "features", "no.such.feature=1")
    changed = cli.json("cluster", "features", f"{name}=1", "--execute")["features"]
    assert changed == [{"feature": name, "old_level": 0, "new_level": 1}]
    assert level() == 1
