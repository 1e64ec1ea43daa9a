"""A schema as plain grammar rules, for xgrammar, which cannot take the grammar of `plan_schema`.

xgrammar 0.2.8's own reading of a schema bans valid values, such as a seventh decimal under a bound,
an escape under `maxLength` or an optional key out of order. These rules allow too much instead, and
leave the rest to the final check.
"""

import math
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.json_scalars import (
    ANY_NUMBER,
    in_quotes,
    integers,
    string_content,
)
from triton_stencil.constraints.grammar.model import (
    Call,
    Grammar,
    Value,
    derives,
    prefixed,
    rules_that,
)
from triton_stencil.constraints.grammar.summary import Branch, SchemaSummary, kind_of
from triton_stencil.constraints.grammar.values import naming
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.flatten import flatten
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema import plan_schema
from triton_stencil.constraints.schema.style import JSON_SPACE, MAX_WHITESPACE
from triton_stencil.matching.plan import JsonStyle

# Up to this many keys that may come in any order get a rule for each subset, so that none repeats.
MAX_TRACKED_KEYS = 6
_WORDS = {
    "null": tree.literal("null"),
    "boolean": tree.either(map(tree.literal, ("true", "false"))),
}


def final_check_notes(grammar: Grammar, style: JsonStyle) -> tuple[str, ...]:
    """A note for each schema. Raises `InvalidRequest` for one that nothing satisfies."""
    values = {node.place: node for node in grammar.nodes() if isinstance(node, Value)}
    for value in values.values():
        with naming(value):
            plan_schema(value.schema, style)
    note = "xgrammar enforces a part of this schema, and the final check all of it"
    return tuple(f"{place}: {note}" for place in values)


def with_json_rules(grammar: Grammar, style: JsonStyle) -> Grammar:
    """`grammar` with rules in place of its schemas, and with nothing left to ignore."""
    added: dict[str, Node] = {}

    def as_rules(leaf: Node) -> Node:
        if not isinstance(leaf, Value):
            return leaf
        own = prefixed(json_rules(leaf.schema, style), f"json {len(added)}/")
        added.update(own.rules)
        return Call(own.start)

    grammar = grammar.spelled_out().with_leaves(as_rules)
    return Grammar(grammar.rules | added, grammar.start)


def json_rules(
    schema: str, style: JsonStyle, any_order: bool = False, max_whitespace: int | None = None
) -> Grammar:
    """For a schema that `plan_schema` accepts. With `any_order`, required keys may move too."""
    limit = MAX_WHITESPACE if max_whitespace is None else max_whitespace
    return JsonRuleWriter(style, any_order, limit).write(schema)


