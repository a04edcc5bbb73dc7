"""One run: a new cluster, its clients, rounds of faults, and the verdict."""

import contextlib
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from faults.chaos import checker, final_state, workload
from faults.chaos import history as h
from faults.chaos.deployment import LAYOUTS, Stage
from faults.chaos.faults import Dealer, needs_small_disks
from faults.chaos.network import Network
from faults.chaos.progress import EVERYTHING, Progress
from faults.chaos.slowdown import slowed
from support.node import Address
from support.util import PATIENCE

_SHOWN_OF_A_KIND = 3


@dataclass
class Verdict:
    seed: int
    setup: str
    rounds: int = 0  # That the cluster recovered from.
    slowest_recovery: float = 0  # In seconds, from the end of a round's faults.
    faults: Counter = field(default_factory=Counter)
    events: Counter = field(default_factory=Counter)
    anomalies: list = field(default_factory=list)

    def describe_anomalies(self):
        lines = []
        for kind, count in Counter(anomaly.kind for anomaly in self.anomalies).items():
            texts = [anomaly.text for anomaly in self.anomalies if anomaly.kind == kind]
            lines += [f"{kind} ({count}):", *(f"    {text}" for text in texts[:_SHOWN_OF_A_KIND])]
        return "\n".join(lines)


class _Run:
    def __init__(self, stage, verdict, group_protocol, patience):
        self.stage = stage
        self.verdict = verdict
        self.patience = patience
        self.history = h.History()
        self.actors = workload.cast(stage, self.history, verdict.seed, group_protocol)

    @contextlib.contextmanager
    def noting_failure(self):
        """A failure ends one step. The others still run, to show what else went wrong."""
        try:
            yield
        except (TimeoutError, ConnectionError) as error:
            self.history.add(h.Failure(checker.NOT_RECOVERED, str(error)))
        except AssertionError as error:
            self.history.add(h.Failure(checker.NODE_FAILED, str(error)))

    def wait_out(self, find_trouble):
        deadline = time.monotonic() + self.patience
        while trouble := find_trouble():
            if time.monotonic() > deadline:
                raise TimeoutError(f"after {self.patience} s, {trouble}")
            time.sleep(slowed(0.1))

    def wait_for_recovery(self):
        progress = Progress(self.history, EVERYTHING)
        self.wait_out(lambda: self.stage.check_processes() or progress.awaited())
        self.wait_out(self.stage.trouble)

    def strike(self, blow):
        time.sleep(slowed(blow.delay))
        self.history.note(f"begins: {blow}")
        with blow.kind.fault(self.stage, blow.victim, blow.chance):
            time.sleep(slowed(blow.duration))
            if blow.awaits_clients:
                with self.noting_failure():
                    self.wait_out(Progress(self.history, blow.kind.spares).awaited)
        self.history.note(f"ends: {blow}")

    def play(self, dealer, rounds):
        for actor in self.actors:
            actor.start()
        self.wait_for_recovery()
        for number in range(rounds):
            blows = dealer.deal(number)
            self.history.note(f"round {number}")
            with ThreadPoolExecutor(len(blows)) as pool:
                list(pool.map(self.strike, blows))
            self.verdict.faults.update(blow.kind.name for blow in blows)
            began = time.monotonic()
            self.wait_for_recovery()
            took = time.monotonic() - began
            self.verdict.slowest_recovery = max(self.verdict.slowest_recovery, took)
            if any(isinstance(event, h.Failure) for event in self.history.events):
                return
            self.verdict.rounds += 1

    def dismiss_actors(self):
        for actor in self.actors:
            actor.stopping.set()
        self.wait_out(lambda: "".join(actor.whereabouts() for actor in self.actors))

    def take_stock(self):
        stage, history = self.stage, self.history
        with self.noting_failure():
            self.wait_out(lambda: stage.trouble() or final_state.unsettled(stage))
        for read in (final_state.read_logs, final_state.read_offsets, final_state.read_metadata):
            with self.noting_failure():
                read(stage, history, self.patience)
        with self.noting_failure():
            self.wait_out(stage.trouble)
            partitions = stage.partitions(stage.brokers[0])
            stage.cluster.stop()
            final_state.read_replicas(stage, history, partitions)


def run(directory, seed, rounds, *, fault_names=None, patience=PATIENCE):
    """Leaves the nodes' files and logs in directory, and the history too if it has anomalies."""
    layout = list(LAYOUTS)[seed % len(LAYOUTS)]
    protocols = list(workload.GROUP_PROTOCOLS)
    protocol = protocols[seed // len(LAYOUTS) % len(protocols)]
    verdict = Verdict(seed, f"{layout}, {protocol} protocol")

    with Network(Address.host) as network, Stage(directory, layout, network) as stage:
        if needs_small_disks(fault_names):
            stage.use_small_disks()
        this = _Run(stage, verdict, protocol, patience)
        try:
            with this.noting_failure():
                stage.open()
                this.play(Dealer(stage, seed, fault_names), rounds)
        finally:
            with this.noting_failure():
                this.dismiss_actors()
        if stage.is_open and all(node.process for node in stage.nodes):
            this.take_stock()

    events = list(this.history.events)
    verdict.events.update(type(event).__name__ for event in events)
    verdict.events.update(event.outcome for event in events if isinstance(event, h.Ended))
    verdict.events.update(event.ailment for event in events if isinstance(event, h.Stuck))
    verdict.anomalies = checker.check(events)
    if verdict.anomalies:
        this.history.save(directory / "history.jsonl")
    return verdict
