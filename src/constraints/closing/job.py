"""What a compile worker runs to close an answer."""

from collections.abc import Callable
from typing import Any

from cachetools import LRUCache

from triton_stencil.constraints.closing.completer import Completer
from triton_stencil.constraints.closing.cuts import Cutter
from triton_stencil.constraints.types import Cut, CutQuery
from triton_stencil.matching.vocabulary import Vocabulary

_completers: LRUCache[Any, Completer] = LRUCache(32)
# A stream asks again and again as its answer grows.
_cutters: LRUCache[str, Cutter] = LRUCache(512)


def find_cut(query: CutQuery, vocabulary: Vocabulary) -> Cut | None:
    """None if no whole value fits."""
    if (cutter := _cutters.get(query.answer_id)) is None:
        completer = _completers.get(query.constraint)
        if completer is None or completer.recognizer.is_full:
            completer = _completers[query.constraint] = Completer(query.constraint, vocabulary)
        cutter = Cutter(completer, vocabulary)
        if query.answer_id:
            _cutters[query.answer_id] = cutter
    cutter.read(query.tokens)
    method: Callable[..., Cut | None] = getattr(cutter, query.method)
    return method(*query.arguments)
