"""What a schema asks of a string, as expressions over the string's own characters."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from triton_stencil.constraints.grammar.summary import Branch
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.tree import Node, UnsupportedPattern
from triton_stencil.constraints.schema.formats import FORMATS

_LONGEST = 2**31 - 2


class StringRules(NamedTuple):
    """The length and the patterns of a string, with its `format` as one more pattern."""

    min_length: int
    max_length: int | None
    # The string matches each of these whole.
    patterns: list[Node]
    # Whether that is all that the schema asks.
    exact: bool

    @property
    def has_length(self) -> bool:
        return self.min_length > 0 or self.max_length is not None

    @property
    def is_empty(self) -> bool:
        return self.max_length is not None and self.max_length < self.min_length


def string_rules(branch: Branch) -> StringRules:
    formats = [FORMATS[name] for name in branch.all("format") if name in FORMATS]
    patterns = [_matching(pattern, whole=False) for pattern in branch.all("pattern")]
    patterns += [_matching(format.pattern, whole=True) for format in formats]
    min_length = min(int(max(branch.all("minLength"), default=0)), _LONGEST)
    max_length = min(branch.all("maxLength"), default=_LONGEST)
    exact = (
        None not in patterns
        and not any(format.checked_later or format.max_length for format in formats)
        and branch.keywords("string") <= {"minLength", "maxLength", "pattern", "format"}
    )
    held = [pattern for pattern in patterns if pattern]
    return StringRules(min_length, int(max_length) if max_length < _LONGEST else None, held, exact)


@lru_cache(maxsize=256)
def _matching(pattern: str, whole: bool) -> Node | None:
    with suppress(UnsupportedPattern):
        node = parse(pattern, "javascript")
        return without_looks(node if whole else tree.containing(node))
    return None
