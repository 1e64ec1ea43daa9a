"""What a request is likely to write next. A wrong guess costs time, never correctness."""

import itertools
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from triton_stencil.constraints.engines import allowed_tokens
from triton_stencil.constraints.vocabulary import Vocabulary

if TYPE_CHECKING:
    from triton_stencil.decoding.grammars import RequestGrammar

# How often each kind of guess holds, until the request's own record says otherwise. Nothing is
# learned across requests, so one cannot affect the steps of another.
CHANCES = {
    "forced": 0.99,
    "forced tail": 0.9,
    "key": 0.7,
    "closing": 0.7,
    "value": 0.75,
    "mention": 0.6,
    "one of two": 0.5,
    "one of three": 0.33,
    "long match": 0.6,
    "match": 0.4,
    "short match": 0.12,
}
PRIOR_WEIGHT = 4
# Lengths, in tokens, of the recent text that is looked up.
MATCHES = {4: "long match", 2: "match", 1: "short match"}
RECENT_TOKENS = 24
# A mask with more tokens than this is free text, not a list of options.
MAX_OPTIONS = 64
# Further into a value than this, a mask is not worth computing to find out.
OPTION_BYTES = 12
MAX_FALSE_STARTS = 16
# Only this much of the text is searched, to bound the work of a step.
SEARCHED_BYTES = 1 << 17

VALUE = re.compile(rb'(?:": ?"?|\["|, ?")([^"]+)\Z')
NUMBER = re.compile(rb"(\d+)\Z")
KEY = re.compile(rb'(?:\{|, ?)"([^"]*)\Z')
END_OF_PHRASE = re.compile(rb"""[,.;:!?)'"]*(?:\n|<\||\Z)|[,.;:!?)'"]+\s""")
CLOSINGS = (b'",', b'"},', b'"}}', b'"}', b'"],', b'"]', b",", b"},", b"}")


@dataclass(frozen=True)
class Guess:
    token: int
    kind: str
    chance: float


