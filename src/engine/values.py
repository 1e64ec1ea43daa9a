"""Finds each value of a finished answer, with its JSON pointer and the tokens that wrote it.

It goes by the JSON that the client gets, so every family's notation for calls is covered.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from triton_stencil.chat.calls import text_of
from triton_stencil.chat.family import Family
from triton_stencil.constraints.schema.notations import spellings
from triton_stencil.constraints.schema.shapes import json_pointer
from triton_stencil.engine.job import Job
from triton_stencil.engine.reader import TokenReader
from triton_stencil.engine.thought_track import ThoughtTrack
from triton_stencil.matching.spelling.lexer import NUMBER_BYTES
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.request.spellings import ConstraintSpec
from triton_stencil.request.tools import flat_name

Path = tuple[str | int, ...]
Kind = Literal["object", "array", "string", "word", "text", "name"]

# How much of a value is looked for in how many of its tokens.
SOUGHT_CHARACTERS, SOUGHT_TOKENS = 3, 12
_LEXEME = re.compile(r'"(?:\\.|[^"\\])*+"?|[][{}]|[^][{}\s,:"]+')


@dataclass(eq=False)
class Value:
    """A "word" is a number, true, false or null, a "text" is not JSON, and a "name" is a tool's."""

    kind: Kind
    # What it is a part of: nothing for the content, or a place in `tool_calls`.
    root: Path
    path: Path
    spec: ConstraintSpec | None
    # Its first token, and its last. That of a number is the token after its digits.
    first: int
    last: int = 0
    # Empty for an object or an array.
    text: str = ""

    @property
    def pointer(self) -> str:
        return json_pointer(self.root + self.path)


def continues_word(text: bytes) -> bool:
    """Whether the text could be more of a number, true, false or null. It must not be empty."""
    return text[0] in NUMBER_BYTES or text[:1].isalpha()


@dataclass
class _Text:
    """The content or one call's arguments, and which tokens gave which part of it."""

    pieces: list[str] = field(default_factory=list)
    # For each piece: where it starts, its token, and the first of the silent tokens before that.
    starts: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    silent_from: list[int] = field(default_factory=list)

    def add(self, piece: str, token: int, silent_from: int) -> None:
        if piece:
            self.starts.append(self.starts[-1] + len(self.pieces[-1]) if self.pieces else 0)
            self.pieces.append(piece)
            self.tokens.append(token)
            self.silent_from.append(silent_from)

    def first_token(self, at: int) -> int:
        """Text such as a number is given out late, when a later token shows that it has ended."""
        piece = bisect_right(self.starts, at) - 1
        return (self.silent_from if self.starts[piece] == at else self.tokens)[piece]

    def last_token(self, end: int) -> int:
        return self.tokens[bisect_right(self.starts, end - 1) - 1]


def values_of(job: Job, family: Family, tokens: list[int]) -> list[Value]:
    """Each whole value, outer first. `len(tokens)` stands for the end token, which it lacks."""
    track = ThoughtTrack(job.thinking, family.vocabulary)
    track.read(tokens)
    if (start := track.answer_start) is None:
        return []
    reader, content, silent_from = TokenReader(job, family), _Text(), start
    calls: list[tuple[Value, _Text, bool]] = []
    reader.decode(tokens[:start], last=False)
    for at in range(start, len(tokens) + 1):
        delta = reader.decode(tokens[at : at + 1], last=at == len(tokens))
        content.add(delta.text, at, silent_from)
        for entry in delta.tool_calls:
            if "id" in entry:
                calls.append((_name(entry, silent_from, at), _Text(), "custom" in entry))
                silent_from = at
            calls[entry["index"]][1].add(text_of(entry), at, silent_from)
        if delta.text or any(map(text_of, delta.tool_calls)):
            silent_from = at + 1
    spec = job.request.spec
    if calls:
        values = [value for call in calls for value in _of_call(job, *call)]
    elif spec and spec.constraint.kind == "json":
        values = list(_of_json(content, (), spec))
    else:
        return [Value("text", (), (), spec, start, len(tokens), "".join(content.pieces))]
    for value in values:
        if value.kind in ("string", "word") and value.first > start:
            value.first -= _begins_a_token_earlier(value, tokens, family.vocabulary)
        last = family.vocabulary.text(tokens[value.last : value.last + 1])
        value.last += value.kind == "word" and last[-1:].isdigit()  # Digits were not held back.
    return values


def _begins_a_token_earlier(value: Value, tokens: list[int], vocabulary: Vocabulary) -> bool:
    """A notation's reader may give out a key only when it sees the first token of the value."""
    if value.kind == "word" and vocabulary.tokens[tokens[value.first - 1]].isspace():
        return True  # With a bare space the model has chosen a number.
    body = json.loads(value.text) if value.kind == "string" else value.text
    starts = [one[:SOUGHT_CHARACTERS].encode() for one in spellings(body)]
    own = vocabulary.text(tokens[value.first : min(value.last + 1, value.first + SOUGHT_TOKENS)])
    with_earlier = vocabulary.tokens[tokens[value.first - 1]] + own
    return any(one in with_earlier for one in starts) and not any(one in own for one in starts)


def _name(entry: dict[str, Any], first: int, last: int) -> Value:
    body = entry[entry["type"]]
    name = flat_name(body.get("namespace"), body["name"])
    return Value("name", (entry["index"], "name"), (), None, first, last, name)


def _of_call(job: Job, name: Value, text: _Text, is_custom: bool) -> Iterator[Value]:
    assert job.call_plan is not None
    yield name
    if not is_custom:
        yield from _of_json(text, (name.root[0], "arguments"), job.call_plan.schemas[name.text])
        return
    first, last = (
        (text.silent_from[0], text.tokens[-1] + 1) if text.pieces else (name.last + 1,) * 2
    )
    yield Value("text", (name.root[0], "input"), (), None, first, last, "".join(text.pieces))


def _of_json(text: _Text, root: Path, spec: ConstraintSpec) -> Iterator[Value]:
    found: list[Value] = []
    # Each open object or array, and the key or index of its next member. None awaits a key.
    stack: list[tuple[Value, str | int | None]] = []
    for lexeme in _LEXEME.finditer("".join(text.pieces)):
        word = lexeme[0]
        if word in ("}", "]"):
            stack.pop()[0].last = text.last_token(lexeme.end())
            continue
        if not _is_whole(word):
            break
        outer, step = stack[-1] if stack else (None, None)
        if outer and step is None:
            stack[-1] = outer, json.loads(word)
            continue
        path: Path = ()
        if outer and step is not None:
            path, stack[-1] = (*outer.path, step), (outer, step + 1 if type(step) is int else None)
        kinds: dict[str, Kind] = {"{": "object", "[": "array", '"': "string"}
        value = Value(
            kinds.get(word[0], "word"), root, path, spec, text.first_token(lexeme.start())
        )
        found.append(value)
        if word in ("{", "["):
            stack.append((value, 0 if word == "[" else None))
        else:
            value.last, value.text = text.last_token(lexeme.end()), word
    unfinished = {id(value) for value, _ in stack}
    return (value for value in found if id(value) not in unfinished)


def _is_whole(word: str) -> bool:
    """An answer that was cut off may end inside a string or a word."""
    try:
        json.loads(word, parse_int=str)
    except ValueError:
        return word in ("{", "[")
    return True
