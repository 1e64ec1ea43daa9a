"""Matches an expression in one pass, by Brzozowski derivatives, building states on demand.

A formula says what the rest of the text must be. It is a union of clauses, and a clause is a set of
continuations that must all match. A look-ahead adds one more continuation. A look-behind has a
formula of its own, a tracker, which runs alongside from the start of the text.
"""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from operator import ge

from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.tree import Node, UnsupportedPattern

Formula = frozenset[frozenset["Continuation"]]
Behind = frozenset[Node]  # The look-behinds whose body ends at this position.

TRUE: Formula = frozenset([frozenset()])
FALSE: Formula = frozenset()
MAX_STATES = 20_000


@dataclass(eq=False, slots=True)
class Continuation:
    """What is left to match: `head`, from `min_count` to `max_count` times, and then `rest`.

    A head that is a formula is an intersection or a complement that is partly read.
    """

    head: "Node | Formula | Negation"
    min_count: int
    max_count: int | None
    rest: "Continuation | None"
    # Continuations with the same `shape` differ only in how many repeats they have to spare, and
    # the one with more matches all that the other does.
    shape: int = 0
    spare: tuple[int, ...] = ()


@dataclass(frozen=True)
class Negation:
    """The head of a continuation that matches where `formula` does not."""

    formula: Formula


@dataclass(eq=False, slots=True)
class State:
    """A state of the automaton. `following` caches its transitions."""

    formula: Formula
    trackers: tuple[Formula, ...]
    behind: Behind
    accepts: bool
    following: dict[str, "State"] = field(default_factory=dict)


_AT_END = Continuation(tree.EMPTY, 1, 1, None, shape=-1)
_ANYTHING = Continuation(tree.ANY_TEXT, 1, 1, None, shape=-2)


def _only(continuation: Continuation) -> Formula:
    return TRUE if continuation is _ANYTHING else frozenset([frozenset([continuation])])


def _all(left: Formula, right: Formula) -> Formula:
    return right if left == TRUE else frozenset(a | b for a in left for b in right)


def _any(formulas: Iterable[Formula]) -> Formula:
    clauses = FALSE.union(*formulas)
    return TRUE if frozenset() in clauses else clauses


def _pruned(formula: Formula) -> Formula:
    """Drop covered continuations, or `(a+b?){1,500}` would track 500 counts at once."""
    counted = [(*clause,)[0] for clause in formula if len(clause) == 1]
    kept: dict[int, list[Continuation]] = {}
    covered = []
    for continuation in sorted(counted, key=lambda continuation: continuation.spare, reverse=True):
        rivals = kept.setdefault(continuation.shape, [])
        if any(all(map(ge, rival.spare, continuation.spare)) for rival in rivals):
            covered.append(frozenset([continuation]))
        else:
            rivals.append(continuation)
    return formula.difference(covered)


