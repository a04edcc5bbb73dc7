"""Decides whether a series of samples stayed flat."""

import statistics
from dataclasses import dataclass

MIN_SAMPLES = 15


@dataclass(frozen=True)
class Trend:
    """The medians of the second and the last third of a run. The first third is warm-up."""

    middle: float
    last: float
    allowance: float

    @property
    def is_flat(self):
        return self.last - self.middle <= self.allowance


def trend(samples, slack, share):
    """The series may rise by `slack`, or by `share` of its middle median if that is more."""
    if len(samples) < MIN_SAMPLES:
        raise ValueError(f"{len(samples)} samples are too few to judge; it takes {MIN_SAMPLES}")
    third = len(samples) // 3
    middle = statistics.median(samples[-2 * third : -third])
    return Trend(middle, statistics.median(samples[-third:]), max(slack, middle * share))


def memory_trend(samples):
    return trend(samples, 512 * 1024, 0.03)


def descriptor_trend(samples):
    return trend(samples, 8, 0)
