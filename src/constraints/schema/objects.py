"""Writes a normalized object shape as Lark rules."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from triton_stencil.constraints.schema.any_order import PARAMETER_BITS, Members, any_order_rules
from triton_stencil.constraints.schema.grammar import LarkBuilder, Rules, Symbols
from triton_stencil.constraints.schema.intersection import both, decide, intersect
from triton_stencil.constraints.schema.literals import QUOTE, Literals
from triton_stencil.constraints.schema.negation import negation
from triton_stencil.constraints.schema.normalize import is_closed
from triton_stencil.constraints.schema.shapes import (
    ANYTHING,
    NOTHING,
    Clauses,
    Object,
    SchemaNode,
    SchemaPath,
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
# The bits of a rule's parameter that count undeclared keys, where their number is limited.
OTHERS_BITS = 13

# How many keys are written, as far as that matters, and the clauses still to be satisfied.
_State = tuple[int, Clauses]


class KeyClass(NamedTuple):
    """Undeclared keys to which the same rules apply."""

    keys: Shapes
    value: SchemaNode
    rules_matched: int = 0


class UnnamedMembers(NamedTuple):
    """The members that the grammar does not know by name. `member` matches any one of them."""

    member: Symbols
    witnesses: Sequence[Symbols] = ()
    max_count: int | None = None


def key_classes(shape: Object, place: SchemaPath) -> list[KeyClass]:
    """Divide the undeclared keys by which of the shape's rules they match.

    Where patterns overlap in many ways, the keys that match the fewest of them are kept.
    """
    if is_closed(shape):
        return []
    classes = [KeyClass((String(excluded=frozenset(shape.properties)),), ANYTHING)]
    for rule in shape.rules:
        split = []
        for keys, value, rules_matched in classes:
            outside = intersect(keys, negation(rule.key).shapes(), place)
            split.append(KeyClass(outside, value, rules_matched))
            if rule.value is not NOTHING:
                inside = intersect(keys, rule.key.shapes(), place)
                split.append(KeyClass(inside, both(value, rule.value), rules_matched + 1))
        usable = [one for one in split if one.keys and not one.value.is_known_empty()]
        usable.sort(key=lambda one: one.rules_matched)
        classes = usable[: MAX_KEY_CLASSES + len(shape.rules)]
    return classes


def trackable_keys(shape: Object, has_others: bool) -> int:
    """How many optional keys the grammar can keep from coming twice."""
    counts = (len(shape.required), max(shape.min_properties, shape.max_properties or 0))
    used = sum(count.bit_length() for count in counts) + len(shape.witnesses)
    return PARAMETER_BITS - used - OTHERS_BITS * has_others


class ObjectWriter:
    """Writes each object twice: with its keys in declared order, and in any order.

    The first form serves to find dead ends and to count values. The model gets the second.
    """

    def __init__(self, grammar: LarkBuilder, marks: Punctuation, literals: Literals) -> None:
        self._grammar = grammar
        self._colon = marks.colon
        self._marks = marks.of_objects
        self._literals = literals

    def key(self, text: str, before: str = QUOTE, after: str = QUOTE) -> str:
        return self._grammar.terminal(*self._literals.any_of([text], before, after))

    def member(self, key: str, value: str) -> Symbols:
        return (key, *self._colon, value)

    def any_member(self, values: dict[str, str]) -> Symbols:
        """One of very many declared keys, told apart a character at a time."""
        return self._branches(sorted(values.items()), 0, QUOTE)

    def _branches(self, members: list[tuple[str, str]], at: int, before: str) -> Symbols:
        if len(members) <= MAX_OPTIONAL_KEYS // 4:
            options = [self.member(self.key(key[at:], before), value) for key, value in members]
            return self._grammar.choice(options)
        first, last = members[0][0], members[-1][0]
        fork = next((n for n in range(at, len(first)) if first[n] != last[n]), len(first))
        options = []
        for head, group in groupby(members, lambda member: member[0][at : fork + 1]):
            alike = list(group)
            if len(alike) == 1:
                options.append(self._branches(alike, at, before))
            else:
                options.append((self.key(head, before, ""), *self._branches(alike, fork + 1, "")))
        return self._grammar.choice(options)

    def write(
        self,
        name: str,
        shape: Object,
        values: dict[str, str],
        others: UnnamedMembers | None,
        place: SchemaPath,
    ) -> None:
        """`values` has the symbol for each declared key that may be written."""
        self._grammar.rules[name] = self._in_declared_order(shape, values, others, place)
        kinds = len(values) - len(shape.required) + bool(shape.required)
        if kinds + (bool(others.member) + len(others.witnesses) if others else 0) > 1:
            rules = partial(self._in_any_order, name, shape, values, others or UnnamedMembers(()))
            self._grammar.reordered[name] = rules

    def _in_any_order(
        self,
        name: str,
        shape: Object,
        values: dict[str, str],
        others: UnnamedMembers,
        dead: set[str],
    ) -> Rules:
        live = {key: value for key, value in values.items() if value not in dead}
        clauses = shape.clauses
        for key in {key for clause in clauses for key, _ in clause}:
            if key in shape.required or key not in live:
                clauses = decide(clauses, key, key in live)
        named = {key: self.member(self.key(key), value) for key, value in live.items()}
        max_others = others.max_count and others.max_count - len(others.witnesses)
        other = others.member if dead.isdisjoint(others.member) and max_others != 0 else ()
        members = Members(
            [member for key, member in named.items() if key in shape.required],
            {key: member for key, member in named.items() if key not in shape.required},
            clauses,
            others.witnesses,
            other,
            max_others if other else None,
            shape.min_properties,
            shape.max_properties
            if other or (shape.max_properties or 0) < len(named) + len(others.witnesses)
            else None,
        )
        return any_order_rules(name, members, self._marks)

    def _in_declared_order(
        self,
        shape: Object,
        values: dict[str, str],
        others: UnnamedMembers | None,
        place: SchemaPath,
    ) -> list[Symbols]:
        min_properties = shape.min_properties if shape.min_properties > len(shape.required) else 0
        max_properties = (
            shape.max_properties if others or (shape.max_properties or 0) < len(values) else None
        )
        clauses = shape.clauses
        for key in shape.properties.keys() - values.keys() if clauses else ():
            clauses = decide(clauses, key, False)
        start = (0, clauses)
        enough = max(min_properties, 1)

        def after(state: _State, key: str, present: bool) -> _State | None:
            count, clauses = state
            if present and (max_properties is not None or count < enough):
                count += 1
            if clauses and frozenset() in (clauses := decide(clauses, key, present)):
                return None
            return (
                None if max_properties is not None and count > max_properties else (count, clauses)
            )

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
        endings = {
            state: self._endings(state, min_properties, max_properties, others) for state in states
        }
        rests = {state: choice(options) for state, options in endings.items() if state[0]}
        firsts = [option for state in endings if not state[0] for option in endings[state]]
        for key, moves in zip(reversed(values), reversed(layers), strict=True):
            member = self.member(self.key(key), values[key])
            later, rests = rests, {}
            for state, written, skipped in moves:
                if state[0]:
                    options = [comma + member + later[written]] if written else []
                    rests[state] = choice([*options, later[skipped]] if skipped else options)
                elif written:
                    firsts.append(member + later[written])
        return [(*self._marks.open, *choice(firsts))]

    def _endings(
        self,
        state: _State,
        min_properties: int,
        max_properties: int | None,
        others: UnnamedMembers | None,
    ) -> list[Symbols]:
        count, unmet = state
        comma, close = self._marks.comma, self._marks.close
        if unmet or not others:
            return (
                [close if count else self._marks.close_empty]
                if not unmet and count >= min_properties
                else []
            )
        room = smaller(others.max_count, None if max_properties is None else max_properties - count)
        written: Symbols = ()
        for witness in others.witnesses:
            written += (comma if count else ()) + witness
            count += 1
        if room is not None and (room := room - len(others.witnesses)) < 0:
            return []
        run = self._grammar.separated(others.member, comma, min_properties - count, room)
        endings = [(*written, *(comma if count else ()), *run, *close)]
        ended = (*written, *close) if count else self._marks.close_empty
        return [*endings, ended] if count >= min_properties else endings
