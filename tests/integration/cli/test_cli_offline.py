"""Help, completion, mistakes on the command line, and klamm dump."""

import json
import re
import shlex

import pytest

from support.cli import NOT_FOUND, UNHEALTHY, UNREACHABLE, USAGE, klamm
from support.paths import ROOT
from support.ports import reserve_port
from support.processes import run
from support.records import Record, build_batch, old_message


@pytest.fixture(scope="module")
def nowhere():
    return {"KLAMM_BOOTSTRAP_SERVER": f"127.0.0.1:{reserve_port()}"}


def commands():
    listing = klamm("--help").stdout.split("its own --help:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+(?: \w+)?)  ", listing, re.MULTILINE)


def test_every_command_is_documented():
    manual = (ROOT / "docs/reference/command-line.md").read_text()
    man_page = klamm("--reference", "man").stdout
    assert len(commands()) > 20
    for command in commands():
        assert f"klamm {command}" in manual
        assert f"klamm {command} " in man_page


@pytest.mark.full
def test_the_examples_in_the_help_parse(nowhere, tmp_path):
    move = {"topic": "t", "partition": 0, "replicas": [1]}
    (tmp_path / "plan.json").write_text(json.dumps({"partitions": [move]}))
    (tmp_path / "server.properties").write_text(f"klamm.tiered.url=file://{tmp_path}/store\n")
    for command in commands():
        text = klamm(*command.split(), "--help").stdout
        examples = text.split("Examples:\n")[1].splitlines()
        assert examples
        needs_broker = "--bootstrap-server" in text and command != "debug bundle"
        for example in examples if needs_broker else []:
            words = shlex.split(example.split("<")[0].replace("/etc/klamm/", ""))[1:]
            klamm(*words, status=UNREACHABLE, env=nowhere, cwd=tmp_path, stdin="secret\n")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("topic", "a command must follow"),
        ("topic make t", "no command 'topic make'"),
        ("topics list", "'topics' is no command"),
        ("topic create", "expected TOPIC..."),
        ("topic list extra", "did not expect 'extra'"),
        ("topic list --bogus", "no option '--bogus'"),
        ("topic list --all=no", "takes no value"),
        ("topic list -h=no", "--help takes no value"),
        ("topic create t --part 3", "there is no option '--part'"),
        ("topic create t --partitions", "N must follow --partitions"),
        ("topic list -b nohost", "must be HOST:PORT"),
        ("topic list -b=nohost", "not 'nohost'"),
        ("topic list -bootstrap-server x:1", "there is no option '-bootstrap-server'"),
        ("topic list -config client.properties", "there is no option '-config'"),
        ("topic grow t", "--partitions is required"),
        ("topic create t --partitions --replicas 1", "N must follow --partitions"),
        ("topic create t --partitions 0", "from 1 to"),
        ("topic create t --replicas 1 --replicas 2", "only once"),
        ("config set --topic t --cluster a=b", "give one of"),
        ("config set --cluster a", "expected key=value"),
        ("config set --cluster max.conections=5", "the nearest is max.connections."),
        ("config set --broker 1 retention.ms=5", "the nearest is log.retention.ms."),
        ("cluster reassign --plan absent.json", "klamm: unable to open absent.json"),
        ("acl add --principal a --topic t --allow raed", "not one of the operations"),
        ("cluster elect --unclean", "can lose records"),
        ("--override nothing", "key=value must follow"),
    ],
)
def test_a_mistake_is_named(nowhere, line, complaint):
    assert complaint in klamm(*line.split(), status=USAGE, env=nowhere).stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("security.protocol=TLS", "line 1: security.protocol: "),
        ("\nssl.ca.location=ca.pem", "line 2: unknown key ssl.ca.location"),
        ("security.protocol=SSL\nssl.truststore.location=absent.jks", "absent.jks"),
    ],
)
def test_a_mistake_in_the_client_file_is_named(nowhere, tmp_path, text, complaint):
    path = tmp_path / "client.properties"
    path.write_text(text)
    assert complaint in klamm("topic", "list", "-c", path, status=USAGE, env=nowhere).stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("to", ["top", "topic"]),
        ("user ''", ["delete", "list", "set"]),
        ("group reset g --ex", ["--execute"]),
        ("topic list -c ''", ["only.txt"]),
        ("topic list --timeout ''", []),
        ("dump o", ["only.txt"]),
    ],
)
def test_completion(tmp_path, typed, offered):
    (tmp_path / "only.txt").touch()
    script = klamm("--reference", "bash").stdout
    script += f"COMP_WORDS=(klamm {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _klamm\n"
    script += 'echo "${COMPREPLY[@]}"'
    assert run(["bash"], stdin=script, cwd=tmp_path).stdout.split() == offered


