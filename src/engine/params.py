"""A typed request, to the `SamplingParams` of one attempt at one of its choices."""

from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from triton_stencil.constraints.types import Plan
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.structured import sampling_fields

# A greedy retry would repeat the answer that just failed.
RETRY_TEMPERATURE = 0.7
LOGIT_BIAS_LIMIT = 100.0


def sampling_params(
    request: GenerationRequest, plan: Plan | None, choice: int, attempt: int, deltas: bool
) -> Any:
    fields = request.sampling.for_vllm()
    if plan:
        fields = {"max_tokens": None, **fields, **sampling_fields(plan)}
    if "cumulative_logprob" in request.outputs and fields.get("logprobs") is None:
        fields["logprobs"] = 0
    if bias := fields.get("logit_bias"):
        limit = LOGIT_BIAS_LIMIT
        fields["logit_bias"] = {t: max(-limit, min(limit, value)) for t, value in bias.items()}
    if attempt and fields.get("temperature", 1) < RETRY_TEMPERATURE:
        fields["temperature"] = RETRY_TEMPERATURE
        fields.setdefault("seed", 0)  # A greedy request stays repeatable.
    if fields.get("seed", -1) != -1:  # vLLM's spelling of "no seed".
        seed = fields["seed"] + choice + attempt * request.sampling.n
        fields["seed"] = seed if seed < 2**63 else seed - 2**64
    kind = RequestOutputKind.DELTA if deltas else RequestOutputKind.FINAL_ONLY
    return SamplingParams(**fields, output_kind=kind)
