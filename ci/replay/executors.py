"""Stand-ins for vLLM's executor, which answer from the recordings."""

import dataclasses
import operator
from concurrent.futures import Future
from typing import NamedTuple

from replay.clocks import RealClock, VirtualClock
from replay.costs import Costs
from replay.speculators import Speculator
from replay.worker import LookUpWorker
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput

from triton_stencil.plugin.tails import Tail

MS = 1e-3
# vLLM 0.36 no longer has it.
_HAS_INDEX = "req_id_to_index" in {field.name for field in dataclasses.fields(ModelRunnerOutput)}


class Totals(NamedTuple):
    steps: int
    rows: int
    tokens: int
    python_seconds: float

    def since(self, earlier: "Totals") -> "Totals":
        return Totals(*map(operator.sub, self, earlier))


class _Pending(Future):
    """As with vLLM's executor for one GPU, it is the thread that asks for a result that waits."""

    def __init__(self, wait):
        super().__init__()
        self._wait = wait

    def result(self, timeout=None):
        if not self.done():
            self.set_result(self._wait())
        return super().result()


class _Replaying:
    """Passes all but a step's calls on to the real executor. A subclass says how long they take."""

    def __init__(self, real, clock, speculator: Speculator | None):
        self.real, self.clock, self.worker = real, clock, LookUpWorker(speculator)
        self._steps = self._rows = self._tokens = 0

    def __getattr__(self, name):
        return getattr(self.real, name)

    def totals(self) -> Totals:
        return Totals(self._steps, self._rows, self._tokens, self.clock.python.seconds())

    def execute_model(self, step, non_block=False):
        with self.clock.python.stopped():
            self._steps += bool(step.num_scheduled_tokens)
            self._rows += len(step.num_scheduled_tokens)
            self._tokens += step.total_num_scheduled_tokens
            future = self._execute(step)
        return future if non_block else future.result()

    def sample_tokens(self, masks, non_block=False):
        with self.clock.python.stopped():
            wait = self._sample(masks)
            sampled, scripts = self.worker.sample(masks)

        def collect():
            with self.clock.python.stopped():
                wait()
                for script in scripts:
                    script.steps += 1
                return _output(sampled)

        return _Pending(collect) if non_block else collect()

    def take_draft_token_ids(self):
        with self.clock.python.stopped():
            self._wait_for_drafts()
            drafts = self.worker.drafts()
            return DraftTokenIds(list(drafts), list(drafts.values()))


class SimulatedExecutor(_Replaying):
    """The worker shares the scheduler's thread. The GPU runs what it is given, in order."""

    def __init__(self, real, speculator: Speculator | None, costs: Costs):
        super().__init__(real, VirtualClock(costs.python), speculator)
        self._costs, self._shapes = costs, []
        self._draft_passes = speculator.count if speculator and speculator.is_trained else 0
        self._gpu_free_at = self._drafts_at = 0.0

    def _execute(self, step):
        costs, clock, future = self._costs, self.clock, Future()
        self._shapes = shapes = self.worker.begin(step)
        future.set_result(None if shapes else _output({}))
        if shapes:
            sent = (new.prefill_token_ids for new in step.scheduled_new_reqs)
            new_rows = [len(t.tokens if isinstance(t, Tail) else t) for t in sent]
            clock.sleep(costs.prepare_ms(len(shapes), new_rows) * MS)
            # The GPU starts on the first layer while the host launches the others.
            self._enqueue(costs.forward_ms(shapes))
            clock.sleep(costs.launch_ms(shapes, self.worker.speculated) * MS)
        return future

    def _sample(self, masks):
        costs, clock = self._costs, self.clock
        clock.sleep(costs.sample * MS)
        done_at = self._enqueue(costs.logits_ms(self._shapes))
        if self.worker.speculated:
            clock.sleep(costs.speculate * MS)
            self._drafts_at = self._enqueue(costs.draft_pass * self._draft_passes)
        return lambda: clock.sleep(done_at - clock.now())

    def _wait_for_drafts(self):
        self.clock.sleep(self._drafts_at - self.clock.now())

    def _enqueue(self, milliseconds: float) -> float:
        self._gpu_free_at = max(self._gpu_free_at, self.clock.now()) + milliseconds * MS
        return self._gpu_free_at


class MeasuredExecutor(_Replaying):
    """The real model runs each step. The look-ups come after each launch, while it is busy."""

    def __init__(self, real, speculator: Speculator | None):
        super().__init__(real, RealClock(), speculator)

    def _execute(self, step):
        future = self.real.execute_model(step, non_block=True)
        self.worker.begin(step)
        return future

    def _sample(self, masks):
        return self.real.sample_tokens(masks, non_block=True).result

    def _wait_for_drafts(self):
        self.real.take_draft_token_ids()


def _output(sampled: dict[str, list[int]]) -> ModelRunnerOutput:
    index = {"req_id_to_index": {id: n for n, id in enumerate(sampled)}} if _HAS_INDEX else {}
    return ModelRunnerOutput(list(sampled), sampled_token_ids=list(sampled.values()), **index)
