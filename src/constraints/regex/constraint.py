"""The `regex` constraint: a full match that both Python and JavaScript would confirm."""

from collections.abc import Callable
from contextlib import suppress

import interegular

from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.automaton import Automaton
from triton_stencil.constraints.regex.flatten import explore
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.terminal import OPTIONAL_SPACE, terminal
from triton_stencil.constraints.regex.tree import Node, UnsupportedPattern
from triton_stencil.errors import InvalidRequest, Violation
from triton_stencil.matching.plan import Plan

# Larger automata are left to llguidance, which builds only the states that it meets.
MAX_VALIDATED_STATES = 200
MAX_VALIDATED_LENGTH = 2000


def read_regex(pattern: str) -> Node:
    """Raises `InvalidRequest`, also for a pattern that nothing matches."""
    node = parse(pattern, "portable")
    if matches_nothing(node):
        raise InvalidRequest(
            "no text matches this pattern; look for an empty class, "
            "an anchor in the middle, or look-arounds that contradict each other"
        )
    return node


def plan_regex(pattern: str, spaced: bool) -> Plan:
    node = read_regex(pattern)
    automaton = Automaton(node)
    spaced = spaced and not automaton.step(automaton.start, " ").formula
    grammar = f"start: TEXT\nTEXT: {OPTIONAL_SPACE * spaced}{terminal(without_looks(node))}\n"
    return Plan("lark", grammar, notes=_notes(pattern, node), drops_space=spaced)


def regex_checker(pattern: str) -> Callable[[str], None]:
    automaton = Automaton(parse(pattern, "portable"))

    def check(text: str) -> None:
        if not automaton.matches(text):
            raise Violation("the output does not match the regex")

    return check


def matches_nothing(node: Node) -> bool:
    """By interegular's automaton, where that is small. False when it is not."""
    if not tree.holds(node, tree.Look, tree.Both, tree.Not):
        return node is tree.NOTHING
    try:
        return bool(explore(Automaton(node), MAX_VALIDATED_STATES).empty())
    except UnsupportedPattern:
        return False


def _notes(pattern: str, node: Node) -> tuple[str, ...]:
    unbounded = tree.lengths(node)[1] == float("inf")
    if len(pattern) <= MAX_VALIDATED_LENGTH:
        # interegular reads a part of the dialect, and fails in many ways on the rest.
        with suppress(Exception):
            unbounded = interegular.parse_pattern(pattern).lengths[1] is None
    if unbounded:
        return ("a repetition has no upper bound, so a model may run on until max_tokens",)
    return ()
