"""Which requests share the prefix cache."""

import json
import uuid

import pytest

from support.server import wait_for

MODEL = "vllm_model"


@pytest.fixture
def prompt():
    """New to the server, and longer than a block of the cache."""
    return f"{uuid.uuid4()} {'one two three ' * 45}"


@pytest.fixture
def hits(server):
    """Whether the prefix cache held any of a request's prompt."""
    server.settled("stencil:requests_total")

    def measure(send, *arguments, **options):
        names = ("stencil:requests_total", "stencil:prompt_tokens_cached_total")
        requests, cached = map(server.metric, names)
        send(*arguments, **options)
        wait_for(lambda: server.metric(names[0]) > requests)
        return server.metric(names[1]) > cached

    return measure


def test_only_equal_salts_share_the_prefix_cache(server, hits, prompt):
    odd = "a/b@" * 40  # vLLM's own server would refuse it.
    for salt, shared in [("a", False), (odd, False), (None, False), (odd, True), ("", True)]:
        assert hits(server.text, prompt, max_tokens=1, cache_salt=salt) == shared, salt
    parameters = {"cache_salt": "a", "max_tokens": 1}
    assert hits(server.generate, prompt, parameters=parameters)


def test_the_gateway_passes_on_a_salt_or_a_cache_key(server, hits, prompt):
    client = server.openai()
    chat = {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "max_tokens": 1}
    assert not hits(client.chat.completions.create, **chat, prompt_cache_key="a")
    again = {"model": MODEL, "input": prompt, "max_output_tokens": 1, "prompt_cache_key": "b"}
    assert not hits(client.responses.create, **again)
    assert hits(client.responses.create, **again | {"extra_body": {"cache_salt": "a"}})


def test_every_choice_keeps_its_salt_after_a_retraction(server, hits, prompt):
    schema = {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 2}
    # The model wants a letter after its first digit, which makes the engine go back.
    sampling = {"guided_json": schema, "logit_bias": {104: 100}, "n": 2, "cache_salt": "a"}
    name = "vllm:generation_tokens_total"
    before = server.settled(name)
    answer = server.generate(prompt, sampling, return_num_output_tokens=True)
    assert all(isinstance(json.loads(text), list) for text in answer["text_output"])
    # The engine also counts the tokens that it took back.
    assert server.settled(name) > before + sum(answer["num_output_tokens"])
    assert not hits(server.text, prompt, max_tokens=1)
