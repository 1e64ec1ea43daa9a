"""A settled object shape as Lark rules: declared keys in their order, then the others."""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from triton_stencil.constraints.schema.grammar import Grammar, Symbols, literal, string_literal
from triton_stencil.constraints.schema.meet import both, decide, intersect
from triton_stencil.constraints.schema.negation import negation
from triton_stencil.constraints.schema.settle import is_closed
from triton_stencil.constraints.schema.shapes import (
    ANYTHING,
    NOTHING,
    Clauses,
    Node,
    Object,
    Place,
    Shapes,
    String,
    pointer,
    smaller,
)
from triton_stencil.constraints.schema.style import Punctuation
from triton_stencil.errors import InvalidRequest

MAX_STATES = 50_000
MAX_KEY_CLASSES = 16
# llguidance follows at most 2,000 items at a time, and each key that may come next takes two.
MAX_OPTIONAL_KEYS = 500
_OPEN, _CLOSE = '"{"', '"}"'

# How many keys are written, as far as that matters, and the clauses still to be met.
_State = tuple[int, Clauses]


class KeyClass(NamedTuple):
    """Undeclared keys to which the same rules apply."""

    keys: Shapes
    value: Node
    rules_met: int = 0


class Others(NamedTuple):
    """The members that follow the declared ones."""

    member: Symbols
    witnesses: Sequence[Symbols] = ()
    most: int | None = None


def key_classes(shape: Object, place: Place) -> list[KeyClass]:
    """Where patterns overlap in many ways, keys that match the fewest of them are kept."""
    if is_closed(shape):
        return []
    classes = [KeyClass((String(excluded=frozenset(shape.properties)),), ANYTHING)]
    for rule in shape.rules:
        split = []
        for keys, value, rules_met in classes:
            outside = intersect(keys, negation(rule.key).shapes(), place)
            split.append(KeyClass(outside, value, rules_met))
            if rule.value is not NOTHING:
                inside = intersect(keys, rule.key.shapes(), place)
                split.append(KeyClass(inside, both(value, rule.value), rules_met + 1))
        usable = [one for one in split if one.keys and not one.value.is_known_empty()]
        usable.sort(key=lambda one: one.rules_met)
        classes = usable[: MAX_KEY_CLASSES + len(shape.rules)]
    return classes


class ObjectWriter:
    def __init__(self, grammar: Grammar, marks: Punctuation) -> None:
        self._grammar = grammar
        self._marks = marks

    def member(self, key: str, value: str) -> Symbols:
        return (key, *self._marks.colon, value, *self._marks.gap)

    def any_member(self, values: dict[str, str]) -> Symbols:
        """One of very many declared keys, told apart a character at a time."""
        spelt = sorted((json.dumps(key, ensure_ascii=False), values[key]) for key in values)
        return self._branches(spelt, 0)

    def _branches(self, members: list[tuple[str, str]], at: int) -> Symbols:
        if len(members) <= MAX_OPTIONAL_KEYS // 4:
            options = [self.member(literal(text[at:]), value) for text, value in members]
            return self._grammar.choice(options)
        first, last = members[0][0], members[-1][0]
        fork = next(n for n in range(at, len(first)) if first[n] != last[n])
        options = []
        for head, group in groupby(members, lambda member: member[0][at : fork + 1]):
            alike = list(group)
            if len(alike) == 1:
                options.append(self._branches(alike, at))
            else:
                options.append((literal(head), *self._branches(alike, fork + 1)))
        return self._grammar.choice(options)

    def alternatives(
        self, shape: Object, values: dict[str, str], others: Others | None, place: Place
    ) -> list[Symbols]:
        """`values` has the symbol for each declared key that may be written."""
        least = shape.least if shape.least > len(shape.required) else 0
        most = shape.most if others or (shape.most or 0) < len(values) else None
        clauses = shape.clauses
        for key in shape.properties.keys() - values.keys() if clauses else ():
            clauses = decide(clauses, key, False)
        start = (0, clauses)
        enough = max(least, 1)

        def after(state: _State, key: str, present: bool) -> _State | None:
            count, clauses = state
            if present and (most is not None or count < enough):
                count += 1
            if clauses and frozenset() in (clauses := decide(clauses, key, present)):
                return None
            return None if most is not None and count > most else (count, clauses)

        layers = []
        states: Iterable[_State] = [start]
        work = 0
        for key in values:
            optional = key not in shape.required
            moves = [
                (state, after(state, key, True), after(state, key, False) if optional else None)
                for state in states
            ]
            layers.append(moves)
            states = {to: None for move in moves for to in move[1:] if to}
            work += len(moves) - 1
            if work > MAX_STATES:
                raise InvalidRequest(
                    f"{pointer(place)}: too many combinations of keys to follow; "
                    "list dependent keys next to each other, or drop a limit on their number"
                )

        # From each state, the rest of the object: worked out from the last key to the first.
        choice, comma = self._grammar.choice, self._marks.comma
        endings = {state: self._endings(state, least, most, others) for state in states}
        rests = {state: choice(options) for state, options in endings.items() if state[0]}
        firsts = [option for state in endings if not state[0] for option in endings[state]]
        for key, moves in zip(reversed(values), reversed(layers), strict=True):
            member = self.member(string_literal(key), values[key])
            later, rests = rests, {}
            for state, written, skipped in moves:
                if state[0]:
                    options = [comma + member + later[written]] if written else []
                    rests[state] = choice([*options, later[skipped]] if skipped else options)
                elif written:
                    firsts.append(member + later[written])
        return [(_OPEN, *self._marks.gap, *choice(firsts))]

    def _endings(
        self, state: _State, least: int, most: int | None, others: Others | None
    ) -> list[Symbols]:
        count, unmet = state
        comma = self._marks.comma
        if unmet or not others:
            return [(_CLOSE,)] if not unmet and count >= least else []
        room = smaller(others.most, None if most is None else most - count)
        written: Symbols = ()
        for witness in others.witnesses:
            written += (comma if count else ()) + witness
            count += 1
        if room is not None and (room := room - len(others.witnesses)) < 0:
            return []
        run = self._grammar.separated(others.member, comma, least - count, room)
        endings = [(*written, *(comma if count else ()), *run, _CLOSE)]
        return [*endings, (*written, _CLOSE)] if count >= least else endings
