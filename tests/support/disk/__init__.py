"""Disks that lose power, fail, fill up or are slow, under an unmodified broker, without root."""

from support.disk.faulty import FaultyDisk, seeded_random
from support.disk.slow import CHANGES, SlowIO, use_host_names
from support.disk.small import SmallDisk

__all__ = ["CHANGES", "FaultyDisk", "SlowIO", "SmallDisk", "seeded_random", "use_host_names"]
