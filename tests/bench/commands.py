"""Times each klamm command and each HTTP route, on a small cluster and on one ten times its size.

Where one of Kafka's tools does the same as a command, it runs against the same cluster, and the
target is half of its time at both sizes. No time may grow by more than 1.5 times as much as the
cluster, and that of a health check or a static file may not grow with it. The benchmark fails if a
command or a route has neither a row nor a reason to have none."""

import functools
import mmap
import os
import re
import shlex
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from bench.commands_cluster import LoadedCluster
from bench.measure import alternate, new_node_manager
from bench.report import Table, new_parser, rounded, spread
from support.cli import klamm
from support.paths import KLAMM_BINARY, ROOT
from support.processes import KLAMM_ENVIRONMENT, spawn

SIZES = (200, 2000)
LINEAR, CONSTANT = 15, 2
MIN_RATIO = 2

# The JVM options that Kafka's own scripts give its tools.
_TOOL_JVM_OPTS = "-Xmx512M -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:MaxInlineLevel=15"


class Command(NamedTuple):
    """Each field may use the names of LoadedCluster.names in braces."""

    ours: str
    theirs: str = ""
    shows: str = ""  # Text that the output of both must contain.
    before: str = ""  # A klamm command that prepares for this one, and is not timed.
    after: str = ""  # Commands, with ";" between, that check the work or restore the cluster.
    stdin: str = os.devnull


CREATE, DELETE = "topic create {new} --partitions {tenth}", "topic delete {new}"
ACL = "--principal {new} --allow read --topic wide"
KAFKA_ACL = "--allow-principal User:{new} --operation read --topic wide"
QUOTA, KAFKA_USER = "--user {new} producer_byte_rate", "--entity-type users --entity-name {new}"
KAFKA_WIDE = "--entity-type topics --entity-name wide"
GROUPS = "consumer-groups --timeout 60000"

COMMANDS = (
    Command("topic list", "topics --list", "{last_topic}"),
    Command("topic describe wide", "topics --describe --topic wide", "{last_partition}"),
    Command(CREATE, "topics --create --topic {new} --partitions {tenth}", after=DELETE),
    Command(
        "topic grow {new} --partitions {tenth}",
        "topics --alter --topic {new} --partitions {tenth}",
        before="topic create {new}",
        after=DELETE,
    ),
    Command(DELETE, "topics --delete --topic {new}", before=CREATE),
    Command("topic replicate wide --replicas 3", shows="wide"),
    Command(
        "topic produce {new}",
        "console-producer --topic {new}",
        before="topic create {new}",
        after="topic consume {new} --from {last_offset} --count 1; " + DELETE,
        stdin="{lines}",
    ),
    Command(
        "topic consume records",
        "console-consumer --topic records --partition 0 --offset earliest --max-messages {records}",
        "the-last-line",
    ),
    Command(
        "topic trim wide --before latest --execute",
        "delete-records --offset-json-file {trim_file}",
        "{last_partition}",
        before="topic produce wide --key-separator :",
        stdin="{keyed_lines}",
    ),
    Command("group list", "groups --list", "{last_group}"),
    Command("group describe busy", GROUPS + " --describe --members --group busy", "{last_member}"),
    Command("group lag", GROUPS + " --describe --all-groups", "{last_group}"),
    Command(
        "group delete {new}",
        GROUPS + " --delete --group {new}",
        before="group reset {new} --topic wide --to earliest --execute",
    ),
    Command(
        "group reset idle --topic wide --to latest --execute",
        GROUPS + " --reset-offsets --group idle --topic wide --to-latest --execute",
        "{last_partition}",
    ),
    Command("txn list", "transactions list", "{last_txn}"),
    Command("txn describe open", "transactions describe --transactional-id open", "wide"),
    Command("txn hanging", "transactions find-hanging --broker-id 1"),
    Command(
        "txn abort --id open",
        "transactions forceTerminateTransaction --transactionalId open",
    ),
    Command("config get --broker 1 --all", "configs --describe --all --broker 1", "log.dirs"),
    Command(
        "config set --topic wide retention.ms=-1",
        "configs --alter " + KAFKA_WIDE + " --add-config retention.ms=-1",
    ),
    Command(
        "config unset --topic wide retention.ms",
        "configs --alter " + KAFKA_WIDE + " --delete-config retention.ms",
        before="config set --topic wide retention.ms=-1",
    ),
    Command("acl list", "acls --list", "{last_user}"),
    Command("acl add " + ACL, "acls --add " + KAFKA_ACL, "{new}"),
    Command("acl remove " + ACL, "acls --remove --force " + KAFKA_ACL, before="acl add " + ACL),
    Command("quota list", "configs --describe --entity-type clients", "{last_user}"),
    Command(
        "quota set " + QUOTA + "=1000",
        "configs --alter " + KAFKA_USER + " --add-config producer_byte_rate=1000",
    ),
    Command(
        "quota unset " + QUOTA,
        "configs --alter " + KAFKA_USER + " --delete-config producer_byte_rate",
        before="quota set " + QUOTA + "=1000",
    ),
    Command("user list", "configs --describe --entity-type users", "{last_user}"),
    Command(
        "user set {new} --mechanism SCRAM-SHA-256",
        "configs --alter " + KAFKA_USER + " --add-config SCRAM-SHA-256=[password=secret]",
        after="user delete {new}",
        stdin="{password}",
    ),
    Command(
        "user delete {new}",
        "configs --alter " + KAFKA_USER + " --delete-config SCRAM-SHA-256",
        before="user set {new}",
        stdin="{password}",
    ),
    Command("cluster status", "topics --describe --under-replicated-partitions"),
    Command("cluster elect", "leader-election --election-type preferred --all-topic-partitions"),
    Command("cluster disks --replicas", "log-dirs --describe", "{last_topic}"),
    Command("cluster features", "features describe", "metadata.version"),
    Command("cluster balance"),
    Command("cluster decommission 3"),
    Command("cluster drain 3"),
    Command("cluster undrain 3"),
    Command("cluster replicate --replicas 2"),
    Command(
        "cluster reassign --plan {plan_file}",
        "reassign-partitions --execute --reassignment-json-file {plan_file}",
    ),
    Command("cluster progress", "reassign-partitions --list"),
    Command("cluster cancel", "reassign-partitions --cancel --reassignment-json-file {plan_file}"),
    Command("quorum status", "metadata-quorum describe --status"),
    Command("top --interval 1"),
    Command(
        "dump --records {segment}", "dump-log --print-data-log --files {segment}", "the-last-line"
    ),
    Command("check {config}"),
    Command("debug bundle {config} --output {new}.tar.gz"),
    Command("migrate status"),
)
OFFLINE = {"dump", "dump-log", "check"}

