"""Example outputs of a constraint, from a random walk in place of a model."""

import json
import random
import re
from contextlib import suppress
from itertools import takewhile

import numpy as np

from triton_stencil.constraints.compile import checker, plan_constraint
from triton_stencil.constraints.grammar.tokens import spell
from triton_stencil.constraints.grammar.xml_values import NOTATIONS
from triton_stencil.constraints.schema.notations import GEMMA, GEMMA_QUOTE
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import Violation
from triton_stencil.matching.masks import empty_mask
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.parsers import compile_plan, compile_transcript
from triton_stencil.matching.spelling.parser import JsonParser
from triton_stencil.matching.vocabulary import Vocabulary

MAX_TOKENS = 1500
ATTEMPTS_PER_SAMPLE = 5
# After about this many choices, a walk looks for the way out.
PATIENCE = 40
# With more tokens than this to choose from, the walk is in free text.
FREE_TEXT = 120
MARKER_CHANCE = 0.2
# How often each kind of token comes up, however many of that kind are allowed.
_WORD, _PUNCTUATION, _BRACKET, _ENDING, _OTHER = range(5)
_SHARES = np.array([4, 0.7, 0.3, 0.6, 0.02])
_QUOTED = re.compile(r'"(?:\\.|[^"\\\n])*+"')


class RandomWriter:
    """Takes random paths through a constraint's plan."""

    def __init__(self, constraint: Constraint, vocabulary: Vocabulary, seed: int = 0) -> None:
        self._plan = plan_constraint(constraint, vocabulary)
        self._new_parser = compile_plan(self._plan, vocabulary)
        self._new_transcript = compile_transcript(self._plan, vocabulary)
        self._vocabulary = vocabulary
        self._chance = random.Random(seed)
        self._kinds = np.array([_kind(token) for token in vocabulary.tokens])
        self._kinds[vocabulary.eos] = _ENDING
        self._markers = [] if constraint.kind == "json" else _markers(constraint, vocabulary)

    def walk(self) -> str | None:
        """A text that the plan allows, or None if this walk found no end."""
        matcher = Matcher(self._new_parser(), self._vocabulary)
        mask, choices = empty_mask(self._vocabulary), 0
        while not matcher.ended and len(matcher.tokens) < MAX_TOKENS:
            matcher.fill_mask(mask)
            bits = np.unpackbits(mask.view(np.uint8), bitorder="little")
            allowed = np.flatnonzero(bits[: self._vocabulary.size])
            choices += len(allowed) > 1
            if len(allowed) > FREE_TEXT and self._write_marker(matcher):
                continue
            kinds = self._kinds[allowed]
            shares = _SHARES.copy()
            shares[[_BRACKET, _ENDING]] *= 1 + (choices / PATIENCE) ** 3
            weights = shares[kinds] / np.bincount(kinds)[kinds]
            token = int(self._chance.choices(allowed, weights.tolist())[0])
            if not (matcher.consume(token) or retract(matcher, token)):
                break
        if not matcher.ended:
            return None
        tokens = matcher.tokens[:-1]
        if not self._new_transcript:
            return self._vocabulary.text(tokens).decode(errors="replace")
        transcript = self._new_transcript()
        return (b"".join(map(transcript.read, tokens)) + transcript.finish()).decode(
            errors="replace"
        )

    def _write_marker(self, matcher: Matcher) -> bool:
        if not self._markers or self._chance.random() > MARKER_CHANCE:
            return False
        marker = self._chance.choice(self._markers)
        taken = len(list(takewhile(matcher.consume, marker)))
        if taken < len(marker):
            matcher.rollback(taken)
        return taken == len(marker)


def retract(matcher: Matcher, refused: int) -> bool:
    """Go back as the server would, if the mask had this token only to learn the writer's intent."""
    parser = matcher.parser
    if not isinstance(parser, JsonParser) or (count := parser.intent.retraction(refused)) is None:
        return False
    matcher.rollback(count)
    parser.resume(count, refused)
    return True


def _markers(constraint: Constraint, vocabulary: Vocabulary) -> list[list[int]]:
    """The constraint's own strings, such as </think>, which chance alone would never spell."""
    markers = []
    for quoted in sorted(set(_QUOTED.findall(constraint.source))):
        with suppress(ValueError):
            text = json.loads(quoted)
            if text and not text[0].isalnum():
                markers.append(spell(text, vocabulary))
    closings = [closing for name, (_, closing) in NOTATIONS.items() if name in constraint.source]
    # A string in XML ends only where markup follows its closing text.
    endings = [closing.partition("{")[0] + after for closing in closings for after in ("", "<")]
    endings += [GEMMA_QUOTE] * (GEMMA in constraint.source)
    return markers + [spell(ending, vocabulary) for ending in endings]


def _kind(token: bytes) -> int:
    if token.isalnum():
        return _WORD
    if token == b'"':
        return _ENDING
    if token in (b"\\", b"\t"):
        return _OTHER
    if len(token) == 1 and token in b"]})>;'\n":
        return _BRACKET
    return _PUNCTUATION if len(token) == 1 and b" " <= token <= b"~" else _OTHER


def sample_outputs(request: tuple[Constraint, int], vocabulary: Vocabulary) -> list[str]:
    """Up to that many different texts that pass the final check. A job for `WorkerPool.run`."""
    constraint, count = request
    check = checker(constraint, vocabulary)
    walker = RandomWriter(constraint, vocabulary)
    samples: list[str] = []
    for _ in range(count * ATTEMPTS_PER_SAMPLE):
        if (text := walker.walk()) is not None and text not in samples:
            with suppress(Violation):
                check(text)
                samples.append(text)
        if len(samples) == count:
            break
    return samples
