import dataclasses
import json
import math
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer
from vllm.sampling_params import StructuredOutputsParams

from support.schemas import PERSON, PERSON_PROMPT, TICKET, TICKET_PROMPT
from support.server import MODEL, Refused

EVERYTHING = {
    f"return_{name}": True
    for name in (
        "finish_reason",
        "cumulative_logprob",
        "logprobs",
        "num_input_tokens",
        "num_output_tokens",
    )
}


def test_plain_text_behaves_as_on_nvidias_backend(server):
    sampling = {"temperature": "0", "ignore_eos": "true"}
    (answer,) = server.responses("One two", sampling, return_num_output_tokens=True)
    assert answer.keys() == {"text_output", "num_output_tokens"}
    assert answer["num_output_tokens"] == [16]
    assert answer["text_output"] == ["One two" + server.text("One two", **sampling)]


def test_constrained_text_echoes_only_on_request(server):
    sampling = {"guided_choice": ["yes"]}
    assert server.generate("Well? ", sampling)["text_output"] == "yes"
    echoed = server.generate("Well? ", sampling, exclude_input_in_output=False)
    assert echoed["text_output"] == "Well? yes"


def test_streamed_choices_add_up_to_the_whole_ones(server):
    sampling = {"guided_json": PERSON, "n": 3, "seed": 5, "temperature": 1.3, "logprobs": 1}
    (whole,) = server.responses(PERSON_PROMPT, sampling, **EVERYTHING)
    chunks = server.responses(PERSON_PROMPT, sampling, stream=True, **EVERYTHING)
    assert len(chunks) > 3
    assert len(set(whole["text_output"])) > 1
    assert chunks[0]["finish_reason"] == ["None"] * 3
    assert chunks[-1]["finish_reason"] == whole["finish_reason"] == ["stop"] * 3
    assert chunks[-1]["num_input_tokens"] == whole["num_input_tokens"]
    for choice in range(3):
        assert "".join(c["text_output"][choice] for c in chunks) == whole["text_output"][choice]
        count = sum(c["num_output_tokens"][choice] for c in chunks)
        positions = [p for c in chunks for p in json.loads(c["logprobs"][choice])]
        assert count == len(positions) == whole["num_output_tokens"][choice]
        total = sum(next(iter(position.values()))["logprob"] for position in positions)
        assert math.isclose(total, whole["cumulative_logprob"][choice], abs_tol=0.01)


def test_every_output_survives_the_generate_endpoint(server):
    answer = server.generate(TICKET_PROMPT, {"guided_json": TICKET}, **EVERYTHING)
    assert answer["logprobs"] == "null"
    assert answer["cumulative_logprob"] < 0 < answer["num_input_tokens"]


