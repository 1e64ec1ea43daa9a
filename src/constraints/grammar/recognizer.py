"""Checks a text against a grammar: Earley's algorithm, remembering each step it has taken.

Items hold a frame, the set of places that a rule returns to, in place of a position. Equal
frames are one object, so equal situations are one state, and most characters cost a look-up.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

from triton_stencil.constraints.grammar.model import Call, Grammar, Terminal, Tokens, Value
from triton_stencil.constraints.grammar.tokens import spelled
from triton_stencil.constraints.grammar.values import ValueReader
from triton_stencil.constraints.regex import automaton, charsets, tree
from triton_stencil.constraints.regex.automaton import Automaton
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.scanner import Scanner
from triton_stencil.errors import Violation
from triton_stencil.matching.vocabulary import Vocabulary

MAX_STATES = 10_000


@dataclass(eq=False, slots=True)
class Todo:
    """What is left of a rule: `node`, from `min_count` to `max_count` times, and then `rest`."""

    node: Node
    min_count: int
    max_count: int | None
    rest: "Todo | None"


@dataclass(eq=False, slots=True)
class Frame:
    """A rule that has been entered, and where it may return to."""

    rule: str
    returns: set["_Item"] = field(default_factory=set)


_Item = tuple[Todo | None, Frame]
_Lexing = tuple[Automaton, automaton.State]
# What reads the next characters, and the item that resumes after it.
_Reading = tuple[tree.Chars | Value | _Lexing, Todo | None, Frame]


@dataclass(eq=False, slots=True)
class State:
    """All that may follow the text so far. `following` caches its transitions."""

    readings: frozenset[_Reading]
    accepts: bool
    values: list[tuple[Value, _Item]]
    following: dict[str, "State"] = field(default_factory=dict)


_ACCEPT = Todo(tree.EMPTY, 1, 1, None)
OUTSIDE = Frame("")


def grammar_checker(grammar: Grammar, vocabulary: Vocabulary) -> Callable[[str], None]:
    readers: dict[Value, ValueReader] = {}

    def as_text(leaf: Node) -> Node:
        if isinstance(leaf, Value):
            readers[leaf] = ValueReader(leaf)
            return readers[leaf].in_context()
        if isinstance(leaf, Terminal) and leaf.lazy:
            return Terminal(tree.shortest(leaf.pattern))
        return Terminal(spelled(leaf, vocabulary)) if isinstance(leaf, Tokens) else leaf

    return Recognizer(grammar.spelled_out().with_leaves(as_text), readers).check


class Recognizer:
    """For a grammar without `Tokens`, lazy terminals or anything to ignore."""

    def __init__(self, grammar: Grammar, readers: dict[Value, ValueReader]) -> None:
        self._grammar = grammar
        self._readers = readers
        self._forget()

    def _forget(self) -> None:
        self._automaton = cache(Automaton)
        self._todo = cache(Todo)
        self._frames: dict[object, Frame] = {}
        self._states: dict[object, State] = {}
        self.start = self._close([], [(self._then(Call(self._grammar.start), _ACCEPT), OUTSIDE)])

    @property
    def is_full(self) -> bool:
        return len(self._states) > MAX_STATES

    def check(self, text: str) -> None:
        if self.is_full:
            self._forget()
        state = self.start
        resuming: dict[int, list[_Item]] = {}
        failure = None
        for at, character in enumerate(text):
            for value, item in state.values:
                try:
                    for end in self._readers[value].ends(text, at):
                        resuming.setdefault(end, []).append(item)
                except Violation as violation:
                    failure = violation
            state = state.following.get(character) or self.step(state, character)
            if at + 1 in resuming:
                resumed = self._close(state.readings, resuming.pop(at + 1))
                state = self._state(resumed.readings, resumed.accepts or state.accepts)
                failure = None
            elif not state.readings and not state.accepts and not resuming:
                place = Scanner(text).place(at)
                raise failure or Violation(f"the output leaves the grammar at its {place}")
        if not state.accepts:
            raise failure or Violation("the output ends before the grammar does")

    def step(self, state: State, character: str) -> State:
        readings: list[_Reading] = []
        items = []
        for reader, todo, frame in state.readings:
            if isinstance(reader, tuple):
                moved = reader[0].step(reader[1], character)
                if moved.formula:
                    readings.append(((reader[0], moved), todo, frame))
                if moved.accepts:
                    items.append((todo, frame))
            elif isinstance(reader, tree.Chars) and charsets.contains(
                reader.ranges, ord(character)
            ):
                items.append((todo, frame))
        state.following[character] = self._close(readings, items)
        return state.following[character]

    def _then(self, node: Node, rest: Todo | None) -> Todo | None:
        if isinstance(node, tree.Repeat):
            return self._todo(node.body, node.min_count, node.max_count, rest)
        if not isinstance(node, tree.Sequence):
            return self._todo(node, 1, 1, rest)
        for item in reversed(node.items):
            rest = self._then(item, rest)
        return rest

    def _close(self, carried: Iterable[_Reading], items: list[_Item]) -> State:
        """Follow `items` until each waits for a character."""
        key = frozenset(carried), frozenset(items)
        if key in self._states:
            return self._states[key]
        readings = list(key[0])
        opened: dict[str, Frame] = {}
        seen: set[_Item] = set()
        while items:
            if (item := items.pop()) in seen:
                continue
            seen.add(item)
            todo, frame = item
            if todo is None:
                items += frame.returns
                continue
            if todo is _ACCEPT:
                continue
            node, rest = todo.node, todo.rest
            if todo.min_count == 0:
                items.append((rest, frame))
            if todo.max_count != 1:
                rest = self._todo(
                    node, max(todo.min_count - 1, 0), todo.max_count and todo.max_count - 1, rest
                )
            match node:
                case tree.Chars() | Value():
                    readings.append((node, rest, frame))
                case Terminal():
                    lexer = self._automaton(node.pattern)
                    readings.append(((lexer, lexer.start), rest, frame))
                    if lexer.start.accepts:
                        items.append((rest, frame))
                case Call():
                    callee = opened.setdefault(node.name, Frame(node.name))
                    callee.returns.add((rest, frame))
                    items.append((self._then(self._grammar.rules[node.name], None), callee))
                    if (None, callee) in seen:  # It has already matched nothing here.
                        items.append((rest, frame))
                case tree.Either():
                    items += [(self._then(option, rest), frame) for option in node.items]
                case _:
                    items.append((self._then(node, rest), frame))
        shared = self._share(set(opened.values()))
        renamed = frozenset((by, todo, shared.get(frame, frame)) for by, todo, frame in readings)
        self._states[key] = self._state(renamed, (_ACCEPT, OUTSIDE) in seen)
        return self._states[key]

    def _state(self, readings: frozenset[_Reading], accepts: bool) -> State:
        if (readings, accepts) not in self._states:
            values = [(by, (todo, frame)) for by, todo, frame in readings if isinstance(by, Value)]
            self._states[readings, accepts] = State(readings, accepts, values)
        return self._states[readings, accepts]

    def _share(self, opened: set[Frame]) -> dict[Frame, Frame]:
        """For each new frame, the one kept for all that return alike."""
        for frame in opened:
            # A call that ends a rule returns where that rule does: right recursion stays flat.
            callers = _reachable(frame, lambda todo, _: todo is None)
            frame.returns = {item for caller in callers for item in caller.returns if item[0]}
        shared = {}
        for frame in opened:
            outline = frozenset(
                (part.rule, todo, caller.rule if caller in opened else caller)
                for part in _reachable(frame, lambda _, caller: caller in opened)
                for todo, caller in part.returns
            )
            shared[frame] = self._frames.setdefault((frame.rule, outline), frame)
        for frame in opened:
            frame.returns = {(todo, shared.get(caller, caller)) for todo, caller in frame.returns}
        return shared


def _reachable(frame: Frame, follows: Callable[[Todo | None, Frame], bool]) -> set[Frame]:
    found, waiting = {frame}, [frame]
    while waiting:
        for todo, caller in waiting.pop().returns:
            if caller not in found and follows(todo, caller):
                found.add(caller)
                waiting.append(caller)
    return found
