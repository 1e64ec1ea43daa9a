"""A schema as plain grammar rules, for xgrammar, which cannot take the grammar of `plan_schema`.

xgrammar's own reading of a schema bans valid values, such as a seventh decimal, an escape under
`maxLength` or an optional key out of order. These rules allow too much instead, and leave the rest
to the final check.
"""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.model import Call, Grammar, Value, derives, rules_that
from triton_stencil.constraints.grammar.strings import string_rules
from triton_stencil.constraints.grammar.summary import Branch, SchemaSummary, kind_of
from triton_stencil.constraints.grammar.values import MAX_DIGITS, naming
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.flatten import flatten
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.tree import Node, UnsupportedPattern
from triton_stencil.constraints.schema import plan_schema
from triton_stencil.matching.plan import JsonStyle

MAX_WHITESPACE = 40
# Up to this many keys that may come in any order get a rule for each subset, so that none repeats.
MAX_TRACKED_KEYS = 6
# xgrammar passes over the vocabulary for each count, so a larger one is left to the final check.
MAX_COUNT = 32
_MAX_BOUND = 10**30


def _regex(pattern: str) -> Node:
    return parse(pattern, "javascript")


_DIGIT = _regex("[0-9]")
# One digit more than the final check allows, so that a longer number fails and is not shortened.
_INTEGER = _regex(f"-?(0|[1-9][0-9]{{0,{MAX_DIGITS}}})")
_DIGITS = f"[0-9]{{1,{MAX_DIGITS + 1}}}"
_NUMBER_TAIL = _regex(rf"(\.{_DIGITS})?([eE][+-]?{_DIGITS})?")
_INTEGER_TAIL = _regex(rf"(\.0{{1,{MAX_DIGITS}}})?([eE]\+?{_DIGITS})?")
_WORDS = {"null": _regex("null"), "boolean": _regex("true|false")}
_PLAIN = charsets.complement(charsets.union([(0, 0x1F), *charsets.of('"\\')]))
_UNPRINTABLE = charsets.complement(((0x20, 0x7E),))
_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
_CODE = _regex(r"u[0-9a-fA-F]{4}|u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}")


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


def prefixed(grammar: Grammar, prefix: str) -> Grammar:
    """Its rules under names that another grammar can take in."""
    rules = grammar.with_leaves(
        lambda leaf: Call(prefix + leaf.name) if isinstance(leaf, Call) else leaf
    ).rules
    return Grammar({prefix + name: body for name, body in rules.items()}, prefix + grammar.start)


def json_rules(
    schema: str, style: JsonStyle, any_order: bool = False, max_whitespace: int | None = None
) -> Grammar:
    """For a schema that `plan_schema` accepts. With `any_order`, required keys may move too."""
    root = exact_json.loads(schema)
    writer = _Writer(style, any_order, MAX_WHITESPACE if max_whitespace is None else max_whitespace)
    writer.rules["value"] = writer.value(SchemaSummary.of(root), at_root=True)
    writer.finish()
    grammar = Grammar(writer.rules, "value")
    live = rules_that(grammar, lambda body, found: derives(body, found, bool))
    pruned = grammar.with_leaves(
        lambda leaf: tree.NOTHING if isinstance(leaf, Call) and leaf.name not in live else leaf
    )
    return Grammar({name: body for name, body in pruned.rules.items() if name in live}, "value")


