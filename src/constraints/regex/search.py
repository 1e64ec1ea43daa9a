"""JSON Schema's `pattern`: unanchored, with JavaScript's meaning."""

from collections.abc import Callable
from functools import lru_cache

import regex  # type: ignore[import-untyped]

from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.automaton import Automaton
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.terminal import Spelling, as_json, terminal
from triton_stencil.constraints.regex.tree import Node, UnsupportedPattern
from triton_stencil.errors import InvalidRequest, Violation

BACKTRACKING_SECONDS = 0.25


def json_string_terminal(pattern: str, spell: Spelling = as_json) -> str:
    """A Lark atom for the escaped body of exactly the strings in which `pattern` finds a match.

    Raises `InvalidRequest`, or `UnsupportedPattern` for a valid pattern that no automaton holds.
    """
    return terminal(_matching(pattern), spell)


@lru_cache(maxsize=1024)
def _matching(pattern: str) -> Node:
    try:
        node = tree.containing(parse(pattern, "javascript"))
    except UnsupportedPattern:
        _backtracking_searcher(pattern)  # The rest of the pattern has yet to be read.
        raise
    return without_looks(node)


@lru_cache(maxsize=256)
def searcher(pattern: str) -> Callable[[str], bool]:
    """Whether `pattern` finds a match, in one pass. Raises `InvalidRequest`.

    What no automaton holds runs under a time limit, past which the test raises `Violation`.
    """
    try:
        return Automaton(tree.containing(parse(pattern, "javascript"))).matches
    except UnsupportedPattern:
        return _backtracking_searcher(pattern)


def _backtracking_searcher(pattern: str) -> Callable[[str], bool]:
    def respell(found: regex.Match[str]) -> str:
        return rf"\g<{found[1]}>" if found[1] else r"\Z" if found[0] == "$" else found[0]

    spelled = regex.sub(r"\\k<(\w+)>|\\.|\[(?:\\.|[^\]\\])*\]|\$", respell, pattern)
    try:
        compiled = regex.compile(spelled, regex.ASCII)
    except regex.error as error:
        raise InvalidRequest(f"the pattern is not valid: {error.msg}; correct it") from None

    def search(text: str) -> bool:
        try:
            return compiled.search(text, timeout=BACKTRACKING_SECONDS) is not None
        except TimeoutError:
            raise Violation(
                f"the pattern {pattern!r} backtracks too long to be checked; simplify it"
            ) from None

    return search