class JsonRuleWriter:
    """Writes one schema's rules."""

    def __init__(self, style: JsonStyle, any_order: bool, max_whitespace: int) -> None:
        self._style, self._any_order = style, any_order
        self.rules: dict[str, Node] = {}
        self._names: dict[object, str] = {}
        self._unwritten: list[tuple[str, Branch, str, bool]] = []
        self._gap = self._rule(_whitespace(style, max_whitespace))
        self._comma = self._rule(tree.sequence([tree.literal(","), self._gap]))
        self._colon = self._rule(tree.sequence([self._gap, tree.literal(":"), self._gap]))
        self._any_string = self._rule(in_quotes(tree.ANY_TEXT))

    def value(self, summary: SchemaSummary, at_root: bool = False) -> Node:
        options = []
        for branch in summary.branches:
            for kind in sorted(
                branch.kinds - ({"integer"} if _takes_any_number(branch) else set())
            ):
                is_plain = branch.listed is None and not branch.keywords(kind)
                key = kind, frozenset(() if is_plain else map(id, branch.parts)), at_root
                if key not in self._names:
                    self._names[key] = f"value {len(self._names)}"
                    self._unwritten.append((self._names[key], branch, kind, at_root))
                options.append(Call(self._names[key]))
        return tree.either(options)

    def write(self, schema: str) -> Grammar:
        self.rules["value"] = self.value(SchemaSummary.of(exact_json.loads(schema)), at_root=True)
        while self._unwritten:
            name, branch, kind, at_root = self._unwritten.pop()
            self.rules[name] = self._body(branch, kind, at_root)
        grammar = Grammar(self.rules, "value")
        live = rules_that(grammar, lambda body, found: derives(body, found, bool))
        pruned = grammar.with_leaves(
            lambda leaf: tree.NOTHING if isinstance(leaf, Call) and leaf.name not in live else leaf
        )
        return Grammar({name: body for name, body in pruned.rules.items() if name in live}, "value")

    def _rule(self, body: Node) -> Node:
        if body is tree.EMPTY or body is tree.NOTHING:
            return body
        self.rules[name := str(len(self.rules))] = body
        return Call(name)

    def _body(self, branch: Branch, kind: str, at_root: bool) -> Node:
        if branch.listed is not None:
            return tree.either(self._listed(v) for v in branch.listed if kind_of(v) == kind)
        match kind:
            case "integer":
                return integers(branch)
            case "number":
                return ANY_NUMBER
            case "string":
                content = string_content(branch)
                return self._any_string if content is tree.ANY_TEXT else in_quotes(content)
            case "array":
                return self._enclosed("[]", self._items(branch))
            case "object":
                return self._enclosed("{}", self._members(branch, at_root))
        return _WORDS[kind]

    def _listed(self, value: Any) -> Node:
        if isinstance(value, dict | list):
            parts = (
                [
                    tree.sequence([self._before_value(k, False), self._listed(value[k])])
                    for k in value
                ]
                if isinstance(value, dict)
                else list(map(self._listed, value))
            )
            inside = [node for part in parts for node in (self._comma, part, self._gap)][1:]
            return self._enclosed("{}" if isinstance(value, dict) else "[]", tree.sequence(inside))
        texts = {exact_json.dumps(value, ensure_ascii=escaped) for escaped in (False, True)}
        if kind_of(value) == "integer":
            texts |= {str(int(value)), f"{int(value)}.0"}
        return tree.either(map(tree.literal, sorted(texts)))

    def _enclosed(self, brackets: str, inside: Node) -> Node:
        return tree.sequence(
            [tree.literal(brackets[0]), self._gap, inside, tree.literal(brackets[1])]
        )

    def _items(self, branch: Branch) -> Node:
        min_items = int(max(branch.all("minItems"), default=0))
        max_items = min(branch.all("maxItems"), default=math.inf)

        def item(index: int) -> Node:
            value = self.value(SchemaSummary(branch.references, branch.item(index)))
            return tree.sequence([self._comma if index else tree.EMPTY, value, self._gap])

        single = int(min(max(branch.leading_items, 1), max_items))
        more = int(max_items) - single if max_items < 2**31 - 1 else None
        rest = tree.repeat(self._rule(item(single)), max(min_items - single, 0), more)
        for index in reversed(range(single)):
            rest = self._rule(
                tree.repeat(tree.sequence([item(index), rest]), int(index < min_items), 1)
            )
        return rest if min_items <= max_items else tree.NOTHING

    def _before_value(self, key: str | None, at_root: bool) -> Node:
        """A key and its colon. None stands for any key."""
        return tree.sequence([self._any_string if key is None else self._listed(key), self._colon])

    def _members(self, branch: Branch, at_root: bool) -> Node:
        """Required keys in their declared order, and optional ones anywhere between."""

        def member(key: str | None) -> Node:
            value = self.value(SchemaSummary(branch.references, branch.member(key)))
            return self._rule(tree.sequence([self._before_value(key, at_root), value, self._gap]))

        members = {key: member(key) for key in branch.keys}
        required = [key for key in members if key in branch.required]
        ordered = [] if self._any_order else required
        movable = [key for key in members if key not in ordered]
        tracked = movable if len(movable) <= MAX_TRACKED_KEYS else []
        others = [members[key] for key in movable if key not in tracked]
        if branch.is_open(at_root) and not self._style.disable_additional_properties:
            others.append(member(None))
        untracked = self._rule(tree.either(others))
        needed = frozenset(required).intersection(tracked)

        # A state: how many ordered keys are written, which tracked ones, and whether any key is.
        prefix = f"object {len(self.rules)}/"
        start = (0, frozenset[str](), False)
        states, numbers = [start], {start: 0}
        for state in states:
            count, written, begun = state
            moves = [
                (members[key], count, written | {key}) for key in tracked if key not in written
            ]
            moves += [(members[key], count + 1, written) for key in ordered[count : count + 1]]
            is_whole = count == len(ordered) and needed <= written
            options: list[Node] = [tree.EMPTY] if is_whole else []
            for node, *after in [*moves, (untracked, count, written)]:
                target: Any = (*after, True)
                if numbers.setdefault(target, len(states)) == len(states):
                    states.append(target)
                rest = Call(f"{prefix}{numbers[target]}")
                options.append(tree.sequence([self._comma if begun else tree.EMPTY, node, rest]))
            self.rules[f"{prefix}{numbers[state]}"] = tree.either(options)
        return Call(f"{prefix}0")


def _takes_any_number(branch: Branch) -> bool:
    return "number" in branch.kinds and branch.listed is None


def _whitespace(style: JsonStyle, max_length: int) -> Node:
    if style.disable_any_whitespace:
        return tree.EMPTY
    run = tree.repeat(JSON_SPACE, 0, min(max_length, MAX_WHITESPACE))
    if style.whitespace_pattern is None:
        return run
    wanted = without_looks(parse(style.whitespace_pattern, "portable"))
    return tree.repeat(flatten(tree.both([wanted, run])), 0, 1)
