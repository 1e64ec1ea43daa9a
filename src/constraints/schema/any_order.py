"""Members in any order, each once, as llguidance's parametric rules.

A rule's 64-bit parameter says what has been written: a bit for each optional member, then the
number of required ones, which keep their order, and then any other counts that a limit needs.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from triton_stencil.constraints.schema.grammar import Rules, Symbols
from triton_stencil.constraints.schema.shapes import Clauses

PARAMETER_BITS = 64
# If an object's clauses name more keys than this, they are checked only at its closing brace.
MAX_TIED_KEYS = 6

# A condition on the parameter in llguidance's syntax, or a bool where the result is known.
Condition = str | bool


class _Field(NamedTuple):
    """Some bits of the parameter. As a counter, it saturates at its highest value."""

    start: int
    width: int

    def __str__(self) -> str:
        return f"[{self.start}:{self.start + self.width}]"

    def then(self, max_count: int) -> "_Field":
        return _Field(self.start + self.width, max_count.bit_length())

    def equals(self, value: int) -> Condition:
        return f"eq({self}, {value})" if self.width else True

    def below(self, limit: int | None) -> Condition:
        if limit is None or limit >= 1 << self.width:
            return True
        return limit > 0 and f"lt({self}, {limit})"

    def at_least(self, limit: int) -> Condition:
        return limit <= 0 or (limit < 1 << self.width and f"ge({self}, {limit})")


class Brackets(NamedTuple):
    """What stands around and between the members."""

    open: Symbols = ()
    comma: Symbols = ()
    close: Symbols = ()
    close_empty: Symbols = ()


@dataclass(frozen=True)
class Members:
    """What one object may hold, as grammar symbols, and how many members in all."""

    required: Sequence[Symbols]
    optional: Mapping[str, Symbols]
    clauses: Clauses = frozenset()  # They name only optional members.
    witnesses: Sequence[Symbols] = field(default=())  # Needed, but at any point.
    other: Symbols = ()  # This may come many times.
    max_others: int | None = None
    min_count: int = 0
    max_count: int | None = None


def any_order_rules(name: str, members: Members, brackets: Brackets) -> Rules:
    """The rule `name` and those that it needs. The caller keeps within `PARAMETER_BITS`."""
    return _ParametricWriter(name, members).rules(brackets)


class _ParametricWriter:
    """A tied key is one that a clause names, so that it depends on other keys."""

    def __init__(self, name: str, members: Members) -> None:
        self._name, self._members = name, members
        named = {key for clause in members.clauses for key, _ in clause}
        self._tied = sorted(named) if len(named) <= MAX_TIED_KEYS else []
        self._bits = {
            key: n for n, key in enumerate(dict.fromkeys([*self._tied, *members.optional]))
        }
        fixed = len(members.required) + len(members.witnesses)
        self._need = max(0, members.min_count - fixed)
        self._room = None if members.max_count is None else members.max_count - fixed
        self._witnessed = _Field(len(self._bits), len(members.witnesses))
        self._required = self._witnessed.then(len(members.required))
        # Members that are neither required nor tied by a clause.
        self._extras = self._required.then(max(self._need, self._room or 0))
        self._others = self._extras.then(members.max_others or 0)
        self._counts_others = bool(self._need) or (self._room, members.max_others) != (None, None)
        self._outcomes = list(self._tied_outcomes())

    def _tied_outcomes(self) -> Iterator[set[str]]:
        """The sets of tied keys that a finished object can have."""
        members = self._members
        others = (members.max_others or self._need) if members.other else 0
        spare = len(self._bits) - len(self._tied) + others
        for size in range(max(0, self._need - spare), len(self._tied) + 1):
            for keys in map(set, combinations(self._tied, size)):
                satisfies = not self._tied or all(
                    any((key in keys) == present for key, present in clause)
                    for clause in members.clauses
                )
                if satisfies and (self._room is None or size <= self._room):
                    yield keys

    def rules(self, brackets: Brackets) -> Rules:
        name, other = self._name, self._members.other
        steps = [(symbols, test) for symbols, test in self._steps() if test]
        # Members that need no counting are a plain repetition, which has no limit on its length.
        run = (f"{name}_others",) if other and not self._counts_others else ()
        more = _any(test for _, test in steps)
        whole = self._is_whole()
        rules: Rules = {
            name: [(*brackets.open, f"{name}_first::0")],
            f"{name}_first::_": [
                *_when(whole, brackets.close_empty),
                *_when(more, (f"{name}_member::_",)),
                *_when(bool(run), (*other, f"{name}_rest::_")),
            ],
            f"{name}_rest::_": [
                *_when(whole, (*run, *brackets.close)),
                *_when(more, (*run, *brackets.comma, f"{name}_member::_")),
            ],
            f"{name}_member::_": [one for symbols, test in steps for one in _when(test, symbols)],
            f"{name}_extra::_": _when(True, (self._counting(self._extras, "rest"),)),
        }
        if run:
            rules[run[0]] = [(), (*run, *brackets.comma, *other)]
        return rules

    def _counting(self, count: _Field, then: str) -> str:
        return f"{self._name}_{then}::" + (f"incr({count})" if count.width else "_")

    def _steps(self) -> Iterator[tuple[Symbols, Condition]]:
        """Each member, with the rule that follows it and the condition under which it may come."""
        name, members = self._name, self._members
        for place, symbols in enumerate(members.required):
            yield (*symbols, self._counting(self._required, "rest")), self._required.equals(place)
        for bit, symbols in enumerate(members.witnesses, self._witnessed.start):
            yield (*symbols, f"{name}_rest::set_bit({bit})"), f"bit_clear({bit})"
        extra = self._has_room(None)
        for key, symbols in members.optional.items():
            bit, is_tied = self._bits[key], key in self._tied
            then = "extra" if self._extras.width and not is_tied else "rest"
            fits = _all([f"bit_clear({bit})", self._has_room(key) if is_tied else extra])
            yield (*symbols, f"{name}_{then}::set_bit({bit})"), fits
        if members.other and self._counts_others:
            fits = _all([extra, self._others.below(members.max_others)])
            yield (*members.other, self._counting(self._others, "extra")), fits

    def _has_room(self, tied: str | None) -> Condition:
        """Whether the object can still be finished after this tied key, or after an extra one."""
        return _any(
            _all(
                [
                    *(f"bit_clear({self._bits[key]})" for key in self._tied if key not in keys),
                    self._room is None or self._extras.below(self._room - len(keys) + bool(tied)),
                ]
            )
            for keys in self._outcomes
            if tied is None or tied in keys
        )

    def _is_whole(self) -> Condition:
        members, tied = self._members, _Field(0, len(self._tied))
        outcomes = (
            _all(
                [
                    tied.equals(sum(1 << self._bits[key] for key in keys)),
                    self._extras.at_least(self._need - len(keys)),
                ]
            )
            for keys in self._outcomes
        )
        clauses = (
            _any(f"bit_{'set' if present else 'clear'}({self._bits[key]})" for key, present in one)
            for one in sorted(map(sorted, () if self._tied else members.clauses))
        )
        return _all(
            [
                self._required.equals(len(members.required)),
                self._witnessed.equals(2**self._witnessed.width - 1),
                _any(outcomes),
                *clauses,
            ]
        )


def _when(test: Condition, symbols: Symbols) -> list[Symbols]:
    # llguidance 1.7.6 may refuse a rule that has no condition, or inline it and lose its parameter.
    # So such a rule gets a condition that always holds.
    condition = "ge([0:1], 0)" if test is True else test
    return [(*(symbols or ('""',)), f"%if {condition}")] if condition else []


def _all(tests: Iterable[Condition]) -> Condition:
    return _joined("and", list(tests), False)


def _any(tests: Iterable[Condition]) -> Condition:
    return _joined("or", list(tests), True)


def _joined(operator: str, tests: list[Condition], decisive: bool) -> Condition:
    """A balanced tree, since the operators take two conditions and cannot nest far."""
    if decisive in tests:
        return decisive
    texts = [test for test in dict.fromkeys(tests) if isinstance(test, str)]
    while len(texts) > 1:
        pairs = [f"{operator}({a}, {b})" for a, b in zip(texts[::2], texts[1::2], strict=False)]
        texts = pairs + texts[2 * len(pairs) :]
    return texts[0] if texts else not decisive
