import pytest


@pytest.mark.parametrize(
    ("source", "allowed", "forbidden"),
    [
        ('?start: a\n!a.2: "#" -> one\n  // why\n  | "//" ["x"] -> two', ["#", "//x"], ["x"]),
        ('start: "select"i _N\n%import common.INT -> _N\n%ignore " "', ["SeLeCt  1"], ["select"]),
        ("start: ESCAPED_STRING\n%import common.ESCAPED_STRING", [r'"a\"\\"'], ['"a"b"', r'"\"']),
        ('start: C_COMMENT "x"\n%import common.C_COMMENT', ["/*\n*/x"], ["/**/*/x"]),
        ('start: _list{A, ","}\n_list{x, s}: x (s x)*\nA: "a".."c"', ["a,c"], ["a,", "d"]),
        ('start: a\na: "1"\n%extend a: "2"\n%override start: a a', ["12"], ["1"]),
        (r'start: "\x41\u00e9\n\d\\" /\/[a-c]/i', ["Aé\n\\d\\/B"], [""]),
        ('start: "a"~2 "b"{1,2} "c"{,1} "d" ~ 0..1', ["aab", "aabbcd"], ["aabbb"]),
        ("start: A\nA: /[a-c]+/ & ~/.*bb.*/", ["abab"], ["abba"]),
        ('start: a "!"\na[suffix=";", capture="x"]: /.*/', ["ab;!"], ["a;b;!"]),
        ("%llguidance {}\nstart: <think> /[a-z]*/ </think>", ["<think>a</think>"], ["<think>"]),
        (
            'start: "n=" %json {"type": "array", "items": {"enum": [1, 2]}} ";"',
            ["n=[1, 2];"],
            ["n=[3];", "n=[1;"],
        ),
        ("start: /if\\b/ /.+/", ["if x"], ["ifx"]),
    ],
)
def test_the_notation(served, source, allowed, forbidden):
    grammar = served("lark", source)
    assert grammar.plan.format == "lark"
    assert [text for text in allowed + forbidden if grammar.allows(text)] == allowed


@pytest.mark.parametrize(
    ("source", "text", "format"),
    [
        ('start: /[a-z]+/ "s"', "cats", "lark"),
        ('start: "in" "put" | "inp" "x"', "input", "lark"),
        ('start: /.+/ "!"\n%ignore " "', "hi !", "lark"),
        ('start: /[a-z]+/ "s" | "(" start ")"', "((cats))", "gbnf"),
    ],
)
def test_a_terminal_that_runs_into_the_next_is_no_dead_end(served, source, text, format):
    grammar = served("lark", source)
    assert grammar.allows(text)
    assert grammar.plan.format == format


def test_a_rule_may_list_thousands_of_words(served):
    words = " | ".join(f'"w{number}"' for number in range(2100))
    grammar = served("lark", f'start: word ("," word)*\nword: {words} | "(" start ")"')
    assert grammar.allows("w1,(w2099,w20)") and not grammar.allows("w1,w2100")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("start: INT", "line 1, column 8: 'INT' is not defined; add the line %import common.INT"),
        ('start: "a"\n%import .secrets.KEY', "line 2, column 9: only common can be imported"),
        ('start: "a"\n%import common.INTT', "did you mean 'INT'?"),
        ('start: "a"\nstart: "b"', "line 2, column 1: 'start' is already defined"),
        ('rule: "a"', "no rule 'start'"),
        ("start: /a**/", "line 1, column 8: in this regex, column 3"),
        ('start: A\nA: "a" A', "holds itself"),
        ('start: A\nA: b\nb: "b"', "cannot use rule 'b'"),
        ('start: a\na: "(" a ")"', "line 2, column 1: no text matches rule 'a'"),
        ("start: A\nA: /a/ & /b/", "no text matches a terminal"),
        ('start: a\na[stop="x"]: /.*/', "only lazy, suffix and capture"),
        ("start: <nope>", "no special token <nope>"),
        ('start: %json {"type": 5}', "for the schema at line 1, column 8"),
        ('start: /a(?!b)/ | "(" start ")"', "looks outside its terminal"),
        ('start: t{"a"}\nt{x}: x | t{(x x)}', "expands without end"),
        ('start: "a"\nb ::= "b"', "line 2, column 3: expected a colon"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_grammar_is_refused_with_its_place(refusal, source, words):
    assert words in refusal("lark", source)
