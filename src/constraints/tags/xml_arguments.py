"""A grammar for tool arguments in a model family's XML."""

import html
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.model import Unordered, Value
from triton_stencil.constraints.grammar.summary import Branch, SchemaSummary
from triton_stencil.constraints.grammar.values import naming
from triton_stencil.constraints.grammar.xml_values import (
    ESCAPING_KEYS,
    NOTATIONS,
    WITH_PYTHON_WORDS,
)
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema import schema_checker
from triton_stencil.constraints.schema.any_order import PARAMETER_BITS
from triton_stencil.constraints.schema.notations import spellings
from triton_stencil.constraints.schema.style import JSON_SPACE, MAX_WHITESPACE
from triton_stencil.constraints.tags.xml_strings import XmlStrings
from triton_stencil.errors import InvalidRequest, Violation

PADDING = tree.repeat(JSON_SPACE, 0, MAX_WHITESPACE)

# A tab stands for padding.
OPENINGS = {
    "qwen_xml": "<parameter={key}>",
    "mimo_xml": "<parameter={key}>",
    "minimax_xml": '<parameter name="{key}">',
    "deepseek_xml": '<｜DSML｜parameter name="{key}" string="{is_string}">',
    "deepseek_v4_1_xml": '<｜DSML｜ parameter name="{key}" string="{is_string}">',
    "glm_xml": "<arg_key>{key}</arg_key>\t<arg_value>",
    "kimi_k3_xml": '<|open|>argument key="{key}" type="{type}"<|sep|>',
}
_WORDS = {"true": "boolean", "false": "boolean", "null": "null"}
# The kinds that the JSON grammar writes, with the characters that they can begin with.
_JSON_KINDS = {"object": "{", "array": "[", "integer": "-0123456789", "number": "-0123456789"}


class BeyondGrammar(Exception):
    """This notation or this schema is left to xgrammar and the final check."""


@dataclass(frozen=True)
class Surroundings:
    """What the arguments need from the tag that holds them."""

    # Turns markup into a node, with special tokens as tokens.
    literal: Callable[[str], Node]
    # Makes a node a rule, so that its text does not join the terminal before it.
    rule: Callable[[Node], Node]
    # Given a closing text: free text up to the last special token that a string may hold.
    special_lead: Callable[[str], Node]
    # Whether the text after the arguments begins with `<`.
    markup_follows: bool
    allows_undeclared_keys: bool


