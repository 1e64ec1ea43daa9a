"""Publishes the tally through Triton's metrics endpoint."""

from typing import Any

import triton_python_backend_utils as pb_utils

from triton_stencil.engine.tally import Labels, Tally

COUNTERS = {
    "requests": "Requests that have ended, by kind of constraint and outcome.",
    "constraint_compiles": "Constraints compiled.",
    "constraint_compile_seconds": "Time spent compiling constraints.",
    "constraint_cache_hits": "Requests whose constraint was already compiled.",
    "model_steps": "Forward passes of the model.",
    "request_steps": "Forward passes, counted once for each request that took part.",
    "tokens_jumped": "Output tokens that a grammar forced, and that took no step.",
    "tokens_drafted": "Guessed tokens that the model was asked to verify.",
    "drafts_accepted": "Guessed tokens that held.",
}


class Metrics:
    def __init__(self, tally: Tally, model: str, version: str) -> None:
        self._tally = tally
        self._labels = {"model": model, "version": version}
        self._metrics: dict[tuple[str, Labels], Any] = {}
        try:
            self._families = {
                name: pb_utils.MetricFamily(
                    f"stencil:{name}_total", description, pb_utils.MetricFamily.COUNTER
                )
                for name, description in COUNTERS.items()
            }
        except pb_utils.TritonModelException:  # Triton runs with --allow-metrics=false.
            self._families = {}

    def publish(self) -> None:
        """Blocks."""
        for (name, labels), amount in self._tally.take().items():
            if name in self._families:
                if (name, labels) not in self._metrics:
                    family = self._families[name]
                    self._metrics[name, labels] = family.Metric(self._labels | dict(labels))
                if amount:
                    self._metrics[name, labels].increment(amount)

    def close(self) -> None:
        self._metrics.clear()  # Triton wants them gone before their families.
        self._families.clear()
