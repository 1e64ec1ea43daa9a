"""A matcher's state depends on its tokens alone, and its work and memory do not on their number."""

import json
import math
import sys
import tracemalloc
from random import Random

import pytest

from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.constraints.types import Constraint
from triton_stencil.matching import llguidance_parser
from triton_stencil.matching.masks import allowed_tokens, empty_mask
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.parsers import compile_plan
from triton_stencil.matching.rope import Rope
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

SPANS = b'",|","|":|"]|"}|},|, |a"|","a"|,"a|1,|,1|1}|.0|true|ab|{"|["|}]|\\/"| "b"'.split(b"|")
TOKENS = [*(bytes([byte]) for byte in range(256)), *SPANS, b"<|eos|>"]
VOCABULARY = Vocabulary.from_table(TokenTable(TOKENS, [len(TOKENS) - 1], len(TOKENS) - 1))
# Few enough that members repeat.
LIKED = [*b'ab12",:[]{}.0 ', *range(256, 256 + len(SPANS))]
# To go back over a mask always by a copy, or never.
COPY_COSTS = (-math.inf, math.inf)
STR, INT = {"type": "string"}, {"type": "integer"}
PAIR = {"properties": {"a": {"type": "boolean"}, "b": INT}, "required": ["a", "b"]}
TAGS = [{"begin": "a1b", "content": {"type": "json_schema", "json_schema": PAIR}, "end": "bb"}]
TAGGED = Constraint(
    "structural_tag",
    json.dumps({"format": {"type": "triggered_tags", "triggers": ["a1"], "tags": TAGS}}),
)


def of_json(**schema):
    return Constraint("json", json.dumps(schema))


def set_of(items, **more):
    return of_json(type="array", items=items, uniqueItems=True, **more)


def matchers(constraint):
    new_parser = compile_plan(plan_constraint(constraint, VOCABULARY), VOCABULARY)
    return lambda: Matcher(new_parser(), VOCABULARY)


def state(matcher):
    matcher.fill_mask(row := empty_mask(VOCABULARY))
    return allowed_tokens(row).tolist(), matcher.forced_tokens(), matcher.forced_bytes()


def follow(matcher, tokens):
    for token in tokens:
        matcher.forced_tokens()
        assert matcher.consume(token)
    return matcher


@pytest.mark.parametrize(
    "constraint",
    [
        of_json(type="object", minProperties=9),
        of_json(type="array", items=PAIR, minItems=9),
        set_of(STR, minItems=9),
        set_of({"type": "number"}, minItems=9),
        set_of({"type": "object"}, minItems=9),
        set_of({"enum": ["a", "ab", "b", 1, 12, True]}),
        set_of({"type": "array", "items": INT, "uniqueItems": True}, minItems=9),
        set_of(STR, prefixItems=[{"enum": ["a", "b"]}, STR, {"enum": ["a", "ab"]}], minItems=9),
        Constraint("regex", "(ab|a1)+true(,1[ab]*)*"),
        # After either bracket the lexer is in the same state, but other tokens are allowed.
        Constraint("lark", 'start: ("[" WORD "]" | "{" WORD "}")+\nWORD: /"[ab]*"/'),
        Constraint("lark", f'start: ("[" <[{TOKENS.index(b"ab")}]> /[12]+/ "]" | "{{}}")+'),
        TAGGED,
    ],
    ids=lambda constraint: constraint.source[:80],
)
def test_any_way_to_the_same_tokens_gives_the_same_state(constraint, monkeypatch):
    new_matcher = matchers(constraint)
    for seed in range(3):
        random, matcher = Random(seed), new_matcher()
        for _ in range(50):
            monkeypatch.setattr(llguidance_parser, "COPY_SECONDS", random.choice(COPY_COSTS))
            if matcher.tokens and random.random() < 0.3:
                undone = matcher.tokens[-random.randint(1, 4) :]
                matcher.rollback(len(undone))
                follow(matcher, undone[: random.randint(0, len(undone))])
            if random.random() < 0.6:
                assert state(matcher) == state(follow(new_matcher(), matcher.tokens))
            matcher.forced_tokens()
            any(map(matcher.consume, random.sample(LIKED, len(LIKED))))


