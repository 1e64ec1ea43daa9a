"""A `Parser` on llguidance, for Lark grammars."""

import re
import time
from collections.abc import Sequence
from typing import Any

from llguidance import LLMatcher, LLParserLimits

from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.masks import allow, is_allowed
from triton_stencil.matching.vocabulary import Vocabulary

INITIAL_FUEL = 20_000_000
# The step limits bound what one mask costs the whole batch, to about 15 ms by default.
# A long list of words or a wide union needs more, so they grow with the grammar.
STEP_FUEL, STEP_ITEMS, ROW_ITEMS = 200_000, 50_000, 2000
SMALL_GRAMMAR_BYTES = 20_000
MAX_LIMIT_FACTOR = 10
MAX_OPENING_BYTES = 50_000
# How far ahead forced text is looked for at a time.
FORCED_BYTES = 64
# About what it costs to go on from a copy of an llguidance matcher: once, and for each token in it.
COPY_SECONDS, COPY_TOKEN_SECONDS = 60e-6, 20e-9
# In llguidance's forced bytes, this starts the number of a token.
_TOKEN_MARK = b"\xff"
_ONE_TOKEN = re.compile(r"<\[(\d{1,9})-\1\]>")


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
