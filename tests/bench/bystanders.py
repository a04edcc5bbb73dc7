"""Clients that repeat a request while a fault lasts, and measure their longest wait."""

import contextlib
import multiprocessing
import threading
import time

_PAUSE_SECONDS = 0.02
_WARM_UP_SECONDS = 2
_FORK = multiprocessing.get_context("fork")


class Bystanders:
    """A context manager, which measures from the end of a warm-up. clients is a list of (node,
    action), where action(connection) returns whether it succeeded. A wait lasts from the first
    attempt until one succeeds, so errors count as waiting.

    The clients are threads of a separate process, where the benchmark's own work cannot hold them
    up."""

    def __init__(self, clients):
        self._clients = clients
        self._began = _FORK.RawValue("d", float("inf"))
        self._longest = _FORK.RawArray("d", len(clients))
        self._waiting_since = _FORK.RawArray("d", len(clients))
        self._successes = _FORK.RawArray("l", len(clients))
        self._process = _FORK.Process(target=self._run_all, daemon=True)
        self.longest_wait = None

    def __enter__(self):
        self._process.start()
        time.sleep(_WARM_UP_SECONDS)
        while not all(self._successes):
            assert self._process.is_alive(), "a bystander has failed"
            time.sleep(_PAUSE_SECONDS)
        self._began.value = time.monotonic()
        return self

    def __exit__(self, *_):
        """A request that is still unanswered counts with its wait so far."""
        assert self._process.is_alive(), "a bystander has failed"
        unfinished = [self._wait(since) for since in self._waiting_since if since]
        self.longest_wait = max([*self._longest, *unfinished])
        self._process.kill()
        self._process.join()

    def _wait(self, since):
        return time.monotonic() - max(since, self._began.value)

    def _run_all(self):
        has_failed = threading.Event()

        def report(failure):
            threading.__excepthook__(failure)
            has_failed.set()

        threading.excepthook = report
        for number in range(len(self._clients)):
            threading.Thread(target=self._run, args=[number], daemon=True).start()
        has_failed.wait()

    def _run(self, number):
        node, action = self._clients[number]
        while True:
            with contextlib.suppress(OSError), node.connect() as connection:
                while True:
                    since = self._waiting_since[number] or time.monotonic()
                    self._waiting_since[number] = since
                    if action(connection):
                        self._longest[number] = max(self._longest[number], self._wait(since))
                        self._waiting_since[number] = 0
                        self._successes[number] += 1
                    time.sleep(_PAUSE_SECONDS)
            time.sleep(_PAUSE_SECONDS)
