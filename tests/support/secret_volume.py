"""A directory that is laid out and updated as the kubelet does for a Secret or a ConfigMap."""

import shutil
import tempfile
from pathlib import Path


def write_volume(directory, files):
    """Writes files, which maps names to texts, into a new hidden directory, and switches the link
    `..data` to it in one rename. Each visible name is a link through `..data`, and never
    changes."""
    directory.mkdir(exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=directory))
    version.chmod(0o755)
    for name, text in files.items():
        (version / name).write_text(text)

    current = directory / "..data"
    previous = current.resolve() if current.exists() else None
    (directory / "..data_tmp").symlink_to(version.name)
    (directory / "..data_tmp").rename(current)
    for name in files:
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(f"..data/{name}")
    if previous:
        shutil.rmtree(previous)


def tls_secret(identity):
    """The files of a Secret of the type kubernetes.io/tls, as cert-manager issues it."""
    return {
        "tls.crt": identity.chain_pem(),
        "tls.key": identity.key_pem(),
        "ca.crt": identity.ca_path.read_text(),
    }
