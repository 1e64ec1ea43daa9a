"""A parser for text with JSON in it. The grammar allows many spellings, so it forces little."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from triton_stencil.matching.guard import Guard
from triton_stencil.matching.llguidance_parser import LlguidanceParser
from triton_stencil.matching.masks import allow
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.spelling.forcing import ForcedTexts
from triton_stencil.matching.spelling.intent import Intent
from triton_stencil.matching.spelling.layout import CLOSERS
from triton_stencil.matching.spelling.lexer import NUMBER_BYTES, is_too_long, plain_number
from triton_stencil.matching.spelling.outline import VALUE
from triton_stencil.matching.spelling.transcript import VALUE_OPENINGS, Position, Transcript
from triton_stencil.matching.vocabulary import Vocabulary

# How much forced text is turned into tokens at a time.
FORCED_BYTES = 512


@dataclass(slots=True)
class _Step:
    """The state after one token."""

    token: int
    position: Position
    plain: bytes  # What the token has added to the outline.
    guard: Guard | None
    # For how many tokens the open number has had no way to end in plain digits.
    strayed: int = 0
    forced: list[int] | None = None
    finished: bool | None = None
    whole: bool | None = None


class JsonParser:
    """Wraps the grammar's parser, to force text in the answer's layout and keep duplicates out."""

    def __init__(
        self,
        parser: LlguidanceParser,
        transcript: Transcript,
        guard: Guard | None,
        forced_texts: ForcedTexts,
        plan: Plan,
        vocabulary: Vocabulary,
    ) -> None:
        self.transcript = transcript
        self._parser = parser
        self._forced_texts = forced_texts
        self._plan = plan
        self._vocabulary = vocabulary
        self._steps = [_Step(-1, transcript.position, b"", guard)]
        # The steps that were rolled back, the next one last. Drafts take them again and again.
        self._undone: list[_Step] = []
        self.tokens: list[int] = []
        self.intent = Intent(self, vocabulary, plan.style.is_free)

    @property
    def strayed(self) -> int:
        """For how many tokens the open number has been invalid unless an exponent follows."""
        return self._steps[-1].strayed

    def accepts(self, tokens: list[int]) -> bool:
        """Whether the grammar would take them."""
        return self._parser.accepts(tokens)

    def consume(self, token: int) -> bool:
        undone = self._undone
        if undone and undone[-1].token == token:
            if not self._parser.consume(token):
                return False
            after = undone.pop()
            self.transcript.replay(after.position, after.plain)
        elif (new := self._step_after(token)) is not None:
            after = new
            undone.clear()
        else:
            return False
        self._steps.append(after)
        self.tokens.append(token)
        return True

    def _step_after(self, token: int) -> _Step | None:
        """Advance the grammar and the transcript, unless the token is refused."""
        step, data, transcript = self._steps[-1], self._vocabulary.tokens[token], self.transcript
        guard, forced = step.guard, step.forced
        if (guard and guard.bans(data)) or (step.position.word and self.overruns(token)):
            return None
        if not self._parser.consume(token):
            return None
        text = transcript.outline.text
        length = len(text)
        transcript.read(token)
        after = _Step(token, transcript.position, bytes(text[length:]), guard and guard.feed(data))
        if after.position.word and self._has_strayed(after.guard):
            after.strayed = step.strayed + 1
        if forced and forced[0] == token and len(forced) > 1:
            after.forced, after.finished = forced[1:], False
        return after

    def rollback(self, count: int) -> None:
        self._parser.rollback(count)
        self.transcript.rollback(count)
        kept = len(self.tokens) - count
        self._undone += self._steps[:kept:-1]
        del self._steps[kept + 1 :], self.tokens[kept:]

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
        """The text that must come next, in its plain spelling."""
        return self._forced_text()[0].replace(VALUE, b"")

    def _forced_text(self) -> tuple[bytes, bool]:
        position = self.transcript.position
        if position.escape:
            return b"", False
        outline = self.transcript.outline
        # The outline cannot see that whitespace has ended a number.
        if self.intent.ends_number or (position.layout.gap and outline.text[-1:].isdigit()):
            endings = self.number_endings()[-1 if self.intent.wants_a_line else 0 :]
            if len(endings) != 1 or not endings[0]:
                return b"", endings == [b""]
            return endings[0] + outline.forced(self._plain_word() + endings[0])[0], False
        return outline.forced(position.word)

    def number_endings(self) -> list[bytes]:
        """The punctuation that can follow the number just written. Empty where it stands alone."""
        outline, guard, number = self.transcript.outline, self._steps[-1].guard, self._plain_word()
        if self.transcript.position.layout.container is None:
            return [b""] if self.is_whole() or self.accepts(self._vocabulary.spell(b"\n")) else []
        endings = (end for end in (b",", *CLOSERS) if outline.allows(number + end))
        return [end for end in endings if not (guard and guard.bans(end))]

    def _plain_word(self) -> bytes:
        return plain_number(self.transcript.position.word)

    def resume(self, taken_back: int, refused: int) -> None:
        """Go on after a retraction."""
        self.intent.resume(taken_back, refused)
        self._steps[-1].forced = None
        self._undone.clear()

    def end_number(self, refused: int) -> bool:
        """If the refused token meant to end a number, and only one token can, make that forced."""
        is_line = self._vocabulary.tokens[refused].startswith(b"\n")
        if not self.transcript.position.number or self.intent.retraction(refused) != 0:
            return False
        endings = self.number_endings()
        if len(endings) > 1 and not is_line:
            return False
        if endings == [b""] and not self.is_whole():
            return False  # Markup follows, and only a retraction lets the model choose it.
        self.resume(0, refused)
        return True

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        return self._step_with_forced().forced or []

    def is_finished(self) -> bool:
        return bool(self._step_with_forced().finished)

    def _step_with_forced(self) -> _Step:
        step = self._steps[-1]
        if step.forced is None:
            text, finished = self._forced_text()
            step.finished = self._parser.is_finished() or (finished and self.is_whole())
            if step.finished or (self._plan.drops_space and not self.tokens):
                step.forced = []
            elif self.transcript.position.in_value or VALUE in text:
                step.forced = self._tokens_of(text[:FORCED_BYTES]) if text else []
            else:
                step.forced = self._parser.forced_tokens(())
            if step.forced:  # The steps after it were taken without knowing that.
                self._undone.clear()
        return step

    def _tokens_of(self, plain: bytes) -> list[int]:
        position, outline = self.transcript.position, self.transcript.outline
        forced = self._forced_texts.spell(position, plain, self.tokens[-1:])
        ends_number = self.intent.ends_number
        so_far = (self._plain_word() if ends_number else position.word) + plain[: forced.length]

        def may_follow(byte: int) -> bool:
            more = bytes([byte])
            return outline.allows(so_far + more) or (
                more in VALUE_OPENINGS and outline.allows(so_far + VALUE + more)
            )

        tokens = forced.settled(may_follow)
        if ends_number and not tokens:
            tokens = self._vocabulary.spell(forced.text)[:1]
        if tokens:
            self._parser.expect(tokens := self._parser.allowed_start(tokens, forced.text))
        return tokens

    def is_whole(self) -> bool:
        step = self._steps[-1]
        if step.whole is None:
            step.whole = self._parser.is_whole()
        return step.whole

    def failure(self) -> str:
        return self._parser.failure()

    def fill_mask(self, row: Any) -> None:
        step = self._step_with_forced()
        if step.forced or step.finished:
            row.fill(0)
            for token in (step.forced or ())[:1]:
                allow(row, token)
        else:
            self._parser.fill_mask(row)
        if step.guard:
            step.guard.narrow(row)
        if self.transcript.position.escape is None and not (step.forced or step.finished):
            self.intent.adjust(row)