class XmlArguments:
    """Builds the grammar of one tool's parameters, for llguidance.

    Raises `BeyondGrammar`, or `InvalidRequest` for what no grammar could write.
    """

    def __init__(self, value: Value, around: Surroundings) -> None:
        with naming(value):
            schema_checker(value.schema)  # Past here, keywords have the types that they should.
        self._value, self._around = value, around
        self._summary = SchemaSummary.of(exact_json.loads(value.schema))
        self._objects = self._summary.of_kind("object")
        if value.notation not in OPENINGS or not self._objects:
            raise BeyondGrammar
        if not self._summary.references.can_bundle():
            raise BeyondGrammar
        self._closing = NOTATIONS[value.notation][1]
        self._strings = XmlStrings(value.notation, around.markup_follows)
        # A string can hold its closing text only if the lexer sees what follows that. So padding
        # goes after each parameter where it can, and otherwise before.
        self.before_all: Node = PADDING if around.markup_follows else tree.EMPTY
        self.after_all: Node = tree.EMPTY if around.markup_follows else PADDING
        # Whether some keyword is left to the final check. Known once `parameters` has run.
        self.checked_later = len(self._objects) > 1 or any(
            branch.listed is not None
            or branch.keywords("object") - {"properties", "required", "additionalProperties"}
            for branch in self._objects
        )

    def parameters(self) -> Node:
        """The required parameters in their declared order, and the others anywhere between."""
        needed: list[Node] = []
        optional: list[Node] = []
        other = None
        keys = {key: self._written(key) for branch in self._objects for key in branch.keys}
        for key, written in keys.items():
            node = self._parameter(key, tree.literal(written))
            required = all(key in branch.required for branch in self._objects)
            if node is not tree.NOTHING:
                (needed if required else optional).append(self._around.rule(node))
            elif required:
                raise BeyondGrammar
        is_open = any(branch.is_open(at_root=True) for branch in self._objects)
        if is_open and self._around.allows_undeclared_keys:
            letter = tree.chars(charsets.complement(charsets.union([(0, 31), *charsets.of('<>"')])))
            declared = tree.either(map(tree.literal, keys.values()))
            others = [tree.repeat(letter, 1, None), *([tree.Not(declared)] if keys else [])]
            if (node := self._parameter(None, tree.both(others))) is not tree.NOTHING:
                other = self._around.rule(node)
        if len(optional) + len(needed).bit_length() > PARAMETER_BITS:
            other, optional = tree.either([*optional, other or tree.NOTHING]), []
        self.checked_later |= other is not None  # Only the final check sees such a key come twice.
        self.checked_later |= self._strings.checked_later
        return Unordered.of(needed, optional, other)

    def _written(self, key: str) -> str:
        if self._value.notation in ESCAPING_KEYS:
            return html.escape(key, quote=False).replace('"', "&quot;")
        end = OPENINGS[self._value.notation].partition("{key}")[2][0]
        if end in key:
            raise self._unwritable(key, f"its key holds {end!r}; rename it")
        return key

    def _parameter(self, key: str | None, written_key: Node) -> Node:
        member = self._summary.member(key)
        opening = OPENINGS[self._value.notation]
        # Kinds that share an opening have to be told apart by their text.
        groups: dict[str, set[str]] = {}
        for kind in sorted(member.kinds):
            fields = {"is_string": json.dumps(kind == "string"), "key": "{key}"}
            markup = opening.format(type=kind.replace("integer", "number"), **fields)
            groups.setdefault(markup, set()).add(kind)
        options = []
        for markup, kinds in groups.items():
            contents = tree.either(self._contents(key, member, kinds))
            if contents is not tree.NOTHING:
                start = self._opening(markup, written_key)
                options.append(tree.sequence([start, self._around.rule(contents)]))
        return tree.either(options)

    def _opening(self, markup: str, key: Node) -> Node:
        marks = {"{key}": key, "\t": PADDING}
        pieces = re.split(r"(\{key\}|\t)", markup)
        nodes = [marks.get(piece) or self._around.literal(piece) for piece in pieces]
        return tree.sequence([self.after_all, *nodes])

    def _contents(self, key: str | None, member: SchemaSummary, kinds: set[str]) -> Iterator[Node]:
        """The values of these kinds, each up to the end of its parameter."""
        end = tree.sequence([self._around.literal(self._closing), self.before_all])
        accepts = cache(lambda: _acceptor(self._as_document(member.schema)))
        strings = member.of_kind("string") if "string" in kinds else []
        listed = [text for branch in strings for text in _listed_strings(branch, accepts)]
        cores = [self._strings.content(branch) for branch in strings if branch.listed is None]
        openers = tuple("".join(_JSON_KINDS.get(kind, "") for kind in kinds))
        clashes = openers and (cores or any(text.lstrip().startswith(openers) for text in listed))
        if cores or clashes:  # A string that reads as another kind is taken for that kind.
            others = kinds - {"string"}
            self.checked_later |= any(b.keywords(k) for k in others for b in member.of_kind(k))
        if tree.ANY_TEXT in cores or clashes:
            # The lexer cannot follow a string and a JSON value at once. Free text holds both.
            self.checked_later |= tree.ANY_TEXT not in cores
            lead = self._around.special_lead(self._closing)
            yield tree.sequence([lead, self._strings.closed(tree.ANY_TEXT, end)])
            return
        if (core := tree.either(cores)) is not tree.NOTHING:
            yield self._strings.closed(self._strings.on_lines(core), end)
        if listed:
            texts = [self._listed_string(key, text) for text in dict.fromkeys(listed)]
            yield tree.sequence([tree.either(texts), end])
        if words := list(self._words(member, kinds, accepts)):
            yield tree.sequence([PADDING, tree.either(map(tree.literal, words)), PADDING, end])
        if json_kinds := sorted(kinds & _JSON_KINDS.keys()):
            place = f"properties/{key}" if key is not None else "additionalProperties"
            schema = self._as_document(_narrowed(member, json_kinds))
            own = Value(schema, f"{self._value.place}/{place}")
            yield tree.sequence([PADDING, own, PADDING, end])

    def _words(
        self, member: SchemaSummary, kinds: set[str], accepts: Callable[[], Callable[[Any], bool]]
    ) -> Iterator[str]:
        for word, kind in _WORDS.items():
            branches = member.of_kind(kind) if kind in kinds else []
            is_sure = any(b.listed is None and not b.keywords(kind) for b in branches)
            if is_sure or (branches and accepts()(json.loads(word))):
                yield from spellings(word) if self._value.notation in WITH_PYTHON_WORDS else [word]

    def _listed_string(self, key: str | None, text: str) -> Node:
        if self._strings.ends_early(text):
            raise self._unwritable(key, f"a value of it holds {self._closing}; remove that value")
        return self._strings.literal(text)

    def _as_document(self, schema: Any) -> str:
        """A part of the root schema, with all that its references lead to."""
        schema = schema if isinstance(schema, dict) else {}  # `true` allows what `{}` does.
        return exact_json.dumps(self._summary.references.bundle(schema))

    def _unwritable(self, key: str | None, problem: str) -> InvalidRequest:
        place = f"{self._value.place}/properties/{key}"
        return InvalidRequest(f"{place}: {self._value.notation} cannot write this, since {problem}")


def _narrowed(member: SchemaSummary, kinds: list[str]) -> Any:
    """The member's schema, for these kinds alone."""
    schema = member.schema if isinstance(member.schema, dict) else {}
    if not member.kinds <= set(kinds):
        schema = {"type": kinds, "allOf": [schema]}
    objects = member.of_kind("object")
    if objects and all(b.keywords("object") == {"properties"} and not b.keys for b in objects):
        # At the root of a document, `properties: {}` would mean no keys.
        schema = {"allOf": [schema], "additionalProperties": True}
    return schema


def _listed_strings(branch: Branch, accepts: Callable[[], Callable[[Any], bool]]) -> list[str]:
    texts = [value for value in branch.listed or () if isinstance(value, str)]
    is_sure = len(branch.all("enum") + branch.all("const")) == 1 and not branch.keywords("string")
    return texts if is_sure or not texts else list(filter(accepts(), texts))


def _acceptor(schema: str) -> Callable[[Any], bool]:
    check = schema_checker(schema)

    def accepts(value: Any) -> bool:
        with suppress(Violation):
            check(json.dumps(value))
            return True
        return False

    return accepts
