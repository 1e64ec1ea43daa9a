"""Takes an answer that is already written through the matcher and the reader, with no model."""

import asyncio
import json
from functools import cache
from types import SimpleNamespace

from triton_stencil import compat, exact_json
from triton_stencil.constraints.compile import checker, plan_constraint
from triton_stencil.engine.delta import Delta
from triton_stencil.engine.job import Job
from triton_stencil.engine.reader import TokenReader
from triton_stencil.engine.tool_plans import ToolPlans
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.masks import empty_mask, is_allowed
from triton_stencil.matching.matcher import Matcher, TokenRules
from triton_stencil.matching.parsers import compile_plan, compile_transcript
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.thinking import ThinkingMatcher
from triton_stencil.request.generation import parse_request

ASK = [{"role": "user", "content": "Save it."}]
_plan = cache(plan_constraint)


def vocabulary_of(tokenizer):
    return compat.tokenizers.vocabulary_of(tokenizer, SimpleNamespace(get_vocab_size=lambda: 0))


def config(mode="auto", model_type="llama"):
    return SimpleNamespace(tokenizer_mode=mode, hf_config=SimpleNamespace(model_type=model_type))


def request_of(**fields):
    sampling = exact_json.dumps({"messages": ASK} | fields)
    return parse_request({"sampling_parameters": sampling}, "", JsonStyle())


def plan_tools(tool_plans, vocabulary, request):
    async def compile(spec):
        try:
            return _plan(spec.constraint, vocabulary)
        except InvalidRequest as error:
            raise InvalidRequest(f"{spec.field}: {error}") from None

    return asyncio.run(tool_plans.plan(request, compile))


class Turn:
    """One request to a family, after a prompt that is given as text."""

    def __init__(self, family, prompt, **fields):
        self.prompt = prompt
        self.family, vocabulary, request = family, family.vocabulary, request_of(**fields)
        call_plan, plan, _ = plan_tools(ToolPlans(family, print), vocabulary, request)
        if request.spec and not call_plan:
            plan = _plan(request.spec.constraint, vocabulary)
        thinking = family.thinking_for(
            self.tokens(prompt), request.sampling, bool(plan), bool(call_plan)
        )
        transcript = plan and compile_transcript(plan, vocabulary)
        self.job = Job(request, None, plan, thinking, call_plan, new_transcript=transcript)
        spec = call_plan.spec if call_plan else request.spec
        self.constraint = spec and spec.constraint
        self._new_parser = plan and compile_plan(plan, vocabulary)

    def tokens(self, text):
        if not isinstance(text, str):
            return text
        return self.family.tokenizer.encode(text, add_special_tokens=False)

    def matcher(self):
        parts = self._new_parser(), self.family.vocabulary, TokenRules()
        return ThinkingMatcher(self.job.thinking, *parts) if self.job.thinking else Matcher(*parts)

    def refused(self, text):
        """The text from the first token that is masked out, or None if all of it can be written.

        Forced text may be cut into other tokens than the whole text is, so it is jumped over.
        """
        vocabulary, matcher = self.family.vocabulary, self.matcher()
        tokens, row = list(self.tokens(text)), empty_mask(vocabulary)
        while not matcher.ended:
            token = tokens.pop(0) if tokens else vocabulary.eos
            matcher.fill_mask(row)
            if is_allowed(row, token) and matcher.consume(token):
                continue
            rest = vocabulary.text([token, *tokens])
            forced = vocabulary.text(matcher.consume_forced(1))
            if not (forced and rest.startswith(forced)):
                return rest.decode(errors="replace")
            tokens = self.tokens(rest[len(forced) :].decode())
        return vocabulary.text(tokens).decode() or None

    def read(self, text):
        """The thoughts, the content and the calls. They pass the check, streamed and not."""
        tokens = self.tokens(text)
        whole = self._read([tokens])
        assert self._read([*([token] for token in tokens), []]) == whole
        return whole

    def _read(self, runs):
        reader, whole = TokenReader(self.job, self.family), Delta()
        for number, run in enumerate(runs, 1):
            whole.extend(reader.read(run, last=number == len(runs)))
        for spec, text in reader.calls.to_check() if reader.calls else ():
            checker(spec.constraint, self.family.vocabulary)(text)
        calls = [
            (call["function"]["name"], json.loads(call["function"]["arguments"]))
            if call["type"] == "function"
            else (call["custom"]["name"], call["custom"]["input"])
            for call in whole.tool_calls
        ]
        return whole.reasoning.strip(), whole.text, calls

    def written(self, text):
        assert (rest := self.refused(text)) is None, (text, rest)
        return self.read(text)
