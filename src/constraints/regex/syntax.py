"""Reads the one regex dialect: what Python or JavaScript accepts, less back-references."""

import re
import unicodedata
from typing import Literal

from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.charsets import Ranges
from triton_stencil.constraints.regex.tree import Look, Node, UnsupportedPattern
from triton_stencil.constraints.scanner import Scanner

# Where Python and JavaScript differ: JavaScript's meaning, or only what both match.
Meaning = Literal["javascript", "portable"]

_COUNTS = re.compile(r"\{(?=,?[0-9]|,\})([0-9]{0,30})(,?)([0-9]{0,30})\}")
_FLAGS = re.compile(r"\?([aimsux]*)(?:-([imsx]+))?([:)])")
_PREAMBLE = re.compile(r"(?:\s|\(\?[aimsux]+\))*")
_NAME = re.compile(r"\?P?<(?![0-9])[\w$]+>")
_LOOK = re.compile(r"\?(<?)([=!])")
_COMMENT = re.compile(r"\(\?#[^)]*\)")
_VERBOSE_FILLER = re.compile(r"(?:[ \t\n\r\f\v]|#[^\n]*)+")
_REFERENCE = re.compile(r"\\(?![0-3][0-7]{2})[1-9]|\\k<[\w$]+>|\(\?P=\w+\)|\(\?\(\w+\)")
_PROPERTY = re.compile(r"([pP])(?:\{([\w =&.-]+)\}|([A-Z]))")
_SURROGATES = re.compile(r"u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)
_HEX = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|[ux]\{([0-9a-fA-F]+)\}")
_OCTAL = re.compile(r"[0-3][0-7]{0,2}|[4-7][0-7]?")
_CONTROL = re.compile(r"c([A-Za-z])")
_NAMED = re.compile(r"N\{([^}]+)\}")
_POSIX = re.compile(r"\[:[a-z]+:\]")
_ESCAPES = {"a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}


def parse(pattern: str, meaning: Meaning, flags: str = "") -> Node:
    """Raises `InvalidRequest`, or `UnsupportedPattern` for what needs backtracking."""
    reader = _RegexReader(pattern, meaning, flags)
    node = tree.either(reader.between_bars(reader.sequence))
    if not reader.done():
        raise reader.error(r"this ) closes nothing; write \) for the character")
    return node


class _RegexReader(Scanner):
    def __init__(self, pattern: str, meaning: Meaning, flags: str) -> None:
        super().__init__(pattern)
        self.portable = meaning == "portable"
        self.flags = set(flags)
        # Under a negation a class is widened to either language's, so both accept the result.
        self.negated = False

    def place(self, at: int) -> str:
        return super().place(at) if "\n" in self.text else f"column {at + 1}"

    def unsupported(self, feature: str, remedy: str) -> UnsupportedPattern:
        return UnsupportedPattern(f"{self.place(self.at)}: {feature} cannot be enforced; {remedy}")

    def sequence(self) -> Node:
        items = []
        self.skip_filler()
        while not self.done() and not self.sees("|", ")"):
            items.append(self.repeated())
            self.skip_filler()
        return tree.sequence(items)

    def skip_filler(self) -> None:
        while self.read(_COMMENT) or ("x" in self.flags and self.read(_VERBOSE_FILLER)):
            pass

    def repeated(self) -> Node:
        start = self.at
        is_anchor = self.sees("^", "$", r"\b", r"\B")
        atom = None if self.quantifier(_COUNTS) else self.atom()
        self.skip_filler()
        counts = self.quantifier(_COUNTS)
        if atom is None or (counts and is_anchor):
            raise self.error(
                "there is nothing here to repeat; put a backslash before a literal * + ? or {, "
                "and write (?:a+)* to repeat a repetition",
                start,
            )
        if counts is None:
            return atom
        if self.sees("+"):
            raise self.unsupported("a possessive quantifier", "remove this +")
        return tree.repeat(atom, *counts, lazy=self.take("?"))

    def atom(self) -> Node:
        if _REFERENCE.match(self.text, self.at):
            raise self.unsupported("a back-reference", "list the alternatives instead")
        if self.take("("):
            return self.group()
        if self.take("["):
            return tree.chars(self.bracketed())
        if self.take("."):
            newlines = self.choose(charsets.JAVASCRIPT_NEWLINES, charsets.NEWLINE, opposite=True)
            return tree.chars(charsets.complement(() if "s" in self.flags else newlines))
        if self.sees("^", "$"):
            return self.line_edge(behind=self.next_character() == "^")
        if self.take(r"\A"):
            return tree.START
        if self.take(r"\Z") or self.take(r"\z"):
            return tree.END
        if self.take(r"\b"):
            return self.word_edge(present=True)
        if self.take(r"\B"):
            return self.word_edge(present=False)
        member = self.member()
        if isinstance(member, int):
            member = self.cased(charsets.union([(member, member)]))
        return tree.chars(member)

    def group(self) -> Node:
        start = self.at - 1
        outer = self.flags, self.negated
        if look := self.read(_LOOK):
            self.negated ^= look[2] == "!"
        elif flags := self.read(_FLAGS):
            self.flags = (self.flags | set(flags[1])) - set(flags[2] or "")
            if flags[3] == ")":
                if not flags[1] or flags[2] or not _PREAMBLE.fullmatch(self.text, 0, start):
                    raise self.error("put flags at the start, or scope them: (?i:abc)", start)
                if self.quantifier(_COUNTS):
                    raise self.error("flags cannot be repeated; remove the quantifier", start)
                return tree.EMPTY
        elif self.sees("?>"):
            raise self.unsupported("an atomic group", "write (?: instead")
        elif not self.read(_NAME) and self.sees("?"):
            raise self.error("unknown kind of group; write (?:...) for a plain one", start)
        with self.nested(start):
            body = tree.either(self.between_bars(self.sequence))
        if not self.take(")"):
            raise self.error(r"this ( is never closed; add ), or write \( for the character", start)
        self.flags, self.negated = outer
        return Look(body, behind=bool(look[1]), negated=look[2] == "!") if look else body

    def line_edge(self, behind: bool) -> Node:
        if "m" in self.flags:
            newlines = self.choose(charsets.JAVASCRIPT_NEWLINES, charsets.NEWLINE)
            return Look(tree.chars(charsets.complement(newlines)), behind, negated=True)
        if behind:
            return tree.START
        if self.portable and self.negated:  # Python's $ also holds before a final newline.
            ending = tree.sequence([tree.repeat(tree.literal("\n"), 0, 1), tree.END])
            return Look(ending, behind=False, negated=False)
        return tree.END

    def word_edge(self, present: bool) -> Node:
        def side(behind: bool, word: bool) -> Node:
            return Look(tree.chars(self.shorthand("w", opposite=not word)), behind, not word)

        return tree.either(
            tree.sequence([side(True, word), side(False, word != present)])
            for word in (True, False)
        )

    def bracketed(self) -> Ranges:
        start = self.at - 1
        inverted = self.take("^")
        self.negated ^= inverted
        spans: list[tuple[int, int]] = []
        classes: list[tuple[int, int]] = []
        # A leading ] is a member in Python, and closes the class in JavaScript.
        if self.portable and self.sees("]") and "]" in self.text[self.at + 1 :]:
            spans.append(self.span(self.member(), classes))
        while not self.take("]"):
            if self.done():
                raise self.error(
                    r"this [ is never closed; add ], or write \[ for the character", start
                )
            if self.portable and _POSIX.match(self.text, self.at):
                raise self.error(r"POSIX classes are not read; write a range or \p{...}")
            spans.append(self.span(self.member(), classes))
        listed = self.cased(charsets.union(span for span in spans if span[0] <= span[1]))
        self.negated ^= inverted
        members = charsets.union([*listed, *classes])
        return charsets.complement(members) if inverted else members

    def span(self, first: int | Ranges, classes: list[tuple[int, int]]) -> tuple[int, int]:
        """The range that starts with `first`. Whole classes go to `classes` instead."""
        if not isinstance(first, int):
            classes.extend(first)
            return (ord("-"), ord("-")) if self.take("-") else (1, 0)
        dash = self.at
        if self.sees("-]") or dash + 1 >= len(self.text) or not self.take("-"):
            return first, first
        last = self.member()
        if not isinstance(last, int):
            classes.extend([*last, *charsets.of("-")])
            return first, first
        if last < first:
            raise self.error(r"this range runs backwards; swap its ends, or write \-", dash)
        return first, last

    def member(self) -> int | Ranges:
        start = self.at
        if not self.take("\\"):
            return ord(self.next_character())
        if self.done():
            raise self.error(r"the pattern ends in a backslash; write \\ for the character", start)
        if self.sees(*"dws"):
            return self.shorthand(self.next_character())
        if self.sees(*"DWS"):
            return charsets.complement(self.shorthand(self.next_character().lower(), opposite=True))
        if found := self.read(_PROPERTY):
            ranges = charsets.unicode_property(found[2] or found[3])
            if ranges is None:
                raise self.error(r"unknown Unicode property; try one like \p{L}", start)
            return ranges if found[1] == "p" else charsets.complement(ranges)
        return self.escaped_character(start)

    def escaped_character(self, start: int) -> int:
        if found := self.read(_SURROGATES):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self.read(_HEX):
            return self.code_point(found[found.lastindex or 0], start)
        if found := self.read(_OCTAL):
            return int(found[0], 8)
        if found := self.read(_CONTROL):
            return ord(found[1]) % 32
        if found := self.read(_NAMED):
            try:
                return ord(unicodedata.lookup(found[1]))
            except (KeyError, TypeError):
                raise self.error(r"no character has this name; write \uXXXX", start) from None
        letter = self.next_character()
        if letter in _ESCAPES:
            return _ESCAPES[letter]
        if self.portable and letter.isascii() and letter.isalpha():
            raise self.error(rf"\{letter} is not an escape; drop or double the backslash", start)
        return ord(letter)

    def shorthand(self, letter: str, opposite: bool = False) -> Ranges:
        javascript = charsets.JAVASCRIPT_CLASSES[letter]
        # Python's \d and \w include JavaScript's, and are slow to list, so avoid that if possible.
        if not self.portable or (letter != "s" and self.negated == opposite):
            return javascript
        return self.choose(javascript, charsets.python_class(letter), opposite)

    def choose(self, javascript: Ranges, python: Ranges, opposite: bool = False) -> Ranges:
        """`opposite` says that the caller will use the complement."""
        if not self.portable:
            return javascript
        if self.negated != opposite:
            return charsets.union(javascript + python)
        return charsets.intersection(javascript, python)

    def cased(self, ranges: Ranges) -> Ranges:
        if "i" not in self.flags:
            return ranges
        return charsets.ignoring_case(ranges, widely=self.portable and self.negated)
