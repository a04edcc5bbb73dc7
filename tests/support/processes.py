"""Child processes that cannot outlive the test run."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support.paths import CACHE, ROOT
from support.util import file_lock

# PR_SET_PDEATHSIG fires when the forking thread exits, so one long-lived thread forks every child.
_parent = ThreadPoolExecutor(1, "spawn")

# No child may use the developer's AWS account, or look for credentials at a metadata address.
# A test that sets one of these variables must point it at a mock.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
_WITHOUT_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}

# For Klamm's nodes and commands: a home without files, and no proxy in front of loopback.
KLAMM_ENVIRONMENT = {"HOME": "/nonexistent", "XDG_CACHE_HOME": str(CACHE.parent), "no_proxy": "*"}


def spawn(command, **options):
    """Like subprocess.Popen."""
    given = options.get("env")
    options["env"] = _WITHOUT_AWS | dict(os.environ if given is None else given)
    command = ["setpriv", "--pdeathsig", "KILL", *map(str, command)]
    return _parent.submit(subprocess.Popen, command, **options).result()


def run(command, *, stdin="", timeout=240, check=True, **options):
    """Runs command to its end and returns a CompletedProcess, with text for its output."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with spawn(command, text=True, errors="replace", **pipes, **options) as process:
        try:
            output, errors = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            process.kill()
            output, errors = process.communicate()
            raise TimeoutError(f"{command} ran for {timeout} s:\n{output}\n{errors}") from None
        finally:
            process.kill()
    if check and process.returncode != 0:
        raise AssertionError(f"{command} exited with {process.returncode}:\n{output}\n{errors}")
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def kafka_tool(name, *arguments, **options):
    """Runs one of Kafka's command-line tools, such as "topics". Takes the options of run."""
    return run([ROOT / "scripts" / "kafka", name, *arguments], **options)


def require_program(program, package):
    """Installs a system package unless its program is already on the path."""
    with file_lock(CACHE / "packages.lock"):
        if not shutil.which(program):
            library = ROOT / "scripts" / "lib.sh"
            run(["bash", "-c", '. "$0" && need "$1"', library, f"{program}={package}"], timeout=900)
