"""Builds Klamm's earlier releases from the git history, into the cache."""

import shutil

from support.paths import CACHE, ROOT
from support.processes import run
from support.util import file_lock

# The commit of each release from which a cluster must upgrade. Add a row for every new release.
RELEASES = [
    "a07e22c1ae8b38bbfea40db759185bacb0003e1b",
]


def release_binary(commit):
    """Returns the path of that commit's binary, which its own scripts/build makes."""
    binary = CACHE / "releases" / f"klamm-{commit}"
    source = binary.with_suffix(".source")
    archive = binary.with_suffix(".tar")
    with file_lock(binary.with_suffix(".lock")):
        if not binary.exists():
            shutil.rmtree(source, ignore_errors=True)
            run(["git", "-C", ROOT, "archive", f"--prefix={source.name}/", "-o", archive, commit])
            run(["tar", "-xf", archive, "-C", source.parent])
            run([source / "scripts" / "build"], timeout=3000)
            (source / "build" / "klamm").rename(binary)
            shutil.rmtree(source)
            archive.unlink()
    return binary
