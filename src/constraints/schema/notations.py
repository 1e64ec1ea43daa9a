"""A schema's objects in the JSON-like notations of Gemma 4 and of Python's keyword arguments.

    gemma_literal    {city:<|"|>Cork<|"|>,days:[1,2],exact:true}
    python_literal   (city='Cork', days=[1, 2], exact=True)

Only the spelling differs from JSON, so each keyword is enforced as it is there.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from triton_stencil.constraints.regex import charsets
from triton_stencil.constraints.regex.charsets import Ranges
from triton_stencil.constraints.regex.terminal import PLAIN_IN_JSON, Spelling, as_text, json_escapes
from triton_stencil.constraints.schema.any_order import Brackets
from triton_stencil.constraints.schema.checker import build_validator
from triton_stencil.constraints.schema.document import parse_schema
from triton_stencil.constraints.schema.grammar import DEAD, LarkBuilder, Symbols, literal, one_of
from triton_stencil.constraints.schema.literals import QUOTE, Literals
from triton_stencil.constraints.schema.objects import ObjectWriter, UnnamedMembers
from triton_stencil.constraints.schema.reader import SchemaReader
from triton_stencil.constraints.schema.shapes import (
    LiteralName,
    Number,
    Object,
    SchemaNode,
    SchemaPath,
    Shape,
    String,
)
from triton_stencil.constraints.schema.strings import string_content
from triton_stencil.constraints.schema.style import Punctuation, punctuation
from triton_stencil.constraints.schema.writer import SchemaWriter
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle

GEMMA, PYTHON = LITERAL_NOTATIONS = "gemma_literal", "python_literal"
GEMMA_QUOTE = '<|"|>'
# Chat templates print these as Python does.
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
# A key without quotes, up to the mark before its value. Other keys are written as strings.
BARE_KEYS = {
    GEMMA: r"""[^\s:,})'"<][^:\n]*""",
    PYTHON: r"""[^\s=,})'"<][^=\n]*""",
}


def spellings(word: str) -> list[str]:
    """Of true, false or null."""
    return [word, *(python for python, same in PYTHON_WORDS.items() if same == word)]


def literal_grammar(source: str, style: JsonStyle, notation: str, quote: int | None) -> str:
    """Lark, for a schema that `plan_schema` accepts. `quote` is the token of Gemma's strings."""
    _, document = build_validator(parse_schema(source))
    writer = _LiteralWriter(style, notation, quote)
    start = writer.write(SchemaReader(document, source).root())
    live = writer.grammar.live_rules()
    if start not in live:
        raise InvalidRequest(f"#: {notation} can write no object that fits; loosen the schema")
    return writer.grammar.text([(start,)], live, writer.grammar.definitions)


@cache
def _in_python(quote: str) -> Spelling:
    """JSON's escapes and `\\'`. Some chat templates leave line breaks and tabs as they are."""
    others = charsets.of("\n\t\"'".replace(quote, ""))
    plain = charsets.intersection(PLAIN_IN_JSON, charsets.complement(charsets.of(quote)))
    plain = charsets.union([*plain, *others])

    @lru_cache(maxsize=4096)
    def spell(ranges: Ranges) -> str:
        options = [as_text(own)] if (own := charsets.intersection(ranges, plain)) else []
        options += [r"\\'"] if charsets.contains(ranges, ord("'")) else []
        return f"(?:{'|'.join([*options, json_escapes(ranges)])})"

    return spell


def _tight(grammar: LarkBuilder, colon: str, comma: str, brackets: str) -> Punctuation:
    """Punctuation without free whitespace."""

    def mark(text: str) -> Symbols:
        return (grammar.terminal(literal(text)),)

    def around(opening: str, closing: str) -> Brackets:
        return Brackets(mark(opening), mark(comma), mark(closing), mark(closing))

    return Punctuation(mark(colon), around(*brackets), around("[", "]"))


