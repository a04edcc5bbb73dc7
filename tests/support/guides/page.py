"""Reads the shell commands out of a guide."""

import re
import textwrap

from support.paths import ROOT

GUIDES = ROOT / "docs" / "guides"
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def sections(guide):
    """Returns {heading: the text below it}, for the guide's second-level headings."""
    _, *parts = re.split(r"^## (.*)\n", (GUIDES / guide).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def commands(guide, heading):
    """Returns the text of each `sh` block in a section."""
    blocks = BLOCK.findall(sections(guide)[heading])
    found = [textwrap.dedent(text) for _, language, text in blocks if language == "sh"]
    assert found, f"{guide} has no commands under {heading}"
    return found