class Automaton:
    """A lazy DFA. Raises `UnsupportedPattern` for a look-ahead inside a look-behind."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._looks = [
            part for part in tree.walk(node) if isinstance(part, tree.Look) and part.behind
        ]
        for look in self._looks:
            if any(isinstance(p, tree.Look) and not p.behind for p in tree.walk(look.body)):
                raise UnsupportedPattern(
                    r"a look-behind that holds a look-ahead, $ or \b cannot be enforced; "
                    "move that part out of it"
                )
        self._looks.sort(key=lambda look: len(list(tree.walk(look))))  # Inner ones first.
        self._forget()

    def _forget(self) -> None:
        self._continuations: dict[object, Continuation] = {}
        self._shapes: dict[object, int] = {}
        self._chains: dict[tuple[Node, Continuation], Continuation] = {}
        self._states: dict[object, State] = {}
        tails = (tree.sequence([tree.ANY_TEXT, look.body]) for look in self._looks)
        self.start = self._state(self._whole(self._node), tuple(map(self._whole, tails)))

    @cached_property
    def alphabet(self) -> list[charsets.Ranges]:
        """Groups of characters that behave alike."""
        parts = tree.walk(self._node)
        return charsets.partition(part.ranges for part in parts if isinstance(part, tree.Chars))

    @cached_property
    def _stand_ins(self) -> tuple[list[int], list[str]]:
        spans = sorted((first, chr(group[0][0])) for group in self.alphabet for first, _ in group)
        return [first for first, _ in spans], [character for _, character in spans]

    def matches(self, text: str) -> bool:
        if len(self._states) > MAX_STATES:
            self._forget()
        state = self.start
        for character in text:
            state = state.following.get(character) or self.step(state, character)
        return state.accepts

    def step(self, state: State, character: str) -> State:
        if known := state.following.get(character):
            return known
        firsts, stand_ins = self._stand_ins
        stand_in = stand_ins[bisect_right(firsts, ord(character)) - 1]
        if stand_in not in state.following:
            formula, *trackers = (
                self._derive(formula, ord(stand_in), state.behind)
                for formula in (state.formula, *state.trackers)
            )
            state.following[stand_in] = self._state(formula, tuple(trackers))
        state.following[character] = state.following[stand_in]
        return state.following[character]

    def _state(self, formula: Formula, trackers: tuple[Formula, ...]) -> State:
        if formula in (TRUE, FALSE):
            trackers = ()
        if (formula, trackers) not in self._states:
            behind: Behind = frozenset()
            for look, tracker in zip(self._looks, trackers, strict=False):
                if self._accepts(tracker, behind):
                    behind |= {look}
            accepts = self._accepts(formula, behind)
            self._states[formula, trackers] = State(formula, trackers, behind, accepts)
        return self._states[formula, trackers]

    def _continuation(
        self,
        head: Node | Formula | Negation,
        min_count: int,
        max_count: int | None,
        rest: Continuation | None,
    ) -> Continuation:
        key = head, min_count, max_count, rest
        if key not in self._continuations:
            counted = min_count == 0 and max_count is not None
            outline = head, min_count, "counted" if counted else max_count, rest and rest.shape
            shape = self._shapes.setdefault(outline, len(self._shapes))
            spare = ((max_count or 0,) if counted else ()) + (rest.spare if rest else ())
            self._continuations[key] = Continuation(head, min_count, max_count, rest, shape, spare)
        return self._continuations[key]

    def _then(self, node: Node, rest: Continuation) -> Continuation:
        if node is tree.ANY_TEXT and rest in (_AT_END, _ANYTHING):
            return _ANYTHING
        if isinstance(node, tree.Repeat):
            return self._continuation(node.body, node.min_count, node.max_count, rest)
        if not isinstance(node, tree.Sequence):
            return self._continuation(node, 1, 1, rest)
        if (node, rest) not in self._chains:
            chain = rest
            for item in reversed(node.items):
                chain = self._then(item, chain)
            self._chains[node, rest] = chain
        return self._chains[node, rest]

    def _whole(self, node: Node) -> Formula:
        if isinstance(node, tree.Not):
            return self._not(self._whole(node.body))
        if not isinstance(node, tree.Both):
            return _only(self._then(node, _AT_END))
        formula = TRUE
        for item in node.items:
            formula = _all(formula, self._whole(item))
        return formula

    def _not(self, formula: Formula) -> Formula:
        if formula in (TRUE, FALSE):
            return FALSE if formula else TRUE
        return _only(self._continuation(Negation(formula), 1, 1, None))

    def _skipping(self, head: Node | Formula, behind: Behind) -> Formula:
        """What the rest of the text must be for `head` to match nothing here."""
        match head:
            case frozenset():
                return TRUE if self._accepts(head, behind) else FALSE
            case tree.Sequence():
                formula = TRUE
                for item in head.items:
                    if not (formula := _all(formula, self._skipping(item, behind))):
                        break
                return formula
            case tree.Either():
                return _any(self._skipping(item, behind) for item in head.items)
            case tree.Repeat():
                return self._skipping(head.body, behind) if head.min_count else TRUE
            case tree.Look(behind=True):
                return TRUE if (head in behind) != head.negated else FALSE
            case tree.Look():
                ahead = _only(self._then(head.body, _ANYTHING))
                return self._not(ahead) if head.negated else ahead
            case tree.Both() | tree.Not():
                return self._skipping(self._whole(head), behind)
        return FALSE

    def _accepts(self, formula: Formula, behind: Behind) -> bool:
        return any(
            all(self._ends(continuation, behind) for continuation in clause) for clause in formula
        )

    def _ends(self, continuation: Continuation | None, behind: Behind) -> bool:
        while continuation:
            if isinstance(continuation.head, Negation):
                return not self._accepts(continuation.head.formula, behind)
            if continuation.min_count and not self._accepts(
                self._skipping(continuation.head, behind), behind
            ):
                return False
            continuation = continuation.rest
        return True

    def _derive(self, formula: Formula, code: int, behind: Behind) -> Formula:
        if formula in (TRUE, FALSE):
            return formula
        options = []
        # Lone continuations often share their chains, as in a?a?a?.
        followed: set[Continuation] = set()
        for clause in formula:
            option = TRUE
            for continuation in clause:
                moved = self._advance(
                    continuation, None, code, behind, followed if len(clause) == 1 else set()
                )
                if not (option := _all(option, moved)):
                    break
            options.append(option)
        return _pruned(_any(options))

    def _advance(
        self,
        continuation: Continuation,
        stop: Continuation | None,
        code: int,
        behind: Behind,
        followed: set[Continuation],
    ) -> Formula:
        """Read one character with some link of the chain from `continuation` up to `stop`."""
        options, condition = [], TRUE
        while continuation is not stop and condition and continuation not in followed:
            if condition == TRUE:
                followed.add(continuation)
            head, rest = continuation.head, continuation.rest
            if isinstance(head, Negation):
                return self._not(self._derive(head.formula, code, behind))
            if rest is None:
                options.append(condition if continuation is _ANYTHING else FALSE)
                break
            skipped = TRUE
            if continuation.min_count:
                skipped = self._derive(self._skipping(head, behind), code, behind)
            for min_count, needed in ((max(continuation.min_count - 1, 0), TRUE), (0, skipped)):
                if needed:
                    max_count = continuation.max_count and continuation.max_count - 1
                    after = (
                        rest
                        if max_count == 0
                        else self._continuation(head, min_count, max_count, rest)
                    )
                    entered = self._enter(head, after, code, behind)
                    options.append(_all(condition, _all(needed, entered)))
                if continuation.min_count <= 1:
                    break
            condition, continuation = _all(condition, skipped), rest
        return _any(options)

    def _enter(
        self, head: Node | Formula, rest: Continuation, code: int, behind: Behind
    ) -> Formula:
        match head:
            case tree.Chars():
                return _only(rest) if charsets.contains(head.ranges, code) else FALSE
            case tree.Either():
                return _any(self._enter(item, rest, code, behind) for item in head.items)
            case tree.Sequence() | tree.Repeat():
                chain = self._then(head, rest)
                return (
                    TRUE if chain is _ANYTHING else self._advance(chain, rest, code, behind, set())
                )
            case tree.Both() | tree.Not():
                return self._enter(self._whole(head), rest, code, behind)
            case frozenset():
                inside = self._derive(head, code, behind)
                if rest is _AT_END or not inside:
                    return inside
                return _only(self._continuation(inside, 1, 1, rest))
        return FALSE
