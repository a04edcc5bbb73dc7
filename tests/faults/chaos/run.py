"""One run: starts a cluster and its clients, injects rounds of faults, and checks the history."""

import contextlib
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from faults.chaos import checker, final_state, workload
from faults.chaos import history as h
from faults.chaos.deployment import LAYOUTS, PLAIN, TRANSACTIONAL, Deployment
from faults.chaos.faults import FaultScheduler, needs_small_disks, needs_store
from faults.chaos.network import Network
from faults.chaos.progress import EVERYTHING, Progress
from faults.chaos.share_members import ShareMember
from faults.chaos.slowdown import slowed
from support.node import Address
from support.util import WAIT_SECONDS

_SHOWN_OF_A_KIND = 3


@dataclass
class RunResult:
    seed: int
    setup: str
    rounds: int = 0  # The rounds that the cluster recovered from.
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
    def __init__(self, deployment, result, group_protocol, timeout):
        self.deployment = deployment
        self.result = result
        self.timeout = timeout
        self.history = h.History()
        self.workers = workload.new_workers(deployment, self.history, result.seed, group_protocol)
        self.workers += [
            ShareMember(f"sharer-{letter}", deployment, self.history, result.seed)
            for letter in "abc"
        ]

    @contextlib.contextmanager
    def recording_failure(self):
        """Records a failure in the history and ends only the current step. Later steps still run,
        to show what else went wrong."""
        try:
            yield
        except (TimeoutError, ConnectionError) as error:
            self.history.add(h.Failure(checker.NOT_RECOVERED, str(error)))
        except AssertionError as error:
            self.history.add(h.Failure(checker.NODE_FAILED, str(error)))

    def wait_until_clear(self, find_problem):
        deadline = time.monotonic() + self.timeout
        while problem := find_problem():
            if time.monotonic() > deadline:
                raise TimeoutError(f"after {self.timeout} s, {problem}")
            time.sleep(slowed(0.1))

    def wait_for_recovery(self):
        progress = Progress(self.history, EVERYTHING)
        self.wait_until_clear(lambda: self.deployment.check_processes() or progress.awaited())
        self.wait_until_clear(self.deployment.problem)

    def inject(self, injection):
        time.sleep(slowed(injection.delay))
        self.history.note(f"begins: {injection}")
        with injection.kind.fault(self.deployment, injection.victim, injection.rng):
            time.sleep(slowed(injection.duration))
            if injection.awaits_clients:
                with self.recording_failure():
                    self.wait_until_clear(
                        Progress(self.history, injection.kind.must_progress).awaited
                    )
        self.history.note(f"ends: {injection}")

    def run_rounds(self, scheduler, rounds):
        for worker in self.workers:
            worker.start()
        self.wait_for_recovery()
        for number in range(rounds):
            injections = scheduler.plan_round(number)
            self.history.note(f"round {number}")
            with ThreadPoolExecutor(len(injections)) as pool:
                list(pool.map(self.inject, injections))
            self.result.faults.update(injection.kind.name for injection in injections)
            began = time.monotonic()
            self.wait_for_recovery()
            took = time.monotonic() - began
            self.result.slowest_recovery = max(self.result.slowest_recovery, took)
            if any(isinstance(event, h.Failure) for event in self.history.events):
                return
            self.result.rounds += 1

    def stop_workers(self):
        for worker in self.workers:
            worker.stopping.set()
        self.wait_until_clear(lambda: "".join(worker.stack_trace() for worker in self.workers))

    def read_final_state(self):
        deployment, history = self.deployment, self.history
        with self.recording_failure():
            self.wait_until_clear(lambda: deployment.problem() or final_state.unsettled(deployment))
        for read in (
            final_state.read_logs,
            final_state.read_epoch_bumps,
            final_state.read_offsets,
            final_state.read_share_group,
            final_state.read_metadata,
        ):
            with self.recording_failure():
                read(deployment, history, self.timeout)
        if store := deployment.store:
            with self.recording_failure():
                topics = (PLAIN, TRANSACTIONAL)
                self.wait_until_clear(lambda: store.problem(deployment.cluster, topics))
        with self.recording_failure():
            self.wait_until_clear(deployment.problem)
            partitions = deployment.partitions(deployment.brokers[0])
            deployment.cluster.stop()
            final_state.read_replicas(deployment, history, partitions)


def run(directory, seed, rounds, *, fault_names=None, timeout=WAIT_SECONDS):
    """Returns a RunResult. Leaves the nodes' files and logs in directory, and also the history if
    it has anomalies."""
    layout = list(LAYOUTS)[seed % len(LAYOUTS)]
    protocols = list(workload.GROUP_PROTOCOLS)
    protocol = protocols[seed // len(LAYOUTS) % len(protocols)]
    result = RunResult(seed, f"{layout}, {protocol} protocol")

    with Network(Address.host) as network, Deployment(directory, layout, network) as deployment:
        if needs_small_disks(fault_names):
            deployment.use_small_disks()
        if needs_store(fault_names, seed):
            deployment.use_store()
            result.setup += ", tiered"
        this = _Run(deployment, result, protocol, timeout)
        try:
            with this.recording_failure():
                deployment.open()
                this.run_rounds(FaultScheduler(deployment, seed, fault_names), rounds)
        finally:
            with this.recording_failure():
                this.stop_workers()
        if deployment.is_open and all(node.process for node in deployment.nodes):
            this.read_final_state()

    events = list(this.history.events)
    result.events.update(type(event).__name__ for event in events)
    result.events.update(event.outcome for event in events if isinstance(event, h.Ended))
    result.events.update(event.symptom for event in events if isinstance(event, h.Stuck))
    result.anomalies = checker.check(events)
    if result.anomalies:
        this.history.save(directory / "history.jsonl")
    return result
