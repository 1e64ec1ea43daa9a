"""Publishes the tally through Triton's metrics endpoint."""

import ctypes
from typing import Any

import triton_python_backend_utils as pb_utils

from triton_stencil.backend.instance import Instance
from triton_stencil.engine.tally import Labels, Tally

OURS = {
    "stencil:requests_total": "Requests that have ended, by kind of constraint and outcome.",
    "stencil:refusals_total": "Requests answered INVALID_ARG, by the field at fault.",
    "stencil:faults_total": "Faults of the server's own. Each has an entry in the log.",
    "stencil:checks_failed_total": "Finished answers that failed the final check.",
    "stencil:retries_total": "Answers generated again, after a failed check or a dead end.",
    "stencil:constraint_compile_seconds": "Time to compile a constraint.",
    "stencil:constraint_cache_hits_total": "Requests whose constraint was already compiled.",
    "stencil:prompt_tokens_cached_total": "Prompt tokens that the prefix cache held.",
    "stencil:model_steps_total": "Forward passes of the model.",
    "stencil:request_steps_total": "Forward passes, once for each request that took part.",
    "stencil:tokens_jumped_total": "Output tokens that a grammar forced, and that took no step.",
    "stencil:tokens_drafted_total": "Guessed tokens that the model was asked to verify.",
    "stencil:drafts_accepted_total": "Guessed tokens that held.",
    "stencil:engine_restarts_total": "Times that a dead engine was started again.",
    "stencil:requests_running": "Choices that the engine is working on.",
    "stencil:requests_waiting": "Choices in the engine's queue.",
    "stencil:kv_cache_usage": "The share of the KV cache in use, from 0 to 1.",
}
# Their names and buckets are those of NVIDIA's backend, so that dashboards carry over.
VLLMS = {
    "vllm:prompt_tokens_total": "Prompt tokens taken in.",
    "vllm:generation_tokens_total": "Output tokens, forced ones included.",
    "vllm:time_to_first_token_seconds": "Time from a request's arrival to its first token.",
    "vllm:time_per_output_token_seconds": "Time between one step's output and the next.",
    "vllm:e2e_request_latency_seconds": "Time from a request's arrival to its end.",
    "vllm:request_prompt_tokens": "Prompt tokens in a request.",
    "vllm:request_generation_tokens": "Output tokens of a request.",
    "vllm:request_params_n": "Choices that a request asked for.",
}


def _buckets(context: int) -> dict[str, list[float]]:
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    tokens: list[float] = [step for step in steps if step <= context]
    first = [1, 5, 10, 20, 40, 60, 80, 100, 250, 500, 750, 1000, 2500, 5000, 7500, 10000]
    between = [10, 25, 50, 75, 100, 150, 200, 300, 400, 500, 750, 1000, 2500]
    return {
        "stencil:constraint_compile_seconds": [0.001, 0.005, 0.025, 0.1, 0.5, 2, 5],
        "vllm:time_to_first_token_seconds": [ms / 1000 for ms in first],
        "vllm:time_per_output_token_seconds": [ms / 1000 for ms in between],
        "vllm:e2e_request_latency_seconds": [1, 2.5, 5, 10, 15, 20, 30, 40, 50, 60],
        "vllm:request_prompt_tokens": tokens,
        "vllm:request_generation_tokens": tokens,
        "vllm:request_params_n": [1, 2, 5, 10, 20],
    }


class Metrics:
    """Our metric families in Triton. Every method blocks on round trips to Triton."""

    def __init__(
        self, tally: Tally, instance: Instance, context: int, vllms: bool, model_name: str = ""
    ) -> None:
        self._tally = tally
        self._instance = instance
        self._model_name = model_name or instance.model
        self._buckets = _buckets(context)
        self._metrics: dict[tuple[str, Labels], Any] = {}
        try:
            self._families = {
                name: pb_utils.MetricFamily(
                    name, text, getattr(pb_utils.MetricFamily, self._kind(name))
                )
                for name, text in (OURS | VLLMS if vllms else OURS).items()
            }
        except pb_utils.TritonModelException:  # Triton runs with --allow-metrics=false.
            self._families = {}
        for name in self._families.keys() - {"stencil:requests_total", "stencil:refusals_total"}:
            self._metric(name, ())

    def _kind(self, name: str) -> str:
        if name in self._buckets:
            return "HISTOGRAM"
        return "COUNTER" if name.endswith("_total") else "GAUGE"

    def _metric(self, name: str, labels: Labels) -> Any:
        if (name, labels) not in self._metrics:
            options = {"buckets": self._buckets[name]} if name in self._buckets else {}
            shared = {"model": self._instance.model, "version": self._instance.version}
            if name.startswith("vllm:"):  # The label that vLLM's dashboards select by.
                shared["model_name"] = self._model_name
            if self._kind(name) == "GAUGE":  # Or instances would overwrite each other's level.
                shared["model_instance"] = self._instance.name
            metric = self._families[name].Metric(shared | dict(labels), **options)
            self._metrics[name, labels] = metric
        return self._metrics[name, labels]

    def publish(self) -> None:
        methods = {"HISTOGRAM": "observe", "COUNTER": "increment", "GAUGE": "set"}
        for (name, labels), values in self._tally.take().items():
            if name in self._families:
                update = getattr(self._metric(name, labels), methods[self._kind(name)])
                for value in values:
                    update(value)

    def close(self) -> None:
        for name in self._families:
            if self._kind(name) == "GAUGE":
                self._tally.set(name, 0)
        self.publish()
        # Leak them on purpose. Deleting a metric makes Triton 2.51 free its series, which another
        # instance or the reloaded model may still write to.
        for kept in (*self._metrics.values(), *self._families.values()):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
