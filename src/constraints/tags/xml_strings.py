"""String values in XML tool arguments, which have no quotes and end at their closing markup."""

import re
from functools import cache

from triton_stencil.constraints.grammar.lexing import Simplified
from triton_stencil.constraints.grammar.model import Tokens
from triton_stencil.constraints.grammar.strings import string_rules
from triton_stencil.constraints.grammar.summary import Branch
from triton_stencil.constraints.grammar.xml_values import NOTATIONS, ON_OWN_LINES
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.flatten import flatten
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema.style import JSON_SPACE

# llguidance's work grows with a bound on a string's length, so a larger one is checked afterwards.
MAX_COUNTED = 4096

_NEWLINE = tree.literal("\n")
_NO_BREAK_AT_EDGE = tree.Not(parse(r"\n[\s\S]*|[\s\S]*\n", "javascript"))
_flattened = cache(flatten)


class XmlStrings:
    """Writes the expressions for string values in one notation."""

    def __init__(self, notation: str, markup_follows: bool) -> None:
        self._notation = notation
        self._closing = NOTATIONS[notation][1]
        self._markup_follows = markup_follows
        # Whether a keyword of some string has been left to the final check.
        self.checked_later = False

    def content(self, branch: Branch) -> Node:
        """The string's own characters. In XML it has no quotes or escapes."""
        rules = string_rules(branch)
        if rules.is_empty:
            return tree.NOTHING
        # llguidance can run out of steps on a pattern under a length.
        self.checked_later |= not rules.exact or len(rules.patterns) + rules.has_length > 1
        if rules.patterns:
            return rules.patterns[0]
        min_length = min(rules.min_length, MAX_COUNTED)
        max_length = rules.max_length if (rules.max_length or 0) <= MAX_COUNTED else None
        self.checked_later |= (min_length, max_length) != (rules.min_length, rules.max_length)
        is_free = (min_length, max_length) == (0, None)
        return tree.ANY_TEXT if is_free else tree.repeat(tree.ANY_CHARACTER, min_length, max_length)

    def on_lines(self, core: Node) -> Node:
        """Add the line breaks that Qwen puts around a value.

        They are optional, unless the value itself begins or ends with one, which a reader would
        drop.
        """
        if self._notation != ON_OWN_LINES:
            return core
        bare = tree.both([core, _flattened(_NO_BREAK_AT_EDGE)]) if _may_hold(core, "\n") else core
        maybe = tree.repeat(_NEWLINE, 0, 1)
        loose = tree.sequence([maybe, bare, maybe])
        return (
            loose
            if bare is core
            else tree.either([tree.sequence([_NEWLINE, core, _NEWLINE]), loose])
        )

    def closed(self, content: Node, end: Node) -> Node:
        """`content`, up to the first text that a reader takes for its end."""
        looks_on = self._markup_follows and not tree.holds(end, Tokens)
        inside, outside = (end, tree.EMPTY) if looks_on else (tree.EMPTY, end)
        unbroken = _unbroken(self._closing, looks_on)
        free = tree.both([tree.sequence([tree.ANY_TEXT, inside]), unbroken])
        if content is tree.ANY_TEXT:
            return tree.sequence([free, outside])
        exact = tree.sequence([content, inside])
        if _may_hold(content, "<"):
            # Beside a count, llguidance runs out of steps on a complement but not on its automaton.
            exact = tree.both([exact, _flattened(unbroken)])
        return tree.sequence([Simplified.of(exact, free), outside])

    def ends_early(self, text: str) -> bool:
        """Whether a reader would take a part of this value for the end of its parameter."""
        after = r"[ \t\r\n]*<" if self._markup_follows else ""
        return re.search(re.escape(self._closing) + after, f"{text}<") is not None

    def literal(self, text: str) -> Node:
        """One value of an `enum` or a `const`."""
        if self._notation != ON_OWN_LINES:
            return tree.literal(text)
        line_break = tree.repeat(_NEWLINE, int(text != text.strip("\n")), 1)
        return tree.sequence([line_break, tree.literal(text), line_break])


@cache
def _unbroken(closing: str, before_markup: bool) -> Node:
    """Text without `closing`, or with it only where no markup follows."""
    after = [tree.repeat(JSON_SPACE, 0, None), tree.literal("<")] if before_markup else []
    return tree.Not(tree.containing(tree.sequence([tree.literal(closing), *after])))


def _may_hold(node: Node, character: str) -> bool:
    match node:
        case tree.Chars():
            return charsets.contains(node.ranges, ord(character))
        case tree.Both():
            return all(_may_hold(item, character) for item in node.items)
    return isinstance(node, tree.Not) or any(_may_hold(c, character) for c in node.children)
