"""Shared helpers for the Python tests. See README.md in this directory."""

import pytest

pytest.register_assert_rewrite("support.client", "support.node")
