"""Checks that the named C files include only their own area and areas in lower layers, and that a
folder's internal headers are included only from that folder."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Lowest first, as in docs/internals/architecture.md.
ROWS = [
    ["base"],
    ["protocol", "config", "metrics", "balance"],
    ["record", "objectstore"],
    ["metadata", "log"],
    ["security", "telemetry", "remote"],
    ["net"],
    ["quorum", "cluster"],
    ["controller", "replica"],
    ["coordinator"],
    ["share", "tiering"],
    ["group", "txn"],
    ["api", "backup"],
    ["server"],
    ["cli"],
]
ROW_OF = {area: row for row, areas in enumerate(ROWS) for area in areas}

AREA_OF_PATH = re.compile(r"(?:src|include/klamm)/(\w+)/")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def faults(path: Path) -> Iterator[str]:
    located = AREA_OF_PATH.match(path.as_posix())
    if not located:
        return
    area = located[1]
    if area not in ROW_OF:
        yield f"{path}: the area {area} has no row"
        return
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        include = INCLUDE.match(line)
        if not include:
            continue
        parts = include[1].split("/")
        # Exception: a public header includes the area's settings table from src/ to build an enum.
        if ".." in parts and not include[1].endswith(f"src/{area}/settings/all.def"):
            yield f"{path}:{number}: {include[1]} is another directory's private header"
        if parts[-1].endswith("internal.h") and Path("src", area, *parts[:-1]) != path.parent:
            yield f"{path}:{number}: {include[1]} is internal to another folder"
        other = parts[1] if parts[0] == "klamm" else area
        if other != area and ROW_OF.get(other, len(ROWS)) >= ROW_OF[area]:
            yield f"{path}:{number}: {area} may not include {other}, which is not below it"


def main() -> int:
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
