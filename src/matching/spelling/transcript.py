"""Follows a text with JSON in it, token by token, and gives it in the documented spelling."""

import re
from functools import lru_cache
from typing import NamedTuple

from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.spelling.layout import Layout
from triton_stencil.matching.spelling.lexer import (
    NUMBER_BYTES,
    WHITESPACE,
    Escape,
    Kind,
    ends_value,
    lex,
    plain_number,
)
from triton_stencil.matching.spelling.outline import AS_WRITTEN, VALUE, Outline, special_text
from triton_stencil.matching.vocabulary import Vocabulary

VALUE_OPENINGS = b'{["-0123456789tfn'
_VALUE_OPENING = re.compile(b"[%b]" % re.escape(VALUE_OPENINGS))
_QUOTE, _BACKSLASH = b'"\\'
_WORDS = (b"true", b"false", b"null")
_PUNCTUATION = b'{}[],:"'
# Text between one key or value and the next, with nothing of a string or a number in it.
_STRUCTURE = rb'(?:[][{},: \t\r\n]|true|false|null)*"?'
_IS_STRUCTURE = {None: re.compile(_STRUCTURE), b"": re.compile(b'"' + _STRUCTURE)}


class Position(NamedTuple):
    """The lexical state after a token. `in_value` is False in the text around JSON values."""

    layout: Layout
    in_value: bool = False
    escape: Escape = None
    # An unfinished number, true, false or null. The outline does not have it yet.
    word: bytes = b""

    @property
    def number(self) -> bytes:
        return b"" if self.word[:1].isalpha() else self.word


class Transcript:
    """Respells each token for the client, and feeds its plain spelling to the `Outline`."""

    def __init__(self, outline: Outline, vocabulary: Vocabulary, style: JsonStyle) -> None:
        self.outline = outline
        self._vocabulary = vocabulary
        self._keeps_gaps = not (style.is_free or style.disable_any_whitespace)
        self._space = b" " * style.is_free
        fixed_gap = b" " * style.hides_spaces if style.disable_any_whitespace else None
        self.position = Position(Layout(fixed_gap))
        # At the start and after each token, with the outline's length.
        self._history = [(self.position, 0)]

    def read(self, token: int) -> bytes:
        """Return what the client gets for it. A number waits for its end."""
        position, data = self.position, self._vocabulary.tokens[token]
        if position.escape == b"" and _QUOTE not in data and _BACKSLASH not in data:
            self.outline.text += (shown := data)
        elif position.escape is None and token in self._vocabulary.special:
            position, shown = self._end_word(position)
            self.outline.text += special_text(token)
            shown += data
        else:
            shown = b""
            while data:
                read = self._read_value if position.in_value else self._read_text
                position, more, data = read(position, data)
                shown += more
        self.position = position
        self._history.append((position, len(self.outline.text)))
        return shown

    def replay(self, position: Position, plain: bytes) -> None:
        """Advance by a token that was read here before, and gave this position and plain text."""
        self.position = position
        self.outline.text += plain
        self._history.append((position, len(self.outline.text)))

    def finish(self) -> bytes:
        """What was still waiting, now that no token follows."""
        return self._end_word(self.position)[1]

    def rollback(self, count: int) -> None:
        del self._history[len(self._history) - count :]
        self.position, length = self._history[-1]
        self.outline.truncate(length)

    def _read_text(self, position: Position, data: bytes) -> tuple[Position, bytes, bytes]:
        """Read up to the next JSON value. Returns the position, the client's text and the rest."""
        outline = self.outline
        length = outline.accepted(data)
        text, rest = data[:length], data[length:]
        for found in _VALUE_OPENING.finditer(text):
            if outline.allows(text[: found.start()] + VALUE):
                outline.lose()  # This may be JSON or not, so it is left as it is.
        outline.text += text
        if not rest:
            return position, text, b""
        if rest[0] in VALUE_OPENINGS and outline.allows(VALUE):
            outline.text += VALUE
            return position._replace(in_value=True), text, rest
        if rest[0] in WHITESPACE and (not outline.text or outline.is_whole()):
            return position._replace(layout=position.layout.after_gap(rest[:1])), text, rest[1:]
        outline.lose()
        return position, data, b""

    def _read_value(self, position: Position, data: bytes) -> tuple[Position, bytes, bytes]:
        """Read on in a value. Returns the position, the client's text and the rest."""
        if position.word and not _goes_on(position.word, data[:1]):
            in_value = position.layout.container is not None
            return Position(position.layout, in_value), self._finish_number(position.word), data
        pattern = None if position.word else _IS_STRUCTURE.get(position.escape)
        respell = _respell_structure if pattern and pattern.fullmatch(data) else _respell
        position, plain, shown, rest = respell(position, data, self._keeps_gaps, self._space)
        self.outline.text += plain
        return position, shown, rest

    def _end_word(self, position: Position) -> tuple[Position, bytes]:
        if not position.word:
            return position, b""
        return Position(position.layout), self._finish_number(position.word)

    def _finish_number(self, word: bytes) -> bytes:
        """Give the outline a finished number, and return the client's spelling of it."""
        plain = plain_number(word)
        keeps = plain == word or self.outline.allows(AS_WRITTEN) or not self.outline.allows(plain)
        self.outline.text += plain
        return word if keeps else plain


def _goes_on(word: bytes, text: bytes) -> bool:
    return text[0] not in WHITESPACE and (word[:1].isalpha() or text in NUMBER_BYTES)


def _respell(
    position: Position, data: bytes, keeps_gaps: bool, space: bytes
) -> tuple[Position, bytes, bytes, bytes]:
    """Read up to the end of the value or of a number.

    Returns the position, the plain text, the client's text and the rest.
    """
    escape, pieces = lex(position.escape, data)
    layout, _, _, word = position
    plain, shown, start = b"", b"", 0
    for kind, text, end in pieces:
        if word and not _goes_on(word, text):
            return Position(layout, True, None, word), plain, shown, data[start:]
        if word:
            word += text
        elif kind is Kind.BYTE and text not in _PUNCTUATION:
            layout, word = layout.after(text), text
        if word in _WORDS:
            kind, text, word = Kind.QUOTE, word, b""
        start = end
        if word:
            continue
        if kind is Kind.GAP:
            layout, shown = layout.after_gap(text), shown + text * keeps_gaps
            continue
        plain, shown = plain + text, shown + text
        if kind is Kind.BYTE:
            layout, shown = layout.after(text), shown + space * (text in b",:")
        if layout.container is None and ends_value(kind, text):
            return Position(layout), plain, shown, data[end:]
    return Position(layout, True, escape, word), plain, shown, b""


# All requests share it, so it must be given none of their strings or numbers.
_respell_structure = lru_cache(4096)(_respell)
