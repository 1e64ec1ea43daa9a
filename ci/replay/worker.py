"""Keeps each row's tokens as Model Runner V2 does, and looks up what the row samples."""

from dataclasses import dataclass, field

import numpy as np
from replay.costs import Shape
from replay.scripts import Script, Scripts, as_text
from replay.speculators import Speculator

from triton_stencil.plugin.tails import Tail


@dataclass
class Row:
    script: Script
    history: str
    computed: int
    drafts: list[int] = field(default_factory=list)


class LookUpWorker:
    def __init__(self, speculator: Speculator | None):
        self.scripts = Scripts()
        self._speculator = speculator
        # The number of its drafts for each row.
        self.speculated = speculator.count if speculator else 0
        self._rows: dict[str, Row] = {}
        self._shapes: dict[str, Shape] = {}

    def begin(self, step) -> list[Shape]:
        """Take in a `SchedulerOutput`, and return the rows of its forward pass."""
        for id in sorted(step.finished_req_ids):
            if (row := self._rows.pop(id, None)) and self._speculator:
                self._speculator.learn(row.script)
        for id in step.preempted_req_ids or ():
            self._rows.pop(id, None)
        for new in step.scheduled_new_reqs:
            history = self._history(new.prefill_token_ids)
            script = self.scripts.find(history)
            self._rows[new.req_id] = Row(script, history, new.num_computed_tokens)
        drafts = step.scheduled_spec_decode_tokens
        self._shapes = {
            id: Shape(tokens, self._rows[id].computed + tokens, len(drafts.get(id, ())))
            for id, tokens in step.num_scheduled_tokens.items()
        }
        return list(self._shapes.values())

    def sample(self, masks) -> tuple[dict[str, list[int]], set[Script]]:
        """Each row's tokens under a `GrammarOutput`, and the scripts that got any."""
        masks_of = self._split(masks) if masks else {}
        sampled = {id: self._sample_row(id, masks_of.get(id)) for id in self._shapes}
        return sampled, {self._rows[id].script for id, tokens in sampled.items() if tokens}

    def drafts(self) -> dict[str, list[int]]:
        return {id: list(self._rows[id].drafts) for id in self._shapes if self._rows[id].drafts}

    def _history(self, tokens) -> str:
        if not isinstance(tokens, Tail):
            return as_text(tokens)
        return self._rows[tokens.request_id].history[: tokens.start] + as_text(tokens.tokens)

    def _split(self, masks) -> dict[str, np.ndarray]:
        ids, bitmask = masks.structured_output_request_ids, masks.grammar_bitmask
        # vLLM 0.36 leaves room for each request's drafts, scheduled or not. 0.32 packs the rows.
        is_padded = len(bitmask) == len(ids) * (1 + self.speculated)
        found, start = {}, 0
        for id in ids:
            end = start + 1 + (self.speculated if is_padded else self._shapes[id].drafts)
            found[id], start = bitmask[start:end], end
        return found

    def _sample_row(self, id: str, masks: np.ndarray | None) -> list[int]:
        row, shape = self._rows[id], self._shapes[id]
        row.computed = shape.context - shape.drafts
        if row.computed < len(row.history):  # A prefill goes on.
            return []
        if row.computed > len(row.history):
            raise RuntimeError(f"{id} is scheduled past the tokens that the worker has")
        tokens = []
        for place, draft in enumerate([*row.drafts[: shape.drafts], None]):
            recorded = row.script.next_token(row.history)
            tokens.append(_allowed(recorded, None if masks is None else masks[place]))
            row.history += chr(tokens[-1])
            if tokens[-1] != draft or recorded != draft:
                break
        row.computed = len(row.history) - 1
        if self._speculator:
            row.drafts = self._speculator.propose(row.history, row.script)
        return tokens


def _allowed(token: int | None, mask: np.ndarray | None) -> int:
    """The token if there is one and the mask allows it. Otherwise one that gives nothing away."""
    if mask is None:
        return token or 0
    if token is not None and int(mask[token // 32]) >> token % 32 & 1:
        return token
    word = int((mask != 0).argmax())
    bits = int(mask[word])
    return word * 32 + max(0, (bits & -bits).bit_length() - 1)
