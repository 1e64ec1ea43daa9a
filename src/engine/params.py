"""Builds the `SamplingParams` for one attempt at one choice of a job."""

from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from triton_stencil import compat
from triton_stencil.engine.job import Job
from triton_stencil.protocol import FIGURES, SCORED_LOGPROBS, Retraction
from triton_stencil.structured import sampling_fields

# A greedy retry would repeat the answer that just failed.
RETRY_TEMPERATURE = 0.7
LOGIT_BIAS_LIMIT = 100.0
# A smaller one vanishes in 32 bits, and would leave nothing to sample. OpenAI takes 0 as greedy.
LEAST_TOP_P = 1e-30
# vLLM's spelling of "no seed".
NO_SEED = -1


def sampling_params(
    job: Job, choice: int, attempt: int, retraction: Retraction | None = None
) -> Any:
    """Raises `InvalidRequest` for a parameter that vLLM refuses."""
    request = job.request
    fields = request.sampling.for_vllm()
    fields.pop("bad_words", None)
    if job.plan or job.call_plan or request.sampling.messages:
        fields.setdefault("max_tokens", None)
    # `Answer` appends the stop string itself. With this on, vLLM would detokenize EOS as well.
    fields["include_stop_str_in_output"] = False
    if job.reads_tokens:
        fields |= {"detokenize": False, "stop": None}
    if job.plan:
        fields |= sampling_fields(job.plan, job.thinking, retraction, job.scoring)
    if request.sampling.detects_loops and (detection := request.sampling.repetition_detection):
        fields["repetition_detection"] = compat.frontend.repetition_params(detection.model_dump())
    for name in ("min_tokens", "max_tokens"):
        if retraction and fields.get(name):
            fields[name] = max(0, fields[name] - len(retraction.kept))
    if "cumulative_logprob" in request.outputs and fields.get("logprobs") is None:
        fields["logprobs"] = 0
    if request.wants_confidence:
        fields["logprobs"] = max(SCORED_LOGPROBS, (fields.get("logprobs") or 0) + FIGURES)
    if job.scores_prompt:
        fields["prompt_logprobs"] = request.sampling.prompt_logprobs
    if fields.get("top_p", 1) < LEAST_TOP_P:
        fields |= {"top_p": 1, "temperature": 0}
    if bias := fields.get("logit_bias"):
        limit = LOGIT_BIAS_LIMIT
        fields["logit_bias"] = {t: max(-limit, min(limit, value)) for t, value in bias.items()}
    if fields.get("seed") == NO_SEED:
        del fields["seed"]
    if attempt and fields.get("temperature", 1) < RETRY_TEMPERATURE:
        fields["temperature"] = RETRY_TEMPERATURE
        fields.setdefault("seed", 0)  # A greedy request stays repeatable.
    if "seed" in fields:
        fields["seed"] = _later_seed(fields["seed"], choice + attempt * request.sampling.n)
    kind = RequestOutputKind.DELTA if _is_read_in_steps(job) else RequestOutputKind.FINAL_ONLY
    with compat.errors.refusals():
        params = SamplingParams(**fields, output_kind=kind)
    compat.frontend.set_bad_words(params, job.bad_words.spellings)
    compat.frontend.skip_copying(params)
    return params


def _later_seed(seed: int, offset: int) -> int:
    """`seed + offset`, wrapped to int64. A sum of -1 would mean "no seed", so it is replaced."""
    total = (seed + offset + 2**63) % 2**64 - 2**63
    return 2**62 if total == NO_SEED else total


def _is_read_in_steps(job: Job) -> bool:
    """Whether we need vLLM's output at each step, not only at the end.

    Streams do. So do a stop string that we apply and a budget for thoughts, which must abort the
    generation at once.
    So do logprobs, since converting a whole answer's in one go would stall the event loop.
    """
    sampling = job.request.sampling
    aborts = (job.reads_tokens and sampling.stop) or job.limits_thoughts
    return job.streams or bool(aborts) or sampling.logprobs is not None
