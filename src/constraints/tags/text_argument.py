"""Tool arguments that are one string, whose text must fit a Lark grammar or a regex."""

import json
from functools import cache

from triton_stencil.constraints.grammar.link_lark import read_lark
from triton_stencil.constraints.grammar.model import Call, Grammar, Terminal, Tokens, Value
from triton_stencil.constraints.grammar.plan import as_one_expression
from triton_stencil.constraints.grammar.xml_values import NOTATIONS, ON_OWN_LINES
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.constraint import read_regex
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.terminal import ESCAPED_IN_JSON, PLAIN_IN_JSON, json_escapes
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema.notations import GEMMA, GEMMA_QUOTE, PYTHON
from triton_stencil.constraints.tags.formats import Format
from triton_stencil.constraints.tags.xml_arguments import OPENINGS
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.vocabulary import Vocabulary

KEY = "input"
# Where a markup has a tab, some whitespace may stand.
PADDING_MARK = "\t"


def markup_around(format: Format) -> tuple[str, str]:
    """What stands before and after the string's characters."""
    style = format["style"]
    if style in OPENINGS:
        line_break = "\n" * (style == ON_OWN_LINES)
        opening = OPENINGS[style].format(key=KEY, is_string="true", type="string")
        return f"\t{opening}{line_break}", f"{line_break}{NOTATIONS[style][1]}\t"
    known = {
        "json": (f'{{\t"{KEY}":\t"', '"\t}'),
        GEMMA: (f"{{{KEY}:{GEMMA_QUOTE}", f"{GEMMA_QUOTE}}}"),
        PYTHON: (f'({KEY}="', '")'),
    }
    if style not in known:
        raise format.error("style", f"{style} cannot hold a grammar's text; use another style")
    return known[style]


def text_grammar(format: Format, vocabulary: Vocabulary) -> Grammar:
    """The string's characters as the notation spells them, in terminals, with nothing ignored."""
    grammar = _read(format, vocabulary)
    style = format["style"]
    if style in ("json", PYTHON):
        return grammar.with_leaves(
            lambda leaf: Terminal(_escaped(leaf.pattern)) if isinstance(leaf, Terminal) else leaf
        )
    # Where the closing text spans several terminals, only the final check sees it.
    closing = GEMMA_QUOTE if style == GEMMA else NOTATIONS[style][1]
    unbroken = tree.Not(tree.containing(tree.literal(closing)))

    def as_raw(leaf: Node) -> Node:
        if not isinstance(leaf, Terminal) or tree.as_literal(leaf.pattern) is not None:
            return leaf
        return Terminal(tree.both([leaf.pattern, unbroken]))

    return grammar.with_leaves(as_raw)


def _read(format: Format, vocabulary: Vocabulary) -> Grammar:
    try:
        if format["syntax"] == "regex":
            pattern = without_looks(read_regex(format["definition"]))
            return Grammar({"start": Terminal(pattern)}, "start")
        grammar = read_lark(format["definition"], vocabulary)
    except InvalidRequest as error:
        raise format.error("definition", error) from None
    if grammar.holds(Tokens, Value):
        problem = "a string holds only text; remove %json and special tokens"
        raise format.error("definition", problem)
    grammar = grammar.with_leaves(
        lambda leaf: (
            Terminal(tree.shortest(leaf.pattern))
            if isinstance(leaf, Terminal) and leaf.lazy
            else leaf
        )
    )
    if (whole := as_one_expression(grammar)) is not None:
        return Grammar({"start": Terminal(whole)}, "start")
    if grammar.ignored is tree.NOTHING:
        return grammar
    # What is ignored joins the terminal after it, so that it cannot run into itself.
    gap = tree.repeat(grammar.ignored, 0, None)
    rules = grammar.with_leaves(
        lambda leaf: (
            Terminal(tree.sequence([gap, leaf.pattern])) if isinstance(leaf, Terminal) else leaf
        )
    ).rules
    return Grammar({**rules, "": tree.sequence([Call(grammar.start), Terminal(gap)])}, "")


def _escaped(pattern: Node) -> Node:
    """The same texts, as `json.dumps` spells them, with `ensure_ascii` or without."""

    @cache
    def visit(node: Node) -> Node:
        if isinstance(node, tree.Not):  # A bare complement would hold quotes and broken escapes.
            return tree.both([visit(tree.ANY_TEXT), tree.Not(visit(node.body))])
        if not isinstance(node, tree.Chars):
            return tree.rebuild(node, visit)
        spans = charsets.intersection(node.ranges, ESCAPED_IN_JSON)
        codes = (code for first, last in spans for code in range(first, last + 1))
        escapes = [tree.literal(json.dumps(chr(code))[1:-1]) for code in codes]
        plain = tree.chars(charsets.intersection(node.ranges, PLAIN_IN_JSON))
        if beyond_ascii := charsets.intersection(node.ranges, ((0x80, charsets.LAST),)):
            escapes.append(parse(json_escapes(beyond_ascii), "portable"))
        return tree.either([plain, *escapes])

    return visit(pattern)
