"""Reads back the Lark that Stencil writes for llguidance, a rule at a time as it is needed.

llguidance cannot say which way out of a grammar is the shortest. Reading its grammar, and not the
schema, keeps each keyword's meaning in one place.
"""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from triton_stencil.constraints.grammar.model import Call, Terminal, Tokens
from triton_stencil.constraints.grammar.read_lark import LarkFile, is_terminal
from triton_stencil.constraints.grammar.tokens import spelled
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.scanner import Scanner
from triton_stencil.matching.vocabulary import Vocabulary

# Counting up to a bound costs a new state for each character. The final check holds higher ones.
MAX_COUNTED = 1000

_HEAD = re.compile(r"(\w+)(?:::_|(\[lazy\]))? ?: ")
_CALL = re.compile(r"(\w+)::(?=\w)")
_OPERAND = re.compile(r"(?:, )?(?:(\d+)|\[(\d+):(\d+)\]|(_)|(\w+)\()")

# Of a rule's parameter, which records the members that an object has so far.
Expression = Callable[[int], Any]
_ALL_BITS = range(64)


def _field(bits: range, parameter: int) -> int:
    return parameter >> bits.start & (1 << len(bits)) - 1


def _comparison(test: Callable[[int, int], bool]) -> Callable[[int, range, int], bool]:
    return lambda parameter, bits, value: test(_field(bits, parameter), value)


def _incremented(parameter: int, bits: range) -> int:
    is_full = _field(bits, parameter) == (1 << len(bits)) - 1
    return parameter if is_full else parameter + (1 << bits.start)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _comparison(getattr(operator, name)) for name in ("eq", "lt", "ge")},
    "bit_set": lambda parameter, bit: parameter >> bit & 1,
    "bit_clear": lambda parameter, bit: not parameter >> bit & 1,
    "set_bit": lambda parameter, bit: parameter | 1 << bit,
    "incr": _incremented,
}


@dataclass(eq=False)
class _ParametricCall(Node):
    name: str
    argument: Expression


@dataclass(eq=False)
class _Condition(Node):
    holds: Expression


