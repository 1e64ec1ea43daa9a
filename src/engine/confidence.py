"""Says how sure the model was of each value in its answer."""

import asyncio
import json
import math
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import cache
from itertools import accumulate
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.summary import SchemaSummary, kind_of
from triton_stencil.engine.job import Job
from triton_stencil.engine.options import Fork, Options, OptionTally
from triton_stencil.engine.scores import Score
from triton_stencil.engine.values import Path, Value, continues_word
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.request.size import run_by_size
from triton_stencil.request.spellings import ConstraintSpec

# Each fork that is followed costs a short generation.
LEAST_FORK_WEIGHT = 0.02
MAX_FOLLOWED_FORKS = 16
# With more options than this, those that the model gave no chance are left out.
MAX_LISTED_OPTIONS = 100
DIGITS = 4
_TINY = 1e-300
_UP_TO_QUOTE = re.compile(rb'(?:\\.|[^"\\])*"', re.DOTALL)

# Has the model go on from some tokens for a few more, and returns those with their scores.
Explore = Callable[[list[int]], Awaitable[tuple[list[int], list[Score]]]]


class Confidence:
    """For one answer. `tokens` and `scores` include its end token, if it has one."""

    def __init__(
        self, job: Job, vocabulary: Vocabulary, tokens: list[int], scores: list[Score]
    ) -> None:
        self._job = job
        self._vocabulary = vocabulary
        self._tokens, self._scores = tokens, scores
        self._summary = cache(self._find_summary)
        self._options = cache(self._find_options)
        self._tallies: list[tuple[Value, Options, int, OptionTally]] = []

    async def report(self, values: list[Value], explore: Explore) -> str:
        """JSON text: an object with an entry for each value's pointer."""
        size = [self._tokens, *{value.spec.constraint.source for value in values if value.spec}]
        entries = await run_by_size(size, lambda: self._measure(values))
        await self._follow_forks(explore)
        return await run_by_size(size, lambda: self._with_options(entries))

    def _measure(self, values: list[Value]) -> dict[str, dict[str, Any]]:
        pairs = list(zip(self._tokens, self._scores, strict=True))
        # Running sums of logarithms, so that a nested value costs no more than a flat one.
        chosen = [0, *accumulate(_log(score.probabilities[token]) for token, score in pairs)]
        allowed = [0, *accumulate(_log(1 - score.ruled_out) for _, score in pairs)]
        entries = {}
        for value in values:
            start, end = min(value.first, len(pairs)), min(value.last + 1, len(pairs))
            probability, kept = chosen[end] - chosen[start], allowed[end] - allowed[start]
            for at in {start, end - 1} if value.kind in ("string", "word") and start < end else ():
                token, score = pairs[at]
                probability += _log(self._of_alike(value, at)) - _log(score.probabilities[token])
                if value.kind == "string" and at == value.last != value.first:
                    # The model may well have ended the string, only with other punctuation.
                    kept += _log(1 - score.ruled_out_unquoted) - _log(1 - score.ruled_out)
            entries[value.pointer] = {
                "probability": _rounded(math.exp(probability)),
                "ruled_out": _rounded(1 - math.exp(kept)),
            }
            self._begin_tally(value, start, end)
        return entries

    def _of_alike(self, value: Value, at: int) -> float:
        """A value's first and last tokens hold punctuation too. Add up those that differ in it."""
        texts = self._vocabulary.tokens

        def own_part(text: bytes) -> bytes:
            if at == value.first:
                return text.lstrip()
            if value.kind == "word":
                return text if continues_word(text) else b""
            return found[0] if (found := _UP_TO_QUOTE.match(text)) else text

        own, others = own_part(texts[self._tokens[at]]), self._scores[at].probabilities
        return sum(others[token] for token in others if own_part(texts[token] or b"?") == own)

    def _begin_tally(self, value: Value, start: int, end: int) -> None:
        if (listed := self._listed(value)) is None:
            return
        options, own = listed
        tokens = self._tokens[start:end]
        if (lead := options.lead_in(self._vocabulary.text(tokens), own)) is not None:
            tally = OptionTally(options, lead, self._vocabulary)
            tally.follow([], 1.0, tokens, self._scores[start:end])
            self._tallies.append((value, options, own, tally))

    def _listed(self, value: Value) -> tuple[Options, int] | None:
        """The options of a value that has a list of them, and which one it is."""
        is_bare = value.kind in ("name", "text")
        if value.kind in ("object", "array") or not (value.spec or value.kind == "name"):
            return None
        options = self._options(value.spec, None if is_bare else self._at(value.spec, value.path))
        own = value.text if is_bare else exact_json.loads(value.text)
        same = (
            n
            for n, option in enumerate(options.values)
            if option == own and isinstance(option, bool) == isinstance(own, bool)
        )
        return None if (found := next(same, None)) is None else (options, found)

    def _at(self, spec: ConstraintSpec | None, path: Path) -> SchemaSummary:
        summary: SchemaSummary = self._summary(spec, None, None)
        for step in path:
            if isinstance(step, int):  # Items past those with schemas of their own are all alike.
                step = min(step, max((b.leading_items for b in summary.branches), default=0))
            summary = self._summary(spec, summary, step)
        return summary

    @staticmethod
    def _find_summary(spec: Any, outer: SchemaSummary | None, step: Any) -> SchemaSummary:
        if outer is None:
            return SchemaSummary.of(exact_json.loads(spec.constraint.source))
        return outer.item(step) if isinstance(step, int) else outer.member(step)

    def _find_options(self, spec: ConstraintSpec | None, summary: SchemaSummary | None) -> Options:
        if summary:
            listed = {exact_json.dumps(option): option for option in _options_in(summary)}
            return Options(list(listed.values()))
        if spec is None:
            return Options(list(self._job.call_plan.tools if self._job.call_plan else ()), True)
        choices = json.loads(spec.constraint.source) if spec.constraint.kind == "choice" else ()
        return Options(list(dict.fromkeys(choices)), True)

    async def _follow_forks(self, explore: Explore) -> None:
        async def follow(value: Value, tally: OptionTally, fork: Fork) -> None:
            tokens, scores = await explore(self._tokens[: value.first] + fork.tokens)
            tally.forks.remove(fork)
            tally.follow(fork.tokens, fork.probability, tokens, scores)

        left = MAX_FOLLOWED_FORKS
        while left:
            forks = [(v, tally, fork) for v, _, _, tally in self._tallies for fork in tally.forks]
            forks.sort(key=lambda entry: -entry[2].weight)
            if not (forks := [one for one in forks[:left] if one[2].weight >= LEAST_FORK_WEIGHT]):
                return
            left -= len(forks)
            await asyncio.gather(*(follow(*one) for one in forks))

    def _with_options(self, entries: dict[str, dict[str, Any]]) -> str:
        for value, options, own, tally in self._tallies:
            shares = tally.probabilities()
            order = sorted(range(len(shares)), key=lambda option: -shares[option])
            entries[value.pointer]["probability"] = _rounded(shares[own])
            entries[value.pointer]["options"] = [
                {"value": options.values[option], "probability": _rounded(shares[option])}
                for option in order
                if shares[option] or len(order) <= MAX_LISTED_OPTIONS
            ]
        return exact_json.dumps(entries)


def _options_in(summary: SchemaSummary) -> Iterator[Any]:
    """Nothing unless the schema lists all that it allows, and all of that is scalar."""
    words: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
    if summary.kinds & {"object", "array"}:
        return
    if all(b.listed is not None or b.kinds <= words.keys() for b in summary.branches):
        for branch in summary.branches:
            options = branch.listed or [word for kind in words for word in words[kind]]
            yield from (option for option in options if kind_of(option) in branch.kinds)


def _log(probability: float) -> float:
    return math.log(max(probability, _TINY))


def _rounded(probability: float) -> float:
    return float(f"{min(1.0, max(0.0, probability)):.{DIGITS}g}")
