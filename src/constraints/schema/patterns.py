"""The regex package, with its errors given a place in the schema."""

from functools import lru_cache

from triton_stencil.constraints.regex import UnsupportedPattern, json_string_terminal, searcher
from triton_stencil.constraints.regex.terminal import Spelling, as_json
from triton_stencil.constraints.schema.shapes import SchemaPath, pointer
from triton_stencil.errors import InvalidRequest


@lru_cache(2048)
def pattern_terminal(pattern: str, spell: Spelling) -> str | None:
    """None for a valid pattern that no automaton can hold."""
    try:
        return json_string_terminal(pattern, spell)
    except UnsupportedPattern:
        return None


def require_valid(pattern: str, place: SchemaPath) -> None:
    try:
        if pattern_terminal(pattern, as_json) is None:
            searcher(pattern)
    except InvalidRequest as error:
        raise InvalidRequest(f"{pointer(place)}: {error}") from None
