"""What Stencil adds to Model Runner V1."""

from functools import partial
from typing import Any

import torch
from vllm.distributed import get_pp_group

from triton_stencil.compat.hooks import if_present
from triton_stencil.plugin.views import SchedulerOutput


def accept_resent_requests(runner: Any) -> None:
    """Let a request that the runner knows come again as a new one, with its output so far.

    The output stays apart from the prompt, because the penalties treat the two differently.
    """
    update_states, batch = runner._update_states, runner.input_batch
    add_request = batch.add_request
    outputs: dict[str, list[int]] = {}

    def update_with_resent(step: SchedulerOutput) -> Any:
        for data in step.scheduled_new_reqs:
            # vLLM 0.11 has no such field, and there nothing is sent again.
            if tokens := getattr(data, "prefill_token_ids", None):
                outputs[data.req_id] = tokens[len(data.prompt_token_ids) :]
                batch.remove_request(data.req_id)
                runner.requests.pop(data.req_id, None)
                # After a preemption, its recurrent state is not in the block where it last was.
                if state_blocks := if_present(runner, "mamba_state_idx"):
                    state_blocks.pop(data.req_id, None)
        return update_states(step)

    def add_with_output(state: Any) -> Any:
        state.output_token_ids += outputs.pop(state.req_id, ())
        return add_request(state)

    runner._update_states, batch.add_request = update_with_resent, add_with_output


def seed_by_position(runner: Any) -> None:
    """Make a seeded draw depend on its place in the text, not on the steps that led there."""
    update_states, keep_books = runner._update_states, runner._bookkeeping_sync
    batch = runner.input_batch

    def update_and_seed(step: SchedulerOutput) -> Any:
        outcome = update_states(step)
        for row, generator in batch.generators.items():
            state = runner.requests[batch.req_ids[row]]
            place = state.num_computed_tokens + step.num_scheduled_tokens[state.req_id]
            place -= len(step.scheduled_spec_decode_tokens.get(state.req_id, ()))
            generator.manual_seed(hash((state.sampling_params.seed, place)))
        return outcome

    def keep_books_without_rewinding(*args: Any, **kwargs: Any) -> Any:
        # vLLM rewinds the generator after a partial prefill. In 0.32 a CPU's generator then raises
        # "CPU Generator does not use offset", which ends the engine.
        generators, batch.generators = batch.generators, {}
        try:
            return keep_books(*args, **kwargs)
        finally:
            batch.generators = generators

    runner._update_states, runner._bookkeeping_sync = update_and_seed, keep_books_without_rewinding


def sample_without_compiling(runner: Any) -> None:
    """Run the sampler's `torch.compile` functions as written. The model stays compiled."""
    sample = runner._sample

    def sample_eagerly(*args: Any, **kwargs: Any) -> Any:
        with torch.compiler.set_stance("force_eager"):
            return sample(*args, **kwargs)

    if not runner.model_config.enforce_eager:
        runner._sample = sample_eagerly


def allocate_pipeline_buffers(runner: Any) -> None:
    """vLLM 0.32 makes them while it warms a model up, which it skips for an eager one on a CPU."""
    if runner.intermediate_tensors is None and not get_pp_group().is_first_rank:
        runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
            runner.max_num_tokens, runner.model_config.dtype, runner.device
        )


def rotate_each_head(model: Any) -> None:
    """In vLLM 0.32, the CPU's rotary kernel misreads a query with an axis for its heads.

    LFM2's has one, so its answers would be wrong, and depend on the batch.
    """
    for module in model.modules():
        if type(module).__name__ == "RotaryEmbedding":
            module.forward = partial(_rotate, module.forward, module.forward_native)


def _rotate(kernel: Any, native: Any, positions: Any, query: Any, *rest: Any, **more: Any) -> Any:
    return (native if query.dim() > 2 else kernel)(positions, query, *rest, **more)
