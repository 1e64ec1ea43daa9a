"""One small interface over llguidance and xgrammar."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from llguidance import LLMatcher, LLParserLimits

from triton_stencil.constraints.types import GrammarFormat
from triton_stencil.constraints.vocabulary import Vocabulary
from triton_stencil.errors import InvalidRequest

# The step limits stay at llguidance's defaults: they bound what one mask costs the whole batch.
LIMITS = LLParserLimits(
    initial_lexer_fuel=20_000_000, max_grammar_size=5_000_000, verbose_errors=False
)
# xgrammar has no such limits, and an ambiguous grammar gets slower as its text grows.
MASK_SECONDS = 0.2
MAX_OPENING_BYTES = 50_000
# How far ahead forced text is looked for at a time.
FORCED_BYTES = 64


class Parser(Protocol):
    """A position in a grammar. It never sees EOS."""

    def consume(self, token: int) -> bool:
        """Advance by `token`, or stay and return False."""

    def rollback(self, count: int) -> None: ...

    def fill_mask(self, row: Any) -> None:
        """Write the tokens that may come next into an int32 array, a bit for each."""

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        """The tokens that must follow, less a tail that could merge with what comes after."""

    def forced_bytes(self) -> bytes: ...

    def is_whole(self) -> bool:
        """Whether the text may end here."""

    def is_finished(self) -> bool:
        """Whether the text must end here."""

    def failure(self) -> str:
        """Why the engine gave up, such as a limit on work; empty while it has not."""


class LlguidanceParser:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def consume(self, token: int) -> bool:
        return not self._matcher.is_stopped() and self._matcher.try_consume_tokens([token]) == 1

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)

    def fill_mask(self, row: Any) -> None:
        self._matcher.unsafe_compute_mask_ptr(row.ctypes.data, row.nbytes)

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        return self._matcher.compute_ff_tokens()

    def forced_bytes(self) -> bytes:
        return self._matcher.compute_ff_bytes()

    def is_whole(self) -> bool:
        return self._matcher.is_accepting()

    def is_finished(self) -> bool:
        return self._matcher.is_stopped() and not self._matcher.is_error()

    def failure(self) -> str:
        return self._matcher.get_error()


class XgrammarParser:
    def __init__(self, matcher: Any, vocabulary: Vocabulary) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._failure = ""
        self._forced: bytes | None = None

    def consume(self, token: int) -> bool:
        self._forced = None
        return not self._failure and bool(self._matcher.accept_token(token))

    def rollback(self, count: int) -> None:
        self._forced = None
        self._matcher.rollback(count)

    def fill_mask(self, row: Any) -> None:
        import torch  # Loaded already, by xgrammar.

        started = time.thread_time()
        self._matcher.fill_next_token_bitmask(torch.from_numpy(row))
        if time.thread_time() - started > MASK_SECONDS:
            self._failure = f"finding the next tokens took over {MASK_SECONDS} s"

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        text = self.forced_bytes()
        if not text:
            return []
        if settled := self._vocabulary.llguidance.tokenize_partial(text, list(recent))[0]:
            return settled
        # Some token runs past the end of the text. That matters only if the grammar allows it.
        if any(len(self._vocabulary.tokens[token]) > len(text) for token in self._allowed()):
            return []
        return self._vocabulary.spell(text)[:1]

    def forced_bytes(self) -> bytes:
        # xgrammar's own search has no bound, and a short grammar can force gigabytes.
        if self._forced is None:
            text = bytearray()
            while len(text) < FORCED_BYTES and (byte := self._only_next_byte()) is not None:
                if not self._matcher.accept_string(bytes([byte])):
                    break
                text.append(byte)
            self._matcher.rollback(len(text))
            self._forced = bytes(text)
        return self._forced

    def _only_next_byte(self) -> int | None:
        starts = self._vocabulary.first_bytes[self._allowed()]
        return int(starts[0]) if len(starts) and 0 <= starts.min() == starts.max() else None

    def is_whole(self) -> bool:
        if self._failure or not self._matcher.accept_token(self._vocabulary.eos):
            return False
        self._matcher.rollback(1)
        return True

    def is_finished(self) -> bool:
        return self.is_whole() and len(self._allowed()) == 1

    def _allowed(self) -> Any:
        self.fill_mask(row := empty_mask(self._vocabulary))
        return allowed_tokens(row)

    def failure(self) -> str:
        return self._failure


def empty_mask(vocabulary: Vocabulary) -> Any:
    return np.zeros((vocabulary.size + 31) // 32, dtype=np.int32)


def allowed_tokens(mask: Any) -> Any:
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool))


def compile_grammar(
    format: GrammarFormat, grammar: str, vocabulary: Vocabulary
) -> Callable[[], Parser]:
    """Return a maker of parsers. Blocks, without the GIL; raises `InvalidRequest`."""
    if format == "lark":
        source = LLMatcher.grammar_from_lark(grammar)
        start = LLMatcher(vocabulary.llguidance, source, log_level=0, limits=LIMITS)
        if start.is_error():
            raise InvalidRequest(start.get_error())
        # Later forced text is bounded by the step limits, which hold from the first real mask on.
        if len(start.deep_copy().compute_ff_bytes()) > MAX_OPENING_BYTES:
            raise InvalidRequest(f"it opens with over {MAX_OPENING_BYTES:,} bytes of fixed text")
        return lambda: LlguidanceParser(start.deep_copy())

    import xgrammar  # It imports torch, which takes seconds.

    compiler = xgrammar.GrammarCompiler(vocabulary.xgrammar, max_threads=1, cache_enabled=False)
    build = compiler.compile_grammar if format == "gbnf" else compiler.compile_structural_tag
    try:
        compiled = build(grammar)
    except Exception as error:  # xgrammar raises a different class at each stage.
        raise InvalidRequest(str(error)) from None
    return lambda: XgrammarParser(xgrammar.GrammarMatcher(compiled), vocabulary)
