import random

import numpy as np
import pytest

from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.masks import empty_mask
from triton_stencil.matching.matcher import Matcher, TokenRules
from triton_stencil.matching.parsers import compile_plan
from triton_stencil.matching.thinking import Thinking, ThinkingMatcher
from triton_stencil.matching.vocabulary import Vocabulary

BYTES = Vocabulary.of_bytes()
CONSTRAINTS = [
    Constraint("regex", "ab(c|d)+é?"),
    Constraint("gbnf", 'root ::= "ab" ("c" | "d")+ "é"?'),
    Constraint(
        "json", '{"items": {"pattern": "^[ab]{1,3}$"}, "uniqueItems": true, "type": "array"}'
    ),
]
RULES = [
    TokenRules(),
    TokenRules(stop_tokens=frozenset(b"c"), min_tokens=5),
    TokenRules(bad_words=[list(b"cd"), list(b"bb")], allowed_tokens=frozenset(b'abcd[]", >')),
]
THINKINGS = [None, Thinking(*b"<>", begun=True), Thinking(*b"<>", begun=False)]


def start(constraint, rules=RULES[0], thinking=None):
    plan = plan_constraint(constraint, BYTES)
    parts = (compile_plan(plan, BYTES)(), BYTES, rules)
    return ThinkingMatcher(thinking, *parts) if thinking else Matcher(*parts)


def allowed(matcher):
    matcher.fill_mask(row := empty_mask(BYTES))
    tokens = np.flatnonzero(
        np.unpackbits(row.view(np.uint8), count=257, bitorder="little")
    ).tolist()
    intent = getattr(matcher.parser, "intent", None)
    takes = consumable(matcher)
    # Some tokens are offered only to learn what the model means.
    return [t for t in tokens if t in takes or not intent or intent.retraction(t) is None]


def consumable(matcher):
    tokens = []
    for token in range(BYTES.size):
        if matcher.consume(token):
            matcher.rollback(1)
            tokens.append(token)
    return tokens


@pytest.mark.parametrize("thinking", THINKINGS)
@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_mask_consume_and_rollback_agree(constraint, rules, thinking):
    rng = random.Random(0)
    matcher, masks = start(constraint, rules, thinking), []
    for _ in range(60):
        if masks and (matcher.ended or rng.random() < 0.15):
            count = rng.randint(1, len(masks))
            matcher.rollback(count)
            assert allowed(matcher) == masks[-count]
            del masks[-count:]
        # Forced JSON may be consumed in any spelling, but is offered in one.
        forced = [token for token in matcher.forced_tokens()[:1] if token in consumable(matcher)]
        # Where the text must end, any stop token may end it.
        options = forced if forced not in ([], [BYTES.eos]) else consumable(matcher)
        assert allowed(matcher) == (options or [BYTES.eos])
        if options:
            masks.append(options)
            markers = [token for token in b"<>\n" if token in options]
            assert matcher.consume(
                rng.choice(markers if markers and rng.random() < 0.4 else options)
            )
        assert len(matcher.tokens) == len(masks)


@pytest.mark.parametrize(
    "constraint", [Constraint("regex", "abc"), Constraint("gbnf", 'root ::= "abc"')]
)
def test_forced_tokens_run_to_the_end_or_the_limit(constraint):
    assert start(constraint).consume_forced(9) == [*b"abc", BYTES.eos]
    assert start(constraint).consume_forced(2) == [*b"ab"]
    assert start(constraint, TokenRules(min_tokens=4)).consume_forced(9) == [*b"abc"]
    assert start(constraint, TokenRules(bad_words=[list(b"ab")])).consume_forced(9) == [*b"a"]


def test_the_constraint_waits_for_the_thoughts():
    matcher = start(Constraint("regex", "ok"), thinking=THINKINGS[2])
    assert all(map(matcher.consume, b"<no way"))
    assert not matcher.consume(BYTES.eos)
    assert matcher.consume_forced(9) == []
    assert all(map(matcher.consume, b">\n\n"))
    assert matcher.consume_forced(9) == [*b"ok", BYTES.eos]


DOUBLING = "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(40)) + 'r40 ::= "a"'


@pytest.mark.parametrize(
    "constraint",
    [
        Constraint("gbnf", f"root ::= [xy] r0 root?\n{DOUBLING}"),
        Constraint("gbnf", 'root ::= [xy] "a"{99999999} root?'),
    ],
)
def test_endless_forced_text_is_taken_a_piece_at_a_time(constraint):
    matcher = start(constraint)
    assert matcher.consume(ord("x"))
    assert matcher.consume_forced(200) == [ord("a")] * 200


def test_llguidance_gives_up_on_endless_forced_text():
    matcher = start(Constraint("regex", "[xy]a{99999999}"))
    assert allowed(matcher) == list(b"xy")
    matcher.consume(ord("x"))
    assert not matcher.consume_forced(200)
    assert matcher.parser.failure()
    with pytest.raises(InvalidRequest, match="fixed text"):
        start(Constraint("regex", "a{60000}"))
