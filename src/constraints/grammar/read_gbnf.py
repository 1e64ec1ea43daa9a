"""Reads GBNF, as llama.cpp and xgrammar write it."""

import re

from triton_stencil.constraints.grammar.model import Call, Grammar, assemble, suggestion
from triton_stencil.constraints.grammar.tokens import TOKEN, all_but, read_tokens
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.scanner import Scanner
from triton_stencil.matching.vocabulary import Vocabulary

_FILLER = re.compile(r"(?:[\s\ufeff]|#[^\r\n]*+)*+")
_NAME = re.compile(r"[\w.-]+")
_HEAD = re.compile(rf"([\w.-]++){_FILLER.pattern}::=")
_COUNTS = re.compile(r"\{\s*(?=[0-9,])([0-9]{0,30})\s*(?:(,)\s*(?:([0-9]{1,30})|-1)?\s*)?\}")
_HEX = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})")
_MACRO = re.compile(r"(?:TagDispatch|TokenTagDispatch|Token|ExcludeToken|Regex)\(")
_ESCAPES = {"0": 0, "a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "e": 27}


def read_gbnf(text: str, vocabulary: Vocabulary) -> Grammar:
    """Raises `InvalidRequest`."""
    return _GbnfReader(text, vocabulary).grammar()


class _GbnfReader(Scanner):
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        super().__init__(text)
        self.vocabulary = vocabulary
        self.bodies: dict[str, Node] = {}

    def grammar(self) -> Grammar:
        places: dict[str, int] = {}
        self.read(_FILLER)
        while not self.done():
            if not (head := self.read(_HEAD)):
                raise self.unexpected('a rule, such as root ::= "yes" | "no"')
            if head[1] in places:
                raise self.error(
                    f"rule {head[1]!r} is already defined at {self.place(places[head[1]])}; "
                    "join the two with |",
                    head.start(),
                )
            places[head[1]] = head.start()
            self.bodies[head[1]] = tree.either(self.between_bars(self.sequence))
        return Grammar(assemble("root", self.body_of, places, self), "root")

    def body_of(self, call: Call) -> Node:
        if call.name in self.bodies:
            return self.bodies[call.name]
        remedy = suggestion(call.name, self.bodies, "define it, or put it in quotes")
        if _MACRO.match(self.text, call.at):
            remedy = "xgrammar's macros are not read, so send a structural tag instead"
        raise self.error(f"rule {call.name!r} is not defined; {remedy}", call.at)

    def sequence(self) -> Node:
        items = []
        self.read(_FILLER)
        while not (self.done() or self.sees("|", ")") or _HEAD.match(self.text, self.at)):
            item = self.atom()
            while self.read(_FILLER) and (counts := self.quantifier(_COUNTS)):
                item = tree.repeat(item, *counts)
            items.append(item)
        return tree.sequence(items)

    def atom(self) -> Node:
        start = self.at
        if self.take("("):
            is_hint = self.take("=")  # xgrammar's note of what follows a rule; it adds no text.
            with self.nested(start):
                body = tree.either(self.between_bars(self.sequence))
            if not self.take(")"):
                raise self.error("this ( is never closed; add )", start)
            return tree.EMPTY if is_hint else body
        if self.take('"'):
            codes = []
            while not self.take('"'):
                codes.append(self.character(start))
            return tree.literal("".join(map(chr, codes)))
        if self.take("["):
            return self.bracketed(start)
        if (self.sees(".") and not _NAME.match(self.text, self.at + 1)) or self.sees(".."):
            self.take(".")
            return tree.ANY_CHARACTER
        if name := self.read(_NAME):
            return Call(name[0], start)
        negated = self.take("!")
        if token := self.read(TOKEN):
            tokens = read_tokens(token, self, self.vocabulary)
            return all_but(tokens, self.vocabulary) if negated else tokens
        self.at = start
        raise self.unexpected('a "literal" in double quotes, a [class], a rule name or a (group)')

    def bracketed(self, start: int) -> Node:
        inverted = self.take("^")
        spans = []
        while not self.take("]"):
            first = last = self.character(start)
            if not self.sees("-]") and self.take("-"):
                last = self.character(start)
            if last < first:
                raise self.error("a range in this class runs backwards; swap its ends", start)
            spans.append((first, last))
        members = charsets.union(spans)
        return tree.chars(charsets.complement(members) if inverted else members)

    def character(self, opening: int) -> int:
        start = self.at
        escaped = self.take("\\")
        if self.done():
            raise self.error(f"this {self.text[opening]} is never closed; close it", opening)
        if not escaped:
            return ord(self.next_character())
        if found := self.read(_HEX):
            return self.code_point(found[found.lastindex or 0], start)
        letter = self.next_character()
        if letter.isalnum() and letter not in _ESCAPES:
            raise self.error(
                rf"\{letter} is not an escape in GBNF; list the characters, as in [0-9], "
                "or double the backslash",
                start,
            )
        return _ESCAPES.get(letter, ord(letter))
