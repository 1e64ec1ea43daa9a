import json
import unicodedata

import pytest

from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.constraints.types import Constraint
from triton_stencil.matching.engines import compile_grammar
from triton_stencil.matching.masks import allowed_tokens, empty_mask
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

EOS, THINK, UNUSED = 256, 257, 258
TOKENS = [*(bytes([byte]) for byte in range(256)), b"<|eos|>", b"<think>", b""]


class LikeHuggingFace(TokenTable):
    """It normalises a text, and finds special tokens in it."""

    def __call__(self, text):
        first, *others = unicodedata.normalize("NFC", text.decode()).encode().split(b"<think>")
        return [*first, *(token for other in others for token in (THINK, *other))]


VOCABULARY = Vocabulary.from_table(LikeHuggingFace(TOKENS, [EOS, THINK], EOS))


def maker(kind, source):
    plan = plan_constraint(Constraint(kind, source), VOCABULARY)
    return compile_grammar(plan.format, plan.grammar, VOCABULARY)


def allowed(parser):
    parser.fill_mask(row := empty_mask(VOCABULARY))
    return allowed_tokens(row).tolist()


def test_a_mask_does_not_outlive_a_rollback():
    parser = maker("lark", 'start: "-" ("a" X "," | "b" X ";")\nX: /1+/')()
    assert parser.consume(ord("-"))
    for text, following in [(b"a1", b",1"), (b"b1", b"1;"), (b"a1", b",1")]:
        assert all(map(parser.consume, text))
        assert allowed(parser) == list(following)
        parser.rollback(2)
    parser.rollback(1)
    assert allowed(parser) == list(b"-")


def test_a_forced_token_that_is_named_by_id_rolls_back():
    parser = maker("lark", 'start: "x" <[65]> /[bc]/')()
    assert parser.consume(ord("x"))
    for _ in range(2):
        assert allowed(parser) == [65]
        assert parser.consume(65)
        parser.rollback(1)


def test_forced_bytes_are_only_text():
    assert maker("lark", 'start: "x" <think> "y"')().forced_bytes() == b"x"


@pytest.mark.parametrize("text", ["<think>", "a<think>b", "cafe\u0301s", "10 \u2126"])
def test_forced_text_is_written_even_if_the_tokenizer_would_change_it(text):
    parser = maker("choice", json.dumps([text]))()
    for byte in text.encode():
        assert allowed(parser) == [byte]
        assert parser.consume(byte)
    assert parser.is_finished()


def test_a_lexer_that_gave_up_is_not_handed_to_the_next_request():
    new_parser = maker("regex", "xb|ya{99999999}")
    parser = new_parser()
    assert allowed(parser) == list(b"xy")
    assert parser.consume(ord("y"))
    allowed(parser)
    parser.consume(ord("a"))
    assert parser.failure()
    assert all(map(new_parser().consume, b"xb"))


def test_xgrammar_takes_no_unused_id_for_text():
    assert UNUSED not in allowed(maker("gbnf", 'root ::= [^"]*')())


def test_xgrammar_allows_nothing_past_the_vocabulary():
    content = {"type": "any_text", "max_tokens": 3}
    tag = {"format": {"type": "tag", "begin": "", "content": content, "end": "."}}
    parser = maker("structural_tag", json.dumps(tag))()
    assert max(allowed(parser)) < VOCABULARY.size
    assert parser.forced_tokens([]) == []


def test_forced_text_does_not_pass_over_a_named_token():
    parser = maker("gbnf", 'root ::= "a" (<think> "x" | "<b>")')()
    assert parser.forced_bytes() == b"a"
    assert parser.consume(ord("a"))
    assert parser.forced_tokens([]) == []
