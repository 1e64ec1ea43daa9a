"""The whitespace that a JSON text has shown so far, and what that says of the rest."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

OPENERS, CLOSERS = (b"{", b"["), (b"}", b"]")


@dataclass(frozen=True, slots=True, eq=False)
class _Container:
    """Compared by identity, so that hashing a layout takes no longer when it is deeply nested."""

    parent: "_Container | None"
    indent: bytes  # Of the line on which it opened.
    first_gap: bytes | None
    comma_gap: bytes | None


# Equal containers are mostly the same object, so equal layouts mostly compare equal.
_container = lru_cache(1024)(_Container)


class Layout(NamedTuple):
    """An immutable position between two tokens of JSON."""

    # Where the request has fixed the layout: what follows each comma and colon, and nothing else.
    fixed_gap: bytes | None = None
    container: _Container | None = None
    last: bytes = b""  # The last punctuation, or empty after a key or a value.
    gap: bytes = b""  # The whitespace since then.
    indent: bytes = b""  # Of this line.
    colon_gap: bytes | None = None

    def after_gap(self, gap: bytes) -> "Layout":
        return self._replace(gap=self.gap + gap) if gap else self

    def after(self, byte: bytes) -> "Layout":
        """`byte` is punctuation, or begins a key or a value."""
        fixed, container, last, gap, indent, colon_gap = self
        if b"\n" in gap:
            indent = gap.rpartition(b"\n")[2]
        if last == b":" and b"\n" not in gap:
            colon_gap = gap
        elif last == b"," and container:
            container = _container(container.parent, container.indent, container.first_gap, gap)
        elif last in OPENERS and container and byte not in CLOSERS:
            container = _container(container.parent, container.indent, gap, container.comma_gap)
        if byte in OPENERS:
            container = _container(container, indent, None, None)
        elif byte in CLOSERS and container:
            container = container.parent
        last = byte if byte in b"{[,:" else b""
        return Layout(fixed, container, last, b"", indent, colon_gap)

    def missing_gap(self, byte: bytes) -> bytes | None:
        """The whitespace still to come before `byte`, or None if the text has not shown it."""
        whole = self._gap_before(byte)
        if whole is not None and whole.startswith(self.gap):
            return whole[len(self.gap) :]
        if byte in b",:":  # A model that would rather stop here would go on adding whitespace.
            return b""
        return None

    def _gap_before(self, byte: bytes) -> bytes | None:
        container, last = self.container, self.last
        if container is None:
            return self.gap
        if self.fixed_gap is not None:
            return self.fixed_gap if last in (b",", b":") else b""
        if last in OPENERS and byte in CLOSERS:
            return b""
        if last == b":":
            return self.colon_gap
        first = container.first_gap
        if first is None:
            return None
        line_break = b"\r\n" if b"\r\n" in first else b"\n" * (b"\n" in first)
        if last != b",":
            closing = line_break + container.indent if line_break else first
            return closing if byte in CLOSERS else b""
        if container.comma_gap is not None:
            return container.comma_gap
        return line_break + first.rpartition(b"\n")[2] if line_break else self.colon_gap