class _Writer:
    def __init__(self, style: JsonStyle, any_order: bool, max_whitespace: int) -> None:
        self._style, self._any_order = style, any_order
        self.rules: dict[str, Node] = {}
        self._names: dict[object, str] = {}
        self._unwritten: list[tuple[str, Branch, str, bool]] = []
        self._gap = self._rule(_whitespace(style, max_whitespace))
        self._comma = self._rule(tree.sequence([tree.literal(","), self._gap]))
        self._colon = self._rule(tree.sequence([self._gap, tree.literal(":"), self._gap]))
        self._any_string = self._rule(_in_quotes(tree.ANY_TEXT))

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

    def finish(self) -> None:
        while self._unwritten:
            name, branch, kind, at_root = self._unwritten.pop()
            self.rules[name] = self._body(branch, kind, at_root)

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
                return tree.sequence([_integers(branch), _INTEGER_TAIL])
            case "number":
                return tree.sequence([_INTEGER, _NUMBER_TAIL])
            case "string":
                content = _string_content(branch)
                return self._any_string if content is tree.ANY_TEXT else _in_quotes(content)
            case "array":
                return self._enclosed("[]", self._items(branch))
            case "object":
                return self._enclosed("{}", self._members(branch, at_root))
        return _WORDS[kind]

    def _listed(self, value: Any) -> Node:
        if isinstance(value, dict | list):
            parts = (
                [
                    tree.sequence([self._listed(k), self._colon, self._listed(value[k])])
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
        least = int(max(branch.all("minItems"), default=0))
        most = min(branch.all("maxItems"), default=math.inf)

        def item(index: int) -> Node:
            value = self.value(SchemaSummary(branch.references, branch.item(index)))
            return tree.sequence([self._comma if index else tree.EMPTY, value, self._gap])

        single = int(min(max(branch.leading_items, 1), most))
        more = int(most) - single if most < 2**31 - 1 else None
        rest = tree.repeat(self._rule(item(single)), max(least - single, 0), more)
        for index in reversed(range(single)):
            rest = self._rule(
                tree.repeat(tree.sequence([item(index), rest]), int(index < least), 1)
            )
        return rest if least <= most else tree.NOTHING

    def _members(self, branch: Branch, at_root: bool) -> Node:
        """Required keys in their declared order, and optional ones anywhere between."""

        def member(key: str | None) -> Node:
            name = self._any_string if key is None else self._listed(key)
            value = self.value(SchemaSummary(branch.references, branch.member(key)))
            return self._rule(tree.sequence([name, self._colon, value, self._gap]))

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


def _whitespace(style: JsonStyle, most: int) -> Node:
    if style.disable_any_whitespace:
        return tree.EMPTY
    run = tree.repeat(tree.chars(charsets.of(" \t\r\n")), 0, min(most, MAX_WHITESPACE))
    if style.whitespace_pattern is None:
        return run
    wanted = without_looks(parse(style.whitespace_pattern, "portable"))
    return tree.repeat(flatten(tree.both([wanted, run])), 0, 1)


def _string_content(branch: Branch) -> Node:
    rules = string_rules(branch)
    for pattern in rules.patterns:
        with suppress(UnsupportedPattern):
            return _uncounted(pattern)
    if rules.is_empty:
        return tree.NOTHING
    if not rules.has_length:
        return tree.ANY_TEXT
    return _uncounted(tree.repeat(tree.ANY_CHARACTER, rules.least, rules.most))


def _uncounted(node: Node) -> Node:
    """A plain expression that matches at least as much. Raises `UnsupportedPattern`."""
    if isinstance(node, tree.Both):
        return _uncounted(node.items[0])
    if isinstance(node, tree.Not):
        return flatten(node)
    if isinstance(node, tree.Repeat) and (node.most or node.least) > MAX_COUNT:
        return tree.repeat(_uncounted(node.body), min(node.least, MAX_COUNT), None)
    return tree.rebuild(node, _uncounted)


def _in_quotes(content: Node) -> Node:
    def spelled(node: Node) -> Node:
        return (
            _character(node.ranges) if isinstance(node, tree.Chars) else tree.rebuild(node, spelled)
        )

    return tree.sequence([tree.literal('"'), spelled(content), tree.literal('"')])


@lru_cache(maxsize=1024)
def _character(ranges: charsets.Ranges) -> Node:
    """One of these characters inside a JSON string. Which one a code stands for is not checked."""
    short = (_SHORT_ESCAPES[c] for c in _SHORT_ESCAPES if charsets.contains(ranges, ord(c)))
    escapes = [tree.chars(charsets.of(short))]
    escapes += [_CODE] if charsets.intersection(ranges, _UNPRINTABLE) else []
    escaped = tree.sequence([tree.literal("\\"), tree.either(escapes)])
    return tree.either([tree.chars(charsets.intersection(ranges, _PLAIN)), escaped])


def _integers(branch: Branch) -> Node:
    def bounds(keyword: str) -> list[Any]:
        # In draft 4 an exclusive bound is a flag.
        return [b for b in branch.all(keyword) if type(b) is not bool and abs(b) < _MAX_BOUND]

    lows = [*map(math.ceil, bounds("minimum"))]
    lows += [math.floor(bound) + 1 for bound in bounds("exclusiveMinimum")]
    highs = [*map(math.floor, bounds("maximum"))]
    highs += [math.ceil(bound) - 1 for bound in bounds("exclusiveMaximum")]
    low, high = max(lows, default=None), min(highs, default=None)
    negative = _naturals(max(-(high or 0), 1), None if low is None else -low)
    return tree.either([_naturals(max(low or 0, 0), high), tree.sequence([_regex("-"), negative])])


def _naturals(low: int, high: int | None) -> Node:
    if high is None:
        width = len(str(low))
        longer = tree.sequence([_regex("[1-9]"), tree.repeat(_DIGIT, width, MAX_DIGITS)])
        return tree.either([_naturals(low, 10**width - 1), longer])
    widths = range(len(str(low)), len(str(high)) + 1) if low <= high else ()
    return tree.either(
        _between(str(max(low, 10 ** (width - 1) * (width > 1))), str(min(high, 10**width - 1)))
        for width in widths
    )


def _between(low: str, high: str) -> Node:
    """The digit strings from `low` to `high`, which are equally long."""
    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    if (low[1:], high[1:]) == (zeros, nines):
        first = tree.chars(((ord(low[0]), ord(high[0])),))
        return tree.sequence([first, tree.repeat(_DIGIT, len(zeros), len(zeros))])
    if low[0] == high[0]:
        return tree.sequence([tree.literal(low[0]), _between(low[1:], high[1:])])
    spans = [(low, low[0] + nines), (high[0] + zeros, high)]
    if int(high[0]) - int(low[0]) > 1:
        spans.append((f"{int(low[0]) + 1}{zeros}", f"{int(high[0]) - 1}{nines}"))
    return tree.either(_between(*span) for span in spans)
