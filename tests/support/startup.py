"""Holds `klamm check` and a start to the same verdict on a node's settings."""

from support.cli import UNHEALTHY, klamm


def assert_refused(node, *causes, secret="s3cret"):
    """The node is not running. Both name each cause, and neither shows the secret."""
    assert node.start(wait=False).wait_exit() == 1
    report = klamm("check", node.config_path, env=node.env, status=UNHEALTHY)
    for text in (node.log, report.stdout + report.stderr):
        for cause in causes:
            assert cause in text
        assert secret not in text


def assert_accepted(node):
    """Starts the node, and returns it."""
    node.start()
    klamm("check", node.config_path, env=node.env)
    return node
