"""Computes, from shim.c's journal, the files that may be left after a power cut.

A sync makes durable the earlier changes to one file's contents or one directory's entries, and
nothing else.

Each unsynced change to a directory is kept or lost independently, except that changes to the same
name stay in order. Unsynced changes to a file's size stay in order, and each sector of an unsynced
write is kept or lost independently."""

from collections import namedtuple
from pathlib import Path

SECTOR = 512
LOSE_ALL = "lost"  # Passed instead of an rng, to lose every unsynced change.

Record = namedtuple("Record", "position end step inode number data")


def read_records(data):
    position = 0
    while position < len(data):
        start = data.index(b"\n", position) + 1
        step, inode, number, size = data[position:start].split()
        end = start + int(size)
        yield Record(position, end, step.decode(), int(inode), int(number), data[start:end])
        position = end


class Inode:
    def __init__(self, durable):
        self.durable = durable
        self.pending = []  # Of (position in the journal, change).

    def sync(self, covered):
        while self.pending and self.pending[0][0] < covered:
            self.apply(self.durable, self.pending.pop(0)[1])

    def state(self, rng):
        """With rng, returns the state after a power cut. With None, returns the state that the
        running process sees."""
        state = self.durable.copy()
        changes = [change for _, change in self.pending]
        outcome = rng or "kept"
        if not isinstance(outcome, str):
            outcome = rng.choice(["lost", "kept", "prefix", "mixed"])
        if outcome == "lost":
            changes = []
        elif outcome != "kept":
            changes = self.survivors(changes, rng, in_order=outcome == "prefix")
        for change in changes:
            self.apply(state, change)
        return state


class File(Inode):
    """A change is (position, bytes) for a write, or (size, None)."""

    @staticmethod
    def apply(contents, change):
        position, data = change
        contents.extend(bytes(max(position - len(contents), 0)))
        if data is None:
            del contents[position:]
        else:
            contents[position : position + len(data)] = data

    @staticmethod
    def survivors(changes, rng, in_order):
        pieces = []
        for position, data in changes:
            if data is None:
                pieces.append((position, None))
                continue
            starts = [0, *range(SECTOR - position % SECTOR, len(data), SECTOR)]
            for start, end in zip(starts, [*starts[1:], len(data)], strict=True):
                pieces.append((position + start, data[start:end]))
        if in_order:
            return pieces[: rng.randint(0, len(pieces))]
        # An empty write models a file size that reached the disk without the data.
        return [
            (position, data) if data is None or rng.random() < 0.7 else (position + len(data), b"")
            for position, data in pieces
        ]


class Directory(Inode):
    """A change maps one name, or the two of a rename, to an inode or to None."""

    def __init__(self, durable):
        super().__init__(durable)
        self.live = dict(durable)

    @staticmethod
    def apply(names, change):
        for name, inode in change.items():
            names.pop(name, None)
            if inode:
                names[name] = inode

    @staticmethod
    def survivors(changes, rng, in_order):
        if in_order:
            return changes[: rng.randint(0, len(changes))]
        kept, stuck = [], set()
        for change in changes:
            if stuck & change.keys() or rng.random() < 0.3:
                stuck |= change.keys()
            else:
                kept.append(change)
        return kept

    def tree(self, rng):
        return {
            name: inode.tree(rng) if isinstance(inode, Directory) else inode.state(rng)
            for name, inode in self.state(rng).items()
        }


class Model:
    """Starts from the files under root, taken as durable. A tree maps names to bytes or trees."""

    def __init__(self, root):
        self._root = root
        self._inodes = {}
        self._top = self._load(root)

    def _load(self, path):
        if path.is_dir():
            inode = Directory({child.name: self._load(child) for child in path.iterdir()})
        else:
            inode = File(bytearray(path.read_bytes()))
        self._inodes[path.stat().st_ino] = inode
        return inode

    def _resolve(self, path):
        *parents, name = Path(path).relative_to(self._root).parts
        directory = self._top
        for parent in parents:
            directory = directory.live[parent]
        return directory, name

    def _change_names(self, record):
        paths = record.data.decode().split("\n")
        directory, name = self._resolve(paths[0])
        if record.step == "rename":
            target, new_name = self._resolve(paths[1])
            assert target is directory, f"a rename between directories: {paths}"
            change = {name: None, new_name: directory.live[name]}
        else:
            change = {name: None if record.step == "remove" else self._inodes[record.inode]}
        directory.apply(directory.live, change)
        directory.pending.append((record.position, change))

    def _exchange(self, record):
        """An exchange is atomic across its two directories. It is modelled as durable at once,
        before any earlier unsynced change, so both names must have been synced."""
        places = [self._resolve(path) for path in record.data.decode().split("\n")]
        inodes = [directory.live[name] for directory, name in places]
        for (directory, name), inode in zip(places, reversed(inodes), strict=True):
            assert not any(name in change for _, change in directory.pending)
            directory.live[name] = directory.durable[name] = inode

    def apply(self, record):
        if record.step in ("create", "mkdir"):
            is_file = record.step == "create"
            self._inodes[record.inode] = File(bytearray()) if is_file else Directory({})
        if record.step == "syncfs":
            for inode in self._inodes.values():
                inode.sync(record.number)
        elif record.step == "sync":
            self._inodes[record.inode].sync(record.number)
        elif record.step in ("write", "resize"):
            change = (record.number, record.data if record.step == "write" else None)
            self._inodes[record.inode].pending.append((record.position, change))
        elif record.step == "exchange":
            self._exchange(record)
        elif record.data:
            self._change_names(record)

    def tree(self, rng=None):
        return self._top.tree(rng)


def read_tree(path):
    return {p.name: read_tree(p) if p.is_dir() else p.read_bytes() for p in path.iterdir()}


def write_tree(path, tree):
    path.mkdir()
    for name, entry in tree.items():
        if isinstance(entry, dict):
            write_tree(path / name, entry)
        else:
            (path / name).write_bytes(entry)


def flatten(tree, prefix=""):
    """{path: bytes, or None for a directory}"""
    flat = {}
    for name, entry in tree.items():
        is_directory = isinstance(entry, dict)
        flat[prefix + name] = None if is_directory else bytes(entry)
        flat |= flatten(entry, f"{prefix}{name}/") if is_directory else {}
    return flat
