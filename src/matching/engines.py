"""One small interface over llguidance and xgrammar."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from llguidance import LLMatcher, LLParserLimits

from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import GrammarFormat
from triton_stencil.matching.vocabulary import Vocabulary

INITIAL_FUEL = 20_000_000
# The step limits bound what one mask costs the whole batch, to about 15 ms by default.
# A long list of words or a wide union needs more, so they grow with the grammar.
STEP_FUEL, STEP_ITEMS, ROW_ITEMS = 200_000, 50_000, 2000
SMALL_GRAMMAR_BYTES = 20_000
MAX_LIMIT_FACTOR = 10
# xgrammar has no such limits, and an ambiguous grammar gets slower as its text grows.
MASK_SECONDS = 0.2
MAX_OPENING_BYTES = 50_000
# How far ahead forced text is looked for at a time.
FORCED_BYTES = 64
# With more tokens than this to choose from, a grammar that names tokens forces nothing.
MAX_TRIED = 64
_SAMPLES = 6
# About what it costs to go on from a copy of an llguidance matcher: once, and for each token in it.
COPY_SECONDS, COPY_TOKEN_SECONDS = 60e-6, 20e-9
# In llguidance's forced bytes, this starts the number of a token.
_TOKEN_MARK = b"\xff"
# Each bit of an int32, which has a sign.
_BITS = (*(1 << bit for bit in range(31)), -1 << 31)
_ONE_TOKEN = re.compile(r"<\[(\d{1,9})-\1\]>")
_NAMED_TOKEN = re.compile(r'Token\(|"type": "token')


def limits_for(grammar: str) -> LLParserLimits:
    factor = min(1 + len(grammar) // SMALL_GRAMMAR_BYTES, MAX_LIMIT_FACTOR)
    return LLParserLimits(
        initial_lexer_fuel=INITIAL_FUEL,
        step_lexer_fuel=STEP_FUEL * factor,
        step_max_items=STEP_ITEMS * factor,
        max_items_in_row=ROW_ITEMS * factor,
        max_grammar_size=5_000_000,
        verbose_errors=False,
    )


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


class LlguidanceGrammar:
    """A compiled Lark grammar.

    Its parsers share one lexer, so after an error in one of them the grammar is compiled again.
    """

    def __init__(self, grammar: str, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.has_failed = False
        named = {int(token) for token in _ONE_TOKEN.findall(grammar)} if "<[" in grammar else ()
        # Ordinary tokens that the grammar names by id. When it forces one, llguidance 1.7.6 counts
        # the length of its id, but rolls back by the length of its text. So a rollback over one of
        # these parses the text again instead.
        self.irreversible = {t for t in named if not vocabulary.llguidance.is_special_token(t)}
        self._source = LLMatcher.grammar_from_lark(grammar)
        self._start = self._compile()

    def _compile(self) -> LLMatcher:
        tokenizer, limits = self.vocabulary.llguidance, limits_for(self._source)
        start = LLMatcher(tokenizer, self._source, log_level=0, limits=limits)
        if start.is_error():
            raise InvalidRequest(start.get_error())
        # Later forced text is bounded by the step limits, which hold from the first real mask on.
        if len(start.deep_copy().compute_ff_bytes()) > MAX_OPENING_BYTES:
            raise InvalidRequest(f"it opens with over {MAX_OPENING_BYTES:,} bytes of fixed text")
        return start

    def new_parser(self) -> "LlguidanceParser":
        """Blocks to compile again if an earlier parser has failed."""
        if self.has_failed:
            self._start = self._compile()
            self.has_failed = False
        return LlguidanceParser(self, self._start)

    def retire(self, start: LLMatcher) -> None:
        if start is self._start:
            self.has_failed = True


class LlguidanceParser:
    """A `Parser` on llguidance, whose matcher moves only when it has to answer something.

    Tokens that were rolled back or are expected are known to fit, so they cost no call.
    """

    def __init__(self, grammar: LlguidanceGrammar, start: LLMatcher) -> None:
        self._grammar = grammar
        self._start = start
        self._matcher = start.deep_copy()
        # The model's tokens. The first `_count` are consumed, and the rest are known to follow.
        self._path: list[int] = []
        self._count = 0
        # The path as the matcher takes it, and its length at the start and after each token.
        self._spelled: list[int] = []
        self._ends = [0]
        self._fed = 0  # How many tokens of the path the matcher has.
        # After how many tokens it has made a mask that it keeps, and the seconds that each took.
        self._masks: list[tuple[int, float]] = []
        # It trails behind and makes no masks, so a copy of it has none.
        self._spare: LLMatcher | None = None
        self._spare_fed = 0
        self._forced: list[int] | None = None

    def consume(self, token: int) -> bool:
        count, path = self._count, self._path
        if count == len(path) or path[count] != token:
            matcher, tokens = self._in_place(), [token]
            if not matcher.try_consume_tokens(tokens):
                tokens = self._grammar.vocabulary.markup.get(token, [])
                if not (tokens and self.accepts(tokens) and matcher.try_consume_tokens(tokens)):
                    return False
            if count < len(path):
                del path[count:], self._spelled[self._ends[count] :], self._ends[count + 1 :]
            path.append(token)
            self._spelled += tokens
            self._ends.append(len(self._spelled))
            self._fed += 1
        self._count, self._forced = count + 1, None
        return True

    def rollback(self, count: int) -> None:
        self._count, self._forced = self._count - count, None

    def _in_place(self) -> LLMatcher:
        """The matcher, with exactly the tokens that are consumed."""
        if self._fed > self._count:
            self._go_back()
        if self._fed < self._count:
            self._matcher.consume_tokens(self._between(self._fed, self._count))
            self._fed = self._count
        return self._matcher

    def _between(self, start: int, end: int) -> list[int]:
        return self._spelled[self._ends[start] : self._ends[end]]

    def _go_back(self) -> None:
        """To the last consumed token, or to before it."""
        count, masks = self._count, self._masks
        if self._spare and self._spare_fed > count:
            self._spare_fed = count if self._undo(self._spare, count, self._spare_fed) else 0
            self._spare = self._spare if self._spare_fed else None
        if not masks or masks[-1][0] <= count:
            if self._undo(self._matcher, count, self._fed):
                self._fed = count
                return
        else:
            # llguidance 1.7.6 keeps its last mask through a rollback, and gives it out again after
            # other text of the same shape. Making an earlier mask again displaces it, and is
            # mostly cheaper than a copy. After a quick last mask it tends to be quick as well.
            last_seconds, most = masks[-1][1], COPY_SECONDS + COPY_TOKEN_SECONDS * count
            while masks and masks[-1][0] > count:
                masks.pop()
            is_cheap = masks and min(masks[-1][1], last_seconds) < most
            if is_cheap and self._undo(self._matcher, masks[-1][0], self._fed):
                self._matcher.compute_bitmask()
                self._fed = masks[-1][0]
                return
        if not self._matcher.is_error():
            self._spare = self._spare or self._start.deep_copy()
            self._spare.consume_tokens(self._between(self._spare_fed, count))
            self._matcher, self._spare_fed = self._spare.deep_copy(), count
        self._fed = count

    def _undo(self, matcher: LLMatcher, kept: int, fed: int) -> bool:
        undone = self._between(kept, fed)
        if is_reversible := self._grammar.irreversible.isdisjoint(undone):
            matcher.rollback(len(undone))
        return is_reversible

    def fill_mask(self, row: Any) -> None:
        if forced := self.forced_tokens(()):
            row.fill(0)
            allow(row, forced[0])
            return
        matcher, masks, started = self._in_place(), self._masks, time.perf_counter()
        matcher.unsafe_compute_mask_ptr(row.ctypes.data, row.nbytes)
        seconds = time.perf_counter() - started
        is_kept = not (matcher.is_stopped() or matcher.compute_ff_bytes())
        if is_kept and not (masks and masks[-1][0] == self._count):
            masks.append((self._count, seconds))
        self._allow_markup(row)

    def _allow_markup(self, row: Any) -> None:
        """A model that copies <think> or </tool_call> into a string writes it as one token."""
        markup = self._grammar.vocabulary.markup
        for token, spelling in markup.items():
            if is_allowed(row, spelling[0]) and self.accepts(spelling):
                allow(row, token)

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        if self._forced is None:
            forced = self._in_place().compute_ff_tokens()
            self._forced = forced and self.allowed_start(forced, self.forced_bytes())
        return self._forced

    def accepts(self, tokens: list[int]) -> bool:
        return self._in_place().validate_tokens(tokens) == len(tokens)

    def allowed_start(self, tokens: list[int], text: bytes) -> list[int]:
        """The leading `tokens` that the grammar allows, or else one token that begins `text`."""
        if count := self._in_place().validate_tokens(tokens):
            return tokens[:count]
        # The tokenizer has normalised the text, or turned it into a special token.
        for end in range(min(len(text), FORCED_BYTES), 0, -1):
            for token in self._grammar.vocabulary.ids_of(text[:end]):
                if self.accepts([token]):
                    return [token]
        return []

    def expect(self, tokens: list[int]) -> None:
        """Note that these tokens, which the grammar accepts here, are likely to come next."""
        if self._count == len(self._path):
            self._ends += range(len(self._spelled) + 1, len(self._spelled) + len(tokens) + 1)
            self._path += tokens
            self._spelled += tokens

    def forced_bytes(self) -> bytes:
        return self._in_place().compute_ff_bytes().partition(_TOKEN_MARK)[0]

    def is_whole(self) -> bool:
        return self._in_place().is_accepting()

    def is_finished(self) -> bool:
        return self._in_place().is_stopped() and not self._matcher.is_error()

    def failure(self) -> str:
        if error := self._in_place().get_error():
            self._grammar.retire(self._start)
        return error


class XgrammarParser:
    """A `Parser` on xgrammar."""

    def __init__(self, matcher: Any, vocabulary: Vocabulary, names_tokens: bool) -> None:
        self._matcher = matcher
        self._vocabulary = vocabulary
        self._names_tokens = names_tokens
        self._failure = ""
        # What has been worked out for this position.
        self._forced: bytes | None = None
        self._mask: Any = None

    def consume(self, token: int) -> bool:
        self._forced = self._mask = None
        return not self._failure and bool(self._matcher.accept_token(token))

    def rollback(self, count: int) -> None:
        self._forced = self._mask = None
        self._matcher.rollback(count)

    def fill_mask(self, row: Any) -> None:
        row[:] = self._mask_here()

    def _mask_here(self) -> Any:
        if self._mask is None:
            self._mask = self._compute_mask()
        return self._mask

    def _compute_mask(self) -> Any:
        import torch  # Loaded already, by xgrammar.

        row, started = empty_mask(self._vocabulary), time.thread_time()
        self._matcher.fill_next_token_bitmask(torch.from_numpy(row))
        if used := self._vocabulary.size % 32:  # xgrammar can set bits past the last token.
            row[-1] &= (1 << used) - 1
        if time.thread_time() - started > MASK_SECONDS:
            self._failure = f"finding the next tokens took over {MASK_SECONDS} s"
        return row

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        text = self.forced_bytes()
        if not text:
            return []
        if settled := self._vocabulary.llguidance.tokenize_partial(text, list(recent))[0]:
            return settled
        # Some token runs past the end of the text. That matters only if the grammar allows it.
        allowed = allowed_tokens(self._mask_here())
        if any(len(self._vocabulary.tokens[token]) > len(text) for token in allowed):
            return []
        return self._vocabulary.spell(text)[:1]

    def forced_bytes(self) -> bytes:
        # xgrammar's own search has no bound, and a short grammar can force gigabytes.
        if self._forced is None:
            text = bytearray()
            while len(text) < FORCED_BYTES:
                byte = self._only_first_byte(self._compute_mask() if text else self._mask_here())
                if byte is None or not self._matcher.accept_string(bytes([byte])):
                    break
                text.append(byte)
            self._matcher.rollback(len(text))
            self._forced = bytes(text)
        return self._forced

    def _only_first_byte(self, mask: Any) -> int | None:
        first_bytes, words = self._vocabulary.first_bytes, mask.nonzero()[0]
        # A look at a few tokens mostly settles it, and a wide mask is slow to unpack.
        samples = words[:: 1 + len(words) // _SAMPLES].tolist()
        tokens = (32 * word + (mask.item(word) & 0xFFFFFFFF).bit_length() - 1 for word in samples)
        if len(set(map(first_bytes.item, tokens))) != 1:
            return None
        allowed = allowed_tokens(mask)
        starts = first_bytes[allowed]
        if starts[0] < 0 or (starts != starts[0]).any():
            return None
        # A token that the grammar names is a way on that no byte leads to.
        if self._names_tokens and (
            len(allowed) > MAX_TRIED or not all(map(self._is_text, allowed))
        ):
            return None
        return int(starts[0])

    def _is_text(self, token: int) -> bool:
        if accepted := bool(self._matcher.accept_string(self._vocabulary.tokens[token])):
            self._matcher.rollback(1)
        return accepted

    def is_whole(self) -> bool:
        if self._failure or not self._matcher.accept_token(self._vocabulary.eos):
            return False
        self._matcher.rollback(1)
        return True

    def is_finished(self) -> bool:
        if not self.is_whole():
            return False
        mask = self._mask_here()
        return np.count_nonzero(mask) == 1 and len(allowed_tokens(mask)) == 1

    def failure(self) -> str:
        return self._failure


def empty_mask(vocabulary: Vocabulary) -> Any:
    return np.zeros((vocabulary.size + 31) // 32, dtype=np.int32)


def allow(row: Any, token: int) -> None:
    row[token >> 5] = row.item(token >> 5) | _BITS[token & 31]


def forbid(row: Any, token: int) -> None:
    if (word := row.item(token >> 5)) & _BITS[token & 31]:
        row[token >> 5] = word ^ _BITS[token & 31]


def is_allowed(row: Any, token: Any) -> Any:
    """For one token, or for an array of them."""
    return row[token >> 5] >> (token & 31) & 1 == 1


def allowed_tokens(mask: Any) -> Any:
    return np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool).nonzero()[0]


def compile_grammar(
    format: GrammarFormat, grammar: str, vocabulary: Vocabulary
) -> Callable[[], Parser]:
    """Return a maker of parsers. Blocks, without the GIL; raises `InvalidRequest`."""
    if format == "lark":
        return LlguidanceGrammar(grammar, vocabulary).new_parser

    import xgrammar  # It imports torch, which takes seconds.

    compiler = xgrammar.GrammarCompiler(vocabulary.xgrammar, max_threads=1, cache_enabled=False)
    build = compiler.compile_grammar if format == "gbnf" else compiler.compile_structural_tag
    try:
        compiled = build(grammar)
    except Exception as error:  # xgrammar raises a different class at each stage.
        raise InvalidRequest(str(error)) from None
    names_tokens = _NAMED_TOKEN.search(grammar) is not None
    return lambda: XgrammarParser(xgrammar.GrammarMatcher(compiled), vocabulary, names_tokens)