class Guesser:
    def __init__(
        self, vocabulary: Vocabulary, prompt: Sequence[int], grammar: "RequestGrammar | None"
    ) -> None:
        self._vocabulary = vocabulary
        self._grammar = grammar
        self._keys = [key.encode() for key in grammar.keys] if grammar else []
        self._tokens: list[int] = []
        self._ends = [0]
        self._lowered = bytearray()
        self._append(prompt[-SEARCHED_BYTES // 4 :])
        self._prompt_tokens = len(self._tokens)
        self._prompt_bytes = len(self._lowered)
        # Values are mostly copied in the prompt's order.
        self._last_copy = 0
        self._record = {kind: [PRIOR_WEIGHT * p, PRIOR_WEIGHT] for kind, p in CHANCES.items()}
        # Guesses not yet scored, by their place, each with `_last_copy` as it was before.
        self._open: dict[int, tuple[Guess, int]] = {}

    def catch_up(self, output: Sequence[int]) -> None:
        """Take in the output so far, and score the guesses about it, drafted or not."""
        self._append(output[len(self._tokens) - self._prompt_tokens :])
        for place, (guess, last_copy) in self._open.items():
            held = self._tokens[place : place + 1] == [guess.token]
            if place < len(self._tokens):
                self._record[guess.kind][0] += held
                self._record[guess.kind][1] += 1
            if not held:
                self._last_copy = last_copy
                break
        self._open.clear()

    def guess(self, drafted: list[int]) -> Guess | None:
        """The token after `drafted`, over which the grammar has already been advanced."""
        start = max(self._prompt_tokens, len(self._tokens) - RECENT_TOKENS)
        recent = (self._tokens[start:] + drafted)[-RECENT_TOKENS:]
        last_copy = self._last_copy
        for token, kind in self._candidates(recent):
            if self._grammar is None or self._grammar.validate_tokens([token]):
                held, tried = self._record[kind]
                guess = Guess(token, kind, held / tried)
                self._open[len(self._tokens) + len(drafted)] = (guess, last_copy)
                return guess
        return None

    def _candidates(self, recent: list[int]) -> Iterator[tuple[int, str]]:
        if self._grammar is not None:
            matcher = self._grammar.matcher
            if forced := matcher.forced_tokens():
                yield forced[0], "forced"
            if tail := matcher.forced_bytes():
                yield from self._first_token(tail, "forced tail")
            text = self._vocabulary.text(recent)
            if self._keys and (key := KEY.search(text)):
                yield from self._next_key(key[1])
            if value := VALUE.search(text) or NUMBER.search(text):
                yield from self._copied_value(value[1].lower())
            if not value or len(value[1]) < OPTION_BYTES:
                yield from self._option()
            if text.rstrip().endswith((b'":', b'": "', b'":"')):  # Earlier values are no guide.
                return
        yield from self._repeated_text(recent)

    def _next_key(self, begun: bytes) -> Iterator[tuple[int, str]]:
        assert self._grammar is not None
        written = self._vocabulary.text(self._grammar.matcher.tokens[-256:])
        last = written[: written.rfind(b'":')].rpartition(b'"')[2]
        start = self._keys.index(last) + 1 if last in self._keys else 0
        following = (key for key in self._keys[start:] + self._keys if key.startswith(begun))
        for key in itertools.islice(following, 8):
            yield from self._first_token(key[len(begun) :] + b'":', "key")

    def _copied_value(self, value: bytes) -> Iterator[tuple[int, str]]:
        place = self._in_prompt(value, self._last_copy)
        if place is not None:
            self._last_copy, end = place, place + len(value)
            if not END_OF_PHRASE.match(self._lowered, end, self._prompt_bytes):
                yield from self._token_at(end, "value")
            for closing in CLOSINGS:
                yield from self._first_token(closing, "closing")

    def _option(self) -> Iterator[tuple[int, str]]:
        """Among a few options, the one that the prompt mentions next, or else any."""
        assert self._grammar is not None
        allowed = allowed_tokens(self._grammar.mask())
        if len(allowed) > MAX_OPTIONS:
            return
        texts = sorted((self._vocabulary.tokens[token], token) for token in allowed.tolist())
        # An option is allowed in each of its prefixes. The model is likeliest to use the longest.
        following = [text for text, _ in texts[1:]] + [b""]
        options = [
            o for o, later in zip(texts, following, strict=True) if not later.startswith(o[0])
        ]
        mentions = []
        for text, token in options:
            word = text.strip(b' "').lower()
            if len(word) > 2 or word.isdigit():
                place = self._in_prompt(word, self._last_copy + 1)
                if place is not None:
                    mentions.append((place <= self._last_copy, place, token))
        if mentions:
            _, self._last_copy, token = min(mentions)
            yield token, "mention"
        elif 0 < len(options) <= 3:
            yield options[-1][1], "one of three" if len(options) == 3 else "one of two"

    def _in_prompt(self, text: bytes, start: int) -> int | None:
        """Where a word of the prompt begins with `text`: from `start` on, or else before."""
        for begin in (start, 0):
            place = begin - 1
            for _ in range(MAX_FALSE_STARTS):
                place = self._lowered.find(text, place + 1, self._prompt_bytes)
                if place < 0:
                    break
                if not self._lowered[place - 1 : place].isalnum():
                    return place
        return None

    def _repeated_text(self, recent: list[int]) -> Iterator[tuple[int, str]]:
        start = max(0, len(self._lowered) - SEARCHED_BYTES)
        for length, kind in MATCHES.items():
            if len(recent) >= length:
                text = self._vocabulary.text(recent[-length:]).lower()
                place = self._lowered.rfind(text, start, len(self._lowered) - 1)
                if place >= 0:
                    yield from self._token_at(place + len(text), kind)
                    return

    def _token_at(self, place: int, kind: str) -> Iterator[tuple[int, str]]:
        index = bisect_right(self._ends, place) - 1
        token = self._tokens[index]
        if inside := place - self._ends[index]:
            yield from self._first_token(self._vocabulary.tokens[token][inside:], kind)
        else:
            yield token, kind

    def _first_token(self, text: bytes, kind: str) -> Iterator[tuple[int, str]]:
        for token in self._vocabulary.spell(text[:64])[:1]:
            yield token, kind

    def _append(self, tokens: Sequence[int]) -> None:
        texts = [self._vocabulary.tokens[token] for token in tokens]
        self._tokens += tokens
        self._ends += itertools.accumulate(map(len, texts), initial=self._ends.pop())
        self._lowered += b"".join(texts).lower()