class _LiteralObjects(ObjectWriter):
    """`key_of` gives the symbol for the keys of a shape."""

    def __init__(
        self, grammar: LarkBuilder, marks: Punctuation, key_of: Callable[[String], str], sorts: bool
    ) -> None:
        super().__init__(grammar, marks, Literals())
        self.key_of = key_of
        self._sorts = sorts

    def key(self, text: str, before: str = QUOTE, after: str = QUOTE) -> str:
        return self.key_of(String((text,)))

    def any_member(self, values: dict[str, str]) -> Symbols:
        return self._grammar.choice([self.member(self.key(k), v) for k, v in values.items()])

    def write(
        self,
        name: str,
        shape: Object,
        values: dict[str, str],
        others: UnnamedMembers | None,
        place: SchemaPath,
    ) -> None:
        if self._sorts:
            values = {key: values[key] for key in sorted(values, key=str.lower)}
        super().write(name, shape, values, others, place)


class _LiteralWriter(SchemaWriter):
    _objects: _LiteralObjects

    def __init__(self, style: JsonStyle, notation: str, quote: int | None) -> None:
        super().__init__(JsonStyle(None, False, style.disable_additional_properties))
        self._notation, self._quote = notation, f"<[{quote}]>"
        grammar = self.grammar
        if notation == GEMMA:
            # Its chat template sorts the keys, in calls and in the tools' declarations.
            self.marks = _tight(grammar, ":", ",", "{}")
            self._outermost = self._objects = _LiteralObjects(grammar, self.marks, self._bare, True)
        else:
            self.marks = punctuation(JsonStyle(), grammar)
            self._objects = _LiteralObjects(grammar, self.marks, self._quoted, False)
            keywords = _tight(grammar, "=", ", ", "()")
            self._outermost = _LiteralObjects(grammar, keywords, self._bare, False)

    def write(self, root: SchemaNode) -> str:
        """The root gets rules of its own, since a reference back to it is written otherwise."""
        objects = [shape for shape in root.shapes() if isinstance(shape, Object)]
        objects = self._normalizer.normalize(objects, root.place) if objects else []
        names = [self.grammar.rule() for _ in objects]
        inner, self._objects = self._objects, self._outermost
        for name, shape in zip(names, objects, strict=True):
            self._object(name, shape, root.place)
        self._objects = inner
        for node in self._queue:
            self._define(node)
        return self.grammar.rule([(name,) for name in names])

    def _scalar(self, shape: Shape, place: SchemaPath) -> str:
        if isinstance(shape, LiteralName):
            return self.grammar.terminal(one_of(spellings(shape.text)))
        symbol = super()._scalar(shape, place)
        if isinstance(shape, Number) and symbol != DEAD and symbol not in self.outlined:
            # Nothing respells these notations, and a client expects 5 for an integer, not 5.0.
            return self.grammar.terminal(self.grammar.plain[symbol])
        return symbol

    def _string(self, shape: String, place: SchemaPath) -> str:
        return self._quoted(shape)

    def _key(self, shape: Shape, place: SchemaPath) -> str:
        return self._objects.key_of(shape) if isinstance(shape, String) else DEAD

    def _quoted(self, shape: String) -> str:
        if self._notation == PYTHON:
            contents = {quote: string_content(shape, _in_python(quote)) for quote in "\"'"}
            texts = [f"{literal(q)} {text} {literal(q)}" for q, text in contents.items() if text]
            return self.grammar.terminal(" | ".join(texts)) if texts else DEAD
        if shape.values is not None:
            shape = String(tuple(text for text in shape.values if GEMMA_QUOTE not in text))
        if not (content := string_content(shape, as_text)):
            return DEAD
        if shape.values is None:  # The reader sees text, so other tokens must not spell the quote.
            content += f" & ~(/(?s:.*)/ {literal(GEMMA_QUOTE)} /(?s:.*)/)"
        return self._one_of([(self._quote, self.grammar.terminal(content), self._quote)])

    def _bare(self, shape: String) -> str:
        bare = BARE_KEYS[self._notation]
        if shape.values is not None:
            options = [
                self.grammar.terminal(literal(key))
                if re.fullmatch(bare, key)
                else self._quoted(String((key,)))
                for key in shape.values
            ]
        elif content := string_content(shape, as_text):
            options = [self.grammar.terminal(f"{content} & /{bare}/"), self._quoted(shape)]
        else:
            options = []
        return self._one_of([(option,) for option in options])

    def _one_of(self, alternatives: Sequence[Symbols]) -> str:
        symbols = self.grammar.choice(alternatives)
        if len(symbols) > 1:  # `choice` leaves a single alternative as it is, but shares a pair.
            symbols = self.grammar.choice([symbols, (DEAD,)])
        return symbols[0]
