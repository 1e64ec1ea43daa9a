"""A tokenizer, in the forms that the grammar engines need."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper


@dataclass(frozen=True)
class TokenTable:
    """A vocabulary without its merge rules: enough to compile and match, and it pickles."""

    tokens: Sequence[bytes]
    special_token_ids: Sequence[int]
    eos_token_id: int
    bos_token_id: None = None
    # The tokenizer's own spelling of a text, where there is one to hand.
    encode: Callable[[str], list[int]] | None = None

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        special = set(self.special_token_ids)
        return {text: token for token, text in enumerate(self.tokens) if token not in special}

    def __call__(self, text: bytes) -> list[int]:
        if self.encode:
            tokens = self.encode(text.decode(errors="ignore"))
            if b"".join(self.tokens[token] for token in tokens) == text:
                return tokens
        return [self._ids[bytes([byte])] for byte in text if bytes([byte]) in self._ids]


class Vocabulary:
    def __init__(self, tokenizer: LLTokenizer) -> None:
        self.llguidance = tokenizer
        self.size = tokenizer.vocab_size
        self.eos = tokenizer.eos_token
        self.tokens = [tokenizer.decode_bytes([token]) for token in range(self.size)]
        self.spell = lru_cache(4096)(tokenizer.tokenize_bytes)

    @classmethod
    def from_table(cls, table: TokenTable) -> "Vocabulary":
        return cls(LLTokenizer(TokenizerWrapper(table)))

    @classmethod
    def of_bytes(cls) -> "Vocabulary":
        """One token for each byte, then EOS: for work that needs no model."""
        tokens = [bytes([byte]) for byte in range(256)]
        return cls.from_table(TokenTable([*tokens, b"<|eos|>"], [256], 256))

    def build_indexes(self) -> None:
        """Otherwise the first request to need each would wait for it."""
        _ = self.xgrammar, self.line_breaks, self.first_bytes, self.special

    def table(self) -> TokenTable:
        return TokenTable(self.tokens, sorted(self.special), self.eos)

    def text(self, tokens: Sequence[int]) -> bytes:
        return b"".join([self.tokens[token] for token in tokens])

    def starting_with(self, prefix: bytes) -> Iterator[int]:
        order = self._alphabetical
        for place in range(bisect_left(order, prefix, key=self.tokens.__getitem__), self.size):
            if not self.tokens[order[place]].startswith(prefix):
                return
            yield order[place]

    def id_of(self, text: str) -> int | None:
        """The one token that is this text, if there is one."""
        return next(self.ids_of(text.encode()), None) if text else None

    def ids_of(self, text: bytes) -> Iterator[int]:
        return takewhile(lambda token: self.tokens[token] == text, self.starting_with(text))

    @cached_property
    def special(self) -> frozenset[int]:
        return frozenset(filter(self.llguidance.is_special_token, range(self.size)))

    @cached_property
    def first_bytes(self) -> Any:
        """For each token; -1 for EOS, which is no text."""
        firsts = np.array([text[0] if text else -1 for text in self.tokens], dtype=np.int16)
        firsts[self.eos] = -1
        return firsts

    @cached_property
    def line_breaks(self) -> list[int]:
        return [token for text in ("\n", "\n\n") if (token := self.id_of(text)) is not None]

    @cached_property
    def _alphabetical(self) -> list[int]:
        return sorted(range(self.size), key=self.tokens.__getitem__)

    @cached_property
    def xgrammar(self) -> Any:
        import xgrammar  # It imports torch, which takes seconds.

        # llguidance names an unused id after its number. xgrammar would take that for text.
        texts = [b"" if text == b"<[%d]>" % id else text for id, text in enumerate(self.tokens)]
        return xgrammar.TokenizerInfo(texts, stop_token_ids=[self.eos])
