"""vLLM's `worker_extension_cls`: what Stencil adds to Model Runner V1."""

from typing import Any

from triton_stencil import compat
from triton_stencil.plugin import runners
from triton_stencil.plugin.masked_logits import LateLogits


class Extension:
    model_runner: Any

    def stencil_attach(self) -> None:
        _compile_nothing_for_requests(self.model_runner)
        if runners.is_model_runner_v1(self.model_runner):
            _accept_resent_requests(self.model_runner)
            _seed_by_position(self.model_runner)
            _allocate_pipeline_buffers(self.model_runner)

    def stencil_mask_logits(self) -> None:
        """Afterwards the model cannot give logprobs for a prompt, which Stencil never asks for."""
        runner = self.model_runner
        if runners.is_plain_cpu_decoder(runner):
            LateLogits(runner)


def __getattr__(name: str) -> type:
    # vLLM takes one extension, and only its name reaches the workers.
    if not name.startswith("Extension+"):
        raise AttributeError(name)
    theirs = compat.lookup.resolve_class(name.removeprefix("Extension+").replace("/", "."))
    return type("Extension", (Extension, theirs), {})


def _compile_nothing_for_requests(runner: Any) -> None:
    """vLLM compiles some functions at their first use, such as the one that ranks logprobs.

    On a CPU that stalls every request for seconds, and without a C++ compiler it ends the engine.
    """
    if compat.compiling.is_eager_on_cpu(runner.vllm_config):
        compat.compiling.stop_compiling()
    elif runner.device.type == "cpu" and runners.is_model_runner_v1(runner):
        runners.sample_without_compiling(runner)


def _accept_resent_requests(runner: Any) -> None:
    """Keep the output of a request that is sent again apart from its prompt, for the penalties."""
    update_states, batch = runner._update_states, runner.input_batch
    add_request = batch.add_request
    outputs: dict[str, list[int]] = {}

    def update_with_resent(step: Any) -> Any:
        for data in step.scheduled_new_reqs:
            if tokens := getattr(data, "prefill_token_ids", None):
                outputs[data.req_id] = tokens[len(data.prompt_token_ids) :]
                batch.remove_request(data.req_id)
                runner.requests.pop(data.req_id, None)
        return update_states(step)

    def add_with_output(state: Any) -> Any:
        state.output_token_ids += outputs.pop(state.req_id, ())
        return add_request(state)

    runner._update_states, batch.add_request = update_with_resent, add_with_output


def _allocate_pipeline_buffers(runner: Any) -> None:
    """vLLM does that while it warms a model up, which it skips for an eager one on a CPU."""
    if runner.intermediate_tensors is None and not runners.is_first_pipeline_stage():
        runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
            runner.max_num_tokens, runner.model_config.dtype, runner.device
        )


def _seed_by_position(runner: Any) -> None:
    """Make a seeded draw depend on its place in the text, not on the steps that led there."""
    update_states, keep_books = runner._update_states, runner._bookkeeping_sync
    batch = runner.input_batch

    def update_and_seed(step: Any) -> Any:
        outcome = update_states(step)
        for row, generator in batch.generators.items():
            state = runner.requests[batch.req_ids[row]]
            place = state.num_computed_tokens + step.num_scheduled_tokens[state.req_id]
            place -= len(step.scheduled_spec_decode_tokens.get(state.req_id, ()))
            generator.manual_seed(hash((state.sampling_params.seed, place)))
        return outcome

    def keep_books_without_rewinding(*args: Any, **kwargs: Any) -> Any:
        # vLLM rewinds the generator after a partial prefill. A CPU generator raises at that,
        # which ends the engine.
        generators, batch.generators = batch.generators, {}
        try:
            return keep_books(*args, **kwargs)
        finally:
            batch.generators = generators

    runner._update_states, runner._bookkeeping_sync = update_and_seed, keep_books_without_rewinding