@pytest.mark.parametrize("cost", COPY_COSTS)
def test_a_mask_is_not_reused_after_a_rollback_to_text_of_the_same_shape(cost, monkeypatch):
    monkeypatch.setattr(llguidance_parser, "COPY_SECONDS", cost)
    matcher = follow(matchers(of_json())(), b"[")
    state(matcher)
    for text, ending, other in ((b'{"a":"a', b'"}', b'"]'), (b'["a","a', b'"]', b'"}')):
        allowed = state(follow(matcher, text))[0]
        assert TOKENS.index(ending) in allowed and TOKENS.index(other) not in allowed
        matcher.rollback(len(text))


WORDS = [f"{n:04}".translate(str.maketrans("0123456789", "abcdefghij")) for n in range(1000)]
PAIRS = [{"a": True, "b": n} for n in range(100, 400)]
LONG_ANSWERS = {
    "array": (of_json(type="array", items=PAIR), json.dumps(PAIRS)),
    "string": (of_json(**STR), json.dumps(" ".join(WORDS))),
    "free keys": (of_json(), json.dumps(dict.fromkeys(WORDS, 1))),
    "long key": (of_json(), json.dumps({"a": 1, " ".join(WORDS): 1})),
    "unique strings": (set_of(STR), json.dumps(WORDS)),
    "unique numbers": (set_of(INT), json.dumps([*range(1000, 2000)])),
    "unique objects": (set_of(PAIR), json.dumps(PAIRS)),
    "long item": (set_of({}), json.dumps(["a", WORDS])),
    "nesting": (of_json(), '{"a": [' * 1000),
    "regex": (Constraint("regex", "([a-z]+ )+"), " ".join(WORDS)),
    "tags": (TAGGED, "".join(f"so a1b{json.dumps(pair)}bb" for pair in PAIRS)),
}


def cost(matcher, tokens):
    """The calls made and the bytes kept for these tokens, each with a mask and a rollback."""
    calls, row = 0, empty_mask(VOCABULARY)

    def count(*_):
        nonlocal calls
        calls += 1

    tracemalloc.start()
    sys.setprofile(count)
    try:
        for token in tokens:
            follow(matcher, [token]).fill_mask(row)
            matcher.rollback(1)
            matcher.fill_mask(row)
            assert matcher.consume(token)
    finally:
        sys.setprofile(None)
        blocks = tracemalloc.take_snapshot().traces
        tracemalloc.stop()
    # Less the few lists that happened to move as they grew.
    return calls, sum(sorted(block.size for block in blocks)[:-8])


@pytest.mark.parametrize("name", LONG_ANSWERS)
def test_a_late_token_costs_no_more_than_an_early_one(name, monkeypatch):
    monkeypatch.setattr(llguidance_parser, "COPY_SECONDS", math.inf)
    constraint, text = LONG_ANSWERS[name]
    tokens = text.encode()
    matcher = follow(matchers(constraint)(), tokens[:100])
    early_calls, early_bytes = cost(matcher, tokens[100:300])
    late_calls, late_bytes = cost(follow(matcher, tokens[300:4000]), tokens[4000:4200])
    assert late_calls < 1.3 * early_calls
    assert late_bytes < 1.3 * early_bytes + 100 * 200


def test_a_rope_gives_back_each_end_of_its_text():
    random, ropes = Random(0), [(Rope(), b"")]
    for _ in range(2000):
        rope, text = random.choice(ropes[-3:])
        more = random.randbytes(random.choice([0, 1, 3, 50]))
        ropes.append((rope := rope.plus(more), text := text + more))
        start = random.randint(0, len(text))
        assert rope.since(start) == text[start:] and rope.length == len(text)
