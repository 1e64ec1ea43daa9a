"""A parser for text with JSON in it, which knows what a grammar of many spellings cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from triton_stencil.constraints.engines import LlguidanceParser, allow, allowed_tokens, forbid
from triton_stencil.constraints.guard import Guard
from triton_stencil.constraints.spelling.forcing import lay_out, settled_tokens
from triton_stencil.constraints.spelling.layout import OPENERS
from triton_stencil.constraints.spelling.lexer import NUMBER_BYTES, is_too_long
from triton_stencil.constraints.spelling.outline import VALUE
from triton_stencil.constraints.spelling.transcript import VALUE_OPENINGS, Transcript
from triton_stencil.constraints.types import Plan
from triton_stencil.constraints.vocabulary import Vocabulary

# How much forced text is turned into tokens at a time.
FORCED_BYTES = 512
_CLOSER_OF = {b"{": b"}", b"[": b"]"}


def may_be_retracted(token: bytes) -> bool:
    """Whether the token could be part of a number, or is a bare bracket."""
    digits = token.lstrip(b' \t\r\n":,[')
    return token.lstrip() in OPENERS or bool(digits and not digits.strip(NUMBER_BYTES))


@dataclass
class _Step:
    """The state after one token."""

    token: int | None
    guard: Guard | None
    # For how many tokens the open number has had no way to end in plain digits.
    strayed: int = 0
    forced: list[int] | None = None
    finished: bool | None = None


class JsonParser:
    """It forces text in the answer's own layout, and keeps duplicates out.

    In two places it cannot tell what the model means until a token later: in a number that only an
    exponent could make valid, and after a bare bracket where no line may be broken. There the mask
    has the token that shows the model's intent, though `consume` refuses it. `retraction` then says
    how far to go back, and `steer` keeps the next attempt from the same path.
    """

    def __init__(
        self,
        parser: LlguidanceParser,
        transcript: Transcript,
        guard: Guard | None,
        plan: Plan,
        vocabulary: Vocabulary,
    ) -> None:
        self.transcript = transcript
        self._parser = parser
        self._plan = plan
        self._vocabulary = vocabulary
        self._steps = [_Step(None, guard)]
        self._steered_at: int | None = None

    def consume(self, token: int) -> bool:
        step, data = self._steps[-1], self._vocabulary.tokens[token]
        if (step.guard and step.guard.bans(data)) or self.overruns(token):
            return False
        if not self._parser.consume(token):
            return False
        self.transcript.read(token)
        guard = step.guard and step.guard.feed(data)
        after = _Step(token, guard, step.strayed + 1 if self._has_strayed(guard) else 0)
        if step.forced and step.forced[0] == token and len(step.forced) > 1:
            after.forced, after.finished = step.forced[1:], False
        self._steps.append(after)
        return True

    def rollback(self, count: int) -> None:
        self._parser.rollback(count)
        self.transcript.rollback(count)
        del self._steps[len(self._steps) - count :]

    def overruns(self, token: int) -> bool:
        """Whether the token takes a number that the model has chosen past the limit."""
        if not (number := self.transcript.position.number):
            return False
        data = self._vocabulary.tokens[token]
        digits = data[: len(data) - len(data.lstrip(NUMBER_BYTES))]
        return bool(digits) and is_too_long(number + digits) and not self.forced_bytes()

    def _has_strayed(self, guard: Guard | None) -> bool:
        number, outline = self.transcript.position.number, self.transcript.outline
        if not number or outline.is_lost():
            return False
        return not outline.allows(number) or bool(guard and guard.pads_a_duplicate())

    def forced_bytes(self) -> bytes:
        """In the plain spelling."""
        return self._forced_text()[0].replace(VALUE, b"")

    def laid_out(self, plain: bytes, is_inline: bool) -> tuple[bytes, bool]:
        """Text that may come next as the model would write it, and whether its start is a guess.

        `is_inline` says how to lay out objects until the answer has shown one.
        """
        position = self.transcript.position
        if not position.in_value:
            before, marker, _ = self._forced_text()[0].partition(VALUE)
            if marker or self.transcript.outline.allows(VALUE):
                plain = before + VALUE + plain[len(before) :]
        if is_inline and position.layout.object_gap is None:
            position = position._replace(layout=position.layout._replace(object_gap=b""))
        known = lay_out(position, plain).text
        return lay_out(position, plain, guess=True).text, known.strip() in (b"", *OPENERS)

    def _forced_text(self) -> tuple[bytes, bool]:
        position = self.transcript.position
        if position.escape:
            return b"", False
        outline = self.transcript.outline
        if position.layout.gap and outline.text[-1:].isdigit():
            # Whitespace has ended a number, which the outline cannot see.
            ends = [end for end in (b",", b"}", b"]") if outline.allows(end)]
            return ends[0] + outline.forced(ends[0])[0] if len(ends) == 1 else b"", not ends
        return outline.forced(position.word)

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        return self._settled().forced or []

    def is_finished(self) -> bool:
        return bool(self._settled().finished)

    def _settled(self) -> _Step:
        step = self._steps[-1]
        if step.forced is None:
            text, finished = self._forced_text()
            step.finished = self._parser.is_finished() or (finished and self._parser.is_whole())
            if step.finished or (self._plan.drops_space and step.token is None):
                step.forced = []
            elif self.transcript.position.in_value or VALUE in text:
                step.forced = self._tokens_of(text[:FORCED_BYTES]) if text else []
            else:
                step.forced = self._parser.forced_tokens(())
        return step

    def _tokens_of(self, plain: bytes) -> list[int]:
        position, outline = self.transcript.position, self.transcript.outline
        text, length, gaps = lay_out(position, plain)
        so_far = position.word + plain[:length]

        def may_follow(byte: int) -> bool:
            more = bytes([byte])
            return byte in gaps or outline.allows(so_far + more) or begins_value(more)

        def begins_value(more: bytes) -> bool:
            return more in VALUE_OPENINGS and outline.allows(so_far + VALUE + more)

        tokens = text and settled_tokens(self._vocabulary, self._steps[-1].token, text, may_follow)
        return self._parser.allowed_start(tokens, text) if tokens else []

    def is_whole(self) -> bool:
        return self._parser.is_whole()

    def failure(self) -> str:
        return self._parser.failure()

    def fill_mask(self, row: Any) -> None:
        step = self._settled()
        if step.forced or step.finished:
            row.fill(0)
            for token in (step.forced or ())[:1]:
                allow(row, token)
        else:
            self._parser.fill_mask(row)
        if step.guard:
            for token in step.guard.banned_tokens(self._vocabulary, row):
                forbid(row, token)
        if self.transcript.position.escape is None and not (step.forced or step.finished):
            self._mind_numbers(row)
            if not self._plan.style.is_free:
                self._mind_brackets(row)

    def steer(self) -> None:
        """From here, for the length of one bracket or number, leave the model no doubtful token."""
        self._steered_at = len(self._steps)

    def retraction(self, token: int) -> int | None:
        """How many tokens to take back, if the mask had this one only to learn the intent."""
        data, strayed = self._vocabulary.tokens[token], self._steps[-1].strayed
        if strayed and data[:1] not in NUMBER_BYTES:
            return strayed
        if data.startswith(b"\n") and self._is_after_bare_bracket():
            bracket = self._steps[-1].token
            return int(bracket is not None and self._joins_its_members(bracket))
        return None

    def _is_steered(self) -> bool:
        if self._steered_at is None:
            return False
        since = self._steps[self._steered_at :]
        tokens = (self._vocabulary.tokens[step.token or 0].strip() for step in since)
        return not any(token.strip(NUMBER_BYTES) for token in tokens)

    def _mind_numbers(self, row: Any) -> None:
        step, vocabulary = self._steps[-1], self._vocabulary
        if self._is_steered():
            for token in allowed_tokens(row & vocabulary.mask_of(NUMBER_BYTES + b" ")).tolist():
                self.transcript.read(token)
                if self._has_strayed(step.guard and step.guard.feed(vocabulary.tokens[token])):
                    forbid(row, token)
                self.transcript.rollback(1)
        elif step.strayed and self.transcript.position.number[-1:].isdigit():
            others = vocabulary.mask_of(NUMBER_BYTES, inverted=True)
            if not (row & others).any() and not self.is_whole():
                row |= others

    def _mind_brackets(self, row: Any) -> None:
        """A model picks a bracket on its own to begin a line. Without one, it closes it at once."""
        vocabulary, steered = self._vocabulary, self._steered_at == len(self._steps)
        if self._is_after_bare_bracket():
            closer = _CLOSER_OF[self.transcript.position.layout.last]
            if steered:
                row &= ~vocabulary.mask_of(closer)
            else:
                row |= vocabulary.mask_of(b"\n")
        for text in (*OPENERS, *(b" " + opener for opener in OPENERS)):
            for token in vocabulary.ids_of(text):
                if not self.consume(token):
                    continue
                has_empty = vocabulary.has(text + _CLOSER_OF[text[-1:]])
                is_needed = not (steered or has_empty) and self._is_after_bare_bracket()
                if not is_needed and self._breaks_no_line() and self._joins_its_members(token):
                    forbid(row, token)
                self.rollback(1)

    def _is_after_bare_bracket(self) -> bool:
        """Whether the container could be left empty, and the model cannot break the line."""
        token, layout = self._steps[-1].token, self.transcript.position.layout
        return (
            token is not None
            and self._vocabulary.tokens[token].lstrip() == layout.last
            and self._breaks_no_line()
            and self.transcript.outline.allows(_CLOSER_OF[layout.last])
        )

    def _breaks_no_line(self) -> bool:
        position = self.transcript.position
        is_open = position.in_value and position.layout.last in OPENERS
        return is_open and not self._parser.accepts(self._vocabulary.spell(b"\n"))

    def _joins_its_members(self, bracket: int) -> bool:
        """After a bracket: whether other tokens join it to each way in which a member can begin."""
        text, outline = self._vocabulary.tokens[bracket], self.transcript.outline
        openings = [byte for byte in (bytes([b]) for b in VALUE_OPENINGS) if outline.allows(byte)]
        return bool(openings) and all(self._vocabulary.has(text + byte) for byte in openings)
