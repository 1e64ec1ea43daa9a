"""What a token costs the matcher early and late in a long answer, in CPU microseconds, and memory.

Run as: ./run python ci/flatness.py [--tokenizer NAME] [CASE ...]
"""

import argparse
import json
import time
import tracemalloc
from collections import Counter
from random import Random

from llguidance.hf import from_tokenizer
from transformers import AutoTokenizer

from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.constraints.types import Constraint
from triton_stencil.matching.masks import empty_mask
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.parsers import compile_plan
from triton_stencil.matching.thinking import Thinking, ThinkingMatcher
from triton_stencil.matching.vocabulary import Vocabulary

# The cost at a place is the mean over this many tokens around it.
PLACES, WINDOW = (100, 5000), 160
CALLS = ("consume", "forced", "mask", "detour")
STRING, INTEGER = {"type": "string"}, {"type": "integer"}

_random = Random(0)
WORDS = list(dict.fromkeys("".join(_random.choices("aeilnorst", k=7)) for _ in range(4000)))
NUMBERS = _random.sample(range(100_000), 2000)
RECORDS = [{"name": word, "n": n} for word, n in zip(WORDS, NUMBERS, strict=False)]
RECORD = {"properties": {"name": STRING, "n": INTEGER}, "required": ["name", "n"]}
PROSE = " ".join(WORDS)


def of_json(schema, value):
    return Constraint("json", json.dumps(schema)), json.dumps(value)


def of_set(items, value):
    return of_json({"type": "array", "items": items, "uniqueItems": True}, value)


def of_tag():
    content = {"type": "json_schema", "json_schema": RECORD}
    tags = [{"begin": "<f>", "content": content, "end": "</f>"}]
    source = {"format": {"type": "triggered_tags", "triggers": ["<f>"], "tags": tags}}
    text = "".join(f"Next: <f>{json.dumps(record)}</f>" for record in RECORDS)
    return Constraint("structural_tag", json.dumps(source)), text


CASES = {
    "array": of_json({"type": "array", "items": RECORD}, RECORDS),
    "string": of_json(STRING, PROSE),
    "free-keys": of_json({"type": "object"}, dict.fromkeys(WORDS, True)),
    "long-key": of_json({"type": "object"}, {"a": 1, PROSE: 1}),
    "unique-strings": of_set(STRING, WORDS),
    "unique-integers": of_set(INTEGER, NUMBERS),
    "unique-patterns": of_set(STRING | {"pattern": "^[a-z]{7}$"}, WORDS),
    "unique-objects": of_set(RECORD, RECORDS),
    "long-item": of_set({}, ["a", WORDS]),
    "nesting": (Constraint("json", "{}"), '{"a": [' * 2000),
    "regex": (Constraint("regex", "([a-z]+ )+"), PROSE),
    "grammar": (Constraint("gbnf", 'root ::= [a-z]+ | [a-z]+ " " root | "(" root ")"'), PROSE),
    "tags": of_tag(),
    "thoughts": (Constraint("json", "{}"), PROSE),
}


def follow(matcher, tokens):
    """Yields the nanoseconds of each call. A detour is a rollback over a mask, and the way back."""
    row, clock = empty_mask(matcher.vocabulary), time.thread_time_ns
    for token in tokens:
        started = clock()
        assert matcher.consume(token)
        consumed = clock()
        matcher.forced_tokens()
        forced = clock()
        matcher.fill_mask(row)
        masked = clock()
        matcher.rollback(1)
        matcher.fill_mask(row)
        assert matcher.consume(token)
        yield consumed - started, forced - consumed, masked - forced, clock() - masked


def measure(name, vocabulary):
    constraint, text = CASES[name]
    tokens = vocabulary.spell(text.encode())[: PLACES[-1] + WINDOW // 2]
    new_parser = compile_plan(plan_constraint(constraint, vocabulary), vocabulary)

    def start():
        if name == "thoughts":
            return ThinkingMatcher(Thinking(0, 1, begun=True), new_parser(), vocabulary)
        return Matcher(new_parser(), vocabulary)

    list(follow(start(), tokens[: 2 * WINDOW]))  # The lexer is built as it is used.
    times, cells = list(follow(start(), tokens)), []
    for place in PLACES:
        totals = Counter()
        for one in times[place - WINDOW // 2 : place + WINDOW // 2]:
            totals.update(dict(zip(CALLS, one, strict=True)))
        cells.append(" ".join(f"{totals[call] / WINDOW / 1000:7.1f}" for call in CALLS))
    tracemalloc.start()
    for _ in follow(matcher := start(), tokens):
        pass
    held = tracemalloc.get_traced_memory()[0] / len(matcher.tokens)
    tracemalloc.stop()
    print(f"{name:16}", *cells, f"{held:6.0f}", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    args = parser.parse_args()
    vocabulary = Vocabulary(from_tokenizer(AutoTokenizer.from_pretrained(args.tokenizer)))
    print(f"{', '.join(CALLS)} at tokens {PLACES}, then bytes of Python objects for each token")
    for name in args.cases:
        measure(name, vocabulary)


if __name__ == "__main__":
    main()