class _BodyReader(LarkFile):
    """Reads what follows one definition's colon."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        Scanner.__init__(self, text)
        self.vocabulary = vocabulary

    def atom(self) -> Node:
        if self.take("%if "):
            return _Condition(self._expression())
        if found := self.read(_CALL):
            return _ParametricCall(found[1], self._expression())
        return super().atom()

    def _expression(self, is_field: bool = False) -> Expression:
        if not (found := self.read(_OPERAND)):
            raise self.unexpected("a parameter")
        number, low, high, whole, name = found.groups()
        if whole and not is_field:
            return lambda parameter: parameter
        if not name:
            value = int(number) if number else range(int(low), int(high)) if low else _ALL_BITS
            return lambda _: value
        operands = []
        while not self.take(")"):
            operands.append(self._expression(is_field=True))
        first, last = operands[0], operands[-1]
        if name == "and":
            return lambda parameter: first(parameter) and last(parameter)
        if name == "or":
            return lambda parameter: first(parameter) or last(parameter)
        function = _FUNCTIONS[name]
        return lambda parameter: function(parameter, *[one(parameter) for one in operands])


class LazyRules(dict[str, Node]):
    """Rules by name, with only `Call`s and `Terminal`s as leaves.

    A rule of a nested grammar is named `nest/rule`. A parametric one is `rule::parameter`.
    """

    def __init__(self, lark: str, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._sources: dict[str, str] = {}
        self._lazy: set[str] = set()
        self._written = cache(self._read)
        self._conditional = cache(self._with_conditions)
        self._named_pattern = cache(self._pattern_of)
        self._leaves = cache(self._with_leaves)
        self._uncounted = cache(self._without_high_bounds)
        nest = ""
        for line in lark.split("\n"):
            if line == "}":
                nest = ""
            elif head := _HEAD.match(line):
                name, body = nest + head[1], line[head.end() :]
                if body == "%lark {":
                    nest = f"{name}/"
                    self[name] = Call(f"{nest}start")
                self._sources[name] = body
                self._lazy |= {name} if head[2] else set()

    def __missing__(self, name: str) -> Node:
        self[name] = tree.either(self._bound(option, name) for option in self._options(name))
        return self[name]

    def way_out(self, name: str) -> Node:
        """The rule, less options that a shortest text has no use for.

        An object can have its optional members in exponentially many sets, so a search must not
        try them all. It closes if it can, and otherwise takes one member.
        """
        if "::" not in name:
            return self[name]
        if closing := self._options(name, only_closing=True):
            return tree.either(self._bound(option, name) for option in closing)
        options = self._options(name)
        steps = [option for option in options if self._target(option, name)[1]]
        if len(steps) > 1:  # Required members are listed first.
            last = (step for step in steps if self._options(self._target(step, name)[0], True))
            options = [next(last, steps[0])]
        return tree.either(self._bound(option, name) for option in options)

    def _target(self, option: Node, name: str) -> tuple[str, bool]:
        """The rule that an option goes on with, and whether its parameter is another."""
        call, parameter = _parametric_call(option), _parameter(name)
        assert call is not None
        argument = call.argument(parameter)
        return f"{_nest(name)}{call.name}::{argument}", argument != parameter

    def _options(self, name: str, only_closing: bool = False) -> list[Node]:
        """As they are written, less those whose condition fails."""
        options = self._conditional(name.partition("::")[0], only_closing)
        return [option for option, holds in options if holds(_parameter(name))]

    def _with_conditions(self, name: str, only_closing: bool) -> list[tuple[Node, Expression]]:
        body, found = self._written(name), []
        for option in body.items if isinstance(body, tree.Either) else [body]:
            last = (option.children or [option])[-1]
            if not (only_closing and _parametric_call(option)):
                found.append((option, last.holds if isinstance(last, _Condition) else _always))
        return found

    def _bound(self, option: Node, name: str) -> Node:
        if name in self._lazy:
            return Terminal(tree.shortest(self._pattern(option, _nest(name))))
        items = option.items if isinstance(option, tree.Sequence) else [option]
        return tree.sequence(
            Call(self._target(item, name)[0])
            if isinstance(item, _ParametricCall)
            else self._leaves(item, _nest(name))
            for item in items
            if not isinstance(item, _Condition)
        )

    def _read(self, name: str) -> Node:
        return _BodyReader(self._sources[name], self._vocabulary).alternatives()

    def _with_leaves(self, node: Node, nest: str) -> Node:
        match node:
            case Call() if not is_terminal(node.name):
                return Call(nest + node.name)
            case Call() | Terminal() | tree.Both() | tree.Not():
                return Terminal(self._pattern(node, nest))
            case Tokens():
                return Terminal(spelled(node, self._vocabulary))
        return tree.rebuild(node, lambda child: self._leaves(child, nest))

    def _pattern(self, node: Node, nest: str) -> Node:
        if isinstance(node, Terminal):
            return self._uncounted(node.pattern)
        if isinstance(node, Call):
            return self._named_pattern(nest + node.name)
        return tree.rebuild(node, lambda child: self._pattern(child, nest))

    def _pattern_of(self, name: str) -> Node:
        return self._pattern(self._written(name), _nest(name))

    def _without_high_bounds(self, node: Node) -> Node:
        if isinstance(node, tree.Repeat) and (node.max_count or 0) > MAX_COUNTED:
            return tree.repeat(node.body, node.min_count, None)
        return tree.rebuild(node, self._uncounted)


def _always(parameter: int) -> bool:
    return True


def _nest(name: str) -> str:
    return "".join(name.rpartition("/")[:2])


def _parameter(name: str) -> int:
    return int(name.partition("::")[2] or 0)


def _parametric_call(option: Node) -> _ParametricCall | None:
    return next((n for n in option.children or [option] if isinstance(n, _ParametricCall)), None)
