"""A schema in a few plain lines, for a model to read.

- city (string): Where to look.
Optional:
- unit ("C" | "F", default "C"): The unit of the temperature.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.summary import Branch, SchemaSummary

# What is left out of the lines is still enforced.
MAX_LINES = 2000
MAX_DEPTH = 8
MAX_OPTIONS = 100
# A model that knows these can plan for them, and is not cut short by them.
_KEYWORDS = {
    "string": ("format", "pattern", "maxLength"),
    "integer": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
}

_as_json = partial(exact_json.dumps, ensure_ascii=False)


class Description:
    """Of a valid schema."""

    def __init__(self, schema: Any) -> None:
        self._root = SchemaSummary.of(schema)
        self._lines_left = MAX_LINES
        # The descriptions that the lines hold.
        self.texts: list[str] = []
        self.own_text = _text_of(self._root)
        self.type = _type_of(self._root)
        self.required = [key for key, is_needed in _keys_of(self._root).items() if is_needed]

    def lines(self) -> str:
        """A line for each key, the required ones first."""
        holder = _innermost(self._root)
        keys, lines = _keys_of(holder), list[str]()
        for wanted in (True, False):
            group = [key for key in keys if keys[key] is wanted]
            lines += ["Optional:"] if group and not wanted else []
            for key in group:
                lines += self._lines(key, holder.member(key), "", [_identity(holder)])
        return "\n".join(lines)

    def _lines(
        self, key: str, value: SchemaSummary, note: str, outer: list[set[int]]
    ) -> Iterator[str]:
        self._lines_left -= 1
        if self._lines_left < 0 or not value.branches:
            return
        holder, indent = _innermost(value), "  " * (len(outer) - 1)
        text = _text_of(value) or _text_of(holder)
        self.texts += [text] if text else []
        defaults = [default for branch in value.branches for default in branch.all("default")]
        note += f", default {_as_json(defaults[0])}" if defaults else ""
        yield f"{indent}- {key} ({_type_of(value)}{note}){': ' * bool(text)}{text}"
        if len(outer) < MAX_DEPTH and _identity(holder) not in outer:  # Else it is recursive.
            for inner, is_needed in _keys_of(holder).items():
                note = "" if is_needed else ", optional"
                yield from self._lines(
                    inner, holder.member(inner), note, [*outer, _identity(holder)]
                )


def _innermost(value: SchemaSummary) -> SchemaSummary:
    """For a list, or a list of lists, its items."""
    for _ in range(MAX_DEPTH):
        if not any(map(_is_list, value.of_kind("array"))):
            break
        value = value.item(0)
    return value


def _is_list(array: Branch) -> bool:
    """Whether one schema holds for all of its items."""
    return bool(array.all("items")) and not array.leading_items


def _identity(value: SchemaSummary) -> set[int]:
    return {id(keys) for branch in value.branches for keys in branch.all("properties")}


def _keys_of(value: SchemaSummary) -> dict[str, bool]:
    """Each declared key, and whether it is required."""
    objects = value.of_kind("object")
    keys = dict.fromkeys(key for branch in objects for key in branch.keys)
    return {key: all(key in branch.required for branch in objects) for key in keys}


def _text_of(value: SchemaSummary) -> str:
    texts = (text for branch in value.branches for text in branch.all("description"))
    return " ".join(dict.fromkeys(text.strip() for text in texts if isinstance(text, str)))


def _type_of(value: SchemaSummary, depth: int = 0) -> str:
    names = (name for branch in value.branches for name in _names(branch, depth))
    return " | ".join(dict.fromkeys(names))


def _names(branch: Branch, depth: int) -> Iterator[str]:
    if branch.listed is not None:
        yield from map(_as_json, branch.listed[:MAX_OPTIONS])
        yield from ["..."] if branch.listed[MAX_OPTIONS:] else []
        return
    if not branch.all("type"):
        yield "object" if branch.keys else "any"
        return
    for kind in sorted(branch.kinds - ({"integer"} if "number" in branch.kinds else set())):
        name = kind
        if kind == "array" and _is_list(branch) and depth < 2:
            name = (
                f"list of {_type_of(SchemaSummary(branch.references, branch.item(0)), depth + 1)}"
            )
        keywords = _KEYWORDS.get("integer" if kind == "number" else kind, ())
        yield ", ".join([name, *(f"{word} {one}" for word in keywords for one in branch.all(word))])
