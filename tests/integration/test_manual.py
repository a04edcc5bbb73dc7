"""The links in the Markdown files, and the paths that the tree names, lead somewhere."""

import os
import re
from pathlib import Path

from support.paths import ROOT

SOURCE_FOLDERS = ("config", "docs", "include", "scripts", "src", "tests")
# What the tests generate or install, and fuzzers' inputs, which are not text.
SKIPPED_FOLDERS = {"__pycache__", "node_modules", "findings"}
# The scripts name these relative to a build directory.
BUILD_TARGETS = {
    "tests/fuzz/fuzz",
    "tests/fuzz/replay",
}

CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")
# A path from the root. One with a wildcard or a placeholder is checked up to its last whole folder.
ROOT_PATH = re.compile(
    r"(?<![\w./-])(?:docs|include/klamm|scripts|src|tests)/"
    r"(?:[a-z_][\w.-]*/)*(?:[a-z_][\w.-]*\w(?![\w*{<$-]))?"
)


def text_files():
    paths = [*ROOT.glob("*.md"), ROOT / "meson.build", ROOT / ".ci" / "run"]
    for folder in SOURCE_FOLDERS:
        for directory, subfolders, names in os.walk(ROOT / folder):
            subfolders[:] = set(subfolders) - SKIPPED_FOLDERS
            paths += [Path(directory, name) for name in names if not name.endswith(".png")]
    return sorted(paths)


def pages():
    return [path for path in text_files() if path.suffix == ".md"]


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yields the file and the anchor of each relative link."""
    for link in RELATIVE_LINK.findall(prose(page)):
        name, _, anchor = link.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def test_every_relative_link_and_anchor_resolves():
    found = [(page, target, anchor) for page in pages() for target, anchor in links(page)]
    assert any(anchor for _, _, anchor in found)
    broken = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page, target, anchor in found
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page_of_the_manual():
    listed = {target for target, _ in links(ROOT / "docs" / "README.md")}
    assert listed == set((ROOT / "docs").glob("*/*.md"))


def test_every_path_that_the_tree_names_exists():
    named = {
        (path.relative_to(ROOT), name)
        for path in text_files()
        for name in ROOT_PATH.findall(path.read_text(errors="replace"))
        if name not in BUILD_TARGETS
    }
    assert named
    missing = sorted(f"{path}: {name}" for path, name in named if not (ROOT / name).exists())
    assert not missing, "\n".join(missing)
