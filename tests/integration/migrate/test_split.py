"""`klamm migrate split` and `merge`, on a node that runs Klamm in both layouts."""

import errno
import json
import os
import shutil

import pytest

from support.cli import FAILED, klamm
from support.disk import FaultyDisk
from support.errors import Error
from support.migration_steps import merge, split, start_as
from support.quorum import files_under, force_feature, metadata_dir, topic_names

NOBODY = 65534

# The settings of each layout of directories, given the node's own directory.
LAYOUTS = {
    "one directory": lambda _: {},
    "metadata in the second": lambda d: {
        "log.dirs": f"{d}/first,{d}/data",
        "metadata.log.dir": f"{d}/data/",
    },
    "metadata apart": lambda d: {"metadata.log.dir": d / "metadata"},
}


def node_with_a_record(lab, layout="one directory", config=None):
    node = lab.broker(config, start=False)
    node.config |= LAYOUTS[layout](node.directory)
    with node.start().connect() as client:
        client.create_topic("before")
        assert client.produce("before", [b"kept"]).error_code == Error.NONE
    node.stop()
    return node


@pytest.fixture
def node(lab):
    return node_with_a_record(lab)


def start_split(controller, broker):
    start_as(controller, "klamm")
    start_as(broker, "klamm")


def assert_refused(node, command, cause, file=None, **options):
    before = files_under(node.directory)
    result = klamm("migrate", command, file or node.config_path, status=FAILED, **options)
    assert cause in result.stderr
    assert files_under(node.directory) == before


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_node_serves_its_records_while_split_and_after_the_merge(lab, layout):
    node = node_with_a_record(lab, layout)
    controller = split(lab, node)
    start_split(controller, node)
    with node.connect() as client:
        client.create_topic("while-split")
        assert [record.value for record in client.read_all("before")] == [b"kept"]
    assert "WARN" not in node.log + controller.log
    klamm("check", node.config_path)
    node.stop()
    controller.stop()

    merge(node)
    with node.launch().connect() as client:
        assert [record.value for record in client.read_all("before")] == [b"kept"]
    assert topic_names(node) == {"before", "while-split"}
    assert "WARN" not in node.log


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_command_can_be_repeated_and_a_merge_restores_every_file(lab, layout):
    node = node_with_a_record(lab, layout)
    file = node.config_path
    combined = files_under(node.directory)
    said = klamm("migrate", "split", file).stdout
    assert f"start Kafka or Klamm with {file}.controller, and Klamm with {file}.broker" in said
    apart = files_under(node.directory)
    assert "was already split" in klamm("migrate", "split", file).stdout
    assert files_under(node.directory) == apart != combined

    assert f"start Kafka or Klamm with {file}." in klamm("migrate", "merge", file).stdout
    assert files_under(node.directory) == combined
    (done,) = json.loads(klamm("migrate", "merge", file, "--json").stdout)["done"]
    assert (done["node"], done["result"]) == (1, "was already combined.")
    assert files_under(node.directory) == combined


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_combined_node_does_not_start_while_it_is_split(lab, layout):
    node = node_with_a_record(lab, layout)
    klamm("migrate", "split", node.config_path)
    assert_refused(node, "hand-back", "is split into a controller and a broker")
    assert node.launch(wait=False).wait_exit() != 0
    assert "klamm migrate merge" in node.log


def test_a_running_process_of_either_role_is_refused(lab, node):
    def assert_all_refused(file):
        for command in ("split", "merge"):
            was_split = metadata_dir(node).is_file()
            assert "node 1 is running" in klamm("migrate", command, file, status=FAILED).stderr
            assert metadata_dir(node).is_file() == was_split
            assert len(list(node.directory.glob("server.properties.*"))) == 2 * was_split

    file = node.config_path
    node.launch()
    assert_all_refused(file)
    node.stop()
    controller = split(lab, node)
    start_as(controller, "klamm")
    assert_all_refused(file)
    start_as(node, "klamm")
    controller.stop()
    assert_all_refused(file)


def test_the_file_of_one_role_is_refused(node):
    klamm("migrate", "split", node.config_path)
    for role in ("broker", "controller"):
        for command in ("split", "merge"):
            assert_refused(node, command, f"only a {role}'s file", f"{node.config_path}.{role}")
    assert_refused(node, "hand-back", "is a broker's file", f"{node.config_path}.broker")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("log.dirs=nowhere", "nowhere/meta.properties"),
        ("node.id=2\ncontroller.quorum.voters=2@127.0.0.1:1", "belongs to node 1"),
        ("listeners=", "listeners"),
    ],
)
@pytest.mark.parametrize("command", ["split", "merge", "hand-back"])
def test_a_file_that_is_not_the_nodes_is_refused(node, command, lines, cause):
    node.config_path.write_text(f"{node.config_path.read_text()}{lines}\n")
    assert_refused(node, command, cause, cwd=node.directory)


