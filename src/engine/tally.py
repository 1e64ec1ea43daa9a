"""Counts that are gathered cheaply as requests run, and published from another thread."""

import threading
from collections import defaultdict

Labels = tuple[tuple[str, str], ...]


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: defaultdict[tuple[str, Labels], float] = defaultdict(float)

    def add(self, name: str, amount: float = 1, **labels: str) -> None:
        with self._lock:
            self._counts[name, tuple(labels.items())] += amount

    def take(self) -> dict[tuple[str, Labels], float]:
        """What was added since the last call."""
        with self._lock:
            counts, self._counts = self._counts, defaultdict(float)
        return counts
