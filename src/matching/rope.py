"""An immutable text that is cheap to extend."""

from typing import NamedTuple

_SMALL = 32


class Rope(NamedTuple):
    """It shares its start with the ropes that it grew from."""

    before: "Rope | None" = None
    piece: bytes = b""
    length: int = 0

    def plus(self, text: bytes) -> "Rope":
        before: Rope | None = self
        length = self.length + len(text)
        # Pieces merge as the digits of a binary counter carry, so there are few of them.
        while before is not None and len(before.piece) <= max(2 * len(text), _SMALL):
            text = before.piece + text
            before = before.before
        return Rope(before, text, length)

    def since(self, start: int) -> bytes:
        rope, text = self, self.piece
        while self.length - len(text) > start and rope.before is not None:
            rope = rope.before
            text = rope.piece + text
        return text[start - self.length + len(text) :]
