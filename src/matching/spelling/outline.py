"""A second grammar, of the plain spelling alone: no whitespace, spare escapes or exponents.

It tells what the model's own grammar cannot, since that allows many spellings at every point: where
a JSON value begins, which text must come next, and whether a number stands for an integer.
"""

from collections.abc import Callable
from functools import cache

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.llguidance_parser import limits_for
from triton_stencil.matching.vocabulary import TokenTable
from triton_stencil.matching.walker import shared_length

# An outline's tokens are bytes. Two that UTF-8 never has are special: one stands before each JSON
# value, and the other before the id of a model's special token.
VALUE, SPECIAL = b"\xfd", b"\xfe"
VALUE_START, SPECIAL_START = f"<[{VALUE[0]}]>", f"<[{SPECIAL[0]}]>"
# Allowed in place of a number that keeps the model's spelling. Any other is given in plain digits.
AS_WRITTEN = b"~"
_EOS = 256
_FORCED_VALUE = b"\xff[%d]" % VALUE[0]


def special_text(token: int) -> bytes:
    return b"%b%d;" % (SPECIAL, token)


@cache
def _tokenizer() -> LLTokenizer:
    tokens = [bytes([byte]) for byte in range(256)]
    tokens[VALUE[0]], tokens[SPECIAL[0]] = b"<value>", b"<special>"
    table = TokenTable([*tokens, b"<eos>"], [VALUE[0], SPECIAL[0], _EOS], _EOS)
    return LLTokenizer(TokenizerWrapper(table))


def compile_outline(grammar: str) -> Callable[[], "Outline"]:
    """Return a maker of outlines. Blocks, without the GIL; raises `InvalidRequest`."""
    start = LLMatcher(
        _tokenizer(), LLMatcher.grammar_from_lark(grammar), log_level=0, limits=limits_for(grammar)
    )
    if start.is_error():
        raise InvalidRequest(start.get_error())
    return lambda: Outline(start.deep_copy())


class Outline:
    """A growing text. It is parsed only when something is asked about it.

    Once the text has left the grammar, the outline is lost, and allows and forces nothing.
    """

    def __init__(self, matcher: LLMatcher) -> None:
        self.text = bytearray()
        self._matcher = matcher
        # What the matcher has, and how much of that has been in `text` ever since. The rest is not
        # rolled back at once, since the same text often comes again.
        self._parsed = bytearray()
        self._kept = 0
        self._lost_at: int | None = None  # The first byte of `text` that the grammar refuses.

    def truncate(self, length: int) -> None:
        del self.text[length:]
        if length < self._kept:
            self._kept = length
        if self._lost_at is not None and length <= self._lost_at:
            self._lost_at = None

    def lose(self) -> None:
        self.text += b"\xff"

    def is_lost(self) -> bool:
        if self._lost_at is None and not self._kept == len(self._parsed) == len(self.text):
            self._parse()
        return self._lost_at is not None or self._matcher.is_error()

    def _parse(self) -> None:
        text, parsed, kept = self.text, self._parsed, self._kept
        if kept < len(parsed):
            kept += shared_length(text[kept:], parsed[kept:])
            self._matcher.rollback(len(parsed) - kept)
            del parsed[kept:]
        more = text[kept:]
        parsed += more[: self._matcher.try_consume_tokens(list(more))]
        self._kept = len(parsed)
        if len(parsed) < len(text):
            self._lost_at = len(parsed)

    def is_whole(self) -> bool:
        return not self.is_lost() and self._matcher.is_accepting()

    def accepted(self, more: bytes) -> int:
        """How many of these bytes could follow."""
        return 0 if self.is_lost() else self._matcher.validate_tokens(list(more))

    def allows(self, more: bytes) -> bool:
        return self.accepted(more) == len(more)

    def forced(self, more: bytes = b"") -> tuple[bytes, bool]:
        """What must follow `more`, up to a special token, and whether the text must end at once."""
        length = len(self.text)
        self.text += more
        is_lost = self.is_lost()
        finished = not is_lost and self._matcher.is_stopped()
        text = b"" if finished or is_lost else self._matcher.compute_ff_bytes()
        if more:
            self.truncate(length)
        if not text:
            return text, finished
        # llguidance writes a special token as 0xFF and its id in brackets.
        return text.replace(_FORCED_VALUE, VALUE).partition(b"\xff")[0], finished
