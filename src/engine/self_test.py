"""Tries the speed-ups and confidence on a vLLM release that they have not been tested on."""

import asyncio
import json
import uuid
from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from triton_stencil.matching.plan import Plan
from triton_stencil.protocol import FORCED as NOT_SAMPLED
from triton_stencil.protocol import RULED_OUT, SCORED_LOGPROBS, Scoring
from triton_stencil.structured import sampling_fields

# Forced words, and then free ones that any model copies from them. A worker that has lost track of
# a jump or a draft copies something else.
PROMPT = "Each list is written twice.\n"
LISTS = ("apple river stone cloud", "tiger maple ocean piano", "lemon chair eagle frost")
FORCED = [json.dumps(f"\n{words}; {words.split()[0]}") for words in LISTS]
PLAN = Plan("lark", "start: " + " ".join(f"{text} /( [a-z]{{3,8}}){{3}};/" for text in FORCED))
# In 16-bit types, rounding depends on how tokens fall into steps, so a near tie may go either way.
TOLERANCE = 0.5
RIVALS = 5
SECONDS = 120


async def answer(llm: Any, logprobs: bool, is_scored: bool = False) -> Any:
    """The engine's completion, with the features that are on. Raises `TimeoutError`."""
    allowed = llm.model_config.max_logprobs  # -1 is no limit.
    rivals = RIVALS if allowed < 0 else min(RIVALS, allowed)
    params = SamplingParams(
        temperature=0,
        max_tokens=None,
        logprobs=SCORED_LOGPROBS if is_scored else rivals if logprobs else None,
        detokenize=not is_scored,  # vLLM would fail on the figures among the logprobs.
        output_kind=RequestOutputKind.FINAL_ONLY,
        **sampling_fields(PLAN, None, scoring=Scoring(is_scored)),
    )
    async with asyncio.timeout(SECONDS):
        (output,) = [o async for o in llm.generate(PROMPT, params, f"self-test-{uuid.uuid4()}")]
    return output.outputs[0]


def is_measured(scored: Any) -> bool:
    """Whether each position of a completion has what confidence needs."""
    return all(position.keys() & {RULED_OUT, NOT_SAMPLED} for position in scored.logprobs)


def agree(plain: Any, fast: Any) -> bool:
    """Whether two completions are the same, up to a near tie. `plain` has logprobs."""
    for place, (expected, got) in enumerate(zip(plain.token_ids, fast.token_ids, strict=False)):
        rivals = plain.logprobs[place]
        best = rivals[expected].logprob
        if got != expected:
            return got in rivals and bool(best - rivals[got].logprob <= TOLERANCE)
        is_sampled = fast.logprobs and NOT_SAMPLED not in fast.logprobs[place]
        if is_sampled and abs(best - fast.logprobs[place][got].logprob) > TOLERANCE:
            return False
    return len(plain.token_ids) == len(fast.token_ids)
