"""Publishes the tally through Triton's metrics endpoint."""

import ctypes
import math
from bisect import bisect_right
from typing import Any

import triton_python_backend_utils as pb_utils

from triton_stencil.backend import series
from triton_stencil.backend.instance import Instance
from triton_stencil.engine.tally import Labels, Tally

# Triton takes a histogram's values one round trip at a time, which is too slow for a value for each
# token. These histograms are counted here, and published as the counters that they consist of.
COUNTED_HERE = {"vllm:inter_token_latency_seconds"}
UPDATES = {"HISTOGRAM": "observe", "COUNTER": "increment", "GAUGE": "set"}


class Metrics:
    """Our metric families in Triton. Every method blocks on round trips to Triton."""

    def __init__(
        self, tally: Tally, instance: Instance, context: int, vllms: bool, model_name: str = ""
    ) -> None:
        self._tally = tally
        self._instance = instance
        self._model_name = model_name or instance.model
        self._buckets = series.histogram_buckets(context)
        self._families: dict[str, Any] = {}
        self._metrics: dict[tuple[str, Labels], Any] = {}
        self._texts = dict(series.OURS)
        if vllms:
            self._texts |= series.VLLMS | (
                series.NVIDIAS if instance.reports_nvidia_metrics else {}
            )
        try:
            for name in self._texts:
                for labels in series.FIRST_LABELS.get(name, [()]):
                    self._update(name, labels, [])
        except pb_utils.TritonModelException:  # Triton runs with --allow-metrics=false.
            self._texts = {}

    def publish(self) -> None:
        for (name, labels), values in self._tally.take().items():
            if name in self._texts:
                self._update(name, labels, values)

    def close(self) -> None:
        for name in self._texts:
            if self._kind(name) == "GAUGE":
                self._tally.set(name, 0)
        self.publish()
        # Leak them on purpose. Deleting a metric makes Triton 2.51 free its series, which another
        # instance or the reloaded model may still write to.
        for kept in (*self._metrics.values(), *self._families.values()):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))

    def _kind(self, name: str) -> str:
        if name in self._buckets:
            return "COUNTER" if name in COUNTED_HERE else "HISTOGRAM"
        return "COUNTER" if name.endswith("_total") else "GAUGE"

    def _update(self, name: str, labels: Labels, values: list[float]) -> None:
        """With no values, it only makes the series exist."""
        if name in COUNTED_HERE:
            for suffix, own_labels, amount in _as_counters(self._buckets[name], values):
                counter = self._metric(name, own_labels, suffix)
                if amount:
                    counter.increment(amount)
        else:
            update = getattr(self._metric(name, labels), UPDATES[self._kind(name)])
            for value in values:
                update(value)

    def _metric(self, name: str, labels: Labels, suffix: str = "") -> Any:
        family, kind = name + suffix, self._kind(name)
        if family not in self._families:
            triton_kind = getattr(pb_utils.MetricFamily, kind)
            self._families[family] = pb_utils.MetricFamily(family, self._texts[name], triton_kind)
        if (family, labels) not in self._metrics:
            options = {"buckets": self._buckets[name]} if kind == "HISTOGRAM" else {}
            shared = {"model": self._instance.model, "version": self._instance.version}
            if name.startswith("vllm:"):  # The label that vLLM's dashboards select by.
                shared["model_name"] = self._model_name
            if kind == "GAUGE":  # Or instances would overwrite each other's level.
                shared["model_instance"] = self._instance.name
            metric = self._families[family].Metric(shared | dict(labels), **options)
            self._metrics[family, labels] = metric
        return self._metrics[family, labels]


def _as_counters(bounds: list[float], values: list[float]) -> list[tuple[str, Labels, float]]:
    """What the values add to each series of a histogram: its suffix, its labels and the amount.

    The lowest bucket is first. A scrape in between then sees buckets that fall short of the ones
    below, which Prometheus evens out, and not values beyond the highest bound.
    """
    ordered = sorted(values)
    counters: list[tuple[str, Labels, float]] = []
    for bound in [*bounds, math.inf]:
        label = "+Inf" if bound == math.inf else str(float(bound))
        counters.append(("_bucket", (("le", label),), bisect_right(ordered, bound)))
    return [*counters, ("_sum", (), sum(values)), ("_count", (), len(values))]
