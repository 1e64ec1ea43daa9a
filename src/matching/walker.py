"""Questions about the texts of a Lark grammar, answered by walking it a byte at a time."""

from copy import copy
from functools import cache
from itertools import compress

from llguidance import LLMatcher, LLParserLimits

from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.llguidance_parser import INITIAL_FUEL, STEP_FUEL, limits_for
from triton_stencil.matching.vocabulary import Vocabulary

# Follows each text in a grammar of several languages, so that a number has an end.
END = b"\n"
_BYTES = 256
_TAIL = 256
# A real vocabulary's tokens reach more states in one step than single bytes do.
_TRIAL_LIMITS = LLParserLimits(
    initial_lexer_fuel=INITIAL_FUEL // 5,
    step_lexer_fuel=STEP_FUEL // 4,
    verbose_errors=False,
)
_vocabulary = cache(Vocabulary.of_bytes)


class TooComplex(InvalidRequest):
    """llguidance has run into one of its limits on work."""


def selector(language: int) -> bytes:
    """What precedes the texts of one language in a grammar of several."""
    return b"%d:" % language


def shared_length(a: bytes | bytearray, b: bytes | bytearray) -> int:
    """For how many bytes two texts begin alike."""
    length = min(len(a), len(b))
    # Only the last few bytes tend to differ, and comparing is far quicker than converting.
    start = length - _TAIL if length > _TAIL and a.startswith(b[: length - _TAIL]) else 0
    differences = int.from_bytes(a[start:length], "big") ^ int.from_bytes(b[start:length], "big")
    return length - (differences.bit_length() + 7) // 8


def matches_something(terminal: str, trial_length: int = 0) -> bool:
    """Raises `TooComplex`, also if following a text for `trial_length` bytes is too much work."""
    # The second alternative keeps an empty first one from being an error.
    walker = Walker(f'start: TEXT | "0"\nTEXT: "1" ({terminal})', _TRIAL_LIMITS)
    if ord("1") not in walker.next_bytes(b""):
        return False
    text = b"1"
    while len(text) <= trial_length and (allowed := walker.next_bytes(text)):
        text += bytes([next((byte for byte in allowed if chr(byte).isalpha()), allowed[-1])])
    return True


class Walker:
    """An llguidance parser over single bytes. Blocks while it compiles. One thread at a time."""

    def __init__(self, grammar: str, limits: LLParserLimits | None = None) -> None:
        limits = limits or limits_for(grammar)
        source = LLMatcher.grammar_from_lark(grammar)
        self._matcher = LLMatcher(_vocabulary().llguidance, source, log_level=0, limits=limits)
        self._text = b""
        self._raise_failure()

    def fork(self) -> "Walker":
        fork = copy(self)
        fork._matcher = self._matcher.deep_copy()
        return fork

    def next_bytes(self, text: bytes) -> list[int]:
        """The bytes that can follow `text`: none if it is whole or the grammar rejects it."""
        if not self._move_to(text) or self._matcher.is_stopped():
            return []
        allowed = self._matcher.compute_logit_bias()
        self._raise_failure()
        return list(compress(range(_BYTES), allowed))

    def count(self, start: bytes, limit: int) -> int:
        """How many texts begin with `start`, up to `limit`. Each must finish with END."""
        whole, open_texts = 0, [start]
        for done, text in enumerate(open_texts):
            if whole + len(open_texts) - done >= limit:
                return limit
            if self._move_to(text):
                text += self._matcher.compute_ff_bytes()
            if text.endswith(END):
                whole += 1
            else:
                open_texts += [text + bytes([byte]) for byte in self.next_bytes(text)]
        return min(whole, limit)

    def _move_to(self, text: bytes) -> bool:
        shared = shared_length(text, self._text)
        if shared < len(self._text):
            self._matcher.rollback(len(self._text) - shared)
        if shared < len(text) and not self._matcher.is_stopped():
            shared += self._matcher.try_consume_tokens(list(text[shared:]))
        self._text = text[:shared]
        self._raise_failure()
        return shared == len(text)

    def _raise_failure(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().splitlines()[0]
            raise TooComplex(f"too complex to enforce ({reason}); simplify its patterns")
