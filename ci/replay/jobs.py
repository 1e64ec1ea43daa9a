"""Prepares a chat request as Stencil's server does, but in this process."""

import asyncio
import json
from functools import cache, partial

from replay.recordings import MAX_TOKENS

from triton_stencil import compat
from triton_stencil.chat.family import Family
from triton_stencil.chat.habits import Habits
from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.engine.defaults import Defaults
from triton_stencil.engine.job import Job
from triton_stencil.engine.job_maker import JobMaker
from triton_stencil.engine.settings import OwnSettings, Settings
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.generation import parse_request


class _LocalPlans:
    """`Plans` without compile workers."""

    def __init__(self, vocabulary):
        self._plan = cache(partial(plan_constraint, vocabulary=vocabulary))

    async def plan(self, spec):
        return self._plan(spec.constraint)

    async def transcripts(self, plan):
        return None


class Jobs:
    def __init__(self, llm):
        self._llm, self._loop = llm, asyncio.new_event_loop()
        tokenizer = compat.tokenizers.tokenizer_of(llm)
        self.vocabulary = compat.tokenizers.vocabulary_of(tokenizer, llm.model_config)
        family = Family.of(tokenizer, self.vocabulary, None, None, None)
        plans, defaults = _LocalPlans(self.vocabulary), Defaults({}, {}, None)
        # The peer gets the same prompts, so that only the speed of decoding is compared.
        settings = Settings(OwnSettings(add_descriptions=False), {})
        self._maker = JobMaker(settings, family, plans, defaults, Habits())

    def make(self, body: dict) -> Job:
        """The job for a greedy answer to an OpenAI chat request."""
        sampling = json.dumps(body | {"temperature": 0, "max_tokens": MAX_TOKENS})
        request = parse_request({"sampling_parameters": sampling}, "", JsonStyle())
        return self._loop.run_until_complete(self._maker.make(self._llm, request, None))
