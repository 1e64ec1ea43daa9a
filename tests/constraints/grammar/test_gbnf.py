import pytest


@pytest.mark.parametrize(
    ("source", "allowed", "forbidden"),
    [
        ('root ::= "a"\n  | "b" # or\r\n  | x-y_z\nx-y_z ::=\n  "#"', ["a", "b", "#"], [""]),
        ('root ::= "a" ws\nws ::= | " " | "\\n" [ \\t]{0,2}', ["a", "a\n\t "], ["a  "]),
        (r"root ::= [^a-c\]é] [-+] [\x41-\u0043^-]", ["d-^", "😀+B"], ["]-A", "é-A"]),
        (r'root ::= "\"\\\u00e9\U0001F600\x00" .', ['"\\é😀\0\n'], ['"\\é😀\0']),
        ('root ::= "a"{2} "b"{1,} "c"{,1} "d"{ 0 , -1 }', ["aab", "aabbcdd"], ["ab", "aabcc"]),
        ('root ::= root "+" [a-c] | [a-c]', ["a+b+c"], ["a+"]),
        ('root ::= a "b"\na ::= ("a") (=("b"))', ["ab"], ["abb"]),
        ('root ::= <think> [a-z]* <[258]> "<tool_call>"', ["<think>a</think><tool_call>"], [""]),
    ],
)
def test_the_notation(served, source, allowed, forbidden):
    grammar = served("gbnf", source)
    assert grammar.plan.format == "gbnf"
    assert [text for text in allowed + forbidden if grammar.allows(text)] == allowed


def test_a_large_count_goes_to_the_engine_that_compiles_it_quickly(served):
    grammar = served("gbnf", 'root ::= text "!"\ntext ::= [^"]{1,200}')
    assert grammar.plan.format == "lark"
    assert grammar.allows("!" * 201) and not grammar.allows("!" * 202)


def test_a_token_can_be_ruled_out(served):
    grammar = served("gbnf", 'root ::= "a" !<[98]>')
    assert grammar.allows("ac") and not grammar.writes("ab")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('root ::= "a"\nroot ::= "b"', "line 2, column 1: rule 'root' is already defined"),
        ('root ::= nmae\nname ::= "a"', "line 1, column 10: rule 'nmae' is not defined; did you"),
        ('main ::= "a"', "no rule 'root'"),
        ('root ::= "a', 'line 1, column 10: this " is never closed'),
        ('root ::= ("a"', "line 1, column 10: this ( is never closed"),
        ("root ::= 'a'", "double quotes"),
        (r"root ::= [\d]", r"\d is not an escape"),
        ('root ::= a\na ::= "x" a', "line 2, column 1: no text matches rule 'a'"),
        ("root ::= []", "no text matches rule 'root'"),
        ("root ::= <[999]>", "token ids run from 0 to 260"),
        ("root ::= " + "(" * 300, "nest more than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_grammar_is_refused_with_its_place(refusal, source, words):
    assert words in refusal("gbnf", source)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('root ::= "a" root | "a"', "a" * 50_000),
        ('root ::= root "a" | "a"', "a" * 50_000),
        ('root ::= word+\nword ::= letter+\nletter ::= "a"', "a" * 50_000),
        ('root ::= "(" root ")" | "(" root "]" | ""', "(" * 3000 + ")" * 3000),
    ],
    ids=["right", "left", "ambiguous", "deep"],
)
def test_long_outputs_are_checked(served, source, text):
    grammar = served("gbnf", source)
    assert grammar.passes(text)
    assert not grammar.passes(text + "!")
