"""Disks that lose power, fail and fill up, under an unmodified broker and without root."""

from support.disk.faulty import FaultyDisk, seeded_random
from support.disk.small import SmallDisk

__all__ = ["FaultyDisk", "SmallDisk", "seeded_random"]