ONCE_STOPPED = "it changes a few files of a stopped node, once in that node's life"
NEEDS_A_STORE = "it needs an object store, whose speed decides"
UNTIMED = {
    "cluster throttle": "it changes one record of a running plan, whatever the cluster's size",
    "quorum add": "it waits for a new voter to copy the metadata, and for an election",
    "quorum remove": "it commits one record, whatever the cluster's size",
    "quorum recover": ONCE_STOPPED,
    "migrate split": ONCE_STOPPED,
    "migrate merge": ONCE_STOPPED,
    "migrate hand-back": ONCE_STOPPED,
    "restore": NEEDS_A_STORE,
    "store orphans": NEEDS_A_STORE,
}

# For each route, the text that the response must contain, and how much its time may grow.
ROUTES = {
    "/metrics": ("klamm_log_size_bytes", LINEAR),
    "/healthz": ("ok", CONSTANT),
    "/readyz": ("ready", CONSTANT),
    "/connections": ("PLAINTEXT", LINEAR),
    "/cluster": ("brokers", LINEAR),
    "/overview": ("topic-", LINEAR),
    "/overview?topic=wide&group=idle": ("wide", LINEAR),
    "/": ("<html", CONSTANT),
}
GETS_PER_ROUND = 5


def product_commands():
    listed = klamm("--help").stdout.split("Commands")[1].split("Exit status")[0]
    return re.findall(r"^  (\S+(?: \S+)?)  ", listed, re.MULTILINE)


def product_routes():
    """The paths of the table of pages. The status page's other files are served as / is."""
    return re.findall(
        r'^    \{ "(/\w*)"', (ROOT / "src/server/http/pages.c").read_text(), re.MULTILINE
    )


def name_of(command, names):
    return next(name for name in names if f"{command.ours} ".startswith(f"{name} "))