def dumped(*words, status=0):
    result = klamm("dump", "--json", *words, status=status)
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def test_dump_prints_records_and_finds_damage(broker, topic, tmp_path):
    client = broker.connect()
    client.create_topic(topic)
    odd = Record(key=b"k", value=b"\xff\n", headers=(("a", None), ("b", b"c")))
    client.produce(topic, build_batch([odd], "zstd"))
    client.produce(topic, [b"two", b"three"])
    directory = broker.data_dir / f"{topic}-0"
    (first, record, second, *_, summary), _ = dumped("--hex", directory)
    assert (first["codec"], second["base_offset"], second["records"]) == ("zstd", 1, 2)
    assert (record["key"], record["value"]) == ("6b", "ff0a")
    assert record["headers"] == [{"key": "a", "value": None}, {"key": "b", "value": "63"}]
    assert (summary["batches"], summary["records"], summary["intact"]) == (2, 3, True)
    assert r"key=k value=\xff\x0a" in klamm("dump", "--records", directory).stdout

    intact = next(directory.glob("*.log")).read_bytes()
    at = second["position"]
    damaged = tmp_path / "damaged.log"
    for contents, complaint, records in [
        (intact[:-1], f"at byte {at}: the file ends inside a batch", 1),
        (
            intact[: at - 1] + bytes([intact[at - 1] ^ 1]) + intact[at:],
            "at byte 0: the batch does",
            2,
        ),
        (intact + intact[:at], "the offsets go backwards", 4),
    ]:
        damaged.write_bytes(contents)
        lines, errors = dumped(damaged, status=UNHEALTHY)
        assert complaint in errors
        assert (lines[-1]["records"], lines[-1]["intact"]) == (records, False)
    assert "holds no segment" in dumped(broker.data_dir, status=NOT_FOUND)[1]


def test_dump_verifies_messages_in_the_old_formats(tmp_path):
    segment = tmp_path / "00000000000000000000.log"
    intact = old_message(0, 0, b"zero") + build_batch([b"one"], base_offset=1)
    intact += old_message(1, 2, b"two")
    segment.write_bytes(intact)
    (*batches, summary), _ = dumped(segment)
    assert [(b.get("format"), b["last_offset"]) for b in batches] == [(0, 0), (None, 1), (1, 2)]
    assert (summary["batches"], summary["intact"]) == (3, True)
    for contents, complaint in [(intact[:-1] + b"?", "its CRC"), (intact[:-1], "ends inside")]:
        segment.write_bytes(contents)
        assert complaint in dumped(segment, status=UNHEALTHY)[1]


@pytest.mark.parametrize("name", ["leader-epoch-checkpoint", "partition.metadata", "0.timeindex"])
def test_dump_does_not_take_other_files_for_damaged_segments(tmp_path, name):
    (tmp_path / name).write_text("0\n1\n0 0\n")
    assert "holds no batches" in dumped(tmp_path / name, status=USAGE)[1]


def test_dump_hides_a_password_in_the_metadata_log(broker):
    setting = {"name": "listener.name.plaintext.ssl.key.password", "value": "s3cret"}
    resource = {"resource_type": 4, "resource_name": "1", "configs": [setting]}
    broker.connect().call("incremental_alter_configs", 1, resources=[resource])
    lines, _ = dumped("--metadata", "--quiet", broker.data_dir / "__cluster_metadata-0")
    assert setting["name"] in str(lines)
    assert "s3cret" not in str(lines)


def test_dump_decodes_the_metadata_log(new_any_broker, topic):
    node = new_any_broker()
    node.connect().create_topic(topic, partitions=2)
    lines, _ = dumped("--metadata", "--quiet", node.data_dir / "__cluster_metadata-0")
    assert not any("value" in line for line in lines)

    def records(kind):
        return [line["data"] for line in lines if line.get("type") == kind]

    (topic_id,) = (data["topic_id"] for data in records("TopicRecord") if data["name"] == topic)
    partitions = [data for data in records("PartitionRecord") if data["topic_id"] == topic_id]
    assert [(data["partition_id"], data["isr"]) for data in partitions] == [(0, [1]), (1, [1])]
    assert records("RegisterBrokerRecord")[0]["end_points"][0]["port"] == node.port
