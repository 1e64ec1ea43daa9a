"""What a request is likely to write next. A wrong guess costs time, never correctness."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_stencil.drafts.grammar import GrammarView
from triton_stencil.drafts.values import Candidate, Values
from triton_stencil.matching.vocabulary import Vocabulary

# How often each kind of guess holds, until the request's own record says otherwise. Nothing is
# learned across requests, so one cannot affect the steps of another.
CHANCES = {
    "forced": 0.99,
    "forced tail": 0.98,
    "confirmed": 0.95,
    "layout": 0.8,
    "rehearsed": 0.55,
    "key": 0.65,
    "rest of word": 0.98,
    "rest of name": 0.96,
    "next word": 0.75,
    "end of number": 0.98,
    "end of phrase": 0.9,
    "end of name": 0.88,
    "end of words": 0.75,
    "end of invention": 0.2,
    "end of item": 0.7,
    "name": 0.8,
    "doubtful name": 0.45,
    "word": 0.25,
    "last number": 0.93,
    "labelled number": 0.88,
    "number": 0.75,
    "sole mention": 0.8,
    "mention": 0.5,
    "as before": 0.5,
    "one of two": 0.55,
    "one of several": 0.3,
    "long match": 0.6,
    "match": 0.3,
    "short match": 0.08,
}
PRIOR_WEIGHT = 6
# Lengths, in tokens, of the recent text that is looked up.
MATCHES = {4: "long match", 2: "match", 1: "short match"}
CONTEXT_TOKENS = max(MATCHES)
RECENT_TOKENS = 128
SEARCHED_BYTES = 1 << 17
# How much of a guessed text is turned into tokens, of which the first is the guess.
SPELLED_BYTES = 24


@dataclass(frozen=True)
class Guess:
    token: int
    kind: str
    chance: float


class Guesser:
    def __init__(
        self, vocabulary: Vocabulary, prompt: Sequence[int], grammar: GrammarView | None
    ) -> None:
        self._vocabulary = vocabulary
        self._grammar = grammar
        self._values = Values(vocabulary, prompt, grammar) if grammar else None
        self._text = bytearray(vocabulary.text(prompt[-SEARCHED_BYTES // 4 :]))
        self._output: list[int] = []
        self._record = {kind: [PRIOR_WEIGHT * p, PRIOR_WEIGHT] for kind, p in CHANCES.items()}
        # Guesses not yet scored, by their place, each with the source's cursor as it was before.
        self._open: dict[int, tuple[Guess, int]] = {}
        self._rehearsed: dict[tuple[int, ...], int] = {}

    def catch_up(self, output: Sequence[int]) -> None:
        """Take in the output so far, and score the guesses about it, drafted or not."""
        new = output[len(self._output) :]
        self._output += new
        self._text += self._vocabulary.text(new)
        for place, (guess, cursor) in self._open.items():
            held = self._output[place : place + 1] == [guess.token]
            if place < len(self._output):
                self._record[guess.kind][0] += held
                self._record[guess.kind][1] += 1
            if not held:
                if self._values:
                    self._values.source.cursor = cursor
                break
        self._open.clear()

    def rehearse(self, outcomes: list[tuple[list[int], int]]) -> None:
        """Take in what the model sampled after drafts that a wrong guess before them had voided."""
        for drafted, token in reversed(outcomes):
            self._rehearsed[tuple(self._recent(drafted)[-CONTEXT_TOKENS:])] = token

    def guess(self, drafted: list[int]) -> Guess | None:
        """The token after `drafted`, over which the grammar has already been advanced."""
        cursor = self._values.source.cursor if self._values else 0
        recent = self._recent(drafted)
        token, kind = next(self._candidates(recent), (None, ""))
        rehearsed = self._rehearsed.get(tuple(recent[-CONTEXT_TOKENS:]))
        if rehearsed is not None and kind != "forced" and self._allows([rehearsed]):
            if rehearsed == token:
                kind = max(kind, "confirmed", key=self._chance)
            elif token is None or self._chance("rehearsed") > self._chance(kind):
                token, kind = rehearsed, "rehearsed"
        if token is None:
            return None
        guess = Guess(token, kind, self._chance(kind))
        self._open[len(self._output) + len(drafted)] = (guess, cursor)
        return guess

    def _chance(self, kind: str) -> float:
        held, tried = self._record[kind]
        return held / tried

    def _recent(self, drafted: list[int]) -> list[int]:
        return self._output[-RECENT_TOKENS:] + drafted

    def _allows(self, tokens: list[int]) -> bool:
        return bool(tokens) and (
            not self._grammar or self._grammar.validate_tokens(tokens) == tokens
        )

    def _candidates(self, recent: list[int]) -> Iterator[tuple[int, str]]:
        if self._grammar and self._allows(forced := self._grammar.matcher.forced_tokens()[:1]):
            yield forced[0], "forced"
        candidates = self._repeated_text(recent)
        if self._values:
            candidates = self._values.candidates(
                self._vocabulary.text(recent), candidates, self._text
            )
        for candidate in candidates:
            tokens = self._vocabulary.spell(candidate.text[:SPELLED_BYTES])
            if self._allows(tokens if candidate.must_fit else tokens[:1]):
                yield tokens[0], candidate.kind

    def _repeated_text(self, recent: list[int]) -> Iterator[Candidate]:
        start = max(0, len(self._text) - SEARCHED_BYTES)
        for length, kind in MATCHES.items():
            if len(recent) >= length:
                text = self._vocabulary.text(recent[-length:])
                place = self._text.rfind(text, start, len(self._text) - 1)
                if place >= 0:
                    end = place + len(text)
                    yield Candidate(
                        bytes(self._text[end : end + SPELLED_BYTES]), kind, is_laid_out=True
                    )
                    return
