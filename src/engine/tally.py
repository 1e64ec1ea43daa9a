"""Metrics that are gathered cheaply as requests run, and published from another thread."""

import threading
from collections import defaultdict

Labels = tuple[tuple[str, str], ...]
# Past this many unpublished values a histogram drops the rest, rather than grow without bound.
MAX_OBSERVATIONS = 20_000


class Tally:
    """Counters, gauges and histograms that await publishing. Safe to call from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: defaultdict[tuple[str, Labels], list[float]] = defaultdict(list)

    def add(self, name: str, amount: float = 1, **labels: str) -> None:
        with self._lock:
            values = self._values[name, tuple(labels.items())]
            values[:] = [sum(values, amount)]

    def set(self, name: str, level: float) -> None:
        with self._lock:
            self._values[name, ()] = [level]

    def observe(self, name: str, *values: float) -> None:
        with self._lock:
            if len(pending := self._values[name, ()]) < MAX_OBSERVATIONS:
                pending += values

    def take(self) -> dict[tuple[str, Labels], list[float]]:
        """What is new since the last call."""
        with self._lock:
            values, self._values = self._values, defaultdict(list)
        return values
