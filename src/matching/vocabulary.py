"""A tokenizer, in the forms that the grammar engines need."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper

ENDS_NUMBER = re.compile(rb"\d[\s,\]}]")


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


def _packed(bits: Any) -> Any:
    return np.packbits(np.pad(bits, (0, -len(bits) % 32)), bitorder="little").view(np.int32)


def _has_start(texts: list[bytes], start: bytes) -> bool:
    """Whether one of the sorted `texts` begins with `start`."""
    at = bisect_left(texts, start)
    return at < len(texts) and texts[at].startswith(start)


class Vocabulary:
    """A tokenizer's tokens as bytes, with the look-ups that the matchers need."""

    def __init__(self, tokenizer: LLTokenizer, added: Iterable[int] = ()) -> None:
        """`added` has the added tokens that the tokenizer takes for text, such as <think>."""
        self._added = list(added)
        self.llguidance = tokenizer
        self.size = tokenizer.vocab_size
        self.eos = tokenizer.eos_token
        self.tokens = [tokenizer.decode_bytes([token]) for token in range(self.size)]
        self.spell = lru_cache(4096)(tokenizer.tokenize_bytes)
        self.fewest = lru_cache(256)(self._fewest)
        self.bytes_after = lru_cache(4096)(self._bytes_after)
        self.mask_of = lru_cache(16)(self._mask_of)

    @classmethod
    def from_table(cls, table: TokenTable) -> "Vocabulary":
        return cls(LLTokenizer(TokenizerWrapper(table)))

    @classmethod
    def of_bytes(cls) -> "Vocabulary":
        """One token for each byte, then EOS: for work that needs no model."""
        tokens = [bytes([byte]) for byte in range(256)]
        return cls.from_table(TokenTable([*tokens, b"<|eos|>"], [256], 256))

    def build_indexes(self) -> None:
        """Build the cached tables now, so that no request has to wait for them."""
        _ = self.xgrammar, self.line_breaks, self.first_bytes, self.special
        _ = self._spaced, self.quoted_respelling, self.markup, self.longest

    def table(self) -> TokenTable:
        return TokenTable(self.tokens, sorted(self.special), self.eos)

    def text(self, tokens: Sequence[int]) -> bytes:
        return b"".join([self.tokens[token] for token in tokens])

    def _fewest(self, text: bytes) -> list[int]:
        """The text in as few ordinary tokens as there can be, which needs no merge rules."""
        # For each length of the text: a count of tokens, and the last one's start and id.
        best = {0: (0, 0, 0)}
        for start in range(len(text)):
            for end in range(start + 1, len(text) + 1) if start in best else ():
                if not _has_start(self._alphabetical[0], text[start:end]):
                    break
                for token in self.ids_of(text[start:end]):
                    if token not in self.special:
                        way = best[start][0] + 1, start, token
                        best[end] = min(best.get(end, way), way)
        tokens, end = [], len(text)
        while end:
            _, end, token = best[end]
            tokens.append(token)
        return tokens[::-1]

    def starting_with(self, prefix: bytes) -> Any:
        """An array of the tokens that begin with `prefix`, in alphabetical order."""
        texts, tokens = self._alphabetical
        # No text is greater than the prefix and this, yet begins with the prefix.
        past = prefix + b"\xff" * (self.longest + 1)
        return tokens[bisect_left(texts, prefix) : bisect_left(texts, past)]

    def may_begin_token(self, text: bytes) -> bool:
        """Whether `starting_with` or `spaced` has a token for it."""
        return _has_start(self._alphabetical[0], text) or _has_start(
            self._spaced[0], b"".join(text.split())
        )

    def id_of(self, text: str) -> int | None:
        """The one token that is this text, if there is one."""
        return next(self.ids_of(text.encode()), None) if text else None

    def ids_of(self, text: bytes) -> Iterator[int]:
        texts, tokens = self._alphabetical
        return map(int, tokens[bisect_left(texts, text) : bisect_right(texts, text)])

    def has(self, text: bytes) -> bool:
        return next(self.ids_of(text), None) is not None

    def _bytes_after(self, text: bytes) -> bytes:
        """The bytes with which some token goes on from `text`."""
        found, texts = bytearray(), self._alphabetical[0]
        while not found or found[-1] < 255:
            lowest = text + bytes([found[-1] + 1 if found else 0])
            place = bisect_left(texts, lowest)
            if place == self.size or not texts[place].startswith(text):
                break
            found.append(texts[place][len(text)])
        return bytes(found)

    def _mask_of(self, first_bytes: bytes, inverted: bool = False) -> Any:
        """A bit for each token that begins with one of these bytes, or the inverse."""
        found = np.isin(self.first_bytes, list(first_bytes)) != inverted
        return _packed(found & (self.first_bytes >= 0))

    def spaced(self, prefix: bytes) -> Any:
        """The tokens with whitespace that begin with `prefix` if all whitespace is left out."""
        texts, tokens = self._spaced
        prefix = b"".join(prefix.split())
        return tokens[bisect_left(texts, prefix) : bisect_left(texts, prefix + b"\xff")]

    @cached_property
    def _spaced(self) -> tuple[list[bytes], Any]:
        squeezed = ((b"".join(text.split()), token) for token, text in enumerate(self.tokens))
        found = sorted(pair for pair in squeezed if pair[0] != self.tokens[pair[1]])
        return [text for text, _ in found], np.array([token for _, token in found], dtype=np.int64)

    @cached_property
    def respelling(self) -> Any:
        """The tokens that can hold an escape or a number's end, which JSON spells in many ways."""
        found = [
            b"\\u" in text or b"\\/" in text or ENDS_NUMBER.search(text) for text in self.tokens
        ]
        return np.flatnonzero(list(map(bool, found)))

    @cached_property
    def quoted_respelling(self) -> Any:
        """Those of them that begin with a quote."""
        return self.respelling[self.first_bytes[self.respelling] == ord('"')]

    @cached_property
    def special(self) -> frozenset[int]:
        return frozenset(filter(self.llguidance.is_special_token, range(self.size)))

    @cached_property
    def markup(self) -> dict[int, list[int]]:
        """Tokens that are text to the model but special to llguidance, spelled by byte."""
        return {
            token: [
                one for byte in self.tokens[token] for one in islice(self.ids_of(bytes([byte])), 1)
            ]
            for token in self._added
            if token in self.special and token != self.eos
        }

    @cached_property
    def first_bytes(self) -> Any:
        """The first byte of each token, or -1 for EOS, which is no text."""
        firsts = np.array([text[0] if text else -1 for text in self.tokens], dtype=np.int16)
        firsts[self.eos] = -1
        return firsts

    @cached_property
    def line_breaks(self) -> list[int]:
        return [token for text in ("\n", "\n\n") if (token := self.id_of(text)) is not None]

    @cached_property
    def _alphabetical(self) -> tuple[list[bytes], Any]:
        order = sorted(range(self.size), key=self.tokens.__getitem__)
        return [self.tokens[token] for token in order], np.array(order)

    @cached_property
    def longest(self) -> int:
        """The length of the longest token."""
        return max(map(len, self.tokens))

    @cached_property
    def xgrammar(self) -> Any:
        import xgrammar  # It imports torch, which takes seconds.

        # llguidance names an unused id after its number. xgrammar would take that for text.
        texts = [b"" if text == b"<[%d]>" % id else text for id, text in enumerate(self.tokens)]
        return xgrammar.TokenizerInfo(texts, stop_token_ids=[self.eos])
