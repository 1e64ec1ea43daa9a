"""Splits a growing text into a model's thoughts and its answer."""

from triton_stencil.constraints.thinking import Phase


class ThoughtSplitter:
    def __init__(self, start: str, end: str, begun: bool) -> None:
        self._start, self._end = start, end
        self._phase = Phase.THOUGHTS if begun else Phase.BEFORE
        # Text that may be the beginning of a marker.
        self._held = ""

    def split(self, text: str, last: bool) -> tuple[str, str]:
        """Return what `text` adds to the thoughts, and to the answer."""
        text, self._held, thoughts = self._held + text, "", ""
        if self._phase is Phase.BEFORE:
            if text.startswith(self._start):
                text, self._phase = text.removeprefix(self._start), Phase.THOUGHTS
            elif self._start.startswith(text) and not last:
                self._held = text
                return "", ""
            else:
                self._phase = Phase.ANSWER
        if self._phase is Phase.THOUGHTS:
            thoughts, ended, text = text.partition(self._end)
            if ended:
                self._phase = Phase.GAP
            elif not last:
                sizes = range(len(self._end) - 1, 0, -1)
                size = next((n for n in sizes if thoughts.endswith(self._end[:n])), 0)
                thoughts, self._held = thoughts[: len(thoughts) - size], self._end[:size]
        if self._phase is Phase.GAP and (text := text.lstrip("\n")):
            self._phase = Phase.ANSWER
        return thoughts, text
