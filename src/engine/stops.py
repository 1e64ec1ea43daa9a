"""Finds stop strings in a growing text."""

from bisect import bisect_right
from collections.abc import Sequence

from triton_stencil.errors import InvalidRequest
from triton_stencil.request.fields import quoted


class StopScanner:
    """Passes text on up to the first stop string, and holds back what may yet become one."""

    def __init__(self, stops: Sequence[str], include: bool = False) -> None:
        self._stops = stops
        self._sorted = sorted(stops)
        self._initials = {stop[0] for stop in stops}
        self._include = include
        self._held = ""
        # The stop string that ended the text, if one did.
        self.found = ""

    def feed(self, text: str, may_stop: bool = True) -> str:
        """Return the text that can be sent. Without `may_stop`, no stop string ends in `text`."""
        if not self._held and self._initials.isdisjoint(text):
            return text
        searched, text = len(self._held), self._held + text
        if may_stop and (matches := self._matches(text, searched)):
            # As in vLLM: the one that ends first, and among those the first in the request.
            end, self.found = min(matches, key=lambda match: match[0])
            self._held = ""
            return text[: end if self._include else end - len(self.found)]
        cut = next((at for at in range(len(text)) if self._begins_stop(text, at)), len(text))
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        """Return what was held back. No stop string spans this point."""
        held, self._held = self._held, ""
        return held

    def _matches(self, text: str, searched: int) -> list[tuple[int, str]]:
        """Each stop string that ends after the first `searched` characters, and where."""
        starts = ((text.find(s, max(0, searched - len(s) + 1)), s) for s in self._stops)
        return [(start + len(stop), stop) for start, stop in starts if start >= 0]

    def _begins_stop(self, text: str, at: int) -> bool:
        if text[at] not in self._initials:
            return False
        place = bisect_right(self._sorted, tail := text[at:])
        return place < len(self._sorted) and self._sorted[place].startswith(tail)


def cut_by_stop(stop: str, field: str) -> InvalidRequest:
    """The error for a stop string that fell inside a constrained value."""
    return InvalidRequest(
        f"stop: {quoted(stop)} came before the end of the value that {field} asks for; "
        "remove it from stop"
    )
