import itertools
import json
import random
import re

import pytest

from triton_stencil.constraints.regex import UnsupportedPattern, json_string_terminal, searcher
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.engines import compile_grammar
from triton_stencil.matching.vocabulary import Vocabulary

BYTES = Vocabulary.of_bytes()
TEXTS = ["".join(text) for size in range(5) for text in itertools.product('ab"', repeat=size)]


def random_pattern(chance, depth=3):
    if depth == 0 or chance.random() < 0.15:
        return chance.choice(
            ["a", "b", '"', ".", "[ab]", "[^a]", r"\w", r"\W", "^", "$", r"\b", ""]
        )
    left, right = random_pattern(chance, depth - 1), random_pattern(chance, depth - 1)
    count = chance.choice(["*", "+", "?", "{2}", "{1,3}", "{2,}", "{0,2}", "*?"])
    behind = chance.choice(["a", "ab", '[b"]', "^a", "(?<!b)a"])
    return chance.choice(
        [
            *[left + right] * 3,
            f"(?:{left}|{right})",
            *[f"({left}){count}{right}"] * 2,
            f"(?{chance.choice('=!')}{left}){right}",
            f"{left}(?<{chance.choice('=!')}{behind})",
        ]
    )


def string_test(pattern, operator=""):
    body = f"({operator}{json_string_terminal(pattern)} & {json_string_terminal('')})"
    new_parser = compile_grammar("lark", f'start: T\nT: "<" {body} ">" | "-"', BYTES)

    def accepts(text):
        parser = new_parser()
        spelled = f"<{json.dumps(text, ensure_ascii=False)[1:-1]}>".encode()
        return all(map(parser.consume, spelled)) and parser.is_whole()

    return accepts


@pytest.mark.parametrize("seed", range(4))
def test_a_regex_allows_what_python_matches_whole(served, seed):
    chance = random.Random(seed)
    for _ in range(60):
        pattern = random_pattern(chance)
        try:
            regex = served("regex", pattern)
        except InvalidRequest as error:
            assert "no text" in str(error), pattern
            assert not any(re.fullmatch(pattern, text) for text in TEXTS), pattern
            continue
        for text in TEXTS:
            assert regex.allows(text) == bool(re.fullmatch(pattern, text)), (pattern, text)
        assert all(re.fullmatch(pattern, text) for text in regex.outputs(2)), pattern


@pytest.mark.parametrize("seed", range(4))
def test_a_schema_pattern_and_its_complement_follow_search(seed):
    chance = random.Random(seed)
    for _ in range(40):
        pattern = random_pattern(chance)
        tests = searcher(pattern), string_test(pattern)
        opposite = string_test(pattern, "~")
        for text in TEXTS:
            found = bool(re.search(pattern, text))
            assert [test(text) for test in tests] == [found, found], (pattern, text)
            assert opposite(text) != found, (pattern, text)


def test_random_syntax_is_read_as_python_reads_it(served):
    chance = random.Random(0)
    pieces = [*"ab()[]|*+?-^$.{},12", "(?:", "(?i)", r"\d", r"\]", "\\", "{1,2}", "[^"]
    texts = ["", *"abAB1-]{,^", "aa", "ab", "a{", "a1", "11", "a]"]
    compared = 0
    for _ in range(1500):
        pattern = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        if "[[" in pattern or "--" in pattern or "||" in pattern:  # Python warns about these.
            continue
        try:
            python = re.compile(pattern)
            regex = served("regex", pattern)
        except (re.error, UnsupportedPattern):
            continue
        except InvalidRequest as error:
            assert "no text" in str(error), pattern
            continue
        compared += 1
        for text in texts:
            assert regex.allows(text) == bool(python.fullmatch(text)), (pattern, text)
    assert compared > 300


