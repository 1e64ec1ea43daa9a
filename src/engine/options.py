"""Shares a value's probability among the options of its choice, enum or boolean.

Each token that the model might have written in place of one of the value's is matched against the
options' spellings. One that fits several, as `card` fits `card_fee` and `card_lost`, is a `Fork`.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.schema.notations import GEMMA_QUOTE, spellings
from triton_stencil.engine.scores import Score
from triton_stencil.matching.vocabulary import Vocabulary

# A fork that only lays the text out in another way rarely changes the value.
LAYOUT_WEIGHT = 0.1


class Options:
    """A list of values, and the ways in which JSON and the notations for calls write them."""

    def __init__(self, values: Sequence[Any], are_bare: bool = False) -> None:
        self.values = values
        written = [[value] if are_bare else _spellings(value) for value in values]
        self._written = [[text.encode() for text in texts] for texts in written]
        # XML writes a string without quotes. Where that reads as a literal too, it is the literal.
        by_priority = sorted(range(len(values)), key=lambda n: not isinstance(values[n], str))
        self._option_of = {text: n for n in by_priority for text in self._written[n]}
        self._sorted = sorted(self._option_of)

    def lead_in(self, text: bytes, option: int) -> bytes | None:
        """What comes before that option in a text that holds it."""
        for spelling in self._written[option]:
            if found := list(re.finditer(rb"(?<!\w)%b(?!\w)" % re.escape(spelling), text)):
                return text[: found[-1].start()]
        return None

    def fitting(self, text: bytes) -> set[int]:
        """The options that begin with the text, or else the longest that it begins with."""
        for start in (text, text.lstrip()):
            low, high = (bisect_left(self._sorted, end) for end in (start, start + b"\xff"))
            if low < high:
                return {self._option_of[spelling] for spelling in self._sorted[low:high]}
            for length in range(len(start), -1, -1):
                if start[:length] in self._option_of and (length or start == text.lstrip()):
                    return {self._option_of[start[:length]]}
        return set()


def _spellings(value: Any) -> list[str]:
    if not isinstance(value, str):
        return spellings(exact_json.dumps(value))
    in_json = [json.dumps(value, ensure_ascii=escaped) for escaped in (False, True)]
    return [*in_json, repr(value), f"{GEMMA_QUOTE}{value}{GEMMA_QUOTE}", value]


@dataclass
class Fork:
    """A way that the answer could have gone, which has not yet settled on one option."""

    # The answer's tokens up to the value are the same for every fork. These follow them.
    tokens: list[int]
    probability: float
    options: set[int]
    # How much it would add to follow it.
    weight: float


class OptionTally:
    """Adds up the probability of each option of one value. `lead` is the text before it."""

    def __init__(self, options: Options, lead: bytes, vocabulary: Vocabulary) -> None:
        self._options = options
        self._lead = b"".join(lead.split())
        self._vocabulary = vocabulary
        self._totals = [0.0] * len(options.values)
        self.forks: list[Fork] = []

    def follow(
        self, before: list[int], probability: float, tokens: list[int], scores: Sequence[Score]
    ) -> None:
        """Take in how the model went on after the tokens `before`, which had that probability."""
        for token, score in zip(tokens, scores, strict=True):
            for other, share in score.probabilities.items():
                if other != token:
                    self._add([*before, other], probability * share)
            before, probability = [*before, token], probability * score.probabilities[token]
            if len(self._fitting(before)[0]) < 2:
                break
        self._add(before, probability)

    def probabilities(self) -> list[float]:
        """A fork that was not followed is shared as the rest has been."""
        totals = list(self._totals)
        for fork in self.forks:
            known = sum(self._totals[option] for option in fork.options)
            for option in fork.options:
                share = self._totals[option] / known if known else 1 / len(fork.options)
                totals[option] += fork.probability * share
        whole = sum(totals) or 1.0
        return [total / whole for total in totals]

    def _add(self, tokens: list[int], probability: float) -> None:
        options, has_begun = self._fitting(tokens)
        if len(options) == 1:
            self._totals[options.pop()] += probability
        elif options and probability:
            weight = probability * (1 if has_begun else LAYOUT_WEIGHT)
            self.forks.append(Fork(tokens, probability, options, weight))

    def _fitting(self, tokens: list[int]) -> tuple[set[int], bool]:
        """The options that these tokens can lead to, and whether they have begun one."""
        text = self._vocabulary.text(tokens)
        at = 0
        for wanted, at in zip(self._lead, _past_each_visible(text), strict=False):
            if text[at - 1] != wanted:
                return set(), False
        return self._options.fitting(text[at:]), bool(text[at:].strip())


def _past_each_visible(text: bytes) -> Iterator[int]:
    return (found.end() for found in re.finditer(rb"\S", text))
