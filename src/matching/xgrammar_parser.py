"""A `Parser` on xgrammar, for GBNF and structural tags."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from triton_stencil.matching.masks import allowed_tokens, empty_mask
from triton_stencil.matching.vocabulary import Vocabulary

# xgrammar has no such limits, and an ambiguous grammar gets slower as its text grows.
MASK_SECONDS = 0.2
# How far ahead forced text is looked for at a time.
FORCED_BYTES = 64
# With more tokens than this to choose from, a grammar that names tokens forces nothing.
MAX_TRIED = 64
_SAMPLES = 6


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
