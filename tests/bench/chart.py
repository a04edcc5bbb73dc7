"""Draws the ratios of the table that the cost benchmark printed, as SVG on standard output."""

import argparse
import itertools
import math
import sys
from html import escape

WIDTH, LABEL_WIDTH, RIGHT_MARGIN, TOP, ROW_HEIGHT = 860, 390, 60, 64, 26
MET, MISSED, INK, GRID = "#2a7ab0", "#d9822b", "#222", "#ddd"


def read_rows(lines):
    """Yields the title, ratio and target of each row of the first comparison table."""
    table = itertools.dropwhile(lambda line: not line.startswith("| Work |"), lines)
    for line in list(itertools.takewhile(lambda line: line.startswith("|"), table))[2:]:
        title, _, _, ratio, *_, target = (cell.strip() for cell in line.strip().split("|")[1:-1])
        numbers = (float(cell.partition("x")[0].replace(",", "")) for cell in (ratio, target))
        yield title.rpartition(", ")[0], *numbers


def text(x, y, words, anchor="start", **attributes):
    rest = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}"{rest}>{escape(words)}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def draw(rows):
    """Yields the lines of the SVG. The axis is logarithmic."""
    most = max(2, *(max(ratio, target) for _, ratio, target in rows))
    bottom = TOP + len(rows) * ROW_HEIGHT

    def x_of(ratio):
        share = math.log(max(ratio, 1)) / math.log(most)
        return LABEL_WIDTH + share * (WIDTH - LABEL_WIDTH - RIGHT_MARGIN)

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 34}" '
        f'font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    yield box(0, 0, WIDTH, bottom + 34, "#fff")
    yield text(16, 26, "How many times less than Apache Kafka", font_size=16, font_weight="bold")
    yield text(16, 46, "Ratios of medians, on a logarithmic axis. A black mark is the target.")
    for tick in (1, 2, 5, 10, 20, 50, 100, 200, 500):
        if tick <= most:
            yield box(x_of(tick), TOP, 1, bottom - TOP, GRID)
            yield text(x_of(tick), bottom + 18, f"{tick}x", "middle")
    for number, (title, ratio, target) in enumerate(rows):
        y = TOP + number * ROW_HEIGHT
        yield text(LABEL_WIDTH - 10, y + 17, title, "end")
        yield box(x_of(1), y + 5, x_of(ratio) - x_of(1), 16, MET if ratio >= target else MISSED)
        yield box(x_of(target) - 1, y + 2, 2, 22, INK)
        yield text(x_of(max(ratio, target)) + 7, y + 17, f"{ratio:g}x")
    yield "</svg>"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=argparse.FileType(), help="a file with that table")
    options = parser.parse_args()
    try:
        rows = list(read_rows(options.table))
    except ValueError:
        rows = []
    if not rows:
        parser.error(f"{options.table.name} has no table with a ratio and a target in every row")
    print(*draw(rows), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
