"""Follows a text through a constraint's grammar, and finds the shortest way to end it."""

import heapq
from functools import cache
from itertools import islice
from typing import NamedTuple

from triton_stencil.constraints.closing.rules import LazyRules
from triton_stencil.constraints.closing.shortest import Shortest, Text, fillers, joined, least
from triton_stencil.constraints.compile import write_plan
from triton_stencil.constraints.grammar.link_lark import read_lark
from triton_stencil.constraints.grammar.model import Grammar, Value, with_terminals
from triton_stencil.constraints.grammar.read_gbnf import read_gbnf
from triton_stencil.constraints.grammar.recognizer import OUTSIDE, Frame, Recognizer, State, Todo
from triton_stencil.constraints.grammar.write_lark import write_lark
from triton_stencil.constraints.grammar.xml_values import NOTATIONS
from triton_stencil.constraints.tags.formats import read_tag
from triton_stencil.constraints.tags.language import TagLanguage
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.guard import Guard, compile_guard
from triton_stencil.matching.vocabulary import Vocabulary

# For a set's next item: how many texts are tried, and how many characters of each kind.
MAX_TRIES = 2000
CHARACTERS_TRIED = 12
# These only spell the same value in another way.
_RESPELLING = frozenset(" \t\r\n\\")


class Point(NamedTuple):
    """Where a text has got to."""

    state: State
    guard: Guard | None


class Completer:
    """For a constraint that has compiled. Raises `InvalidRequest` if its end cannot be found."""

    def __init__(self, constraint: Constraint, vocabulary: Vocabulary) -> None:
        plan = write_plan(constraint, vocabulary)
        lark = plan.grammar if constraint.kind in ("json", "regex", "choice") else None
        rules = LazyRules(lark or _as_lark(constraint, vocabulary), vocabulary)
        self.recognizer = Recognizer(Grammar(rules, "start"), {})
        self._shortest = Shortest(rules.way_out)
        self._after_frame: dict[Frame, Text] = {OUTSIDE: ""}
        self._from_state = cache(self._shortest_from)
        guard = compile_guard(plan.guard, vocabulary)() if plan.guard else None
        self.start = Point(self.recognizer.start, guard)

    def after(self, point: Point, text: str) -> Point:
        guard = point.guard and point.guard.feed(text.encode())
        return Point(self._advance(point.state, text), guard)

    def allows(self, point: Point, text: str) -> bool:
        """By the grammar alone."""
        state = self._advance(point.state, text)
        return bool(state.readings) or state.accepts

    def closing(self, point: Point) -> Text:
        """The shortest text that makes the value whole, or None if none was found."""
        text = self._from_state(point.state)
        if text is None or point.guard is None:
            return text
        done: list[str] = []
        while text:
            if (member := self._next_member(point)) is None:
                return None
            done.append(member)
            point = self.after(point, member)
            text = self._from_state(point.state)
        return "".join(done)

    def _advance(self, state: State, text: str) -> State:
        for character in text:
            state = state.following.get(character) or self.recognizer.step(state, character)
        return state

    def _next_member(self, start: Point) -> Text:
        """The start of a closing, up to a comma. It repeats no key, and no item of a set."""
        waiting, tries = [(0, 0, "", start)], 0
        while waiting and tries < MAX_TRIES:
            *_, text, point = heapq.heappop(waiting)
            way = self._from_state(point.state) or ""
            way = way[: way.find(",") + 1 or None]
            if text.endswith(",") or not _is_banned(point.guard, way):
                return text if text.endswith(",") else text + way
            for character in self._next_characters(point.state):
                tries += 1
                if _is_banned(point.guard, character):
                    continue
                after = self.after(point, character)
                if (rest := self._from_state(after.state)) is not None:
                    heapq.heappush(waiting, (len(text) + len(rest), tries, text + character, after))
        return None

    def _next_characters(self, state: State) -> list[str]:
        found: set[str] = set()
        for reader, *_ in state.readings:
            assert isinstance(reader, tuple)
            for group in reader[0].alphabet:
                if reader[0].step(reader[1], chr(group[0][0])).formula:
                    found.update(islice(fillers(group), CHARACTERS_TRIED))
        return sorted(found - _RESPELLING, key=lambda one: (not one.isalnum(), one))

    def _shortest_from(self, state: State) -> Text:
        if state.accepts:
            return ""
        texts = []
        for reader, todo, frame in state.readings:
            assert isinstance(reader, tuple)
            rest = self._shortest.rest_of(*reader)
            texts.append(joined([rest, self._of_todo(todo), self._of_frame(frame)]))
        return least(texts)

    def _of_todo(self, todo: Todo | None) -> Text:
        texts = []
        while todo:
            texts.append(self._shortest.of(todo.node, todo.min_count))
            todo = todo.rest
        return joined(texts)

    def _of_frame(self, start: Frame) -> Text:
        """What must follow once the frame's rule has ended. Left recursion makes cycles."""
        known = self._after_frame
        frames = [] if start in known else [start]
        for frame in frames:
            known[frame] = None
            frames += {caller for _, caller in frame.returns} - {*frames} - known.keys()
        has_changed = bool(frames)
        while has_changed:
            has_changed = False
            for frame in reversed(frames):
                ways = (joined([self._of_todo(todo), known[to]]) for todo, to in frame.returns)
                text = least([known[frame], *ways])
                has_changed |= text != known[frame]
                known[frame] = text
        return known[start]


def _is_banned(guard: Guard | None, text: str) -> bool:
    for character in text if guard else ():
        assert guard is not None
        if guard.bans(data := character.encode()):
            return True
        guard = guard.feed(data)
    return False


def _as_lark(constraint: Constraint, vocabulary: Vocabulary) -> str:
    """Also for what goes to xgrammar. Our recognizer has no lexer that could split it wrongly."""
    if constraint.kind == "structural_tag":
        grammar = TagLanguage(
            read_tag(constraint.source), vocabulary, True, constraint.style
        ).grammar
    elif constraint.kind == "lark":
        grammar = read_lark(constraint.source, vocabulary).spelled_out()
    else:
        grammar = read_gbnf(constraint.source, vocabulary)
        rules = {name: with_terminals(body) for name, body in grammar.rules.items()}
        grammar = Grammar(rules, grammar.start)
    for node in grammar.nodes():
        if isinstance(node, Value) and node.notation in NOTATIONS:
            raise InvalidRequest(
                f"a schema that is too rich for a grammar of {node.notation} cannot be closed; "
                'simplify it, or send "cut"'
            )
    return write_lark(grammar, constraint.style).grammar
