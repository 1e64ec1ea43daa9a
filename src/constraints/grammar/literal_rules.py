"""`json_rules` in Gemma's and Python's notations, for a tag that only xgrammar can serve."""

import re
from typing import Any

from triton_stencil.constraints.grammar.json_rules import JsonRuleWriter
from triton_stencil.constraints.grammar.json_scalars import in_quotes, string_content
from triton_stencil.constraints.grammar.model import Grammar
from triton_stencil.constraints.grammar.summary import Branch
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.flatten import flatten
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema.notations import (
    BARE_KEYS,
    GEMMA,
    GEMMA_QUOTE,
    PYTHON,
    spellings,
)
from triton_stencil.matching.plan import JsonStyle

_WORDS = {"boolean": ("true", "false"), "null": ("null",)}
# What `in_quotes` lacks: any text in single quotes. The final check holds it to the schema.
_SINGLE_QUOTED = parse(r"""'(?:[^'\\]|\\['"\\/bfnrt]|\\u[0-9a-fA-F]{4})*'""", "javascript")


def literal_rules(schema: str, style: JsonStyle, notation: str) -> Grammar:
    """For a schema that `plan_schema` accepts. The rules allow too much, as those for JSON do."""
    return _LiteralRuleWriter(style, notation).write(schema)


class _LiteralRuleWriter(JsonRuleWriter):
    def __init__(self, style: JsonStyle, notation: str) -> None:
        own = JsonStyle(None, notation == GEMMA, style.disable_additional_properties)
        super().__init__(own, any_order=notation == GEMMA, max_whitespace=1)
        self._notation = notation
        if notation == GEMMA:
            unbroken = flatten(tree.Not(tree.containing(tree.literal(GEMMA_QUOTE))))
            self._any_string = self._rule(self._quoted(unbroken))
        else:
            self._any_string = self._rule(self._quoted(tree.ANY_TEXT))

    def _quoted(self, content: Node) -> Node:
        if self._notation == PYTHON:
            return tree.either([in_quotes(content), _SINGLE_QUOTED])
        return tree.sequence([tree.literal(GEMMA_QUOTE), content, tree.literal(GEMMA_QUOTE)])

    def _body(self, branch: Branch, kind: str, at_root: bool) -> Node:
        if kind == "object" and at_root and self._notation == PYTHON:
            return self._enclosed("()", self._members(branch, at_root))
        if kind in _WORDS:
            words = [spelling for word in _WORDS[kind] for spelling in spellings(word)]
            return tree.either(map(tree.literal, words))
        if kind != "string" or branch.listed is not None:
            return super()._body(branch, kind, at_root)
        content = string_content(branch)
        # Such a pattern could go on past Gemma's closing quote.
        is_open = self._notation == GEMMA and tree.lengths(content)[1] == float("inf")
        return self._any_string if is_open or content is tree.ANY_TEXT else self._quoted(content)

    def _listed(self, value: Any) -> Node:
        if not isinstance(value, str):
            return super()._listed(value)
        if self._notation == GEMMA:
            return self._quoted(tree.literal(value))
        return tree.either([super()._listed(value), tree.literal(repr(value))])

    def _before_value(self, key: str | None, at_root: bool) -> Node:
        if self._notation == PYTHON and not at_root:
            return super()._before_value(key, at_root)
        bare = BARE_KEYS[self._notation]
        if key is None:
            name = parse(bare, "javascript")
        else:
            name = tree.literal(key) if re.fullmatch(bare, key) else self._listed(key)
        return tree.sequence([name, tree.literal("=" if self._notation == PYTHON else ":")])
