"""Runs the commands of the manual's guides, as they are printed, on three simulated machines."""

from support.guides.page import commands, sections
from support.guides.workstation import HOSTS, Workstation
from support.guides.writer import Writer

__all__ = ["HOSTS", "Workstation", "Writer", "commands", "sections"]