@pytest.mark.parametrize(
    ("prompt", "inputs", "message"),
    [
        ("", {}, "text_input: is empty"),
        (b"caf\xe9", {}, "text_input: byte 3"),
        ("word " * 5000, {}, "text_input: .*2048"),
        ("Hi", {"stream": True, "exclude_input_in_output": False}, "exclude_input_in_output"),
        ("Hi", {"sampling": "{'n': 1}"}, "sampling_parameters: .*line 1, column 2"),
        ("Hi", {"sampling": {"seed": 1}, "parameters": {"seed": 2}}, "seed: has different"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_reach_a_stream_with_their_code(server, prompt, inputs, message):
    with pytest.raises(Refused, match=f"^INVALID_ARG: {message}"):
        server.responses(prompt, **inputs)


def test_a_bad_request_leaves_its_neighbours_alone(server):
    with server.stream() as stream:
        for number in range(20):
            stream.send("Hi", {"guided_choice": ["ok"], "top_p": 7 if number % 2 else 1})
        outcomes = []
        for _ in range(20):
            try:
                outcomes.append(stream.receive())
            except Refused:
                outcomes.append(None)
        assert outcomes.count(({"text_output": ["ok"]}, True)) == outcomes.count(None) == 10


def test_seeded_long_prompts_are_served_and_repeatable(server):
    def ask(number):
        return server.text(f"{number} " + "word " * 1300, seed=number, max_tokens=4)

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(ask, range(4)))
    assert together[3] == ask(3)


def test_prompts_stay_out_of_the_log(server):
    server.text("Kumquat ledger", max_tokens=1)
    with pytest.raises(Refused):
        server.text("Kumquat ledger " * 3000)
    assert "Kumquat" not in server.log.read_text()


def test_a_plain_stream_ends_a_response_at_each_quote(server):
    call = '{"name": "f", "parameters": {"a": "b"}}\n'
    sampling, counted = {"temperature": 0, "max_tokens": 30}, {"return_num_output_tokens": True}
    chunks = server.responses(call * 4, sampling, stream=True, **counted)  # Drafts repeat it.
    texts = [chunk["text_output"][0] for chunk in chunks]
    assert "".join(texts) == server.text(call * 4, **sampling)
    assert call in "".join(texts)
    assert not any('"' in text[:-1] for text in texts)
    assert sum(chunk["num_output_tokens"][0] for chunk in chunks) == 30


def test_a_request_as_nvidias_openai_frontend_sends_it(server):
    constraint = dataclasses.asdict(StructuredOutputsParams(json=json.dumps(TICKET)))
    sampling = {"frequency_penalty": 0.0, "presence_penalty": 0.0, "n": 1, "best_of": 1}
    sampling |= {"temperature": 0.7, "top_p": 1.0, "ignore_eos": False, "max_tokens": 64}
    sampling |= {"structured_outputs": json.dumps(constraint)}
    flags = {"return_num_input_tokens": True, "return_num_output_tokens": True}
    flags |= {"stream": True, "exclude_input_in_output": True, "return_logprobs": False}
    chunks = server.responses(TICKET_PROMPT, sampling, **flags)
    assert json.loads("".join(chunk["text_output"][0] for chunk in chunks)).keys() == set(
        TICKET["required"]
    )
    assert 20 < sum(chunk["num_output_tokens"][0] for chunk in chunks) < 40


def gateway_error(server, path, body):
    url = f"http://{server.address('gateway')}/v1/{path}"
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(url, json.dumps({"model": server.model} | body).encode())
    assert refusal.value.code == 400
    return json.load(refusal.value)["error"]


@pytest.mark.parametrize("half", ["\ud83d", "\ude00"], ids=ascii)
def test_a_lone_surrogate_is_refused_by_name(server, half):
    tool = {"type": "function", "function": {"name": "f", "description": half}}
    for field, value in {
        "messages": [{"role": "user", "content": half}],
        "tools": [tool],
        "chat_template_kwargs": {half: 1},
        "stop": half,
        "guided_regex": half,
        "model": half,
    }.items():
        body = {"messages": [{"role": "user", "content": "Hi"}], field: value}
        named = f"lone surrogate in {field}"
        assert named in gateway_error(server, "chat/completions", body)["message"]
        with pytest.raises(Refused, match=f"^INVALID_ARG: .*{named}"):
            server.responses(None, body)
    assert "in prompt" in gateway_error(server, "completions", {"prompt": half})["message"]


def test_a_lone_surrogate_in_a_request_parameter_is_refused_by_name(server):
    with pytest.raises(Refused, match=r"^INVALID_ARG: .*lone surrogate in stop"):
        server.generate("Hi", parameters={"stop": "\ude00"})  # Triton refuses the other half.


@pytest.mark.parametrize("words", [5000, 500_000])
def test_a_prompt_that_cannot_fit_is_refused_with_its_code(server, words):
    text = "word " * words
    for path, body in (
        ("completions", {"prompt": text}),
        ("chat/completions", {"messages": [{"role": "user", "content": text}]}),
    ):
        assert gateway_error(server, path, body)["code"] == "context_length_exceeded"
    with pytest.raises(Refused, match=f"{len(text):,} characters" if words > 5000 else "2048"):
        server.text(text)


def test_a_large_prompt_that_fits_is_served(server):
    text, counted = ("-" * 64 + "\n") * 550, {"return_num_input_tokens": True}
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    answer = server.generate(text, {"max_tokens": 1}, **counted)
    assert answer["num_input_tokens"] == len(tokenizer.encode(text))
    messages = [{"role": "user", "content": text}]
    chat = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    answer = server.generate(None, {"max_tokens": 1, "messages": messages}, **counted)
    assert answer["num_input_tokens"] == len(tokenizer.encode(chat))


def test_a_schemas_number_comes_back_unrounded(server):
    number = "12345678901234567890.5"
    for constraint in (
        f'"guided_json": {{"const": {number}}}',
        f'"grammar": "start: %json {{\\"const\\": {number}}}"',
    ):
        body = f'{{"model": "{server.model}", "prompt": "Hi", {constraint}}}'
        url = f"http://{server.address('gateway')}/v1/completions"
        with urllib.request.urlopen(url, body.encode()) as response:
            assert json.load(response)["choices"][0]["text"].strip() == number
