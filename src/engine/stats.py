"""Feeds vLLM's statistics of each step into the tally. `meter` has those of each request.

The probes that verify drafts are in none of them: they exist only between the scheduler and its
workers, and the tokens that they yield come out as the real request's.
"""

from collections.abc import Callable

from triton_stencil.compat.stats import Load, StepStats, obstacle, stat_logger
from triton_stencil.engine.tally import Tally


class StepRecorder:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._loads: dict[int, Load] = {}
        self._is_recording = False

    def stat_loggers(self, log: Callable[[str], None]) -> list[type] | None:
        if why := obstacle():
            log(f"Off: vLLM's statistics of each step, because {why}.")
            return None
        return [stat_logger(self._record_step, self._record_load)]

    def start(self) -> None:
        """Call it once the engine's self-test is over, so that only clients' work is counted."""
        self._is_recording = True

    def stop(self) -> None:
        """The engine is gone, and with it its requests."""
        self._is_recording = False
        for engine in self._loads:
            self._record_load(engine, Load(0, 0, 0))

    def _record_step(self, step: StepStats) -> None:
        if not self._is_recording:
            return
        self._tally.add("vllm:generation_tokens_total", step.generation_tokens)
        if step.preemptions:
            self._tally.add("vllm:num_preemptions_total", step.preemptions)
        for name in ("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"):
            self._tally.observe(name, *step.seconds_between_outputs)

    def _record_load(self, engine: int, load: Load) -> None:
        if self._loads.get(engine) == load:
            return
        self._loads[engine] = load
        running, waiting, usage = map(sum, zip(*self._loads.values(), strict=True))
        self._tally.set("vllm:num_requests_running", running)
        self._tally.set("vllm:num_requests_waiting", waiting)
        self._tally.set("vllm:kv_cache_usage_perc", usage / len(self._loads))
