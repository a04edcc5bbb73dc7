"""Builds the image with buildah, and runs containers with runc. Both need root."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from support.paths import ROOT
from support.processes import require_program, run, spawn
from support.util import WAIT_SECONDS, unique, wait_until


@dataclass
class Image:
    root: Path
    user: str = "1000:1000"
    env: dict = field(default_factory=lambda: {"PATH": "/bin"})
    command: list = field(default_factory=list)
    volumes: list = field(default_factory=list)


def build_image(tarball, directory):
    """Builds config/Dockerfile. Its first stage needs a registry, so that stage's commands run on
    this machine instead, and their result takes the stage's place."""
    require_program("buildah", "buildah")
    require_program("runc", "runc")
    stage = directory / "stage"
    run([ROOT / "scripts" / "image-root", tarball, stage / "image"])
    _, first_stage, last_stage = (ROOT / "config" / "Dockerfile").read_text().split("\nFROM ")
    assert "AS build" in first_stage
    (directory / "Dockerfile").write_text(f"FROM scratch AS build\nCOPY . /\nFROM {last_stage}")

    def buildah(*words):
        storage = ["--root", directory / "storage", "--runroot", directory / "state"]
        return run(["buildah", *storage, "--storage-driver=vfs", *words]).stdout.strip()

    options = ["--runtime=runc", "--network=none", "--pull-never", "--tag=klamm"]
    buildah("build", *options, "--file", directory / "Dockerfile", stage)
    config = json.loads(buildah("inspect", "--type=image", "klamm"))["OCIv1"]["config"]
    return Image(
        root=Path(buildah("mount", buildah("from", "--pull-never", "klamm"))),
        user=config["User"],
        env=dict(entry.split("=", 1) for entry in config["Env"]),
        command=config.get("Entrypoint", []) + config["Cmd"],
        volumes=list(config["Volumes"]),
    )


class Container:
    """Runs with a read-only root, no capabilities, and the image's user unless user is given.

    mounts maps paths in the container to directories. Each volume of the image that is not among
    them gets a new directory. With hosts, which maps names to loopback addresses, the container
    shares this machine's network. Without, it has a network of its own with only loopback, where it
    may bind any address and port."""

    def __init__(self, image, directory, *, env=None, command=None, mounts=None, **options):
        self.image = image
        self.directory = directory
        self.env = image.env | (env or {})
        self.command = command or image.command
        self.hosts = options.pop("hosts", None)
        self.uid, self.gid = map(int, options.pop("user", image.user).split(":"))
        assert not options
        self.name = unique("klamm")
        self.process = None
        directory.mkdir(parents=True, exist_ok=True)
        self.mounts = dict(mounts or {})
        for path in set(image.volumes) - self.mounts.keys():
            self.mounts[path] = self._new_volume(path)

    def _new_volume(self, path):
        """As in Docker, a new volume has the owner and the mode of the image's directory."""
        volume = self.directory / f"volume{path.replace('/', '-')}"
        volume.mkdir()
        status = (self.image.root / path.lstrip("/")).stat()
        os.chown(volume, status.st_uid, status.st_gid)
        volume.chmod(status.st_mode)
        return volume

    def write_hosts(self, hosts):
        names = {"localhost": "127.0.0.1", self.name: "127.0.0.1"} | hosts
        lines = (f"{address} {name}\n" for name, address in names.items())
        (self.directory / "hosts").write_text("".join(lines))

    def _specification(self):
        namespaces = ["pid", "ipc", "uts", "mount", *([] if self.hosts else ["network"])]
        binds = sorted((self.mounts | {"/etc/hosts": self.directory / "hosts"}).items())
        return {
            "ociVersion": "1.0.2",
            "hostname": self.name,
            "root": {"path": str(self.image.root), "readonly": True},
            "process": {
                "args": self.command,
                "env": [f"{name}={value}" for name, value in self.env.items()],
                "cwd": "/",
                "user": {"uid": self.uid, "gid": self.gid},
                "capabilities": {},
                "noNewPrivileges": True,
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                *({"destination": to, "source": str(at), "options": ["bind"]} for to, at in binds),
            ],
            "linux": {"namespaces": [{"type": kind} for kind in namespaces]},
        }

    def _runc(self, *words):
        return ["runc", "--root", self.directory / "state", *words]

    def start(self):
        self.write_hosts(self.hosts or {})
        (self.directory / "config.json").write_text(json.dumps(self._specification()))
        command = self._runc("run", "--bundle", self.directory, self.name)
        with (self.directory / "log").open("w") as log:
            self.process = spawn(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    @property
    def pid(self):
        """The id, on this machine, of the container's first process."""
        return json.loads(run(self._runc("state", self.name)).stdout)["pid"]

    def wait_for_log(self, text):
        def has_logged():
            assert self.process.poll() is None, f"the container has exited:\n{self.log}"
            return text in self.log

        wait_until(has_logged, f"the container to log {text!r}")
        return self

    def wait_ready(self):
        return self.wait_for_log("is ready after")

    def execute(self, *command, **options):
        """Runs a command in the container. Takes the options of processes.run."""
        return run(self._runc("exec", self.name, *command), **options)

    def kcat(self, *words, **options):
        """Runs this machine's kcat in the container's network, and returns its output."""
        return run(["nsenter", "--net", "--target", self.pid, "kcat", *words], **options).stdout

    def stop(self):
        """Sends SIGTERM, and fails unless Klamm then stops cleanly."""
        run(self._runc("kill", self.name, "TERM"))
        assert self.process.wait(WAIT_SECONDS) == 0, self.log
        assert "stopped cleanly" in self.log

    def remove(self):
        if self.process:
            run(self._runc("delete", "--force", self.name), check=False)
            self.process.kill()
            self.process.wait()
