"""Random grammars in both notations, against their languages worked out by brute force."""

import itertools
import random
import re

import lark
import pytest

from triton_stencil.errors import InvalidRequest

LONGEST = 5
TEXTS = ["".join(t) for size in range(LONGEST + 1) for t in itertools.product("abc", repeat=size)]
RULES = ["top", "x", "y"]
# In GBNF, in Lark, and as a regex.
LEAVES = [
    *[(f'"{text}"', f'"{text}"', text) for text in ("a", "b", "c", "ab", "bc")],
    ("[ab]", "/[ab]/", "[ab]"),
    ("[a]+", "/a+/", "a+"),
    ('"b" [c]*', "/bc*/", "bc*"),
]


def joined(left, right):
    return {a + b for a in left for b in right if len(a + b) <= LONGEST}


def repeated(texts, least, most):
    found, power = set(), {""}
    for count in range(most + 1):
        found |= power if count >= least else set()
        power = joined(power, texts)
    return found


def random_expression(chance, depth):
    """Its two spellings, and a function from the rules' texts to its own."""
    if depth == 0 or chance.random() < 0.2:
        if chance.random() < 0.3:
            name = chance.choice(RULES)
            return name, name, lambda rules: rules[name]
        gbnf, in_lark, pattern = chance.choice(LEAVES)
        texts = {text for text in TEXTS if re.fullmatch(pattern, text)}
        return gbnf, in_lark, lambda rules: texts
    (g1, l1, left), (g2, l2, right) = (random_expression(chance, depth - 1) for _ in range(2))
    match chance.choice(["join", "join", "or", "or", "repeat"]):
        case "join":
            return f"{g1} {g2}", f"{l1} {l2}", lambda rules: joined(left(rules), right(rules))
        case "or":
            return f"({g1} | {g2})", f"({l1} | {l2})", lambda rules: left(rules) | right(rules)
    gbnf, in_lark, *counts = chance.choice(
        [("?", "?", 0, 1), ("*", "*", 0, LONGEST), ("+", "+", 1, LONGEST), ("{2,3}", "~2..3", 2, 3)]
    )
    return f"({g1}){gbnf}", f"({l1}){in_lark}", lambda rules: repeated(left(rules), *counts)


def random_grammar(chance):
    bodies = {name: random_expression(chance, chance.randint(1, 3)) for name in RULES}
    texts, before = {name: set() for name in RULES}, None
    while texts != before:
        before, texts = texts, {name: body[2](texts) for name, body in bodies.items()}
    sources = {
        "gbnf": "root ::= top\n" + "".join(f"{n} ::= {body[0]}\n" for n, body in bodies.items()),
        "lark": "start: top\n" + "".join(f"{n}: {body[1]}\n" for n, body in bodies.items()),
    }
    return sources, texts["top"]


@pytest.mark.parametrize("kind", ["gbnf", "lark"])
@pytest.mark.parametrize("seed", range(3))
def test_a_grammar_allows_exactly_its_language(served, kind, seed):
    chance = random.Random(seed)
    compared = 0
    for _ in range(35):
        sources, language = random_grammar(chance)
        try:
            grammar = served(kind, sources[kind])
        except InvalidRequest as error:
            assert "no text matches rule" in str(error), sources[kind]
            continue
        compared += 1
        assert {text for text in TEXTS if grammar.allows(text)} == language, sources[kind]
    assert compared > 15


def test_lark_itself_parses_what_is_generated(served):
    source = r"""
        ?start: statement+
        statement: "let"i _WS NAME "=" sum ";" -> assign
        ?sum: atom | sum ("+" | "-") atom
        atom: SIGNED_NUMBER | ESCAPED_STRING | NAME | "(" sum ")"
        NAME.2: "$" ("a".."z")~1..3
        _WS: /\t/
        %import common (SIGNED_NUMBER, ESCAPED_STRING)
        %ignore " "
    """
    parser = lark.Lark(source, lexer="dynamic_complete")
    grammar = served("lark", source)
    outputs = grammar.outputs(12)
    assert len(outputs) > 6
    for text in outputs:
        assert parser.parse(text) and grammar.passes(text)
