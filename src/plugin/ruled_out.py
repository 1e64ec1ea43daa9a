"""Measures, in a worker, how much of the model's probability each mask rules out.

vLLM takes logprobs after the mask, so they do not show it. The two figures for a position replace
the two least likely of its logprobs, and so reach Triton's side in step with the tokens.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import accumulate
from typing import Any

import torch
from vllm.v1.core.sched import output as vllm_output

from triton_stencil.plugin.grammars import log_fault
from triton_stencil.plugin.logprob_rows import rows_of
from triton_stencil.plugin.views import GrammarOutput, ModelRunnerOutput
from triton_stencil.protocol import RULED_OUT, RULED_OUT_UNQUOTED


class ScoredMasks(vllm_output.GrammarOutput):  # type: ignore[misc]
    """A step's masks, with each request to measure and its number of logprobs."""

    def __init__(self, masks: Any, scored: dict[str, int]) -> None:
        super().__init__(**{field.name: getattr(masks, field.name) for field in fields(masks)})
        self.scored = scored


def scored_in(masks: GrammarOutput | None) -> dict[str, int]:
    return masks.scored if isinstance(masks, ScoredMasks) else {}


class RuledOut:
    """`quoted` has the tokens that hold a double quote. Only `ScoredMasks` are measured."""

    def __init__(self, runner: Any, version: str, quoted: list[int]) -> None:
        self._runner = runner
        self._quoted = torch.tensor(quoted, dtype=torch.long, device=runner.device)
        speculation = runner.vllm_config.speculative_config
        self._width = 1 + (speculation.num_speculative_tokens if speculation else 0)
        self._scored: dict[str, int] = {}
        # The rows of the logits with their probabilities before the mask, and then the figures.
        self._before: Any = None
        self._figures: Any = None
        self._sample_tokens, runner.sample_tokens = runner.sample_tokens, self._sample_and_report
        self._is_v1 = version == "ModelRunnerV1"
        if self._is_v1:
            self._sample, runner._sample = runner._sample, self._sample_v1
        elif masker := runner.structured_outputs_worker:  # A pipeline's last stage has it.
            self._mask, masker.apply_grammar_bitmask = masker.apply_grammar_bitmask, self._mask_v2

    def _sample_and_report(self, masks: GrammarOutput | None) -> Any:
        self._scored = scored = scored_in(masks)
        if scored and self._is_v1 and (step := self._runner.execute_model_state):
            with self._contained():
                self._note_logits(step.logits, self._first_rows_v1(step.scheduler_output))
        output = self._sample_tokens(masks)
        figures, self._before, self._figures = self._figures, None, None
        if figures is None:
            return output
        if not hasattr(output, "get_output"):
            return self._report(output, scored, figures)
        # The figures were sent to the host before the tokens, so they are there when those are.
        wait: Callable[[], ModelRunnerOutput] = output.get_output
        output.get_output = lambda: self._report(wait(), scored, figures)
        return output

    def _first_rows_v1(self, step: Any) -> Any:
        ids, drafts = self._runner.input_batch.req_ids, step.scheduled_spec_decode_tokens
        counts = (1 + len(drafts.get(id, ())) for id in ids)
        starts = dict(zip(ids, accumulate(counts, initial=0), strict=False))
        return self._on_device([starts[id] for id in self._scored])

    def _sample_v1(self, logits: Any, *args: Any, **kwargs: Any) -> Any:
        self._measure(logits)
        return self._sample(logits, *args, **kwargs)

    def _mask_v2(self, logits: Any, batch: Any, *args: Any, **kwargs: Any) -> None:
        if self._scored:
            with self._contained():
                places = {id: place for place, id in enumerate(batch.req_ids)}
                requests = self._on_device([places[id] for id in self._scored])
                self._note_logits(logits, batch.cu_num_logits[requests])
        self._mask(logits, batch, *args, **kwargs)
        self._measure(logits)

    def _on_device(self, numbers: list[int]) -> Any:
        return torch.tensor(numbers).to(self._runner.device, non_blocking=True)

    def _note_logits(self, logits: Any, first_rows: Any) -> None:
        """With a speculator a request has up to `_width` rows. Those past its own are not read."""
        offsets = torch.arange(self._width, device=logits.device)
        rows = (first_rows[:, None] + offsets).flatten().clamp(max=len(logits) - 1)
        self._before = rows, logits[rows].softmax(-1, dtype=torch.float32)

    def _measure(self, masked: Any) -> None:
        if self._before is None:
            return
        with self._contained():
            (rows, probabilities), self._before = self._before, None
            probabilities *= masked[rows].isneginf()
            whole = probabilities.sum(-1)
            figures = torch.stack([whole - probabilities[:, self._quoted].sum(-1), whole], -1)
            self._figures = figures.view(-1, self._width, 2).to("cpu", non_blocking=True)

    def _report(self, result: ModelRunnerOutput, scored: dict[str, int], figures: Any) -> Any:
        with self._contained():
            places = {id: place for place, id in enumerate(result.req_ids)}
            tokens, values = result.logprobs[:2]
            for (id, count), own in zip(scored.items(), figures.numpy(), strict=True):
                rows = rows_of(result, places[id])
                cells = slice(rows.start, rows.stop), slice(count - 1, count + 1)
                tokens[cells], values[cells] = (RULED_OUT_UNQUOTED, RULED_OUT), own[: len(rows)]
        return result

    @contextmanager
    def _contained(self) -> Iterator[None]:
        """An exception would end the engine. Without its figures, only the request fails."""
        try:
            with torch.inference_mode():
                yield
        except Exception as error:
            log_fault("Confidence could not be measured", error)
