"""A benchmark's command line, and the Markdown tables that it prints row by row."""

import argparse
import math
import statistics

KINDS = ("klamm", "kafka")


def new_parser(description, *, rows=(), rounds=3, compares=True, warms=False):
    """The parsed options always have `rounds`. They have `rows` if rows are given, `kinds` if
    `compares`, and `patience` if `warms`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=_positive, default=rounds, help="that are measured")
    if rows:
        parser.add_argument("--rows", nargs="+", choices=list(rows), default=list(rows))
    if compares:
        parser.add_argument("--only", dest="kinds", nargs=1, choices=KINDS, default=KINDS)
    if warms:
        meaning = "warming up ends after this many rounds without a gain"
        parser.add_argument("--patience", type=int, default=3, help=meaning)
    return parser


def _positive(text):
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def rounded(figure):
    return f"{float(f'{figure:.3g}'):,.9g}"


def spread(figures, scale=1):
    """Formats the figures as "median (minimum-maximum)"."""
    low, middle, high = (rounded(f(figures) * scale) for f in (min, statistics.median, max))
    return middle + ("" if low == high else f" ({low}-{high})")


class Table:
    """A Markdown table whose last column holds each row's target."""

    def __init__(self, *headings):
        self._is_met = True
        self._print(*headings, "Target")
        print("|---" * (len(headings) + 1) + "|")

    @staticmethod
    def _print(*cells):
        print("| " + " | ".join(cells) + " |", flush=True)

    def add(self, *cells, target="", is_met=True):
        self._is_met = self._is_met and is_met
        self._print(*cells, target + ("" if is_met else ", **missed**"))

    @property
    def exit_status(self):
        return 0 if self._is_met else 1


class Comparison(Table):
    """A table that compares Klamm with Kafka. A ratio above 1 is in Klamm's favour."""

    def __init__(self, *extra_headings):
        super().__init__("Work", "Klamm", "Kafka", "Ratio", *extra_headings)

    def compare(
        self, title, figures, scale=1, *, ratio=None, below=None, at_least=None, is_rate=False
    ):
        """Adds a row. figures maps "klamm" and "kafka" to the figure from each round. The target is
        either `ratio`, a minimum ratio of the medians, or `below` or `at_least`, a bound on Klamm's
        worst round in the title's unit."""
        cells = [spread(figures[kind], scale) if kind in figures else "" for kind in KINDS]
        measured = None
        if all(kind in figures for kind in KINDS):
            ours, theirs = (statistics.median(figures[kind]) for kind in KINDS)
            measured = _quotient(ours, theirs) if is_rate else _quotient(theirs, ours)
        cells.append("" if measured in (None, math.inf) else f"{rounded(measured)}x")
        cells += self._extra_cells(figures, scale)
        if below is not None:
            is_met = max(figures.get("klamm", [0])) * scale < below
            self.add(title, *cells, target=f"under {rounded(below)}", is_met=is_met)
        elif at_least is not None:
            is_met = min(figures.get("klamm", [math.inf])) * scale >= at_least
            self.add(title, *cells, target=f"{rounded(at_least)} or more", is_met=is_met)
        elif ratio is not None:
            target, is_met = self._judge(figures, ratio, measured)
            self.add(title, *cells, target=target, is_met=is_met)
        else:
            self.add(title, *cells)

    def _extra_cells(self, _figures, _scale):
        return []

    def _judge(self, _figures, ratio, measured):
        """Returns the text of the target, and whether it is met."""
        return f"{ratio}x", measured is None or measured >= ratio


class FloorComparison(Comparison):
    """Also compares Klamm with the floor, in the rows whose figures have one. If the floor itself
    misses a row's target, Klamm must come close to the floor instead. That never excuses being
    behind Kafka, unless Klamm and the floor do work that Kafka leaves out."""

    MAX_OVER_FLOOR = 1.2
    MAX_OVER_FLOOR_IF_OUT_OF_REACH = 1.1

    def __init__(self, *, floor_does_more_than_kafka=False):
        super().__init__("Floor", "Klamm over the floor")
        self._may_be_behind = floor_does_more_than_kafka
        self.is_hot_path = False  # Whether the next rows must also be within MAX_OVER_FLOOR.

    def _extra_cells(self, figures, scale):
        over = _over_floor(figures, "klamm")
        if over is None:
            return ["", ""]
        is_met = not self.is_hot_path or over <= self.MAX_OVER_FLOOR
        self._is_met = self._is_met and is_met
        return [spread(figures["floor"], scale), rounded(over) + ("" if is_met else ", **missed**")]

    def _judge(self, figures, ratio, measured):
        target, is_met = super()._judge(figures, ratio, measured)
        best = _over_floor(figures, "kafka")
        if is_met or best is None or best >= ratio:
            return target, is_met
        most = self.MAX_OVER_FLOOR_IF_OUT_OF_REACH
        target += f"; the floor has {rounded(best)}x, so {most} times the floor"
        is_met = _over_floor(figures, "klamm") <= most
        if self._may_be_behind:
            return target, is_met
        return f"{target} and 1x", is_met and measured >= 1


def _over_floor(figures, kind):
    if "floor" not in figures or kind not in figures:
        return None
    return statistics.median(figures[kind]) / statistics.median(figures["floor"])


def _quotient(dividend, divisor):
    """Allows a divisor of zero, which tools that count whole milliseconds can report."""
    if divisor == 0:
        return 1 if dividend == 0 else math.inf
    return dividend / divisor
