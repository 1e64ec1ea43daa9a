import random
from dataclasses import replace
from itertools import chain

import pytest

from triton_stencil.chat.thoughts import ThoughtSplitter
from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.constraints.types import Constraint
from triton_stencil.matching.engines import compile_grammar
from triton_stencil.matching.masks import allowed_tokens, empty_mask
from triton_stencil.matching.thinking import Thinking, ThinkingMatcher
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

START, END, BLANK_LINE, EOS = range(256, 260)
TEXTS = [*(bytes([byte]) for byte in range(256)), b"<think>", b"</think>", b"\n\n", b"<eos>"]
VOCABULARY = Vocabulary.from_table(TokenTable(TEXTS, [START, END, EOS], EOS))


@pytest.mark.parametrize(
    ("tokens", "begun", "expected"),
    [
        ([START, *b"a", END, BLANK_LINE, *b"{}\n"], False, (b"a", b"{}\n")),
        ([*b"a</think>b", END, *b"c", END], True, (b"a</think>b", b"c</think>")),
        ([*b"<think>a"], False, (b"", b"<think>a")),
        ([*b"\n", START], False, (b"", b"\n<think>")),
        ([END, *b"\n\n\n7"], True, (b"", b"\n7")),
        ([END, BLANK_LINE, *b"\n7"], True, (b"", b"\n7")),
        ([END, *b"\n7\n"], True, (b"", b"7\n")),
        ([START, START, *b"cut"], False, (b"<think>cut", b"")),
    ],
)
def test_the_split_does_not_depend_on_the_chunks(tokens, begun, expected):
    rng = random.Random(0)
    for _ in range(50):
        cuts = [0, *sorted(rng.choices(range(len(tokens) + 1), k=rng.randrange(8))), len(tokens)]
        splitter = ThoughtSplitter(Thinking(START, END, begun), VOCABULARY)
        parts = [splitter.split(tokens[cuts[n] : cuts[n + 1]]) for n in range(len(cuts) - 1)]
        thoughts, answer = ([*chain(*side)] for side in zip(*parts, strict=True))
        assert (VOCABULARY.text(thoughts), VOCABULARY.text(answer)) == expected


@pytest.mark.parametrize("begun", [True, False])
@pytest.mark.parametrize(
    ("pattern", "texts"),
    [("\n7", {b"\n7"}), ("\n{0,3}7", {b"7", b"\n7", b"\n\n7", b"\n\n\n7"}), ("7", {b"7"})],
)
def test_the_answer_is_what_the_matcher_constrained(pattern, texts, begun):
    plan = plan_constraint(Constraint("regex", pattern), VOCABULARY)
    new_parser = compile_grammar(plan.format, plan.grammar, VOCABULARY)
    thinking, rng, answers = Thinking(START, END, begun), random.Random(0), set()
    liked = {START, END, BLANK_LINE, EOS, *b"\n7"}
    for _ in range(200):
        matcher = ThinkingMatcher(thinking, new_parser(), VOCABULARY)
        while not matcher.ended:
            matcher.fill_mask(row := empty_mask(VOCABULARY))
            assert matcher.consume(rng.choice(sorted(liked & set(allowed_tokens(row).tolist()))))
        _, answer = ThoughtSplitter(thinking, VOCABULARY).split(matcher.tokens[:-1])
        answers.add(VOCABULARY.text(answer))
    assert answers == texts


A, B, C = b"abc"
# As in Harmony: START a START opens the thoughts, END b closes them, and START c heads the answer.
HEADED = Thinking(START, END, False, [[START, A]], after_end=[B], headers=[[START, C]])
MARKUPS = {
    "headers": HEADED,
    "markup that the grammar shares": replace(HEADED, headers=()),
    "a line break first": Thinking(START, END, False, [[], [*b"\n"]]),
    "a call from the thoughts": Thinking(START, END, True, call=C, label=[A]),
    "closed by the prompt": Thinking(START, END, False, closed=True),
}
GRAMMAR = 'start: ("\\n" | <think> "ac" | "c") "7" | "\\n"'


@pytest.mark.parametrize("name", MARKUPS)
def test_masks_rollbacks_and_the_reader_agree_on_any_markup(name):
    plan = plan_constraint(Constraint("lark", GRAMMAR), VOCABULARY)
    new_parser = compile_grammar(plan.format, plan.grammar, VOCABULARY)
    thinking, rng, answers = MARKUPS[name], random.Random(name), set()
    liked = [START, END, BLANK_LINE, EOS, *b"\n7abc"]
    for _ in range(300):
        matcher = ThinkingMatcher(thinking, new_parser(), VOCABULARY)
        while not matcher.ended:
            matcher.fill_mask(row := empty_mask(VOCABULARY))
            allowed = [token for token in liked if token in allowed_tokens(row)]
            assert set(matcher.forced_tokens()[:1]) <= set(allowed)
            for token in liked:
                assert matcher.consume(token) == (token in allowed), (matcher.tokens, token)
                matcher.rollback(token in allowed)
            assert matcher.consume(rng.choice(allowed))
            if rng.random() < 0.1:
                matcher.rollback(rng.randint(1, min(3, len(matcher.tokens))))
        _, answer = ThoughtSplitter(thinking, VOCABULARY).split(matcher.tokens[:-1], last=True)
        answers.add(VOCABULARY.text(answer))
    assert answers == {b"\n7", b"<think>ac7", b"c7", b"\n"}


def test_a_free_model_may_write_several_messages():
    tokens = [START, C, *b"1", END, B, START, A, START, *b"2", END, B, START, C, *b"3", END, *b"x"]
    assert ThoughtSplitter(HEADED, VOCABULARY).split(tokens, last=True) == ([*b"2"], [*b"13"])
