import pytest

from triton_stencil.constraints.dialect import grammar_kind, guess_kind
from triton_stencil.constraints.messages import without_noise


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('root ::= "start: x"', "gbnf"),
        ('\ufeff# start: a\r\n\r\nmy-rule # why\n  ::= "a"', "gbnf"),
        ('start: "root ::= x"', "lark"),
        ("// root ::= x\n?start: /a ::= b/", "lark"),
        ("%import common.INT\nstart: INT", "lark"),
        ("#" * 100_000, "lark"),
    ],
    ids=range(6),
)
def test_a_bare_grammar_is_told_by_its_first_definition(text, kind):
    assert grammar_kind(text) == kind


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('{"type": "object"}', "json"),
        ('{"type": "object",}', "json"),
        ("```json\n{}\n```", "json"),
        ('["a", "b"]', "choice"),
        ('{"type": "structural_tag", "format": {}}', "structural_tag"),
        ('{"structures": [], "triggers": []}', "structural_tag"),
        ('root ::= "a"', "gbnf"),
        ('A: "a"\nstart: A', "lark"),
        ("[123]", "regex"),
        ("name: [a-z]+\n", "regex"),
    ],
)
def test_a_file_is_told_by_its_content(text, kind):
    assert guess_kind(text) == kind


def test_an_engines_message_loses_its_clock_and_its_source_files():
    message = "[04:13:19] /project/cpp/grammar_parser.cc:820: Check failed: (x) is false: No.\nmore"
    assert without_noise(message) == "No"
