"""Names the places in an answer that were cut short or filled in to close it."""

from collections.abc import Sequence

from triton_stencil.engine.outputs import Edit
from triton_stencil.engine.values import Value
from triton_stencil.matching.spelling.lexer import NUMBER_BYTES
from triton_stencil.matching.vocabulary import Vocabulary

# What a model writes before a value shows nothing of it.
_OPENINGS = b" \t\r\n\"':,[{(="


def closed_places(
    values: list[Value], edits: Sequence[Edit], tokens: list[int], vocabulary: Vocabulary
) -> dict[str, list[str]]:
    """As JSON pointers. It leaves out what is inside a filled value, and the objects around one."""
    cut: list[Value] = []
    filled: list[Value] = []
    for edit in edits:
        for value in values:
            if value.first > edit.end or value.last < edit.start:
                continue
            own = vocabulary.text(tokens[value.first : edit.start]).strip(_OPENINGS)
            is_ours = value.last < edit.end or edit.end == len(tokens)
            if is_ours and not own:
                filled += [] if filled and _holds(filled[-1], value) else [value]
            elif value.first < edit.start and not _had_ended(value, edit.following):
                cut.append(value)
    listed = cut + filled
    cut = [v for v in cut if v.kind != "object" or not any(_holds(v, one) for one in listed)]
    if not (cut or filled):  # Further calls may be missing, or more thoughts.
        return {"cut": [""], "filled": []}
    pointers = ([value.pointer for value in values] for values in (cut, filled))
    return dict(zip(("cut", "filled"), (list(dict.fromkeys(p)) for p in pointers), strict=True))


def _holds(outer: Value, inner: Value) -> bool:
    return inner.pointer.startswith(f"{outer.pointer}/")


def _had_ended(value: Value, following: bytes) -> bool:
    """Whether the model itself had gone on to end the value there."""
    if value.kind == "word":
        return bool(following) and following[0] not in NUMBER_BYTES and not following[:1].isalpha()
    return value.kind in ("string", "name") and following.startswith(b'"')
