"""How tokens become the client's text: stop strings, logprobs and odd prompts."""

import json
import math

import pytest

from support.schemas import TOOLS, assert_valid_calls, named
from support.server import Refused

COUNTS = {f"return_{name}": True for name in ("logprobs", "num_output_tokens", "finish_reason")}
ASK = [{"role": "user", "content": "Weather in Oslo?"}]


def joined(chunks, name):
    return [chunk[name][0] for chunk in chunks]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("more", "text", "tokens"),
    [
        ({}, "one", "one two three"),
        ({"include_stop_str_in_output": True}, "one two th", "one two three"),
        ({"min_tokens": 3}, "one two three one", "one two three one two three"),
    ],
)
def test_text_counts_and_logprobs_end_with_the_stop(server, stream, more, text, tokens):
    sampling = {"guided_regex": "(one two three ){9}|one( two th| two three one)?", **more}
    sampling |= {"stop": " two th", "logprobs": 0, "logit_bias": {2: -100}, "temperature": 0}
    inputs = COUNTS | {"return_cumulative_logprob": True, "stream": stream}
    chunks = server.responses("one two three one two three\n" * 3, sampling, **inputs)
    assert "".join(joined(chunks, "text_output")) == text
    positions = [position for part in joined(chunks, "logprobs") for position in json.loads(part)]
    sampled = [next(iter(position.values())) for position in positions]
    assert "".join(entry["decoded_token"] for entry in sampled) == tokens
    assert sum(joined(chunks, "num_output_tokens")) == len(sampled)
    total = sum(entry["logprob"] for entry in sampled)
    assert math.isclose(total, chunks[-1]["cumulative_logprob"][0], abs_tol=1e-3)
    assert chunks[-1]["finish_reason"] == ["stop"]


def test_a_stop_string_aborts_an_unstreamed_generation(server):
    steps = server.settled("stencil:model_steps_total")
    sampling = {"guided_regex": "a|a;[a-z ]{1500}", "stop": ";", "logit_bias": {2: -100}}
    assert server.text("Hi", **sampling) == "a"
    assert server.settled("stencil:model_steps_total") - steps < 30


@pytest.mark.parametrize("stream", [True, False])
def test_stop_strings_apply_to_a_calls_arguments_and_not_to_its_markup(server, stream):
    def calls(stop):
        sampling = {"messages": ASK, "tools": TOOLS, "tool_choice": named("get_weather")}
        chunks = server.responses(None, sampling | {"stop": stop}, stream=stream)
        return [call for part in joined(chunks, "tool_calls") for call in json.loads(part)]

    first, *rest = calls(["\n", "arguments", "tool_call", "get_weather"])
    assert stream or not rest
    first["function"]["arguments"] += "".join(call["function"]["arguments"] for call in rest)
    assert_valid_calls([first])
    with pytest.raises(Refused, match=r"^INVALID_ARG: stop: 'city'"):
        calls(["city"])


def test_a_stop_string_ends_the_content_beside_tools(server):
    sampling = {"tools": TOOLS, "temperature": 0, "max_tokens": 9}
    answer = server.chat("Say hello.", **sampling, stop="llo")
    assert (answer["text_output"], answer["finish_reason"]) == ("He", "stop")


@pytest.mark.parametrize("ending", ["\ufffd", "\ufffd<|im_end|>"])
@pytest.mark.parametrize("more", [{}, {"guided_regex": "a{1,40}"}])
def test_a_prompt_that_ends_in_a_replacement_character_is_not_copied(server, ending, more):
    sampling = {"max_tokens": 3, "allowed_token_ids": [81], **more}
    inputs = {"exclude_input_in_output": True, "return_finish_reason": True, "stream": True}
    chunks = server.responses(f"Kumquat {ending}", sampling | {"min_tokens": 3}, **inputs)
    assert "".join(joined(chunks, "text_output")) == "aaa"


@pytest.mark.parametrize(("skip", "text"), [(True, ""), (False, "<|im_start|>" * 2)])
def test_special_tokens_are_skipped_as_vllm_does(server, skip, text):
    sampling = {"max_tokens": 2, "allowed_token_ids": [1], "skip_special_tokens": skip}
    assert server.text("Hi \ufffd", **sampling) == server.text("Hi", **sampling) == text


def test_seeds_pass_over_the_one_that_means_none(server):
    sampling = {"seed": -2, "n": 3, "temperature": 2, "max_tokens": 8, "ignore_eos": True}
    texts = server.text("Hi", **sampling)
    assert texts == server.text("Hi", **sampling)
    assert len(set(texts)) == 3
    assert texts[2] == server.text("Hi", **sampling | {"seed": 0, "n": 1})


@pytest.mark.parametrize("constraint", [{}, {"guided_regex": "[ab]{3}"}])
def test_every_one_of_256_bad_words_holds_for_every_choice(server, constraint):
    words = [f"word{number}" for number in range(255)]
    sampling = {"allowed_token_ids": [81, 82], "logit_bias": {81: 100}, "max_tokens": 3, "n": 24}
    inputs = {"exclude_input_in_output": True, "return_finish_reason": True}
    answer = server.generate("Hi", sampling | constraint | {"bad_words": [*words, "a"]}, **inputs)
    assert answer["text_output"] == ["bbb"] * 24
