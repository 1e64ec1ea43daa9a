"""Places where what the model means shows only a token later.

A model that would end a number with a token that is not allowed takes a digit instead. A number
such as 4.5 for an integer may be on its way to 4.5e3, or may be a plain mistake. Where no line may
be broken, a model that wants a line break closes a container too soon or too late.

So the mask offers the token that shows the intent, though the parser refuses it. If the model takes
it, the answer goes back a little, and on again with the doubtful tokens ruled out.
"""

from typing import TYPE_CHECKING, Any

from triton_stencil.matching.masks import allowed_tokens, forbid
from triton_stencil.matching.spelling.layout import CLOSERS, OPENERS
from triton_stencil.matching.spelling.lexer import MAX_NUMBER_LENGTH, NUMBER_BYTES
from triton_stencil.matching.spelling.transcript import VALUE_OPENINGS
from triton_stencil.matching.vocabulary import Vocabulary

if TYPE_CHECKING:
    from triton_stencil.matching.spelling.parser import JsonParser


def may_be_retracted(token: bytes) -> bool:
    """Whether the token could be part of a number, or is a bare bracket."""
    digits = token.lstrip(b' \t\r\n":,[')
    return token.lstrip() in OPENERS or bool(digits and not digits.strip(NUMBER_BYTES))


class Intent:
    """Widens and narrows the mask at those places. Taking tokens back is called a retraction."""

    def __init__(self, parser: "JsonParser", vocabulary: Vocabulary, is_layout_free: bool) -> None:
        self._parser = parser
        self._vocabulary = vocabulary
        self._is_layout_free = is_layout_free
        # Where the answer went on after a retraction, and how many tokens that took back.
        self._resumed_at: int | None = None
        self._taken_back = 0
        self._wanted_a_line = False

    def retraction(self, refused: int) -> int | None:
        """How many tokens to take back, if `refused` was offered only to learn the intent."""
        data, parser = self._vocabulary.tokens[refused], self._parser
        if self._is_after_digit() and data[:1] not in NUMBER_BYTES and not self.ends_number:
            return 0 if parser.number_endings() else parser.strayed or None
        if data.startswith(b"\n") and self._may_close_for_want_of_a_line():
            return int(self._is_after_bracket() and self._has_joined_tokens(parser.tokens[-1]))
        return None

    def resume(self, taken_back: int, refused: int) -> None:
        self._resumed_at, self._taken_back = len(self._parser.tokens), taken_back
        is_line = self._vocabulary.tokens[refused].startswith(b"\n")
        self._wanted_a_line = is_line and not taken_back and self._may_close_for_want_of_a_line()

    @property
    def ends_number(self) -> bool:
        """Whether the open number is to take no more digits."""
        is_resumed = self._resumed_at == len(self._parser.tokens)
        return is_resumed and self._is_after_digit() and bool(self._parser.number_endings())

    @property
    def wants_a_line(self) -> bool:
        return self._wanted_a_line and self._resumed_at == len(self._parser.tokens)

    def adjust(self, row: Any) -> None:
        """Change the grammar's mask for a position outside any string."""
        self._adjust_for_numbers(row)
        if not self._is_layout_free:
            self._adjust_for_line_breaks(row)
            self._adjust_for_brackets(row)

    def _adjust_for_numbers(self, row: Any) -> None:
        parser, vocabulary = self._parser, self._vocabulary
        if self.ends_number:
            row &= vocabulary.mask_of(NUMBER_BYTES, inverted=True)
        elif self._is_in_retracted_number():
            for token in allowed_tokens(row & vocabulary.mask_of(NUMBER_BYTES + b" ")).tolist():
                if parser.consume(token):
                    if parser.strayed:
                        forbid(row, token)
                    parser.rollback(1)
        elif self._is_after_digit() and (parser.strayed or parser.number_endings()):
            row |= vocabulary.mask_of(NUMBER_BYTES, inverted=True)

    def _is_after_digit(self) -> bool:
        return self._parser.transcript.position.number[-1:].isdigit()

    def _is_in_retracted_number(self) -> bool:
        if not self._taken_back or (start := self._resumed_at) is None:
            return False
        tokens = self._parser.tokens[start : start + MAX_NUMBER_LENGTH]
        return not self._vocabulary.text(tokens).lstrip().strip(NUMBER_BYTES)

    def _adjust_for_line_breaks(self, row: Any) -> None:
        """A line break after a bracket means that members follow; after a value, that none do."""
        closers = self._vocabulary.mask_of(b"".join(CLOSERS))
        if not ((row & closers).any() and self._may_close_for_want_of_a_line()):
            return
        if self.wants_a_line:
            row &= ~closers if self._is_after_bracket() else closers
        elif self._resumed_at != len(self._parser.tokens):
            row |= self._vocabulary.mask_of(b"\n")

    def _adjust_for_brackets(self, row: Any) -> None:
        """A model picks a bare bracket to begin a line. Only an empty container may need it."""
        parser, vocabulary = self._parser, self._vocabulary
        was_retracted = self._resumed_at == len(parser.tokens) and self._taken_back
        for opener, closer in zip(OPENERS, CLOSERS, strict=True):
            for text in (opener, b" " + opener):
                for token in filter(parser.consume, vocabulary.ids_of(text)):
                    may_go = was_retracted or vocabulary.has(text + closer) or not self._may_close()
                    if may_go and self._breaks_no_line() and self._has_joined_tokens(token):
                        forbid(row, token)
                    parser.rollback(1)

    def _is_after_bracket(self) -> bool:
        return self._parser.transcript.position.layout.last in OPENERS

    def _may_close_for_want_of_a_line(self) -> bool:
        return not self._is_layout_free and self._may_close() and self._breaks_no_line()

    def _may_close(self) -> bool:
        transcript = self._parser.transcript
        word = transcript.position.word
        return any(transcript.outline.allows(word + closer) for closer in CLOSERS)

    def _breaks_no_line(self) -> bool:
        position = self._parser.transcript.position
        is_between_tokens = position.layout.container is not None and position.escape is None
        return is_between_tokens and not self._parser.accepts(self._vocabulary.spell(b"\n"))

    def _has_joined_tokens(self, bracket: int) -> bool:
        """After a bare bracket: whether a token joins it to each way that a member can begin."""
        text, outline = self._vocabulary.tokens[bracket], self._parser.transcript.outline
        openings = list(filter(outline.allows, (bytes([byte]) for byte in VALUE_OPENINGS)))
        is_joined = bool(openings) and all(self._vocabulary.has(text + byte) for byte in openings)
        return text.lstrip() in OPENERS and is_joined
