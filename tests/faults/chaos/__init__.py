"""Faults injected into a cluster under real clients. docs/internals/testing.md is the guide."""