@pytest.mark.parametrize(
    ("pattern", "allowed", "forbidden"),
    [
        (r"\d", ["7"], ["٣"]),
        (r"\D", ["x", "é"], ["7", "٣"]),
        (r"[^\W\d]", ["x", "_"], ["é", "7"]),
        (r"\W", ["-", "€"], ["é", "x"]),
        (r"\s", [" ", "\xa0"], ["\x1c", "\ufeff"]),
        (r"\S", ["x"], ["\x1c", "\ufeff"]),
        (".", ["😀", "\0"], ["\n", "\r", "\u2028"]),
        ("(?s).", ["\n"], [""]),
        (r"(?!\d).", ["x"], ["٣"]),
        (r"a\b.", ["a-"], ["aé", "ab"]),
        (r"(?s)(?!a$).*", ["ab"], ["a", "a\n"]),
        ("(?i)ké", ["Ké", "kÉ"], ["\u212aé"]),
        ("(?i)[^k]", ["x"], ["K", "\u212a"]),
        (r"\p{Lu}\p{Script=Greek}\P{L}", ["Éλ1"], ["éλ1", "Éa1", "Éλa"]),
        (r"\u{1F600}\uD83D\uDE00\N{BULLET}\cJ\x41\101", ["😀😀•\nAA"], [""]),
        ("(?x) a  b+ # why\n c", ["abbc"], ["a bc"]),
        ("(?m)a$\n^b", ["a\nb"], ["ab"]),
        (r"(?<year>\d{4})(?P<rest>/[]x])", ["2024/]"], ["2024/"]),
        (r"(?=.*\d)(?=.*[A-Z])(?!.*(?:00|AA))\w{4,64}", ["aB3d"], ["abcd", "aB00", "B3"]),
        (r"<!--(?:(?!-->).)*-->", ["<!--a->-->"], ["<!--a-->b-->"]),
        (r"((25[0-5]|(2[0-4]|1\d|[1-9]|)\d)\.?\b){4}", ["10.0.255.1"], ["10.0.256.1", "1.2.3.4."]),
        (
            r"(?=.{1,253}$)((?!-)[a-z0-9-]{1,63}(?<!-)\.)+[a-z]{2,63}",
            ["a-b.c.org"],
            ["a-.org", "a.-b.org", "a." * 126 + "org"],
        ),
        (r"^(?=.{1,900}$)(?:(?!ab).)*", ["ba"], ["", "cab", "a" * 901]),
        (r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*[!@#]).{8,64}", ["Hello 12!"], ["Hello 123"]),
        ("", [""], ["a"]),
    ],
)
def test_the_dialect(served, pattern, allowed, forbidden):
    regex = served("regex", pattern)
    assert [text for text in allowed + forbidden if regex.allows(text)] == allowed


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("a**", "column 3: there is nothing here to repeat"),
        ("a{2}{3}", "column 5"),
        ("x(a", "column 2: this ( is never closed"),
        ("a)", "column 2"),
        ("[z-a]", "runs backwards"),
        ("a{3,1}", "smaller count first"),
        ("a{99999999999}", "too large"),
        (r"(a)\1", "column 4: a back-reference"),
        ("a++", "possessive"),
        (r"\p{Nope}", "unknown Unicode property"),
        ("[[:alpha:]]", "POSIX"),
        ("a(?i)b", "flags at the start"),
        ("(" * 300 + ")" * 300, "nest more than"),
        (r"[^\s\S]", "no text matches"),
        ("a^b", "no text matches"),
        ("(?=a)b", "no text matches"),
        (r"(?!.*a)[ab]{900}a", "no text"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_regex_is_refused_with_its_place(refusal, pattern, words):
    assert words in refusal("regex", pattern)


def test_schema_patterns_have_javascripts_meaning():
    for pattern, text, found in [
        (r"^\W$", "é", True),
        (r"^\d$", "٣", False),
        ("^a$", "a\n", False),
        ("^[^]$", "\n", True),
        (r"^[\w-.]+$", "a-.", True),
        (r"^[\x00-\x1f\\]+$", "\0\b\x1f\\\n", True),
        ("n", "\n", False),
    ]:
        assert searcher(pattern)(text) == string_test(pattern)(text) == found, pattern


def test_a_back_reference_is_left_to_the_searcher():
    with pytest.raises(UnsupportedPattern):
        json_string_terminal(r"^(a|b)\1$")
    assert [searcher(r"^(?<x>a|b)\k<x>$")(text) for text in ("aa", "ab", "aa\n")] == [1, 0, 0]
    with pytest.raises(InvalidRequest) as caught:
        json_string_terminal(r"(a)\1(")
    assert not isinstance(caught.value, UnsupportedPattern)


@pytest.mark.parametrize("pattern", ["^(a+)+$", "^(a|aa)*$", r"^(\w+\s?){1,500}$"])
def test_patterns_that_make_backtracking_explode_are_decided(pattern):
    assert searcher(pattern)("a" * 30_000)
    assert not searcher(pattern)("a" * 30_000 + "!")
