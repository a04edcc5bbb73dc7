"""What gets installed, and a first session with it: outside the checkout, and not as root."""

import json
import os
import re
import shutil
import socket
import tempfile
import urllib.request
from pathlib import Path

import pytest

from support.paths import KLAMM_BINARY, ROOT
from support.ports import reserve_ports
from support.processes import require_program, run, spawn
from support.util import WAIT_SECONDS, wait_until

LIMIT = "listener.name.plaintext.max.connections"
NOBODY = 65534
UNPRIVILEGED = (
    ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--pdeathsig=KILL"]
    if os.geteuid() == 0
    else []
)


@pytest.fixture
def home():
    """Not tmp_path, which only its owner can enter."""
    with tempfile.TemporaryDirectory(prefix="klamm-home-") as path:
        if UNPRIVILEGED:
            os.chown(path, NOBODY, NOBODY)
        yield Path(path)


@pytest.fixture(scope="module")
def installable():
    run(["ninja", "-C", KLAMM_BINARY.parent, "installable"])


@pytest.mark.usefixtures("installable")
def test_the_links_of_the_installed_manual_resolve(tmp_path):
    run(["meson", "install", "-C", KLAMM_BINARY.parent, "--no-rebuild", "--destdir", tmp_path])
    links = [
        page.parent / name
        for page in tmp_path.rglob("*.md")
        for name in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text())
    ]
    assert any("config" in link.parts for link in links)
    assert [link for link in links if not link.exists()] == []


@pytest.mark.usefixtures("installable")
def test_a_first_session(home):
    run(["meson", "install", "-C", KLAMM_BINARY.parent, "--no-rebuild", "--destdir", home / "root"])
    (binary,) = home.glob("root/**/bin/klamm")
    (example,) = home.glob("root/**/examples/single-node.properties")
    port, admin_port, http_port = reserve_ports(3)
    address = f"127.0.0.1:{port}"
    env = {
        "PATH": f"{binary.parent}:{os.environ['PATH']}",
        "KAFKA_LISTENERS": f"PLAINTEXT://{address},ADMIN://127.0.0.1:{admin_port}",
        "KAFKA_LOG_DIRS": "klamm-data",
        "KAFKA_KLAMM_HTTP_LISTENER": f"127.0.0.1:{http_port}",
        "KLAMM_BOOTSTRAP_SERVER": address,
    }

    def shell(line, **options):
        return run([*UNPRIVILEGED, "sh", "-c", line], env=env, cwd=home, **options).stdout

    def listener():
        with urllib.request.urlopen(f"http://127.0.0.1:{http_port}/connections") as response:
            return json.load(response)["broker"]["listeners"][0]

    log = home / "log"
    with (
        log.open("w") as errors,
        spawn([*UNPRIVILEGED, "klamm", example], env=env, cwd=home, stderr=errors) as broker,
    ):
        try:
            wait_until(lambda: "is ready" in log.read_text() or broker.poll() is not None)
            assert (home / "klamm-data").stat().st_uid != 0
            assert shell("klamm topic create orders") == "Created topic orders.\n"
            shell("seq 2 | klamm topic produce orders")
            assert shell("klamm topic consume orders --group billing") == "1\n2\n"
            shell("seq 5 | klamm topic produce orders")
            assert shell("klamm group lag billing").endswith("Total lag  5\n")
            run_into_a_limit_and_raise_it(shell, listener, port, admin_port)
            broker.terminate()
            assert broker.wait(WAIT_SECONDS) == 0, log.read_text()
        finally:
            broker.kill()
    assert log.read_text().endswith("stopped cleanly\n")


def run_into_a_limit_and_raise_it(shell, listener, port, admin_port):
    def state():
        return [listener()[key] for key in ("connections", "backlog", "stopped_by")]

    def connect():
        return socket.create_connection(("127.0.0.1", port), WAIT_SECONDS)

    set_limit = f"klamm config set -b 127.0.0.1:{admin_port} --cluster {LIMIT}="
    shell(f"{set_limit}2")
    wait_until(lambda: listener()["max_connections"] == 2)
    with connect(), connect(), connect():
        wait_until(lambda: state() == [2, 1, LIMIT])
        assert "connection limit" in shell("klamm topic list --timeout 1 2>&1; test $? = 3")
        shell(f"{set_limit}100")
        wait_until(lambda: state() == [3, 0, None])
        assert "orders" in shell("klamm topic list")


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="only Debian's family builds packages")
def test_the_package(home, tmp_path):
    require_program("systemd-analyze", "systemd")
    require_program("man", "man-db")
    env = os.environ | {"KLAMM_BINARY": str(KLAMM_BINARY)}
    package = Path(run([ROOT / "scripts" / "package", tmp_path], env=env).stdout.split("\n")[0])
    version, architecture, depends = (
        run(["dpkg-deb", "--field", package, field]).stdout.strip()
        for field in ("Version", "Architecture", "Depends")
    )
    assert package.name == f"klamm_{version}_{architecture}.deb"
    assert "libuv1" in depends
    listing = run(["dpkg-deb", "--contents", package]).stdout.splitlines()
    assert all(line.split()[1] == "root/root" and line[8] == "-" for line in listing)

    root = home / "root"
    run(["dpkg-deb", "--raw-extract", package, root])
    assert run([*UNPRIVILEGED, root / "usr/bin/klamm", "--version"]).stdout == f"klamm {version}\n"
    assert (root / (root / "DEBIAN/conffiles").read_text().strip("/\n")).is_file()
    assert (root / "usr/share/bash-completion/completions/klamm").is_file()
    manual = run(["man", "--warnings", "-l", root / "usr/share/man/man1/klamm.1.gz"])
    assert "klamm group reset GROUP --to WHERE" in manual.stdout
    assert manual.stderr == ""

    unit = root / "lib/systemd/system/klamm.service"
    unit.write_text(unit.read_text().replace("/usr/bin/klamm", f"{root}/usr/bin/klamm"))
    assert run(["systemd-analyze", "verify", "--man=no", unit]).stderr == ""
    run(["systemd-analyze", "security", "--offline=yes", "--threshold=20", unit])