def test_a_node_without_a_controller_listener_is_refused(node):
    node.config_path.write_text(f"log.dirs={node.data_dir}\n")
    assert_refused(node, "split", "has no controller listener")


def test_a_file_in_the_way_is_not_overwritten(node):
    (node.directory / "server.properties.broker").write_text("mine\n")
    assert_refused(node, "split", "server.properties.broker exists already")


def test_a_cluster_that_klamm_cannot_join_is_refused(node):
    force_feature(node, "unheard.of.version", 1)
    assert_refused(node, "split", "unheard.of.version")


def test_a_role_from_the_environment_is_refused(node):
    env = {"KAFKA_PROCESS_ROLES": "broker,controller"}
    assert_refused(node, "split", "from KAFKA_* variables into the file", env=env)


def test_a_missing_or_second_metadata_log_is_refused(node):
    klamm("migrate", "split", node.config_path)
    metadata_dir(node).unlink()
    metadata_dir(node).mkdir()
    for command in ("split", "merge"):
        assert_refused(node, command, "hold a metadata log")
    metadata_dir(node).rmdir()
    shutil.rmtree(node.data_dir / "__cluster_metadata-1")
    for command in ("split", "merge"):
        assert_refused(node, command, "holds no metadata log")


def test_a_merge_finds_the_log_after_the_placeholder_was_deleted(node):
    combined = files_under(node.directory)
    klamm("migrate", "split", node.config_path)
    metadata_dir(node).unlink()
    klamm("migrate", "merge", node.config_path)
    assert files_under(node.directory) == combined


def test_a_file_system_that_cannot_exchange_is_left_as_it_was(lab):
    node = lab.broker(start=False)
    disk = FaultyDisk(node)
    node.start().stop()
    disk.fail("rename", "*/__cluster_metadata-0", errno.EINVAL)
    before = files_under(disk.root)
    result = klamm("migrate", "split", node.config_path, status=FAILED, env=node.env)
    assert "RENAME_EXCHANGE" in result.stderr
    assert files_under(disk.root) == before
    assert not list(node.directory.glob("server.properties.*"))


def test_an_edited_file_survives_a_second_split_and_the_merge(node):
    klamm("migrate", "split", node.config_path)
    edited = node.directory / "server.properties.controller"
    text = edited.read_text() + "num.partitions=7\n"
    edited.write_text(text)
    klamm("migrate", "split", node.config_path)
    assert f"is kept as {edited}.old" in klamm("migrate", "merge", node.config_path).stdout
    (kept,) = node.directory.glob("server.properties.*")
    assert kept.read_text() == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_file_as_people_save_it_gives_working_files(lab, encoding):
    node = lab.broker(start=False)
    node.data_dir = node.directory / "café files"
    node.config["advertised.listeners"] = f"PLAINTEXT://localhost:{node.port}"
    node.start().stop()
    text = node.config_path.read_text().replace(",CONTROLLER://", ", \\\n  CONTROLLER://")
    text = f"# Für Zürich\nprocess.roles : broker\n{text}broker.rack=süd\\".replace("\n", "\r\n")
    node.config_path.write_bytes(text.encode(encoding))

    controller = split(lab, node)
    kept = node.config_path.read_bytes()
    assert "# Für Zürich\r\n".encode("latin-1" if encoding == "latin-1" else "utf-8") in kept
    assert kept.count(b"process.roles") == 1
    start_split(controller, node)
    with node.connect() as client:
        (broker,) = client.metadata().brokers
    assert (broker.host, broker.rack) == ("localhost", "süd")
    node.stop()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_the_new_files_are_as_private_as_the_original(node, mode):
    node.config_path.chmod(mode)
    klamm("migrate", "split", node.config_path)
    files = node.directory.glob("server.properties.*")
    assert [file.stat().st_mode & 0o777 for file in files] == [mode, mode]


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_root_creates_nothing_that_the_nodes_user_cannot_use(node):
    (node.data_dir / ".lock").unlink()
    for path in [node.data_dir, *node.data_dir.rglob("*")]:
        os.chown(path, NOBODY, NOBODY)
    os.chown(node.config_path, 0, NOBODY)
    # A relative path, because only root may enter the test's temporary directory.
    node.config_path.write_text(node.config_path.read_text() + "log.dirs=data\n")

    klamm("migrate", "split", node.config_path, cwd=node.directory)
    assert {(p.stat().st_uid, p.stat().st_gid) for p in node.data_dir.rglob("*")} == {(NOBODY,) * 2}
    files = node.directory.glob("server.properties.*")
    assert [(f.stat().st_uid, f.stat().st_gid) for f in files] == [(0, NOBODY)] * 2
