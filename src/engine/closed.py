"""Names the places in an answer that were cut short or filled in to close it."""

from collections.abc import Sequence

from triton_stencil.engine.outputs import Edit
from triton_stencil.engine.values import Value, continues_word
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.matching.walker import shared_length

# What a model writes before a value shows nothing of it.
_OPENINGS = b" \t\r\n\"':,[{(="
_CLOSERS = b'"]}'


def closed_places(
    values: list[Value], edits: Sequence[Edit], tokens: list[int], vocabulary: Vocabulary
) -> dict[str, list[str]]:
    """As JSON pointers. A value that holds a listed one is left out, unless it is a cut list."""
    cut: list[Value] = []
    filled: list[Value] = []
    for edit in edits:
        touched = [
            value for value in values if value.first <= edit.end and value.last >= edit.start
        ]
        begun = [value for value in touched if value.first < edit.start]
        whole = _ended_anyway(begun, vocabulary.text(tokens[edit.start : edit.end]), edit.following)
        for value in (value for value in touched if value not in whole):
            is_ours = value.last < edit.end or edit.end == len(tokens)
            if is_ours and not vocabulary.text(tokens[value.first : edit.start]).strip(_OPENINGS):
                filled.append(value)
            elif value.first < edit.start:
                cut.append(value)
    pointers = (value.pointer for value in cut + filled)
    holders = {pointer[:end] for pointer in pointers for end, c in enumerate(pointer) if c == "/"}
    cut = [value for value in cut if value.kind == "array" or value.pointer not in holders]
    places = {
        "cut": list(dict.fromkeys(value.pointer for value in cut)),
        "filled": [value.pointer for value in filled if value.pointer not in holders],
    }
    # An answer whose values are all whole may still have lost further calls.
    was_ended = edits[-1].end == len(tokens)
    return places | {"cut": [""]} if was_ended and not (cut or filled) else places


def _ended_anyway(begun: list[Value], ours: bytes, models: bytes) -> list[Value]:
    """Those open values that the model had gone on to end just as we did. They come outer first."""
    ended, open_values = [], list(begun)
    if open_values and open_values[-1].kind == "word":
        if not models or continues_word(models):
            return []
        ended.append(open_values.pop())
    if open_values and open_values[-1].kind == "string" and not models.startswith(b'"'):
        return []
    shared = ours[: shared_length(ours, b"".join(models.split()))]
    count = len(shared) - len(shared.lstrip(_CLOSERS))
    return ended + open_values[max(0, len(open_values) - count) :]
