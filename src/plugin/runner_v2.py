"""What Stencil adds to Model Runner V2: it takes a `Tail` in place of a request's tokens."""

from typing import Any

import torch

from triton_stencil.compat import hooks
from triton_stencil.plugin.tails import Tail

# These read only the length of a new request's tokens, except for M-RoPE.
MODEL_STATES = ("DefaultModelState", "MambaHybridModelState")


def obstacle_to_tails(runner: Any) -> str:
    # The self-test would not notice a wrong token far back in a row.
    if not (0, 32) <= hooks.RELEASE <= hooks.LAST_TESTED:
        return "this vLLM release has not been tested with it"
    if (name := type(runner.model_state).__name__) not in MODEL_STATES:
        return f"the model state {name} is not known to be safe"
    if runner.model_state.rope_state:
        positions, offset = runner.get_model().get_mrope_input_positions([0] * 8, [])
        if offset or (positions != torch.arange(8)).any():
            return "the model does not number a text's tokens in order"
    return ""


def accept_tails(runner: Any) -> None:
    _complete_tokens(runner.req_states)
    if rope := runner.model_state.rope_state:
        _continue_positions(rope)


def _complete_tokens(states: Any) -> None:
    """Penalties and the like read a row's earlier tokens, so those are copied on the device."""
    table, row_of = states.all_token_ids, states.req_id_to_index
    stage_write, apply_write = table.stage_write, table.apply_write
    probes: list[tuple[int, Tail]] = []

    def stage_tail(row: int, start: int, tokens: Any) -> None:
        if isinstance(tokens, Tail):
            # A request that is sent again gets its own row back, with its earlier tokens in it.
            if row != row_of.get(tokens.request_id):
                probes.append((row, tokens))
            start, tokens = tokens.start, tokens.tokens
        stage_write(row, start, tokens)

    def apply_and_copy() -> None:
        apply_write()
        while probes:
            row, tail = probes.pop()
            table.gpu[row, : tail.start] = table.gpu[row_of[tail.request_id], : tail.start]

    table.stage_write, table.apply_write = stage_tail, apply_and_copy


def _continue_positions(rope: Any) -> None:
    """Only a request without images comes as a tail, and only its new tokens need positions."""
    init_positions = rope.init_prefill_positions

    def init_tail(row: int, model: Any, tokens: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(tokens, Tail):
            init_positions(row, model, tokens, *args, **kwargs)
            return
        rope.prefill_delta.np[row] = 0
        positions = list(range(tokens.start, len(tokens)))
        for line in range(rope.num_dims * row, rope.num_dims * (row + 1)):
            rope.prefill_positions.stage_write(line, tokens.start, positions)

    rope.init_prefill_positions = init_tail
