"""The logprobs of a prompt's own tokens."""

import json

import openai
import pytest

from support.server import Refused

MODEL = "vllm_model"
TEXT = "The capital of France is"
SCHEMA = {
    "type": "object",
    "properties": {"capital_city": {"enum": ["Paris", "Lyon"]}},
    "required": ["capital_city"],
}


def scores(answer):
    return [next(iter(p.values()))["logprob"] for p in json.loads(answer["prompt_logprobs"])]


def test_an_echoed_token_scores_as_it_did_when_generated(server):
    request = {"model": MODEL, "echo": True, "logprobs": 2, "temperature": 0}
    create = server.openai().completions.create
    (written,) = create(**request, prompt=TEXT, max_tokens=3).choices
    (read,) = create(**request, prompt=written.text, max_tokens=0).choices
    assert "".join(read.logprobs.tokens) == read.text == written.text
    assert read.logprobs.text_offset == written.logprobs.text_offset
    assert (read.logprobs.token_logprobs[0], read.logprobs.top_logprobs[0]) == (None, None)
    expected = pytest.approx(written.logprobs.token_logprobs[1:], abs=1e-3)
    assert read.logprobs.token_logprobs[1:] == expected
    chunks = create(**request, prompt=TEXT, max_tokens=3, stream=True)
    assert [t for c in chunks for t in c.choices[0].logprobs.tokens] == read.logprobs.tokens


def test_they_depend_on_no_cache_constraint_or_jump(server):
    prompt = f"{'one two three ' * 45}{TEXT}"  # Longer than a block of the cache.
    expected = scores(server.generate(prompt, {"prompt_logprobs": 0, "max_tokens": 1}))
    sampling = {"guided_json": SCHEMA, "n": 2, "temperature": 0}
    answer = server.generate(prompt, sampling | {"prompt_logprobs": 3})
    assert scores(answer)[1:] == pytest.approx(expected[1:], abs=1e-3)
    assert answer["text_output"] == server.generate(prompt, sampling)["text_output"]
    assert scores(server.generate("Hi", {"prompt_logprobs": 1})) == [None]


def test_a_chat_has_vllms_shape(server):
    answer = server.openai().chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": TEXT}],
        max_tokens=2,
        extra_body={"prompt_logprobs": 1},
    )
    first, *rest = answer.prompt_logprobs
    assert (first, len(rest) + 1) == (None, answer.usage.prompt_tokens)
    assert all(min(entry["rank"] for entry in position.values()) == 1 for position in rest)


def test_too_many_are_refused(server):
    with pytest.raises(Refused, match="prompt_logprobs: is over"):
        server.generate(TEXT, {"prompt_logprobs": 21})
    with pytest.raises(openai.BadRequestError, match="max_tokens: must be at least 1"):
        server.openai().completions.create(model=MODEL, prompt=TEXT, max_tokens=0)
