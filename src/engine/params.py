"""A job, to the `SamplingParams` of one attempt at one of its choices."""

from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from triton_stencil import compat
from triton_stencil.engine.job import Job
from triton_stencil.structured import sampling_fields

# A greedy retry would repeat the answer that just failed.
RETRY_TEMPERATURE = 0.7
LOGIT_BIAS_LIMIT = 100.0


def sampling_params(job: Job, choice: int, attempt: int) -> Any:
    request = job.request
    fields = request.sampling.for_vllm()
    if job.plan or job.calling or request.sampling.messages:
        fields.setdefault("max_tokens", None)
    if job.plan or job.calling or job.thinking:
        # The text must be the very bytes that were generated. `Answer` puts a stop string back.
        fields |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    fields["include_stop_str_in_output"] = False
    if job.plan:
        fields |= sampling_fields(job.plan, job.thinking)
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
    kind = RequestOutputKind.DELTA if job.streams else RequestOutputKind.FINAL_ONLY
    params = SamplingParams(**fields, output_kind=kind)
    compat.frontend.skip_copying(params)
    return params