def run_line(cluster, program, line, stdin):
    """Runs a command that must succeed, and returns its seconds and the file with its output."""
    words = shlex.split(line)
    if words[0] not in OFFLINE:
        # Kafka's tools take the option before a subcommand.
        at = len(words) if program == KLAMM_BINARY else 1
        words[at:at] = ["--bootstrap-server", cluster.node.bootstrap]
    environment = os.environ | KLAMM_ENVIRONMENT | {"KAFKA_JVM_OPTS": _TOOL_JVM_OPTS}
    path = cluster.directory / "output"
    with open(stdin, "rb") as source, path.open("wb") as output:
        streams = {"stdin": source, "stdout": output, "stderr": subprocess.STDOUT}
        began = time.perf_counter()
        status = spawn([program, *words], env=environment, cwd=cluster.directory, **streams).wait()
        seconds = time.perf_counter() - began
    assert status == 0, f"{line} exited with {status}:\n{path.read_bytes()[-2000:].decode()}"
    return seconds, path


def time_command(cluster, command, kind):
    names = cluster.names()
    ours, theirs, shows, before, after, stdin = (field.format(**names) for field in command)
    if before:
        run_line(cluster, KLAMM_BINARY, before, stdin)
    cluster.open_transaction()
    cluster.settle()
    program, line = (KLAMM_BINARY, ours) if kind == "klamm" else (ROOT / "scripts/kafka", theirs)
    seconds, path = run_line(cluster, program, line, stdin)
    if shows:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as output:
            assert output.rfind(shows.encode()) >= 0, f"{line} did not show {shows}"
    for line in filter(None, after.split(";")):
        cluster.settle()
        run_line(cluster, KLAMM_BINARY, line, stdin)
    return (seconds,)


def time_route(cluster, route):
    began = time.perf_counter()
    responses = [cluster.node.http(route) for _ in range(GETS_PER_ROUND)]
    seconds = (time.perf_counter() - began) / GETS_PER_ROUND
    assert all(status == 200 and ROUTES[route][0] in body for status, body in responses), route
    return (seconds,)


def add_row(table, title, contenders, rounds, max_growth):
    """contenders maps each (kind, size) to a function that runs one round."""
    (figures,) = alternate(contenders, rounds)
    medians = {key: statistics.median(each) for key, each in figures.items()}
    cells = [
        spread(figures[kind, size], 1e3) if (kind, size) in figures else ""
        for kind in ("klamm", "kafka")
        for size in SIZES
    ]
    small, large = (medians.get(("klamm", size)) for size in SIZES)
    growth = large / small if small else None
    ratios = [
        medians["kafka", size] / medians["klamm", size]
        for size in SIZES
        if small and ("kafka", size) in medians
    ]
    table.add(
        f"`{title}`",
        *cells,
        f"{rounded(growth)}x" if growth else "",
        f"{rounded(min(ratios))}x" if ratios else "",
        target=f"growth under {max_growth}x" + (f", ratio {MIN_RATIO}x" if ratios else ""),
        is_met=(growth or 0) < max_growth and all(ratio >= MIN_RATIO for ratio in ratios),
    )


def main():
    names = product_commands()
    commands = {name_of(command, names): command for command in COMMANDS}
    missing = {*names, *product_routes()} - {*commands, *UNTIMED, *ROUTES}
    if missing:
        sys.exit(f"these have no row, and no reason in UNTIMED: {', '.join(sorted(missing))}")
    options = new_parser(__doc__, rows=[*commands, *ROUTES]).parse_args()

    with new_node_manager() as (manager, _):
        clusters = {size: LoadedCluster(manager, size) for size in SIZES}
        sizes = [
            f"{kind}, {size}, ms" for kind in ("Klamm", "Kafka") for size in ("small", "large")
        ]
        table = Table("Command or route", *sizes, "Growth", "Lower ratio")
        for row in options.rows:
            if row in commands:
                kinds = [kind for kind in options.kinds if kind == "klamm" or commands[row].theirs]
                contenders = {
                    (kind, size): functools.partial(time_command, cluster, commands[row], kind)
                    for size, cluster in clusters.items()
                    for kind in kinds
                }
            else:
                contenders = {
                    ("klamm", size): functools.partial(time_route, cluster, row)
                    for size, cluster in clusters.items()
                }
            if contenders:
                add_row(table, row, contenders, options.rounds, ROUTES.get(row, ("", LINEAR))[1])
    print()
    for name, reason in UNTIMED.items():
        print(f"- `{name}` is not timed: {reason}.")
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
