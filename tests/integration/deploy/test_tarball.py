"""The tarball runs a cluster on a system that has none of Klamm's libraries."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest

from support.deploy.container import Image
from support.logins import Login, jaas, through_librdkafka
from support.pki import new_authority
from support.processes import require_program, run

pytestmark = pytest.mark.full

HOME = "/opt/a path/klamm"


@pytest.fixture
def system(tarball, tmp_path):
    """BusyBox with its C library, and the tarball behind a symbolic link."""
    require_program("busybox", "busybox")
    root = tmp_path / "root"
    busybox = shutil.which("busybox")
    for path in [busybox, *re.findall(r"/\S+", run(["ldd", busybox]).stdout)]:
        run(["install", "-D", path, f"{root}{path}"])
    (root / "bin").mkdir(exist_ok=True)
    for applet in ("sh", "readlink"):
        (root / "bin" / applet).symlink_to(busybox)
    Path(f"{root}{HOME}").mkdir(parents=True)
    run(["tar", "-C", f"{root}{HOME}", "--strip-components=1", "-xf", tarball])
    (root / "bin/klamm").symlink_to(f"{HOME}/bin/klamm")
    return Image(root)


def test_three_nodes_with_logins_and_a_legacy_key_store(system, new_container, network, tmp_path):
    hosts = {f"node-{i}": f"{network}.{i}" for i in (1, 2, 3)}
    identity = new_authority(tmp_path).issue(hosts=hosts.values())
    store = system.root / "node.p12"
    export = ["openssl", "pkcs12", "-export", "-legacy", "-passout", "pass:secret"]
    run([*export, "-in", identity.pem_path, "-out", store])
    store.chmod(0o644)

    nodes = []
    for node_id, host in enumerate(hosts, 1):
        settings = {
            "node.id": node_id,
            "process.roles": "broker,controller",
            "controller.quorum.voters": "1@node-1:9093,2@node-2:9093,3@node-3:9093",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": f"PLAINTEXT://{host}:9091,SASL_SSL://{hosts[host]}:9092,"
            f"CONTROLLER://{host}:9093",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,"
            "CONTROLLER:PLAINTEXT",
            "log.dirs": "/data",
            "ssl.keystore.location": "/node.p12",
            "ssl.keystore.password": "secret",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.jaas.config": jaas("PLAIN", user_ann="secret"),
        }
        (system.root / host).write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        data = tmp_path / host
        data.mkdir()
        data.chmod(0o777)
        options = {"mounts": {"/data": data}, "hosts": hosts}
        nodes.append(new_container(system, command=["klamm", f"/{host}"], **options))
    for node in nodes:
        node.wait_ready()

    process = Path(f"/proc/{nodes[0].pid}")
    assert (process / "comm").read_text() == "klamm\n"
    libraries = set(re.findall(r" (/.*\.so.*)", (process / "maps").read_text()))
    assert {f"{HOME}/lib/libraft.so.0", f"{HOME}/lib/sasl2/libgssapiv2.so"} <= libraries
    assert all(library.startswith(HOME) for library in libraries), libraries

    nodes[0].stop()
    through_librdkafka(Login(f"{network}.2:9092", identity, None, "PLAIN", "ann", "secret"))


def test_it_carries_the_licences_and_nothing_that_others_can_write(tarball):
    with tarfile.open(tarball) as archive:
        members = {member.name.partition("/")[2]: member for member in archive}
        packages = archive.extractfile(members["share/licenses/PACKAGES"]).read().decode()
    names = {line.split()[0] for line in packages.splitlines()}
    assert {"libc6", "libraft0", "libsasl2-modules"} <= names
    assert all(members[f"share/licenses/{name}"].size > 0 for name in names)
    assert all(m.uid == 0 and (m.issym() or not m.mode & 0o022) for m in members.values())
