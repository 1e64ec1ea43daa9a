"""The engine's time: simulated, or the machine's own."""

import time
from concurrent.futures import Future
from contextlib import contextmanager


class Stopwatch:
    """Adds up this thread's CPU time while it runs, so other processes do not count."""

    def __init__(self):
        self.profiler = None
        self._total, self._started = 0.0, None

    def seconds(self) -> float:
        return self._total + (0 if self._started is None else time.thread_time() - self._started)

    def add(self, seconds: float) -> None:
        self._total += seconds

    def running(self):
        return self._switched(True)

    def stopped(self):
        return self._switched(False)

    @contextmanager
    def _switched(self, on):
        was_on = self._started is not None
        self._switch(on)
        try:
            yield
        finally:
            self._switch(was_on)

    def _switch(self, on):
        self._total, self._started = self.seconds(), None
        if self.profiler:
            (self.profiler.enable if on else self.profiler.disable)()
        if on:
            self._started = time.thread_time()


class VirtualClock:
    """The scheduler's CPU time, plus all that the host is said to have spent or waited."""

    def __init__(self, python_factor: float):
        self.python = Stopwatch()
        self._factor, self._slept = python_factor, 0.0

    def now(self) -> float:
        return self.python.seconds() * self._factor + self._slept

    def sleep(self, seconds: float) -> None:
        self._slept += max(0, seconds)


class SimulatedThreads:
    """A thread pool that works in the caller's thread, and charges as if it scaled perfectly."""

    def __init__(self, stopwatch: Stopwatch, threads: int):
        self._stopwatch, self._threads = stopwatch, threads

    def submit(self, function, *arguments) -> Future:
        future, own = Future(), Stopwatch()
        with self._stopwatch.stopped(), own.running():
            future.set_result(function(*arguments))
        self._stopwatch.add(own.seconds() / self._threads)
        return future


class RealClock:
    now = staticmethod(time.perf_counter)
    sleep = staticmethod(time.sleep)

    def __init__(self):
        self.python = Stopwatch()
