"""Checks that `klamm check` and a real start agree on whether a node's settings are valid."""

from support.cli import UNHEALTHY, klamm


def assert_refused(node, *causes, secret="s3cret"):
    """Checks that a start and `klamm check` both fail, name each cause, and do not print the
    secret. The node must not be running."""
    assert node.start(wait=False).wait_exit() == 1
    report = klamm("check", node.config_path, env=node.env, status=UNHEALTHY)
    for text in (node.log, report.stdout + report.stderr):
        for cause in causes:
            assert cause in text
        assert secret not in text


def assert_accepted(node):
    """Checks that the node starts and passes `klamm check`. Returns the running node."""
    node.start()
    klamm("check", node.config_path, env=node.env)
    return node
