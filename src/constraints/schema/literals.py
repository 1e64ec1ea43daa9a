"""Keys and listed strings as Lark terminals, with the escapes that JSON allows in them."""

import json
from collections.abc import Collection
from functools import lru_cache

from triton_stencil.constraints.regex import charsets
from triton_stencil.constraints.regex.terminal import as_any_json
from triton_stencil.constraints.schema.grammar import one_of

# Every escape of every character makes a grammar ten times larger. Past this many characters in one
# schema, a string has two spellings: with only the escapes that it needs, and all in ASCII.
SPELLED_CHARACTERS = 40_000
QUOTE = '"'


class Literals:
    """Spells one schema's fixed strings, within its budget of `SPELLED_CHARACTERS`."""

    def __init__(self) -> None:
        self._left = SPELLED_CHARACTERS
        self._known: dict[tuple[tuple[str, ...], str, str], tuple[str, str]] = {}

    def any_of(
        self, texts: Collection[str], before: str = QUOTE, after: str = QUOTE
    ) -> tuple[str, str]:
        """An expression for all their spellings, and one for the plain ones."""
        key = tuple(texts), before, after
        if key not in self._known:
            plain = [_escaped(text, before, after, False) for text in texts]
            if (size := sum(map(len, texts))) <= self._left:
                self._left -= size
                each = (f"/{before}{''.join(map(_character, text))}{after}/" for text in texts)
                spelled = " | ".join(each)
            else:
                spelled = one_of(plain + [_escaped(text, before, after, True) for text in texts])
            self._known[key] = spelled, one_of(plain)
        return self._known[key]


def _escaped(text: str, before: str, after: str, in_ascii: bool) -> str:
    return before + json.dumps(text, ensure_ascii=in_ascii)[1:-1] + after


@lru_cache(4096)
def _character(character: str) -> str:
    return as_any_json(charsets.of(character))
