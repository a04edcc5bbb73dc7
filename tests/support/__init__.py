"""What the Python tests share. README.md, in this directory, is the guide."""

import pytest

pytest.register_assert_rewrite("support.client", "support.node")
