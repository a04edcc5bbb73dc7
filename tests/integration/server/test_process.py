"""The broker as a supervised process: its environment, its log, and readiness notification."""

import json
import socket

from support.cli import FAILED, Cli, klamm
from support.paths import KLAMM_BINARY
from support.processes import run
from support.util import WAIT_SECONDS


def test_variables_lie_between_the_file_and_the_overrides(new_broker):
    env = {
        "KAFKA_NUM_PARTITIONS": "3",
        "KAFKA_NUM_IO_THREADS": "3",
        "KAFKA_LISTENER_NAME_A__B___C_MAX_CONNECTIONS": "7",
        "KAFKA_HEAP_OPTS": "-Xmx1G",
        "KAFKA_LOG4J_ROOT_LOGLEVEL": "WARN",
        "KAFKA_NUM_PARTITION": "9",
    }
    listeners = {"PLAINTEXT": "PLAINTEXT", "A_B-C": "PLAINTEXT"}
    node = new_broker({"num.partitions": 2}, env=env, listeners=listeners, start=False)
    node.start("--override", "num.io.threads=5")
    rows = Cli(node.bootstrap).json("config", "get", "--broker", 1)["settings"]
    values = {row["key"]: row["value"] for row in rows}
    assert (values["num.partitions"], values["num.io.threads"]) == ("3", "5")
    assert node.metrics().value("klamm_listener_max_connections", listener="A_B-C") == 7
    assert "the KAFKA_* environment: unknown key num.partition;" in node.log
    assert "heap" not in node.log
    assert " INFO " not in node.log


def test_every_line_is_json_whatever_it_quotes(new_broker):
    odd = 'quote" back\\slash \x1b é' + '"' * 5000
    node = new_broker({"klamm.logging.format": "json"}, start=False)
    node.start("--override", f"{odd}=1")
    node.stop()
    lines = [json.loads(line) for line in node.log.splitlines()]
    assert all(list(line) == ["time", "level", "logger", "message"] for line in lines)
    assert 'quote" back\\slash \\x1b é""' in lines[0]["message"]
    assert lines[-1]["message"] == "stopped cleanly"

    env = {"KAFKA_KLAMM_LOGGING_FORMAT": "json", "KAFKA_NUM_PARTITIONS": "many"}
    refusal = json.loads(klamm(node.config_path, env=env, status=FAILED).stderr)
    assert refusal["level"] == "FATAL"
    assert refusal["message"].startswith("the KAFKA_* environment: num.partitions: ")


def test_the_service_manager_hears_of_readiness_and_of_stopping(new_broker, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "s"))
        manager.settimeout(WAIT_SECONDS)
        node = new_broker(env={"NOTIFY_SOCKET": manager.getsockname()}, start=False)
        node.start(wait=False)
        assert manager.recv(64) == b"READY=1"
        assert node.http("/readyz")[0] == 200
        node.stop()
        assert manager.recv(64) == b"STOPPING=1"


def test_closed_standard_streams_do_no_harm(new_broker):
    def closing(streams):
        return ["bash", "-c", f'exec "$@" {streams}', "-"]

    node = new_broker(wrapper=closing("<&- >&- 2>&-"))
    command = [KLAMM_BINARY, "topic", "list", "-b", node.bootstrap]
    assert "no topics" in run([*closing("<&-"), *command]).stdout
    unheard = run([*closing(">&-"), *command], check=False)
    assert (unheard.returncode, "cannot write the output" in unheard.stderr) == (FAILED, True)
    node.stop()


def test_network_threads_cannot_use_up_the_descriptors(new_broker, topic):
    node = new_broker(wrapper=["prlimit", "--nofile=320"])
    Cli(node.bootstrap)("config", "set", "--cluster", "num.network.threads=120")
    warning = "num.network.threads is 120, but a descriptor limit of 320 leaves room for only 5"
    node.wait_for_log(warning)
    node.restart()
    node.wait_for_log(warning)
    with node.connect() as client:
        client.create_topic(topic)
        assert client.produce(topic, [b"one"]).base_offset == 0
