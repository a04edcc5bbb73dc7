"""Injects faults into a cluster under real clients. See docs/internals/testing.md."""
