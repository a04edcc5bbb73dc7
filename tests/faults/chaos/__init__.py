"""Faults injected into a cluster under real clients. docs/reliability.md is the guide."""
