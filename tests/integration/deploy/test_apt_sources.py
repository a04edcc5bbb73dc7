"""When the scripts add an apt source for libraft. The system's programs are replaced with mocks of
a Debian 12 that lacks the library, which report each change on standard error."""

import os
import pty
import shutil
import subprocess

import pytest

from support.paths import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="needs Debian's family")

MOCKS = {
    "pkg-config": '[[ $* != *raft* ]] || [ -e "$STATE/installed" ]',
    "apt-cache": '[ ! -e "$STATE/source" ] || echo "libraft-dev | 0.22.1-1~bpo12+1 | backports"',
    "apt-get": """case $* in
        indextargets*) echo http://mirror.invalid/debian ;;
        install*libraft-dev*) touch "$STATE/installed" ;;
        esac""",
    "tee": 'echo "mock: wrote $1" >&2; cat >"$STATE/source"',
    "sudo": 'exec "$@"',
    "meson": 'mkdir -p "$STATE/build"; touch "$STATE/build/build.ninja"; echo "$*" >"$STATE/meson"',
    "ninja": "true",
}


@pytest.fixture
def build(tmp_path):
    """Runs a copy of scripts/build, and returns its standard error."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "bin").mkdir()
    for name, text in MOCKS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "STATE": str(tmp_path)}

    def run(*words, stdin=subprocess.DEVNULL):
        command = [tmp_path / "scripts" / "build", *words]
        options = {"capture_output": True, "text": True, "check": True}
        return subprocess.run(command, stdin=stdin, env=env, **options).stderr

    return run


def test_one_node_needs_no_source_and_a_cluster_announces_it(build, tmp_path):
    assert "run scripts/install-libraft" in build()
    assert not (tmp_path / "source").exists()
    assert "-Dlibraft=disabled" in (tmp_path / "meson").read_text()

    errors = build("--cluster")
    assert errors.index("This adds that apt source") < errors.index("mock: wrote /etc/apt/")
    assert "bookworm-backports" in (tmp_path / "source").read_text()
    assert "-Dlibraft=enabled" in (tmp_path / "meson").read_text()


@pytest.mark.parametrize(("answer", "is_added"), [(b"n\n", False), (b"\n", True)])
def test_a_terminal_is_asked(build, tmp_path, answer, is_added):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal, "rb", 0) as stdin:
        keys.write(answer)
        assert "Add it?" in build("--cluster", stdin=stdin)
    assert (tmp_path / "source").exists() == is_added
