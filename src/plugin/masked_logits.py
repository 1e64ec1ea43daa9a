"""Where a grammar allows only a few tokens, only their logits are computed."""

from typing import Any

import numpy as np
import torch

from triton_stencil.matching.masks import allowed_tokens
from triton_stencil.plugin.ruled_out import scored_in
from triton_stencil.plugin.views import GrammarOutput

# A mask is narrow if no more of its 32-bit words than this allow anything.
NARROW_WORDS = 64
# Picking out more of the vocabulary than this costs as much as using all of it.
MAX_SHARE = 1 / 32


def _unchanged(states: Any) -> Any:
    return states


class LateLogits:
    """Puts the logits off until the masks have come, which is after the forward pass."""

    def __init__(self, runner: Any) -> None:
        self._runner, model = runner, runner.model
        self._width = runner.model_config.get_vocab_size()
        self._dtype = runner.model_config.head_dtype
        self._weights, self._scale = model.lm_head.weight, model.logits_processor.scale
        self._all_logits, model.compute_logits = model.compute_logits, _unchanged
        self._sample, runner.sample_tokens = runner.sample_tokens, self._compute_and_sample

    def _compute_and_sample(self, masks: GrammarOutput | None) -> Any:
        if step := self._runner.execute_model_state:
            with torch.inference_mode():
                logits, masks = self._compute(step.logits, masks)
            self._runner.execute_model_state = step._replace(logits=logits)
        # The logprobs of a prompt are computed while sampling, from all of its logits.
        self._runner.model.compute_logits = self._all_logits
        try:
            return self._sample(masks)
        finally:
            self._runner.model.compute_logits = _unchanged

    def _compute(
        self, states: Any, masks: GrammarOutput | None
    ) -> tuple[Any, GrammarOutput | None]:
        """The logits, and the masks if they are still to be applied."""
        if masks is None:
            return self._all_logits(states), None
        ids, bits = np.array(masks.structured_output_request_ids, object), masks.grammar_bitmask
        narrow = np.count_nonzero(bits, axis=1) <= NARROW_WORDS
        if scored := scored_in(masks):  # What a mask rules out takes all the logits.
            narrow &= [id not in scored for id in ids]
        tokens = allowed_tokens(np.bitwise_or.reduce(bits[narrow]))
        tokens = tokens[tokens < self._width]
        # Masking and sampling would each convert to float32.
        if not 0 < len(tokens) <= MAX_SHARE * self._width:
            return self._all_logits(states).float(), masks
        logits = torch.full((len(states), self._width), -torch.inf, dtype=torch.float32)
        rows = [self._runner.input_batch.req_id_to_index[id] for id in ids[narrow]]
        logits.numpy()[np.ix_(rows, tokens)] = self._few_logits(states[rows], tokens, bits[narrow])
        if others := sorted({*range(len(states))} - {*rows}):
            logits[others] = self._all_logits(states[others]).float()
        # All masks or none: on a CPU, vLLM 0.11 and 0.13 end the engine if only some rows have one.
        return logits, None if narrow.all() else masks

    def _few_logits(self, states: Any, tokens: Any, bits: Any) -> Any:
        products = states.float() @ self._weights[tokens].float().T
        # Rounded as the model would round them, so that ties fall the same way.
        logits = (products.to(self._dtype) * self._scale).float().numpy()
        return np.where(bits[:, tokens >> 5] >> (tokens & 31) & 1, logits, -np.inf)
