"""The shortest text of an expression or a rule, and of what is left of a terminal."""

import heapq
import string
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from triton_stencil.constraints.grammar.model import Call, Terminal
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.automaton import (
    Automaton,
    Continuation,
    Formula,
    Negation,
    State,
)
from triton_stencil.constraints.regex.tree import Node

# No context holds a longer text.
MAX_CHARACTERS = 4_000_000
MAX_SEARCHED_STATES = 5000
# In the order in which they are taken, so that filler looks like filler.
_FILLERS = f"x0{string.printable}"
# How many characters these words are let off. Each is one token, and claims the least.
_DISCOUNTS = {"null": 3.5, "false": 1.5}

# None stands for no text at all.
Text = str | None


def length_of(text: str) -> float:
    return len(text) - sum(text.count(word) * less for word, less in _DISCOUNTS.items())


def least(texts: Iterable[Text]) -> Text:
    found = (text for text in texts if text is not None)
    return min(found, key=lambda text: (length_of(text), text), default=None)


def joined(texts: Iterable[Text]) -> Text:
    parts = []
    for text in texts:
        if text is None:
            return None
        parts.append(text)
    return "".join(parts) if sum(map(len, parts)) <= MAX_CHARACTERS else None


def fillers(ranges: charsets.Ranges) -> Iterator[str]:
    """Some characters of a set, the best filler first."""
    yield from (one for one in _FILLERS if charsets.contains(ranges, ord(one)))
    yield from (chr(first) for first, _ in ranges)


class Shortest:
    """Finds shortest texts in one grammar, and remembers them. `body_of` gives a rule by name."""

    def __init__(self, body_of: Callable[[str], Node] = lambda name: tree.NOTHING) -> None:
        self._body_of = cache(body_of)
        self._rules: dict[str, Text] = {}
        self._of_pattern = cache(self._pattern_text)
        self._hint = cache(self._lower_bound)
        self.rest_of = cache(self._search)

    def of(self, node: Node, times: int = 1) -> Text:
        return self._repeated(node, times, self._text)

    def _text(self, node: Node) -> Text:
        if isinstance(node, Call):
            if node.name not in self._rules:
                self._solve(node.name)
            return self._rules[node.name]
        if isinstance(node, Terminal):
            return self._of_pattern(node.pattern)
        return self._combined(node, self._text)

    def _pattern_text(self, node: Node) -> Text:
        return self._combined(node, self._of_pattern)

    def _combined(self, node: Node, text_of: Callable[[Node], Text]) -> Text:
        match node:
            case tree.Chars():
                return next(fillers(node.ranges))
            case tree.Sequence():
                return joined(map(text_of, node.items))
            case tree.Either():
                return least(map(text_of, node.items))
            case tree.Repeat():
                return self._repeated(node.body, node.min_count, text_of)
        automaton = Automaton(node)
        return self.rest_of(automaton, automaton.start)

    @staticmethod
    def _repeated(node: Node, times: int, text_of: Callable[[Node], Text]) -> Text:
        text = text_of(node) if times else ""
        return None if text is None or len(text) * times > MAX_CHARACTERS else text * times

    def _solve(self, name: str) -> None:
        """Rules may be recursive, so theirs are improved in rounds until none changes."""
        names, self._rules[name] = [name], None
        for known in names:
            for call in _needed_calls(self._body_of(known)):
                if call not in self._rules:
                    names.append(call)
                    self._rules[call] = None
        has_changed = True
        while has_changed:
            has_changed = False
            for known in reversed(names):
                text = least([self._rules[known], self._text(self._body_of(known))])
                has_changed |= text != self._rules[known]
                self._rules[known] = text

    def _search(self, automaton: Automaton, start: State) -> Text:
        """A* over the states. Without an intersection or a complement, the first hint is right."""
        waiting, seen = [(0, 0, 0, "", start)], {start}
        while waiting and len(seen) < MAX_SEARCHED_STATES:
            *_, text, state = heapq.heappop(waiting)
            if (hint := self._hint(state.formula)) is None:
                continue
            end = state
            for character in hint:
                end = automaton.step(end, character)
            if end.accepts:
                return text + hint
            firsts = (next(fillers(group)) for group in automaton.alphabet)
            for character in sorted(firsts, key=lambda one: _FILLERS.find(one) % 256):
                after = automaton.step(state, character)
                if after not in seen and (hint := self._hint(after.formula)) is not None:
                    seen.add(after)
                    entry = len(text) + len(hint), -len(text), len(seen), text + character, after
                    heapq.heappush(waiting, entry)
        return None

    def _lower_bound(self, formula: Formula) -> Text:
        """A text that is no longer than the shortest match, and may be it."""
        hints = ([self._chain_hint(one) for one in clause] for clause in formula)
        return least(
            None if None in texts else max(filter(None, texts), key=_longest, default="")
            for texts in hints
        )

    def _chain_hint(self, link: Continuation | None) -> Text:
        texts = []
        while link and not isinstance(link.head, Negation):
            if isinstance(link.head, Node):
                texts.append(self._repeated(link.head, link.min_count, self._of_pattern))
            else:
                texts.append(self._hint(link.head))
            link = link.rest
        return joined(texts)


def _longest(text: str) -> tuple[int, str]:
    return len(text), text


def _needed_calls(node: Node) -> Iterator[str]:
    if isinstance(node, Call):
        yield node.name
    elif not isinstance(node, tree.Repeat) or node.min_count:
        for child in node.children:
            yield from _needed_calls(child)
